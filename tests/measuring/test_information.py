import numpy as np
import pytest

from nextpix.measuring.information import Planes, bits_to_drop, information_by_bit, informed_bound

Y, X = np.mgrid[:128, :128]
WAVES = np.sin(X / 9) * np.cos(Y / 13)
NOISE = np.random.default_rng(0).normal(size=X.shape)


def windows(array):
    return [Planes(array[None], array[None].astype(float))]


def test_a_bit_that_repeats_with_known_odds():
    flips = np.random.default_rng(0).random((200, 500)) < 0.1
    random_bits = np.random.default_rng(1).integers(0, 2, flips.shape)
    array = (4 * (flips.cumsum(1) % 2) + random_bits).astype("uint8")
    expected = 1 + 0.1 * np.log2(0.1) + 0.9 * np.log2(0.9)
    assert information_by_bit(windows(array), 2) == pytest.approx([0] * 5 + [expected, 0, 0], abs=0.01)


def test_passing_two_flips_one_bit_of_the_exponent_and_not_all():
    array = (2 + WAVES / 2).astype("float32")
    assert np.count_nonzero(information_by_bit(windows(array), 2)[:9]) == 1


@pytest.mark.parametrize("dtype", ["float32", ">f4", "float64"])
def test_the_bound_follows_the_noise_and_the_share(dtype):
    def bound(sigma, share):
        array = (300 + 40 * np.sin(X / 90) * np.cos(Y / 130) + sigma * NOISE).astype(dtype)
        return informed_bound(windows(array), share, are_counts=False)

    assert bound(0.5, 0.9).setting == "abs_error" and 0.2 < bound(0.5, 0.9).value <= 2
    assert bound(0.01, 0.9).bits > bound(1, 0.9).bits
    assert bound(0.5, 0.999).value < bound(0.5, 0.99).value < bound(0.5, 0.9).value


def test_pure_noise_has_no_information():
    assert bits_to_drop(windows(np.random.default_rng(0).random(X.shape, "float32") + 1), 0.99) is None


def test_rain_gets_a_small_relative_bound():
    rain = np.where(WAVES > 0, np.exp(9 * WAVES + NOISE), 0).astype("float32")
    assert informed_bound(windows(rain), 0.99, False)[:2] == ("rel_error", pytest.approx(0.005))


def test_counts_keep_what_stands_above_their_quietest_part():
    counts = np.random.default_rng(0).poisson(4 + 30_000 * WAVES.clip(0)).astype("uint16")
    assert informed_bound(windows(counts), 0.99, are_counts=True).value <= 1
