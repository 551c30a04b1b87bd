"""Finds values that come in coarse steps, such as 12 bits shifted into 16 or whole photons times a gain."""

import math

import numpy as np

_MOST_DIFFERENCES = 20_000
_FARTHEST = 50  # steps between neighbours; over more, no trial below would keep in phase
_TRIALS = 1.0025 ** np.arange(-80, 81)  # times a guess, which may be a fifth off


def step_of(planes: np.ndarray, gain: float) -> float | None:
    """None for any whole number or any real one. `planes` is (Z, H, W), with NaN for gaps."""
    distinct, counts = np.unique(planes[planes == planes], return_counts=True)
    if len(distinct) < 2:
        return None
    gap = np.quantile(np.diff(distinct), 0.5, weights=counts[1:] * counts[:-1], method="inverted_cdf")
    least = 0 if (distinct % 1).any() else 1.1
    differences = np.abs(np.diff(planes)).ravel()
    # Read noise blurs the steps of photons and fills the gaps between them, so the gain is a guess too.
    found = (_period_near(guess, differences, least) for guess in (float(gap), gain) if guess > least)
    return max(filter(None, found), default=None)


def _period_near(guess: float, differences: np.ndarray, least: float) -> float | None:
    """A number above `least` whose multiples the differences cluster at."""
    chosen = differences[(differences > guess / 2) & (differences < _FARTHEST * guess)]
    chosen = chosen[:: len(chosen) // _MOST_DIFFERENCES + 1]
    if not len(chosen):
        return None
    sizes, counts = np.unique(chosen, return_counts=True)
    periods = guess * _TRIALS[guess * _TRIALS > least]
    weights = counts * np.minimum(sizes / guess - 0.5, 1) / len(chosen)  # a sharp start would look periodic
    agreement = np.array([weights @ np.cos(2 * math.pi / period * sizes) for period in periods])
    is_clear = agreement.max() > 0.02 + 3 / math.sqrt(len(chosen))
    return float(f"{periods[agreement.argmax()]:.3g}") if is_clear else None
