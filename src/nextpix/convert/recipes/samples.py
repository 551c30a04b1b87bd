"""A store's samples in a file's order, which can cut across its chunks in any way."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from nextpix import grid
from nextpix.convert.content import blocks
from nextpix.convert.content.nodes import Array
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.options import Resources
from nextpix.grid import Index, Region, Shape
from nextpix.runtime.threads import limit_threads


@dataclass
class _Held:
    read: Callable[[Region], np.ndarray]
    memory: int  # none if it lies in the scratch file
    unused: int  # samples


class SampleCache(contextlib.ExitStack):
    """Each block is decoded once and held until all of it is used: in memory, or else in a scratch file."""

    def __init__(self, resources: Resources, scratch: Path | None) -> None:
        super().__init__()
        self._resources, self._folder = resources, scratch
        self._shapes: dict[Array, Shape] = {}
        self._held: dict[tuple[Array, Index], _Held] = {}
        self._memory = self._spilled = 0
        self._scratch: IO[bytes] | None = None

    def read(self, array: Array, region: Region, axes: tuple[int, ...]) -> np.ndarray:
        """`axes` is the order in which later regions will come."""
        if array not in self._shapes:
            self._shapes[array] = grid.extent(next(blocks.regions(array, array.grain, None, self._resources)))
        values = np.empty(grid.extent(region), array.dtype)
        for index in grid.overlapping(region, self._shapes[array]):
            block = grid.region_of(index, self._shapes[array], array.shape)
            if (array, index) not in self._held:
                self._held[array, index] = self._load(array, block, axes)
            held, shared = self._held[array, index], grid.intersection(block, region)
            if shared == region:  # so it needs no copy
                values = held.read(grid.within(shared, block))
            else:
                values[grid.within(shared, region)] = held.read(grid.within(shared, block))
            held.unused -= math.prod(grid.extent(shared))
            if held.unused <= 0:
                del self._held[array, index]
                self._memory -= held.memory
                self._spilled -= not held.memory
        return values

    def _load(self, array: Array, block: Region, axes: tuple[int, ...]) -> _Held:
        workers, buffer = self._resources.share(math.prod(array.grain) * array.dtype.itemsize)
        with limit_threads(workers):
            values = array.read(block)
        if not self._memory or self._memory + values.nbytes <= buffer // 2:
            self._memory += values.nbytes
            return _Held(lambda region: grid.cut(values, region), values.nbytes, values.size)
        file = self._scratch or self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        self._scratch = file
        offset = file.seek(0, 2 if self._spilled else 0)
        ordered = np.ascontiguousarray(values.transpose(axes))
        file.write(ordered.reshape(-1).view(np.uint8).data)
        file.truncate()
        self._spilled += 1
        read, back = raw_reader(file, offset, ordered.shape, ordered.dtype), np.argsort(axes)
        return _Held(
            lambda region: read(tuple(region[axis] for axis in axes)).transpose(back), 0, values.size
        )
