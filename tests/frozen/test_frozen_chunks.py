"""Chunks that were written when their format was frozen decode to the same bits, on any machine."""

import hashlib
import json
from pathlib import Path

import chunk_modes
import pytest

import nextpix
from nextpix.models.shipped_names import INDEX

FOLDER = Path(__file__).parent / "chunks"


@pytest.fixture(scope="module")
def expected():
    return json.loads((FOLDER / "expected.json").read_bytes())


def test_chunks_decode_to_the_same_bits(expected):
    found = {}
    for path in FOLDER.glob("*.bin"):
        array = nextpix.decode(path.read_bytes(), model=chunk_modes.own_model())
        found[path.stem] = f"{array.dtype.str} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    assert found == expected["chunks"]


def test_shipped_models_keep_their_ids_and_hashes(expected):
    assert expected["models"] == INDEX
    for name, entry in expected["models"].items():
        assert nextpix.load_model(name).sha256 == entry["sha256"]


def test_every_shipped_model_has_a_chunk():
    chunks = [nextpix.info(path.read_bytes()) for path in FOLDER.glob("*.bin")]
    assert {entry["name"] for about in chunks for entry in about["models"]} == {*INDEX, None}
