"""Damaged and hostile chunks give an error that names the cause, and never wrong samples."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import chunk_modes
import numpy as np
import pytest
from made_arrays import image
from numcodecs import zstd

import nextpix
from nextpix import CorruptDataError, ModelError, NextpixError
from nextpix.api import encode_chunk
from nextpix.format.chunk import decode_chunk
from nextpix.format.fields import varint
from nextpix.format.header import seal
from nextpix.format.predictors import intensity
from nextpix.settings import Settings

FAULTS = Path(__file__).parents[2] / "benchmarks" / "faults.py"
U1, F8, PREDICTED, CUT = 1, 11, 2, 16


def sealed(rest):
    return b"\x01" + seal([rest]) + rest


def forged(shape, body, models=()):
    return sealed(bytes(4) + varint(U1, len(shape) << 5 | len(models), *shape, *models) + body)


def test_mirrors_cannot_nest_without_end():
    """Folded into rows of 16, 17 samples have a near half of 18, which could be folded again."""
    folded_mirror = bytes([PREDICTED, 3 | 8 | 64, 16, 3, 4 * 2 + 2])
    with pytest.raises(CorruptDataError, match="stacking does not fit"):
        nextpix.decode(sealed(bytes(4) + varint(F8, 1 << 5, 17) + folded_mirror))


def test_every_truncation_and_every_flipped_byte_is_refused():
    blob = nextpix.encode(image((16, 16)))
    for place in range(len(blob)):
        for damaged in (blob[:place], blob[:place] + bytes([blob[place] ^ 16]) + blob[place + 1 :]):
            with pytest.raises(CorruptDataError):
                nextpix.decode(damaged)
    with pytest.raises(CorruptDataError):
        nextpix.decode(blob + b"\0")


def run_campaign(count, **environment):
    command = [sys.executable, FAULTS, "--count", str(count)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_share_of_the_fault_campaign():
    assert "| splice | yes |" in run_campaign(1500)


@pytest.mark.slow
def test_a_larger_share_with_bounds_checks():
    assert "bounds checks on" in run_campaign(6000, NUMBA_BOUNDSCHECK="1")


@pytest.mark.parametrize(
    ("blob", "what"),
    [
        (b"\x63" + forged((1,), b"\0\0")[1:], "format 99"),
        (b"\x63 with another kind of checksum", "format 99"),
        (sealed(bytes([0, 0, 0, 0, U1 | 3 << 6, 0, 0, 0])), "level 3"),
        (sealed(bytes([0, 0, 0, 0, U1, 7 << 2, 0, 0])), "loss 7"),
        (forged((4, 4), bytes([PREDICTED, 0, 1]), models=[99]), "model 99"),
        (sealed(bytes([0, 0, 0, 0, U1, 1, 0, 9]) + bytes(34)), "role 9"),
        (forged((4, 4), bytes([4, 0])), "form 4"),
        (forged((4, 4), bytes([PREDICTED | 64, 0])), "form 66"),
        (forged((4, 4), bytes([PREDICTED, 0x87])), "stacking or predictor 135"),
        (forged((4, 4), bytes([PREDICTED, 0x43, 9])), "arrangement 9"),
        (forged((4, 4), bytes([PREDICTED, 3, 3])), "predictor 3"),
        (forged((4, 4), bytes([PREDICTED, 7 << 4, 4 << 3 | 7])), "scale 7"),
        (forged((4, 4), bytes([PREDICTED, 7 << 4, 6 << 3])), "numbering 6"),
        (forged((4, 4), bytes([PREDICTED, 0x80, 9])), "exceptions 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unknown_code_says_to_upgrade(blob, what):
    with pytest.raises(NextpixError, match=f"{what}.*upgrade nextpix") as caught:
        nextpix.decode(blob)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (forged((1 << 31,), b"\0"), "at most 2147483647 bytes"),
        (forged((1 << 62, 1 << 62), b"\0"), "at most 2147483647 bytes"),
        (forged((0, 1 << 62, 1 << 62), b"\0"), "no array can have"),
        (forged((1,) * 65, b"\0\0"), "64 axes"),
        (forged((1 << 30,), b"\0\0"), "1 bytes of samples"),
        (forged((1 << 30,), bytes([PREDICTED, 0, 0])), "a segment holds at most"),
        (forged((1 << 30,), bytes([PREDICTED | CUT, 1, 0, 0])), "cut short"),
        (forged((100,), b"\x01" + zstd.compress(bytes(50_000_000), 1)), "Zstandard"),
        (forged((1 << 30,), b"\x01" + zstd.compress(bytes(100), 1)), "Zstandard"),
        (forged((100,), bytes([PREDICTED, 0, 1, 0])), "lists none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_chunks_are_refused_before_memory_is_taken(blob, cause):
    tracemalloc.start()
    try:
        with pytest.raises(CorruptDataError, match=cause):
            nextpix.decode(blob)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("expected", [((64, 32), "<u2"), ((64, 64), "<i2"), ((1, 32, 128), "<u2")])
def test_a_chunk_at_odds_with_its_store_is_refused(expected):
    with pytest.raises(CorruptDataError, match="the store's chunks"):
        decode_chunk(nextpix.encode(image()), expected=(expected[0], np.dtype(expected[1])))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 8, 16), (8, 16), (8, 16, 1, 1)])
@pytest.mark.parametrize("dtypes", [("<u2", ">u2"), (">u2", "<u2"), (">u2", ">u2")])
def test_axes_of_length_one_and_byte_order_follow_the_store(order, shape, dtypes):
    frame = image((8, 16)).astype(dtypes[0])
    blob = encode_chunk(frame[:, None], Settings(), order)
    for out in (None, np.empty(shape, dtypes[1])):
        decoded = decode_chunk(blob, out, expected=(shape, np.dtype(dtypes[1])))
        assert (decoded.shape, decoded.dtype) == (shape, dtypes[1])
        assert np.array_equal(decoded.squeeze(), frame)


def test_a_decoder_that_falls_out_of_step_raises_and_leaves_out_alone(monkeypatch):
    def nudged(*arguments, **options):
        planes = honest(*arguments, **options)
        planes[0, 30, 30] ^= 1
        return planes

    blob, out, honest = nextpix.encode(image()), np.zeros((64, 64), "u2"), intensity.decode
    monkeypatch.setattr(intensity, "decode", nudged)
    with pytest.raises(CorruptDataError, match="decoded samples"):
        nextpix.decode(blob, out=out)
    assert not out.any()


def test_the_checksum_of_the_samples_covers_the_header():
    blob = bytearray(nextpix.encode(image()))
    blob[7] += 1  # u2 becomes i2, with the same bits
    with pytest.raises(CorruptDataError, match="decoded samples"):
        nextpix.decode(sealed(bytes(blob[3:])))


def test_a_missing_or_different_model_is_named_by_its_hash():
    model = chunk_modes.own_model()
    blob = nextpix.encode(image(), model=model)
    assert nextpix.info(blob)["models"] == [{"role": "intensity", "name": None, "sha256": model.sha256}]
    for other in (None, "intensity-fast"):
        with pytest.raises(ModelError, match=model.sha256):
            nextpix.decode(blob, model=other)
