"""`rms_error`, through the public functions and at the autoencoder's own entry points."""

import math
from fractions import Fraction

import numpy as np
import pytest
from made_arrays import FLOATS, INTEGERS, assert_exact, field, image, random_content, random_shape
from skimage import data

import nextpix
from nextpix.encoder.autoencoder import encode as encode_transformed
from nextpix.encoder.levels import LEVELS
from nextpix.format import autoencoder, models
from nextpix.format.autoencoder import segments
from nextpix.runtime.threads import limit_threads
from nextpix.settings import Settings

MODEL = models.shipped("autoencoder-default")


def true_rms(array, result):
    """In exact arithmetic, as a share of the array's range."""
    before, after = (list(map(Fraction, each.ravel().tolist())) for each in (array, result))
    span = max(before) - min(before)
    return math.sqrt(sum(((a - b) / span) ** 2 for a, b in zip(before, after, strict=True)) / len(before))


def rms(array, result):
    return math.sqrt(np.mean((array.astype(float) - result) ** 2))


def transformed(array, error, exact=None):
    payload, result = encode_transformed(array, Settings.of(rms_error=error), exact, MODEL)
    assert_exact(autoencoder.decode(payload, array.shape, array.dtype, MODEL), result)
    return payload, result


def test_higher_levels_are_smaller_on_a_photograph():
    picture, sizes = data.rocket()[100:356, 200:456], []
    for level in LEVELS:
        blob = nextpix.encode(picture, rms_error=3, level=level)
        assert 0.97 * 3 < rms(picture, nextpix.decode(blob)) <= 3
        assert [entry["name"] for entry in nextpix.info(blob)["models"]] == [f"autoencoder-{level}"]
        sizes.append(len(blob))
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize(
    "shape",
    [(4000,), (3, 1500), (67, 93), (50, 50, 3), (3, 50, 50), (20, 21, 22), (365, 4, 4), (6, 1, 30, 30, 2)],
)
def test_the_error_lands_just_under_the_target(shape):
    array = field(shape, noise=0.05).astype("f4")
    for error in (0.1, 0.003):
        assert 0.97 * error < rms(array, transformed(array, error)[1]) <= error


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_a_dtypes_whole_range(dtype):
    limits = np.finfo(dtype) if dtype in FLOATS else np.iinfo(dtype)
    share = np.clip(field((24, 24), noise=0.05) * 0.4 + 0.5, 0, 1 - 1e-9)
    array = (share * float(limits.max) + (1 - share) * float(limits.min)).astype(dtype)
    array.flat[:2] = limits.min, limits.max
    _, result = transformed(array, float(limits.max) / 100 - float(limits.min) / 100)
    assert 0.009 < true_rms(array, result) <= 0.01


@pytest.mark.parametrize(
    ("array", "error"),
    [
        (image((24, 24), "u8") + np.uint64(2**64 - 300), 3),
        (image((24, 24), "i8") + np.int64(-(2**63)), 3),
        (field((24, 24)) * 1e-310, 1e-312),
        (field((24, 24)) + 1e12, 0.01),
    ],
)
def test_narrow_ranges_in_awkward_places(array, error):
    span = array.max().item() - array.min().item()
    assert 0.9 * error / span < true_rms(array, transformed(array, error)[1]) <= error / span


def test_very_smooth_fields_cost_almost_nothing():
    y, x = np.mgrid[:256, :256] / 256
    array = np.exp(-20 * ((x - 0.4) ** 2 + (y - 0.6) ** 2))
    payload, result = transformed(array, 1e-4)
    assert rms(array, result) <= 1e-4
    assert len(payload) < 0.15 * array.size / 8


def test_alike_planes_cost_little_more_than_one():
    plane = field((64, 64), noise=0.3)
    alone = len(transformed(plane, 0.05)[0])
    assert len(transformed(np.stack([plane, -plane, plane], -1), 0.05)[0]) < 1.3 * alone
    assert len(transformed(np.stack([plane] * 40), 0.05)[0]) < 2.5 * alone


