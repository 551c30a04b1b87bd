"""Real information, after Klöwer et al. (2021): what each bit of a value says about its neighbour's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CONFIDENCE = 2.576  # 99% of the estimates from random bits are below this many standard errors
_LEAST_PAIRS = 500
_NARROW = 4  # between the 10th and 90th percentile of magnitude
_NOISE_LIKE = 50  # the same for values that pass through zero; a normal distribution has 13


class Planes(NamedTuple):
    """A window of an array, as (Z, H, W)."""

    stored: np.ndarray
    values: np.ndarray  # float64, with NaN for no-data


class InformedBound(NamedTuple):
    setting: str
    value: float  # in stored units
    bits: int  # that hold the information: of the mantissa, or of an integer


def information_by_bit(windows: Sequence[Planes], axis: int) -> np.ndarray:
    """Mutual information between neighbours along `axis`, from the highest bit down; 0 where it is chance."""
    width = 8 * windows[0].stored.dtype.itemsize
    counts, pairs = np.zeros((3, width)), 0
    for stored, values in windows:
        # Zeros stay exact under any bound, and a region of them would put information into every bit.
        is_used = np.moveaxis((values == values) & ((values != 0) | (stored.dtype.kind != "f")), axis, 0)
        bits, both = np.moveaxis(_as_bits(stored), axis, 0), is_used[1:] & is_used[:-1]
        first, second = bits[:-1][both], bits[1:][both]
        pairs += len(first)
        for row, words in zip(counts, (first, second, first & second), strict=True):
            row += [np.count_nonzero(words & words.dtype.type(1 << bit)) for bit in reversed(range(width))]
    if pairs < _LEAST_PAIRS:
        return np.zeros(width)
    a, b, ab = counts / pairs
    information = _entropy(a, 1 - a) + _entropy(b, 1 - b) - _entropy(ab, a - ab, b - ab, 1 - a - b + ab)
    chance = 0.5 + _CONFIDENCE / (2 * math.sqrt(pairs))
    floor = 1 - _entropy(np.array(chance), np.array(1 - chance))
    if information.max() < 3 * floor:  # of so many bits, one may well pass by chance
        return np.zeros(width)
    if windows[0].stored.dtype.kind == "f":  # equal neighbours lift all bits alike, as the last ones show
        floor = max(floor, 1.5 * information[-4:].max())
    return np.where(information > floor, information, 0)


def _entropy(*shares: np.ndarray) -> np.ndarray:
    return -np.sum([share * np.log2(np.maximum(share, 1e-300)) for share in shares], 0)


def _as_bits(stored: np.ndarray) -> np.ndarray:
    """A float's exponent as sign and magnitude, since with its bias all of its bits would flip at 2."""
    bits = stored.astype(stored.dtype.newbyteorder("=")).view(f"u{stored.dtype.itemsize}")
    if stored.dtype.kind != "f":
        return bits
    kind = np.finfo(stored.dtype)
    mask = (1 << kind.nexp) - 1
    exponent = ((bits >> kind.nmant) & mask).astype(np.int32) - (kind.maxexp - 1)
    signed = (np.abs(exponent) | (exponent < 0) << (kind.nexp - 1)).astype(bits.dtype)
    return bits & ~bits.dtype.type(mask << kind.nmant) | signed << kind.nmant


def bits_to_drop(windows: Sequence[Planes], share: float) -> int | None:
    """How many of the last bits hold less than `1 - share` along both image axes. None if none hold any."""
    along = [information_by_bit(windows, axis) for axis in (1, 2)]
    drops = [len(one) - 1 - int(np.argmax(one.cumsum() > share * one.sum())) for one in along if one.any()]
    return min(drops, default=None)


def informed_bound(windows: Sequence[Planes], share: float, are_counts: bool) -> InformedBound | None:
    """The error of rounding off the bits without information, but no more than the data's scale allows.

    In a rough field the sign and exponent hold nearly all the information, and rounding to those would
    move values by half. So the bound is also at most half of `1 - share` of a typical value, and of the
    range within a plane.
    """
    dropped, dtype = bits_to_drop(windows, share), windows[0].stored.dtype
    if dropped is None:
        return None
    fraction = (1 - share) / 2
    planes = [plane[plane == plane] for window in windows for plane in window.values]
    ranges = [np.ptp(np.percentile(plane, [1, 99])) for plane in planes if plane.size]
    most = fraction * float(np.percentile([one for one in ranges if one] or [0], 10, method="lower"))
    if are_counts:  # faint signal sits just above the noise of the quietest parts
        most = min(most, _least_roughness(windows) / 2)
    values = np.concatenate(planes)
    if dtype.kind != "f":
        used = int(np.abs(values).max()).bit_length()
        return InformedBound("abs_error", min(2**dropped // 2, most), max(used - dropped, 0))
    kept = max(np.finfo(dtype).nmant - dropped, 0)
    relative = 2.0 ** -(kept + 1)
    low, middle, high = np.percentile(np.abs(values[values != 0]), [10, 50, 90])
    passes_zero = 0.05 < np.mean(values[values != 0] < 0) < 0.95
    # Sparse fields have no range between their percentiles. Those that reach down to zero have no scale.
    if most and (high < _NOISE_LIKE * low if passes_zero else high < _NARROW * low):
        typical = middle if passes_zero else low
        rounding = relative * 2.0 ** math.floor(math.log2(typical))
        return InformedBound("abs_error", min(rounding, most, fraction * typical), kept)
    return InformedBound("rel_error", min(relative, fraction), kept)


def _least_roughness(windows: Sequence[Planes]) -> float:
    """A ceiling for sigma in the quietest tenth of the runs of 16 pixels."""
    steps = np.concatenate([np.diff(window.values).ravel() for window in windows])
    steps = steps[steps == steps]
    variances = (steps[: len(steps) // 16 * 16].reshape(-1, 16) ** 2).mean(1) / 2
    return math.sqrt(np.percentile(variances[variances > 0], 10)) if (variances > 0).any() else 0.0
