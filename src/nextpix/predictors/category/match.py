"""Finding where the rows above were seen before, so that a repeated letter is cheap.

An anchor is a pixel whose upper and upper-left neighbours differ. Each tries the matches of the pixels
around it and the last anchors with the same keys, and hands the closest to the pixels nearby.
"""

import numpy as np

from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import LANES, get, ints, load, mask_bits, put, store, total, where
from nextpix.models.roles.category import MOST_ABOVE, MOST_BELOW
from nextpix.predictors.category.volume import FIRST_ROW, PAD, count_equal

FIRST_MATCHED_ROW = FIRST_ROW + MOST_ABOVE  # so that no window of a match starts before the volume
_SPACING = 4  # columns from one anchor to the next, at least
_FACTOR = 0x2F0B4C47
_NO_MATCH = 1 << 20  # mismatches


@inline
def _keys(volume: np.ndarray, windows: np.ndarray, position: int, mask: int) -> tuple[int, int]:
    stride = volume.shape[1]
    north = get(volume, position - stride)
    short = long = np.int64(north) * _FACTOR + get(volume, position - stride - 1)
    for k in range(0, windows.size, 4):
        same = mask_bits(load(volume, position + get(windows, k) * stride + get(windows, k + 1)) == north)
        short = short * _FACTOR + (same & get(windows, k + 2))
        long = long * _FACTOR + (same & get(windows, k + 3))
    return short * _FACTOR >> 32 & mask, long * _FACTOR >> 32 & mask


@inline
def _mismatches(volume: np.ndarray, windows: np.ndarray, position: int, distance: int) -> int:
    counts = ints(0)
    for k in range(0, windows.size, 4):
        at = position + get(windows, k) * volume.shape[1] + get(windows, k + 1)
        counts = where(load(volume, at) != load(volume, at - distance), counts + 1, counts)
    return total(counts)


@inline
def _find_anchors(
    volume: np.ndarray,
    windows: np.ndarray,
    sightings: np.ndarray,
    matches: np.ndarray,
    anchors: np.ndarray,
    here: int,
) -> int:
    stride = volume.shape[1]
    width, above = stride - 2 * PAD, here - stride
    count = x = best = 0
    while True:
        x += count_equal(volume, above + x, width - x, get(volume, above + x - 1))
        if x >= width:
            return count
        short, long = _keys(volume, windows, here + x, len(sightings) - 1)
        inherited, beside = np.int64(get(matches, PAD + x)), np.int64(get(matches, PAD + x + 8))
        sighted = (here + x - get(sightings, long), here + x - get(sightings, short))
        distances, best, fewest = (inherited, best, beside, *sighted), 0, _NO_MATCH
        for distance in distances:
            if fewest and distance != best and (MOST_BELOW + 2) * stride <= distance < here + x:
                mismatches = _mismatches(volume, windows, here + x, distance)
                if mismatches < fewest:
                    best, fewest = distance, mismatches
        for k, number in enumerate((x, best, fewest, short, long)):
            put(anchors, 5 * count + k, number)
        count += 1
        x = min(x + _SPACING, width)


@kernel
def update_matches(
    volume: np.ndarray,
    windows: np.ndarray,
    sightings: np.ndarray,
    matches: np.ndarray,
    anchors: np.ndarray,
    here: int,
) -> None:
    """Before the row that starts at `here`. Columns far from any anchor keep the match that they had."""
    for at in range(0, 5 * _find_anchors(volume, windows, sightings, matches, anchors, here), 5):
        x = get(anchors, at)
        store(matches, PAD + x - _SPACING, ints(get(anchors, at + 1)))
        store(matches, matches.shape[1] + PAD + x - _SPACING, ints(get(anchors, at + 2)))
        put(sightings, get(anchors, at + 3), here + x)
        put(sightings, get(anchors, at + 4), here + x)


@inline
def match_at(matches: np.ndarray, x: int) -> tuple[int, int]:
    """The distance back to column `x`'s match, 0 for none, and its mismatches, up to 63."""
    distance = np.int64(get(matches, PAD + x))
    return distance, min(np.int64(get(matches, matches.shape[1] + PAD + x)), 63) if distance else 63


@inline
def match_grade(mismatches: int) -> int:
    """From 0, a perfect match, to 3."""
    return np.int64(mismatches > 0) + np.int64(mismatches > 6) + np.int64(mismatches > LANES)
