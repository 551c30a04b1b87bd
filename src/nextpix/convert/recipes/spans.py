"""Where a file's samples lie. This is all that a format has to say for its files to come back whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from nextpix import grid
from nextpix.errors import NextpixError
from nextpix.grid import Index, Region, Shape

PIECE_BYTES = 1 << 22


class MisplacedError(NextpixError):
    """The samples are not where, or not what, the format's library said."""


@dataclass(frozen=True)
class Extent:
    """A box of an array, as one run of bytes."""

    offset: int
    array: str
    dtype: str  # with the file's byte order
    corner: Index
    lengths: Shape
    order: tuple[int, ...] = ()  # the axes, slowest first, if that is not C order
    flipped: tuple[int, ...] = ()  # axes that run backwards
    row: int = 0  # samples in a row, which is some whole number of the fastest axes; needed for the two below
    bits: int = 0  # of a sample, if fewer than its type has; each row starts a new byte
    padding: int = 0  # other bytes after each row
    is_low_first: bool = False  # narrow samples fill a byte from its lowest bit
    is_biased: bool = False  # the file has each integer's highest bit inverted
    beside: tuple[Extent, ...] = ()  # these and this take turns, each row being one index of the first axis

    @classmethod
    def whole(cls, offset: int, array: str, dtype: np.dtype, shape: Shape, **more: Any) -> Extent:
        return cls(offset, array, dtype.str, (0,) * len(shape), shape, **more)

    @property
    def axes(self) -> tuple[int, ...]:
        return self.order or tuple(range(len(self.lengths)))

    @property
    def row_bytes(self) -> int:
        """Without the padding."""
        return -(-(self.row or 1) * (self.bits or 8 * np.dtype(self.dtype).itemsize) // 8)

    @property
    def rows(self) -> int:
        return math.prod(self.lengths) // (self.row or 1)

    @property
    def lanes(self) -> tuple[Extent, ...]:
        return self, *self.beside

    @property
    def stride(self) -> int:
        """The bytes from one of its rows to the next."""
        return sum(lane.row_bytes + lane.padding for lane in self.lanes)

    @property
    def size(self) -> int:
        return self.rows * self.stride

    def pieces(self) -> Iterator[Region]:
        """Regions of whole rows, in the file's order."""
        row = self.row or 1
        each = max(row * np.dtype(self.dtype).itemsize, row * self.bits, self.stride)
        room, steps = max(PIECE_BYTES // each, 1) * row, list(self.lengths)
        for axis in reversed(self.axes):
            steps[axis] = max(min(steps[axis], room), 1)
            room //= self.lengths[axis] or 1
        for tile in grid.tiles(grid.whole(self._sorted(self.lengths)), self._sorted(steps)):
            parts = dict(zip(self.axes, tile, strict=True))
            yield tuple(self._placed(axis, parts[axis]) for axis in range(len(steps)))

    def in_a_stack(self, index: Index, dropped: int) -> Extent:
        """The same samples, at `index` of a stack whose planes have lost their first `dropped` axes."""
        order, flipped = (
            tuple(axis - dropped + len(index) for axis in axes if axis >= dropped)
            for axes in (self.order, self.flipped)
        )
        corner, lengths = index + self.corner[dropped:], (1,) * len(index) + self.lengths[dropped:]
        order = order and (*range(len(index)), *order)
        return replace(self, corner=corner, lengths=lengths, order=order, flipped=flipped)

    def _sorted(self, by_axis: Any) -> Shape:
        return tuple(by_axis[axis] for axis in self.axes)

    def _placed(self, axis: int, part: slice) -> slice:
        start, end = self.corner[axis], self.corner[axis] + self.lengths[axis]
        if axis in self.flipped:
            return slice(end - part.stop, end - part.start)
        return slice(start + part.start, start + part.stop)

    def rows_of(self, values: np.ndarray) -> np.ndarray:
        """A piece's bytes, as (rows, row_bytes)."""
        ordered = np.flip(values, self.flipped).transpose(self.axes) if values.ndim else values
        samples = np.ascontiguousarray(ordered, self.dtype).reshape(-1, self.row or 1)
        if not self.bits:
            return (with_top_bit_inverted(samples) if self.is_biased else samples).view(np.uint8)
        # Rounding can pass the largest value that fits, and holding it there only brings it nearer.
        wide = np.minimum(samples, np.uint32((1 << self.bits) - 1))
        shifts = range(self.bits)[:: 1 if self.is_low_first else -1]
        bits = np.stack([(wide >> shift & 1).astype(bool) for shift in shifts], -1)
        return np.packbits(bits.reshape(len(samples), -1), 1, "little" if self.is_low_first else "big")


def with_top_bit_inverted(values: np.ndarray) -> np.ndarray:
    top = np.iinfo(values.dtype).min or 1 << 8 * values.itemsize - 1
    return (values ^ values.dtype.type(top)).astype(values.dtype, copy=False)


@dataclass(frozen=True)
class Field:
    """A number in the file that changes when a part is packed anew."""

    at: int
    type: str  # such as "<u4"
    holds: str  # the part's "offset", "size", "crc" or "tail"; or any "position" in the file

    def read(self, file: IO[bytes], at: int) -> int:
        file.seek(at)
        return int.from_bytes(file.read(int(self.type[2:])), "big" if ">" in self.type else "little")


@dataclass(frozen=True)
class Packed:
    """A compressed run of bytes. The offsets of its extents count in what it unpacks to."""

    offset: int
    size: int
    method: str
    extents: tuple[Extent, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    fields: tuple[Field, ...] = ()


@dataclass(frozen=True)
class Placement:
    spans: Callable[[], Iterable[Extent | Packed]] = tuple  # in the file's order
    is_compressed: bool = False  # so that its bytes cannot be promised
    shifts: bool = False  # a part that changes its size moves all that follows, instead of moving to the end
    unplaced: str | None = None  # why some samples stay among the other bytes as well

    def with_extents(self, change: Callable[[Extent], Extent]) -> Placement:
        def spans() -> Iterator[Extent | Packed]:
            for span in self.spans():
                if isinstance(span, Extent):
                    yield change(span)
                else:
                    yield replace(span, extents=tuple(map(change, span.extents)))

        return replace(self, spans=spans)
