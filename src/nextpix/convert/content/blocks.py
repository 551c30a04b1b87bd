"""Going through whole arrays in bounded memory."""

import math
from collections.abc import Iterable, Iterator

from nextpix import grid
from nextpix.convert.content.nodes import Array
from nextpix.convert.grid import block_shape
from nextpix.convert.options import Resources
from nextpix.grid import Index, Region, Shape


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
