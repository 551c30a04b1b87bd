"""Regular grids of cells over an array: chunks, shards and the blocks that are read at once."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Index = tuple[int, ...]
Region = tuple[slice, ...]

_LEAST_BLOCK_BYTES = 1 << 22  # below this, the cost of a read call shows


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


def block_shape(
    shape: Shape, unit: Shape, grain: Shape, itemsize: int, most_bytes: int, least_units: int = 1
) -> Shape:
    """A multiple of `unit` to read at once. It takes in the source's chunk, `grain`, where memory allows,
    because a chunk that is cut must be decompressed once for each part. Unless `least_units` is zero,
    it also grows to that many units and to a size that is worth a call."""

    def size(multiples: list[int]) -> int:
        return itemsize * math.prod(min(k * u, n) for k, u, n in zip(multiples, unit, shape, strict=True))

    most = counts(shape, unit)
    aligned = [min(math.lcm(u, g) // u, n) for u, g, n in zip(unit, grain, most, strict=True)]
    spanning = [min(k, n) for k, n in zip(counts(grain, unit), most, strict=True)]
    multiples = aligned if size(aligned) <= min(most_bytes, 4 * size(spanning)) else spanning
    while size(multiples) > most_bytes and max(multiples, default=1) > 1:
        axis = multiples.index(max(multiples))
        multiples[axis] = -(-multiples[axis] // 2)
    wanted = min(max(_LEAST_BLOCK_BYTES, least_units * size([1] * len(shape))), most_bytes)
    for axis in reversed(range(len(shape) if least_units else 0)):
        room = wanted // max(size(multiples), 1)
        multiples[axis] = min(multiples[axis] * max(room, 1), most[axis])
    return tuple(max(k, 1) * u for k, u in zip(multiples, unit, strict=True))
