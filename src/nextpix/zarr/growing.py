"""The array that the writer returns for live appending."""

from typing import Any

import numpy as np
import zarr
from zarr.buffer import cpu

from nextpix.grid import Shape
from nextpix.stores.chunk_grid import is_fill
from nextpix.stores.zarr_private import config_of, give_metadata
from nextpix.zarr.storage import chunk_grid_of, put, settings_of, write_chunks


class GrowingArray(zarr.Array):
    """Appends a whole chunk on the caller's thread, and stores the new shape only after it.

    zarr's own way changes thread six times, and until it ends a reader sees the new frame as fill.
    """

    def append(self, data: Any, axis: int = 0) -> Shape:
        if axis != 0 or not self._is_next_chunk(data):
            return super().append(data, axis)
        chunk_grid, settings = chunk_grid_of(self), settings_of(self)
        assert settings is not None
        is_skipped = not config_of(self).write_empty_chunks and is_fill(data, chunk_grid.fill)
        index = (self.shape[0] // len(data),) + (0,) * (data.ndim - 1)
        write_chunks(self, {index: None if is_skipped else chunk_grid.encode(data, settings)})
        grown = self.metadata.update_shape((self.shape[0] + len(data), *self.shape[1:]))
        for name, document in grown.to_buffer_dict(cpu.buffer_prototype).items():
            put(self.store_path / name, document)
        give_metadata(self, grown)
        return self.shape

    def _is_next_chunk(self, data: Any) -> bool:
        if type(data) is not np.ndarray or data.dtype != self.dtype or self.shards:
            return False
        return (
            data.shape == self.chunks and data.shape[1:] == self.shape[1:] and not self.shape[0] % len(data)
        )
