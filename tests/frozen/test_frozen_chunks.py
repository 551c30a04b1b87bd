"""Chunks that release 0.1.0 wrote decode to the same bits, on any machine.

The emulated CPUs run this file, with no packages but those that decoding needs.
"""

import chunk_modes
import pytest
from frozen.chunk_files import LARGE, SMALL, expected_in, fingerprint

import nextpix
from nextpix.models.shipped_names import INDEX


def decoded(path):
    return fingerprint(nextpix.decode(path.read_bytes(), model=chunk_modes.own_model()))


def test_small_chunks_decode_to_the_same_bits():
    assert {path.stem: decoded(path) for path in SMALL.glob("*.bin")} == expected_in(SMALL)["chunks"]


@pytest.mark.parametrize("name", expected_in(LARGE)["chunks"])
def test_a_large_chunk_decodes_to_the_same_bits(name):
    assert decoded(LARGE / f"{name}.bin") == expected_in(LARGE)["chunks"][name]


def test_shipped_models_keep_their_ids_and_hashes():
    expected = expected_in(SMALL)["models"]
    assert expected == INDEX
    for name, entry in expected.items():
        assert nextpix.load_model(name).sha256 == entry["sha256"]


def test_every_shipped_model_has_a_chunk():
    chunks = [nextpix.info(path.read_bytes()) for path in SMALL.glob("*.bin")]
    assert {entry["name"] for about in chunks for entry in about["models"]} == {*INDEX, None}
