"""Chunks that release 0.1.0 wrote decode to the same bits, on any machine.

The emulated CPUs run this file, with no packages but those that decoding needs.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from frozen.chunk_files import LARGE, SMALL, assert_unchanged, expected_in

import nextpix

CHUNKS = [folder / f"{name}.bin" for folder in (SMALL, LARGE) for name in expected_in(folder)["chunks"]]
UNREADABLE = (
    {SMALL / "long-double.bin", SMALL / "long-complex.bin"} if np.longdouble().itemsize == 8 else set()
)


@pytest.mark.parametrize("path", CHUNKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_chunk_means_the_same(path):
    if path in UNREADABLE:
        with pytest.raises(nextpix.CorruptDataError, match="numpy lacks on this platform"):
            nextpix.decode(path.read_bytes())
    else:
        assert_unchanged(path)


def test_every_chunk_is_listed():
    assert {*SMALL.glob("*.bin"), *LARGE.glob("*.bin")} == set(CHUNKS)


def test_released_models_keep_their_ids_and_hashes():
    expected = expected_in(SMALL)["models"]
    index = json.loads((Path(__file__).parents[2] / "exported_models/index.json").read_bytes())
    for name, entry in expected.items():
        assert index[name] == entry
        assert nextpix.load_model(name).sha256 == entry["sha256"]


def test_every_released_model_has_a_chunk():
    chunks = [nextpix.info(path.read_bytes()) for path in {*SMALL.glob("*.bin")} - UNREADABLE]
    used = {entry["name"] for about in chunks for entry in about["models"]}
    assert used == {*expected_in(SMALL)["models"], None}
