import contextlib

import numpy as np
import pytest
from made_arrays import image
from made_planes import holes, scene
from reference import rows as reference
from reference.chunk import Fields

from nextpix import CorruptDataError
from nextpix.encoder import rows as encoder
from nextpix.format.predictors import rows


def payload_of(planes, top, gaps=None, base=0):
    return memoryview(b"".join(encoder.encode(planes, top, gaps, base)))


def assert_comes_back(planes, top, gaps=None):
    payload = payload_of(planes, top, gaps)
    coded = ... if gaps is None else ~gaps
    assert np.array_equal(rows.decode(payload, planes.shape, top, gaps)[coded], planes[coded])
    return payload


@pytest.mark.parametrize("width", [1, 2, 3, 31, 32, 33, 64, 65, 300])
@pytest.mark.parametrize(("depth", "height"), [(1, 1), (1, 2), (7, 1), (2, 33), (3, 70), (40, 9)])
def test_any_shape_comes_back(depth, height, width):
    shape = depth, height, width
    assert_comes_back(scene(shape, 4095), 4095)
    assert_comes_back(scene(shape, 4095), 4095, holes(shape))


@pytest.mark.parametrize("top", [1, 2, 62, 255, 256, 65535, 65536, 12345677, 2**24 - 1])
@pytest.mark.parametrize("content", ["scene", "noise", "extremes", "flat", "full", "sparse"])
def test_any_range_comes_back(top, content):
    shape, random = (2, 40, 75), np.random.default_rng(0)
    planes = {
        "scene": scene(shape, top),
        "noise": random.integers(0, top, shape, endpoint=True),
        "extremes": random.integers(0, 2, shape) * top,
        "flat": np.zeros(shape, int),
        "full": np.full(shape, top),
        "sparse": (random.random(shape) < 0.003) * top,
    }[content]
    assert_comes_back(planes.astype(np.int32), top)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
@pytest.mark.parametrize("end", ["min", "max"])
def test_a_base_stands_for_a_subtraction(dtype, end):
    planes, limits = scene((2, 20, 50), 200), np.iinfo(dtype)
    base = limits.min if end == "min" else limits.max - 200
    shifted = (planes.astype(object) + base).astype(dtype)
    assert payload_of(shifted, 200, base=base) == payload_of(planes, 200)


def test_gaps_cost_nothing_and_their_content_does_not_matter():
    planes, gaps = scene((2, 100, 150), 4095), ~holes((2, 100, 150))
    payload = assert_comes_back(planes, 4095, gaps)
    assert payload == payload_of(np.where(gaps, -77777, planes), 4095, gaps)
    assert len(payload) < (1.1 - gaps.mean()) * len(payload_of(planes, 4095))


def test_noise_takes_little_more_than_its_entropy():
    counts = np.random.default_rng(0).poisson(20, (1, 400, 400))
    shares = np.unique(counts, return_counts=True)[1] / counts.size
    entropy = -(shares * np.log2(shares)).sum() * counts.size / 8
    assert entropy < len(assert_comes_back(counts, int(counts.max()))) < 1.02 * entropy


def test_a_flat_region_takes_next_to_nothing():
    planes = scene((1, 64, 64), 4095)
    framed = np.pad(planes, [(0, 0), (512, 512), (512, 512)], constant_values=2000)
    assert len(assert_comes_back(framed, 4095)) < len(payload_of(planes, 4095)) + 1500


@pytest.mark.parametrize(
    ("shape", "top", "gapped"),
    [
        ((1, 9, 1), 255, False),
        ((5, 1, 35), 255, False),
        ((1, 30, 101), 3, True),
        ((4, 12, 67), 2**24 - 1, True),
        pytest.param((3, 64, 200), 4095, True, marks=pytest.mark.slow),
        pytest.param((1, 440, 300), 65535, False, marks=pytest.mark.slow),
    ],
)
def test_the_plain_decoder_agrees(shape, top, gapped):
    planes, gaps = scene(shape, top), holes(shape) if gapped else None
    decoded = reference.decode(
        Fields(payload_of(planes, top, gaps)), shape, top, gaps, note=lambda _, met=True: met
    )
    assert np.array_equal(np.where(gaps, planes, decoded) if gapped else decoded, planes)


def test_damaged_payloads_stay_in_range():
    shape, random = (3, 20, 70), np.random.default_rng(0)
    payload, decoded = payload_of(scene(shape, 1000), 1000), 0
    for turn in range(600):
        damaged = np.array(payload[: len(payload) if turn % 3 else random.integers(1, len(payload))])
        damaged[random.integers(0, min(len(damaged), 400), 3)] = random.integers(0, 256, 3)
        with contextlib.suppress(CorruptDataError):
            planes = rows.decode(damaged.data, shape, 1000, None)
            assert planes.shape == shape and 0 <= planes.min() <= planes.max() <= 1000
            decoded += 1
    assert decoded > 300


def test_a_hot_pixel_spoils_no_fit():
    planes = image((1, 96, 96)).astype(np.int32)
    clean, random = len(payload_of(planes, 2**20)), np.random.default_rng(0)
    for place in random.integers(planes.size, size=60):
        spotted = planes.copy()
        spotted.flat[place] = 60_000
        assert len(payload_of(spotted, 2**20)) < 1.05 * clean
