"""Chunks that the releases wrote decode to the same bits, on any machine.

The emulated CPUs run this file, with no packages but those that decoding needs.
"""

import json

import numpy as np
import pytest
from frozen.chunk_files import assert_unchanged, chunks_in, expected_in
from frozen.release import FIRST, HERE, RELEASES

import nextpix

CHUNKS = [path for release in RELEASES for path in chunks_in(release.small, release.large)]
LONG_DOUBLES = {FIRST.small / "long-double.bin", FIRST.small / "long-complex.bin"}
UNREADABLE = LONG_DOUBLES if np.longdouble().itemsize == 8 else set()


@pytest.mark.parametrize("path", CHUNKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_chunk_means_the_same(path):
    if path in UNREADABLE:
        with pytest.raises(nextpix.CorruptDataError, match="numpy lacks on this platform"):
            nextpix.decode(path.read_bytes())
    else:
        assert_unchanged(path)


def test_every_chunk_is_listed():
    assert set(HERE.glob("*/*.bin")) == set(CHUNKS)


def test_the_shipped_models_are_the_released_ones_with_their_ids_and_hashes():
    released = [item for release in RELEASES for item in expected_in(release.small)["models"].items()]
    index = json.loads((HERE.parents[1] / "exported_models/index.json").read_bytes())
    assert sorted(index.items()) == sorted(released)
    for name, entry in released:
        assert nextpix.load_model(name).sha256 == entry["sha256"]


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_every_released_model_has_a_chunk(release):
    chunks = [nextpix.info(path.read_bytes()) for path in {*chunks_in(release.small)} - UNREADABLE]
    used = {entry["name"] for about in chunks for entry in about["models"]}
    assert used >= expected_in(release.small)["models"].keys()
