"""Going through whole arrays in bounded memory."""

import math
from collections.abc import Iterable, Iterator

from nextpix import grid
from nextpix.convert.content.nodes import Array
from nextpix.convert.options import Resources
from nextpix.grid import Index, Region, Shape

_LEAST_BLOCK_BYTES = 1 << 22  # below this, the cost of a read call shows


def regions(
    array: Array,
    cell: Shape,
    cells: Iterable[Index] | None,
    resources: Resources,
    grain: Shape | None = None,
    least_bytes: int = 0,
) -> Iterator[Region]:
    """Regions of whole cells that cover `cells`, or all. `grain` is the chunk of an array read alongside."""
    if array.tiny and not array.heap_bytes:
        yield grid.whole(array.shape)
        return
    itemsize = array.element_bytes
    workers, buffer = resources.share(math.prod(cell) * itemsize)
    # For a sparse array the work must follow what is written, not the shape.
    least = max(2 * workers, least_bytes // (math.prod(cell) * itemsize)) if cells is None else 0
    block = block_shape(array.shape, cell, grain or array.grain, itemsize, buffer // 3, least)
    wanted = None if cells is None else sorted({grid.parent(index, cell, block) for index in cells})
    for index in grid.indices(array.shape, block) if wanted is None else wanted:
        yield grid.region_of(index, block, array.shape)


def written_regions(array: Array, cell: Shape, resources: Resources) -> Iterator[Region]:
    """Regions that cover the written cells, and no other."""
    written = array.written(cell)
    if 0 in array.shape:
        return iter(())
    if written is None:
        return regions(array, cell, None, resources)
    return (grid.region_of(index, cell, array.shape) for index in sorted(written))


def written_bytes(array: Array) -> int:
    stored = None if array.tiny or array.virtual else array.list_chunks()
    if stored is None:
        return 0 if array.virtual else array.nbytes
    return grid.volume(stored, array.written_grain, array.shape) * array.dtype.itemsize


def block_shape(
    shape: Shape, unit: Shape, grain: Shape, itemsize: int, most_bytes: int, least_units: int = 1
) -> Shape:
    """A multiple of `unit` to read at once. It takes in the source's chunk, `grain`, where memory allows,
    because a chunk that is cut must be decompressed once for each part. Unless `least_units` is zero,
    it also grows to that many units and to a size that is worth a call."""

    def size(multiples: list[int]) -> int:
        return itemsize * math.prod(min(k * u, n) for k, u, n in zip(multiples, unit, shape, strict=True))

    most = grid.counts(shape, unit)
    aligned = [min(math.lcm(u, g) // u, n) for u, g, n in zip(unit, grain, most, strict=True)]
    spanning = [min(k, n) for k, n in zip(grid.counts(grain, unit), most, strict=True)]
    multiples = aligned if size(aligned) <= min(most_bytes, 4 * size(spanning)) else spanning
    while size(multiples) > most_bytes and max(multiples, default=1) > 1:
        axis = multiples.index(max(multiples))
        multiples[axis] = -(-multiples[axis] // 2)
    wanted = min(max(_LEAST_BLOCK_BYTES, least_units * size([1] * len(shape))), most_bytes)
    for axis in reversed(range(len(shape) if least_units else 0)):
        room = wanted // max(size(multiples), 1)
        multiples[axis] = min(multiples[axis] * max(room, 1), most[axis])
    return tuple(max(k, 1) * u for k, u in zip(multiples, unit, strict=True))
