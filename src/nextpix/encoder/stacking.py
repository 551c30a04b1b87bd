"""Chooses a segment's image axes, and whether its pixels are best coded as whole colours."""

import functools

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.sampling import scattered
from nextpix.format.stacking import Stacking
from nextpix.grid import Shape

_SAMPLE = 1024
_SMALLEST_SIDE = 5
_FOLD_WIDTH = 256
_SHORT = 12
_FEW_ROWS = 12  # a front has a pixel from each row, so fewer leave the network's calls nearly empty
_FEW_SERIES = 25  # so few are better as one image, which needs no weights for the planes before


def has_colour_axis(shape: Shape, dtype: np.dtype, channels: int) -> bool:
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


def has_drawn_colours(samples: np.ndarray) -> bool:
    """For a whole chunk, whose alpha would go to a segment of its own."""
    colours = samples[..., :3] if has_colour_axis(samples.shape, samples.dtype, 4) else samples
    return choose_stacking(colours, Judge()).colours


def choose_stacking(segment: np.ndarray, judge: Judge) -> Stacking:
    """`segment` has no axis of length 1."""
    shape = segment.shape
    if len(shape) < 2:
        return Stacking(width=_FOLD_WIDTH if segment.size > 2 * _FOLD_WIDTH else 0)
    axes = _choose_axes(shape)
    moved = segment.transpose(axes)
    stacking = Stacking(None if axes == tuple(range(len(shape))) else axes)
    if len(shape) > 2 and axes[-1] == 0 and segment.size <= _FEW_SERIES * shape[0]:
        stacking = stacking._replace(width=shape[0])
    if segment.size < _FEW_ROWS * moved.shape[-1] and moved.shape[-1] > 4 * _FOLD_WIDTH:
        return stacking._replace(width=_FOLD_WIDTH)
    if stacking.width:
        return stacking
    if len(shape) > 2 and moved.shape[-3] == 3 and segment.dtype.kind == "u":
        may_be_drawn = segment.dtype == np.uint8 and not judge.is_photograph
        drawn = may_be_drawn and judge.decide("drawn", looks_drawn(moved))
        return stacking._replace(swapped=drawn or axes[-3] == len(shape) - 1, colours=drawn)
    return stacking


@functools.lru_cache(32)
def _choose_axes(shape: Shape) -> tuple[int, ...]:
    """The last two that are long enough make the image. Channels behind them stack innermost."""
    lengths = [min(length, _SHORT) for length in shape]
    if len(shape) > 2 and 4 * shape[-1] <= min(shape[-3:-1]):
        lengths[-1] = 0
    image = sorted(sorted(range(len(shape)), key=lambda axis: (lengths[axis], axis))[-2:])
    if shape[image[1]] < _SHORT <= shape[image[0]]:
        image.reverse()  # a time series lies along the rows
    return *(axis for axis in range(len(shape)) if axis not in image), *image
