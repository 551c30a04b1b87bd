"""What `noise_error` promises."""

import hashlib
from fractions import Fraction

import numpy as np
import pytest
from made_arrays import INTEGERS, assert_exact, extremes, field

import nextpix
from nextpix import Noise, SettingsError
from nextpix.format.values.points import round_to_bound
from nextpix.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")

CAMERA, COUNTER = Noise(gain=2.2, offset=100, read=3.5), Noise(1, 0, 0)
FLOATS = ("f2", "f4", "f8")


def exposure(noise, dtype, shape=(64, 64), seed=0):
    rng = np.random.default_rng(seed)
    counts = noise.gain * rng.poisson(60 * np.exp(2 * field(shape)).clip(0, 9)) + noise.offset
    counts = counts + rng.normal(0, noise.read, shape)
    return (counts if np.dtype(dtype).kind == "f" else np.rint(counts)).astype(dtype)


def through(array, noise=CAMERA, k=0.5, **settings):
    return nextpix.decode(nextpix.encode(array, noise_error=k, noise=noise, **{"level": "fast"} | settings))


def assert_within_noise(result, original, noise=CAMERA, k=0.5):
    """In exact arithmetic."""
    assert result.dtype == original.dtype
    special = ~np.isfinite(original) | (original == 0)
    assert_exact(result[special], original[special])
    gain, offset, read = map(Fraction, noise)
    moved = ~special & (result != original)
    for after, before in set(zip(result[moved].tolist(), original[moved].tolist(), strict=True)):
        variance = gain * max(Fraction(before) - offset, 0) + read**2
        assert (Fraction(after) - Fraction(before)) ** 2 <= Fraction(k) ** 2 * variance, (before, after)


@pytest.mark.parametrize("level", ["fast", "default", "max"])
@pytest.mark.parametrize("dtype", ["u2", ">i4", "f4"])
def test_it_beats_the_bound_that_promises_as_much(level, dtype):
    array = exposure(CAMERA, dtype)
    blob = nextpix.encode(array, level=level, noise_error=0.5, noise=CAMERA)
    assert_within_noise(nextpix.decode(blob), array)
    assert len(blob) < 0.8 * len(nextpix.encode(array, level=level, abs_error=0.5 * CAMERA.read))
    assert nextpix.info(blob)["settings"] == {"level": level, "noise_error": 0.5, "noise": CAMERA}
    assert nextpix.info(blob)["format"] == 2


def random_settings(rng):
    gain, read = (float(rng.choice([0, 1, 2 ** rng.uniform(-12, 9)], p=[0.15, 0.15, 0.7])) for _ in range(2))
    offset = float(rng.choice([0, 100, -32768, rng.normal(0, 300), 3e9]))
    return Noise(gain, offset, read), float(rng.choice([0.5, 1, 2 ** rng.uniform(-8, 5)]))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_the_bound_holds_and_points_stay_for_any_noise(dtype):
    rng = np.random.default_rng(0)
    for _ in range(12):
        noise, k = random_settings(rng)
        near = noise.offset + (noise.gain + noise.read) * rng.normal(size=200) * 2 ** rng.uniform(0, 12, 200)
        with np.errstate(all="ignore"):
            parts = near.astype(dtype), np.rint(near).astype(dtype), extremes(dtype)
        array = np.concatenate([*parts, rng.integers(0, 256, 800, np.uint8).view(dtype)[:100]])
        settings = Settings.of(noise_error=k, noise=noise, keep=[0, 99])
        once = round_to_bound(array, settings)
        assert_within_noise(once, array, noise, k)
        assert_exact(round_to_bound(once, settings), once)
        assert ((once == 99) == (array == 99)).all()
        assert_within_noise(through(array, noise, k), array, noise, k)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "f8"])
def test_absurd_numbers_still_hold_their_bound(dtype):
    array = np.concatenate([exposure(COUNTER, "u2").ravel()[:60].astype(dtype), extremes(dtype)])
    rng, sizes = np.random.default_rng(0), [5e-324, 1e-200, 1e-30, 1, 1e20, 1e100]
    for _ in range(60):
        gain, offset, read = rng.choice([0, *sizes], 3) * [1, rng.choice([-1, 1]), 1]
        noise, k = Noise(gain, offset, read), rng.choice([*sizes, 1e308])
        assert_within_noise(through(array, noise, k), array, noise, k)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_rewriting_parts_of_a_chunk_piles_up_no_loss(dtype):
    written = exposure(CAMERA, dtype)
    written[50, 7], stored = 4095, np.zeros_like(written)
    for row in range(0, 64, 2):
        stored[row : row + 2] = written[row : row + 2]
        stored = through(stored)
    assert_within_noise(stored, written)
    assert (stored != written).mean() > 0.8


