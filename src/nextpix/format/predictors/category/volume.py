"""The padded volume that the walk reads, and places in it.

Row 0 is all zero, row 1 is all `ABSENT`, and the planes' rows follow. Every row has `PAD` pixels on both
sides, so that any window can be loaded whole.
"""

import numpy as np

from nextpix.format.models.roles.category import MATCHED
from nextpix.runtime.intrinsics import trailing_zeros
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, get, load, mask_bits, put

PAD = LANES
ABSENT = -1
FIRST_ROW = 2


def new_volume(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The volume, and a view of its pixels."""
    depth, height, width = shape
    volume = np.zeros((FIRST_ROW + depth * height, width + 2 * PAD), np.int32)
    volume[1] = ABSENT
    return volume, volume[FIRST_ROW:, PAD:-PAD].reshape(depth, height, width)


@inline
def row_start(stride: int, height: int, z: int, y: int, back: int, down: int) -> int:
    """The index of the first pixel of a row, given relative to row `y` of plane `z`."""
    row = FIRST_ROW + z * height + y
    if back == MATCHED:
        row += down
    elif back > z:
        row = 1
    elif back == 0 and down < 0 and y == 0:
        row = row - height if z else 0
    else:
        row += min(max(down, -y), height - 1 - y) - back * height
    return row * stride + PAD


@inline
def locate(places: np.ndarray, starts: np.ndarray, stride: int, height: int, z: int, y: int) -> None:
    """Each place's index for the first pixel of a row."""
    for k in range(len(places)):
        back, down, right = get(places, 3 * k), get(places, 3 * k + 1), get(places, 3 * k + 2)
        put(starts, k, row_start(stride, height, z, y, back, down) + right)


@inline
def count_equal(volume: np.ndarray, start: int, most: int, value: int) -> int:
    """How many pixels in a row, from `start`, hold `value`."""
    count = 0
    while count < most:
        others = mask_bits(load(volume, start + count) != value)
        if others:
            return min(count + trailing_zeros(others), most)
        count += LANES
    return most
