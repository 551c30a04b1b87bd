"""How an array of any shape is cut into segments, each of them a stack of planes."""

import math
from collections.abc import Iterator

import numpy as np

from nextpix.grid import Region, Shape, tiles, whole

LARGEST_SEGMENT = 3 << 19
_LONG = 16  # an axis this long can be an image axis; shorter image axes take as much memory


def arranged(array: np.ndarray) -> np.ndarray:
    """A view of at least three axes. The last two are the image, and a short one before them the channels."""
    array = array.squeeze()
    array = array.reshape((1,) * max(2 - array.ndim, 0) + array.shape)
    *others, y, x = sorted(range(array.ndim), key=lambda axis: min(array.shape[axis], _LONG))
    view = array.transpose(*others[1:], *others[:1], y, x)
    return view if others else view[None]


def boxes(shape: Shape) -> Iterator[Region]:
    """The segments of an arranged array, in C order."""
    extents = list(shape)
    while math.prod(extents[:-2]) * max(extents[-2], _LONG) * max(extents[-1], _LONG) > LARGEST_SEGMENT:
        longest = max(
            range(len(shape)),
            key=lambda axis: extents[axis] * (axis < len(shape) - 2 or extents[axis] > _LONG),
        )
        unit = _LONG if extents[longest] > 2 * _LONG else 1
        extents[longest] = -(-extents[longest] // (2 * unit)) * unit
    return tiles(whole(shape), extents)


def plane_shape(box: np.ndarray) -> tuple[int, int, int]:
    return math.prod(box.shape[:-2]), box.shape[-2], box.shape[-1]
