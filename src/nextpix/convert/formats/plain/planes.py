"""An array that lies in a file as equal runs of bytes: one for all of it, or one for each plane."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from nextpix import grid
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.recipes.spans import Extent, with_top_bit_inverted
from nextpix.grid import Index, Region, Shape

MISSING = -1


@dataclass(frozen=True)
class PlacedArray:
    layout: Extent  # of each, but for its offset, corner and array
    offsets: np.ndarray  # with an axis for each of the array's; MISSING for a plane that reads as zeros

    @property
    def shape(self) -> Shape:
        return tuple(map(math.prod, zip(self.offsets.shape, self.layout.lengths, strict=True)))

    @property
    def end(self) -> int:
        return int(self.offsets.max()) + self.layout.size

    def present(self) -> set[Index]:
        return set(map(tuple, np.argwhere(self.offsets != MISSING).tolist()))

    def extents(self, array: str) -> Iterator[Extent]:
        """In the file's order."""
        for number in np.argsort(self.offsets, axis=None)[np.count_nonzero(self.offsets == MISSING) :]:
            offset = int(self.offsets.flat[number])
            corner = np.multiply(np.unravel_index(number, self.offsets.shape), self.layout.lengths)
            yield dataclasses.replace(self.layout, offset=offset, array=array, corner=tuple(corner.tolist()))

    def read(self, file: IO[bytes], region: Region) -> np.ndarray:
        values = np.zeros(grid.extent(region), np.dtype(self.layout.dtype).newbyteorder("="))
        for index in grid.overlapping(region, self.layout.lengths) if values.size else ():
            if (offset := int(self.offsets[index])) != MISSING:
                plane = grid.region_of(index, self.layout.lengths, self.shape)
                shared = grid.intersection(plane, region)
                values[grid.within(shared, region)] = _read(
                    file, offset, self.layout, grid.within(shared, plane)
                )
        return with_top_bit_inverted(values) if self.layout.is_biased else values


def _read(file: IO[bytes], offset: int, layout: Extent, region: Region) -> np.ndarray:
    """Where samples are narrow, a row must be the fastest axis, and a byte hold a whole number of them."""
    lengths, parts = [layout.lengths[axis] for axis in layout.axes], [region[axis] for axis in layout.axes]
    dtype, row = np.dtype(layout.dtype), layout.row or 1
    counts = (math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
    strides = tuple(n // row * layout.stride if n >= row else n * dtype.itemsize for n in counts)
    read = raw_reader(file, offset, tuple(lengths), dtype, strides)
    if not layout.bits:
        return read(tuple(parts)).transpose(np.argsort(layout.axes))
    each, across = 8 // layout.bits, parts[-1]
    content = read((*parts[:-1], slice(across.start // each, -(-across.stop // each))))
    shifts = np.arange(0, 8, layout.bits, dtype=np.uint8)[:: 1 if layout.is_low_first else -1]
    values = (content[..., None] >> shifts & (1 << layout.bits) - 1).reshape(*content.shape[:-1], -1)
    first = across.start % each
    return values[..., first : first + across.stop - across.start].transpose(np.argsort(layout.axes))
