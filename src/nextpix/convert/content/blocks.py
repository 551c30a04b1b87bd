"""Going through whole arrays in bounded memory."""

import math
from collections.abc import Iterable, Iterator

from nextpix.convert import grid
from nextpix.convert.content.nodes import Array
from nextpix.convert.grid import Index, Region, Shape
from nextpix.convert.options import Resources


def regions(
    array: Array,
    cell: Shape,
    cells: Iterable[Index] | None,
    resources: Resources,
    grain: Shape | None = None,
    least_bytes: int = 0,
) -> Iterator[Region]:
    """Regions of whole cells that cover `cells`, or all. `grain` is the chunk of an array read alongside."""
    if array.tiny:
        yield grid.whole(array.shape)
        return
    itemsize = 256 if array.dtype.hasobject else array.dtype.itemsize
    workers, buffer = resources.share(math.prod(cell) * itemsize)
    # For a sparse array the work must follow what is written, not the shape.
    least = max(2 * workers, least_bytes // (math.prod(cell) * itemsize)) if cells is None else 0
    block = grid.block_shape(array.shape, cell, grain or array.grain, itemsize, buffer // 3, least)
    wanted = None if cells is None else sorted({grid.parent(index, cell, block) for index in cells})
    for index in grid.indices(array.shape, block) if wanted is None else wanted:
        yield grid.region_of(index, block, array.shape)


def written_bytes(array: Array) -> int:
    stored = None if array.tiny or array.virtual else array.list_chunks()
    if stored is None:
        return 0 if array.virtual else array.nbytes
    return grid.volume(stored, array.written_grain, array.shape) * array.dtype.itemsize
