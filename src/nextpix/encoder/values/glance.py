"""The hurried way to the commonest numbering: a sample shows that the keys can be coded as they are."""

import math

import numpy as np

from nextpix.encoder.draft import Judge, Pending
from nextpix.encoder.sampling import scattered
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
    flat, sample, counts = read_only(keys), np.empty(_SAMPLE, np.int64), np.empty(_SAMPLE, np.int64)
    marks = None if gaps is None else read_only(gaps).view(np.uint8)
    sample = sample[: _draw(flat, marks, scattered(keys.size, _SAMPLE - 2), sample)]
    sample.sort()
    distinct, has_holes = _count(sample, counts)
    seen, counts = sample[:distinct], counts[:distinct]
    if has_holes or len(seen) <= 3:
        return None
    lowest, highest, commonest = seen.item(0), seen.item(-1), counts.argmax()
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


@kernel
def _draw(keys: np.ndarray, gaps: np.ndarray | None, places: np.ndarray, sample: np.ndarray) -> int:
    """The keys at `places` that are no gaps, and the least and the greatest of all. Returns their count."""
    first = 0
    if gaps is not None:
        while get(gaps, first):  # some sample is no gap
            first += 1
    lowest = highest = stand_in = get(keys, first)
    for index in range(len(keys)):
        key = get(keys, index)
        if gaps is not None:
            key = stand_in if get(gaps, index) else key
        lowest, highest = min(lowest, key), max(highest, key)
    sample[0], sample[1], count = lowest, highest, 2
    for at in places:
        put(sample, count, get(keys, at))
        count += 1 if gaps is None else get(gaps, at) == 0
    return count


@kernel
def _count(ordered: np.ndarray, counts: np.ndarray) -> tuple[int, bool]:
    distinct = start = 0
    for index in range(len(ordered)):
        is_last = get(ordered, index) != get(ordered, min(index + 1, len(ordered) - 1))
        put(ordered, distinct, get(ordered, index))
        put(counts, distinct, _WEIGHT * (index + 1 - start))
        distinct, start = distinct + is_last, max(start, is_last * (index + 1))
    return distinct + 1, _has_holes(ordered, counts, distinct + 1)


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
    lowest, highest = _mark(read_only(keys), gaps.view(np.uint8), limits, background is not None)
    return gaps, lowest, highest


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
