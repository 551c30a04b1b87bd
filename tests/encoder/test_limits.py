"""Loss keeps meaning: flags, saturation, limits and valid ranges."""

import numpy as np
import pytest
from made_arrays import assert_exact, assert_within, field

import nextpix
from nextpix.format.values.points import round_to_bound
from nextpix.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")

LOSSES = [{"abs_error": 1}, {"abs_error": 8}, {"rel_error": 0.5}, {"rms_error": 3}, {"bottleneck": 4}]


def through(array, **settings):
    return nextpix.decode(nextpix.encode(array, level="fast", **settings))


def counts(mean, dtype, shape=(48, 48)):
    return np.random.default_rng(0).poisson(mean, shape).astype(dtype)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("i4", (-1, -2)),
        (">i2", (-32768, 32767)),
        ("u2", (65535, 65534)),
        ("u4", (2**32 - 1, 2**20 - 1)),
        ("u8", (2**64 - 1, 2**64 - 2)),
        ("f4", (-1, -2)),
        ("f4", (np.float32(9.96921e36), 255)),
        ("i2", (-32767, 63)),
        ("f4", (np.finfo("f4").min, 4095)),
    ],
)
def test_flags_stay(dtype, flags, loss):
    frame = counts(20, dtype)
    frame[20:24], frame[::7, 5] = flags
    result = through(frame, **loss)
    for flag in flags:
        assert ((result == flag) == (frame == flag)).all()
    assert (result != frame).mean() > 0.3


@pytest.mark.parametrize(
    ("mean", "share"), [(0.05, 0.001), (0.3, 0.1), (0.3, 0.2), (1, 0.3), (2, 0.2), (20, 0.5)]
)
def test_scattered_flags_stay_among_low_counts(mean, share):
    frame = np.where(np.random.default_rng(1).random((48, 48)) < share, -1, counts(mean, "i4"))
    once = through(frame, abs_error=2)
    assert ((once == -1) == (frame == -1)).all()
    assert_exact(through(once, abs_error=2), once)


@pytest.mark.parametrize("place", [np.s_[7], np.s_[:, 9]])
def test_a_dead_line_stays_in_a_frame_whose_noise_has_the_same_value(place):
    frame = counts(25, "i2") - 22
    frame[place] = -2
    assert (through(through(frame, abs_error=3), abs_error=3)[place] == -2).all()


def test_a_grid_of_bad_pixels_is_no_noise():
    frame = counts(0.5, "i4")
    frame[::2, ::2] = -2
    assert ((through(frame, abs_error=2) == -2) == (frame == -2)).all()


@pytest.mark.parametrize("bound", [0.5, 1, 2, 20])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_gaps_in_signed_frames_outlast_a_rewrite(dtype, bound):
    frame = np.random.default_rng(0).normal(0, 30, (48, 48)).astype(dtype)
    frame[20:26] = -1
    once = through(frame, abs_error=bound)
    assert ((once == -1) == (frame == -1)).all()
    assert_exact(through(once, abs_error=bound), once)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("dtype", "full"), [("u1", 255), ("u2", 4095), ("i4", 16383), ("u2", 65535)])
@pytest.mark.parametrize("is_reached", [True, False])
def test_saturation_stays_and_nothing_else_reaches_it(dtype, full, loss, is_reached):
    frame = (full - 10 + 30 * field((48, 48), noise=0.2)).clip(0, full - (not is_reached)).astype(dtype)
    result = through(frame, **loss)
    assert ((result >= full) == (frame == full)).all() and result.max() <= full


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("dtype", "full"), [("u1", 15), ("u1", 63), ("u2", 127)])
def test_a_shallow_counter_saturates_too(dtype, full, loss):
    frame = (full - 4 + 9 * field((48, 48), noise=0.2)).clip(0, full).astype(dtype)
    assert ((through(frame, **loss) >= full) == (frame == full)).all()


@pytest.mark.parametrize(
    "array",
    [
        *(
            counts(400, "i2") - 400,
            np.resize([-2, 0, 1, -1, 2, 0, -1], (48, 48)),
            counts(1, "u2"),
            field((48, 48)).astype("f4") * 9,
        ),
        *(counts(25, "i2") - 33, -counts(1.5, "i2"), (field((48, 48)) * 30 - 20).clip(None, 0).astype("i2")),
    ],
)
def test_the_same_values_round_as_any_other_where_they_are_ordinary(array):
    assert_exact(through(array, abs_error=2), round_to_bound(array, Settings(abs_error=2)))


@pytest.mark.parametrize("loss", [{"abs_error": 4}, {"abs_error": 100}, {"rms_error": 50}])
@pytest.mark.parametrize("top", ["patch", "slope", "pixel", "all"])
def test_uint16_stored_as_int16_does_not_wrap(loss, top):
    image = counts(300, "u2")
    if top == "patch":
        image[10:30, 10:30] = 65535 - counts(3, "u2", (20, 20))
    elif top == "pixel":
        image[5, 5] = 65532
    elif top == "all":
        image = 65515 - image // 8
    else:
        image[10:30], image[30:] = np.linspace(20_000, 65533, 48), counts(3, "u2", (18, 48))
    result = through(image.view("i2"), **loss).view("u2")
    assert np.abs(result.astype(int) - image).max() <= loss.get("abs_error", 5000)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("dtype", "limit"), [("i2", 103), ("i2", 103.4), ("f4", 103.1), ("f8", 103.1)])
