"""Regular grids of cells over an array: segments, chunks, shards and the blocks that are read at once."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Index = tuple[int, ...]
Region = tuple[slice, ...]


def counts(shape: Shape, cell: Shape) -> Shape:
    return tuple(-(-length // step) for length, step in zip(shape, cell, strict=True))


def count(shape: Shape, cell: Shape) -> int:
    return math.prod(counts(shape, cell))


def indices(shape: Shape, cell: Shape) -> Iterator[Index]:
    return itertools.product(*map(range, counts(shape, cell)))


def region_of(index: Index, cell: Shape, shape: Shape) -> Region:
    return tuple(
        slice(at * step, min((at + 1) * step, length))
        for at, step, length in zip(index, cell, shape, strict=True)
    )


def whole(shape: Shape) -> Region:
    return tuple(slice(0, length) for length in shape)


def tiles(region: Region, cell: Sequence[int]) -> Iterator[Region]:
    """`region` in pieces, in C order. The last along each axis may be short."""
    axes = [
        [slice(start, min(start + step, part.stop)) for start in range(part.start, part.stop, step)]
        for part, step in zip(region, cell, strict=True)
    ]
    return itertools.product(*axes)


def index_of(region: Region, cell: Shape) -> Index:
    """The cell in which `region` starts."""
    return tuple(part.start // step for part, step in zip(region, cell, strict=True))


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def within(inner: Region, outer: Region) -> Region:
    """`inner`, counted from the corner of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def cut(values: np.ndarray, region: Region) -> np.ndarray:
    """`values[region]`, but an array even when it has no axes."""
    key: Any = (*region, ...)
    return values[key]


def intersection(first: Region, second: Region) -> Region:
    return tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)
    )


def overlapping(region: Region, cell: Shape) -> Iterator[Index]:
    spans = (
        range(part.start // step, -(-part.stop // step)) for part, step in zip(region, cell, strict=True)
    )
    return itertools.product(*spans)


def parent(index: Index, cell: Shape, larger: Shape) -> Index:
    """The cell of a coarser grid that holds this one."""
    return tuple(at * step // size for at, step, size in zip(index, cell, larger, strict=True))


def covering(cells: Iterable[Index], cell: Shape, other: Shape, shape: Shape) -> set[Index]:
    """The cells of the grid `other` that overlap any of `cells`."""
    return {index for at in cells for index in overlapping(region_of(at, cell, shape), other)}


def volume(cells: Iterable[Index], cell: Shape, shape: Shape) -> int:
    return sum(math.prod(extent(region_of(index, cell, shape))) for index in cells)
