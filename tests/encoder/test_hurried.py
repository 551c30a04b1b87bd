"""At level fast, samples stand in for the histogram and for Zstandard."""

import numpy as np
import pytest
from made_arrays import assert_exact, field, image, labels
from numcodecs import Blosc, zstd

import nextpix
from nextpix.encoder import chunk
from nextpix.encoder.draft import Judge
from nextpix.encoder.values import glance

SHAPE = (1, 200, 256)


def size_of(array, **settings):
    blob = nextpix.encode(array, level="fast", **settings)
    assert_exact(nextpix.decode(blob), array)
    return len(blob) - nextpix.info(blob)["header_bytes"]


def with_marks(array, *values):
    array = array.copy()
    for number, value in enumerate(values):
        array[..., 20 + 50 * number : 50 + 50 * number, 30:200] = value
    return array


def spotted(array, value):
    array = array.copy()
    array.flat[[1234, 40001]] = value
    return array


COUNTS = np.random.default_rng(0).poisson(8, SHAPE)
PLAIN = {
    "bytes": (image(SHAPE, "u1"), 0),
    "signed": (image(SHAPE, "i2") - 3000, 0),
    "far from zero": (image(SHAPE, "i8") - 2**62, 0),
    "gaps": (with_marks(COUNTS.astype("i4"), -1, -2), 2 * 30 * 170),
    "unsigned gaps": (spotted(with_marks(COUNTS.astype("u4"), 2**32 - 1), 2**32 - 2), 30 * 170 + 2),
    "one outlier": (spotted(COUNTS, -(2**63)), 2),
    "hot pixels": (spotted(COUNTS.astype("u4"), 1_000_000), 0),
    "background": (with_marks(image(SHAPE) + 5000, 0), 30 * 170),
}
UNUSUAL = {
    "labels": labels(SHAPE),
    "common divisor": image(SHAPE) * 16,
    "odd divisor": image(SHAPE) * 3,
    "stretched": (image(SHAPE, "u1") * 1.4).astype("u2"),
    "wide": (field(SHAPE) * 2.0**40).astype("i8"),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_glance_does_as_well_as_the_histogram(name, monkeypatch):
    array, marked = PLAIN[name]
    pending = glance.glance(array, None, True, Judge(hurried=True))
    coded = array if pending.gaps is None else array[~pending.gaps]
    assert (pending.base, pending.base + pending.top) == (coded.min(), coded.max())
    assert array.size - coded.size == marked
    hurried = size_of(array), size_of(array, model="intensity-fast")
    monkeypatch.setattr(glance, "_SMALLEST", 1 << 30)
    assert hurried[0] <= 1.02 * size_of(array)
    assert hurried[1] <= 1.02 * size_of(array, model="intensity-fast")


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_glance_leaves_unusual_keys_to_the_histogram(name):
    assert glance.glance(UNUSUAL[name], None, True, Judge(hurried=True)) is None


@pytest.mark.parametrize("seed", range(60))
def test_copies_of_any_length_and_share_never_beat_us(seed):
    random = np.random.default_rng(seed)
    dtype = ("u1", "u2", "i4", "f4", "f8")[seed % 5]
    noise = random.normal(0, 2 ** random.uniform(-1, 4 if dtype == "u1" else 10), 1 << 17) + 100
    array = noise.astype(dtype) if dtype[0] == "f" else noise.astype(int).astype(dtype)
    pieces = array.reshape(-1, 1 << random.integers(0, 10))
    copies = np.flatnonzero(random.random(len(pieces)) < random.uniform(0.1, 1))
    pieces[copies] = pieces[random.integers(0, len(pieces) >> random.integers(1, 7), len(copies))]
    assert size_of(array.reshape(256, 512)) <= len(zstd.compress(array.tobytes(), 1))


def test_mirrored_doubles_are_no_larger_than_blosc_makes_them():
    x, y, z = np.meshgrid(*[np.linspace(-1, 1, 41)] * 3)
    noise = 1 + np.random.default_rng(0).integers(-2, 3, x.shape) * 2.0**-52
    array = y * np.cos(2 * z + 1) / (0.2 + x * x + y * y + z * z) * noise
    assert size_of(array) <= min(len(Blosc("zstd", 5, shuffle).encode(array)) for shuffle in range(3))


@pytest.mark.parametrize("name", ["signed", "gaps", "background"])
def test_zstandard_is_spared_where_it_cannot_win(name, monkeypatch):
    monkeypatch.delattr(chunk, "encode_plainly")
    assert size_of(PLAIN[name][0]) < len(zstd.compress(PLAIN[name][0].tobytes(), 1))
