"""The hurried way to the commonest numbering: a sample shows that the keys can be coded as they are."""

import math

import numpy as np

from nextpix.encoder.draft import Judge, Pending
from nextpix.encoder.sampling import sample_of
from nextpix.encoder.values.markers import find_markers
from nextpix.encoder.values.texture import category_score, look_at_keys
from nextpix.format.codes import LARGEST_TOP
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import get, put

_SMALLEST = 1 << 14  # samples; fewer are counted as quickly
_SAMPLE = 2048
_WEIGHT = 8  # of a sampled key, so that three alike count as common
_MOST_HOLES = 0.05


def glance(keys: np.ndarray, gaps: np.ndarray | None, may_be_counts: bool, judge: Judge) -> Pending | None:
    """None if they may be categories, have holes, or lie too far apart. Only a histogram can tell then."""
    if keys.size < _SMALLEST:
        return None
    if gaps is None:
        lowest, highest = keys.min().item(), keys.max().item()
    else:
        limits = np.iinfo(keys.dtype)
        gaps, lowest, highest = _set_aside(keys, gaps, limits.min, limits.max, None)
    seen, counts, has_holes = tally_keys(keys, gaps, lowest, highest)
    if has_holes or len(seen) <= 3:
        return None
    commonest = counts.argmax()
    texture = look_at_keys(keys, seen.item(commonest))
    if category_score(texture, hurried=True) > 0:
        return None
    if (markers := find_markers(seen, counts, texture, may_be_counts, judge)) is not None:
        first, last = np.flatnonzero(~markers)[[0, -1]]
        low = max(int(seen[first - 1]) + 1, int(seen[first]) - LARGEST_TOP // 4) if first else lowest
        high = min(int(seen[last + 1]) - 1, int(seen[last]) + LARGEST_TOP // 4) if markers[-1] else highest
        background = int(seen[commonest]) if markers[commonest] else None
        gaps, lowest, highest = _set_aside(keys, gaps, low, high, background)
    fits = highest - lowest <= LARGEST_TOP
    return Pending("intensity", keys, highest - lowest, gaps, base=lowest) if fits else None


def tally_keys(keys: np.ndarray, gaps: np.ndarray | None, *more: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The distinct keys in a sample and in `more`, their counts, and whether keys in between go unused."""
    sample = sample_of(keys, _SAMPLE).astype(np.int64)
    sample = sample if gaps is None else sample[~sample_of(gaps, _SAMPLE)]
    if len(sample) > len(more):
        sample[: len(more)] = more
    sample.sort()
    counts = np.empty_like(sample)
    distinct, has_holes = _count(sample, counts)
    return sample[:distinct], counts[:distinct], has_holes


@kernel
def _count(ordered: np.ndarray, counts: np.ndarray) -> tuple[int, bool]:
    distinct = start = 0
    for index in range(len(ordered)):
        is_last = get(ordered, index) != get(ordered, min(index + 1, len(ordered) - 1))
        put(ordered, distinct, get(ordered, index))
        put(counts, distinct, _WEIGHT * (index + 1 - start))
        distinct, start = distinct + is_last, max(start, is_last * (index + 1))
    distinct += len(ordered) > 0
    return distinct, _has_holes(ordered, counts, distinct)


@inline
def _has_holes(seen: np.ndarray, counts: np.ndarray, distinct: int) -> bool:
    """Without holes, a sample meets the next key up or down as often as it meets its own."""
    own = beside = steps = 0
    for index in range(1, distinct - 1):
        before, after = get(seen, index) - get(seen, index - 1), get(seen, index + 1) - get(seen, index)
        count = min(get(counts, index) // _WEIGHT, _SAMPLE // 16)  # a spike says little about the rest
        own, beside = own + count * (count > 1), beside + count * ((before == 1) + (after == 1))
        steps |= before * (index > 1)
    return steps & 1 == 0 or own - beside / 2 > _MOST_HOLES * own + 3 * math.sqrt(own)


def _set_aside(
    keys: np.ndarray, gaps: np.ndarray | None, low: int, high: int, background: int | None
) -> tuple[np.ndarray, int, int]:
    """With more gaps: the keys beyond `low` and `high`, and the background. And the ends of the rest."""
    gaps = np.zeros(keys.shape, bool) if gaps is None else gaps.copy()
    limits = np.array([low, high, background or 0], keys.dtype)
    return gaps, *map(int, _mark(read_only(keys), gaps.view(np.uint8), limits, background is not None))


@kernel
def _mark(keys: np.ndarray, gaps: np.ndarray, limits: np.ndarray, has_background: bool) -> tuple[int, int]:
    low, high, background = limits[0], limits[1], limits[2]
    lowest, highest = high, low
    for index in range(len(keys)):
        key = get(keys, index)
        is_gap = (get(gaps, index) != 0) | (key < low) | (key > high) | has_background & (key == background)
        put(gaps, index, is_gap)
        lowest, highest = min(lowest, high if is_gap else key), max(highest, low if is_gap else key)
    return lowest, highest
