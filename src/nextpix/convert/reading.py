"""Going through whole arrays in bounded memory, while showing progress and obeying Ctrl-C."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from nextpix.convert import grid
from nextpix.convert.grid import Index, Region, Shape
from nextpix.convert.options import Resources
from nextpix.convert.sources.model import Array

# Called with a source's name, the bytes of it that are done, and the bytes in all.
Progress = Callable[[str, int, int], None]


@dataclass
class Watch:
    name: str = ""
    progress: Progress | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    done: int = 0
    total: int = 0

    def of(self, name: str) -> Watch:
        return Watch(name, self.progress, self.stop)

    def advance(self, count: int = 0) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        if count and self.progress:
            self.done += count
            self.progress(self.name, min(self.done, self.total), self.total)

    def finish(self) -> None:
        if self.progress:
            self.progress(self.name, max(self.total, 1), max(self.total, 1))


@contextmanager
def watching(progress: Progress | None) -> Iterator[Watch]:
    """Ctrl-C takes effect at the next `advance`, since HDF5 does not survive one in the middle of a write.
    A second one takes effect at once."""
    watch = Watch(progress=progress)

    def interrupt(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        watch.stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield watch
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    watch.advance()


def blocks(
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
