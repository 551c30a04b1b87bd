"""Arrays as stacks of tiles, with the values that a sweep model will be given."""

import math
from collections.abc import Iterator

import numpy as np

from nextpix.errors import SettingsError
from nextpix.format.values.points import ALWAYS_KEPT

_LARGEST_WHOLE_IMAGE = 4096  # pixels; weights grow with the tile
_USUAL_TILE = (32, 32)
_PIECE = 1 << 22  # samples, which bounds the float64 copies
_HUGE = 1e19


def natural_tile(arrays: list[np.ndarray]) -> tuple[int, int]:
    """The images' own shape, if they share a small one."""
    shapes = {array.shape[-2:] for array in arrays}
    height, width = max(shapes, key=math.prod)
    if len(shapes) == 1 and height * width <= _LARGEST_WHOLE_IMAGE:
        return height, width
    return min(height, _USUAL_TILE[0]), min(width, _USUAL_TILE[1])


def value_range(arrays: list[np.ndarray]) -> tuple[tuple[float, float], bool]:
    """The lowest and highest value, and whether there is none between them."""
    ends, has_more = np.empty(0), False
    for piece in _pieces(arrays):
        values = np.append(ends, piece[~np.isnan(piece)])
        if values.size:
            ends = np.array([values.min(), values.max()])
            has_more = has_more or bool(((values > ends[0]) & (values < ends[1])).any())
    if not ends.size:
        raise SettingsError("the data holds no finite value to train on")
    return (float(ends[0]), float(ends[1])), not has_more


def sample(
    arrays: list[np.ndarray],
    tile: tuple[int, int],
    background: float | None,
    abs_error: float,
    random: np.random.Generator,
    most_pixels: int,
) -> Iterator[np.ndarray]:
    """About `most_pixels` in stacks of tiles, in order. With a `background`, it is 0 and all else 1."""
    share = most_pixels / sum(array.size for array in arrays)
    for stack in _cut(arrays, tile):
        if share < 1:
            stack = stack[np.sort(random.permutation(len(stack))[: math.ceil(share * len(stack))])]
        if background is not None:
            yield np.where(np.isnan(stack), np.nan, stack > background)
        else:
            yield np.rint(stack / (2 * abs_error)) * 2 * abs_error if abs_error else stack


def _cut(arrays: list[np.ndarray], tile: tuple[int, int]) -> Iterator[np.ndarray]:
    """Stacks of float64 tiles, with NaN in the gaps and past an image's edge."""
    for piece in _pieces(arrays):
        padding = [(0, 0), (0, -piece.shape[1] % tile[0]), (0, -piece.shape[2] % tile[1])]
        padded = np.pad(piece, padding, constant_values=np.nan)
        blocks = padded.reshape(-1, tile[0], padded.shape[2] // tile[1], tile[1]).swapaxes(1, 2)
        tiles = blocks.reshape(-1, *tile)
        yield tiles[~np.isnan(tiles).all((1, 2))]


def _pieces(arrays: list[np.ndarray]) -> Iterator[np.ndarray]:
    for array in arrays:
        planes = array.real.reshape(-1, *array.shape[-2:])
        count = max(_PIECE // planes[0].size, 1)
        for first in range(0, len(planes), count):
            piece = planes[first : first + count].astype(np.float64)
            if planes.dtype.kind in "if":
                piece[np.isin(piece, ALWAYS_KEPT) | (np.abs(piece) > _HUGE)] = np.nan
            yield piece
