"""Running the coding of many arrays in threads, with results in order and memory bounded."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from nextpix import grid
from nextpix.convert.content import blocks
from nextpix.convert.content.nodes import Array
from nextpix.convert.options import Resources
from nextpix.convert.write.chunk_job import ChunkJob, Unit, merged
from nextpix.grid import Index, Region
from nextpix.runtime.threads import OrderedPool, limit_threads

_TASK_SAMPLES = 1 << 18  # small chunks share a task


@dataclass(frozen=True)
class ArrayWork:
    job: ChunkJob
    array: Array
    done: set[Index]  # units that an earlier run stored
    store: Callable[[Unit], Unit] | None = None  # picklable, where any worker may write a unit itself

    def blocks(self, resources: Resources, least_bytes: int = 0) -> Iterator[tuple[Region, list[Index]]]:
        """Each block to read, and its chunks to code."""
        job = self.job
        wanted = self.array.written(job.chunk_grid.chunks)
        units = (
            None if wanted is None else {grid.parent(at, job.chunk_grid.chunks, job.unit) for at in wanted}
        )
        for block in blocks.regions(self.array, job.unit, units, resources, least_bytes=least_bytes):
            if indices := list(job.pieces(block, wanted, self.done)):
                yield block, indices


def by_array(results: Iterator[Unit | None]) -> Iterator[Unit]:
    """The units of the next array. A runner yields None after each array's last."""
    return merged(iter(results.__next__, None))


def in_threads(works: list[ArrayWork], resources: Resources) -> Iterator[Unit | None]:
    """Reading and storing stay on the caller's thread, since h5py takes one call at a time anyway."""
    if not works:
        return
    chunk_grids = [work.job.chunk_grid for work in works]
    workers, buffer = resources.share(max(math.prod(one.chunks) * one.dtype.itemsize for one in chunk_grids))
    chunk_count = sum(grid.count(one.shape, one.chunks) for one in chunk_grids)
    threads_each = max(workers // chunk_count, 1)
    pool = OrderedPool(workers, threads_each)

    def drain(until: Callable[[], bool] = bool) -> Iterator[Unit | None]:
        return itertools.chain.from_iterable(pool.results(until))

    def has_room_for(size: int) -> bool:
        """The next block is read while the workers still have work, unless there is only to be one thread."""
        is_running_low = len(pool) <= 2 * workers or 2 * pool.weight <= size
        fits = pool.weight + size <= buffer + workers * _TASK_SAMPLES and 2 * size <= buffer
        return workers > 1 and is_running_low and fits

    with pool:
        for work in works:
            job = work.job
            for block, indices in work.blocks(resources):
                size = math.prod(grid.extent(block)) * job.chunk_grid.dtype.itemsize
                yield from drain(functools.partial(has_room_for, size))
                with limit_threads(workers):
                    values = work.array.read(block)
                batches = list(_batched(indices, _TASK_SAMPLES // math.prod(job.chunk_grid.chunks)))
                for batch in batches:
                    pool.submit(job.code, batch, block, values, threads_each, weight=size // len(batches))
                del values
            pool.submit(list, [None])
        yield from drain()


def _batched(items: Iterable[Index], count: int) -> Iterator[list[Index]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, max(count, 1))), [])