def test_no_value_crosses_a_limit(dtype, limit, loss):
    array = (100 + 20 * field((48, 48), noise=0.2)).astype(dtype)
    array[:5] = limit
    result = through(array, limits=[limit], **loss)
    assert ((result.astype("f8") - limit) * (array.astype("f8") - limit) >= 0).all()
    assert_exact(result[:5], array[:5])
    assert (result != array).mean() > 0.3


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("valid", [(83, 111), (82.7, None), (None, 111.3)])
def test_valid_values_stay_valid_and_the_others_exact(dtype, valid, loss):
    array = (100 + 20 * field((48, 48), noise=0.2)).astype(dtype)
    result = through(array, valid_range=valid, **loss)

    def is_valid(values):
        return (values.astype("f8") >= (valid[0] or 0)) & (values.astype("f8") <= (valid[1] or 255))

    assert is_valid(result[is_valid(array)]).all() and (result != array).any()
    assert_exact(result[~is_valid(array)], array[~is_valid(array)])


@pytest.mark.parametrize("place", [1, 5, 40, 255])
def test_a_signalling_nan_hides_no_limit(place):
    array = counts(20, "f4", (16, 16))
    array.flat[0], array.view("u4").flat[place] = 4095, 0x7F800001
    assert through(array, abs_error=8).flat[0] == 4095


def test_no_value_stops_on_a_kept_value():
    array = counts(100, "i2")
    result = through(array, abs_error=5, limits=[101], keep=[101])
    assert ((result == 101) == (array == 101)).all()


@pytest.mark.parametrize("dtype", ["f4", "i2", "c8"])
@pytest.mark.parametrize("target", [0.3, 1, 4])
def test_rms_error_stays_in_the_range_of_the_chunk(dtype, target):
    array = np.random.default_rng(0).uniform(280, 290, (48, 48)).astype(dtype)
    result = through(array, rms_error=target)
    assert array.real.min() <= result.real.min() or dtype == "c8"
    assert result.real.max() <= array.real.max()


def test_dry_cells_stay_dry_under_rms_error():
    rain = field((48, 48), noise=0.05).astype("f4").clip(0)
    result = through(rain, rms_error=0.05)
    assert (result[rain == 0] == 0).all() and result.min() == 0 and (result != rain).any()


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2"])
def test_an_empty_margin_stays_zero_under_rms_error(dtype):
    scene = (60 + 90 * field((48, 48), noise=0.2)).clip(0, 200).astype(dtype)
    scene[np.tri(48, k=-20, dtype=bool)] = 0
    result = through(scene, rms_error=5)
    assert (result[scene == 0] == 0).all() and (result != scene).mean() > 0.3


@pytest.mark.parametrize(("rows", "wanted"), [(10, 5), (80, 5 * (20 / 100 / 0.75) ** 0.5)])
def test_zeros_count_in_the_mean_error_up_to_a_quarter(rows, wanted):
    scene = (500 + 90 * field((100, 100), noise=0.2)).astype("f4")
    scene[:rows] = 0
    error = np.sqrt(np.mean((through(scene, rms_error=5) - scene.astype(float)) ** 2))
    assert 0.98 * wanted < error <= wanted


def test_zero_among_low_counts_stays_zero_under_rms_error():
    photons = counts(2, "u2")
    assert (through(photons, rms_error=1)[photons == 0] == 0).all() and 0.05 < (photons == 0).mean() < 0.5


@pytest.mark.parametrize("valid", [(1,), (2, 1), ("a", 3), (np.nan, 1), 5, (np.inf, None)])
def test_a_bad_range_is_refused(valid):
    with pytest.raises(nextpix.SettingsError, match="valid_range"):
        nextpix.encode(counts(3, "u1"), abs_error=1, valid_range=valid)


@pytest.mark.parametrize("seed", range(40))
def test_a_bound_holds_through_rewrites_with_and_without_limits(seed):
    """Release 0.1.0 went straight to the points, which `test_the_points_never_move` pins."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["u1", "i1", "u2", "i2", "i4", "u4", "f4", "f8"]))
    bound = (
        {"abs_error": rng.choice([1, 2, 3.3, 8, 40])} if seed % 3 else {"rel_error": rng.uniform(0.01, 0.5)}
    )
    keep = [[], [0], [-1], [254, 4094]][seed % 4]
    fences = [{}, {"limits": [7.5, 100]}, {"valid_range": (-3, 251)}][rng.integers(3)]
    limits = np.finfo("f4") if dtype.kind == "f" else np.iinfo(dtype)

    def values(shape):
        centre = rng.choice([0, 0, 100, 255, 4095, max(limits.min, -1e9), min(limits.max, 1e10)])
        drawn = centre + rng.choice([0, 3, 30]) * rng.normal(size=shape)
        drawn = [drawn, drawn.clip(None, centre), drawn.round().clip(centre - 2)][rng.integers(3)]
        return drawn.clip(limits.min, limits.max).astype(dtype)

    def as_in_first_release(array):
        return round_to_bound(array, Settings.of(keep=keep, **bound))

    written = values((16, 16))
    stored = written.copy()
    for _ in range(25):
        part = slice(start := rng.integers(16), start + rng.integers(1, 12))
        stored[part] = written[part] = values(written[part].shape)
        if rng.random() < 0.3:
            stored = as_in_first_release(stored)
            assert_exact(through(stored, keep=keep, **bound, **fences), stored)
        else:
            stored = through(stored, keep=keep, **bound, **fences)
        assert_within(stored, written, keep=keep, **bound)
