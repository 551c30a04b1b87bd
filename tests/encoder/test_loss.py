"""What the lossy settings promise."""

import hashlib

import numpy as np
import pytest
from made_arrays import INTEGERS, assert_exact, assert_within, drawing, extremes, field, image, labels

import nextpix
from nextpix.format.values.points import round_to_bound
from nextpix.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")


def through(array, **settings):
    return nextpix.decode(nextpix.encode(array, **{"level": "fast"} | settings))


def check(array, **bound):
    assert_within(result := through(array, **bound), array, **bound)
    return result


def rms(result, original):
    return np.sqrt(np.mean(np.abs(result.astype(complex) - original) ** 2))


@pytest.mark.parametrize("bound", [{"abs_error": 0.01}, {"rel_error": 0.01}])
def test_rewriting_parts_of_a_chunk_piles_up_no_loss(bound):
    rng, written = np.random.default_rng(0), field((64, 64)).astype("f4")
    stored = np.zeros_like(written)
    for row in range(64):
        stored[row] = written[row]
        stored = through(stored, **bound)
    for _ in range(100):
        stored[9, 9] = written[9, 9] = rng.normal()
        stored = through(stored, **bound)
    assert_within(stored, written, **bound)
    assert (stored != written).mean() > 0.9


@pytest.mark.parametrize("bound", [{"abs_error": 0.5}, {"rel_error": 0.01}])
def test_special_values_stay_and_no_other_becomes_one(bound):
    ramp = np.linspace(-10_002, -9997, 256, dtype="f4").reshape(16, 16)
    ramp[3, :12], ramp[8, :3] = extremes("f4"), (-9999.9, -9999, -999)
    assert (check(ramp, keep=[-9999.9], **bound) != ramp).mean() > 0.8


@pytest.mark.parametrize(
    ("dtype", "kept", "bound"),
    [("f4", 0, 0.25), ("f8", 1, 0.25), ("i2", -999, 4), ("u1", 0, 3), ("i2", 7, 3)],
)
def test_a_kept_point_splits_its_cell(dtype, kept, bound):
    array = (kept + 3 * bound * field((64, 64), noise=0.3)).clip(0 if dtype == "u1" else -2000).astype(dtype)
    result = check(array, abs_error=bound, keep=[kept])
    assert len(np.unique(result[np.abs(array - kept) < bound])) <= 3


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("centre", "bound"), [(116.3, 1e-5), (101_325, 0.005), (101_325, 0.02), (0, 1e-44), (0, 1e-5)]
)
def test_no_slack_between_points(dtype, centre, bound):
    line = (centre + bound * np.linspace(-40, 40, 2000)).astype(dtype)
    points = np.unique(round_to_bound(line, Settings(abs_error=bound))).astype("f8")
    halves = np.concatenate([line, ((points[1:] + points[:-1]) / 2).astype(dtype)])
    array = np.stack([np.nextafter(halves, -np.inf), halves, np.nextafter(halves, np.inf)])
    assert_within(round_to_bound(array, Settings(abs_error=bound)), array, bound)
    check(array, abs_error=bound)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "bound", [{"abs_error": 3}, {"abs_error": 5.9}, {"abs_error": 1e30}, {"rel_error": 0.1}, {"rel_error": 7}]
)
def test_integers_do_not_wrap_around(dtype, bound):
    limits = np.iinfo(dtype)
    array = np.array([[limits.min + step, limits.max - step] for step in range(120)], dtype)
    assert_within(round_to_bound(array, Settings.of(**bound)), array, **bound)
    check(array, **bound)


@pytest.mark.parametrize("dtype", ["f2", "i2", "u2"])
@pytest.mark.parametrize(
    "bound",
    [{"abs_error": 1e-7}, {"abs_error": 0.3}, {"abs_error": 700}, {"rel_error": 0.002}, {"rel_error": 0.3}],
)
def test_every_sixteen_bit_value(dtype, bound):
    array, settings = np.arange(1 << 16, dtype="u2").view(dtype), Settings.of(keep=[0, 5], **bound)
    once = round_to_bound(array, settings)
    assert_within(once, array, keep=[0, 5], **bound)
    assert_exact(round_to_bound(once, settings), once)


