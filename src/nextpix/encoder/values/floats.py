"""A look at floats: their no-data values, and the scale on which they are whole numbers."""

from typing import NamedTuple

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.sampling import either, likely_kinds, sample_of, tally
from nextpix.encoder.values.grid_corrections import GridFit, fit_to_grid
from nextpix.encoder.values.grid_search import find_grid
from nextpix.format.values.scales import Bits
from nextpix.format.values.words import as_words

_MOST_MARKERS = 3
_MOST_FREQUENT = 4


class Survey(NamedTuple):
    no_data: np.ndarray | None
    distinct: np.ndarray  # the sorted values of a sample of the rest
    counts: np.ndarray

    def is_varied(self, size: int) -> bool:
        """Whether `size` samples hold too many different values for a table to pay."""
        return likely_kinds(self.counts) > size


def survey(values: np.ndarray) -> Survey:
    sample = sample_of(values)
    distinct, counts = tally(sample[np.isfinite(sample)])
    first, last = _regular_range(distinct, counts)
    if first > last:
        return Survey(either(None, ~np.isfinite(values)), distinct, counts)
    low, high = distinct[first].item(), distinct[last].item()
    largest = float(np.finfo(values.dtype).max)
    # The sample misses rare values. Stars and spikes rise far above the rest, but little lies far below.
    size = max(abs(low), abs(high)) or largest
    floor = (low + distinct[first - 1].item()) / 2 if first else -4096 * size
    ceiling = (high + distinct[last + 1].item()) / 2 if last + 1 < len(distinct) else 4096 * size
    if not first and low > -100 and high < 100 * abs(low) + 10_000:
        floor = max(floor, -998.0)
    floor, ceiling = np.float64(max(floor, -largest)), np.float64(min(ceiling, largest))
    no_data = None
    if not floor <= values.min() <= values.max() <= ceiling:
        no_data = ~((values >= values.dtype.type(floor)) & (values <= values.dtype.type(ceiling)))
    return Survey(either(None, no_data), distinct[first : last + 1], counts[first : last + 1])


def _regular_range(distinct: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """The first and last index that remain without the markers: repeated or huge values far from the rest."""
    count = len(distinct)
    ends = min(_MOST_MARKERS, (count - 2) // 2)
    first, last = 0, count - 1
    if ends > 0:
        lows, highs = distinct[: ends + 1].tolist(), distinct[last - ends :].tolist()
        span = highs[0] - lows[-1]
        for index in range(ends):
            if lows[index + 1] - lows[index] > span * (2 if counts[index] > 2 else 4096):
                first = index + 1
            if highs[-1 - index] - highs[-2 - index] > span * (2 if counts[-1 - index] > 2 else 4096):
                last = count - 2 - index
    return first, last


def float_scale(values: np.ndarray, found: Survey, judge: Judge) -> tuple[Bits | GridFit, np.ndarray | None]:
    """The scale, and the samples that have no key on it."""
    gaps = found.no_data
    bits = Bits(values.dtype, _count_zero_bits(found.distinct))
    if bits.zeros:
        gaps = either(gaps, as_words(values) & ((1 << bits.zeros) - 1) != 0)
        if _share(gaps) > _share(found.no_data) + 1 / 256:
            gaps, bits = found.no_data, Bits(values.dtype)
    if grid := find_grid(values, gaps, found.distinct, bits, each_plane=not judge.for_sweep):
        fit = fit_to_grid(grid, values, gaps)
        excess = _share(fit.gaps) - _share(gaps) - 1 / 16
        if excess < 0 or excess < _share(frequent_values(values, found)):
            return fit, fit.gaps
    return bits, gaps


def _count_zero_bits(distinct: np.ndarray) -> int:
    """At the end of all the values but a few, which can be exceptions."""
    if len(distinct) < 8:
        return 0
    spared = len(distinct) // 256
    if np.count_nonzero(as_words(distinct) & 1) > spared:
        return 0
    words = as_words(distinct) | 1 << int(np.finfo(distinct.dtype).nmant)
    return int(np.partition(words & -words, spared)[spared]).bit_length() - 1


def _share(mask: np.ndarray | None) -> float:
    return 0 if mask is None else np.count_nonzero(mask) / mask.size


def frequent_values(values: np.ndarray, found: Survey) -> np.ndarray | None:
    """Where a value recurs among unique ones, like a dry day's zero. A map costs less than its bits."""
    if len(found.distinct) < 4 * _MOST_FREQUENT or found.counts.max() < 8:
        return None
    beside = np.concatenate([[1], found.counts, [1]])
    least = np.maximum(found.counts.sum() // 400, 4 * (beside[:-2] + beside[2:]))
    frequent = (found.counts >= least).nonzero()[0]
    mask = None
    for index in frequent[np.argsort(-found.counts[frequent], kind="stable")[:_MOST_FREQUENT]]:
        mask = either(mask, values == found.distinct[index])
    return mask


def has_structure(values: np.ndarray, rounded: np.ndarray) -> bool:
    """Whether the exact values may be as cheap as the rounded ones: they lie on a grid, or hardly moved."""
    values, rounded = (each.reshape(-1, *(1, 1, *each.shape)[-2:]) for each in (values, rounded))
    found = survey(values)
    bits = Bits(values.dtype, _count_zero_bits(found.distinct))
    if found.counts.size < 0.9 * found.counts.sum() or find_grid(
        values, found.no_data, found.distinct, bits, each_plane=True
    ):
        return True
    before, after = bits.keys(sample_of(values)), bits.keys(sample_of(rounded))
    return np.count_nonzero(before != after) < 0.75 * found.counts.sum()
