"""Finding where the rows above were seen before, so that a repeated letter is cheap.

An anchor is a pixel whose upper and upper-left neighbours differ. Each tries the matches of the pixels
around it and the last anchors with the same keys, and hands the closest to the columns nearby.
"""

import numpy as np

from nextpix.format.models.roles.category import MOST_ABOVE, MOST_BELOW
from nextpix.format.predictors.category.state import REACH
from nextpix.format.predictors.category.volume import FIRST_ROW, PAD, count_equal
from nextpix.runtime import simd
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import LANES, get, ints, load, mask_bits, maximum, minimum, put, store, total, where

FIRST_MATCHED_ROW = FIRST_ROW + MOST_ABOVE  # so that no window of a match starts before the volume
_SPACING = 4  # columns from one anchor to the next, at least
_BEHIND = 12  # of `REACH`, the columns to the left of the anchor, at most
_WORST = 63  # mismatches
_AGEING = 2  # mismatches that a match gains with each row
_NO_MATCH = 1 << 20
_FACTOR = 0x2F0B4C47


@inline
def _keys(volume: np.ndarray, windows: np.ndarray, position: int, mask: int) -> tuple[int, int]:
    stride = volume.shape[1]
    north = get(volume, position - stride)
    short = long = int64(north) * _FACTOR + get(volume, position - stride - 1)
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
    volume: np.ndarray, windows: np.ndarray, sightings: np.ndarray, anchors: np.ndarray, here: int
) -> int:
    """Note each anchor's column and keys."""
    width, above = volume.shape[1] - 2 * PAD, here - volume.shape[1]
    count = x = 0
    while True:
        x += count_equal(volume, above + x, width - x, get(volume, above + x - 1))
        if x >= width:
            return count
        put(anchors, 5 * count, x)
        for k, key in enumerate(_keys(volume, windows, here + x, len(sightings) - 1)):
            put(anchors, 5 * count + 1 + k, key)
            simd.prefetch(sightings, key)
        count, x = count + 1, min(x + _SPACING, width)


@inline
def _closest(volume: np.ndarray, windows: np.ndarray, position: int, distances: tuple) -> tuple[int, int]:
    best, fewest = 0, _NO_MATCH
    for distance in distances:
        # Far enough back that every window of the match is in rows already decoded.
        if fewest and distance != best and (MOST_BELOW + 2) * volume.shape[1] <= distance < position:
            mismatches = _mismatches(volume, windows, position, distance)
            if mismatches < fewest:
                best, fewest = distance, mismatches
    return best, fewest


@inline
def _hand_out(matches: np.ndarray, start: int, x: int, distance: int, mismatches: int) -> None:
    for first in range(start, start + REACH, LANES):
        offsets = simd.lane_numbers() + (first - x)
        store(matches, PAD + first, ints(distance))
        doubt = (maximum(offsets, 0 - offsets) >> 3) + mismatches
        store(matches, matches.shape[1] + PAD + first, minimum(doubt, _WORST))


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
    end, best = 5 * _find_anchors(volume, windows, sightings, anchors, here), 0
    for at in range(0, end, 5):
        x = int64(get(anchors, at))
        inherited, beside = int64(get(matches, PAD + x)), int64(get(matches, PAD + x + 8))
        short, long = get(sightings, get(anchors, at + 1)), get(sightings, get(anchors, at + 2))
        distances = (inherited, best, beside, here + x - long, here + x - short)
        best, fewest = _closest(volume, windows, here + x, distances)
        put(anchors, at + 3, best)
        put(anchors, at + 4, fewest)

    for at in range(matches.shape[1], matches.shape[1] + volume.shape[1], LANES):
        store(matches, at, minimum(load(matches, at) + _AGEING, _WORST))
    previous = -2 * _BEHIND
    for at in range(0, end, 5):
        x = int64(get(anchors, at))
        _hand_out(
            matches, max(x - _BEHIND, (previous + x) >> 1), x, get(anchors, at + 3), get(anchors, at + 4)
        )
        put(sightings, get(anchors, at + 1), here + x)
        put(sightings, get(anchors, at + 2), here + x)
        previous = x


@inline
def match_at(matches: np.ndarray, x: int) -> tuple[int, int]:
    """The distance back to column `x`'s match, 0 for none, and its mismatches."""
    distance = int64(get(matches, PAD + x))
    return distance, int64(get(matches, matches.shape[1] + PAD + x)) if distance else _WORST


@inline
def match_grade(mismatches: int) -> int:
    """From 0, a perfect match, to 3."""
    return (mismatches > 1) + (mismatches > 6) + (mismatches > 16)
