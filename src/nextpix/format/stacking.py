"""How a segment's axes become a stack of images, (Z, H, W)."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.codes import ARRANGEMENT_CODES, name_of
from nextpix.format.fields import Reader, damaged, read_number, unknown, varint
from nextpix.grid import Shape, whole

# A stacking's first byte has both low bits set, which that of the values never has.
_MARK, _PERMUTED, _FOLDED, _SWAPPED, _COLOURS, _ARRANGED = 3, 4, 8, 16, 32, 64
SMALLEST_MOSAIC = 16  # rows and columns


class Stacking(NamedTuple):
    """The default keeps the last two axes as the image."""

    axes: tuple[int, ...] | None = None
    width: int = 0  # if not 0: one image with rows this long, the last of them padded
    swapped: bool = False  # the first two along the innermost stacked axis change places: green leads
    colours: bool = False  # each three planes are packed into one
    arrangement: str = ""  # one of `ARRANGEMENT_CODES`, which is applied to the planes

    def stack_shape(self, shape: Shape) -> Shape:
        if self.width:
            return 1, -(-math.prod(shape) // self.width), self.width
        *others, height, width = (1, 1, *self.permuted(shape))
        return math.prod(others), height, width

    def permuted(self, shape: Shape) -> Shape:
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
        moved = planes.reshape(-1)[: math.prod(shape)].reshape(self.permuted(shape))
        if self.swapped:
            _swap_first_planes(moved)
        return moved if self.axes is None else moved.transpose(np.argsort(self.axes))

    def to_bytes(self) -> bytes:
        flags = _PERMUTED * (self.axes is not None) | _FOLDED * bool(self.width)
        flags |= _SWAPPED * self.swapped | _COLOURS * self.colours | _ARRANGED * bool(self.arrangement)
        if not flags:
            return b""
        numbers = [self.width] if self.width else []
        numbers += [ARRANGEMENT_CODES[self.arrangement]] if self.arrangement else []
        return bytes([_MARK | flags, *(self.axes or ())]) + varint(*numbers)


def _swap_first_planes(planes: np.ndarray) -> None:
    first = planes[..., 0, :, :].copy()
    planes[..., 0, :, :] = planes[..., 1, :, :]
    planes[..., 1, :, :] = first


def read_stacking(reader: Reader, shape: Shape, dtype: np.dtype) -> Stacking:
    flags = reader.byte()
    if flags & _MARK != _MARK:
        reader.position -= 1
        return Stacking()
    if flags >= 2 * _ARRANGED:
        raise unknown(f"stacking or predictor {flags}")
    axes = tuple(reader.take(len(shape))) if flags & _PERMUTED else None
    width = read_number(reader, 1, math.prod(shape), "row length") if flags & _FOLDED else 0
    arrangement = name_of(reader.varint(), ARRANGEMENT_CODES, "arrangement") if flags & _ARRANGED else ""
    stacking = Stacking(axes, width, bool(flags & _SWAPPED), bool(flags & _COLOURS), arrangement)
    has_triples = stacking.colours or arrangement.startswith("ycbcr")
    if (
        (axes is not None and sorted(axes) != list(range(len(shape))))
        or (stacking.swapped and len(shape) < 3)
        or (stacking.colours and arrangement)
        or (arrangement == "mosaic" and min(stacking.stack_shape(shape)[1:]) < SMALLEST_MOSAIC)
        # With padding, mirrors could nest without end.
        or (arrangement == "mirror" and width and math.prod(shape) % width)
        or (has_triples and (dtype != np.uint8 or stacking.stack_shape(shape)[0] % 3))
    ):
        raise damaged("its stacking does not fit its shape")
    return stacking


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


def mosaic_shape(shape: Shape) -> Shape:
    return 4 * shape[0], (shape[1] + 1) // 2, (shape[2] + 1) // 2


def split_mosaic(planes: np.ndarray) -> np.ndarray:
    """Each plane becomes four, by the place in a cell of 2 by 2. A missing row or column repeats the last."""
    split = np.empty(mosaic_shape(planes.shape), planes.dtype)
    for phase in range(4):
        own, part = planes[:, phase // 2 :: 2, phase % 2 :: 2], split[phase::4]
        _, height, width = own.shape
        part[:, :height, :width] = own
        part[:, :height, width:] = own[:, :, -1:]
        part[:, height:] = part[:, height - 1 : height]
    return split


def join_mosaic(split: np.ndarray, shape: Shape) -> np.ndarray:
    planes = np.empty(shape, split.dtype)
    for phase in range(4):
        own = planes[:, phase // 2 :: 2, phase % 2 :: 2]
        own[...] = split[phase::4][whole(own.shape)]
    return planes