def test_the_points_never_move():
    """Stored chunks are rounded again when they are rewritten, perhaps years later."""
    digest = hashlib.sha256()
    words = np.arange(1, 20_001, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)
    for dtype in ("u1", "i2", "u4", "i8", "f2", "f4", "f8"):
        near = (np.arange(-9000, 9000) * 0.37).astype("i8" if dtype[0] != "f" else "f8").astype(dtype)
        for amount in (3e-13, 1e-6, 1e-3, 0.05, 4.5):
            for name in ("abs_error", "rel_error"):
                settings = Settings.of(keep=[0, 9], **{name: amount})
                digest.update(round_to_bound(np.concatenate([words.view(dtype), near]), settings).tobytes())
    assert digest.hexdigest() == "65c9ea96ea07e46e062b1b992486f2d7fbb55e279ef7626af94e0635590626d4"


def test_no_drift_through_a_volume_of_noise():
    check(np.random.default_rng(0).random((200, 25, 25), "f4"), abs_error=0.01)


def test_a_value_rounds_alike_whatever_surrounds_it():
    array = field((64, 64)).astype("f4")
    assert_exact(through(array[:20, :30], abs_error=0.01), through(array, abs_error=0.01)[:20, :30])


@pytest.mark.parametrize("settings", [{"abs_error": 2}, {"rms_error": 2}, {"bottleneck": 3}])
def test_bool_stays_exact_and_zero_means_lossless(settings):
    assert nextpix.encode(labels() > 50, **settings) == nextpix.encode(labels() > 50)
    assert nextpix.encode(field((32, 32)), abs_error=0) == nextpix.encode(field((32, 32)))


@pytest.mark.parametrize(
    "array",
    [
        np.round(field((64, 64)), 2),
        image() * 256,
        labels() * np.int32(10),
        drawing(),
        field((64, 64)).astype("f4"),
    ],
)
@pytest.mark.parametrize(
    "bound", [{"abs_error": 1e-9}, {"abs_error": 0.004}, {"abs_error": 1}, {"rel_error": 1e-4}]
)
def test_a_bound_never_makes_a_chunk_larger(array, bound):
    assert len(nextpix.encode(array, level="fast", **bound)) <= len(nextpix.encode(array, level="fast"))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "c16"])
def test_rms_error_lands_just_under_the_target(dtype):
    array = (120 + 50 * field((70, 90), noise=0.05)).astype(dtype)
    array += 50j * field((70, 90), 1) if dtype == "c16" else 0
    assert 1.8 <= rms(through(array, rms_error=2), array) <= 2


@pytest.mark.parametrize("fill", [0, 77])
def test_rms_error_leaves_out_the_padding(fill):
    core = (30_000 + 500 * field((33, 47))).astype("u2")
    result = through(np.pad(core, [(0, 31), (0, 17)], constant_values=fill), rms_error=20)
    assert (result[33:] == fill).all() and (result[:, 47:] == fill).all()
    assert 18 <= rms(result[:33, :47], core) <= 20


@pytest.mark.parametrize("settings", [{"rms_error": 3}, {"bottleneck": 5}])
def test_the_autoencoder_leaves_no_data_alone(settings):
    array = image((64, 64), "f4")
    array[10:20, 30:50], array[40, :5] = np.nan, (np.inf, -np.inf, -9999, -999, 1e20)
    special = ~(np.abs(array - 120) < 200)
    blob = nextpix.encode(array, keep=[1e20], **settings)
    result = nextpix.decode(blob)
    assert "autoencoder" in [entry["role"] for entry in nextpix.info(blob)["models"]]
    assert_exact(result[special], array[special])
    assert rms(result[~special], array[~special]) <= settings.get("rms_error", 10)
    integers = image()
    assert ((through(integers, keep=[120], **settings) == 120) == (integers == 120)).all()


@pytest.mark.parametrize("target", [1e-300, 1e-9, 0.2, 1e300])
@pytest.mark.parametrize("array", [labels(), field((40, 40)), np.full((9, 9), np.nan), np.arange(5.0)])
def test_rms_error_holds_where_the_autoencoder_does_not_serve(array, target):
    result = through(array, rms_error=target)
    assert (np.isnan(result) == np.isnan(array)).all()
    assert rms(np.nan_to_num(result), np.nan_to_num(array)) <= target