def test_exact_samples_cost_little_and_do_not_count():
    array, gaps = field((96, 96), noise=0.05), field((96, 96), seed=1) > 0
    holed = np.where(gaps, np.nan, array)
    payload, result = transformed(holed, 0.02, gaps)
    assert 0.97 * 0.02 < rms(array[~gaps], result[~gaps]) <= 0.02
    assert len(payload) < (1 - gaps.mean() / 2) * len(transformed(array, 0.02)[0])
    assert np.nanmin(holed) <= result.min() and result.max() <= np.nanmax(holed)


def test_a_millionth_of_the_range_is_within_reach():
    array = field((40, 40), noise=0)
    array.flat[::301] += 40  # far from the middle of the range, rounded weights show most
    assert 0.9 * 4e-5 < rms(array, transformed(array, 4e-5)[1]) <= 4e-5


def test_a_target_beyond_the_transforms_precision_is_still_met():
    array = field((32, 32))
    assert encode_transformed(array, Settings.of(rms_error=1e-12), None, MODEL) is None
    assert rms(array, nextpix.decode(nextpix.encode(array, rms_error=1e-12))) <= 1e-12


def test_segments_share_one_target_whatever_the_threads(monkeypatch):
    monkeypatch.setattr(segments, "LARGEST_SEGMENT", 4096)
    array = field((120, 130), noise=0.2)
    array[:, 50:] = 0  # flat segments leave their share of the error to the others
    with limit_threads(1):
        payload, result = transformed(array, 0.05)
    with limit_threads(2):
        assert transformed(array, 0.05)[0] == payload
    assert 0.97 * 0.05 < rms(array, result) <= 0.05


def test_strides_do_not_matter():
    array = image((40, 60), "i2")
    frozen = np.asfortranarray(array)
    frozen.flags.writeable = False
    for view in (frozen, array[::-1].copy()[::-1], np.repeat(array, 2, 1)[:, ::2]):
        assert transformed(view, 2)[0] == transformed(array, 2)[0]


@pytest.mark.parametrize("seed", range(4))
def test_random_arrays_meet_their_target(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        array = random_content(rng, random_shape(rng), rng.choice(INTEGERS + FLOATS))
        exact = np.asarray(~np.isfinite(array))
        if exact.all():
            continue
        values = array[~exact].astype(np.longdouble)
        error = float((values.max() / 2 - values.min() / 2 or 1) * 10 ** rng.uniform(-4, -0.1))
        if not error or not (coded := encode_transformed(array, Settings.of(rms_error=error), exact, MODEL)):
            assert error < 1e-300
            continue
        assert_exact(autoencoder.decode(coded[0], array.shape, array.dtype, MODEL), coded[1])
        assert np.mean(((coded[1][~exact] - values) / error) ** 2) <= 1 + 1e-9


@pytest.mark.parametrize("settings", [{"rms_error": 0.02}, {"bottleneck": 3}])
def test_damage_gives_an_error_or_wrong_values(settings):
    rng, array = np.random.default_rng(0), field((3, 36, 40), noise=0.05).astype("f4")
    model = models.shipped("autoencoder-textbook") if "bottleneck" in settings else MODEL
    payload, _ = encode_transformed(array, Settings.of(**settings), None, model)
    refused = 0
    for trial in range(300):
        damaged = bytearray(payload[: rng.integers(len(payload))] if trial % 5 == 0 else payload)
        if damaged:
            damaged[rng.integers(min(len(damaged), 40) if trial % 2 else len(damaged))] = rng.integers(256)
        try:
            result = autoencoder.decode(bytes(damaged), array.shape, array.dtype, model)
        except nextpix.NextpixError:
            refused += 1
        else:
            assert result.shape == array.shape and np.isfinite(result).all()
    assert 0 < refused < 300
