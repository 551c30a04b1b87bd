"""How a segment's axes become a stack of images, (Z, H, W)."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.planes.colours import looks_drawn
from nextpix.values.plan import Judge, Shape, damaged, read_number, unknown
from nextpix.varint import Reader, varint

# A layout's first byte has both low bits set, which that of the values never has.
_MARK, _PERMUTED, _FOLDED, _SWAPPED, _COLOURS = 3, 4, 8, 16, 32
_FOLD_WIDTH = 256
_SHORT = 12
_FEW_ROWS = 12  # a front has a pixel from each row, so fewer leave the network's calls nearly empty
_FEW_SERIES = 25  # so few are better as one image, which needs no weights for the planes before


class Layout(NamedTuple):
    """The default keeps the last two axes as the image."""

    axes: tuple[int, ...] | None = None
    width: int = 0  # if not 0: one image with rows this long, the last of them padded
    swapped: bool = False  # the first two along the innermost stacked axis change places: green leads
    colours: bool = False  # each three planes are packed into one

    def stack_shape(self, shape: Shape) -> Shape:
        if self.width:
            return 1, -(-math.prod(shape) // self.width), self.width
        *others, height, width = (1, 1, *self._permuted(shape))
        return math.prod(others), height, width

    def _permuted(self, shape: Shape) -> Shape:
        return shape if self.axes is None else tuple(shape[axis] for axis in self.axes)

    def stack(self, segment: np.ndarray) -> np.ndarray:
        """C-ordered, and a view of `segment` where that is possible."""
        moved = segment if self.axes is None else segment.transpose(self.axes)
        if self.swapped:
            moved = moved.copy()
            _swap_first_planes(moved)
        shape = self.stack_shape(segment.shape)
        flat = np.ascontiguousarray(moved).reshape(-1)
        if math.prod(shape) > flat.size:
            flat = np.pad(flat, (0, math.prod(shape) - flat.size), "edge")
        return flat.reshape(shape)

    def unstack(self, planes: np.ndarray, shape: Shape) -> np.ndarray:
        """A view of `planes`, which may be changed."""
        moved = planes.reshape(-1)[: math.prod(shape)].reshape(self._permuted(shape))
        if self.swapped:
            _swap_first_planes(moved)
        return moved if self.axes is None else moved.transpose(np.argsort(self.axes))

    def to_bytes(self) -> bytes:
        flags = _PERMUTED * (self.axes is not None) | _FOLDED * bool(self.width)
        flags |= _SWAPPED * self.swapped | _COLOURS * self.colours
        if not flags:
            return b""
        return bytes([_MARK | flags, *(self.axes or ())]) + (varint(self.width) if self.width else b"")


def _swap_first_planes(planes: np.ndarray) -> None:
    first = planes[..., 0, :, :].copy()
    planes[..., 0, :, :] = planes[..., 1, :, :]
    planes[..., 1, :, :] = first


def read_layout(reader: Reader, shape: Shape, dtype: np.dtype) -> Layout:
    flags = reader.byte()
    if flags & _MARK != _MARK:
        reader.position -= 1
        return Layout()
    if flags >= 2 * _COLOURS:
        raise unknown(f"layout or predictor {flags}")
    axes = tuple(reader.take(len(shape))) if flags & _PERMUTED else None
    width = read_number(reader, 1, math.prod(shape), "row length") if flags & _FOLDED else 0
    layout = Layout(axes, width, bool(flags & _SWAPPED), bool(flags & _COLOURS))
    if (
        (axes is not None and sorted(axes) != list(range(len(shape))))
        or (layout.swapped and len(shape) < 3)
        or (layout.colours and (dtype != np.uint8 or layout.stack_shape(shape)[0] % 3))
    ):
        raise damaged("its layout does not fit its shape")
    return layout


def choose_layout(segment: np.ndarray, judge: Judge) -> Layout:
    """`segment` has no axis of length 1."""
    shape = segment.shape
    if len(shape) < 2:
        return Layout(width=_FOLD_WIDTH if segment.size > 2 * _FOLD_WIDTH else 0)
    axes = _choose_axes(shape)
    moved = segment.transpose(axes)
    layout = Layout(None if axes == tuple(range(len(shape))) else axes)
    if len(shape) > 2 and axes[-1] == 0 and segment.size <= _FEW_SERIES * shape[0]:
        layout = layout._replace(width=shape[0])
    if segment.size < _FEW_ROWS * moved.shape[-1] and moved.shape[-1] > 4 * _FOLD_WIDTH:
        return layout._replace(width=_FOLD_WIDTH)
    if layout.width:
        return layout
    if len(shape) > 2 and moved.shape[-3] == 3 and segment.dtype.kind == "u":
        drawn = segment.dtype == np.uint8 and judge.decide("drawn", looks_drawn(moved))
        return layout._replace(swapped=drawn or axes[-3] == len(shape) - 1, colours=drawn)
    return layout


def _choose_axes(shape: Shape) -> tuple[int, ...]:
    """The last two that are long enough make the image. Channels behind them stack innermost."""
    lengths = [min(length, _SHORT) for length in shape]
    if len(shape) > 2 and 4 * shape[-1] <= min(shape[-3:-1]):
        lengths[-1] = 0
    image = sorted(sorted(range(len(shape)), key=lambda axis: (lengths[axis], axis))[-2:])
    if shape[image[1]] < _SHORT <= shape[image[0]]:
        image.reverse()  # a time series lies along the rows
    return *(axis for axis in range(len(shape)) if axis not in image), *image
