"""Screenshots and drawings, whose pixels are best coded as whole colours."""

import numpy as np

from nextpix.values.words import scattered

_SAMPLE = 1024
_SMALLEST_SIDE = 5


def has_colour_axis(shape: tuple[int, ...], dtype: np.dtype, channels: int) -> bool:
    return dtype == np.uint8 and len(shape) > 2 and shape[-1] == channels and shape[-2] >= _SMALLEST_SIDE


def looks_drawn(planes: np.ndarray) -> float:
    """Positive if so, for uint8 (..., 3, H, W) of any strides: how many colours equal a neighbour."""
    pixels = np.moveaxis(planes, -3, -1)
    *others, rows, columns = np.unravel_index(scattered(pixels.size // 3, _SAMPLE), pixels.shape[:-1])
    here = pixels[(*others, rows, columns)]
    alike = (here == pixels[(*others, rows - 1, columns)]).all(1) | (
        here == pixels[(*others, rows, columns - 1)]
    ).all(1)
    return (np.count_nonzero(alike) / len(alike) - 0.62) / 0.2


def pack_colours(planes: np.ndarray) -> np.ndarray:
    """uint8 (3 Z, H, W) to int32 (Z, H, W), with the first of each three planes in the highest byte."""
    colours = planes[0::3].astype(np.int32)
    for channel in (1, 2):
        colours <<= 8
        colours |= planes[channel::3]
    return colours


def unpack_colours(colours: np.ndarray) -> np.ndarray:
    planes = np.empty((3 * len(colours), *colours.shape[1:]), np.uint8)
    for channel in range(3):
        planes[channel::3] = colours >> (16 - 8 * channel)
    return planes
