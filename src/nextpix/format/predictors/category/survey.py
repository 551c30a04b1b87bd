"""Before a strip is coded: which pixels are busy, and what the network and the contexts see of each.

Only the rows above and the planes before are known yet. Windows are compared with the upper neighbour,
"north", and with the "rival", the nearest other value, so the network sees shapes and never ids.
"""

import numpy as np

from nextpix.format.models.roles.category import MATCHED
from nextpix.format.predictors.category.match import match_at
from nextpix.format.predictors.category.state import Line, Neighbourhood, Scene
from nextpix.format.predictors.category.volume import ABSENT
from nextpix.runtime.intrinsics import trailing_zeros
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import LANES, Vec, get, ints, lane_numbers, load, mask_bits, put, store, where

NO_RIVAL = -2
_POOR_MATCH = 24


@inline
def _matched_pixels(volume: np.ndarray, matches: np.ndarray, start: int, x: int) -> Vec:
    """By the match of column `x`; absent if it is poor, since watching it would only make work."""
    distance, mismatches = match_at(matches, x)
    return load(volume, start - distance if mismatches < _POOR_MATCH else volume.shape[1])


@inline
def find_busy(scene: Scene, above: int, left: int, right: int) -> int:
    """List the columns where a watched place differs from north (all, if none is watched), then `right`."""
    volume, near, memory, _ = scene
    count = 0
    for first in range(left, right, LANES):
        north, differences = load(volume, above + first), ints(near.first_window == 0)
        for k in range(near.first_window):
            start = get(memory.starts, k) + first
            if get(near.places, 3 * k) == MATCHED:
                pixels = where(
                    lane_numbers() < 8,
                    _matched_pixels(volume, memory.matches, start, first + 4),
                    _matched_pixels(volume, memory.matches, start, first + 12),
                )
            else:
                pixels = load(volume, start)
            differences = where(pixels == ABSENT, differences, differences | pixels ^ north)
        busy = mask_bits(differences != 0) & (1 << min(right - first, LANES)) - 1
        while busy:
            put(memory.busy, 2 * count, first + trailing_zeros(busy))
            count += 1
            busy &= busy - 1
    put(memory.busy, 2 * count, right)
    return count


@inline
def _find_rival(volume: np.ndarray, near: Neighbourhood, starts: np.ndarray, x: int, north: int) -> int:
    for k in range(near.first_rival, near.first_neighbour):
        pixel = int64(get(volume, get(starts, k) + x))
        if pixel != north and pixel != ABSENT:
            return pixel
    return NO_RIVAL


@inline
def describe(scene: Scene, line: Line, inputs: np.ndarray, row: int) -> None:
    """Write one row of the network's inputs, and hash the same windows for the contexts."""
    (volume, near, memory, top), (_, above, z, y) = scene, line
    stride, windows = volume.shape[1], len(near.window_widths)
    x = int64(get(memory.busy, 2 * row))
    north = int64(get(volume, above + x))
    rival = 1 - north if top == 1 else _find_rival(volume, near, memory.starts, x, north)
    distance, mismatches = match_at(memory.matches, x)
    at, bits, shape = row * inputs.shape[1], (top > 1) * (windows + 1) * LANES, ints(0)
    for k in range(windows):
        start = get(memory.starts, near.first_window + k) + x
        if get(near.places, 3 * (near.first_window + k)) == MATCHED:
            start = start - distance if distance else stride
        pixels = load(volume, start)
        # All sixteen are stored; what follows overwrites those beyond the window's width.
        store(inputs, at, where(pixels == north, 160, where(pixels == rival, 96, ints(128))))
        at += get(near.window_widths, k)
        same = mask_bits(pixels == north)
        shape += (load(near.window_bits, bits + k * LANES) & same) * get(near.window_factors, k)
    put(memory.busy, 2 * row + 1, rival)
    store(memory.shapes, row * LANES, shape)
    to_right = stride - 2 * LANES - 1 - x
    for k, gap in enumerate((x, y, to_right)):
        put(inputs, at + k, 128 + 4 * (31 - min(gap, 31)))
    put(inputs, at + 3, 128 + 32 * min(z, 2))
    put(inputs, at + 4, 160 if north else 96)
    put(inputs, at + 5, 160 if top > 1 else 96)
    put(inputs, at + 6, 96 + 2 * mismatches)
    put(inputs, at + 7, 128 + 16 * max(4 - mismatches, 0))
