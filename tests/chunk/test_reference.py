"""The plain decoder, written from the format's description, agrees with the fast one."""

from importlib import import_module

import chunk_modes
import pytest
from made_arrays import assert_exact
from reference.chunk import Chunk

import nextpix
from nextpix.format import autoencoder, models
from nextpix.format.models.shipped_names import INDEX, NAMES_BY_ID

FEATURES = {
    *(f"form {form}" for form in range(4)),
    *(f"numbering {code}" for code in range(4)),
    *(f"exceptions {form}" for form in range(3)),
    *(f"scale {code} of integers" for code in (0, 2, 5)),
    *(f"scale {code} of floats" for code in (1, 2, 3, 4)),
    *("shuffled", "cropped", "repeated", "cut", "permuted", "folded", "swapped", "colours"),
    *("grid", "grid for each plane", "corrections", "other exceptions", "exceptions of a transform"),
    *("intensity", "category", "sweep"),
}


def find_model(key):
    return models.shipped(NAMES_BY_ID[key]) if key in NAMES_BY_ID else chunk_modes.own_model()


def fast_decoder(role):
    return (
        autoencoder.decode
        if role == "autoencoder"
        else import_module(f"nextpix.format.predictors.{role}").decode
    )


def test_every_part_of_the_format_agrees():
    plain = Chunk(find_model, fast_decoder)  # each predictor has its own test against a plain one
    for array, blob in chunk_modes.chunks().values():
        result = nextpix.decode(blob, model=chunk_modes.own_model())
        assert_exact(plain.decode(blob), result)
        if set(nextpix.info(blob)["settings"]) == {"level"}:
            assert_exact(result, array)
    assert plain.features == FEATURES


def test_the_modes_use_every_shipped_model():
    used = {
        entry["name"] for _, blob in chunk_modes.chunks().values() for entry in nextpix.info(blob)["models"]
    }
    assert used == {*INDEX, None}


@pytest.mark.parametrize("name", ["no-data", "drawing", "rms-no-data"])
def test_plain_decoders_alone_read_a_chunk(name):
    blob = chunk_modes.chunks()[name][1]
    assert_exact(Chunk(find_model).decode(blob), nextpix.decode(blob))