def test_flags_saturation_and_no_data_stay_and_no_other_value_becomes_one():
    array = (exposure(CAMERA, "i4") * 4 - 400).clip(0, 4095)
    array[:, 30:33], array[5, 5], array[9, 9:20] = -1, -2, 777
    result = through(array, keep=[777], valid_range=(-2, None))
    assert_within_noise(result, array)
    for special in (-1, -2, 777, 4095):
        assert (array == special).any()
        assert ((result == special) == (array == special)).all()


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
@pytest.mark.parametrize(
    ("noise", "k"), [(COUNTER, 0.5), (COUNTER, 2), (Noise(1, 0, 0.1), 1), (Noise(9, 20, 0), 0.5)]
)
def test_single_photons_stay_exact(dtype, noise, k):
    photons = np.random.default_rng(0).poisson(np.linspace(0.1, 12, 4096).reshape(64, 64) ** 1.1)
    array = (noise.offset + noise.gain * photons).astype(dtype)
    result = round_to_bound(array, Settings.of(noise_error=k, noise=noise))
    assert_exact(result[photons <= 1], array[photons <= 1])
    assert (result != array).any()


@pytest.mark.parametrize(("dtype", "are_whole"), [("u2", True), ("f4", True), ("f4", False)])
@pytest.mark.parametrize(
    "noise", [CAMERA, COUNTER, Noise(0.5, 100, 1.5), Noise(4, 500, 2.5), Noise(16, 90, 10)]
)
def test_the_mean_of_a_region_stays(dtype, are_whole, noise):
    rng, settings = np.random.default_rng(0), Settings.of(noise_error=0.5, noise=noise)
    for photons in (0.1, 0.4, 1, 2, 4, 7, 12, 20, 50, 300):
        counts = (
            noise.offset + noise.gain * rng.poisson(photons, 200_000) + rng.normal(0, noise.read, 200_000)
        )
        array = (np.rint(counts) if are_whole else counts).astype(dtype)
        shift = np.mean(round_to_bound(array, settings).astype(float) - array)
        assert abs(shift) < 0.02 * array.std(dtype=float), photons


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_counts_in_coarse_steps_keep_their_mean(dtype):
    rng, noise, lossy = np.random.default_rng(0), Noise(8, 1600, 30), 0
    for photons in np.geomspace(1, 5000, 20):
        counts = rng.normal(noise.offset + noise.gain * rng.poisson(photons, (128, 128)), noise.read)
        array = (np.rint(counts / 16) * 16).astype(dtype)
        moves = (
            nextpix.decode(nextpix.encode(array, level="fast", noise_error=0.5, noise=noise)) - 1.0 * array
        )
        assert abs(moves.mean()) < 0.035 * array.std(), photons
        lossy += moves.any()
    assert lossy > 4


def test_regions_without_noise_do_not_keep_a_chunk_exact():
    array = exposure(CAMERA, "u2")
    for level in range(1000, 1010):
        array[: len(array) // 2] = level
        assert "noise_error" in str(nextpix.info(nextpix.encode(array, noise_error=0.5, noise=CAMERA)))


def test_it_never_makes_a_chunk_larger():
    for noise, array in [
        (Noise(4, 0, 0), 4 * exposure(COUNTER, "u2") // 64 * 4),
        (COUNTER, (exposure(COUNTER, "u2") // 50).astype("f4")),
        (COUNTER, field((64, 64)).astype("f4")),  # half lies below the offset, where nothing may move
        (CAMERA, np.add.outer(11 * np.arange(192), 37 * np.arange(192)).astype("u2")),
        (
            Noise(100, -50, 1),
            np.random.default_rng(0).integers(-54, -46, (4, 8)) + 100 * np.eye(4, 8, dtype=int),
        ),
        (Noise(1e-9, 0, 1e-7), 100 + field((64, 64)).astype("f4")),
    ]:
        exact = nextpix.encode(array, level="fast")
        assert len(nextpix.encode(array, level="fast", noise_error=0.5, noise=noise)) <= len(exact)


def test_complex_and_bool_stay_exact():
    for array in (exposure(CAMERA, "f4") * (1 + 1j), exposure(CAMERA, "u2") > 200):
        assert_exact(through(array), array)


def test_without_noise_the_error_names_the_command():
    with pytest.raises(SettingsError, match="`nextpix noise SOURCE`"):
        nextpix.encode(np.ones((4, 4)), noise_error=0.5)


@pytest.mark.parametrize(
    "noise", [(-1, 0, 1), (1, np.nan, 1), (1, 0, np.inf), (1, 0), "2.2,100,3.5", {"gain": 1}, (True, 0, 0), 3]
)
def test_a_wrong_noise_is_refused(noise):
    with pytest.raises(SettingsError, match="noise"):
        nextpix.encode(np.ones((4, 4)), noise_error=0.5, noise=noise)


def test_the_points_never_move():
    digest, rng = hashlib.sha256(), np.random.RandomState(0)
    words = np.arange(1, 4001, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)
    for dtype in ("u1", "i2", "u4", "i8", *FLOATS):
        near = (np.arange(-900, 9000) * 0.37).astype("i8" if dtype[0] != "f" else "f8").astype(dtype)
        for _ in range(8):
            noise, k = random_settings(rng)
            noise, k = Noise(*(float(f"{number:.3g}") for number in noise)), float(f"{k:.3g}")
            settings = Settings.of(noise_error=k, noise=noise, keep=[0, 9])
            digest.update(round_to_bound(np.concatenate([words.view(dtype), near]), settings).tobytes())
    assert digest.hexdigest() == "442cf7f4fa07f617ec935886a46788fe958bb2c873d70882a8635e862fc7b48f"
