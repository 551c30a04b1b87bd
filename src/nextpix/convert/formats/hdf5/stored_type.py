"""Coding numbers whose HDF5 type is not numpy's, such as 12 bits in 16."""

from dataclasses import dataclass, replace

import numpy as np
from h5py import h5t

from nextpix.convert.formats.hdf5.datatypes import Type
from nextpix.convert.write.chunk_job import ChunkCoder, NextpixCoder
from nextpix.settings import Settings
from nextpix.stores.chunk_grid import ChunkGrid


@dataclass(frozen=True)
class StoredTypeCoder:
    """A filter sees the stored bits, which HDF5 converts for its readers. This does the same."""

    inner: ChunkCoder
    encoded_type: bytes  # a type itself cannot be sent to a cluster

    @property
    def settings(self) -> Settings | None:
        return self.inner.settings if isinstance(self.inner, NextpixCoder) else None

    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes:
        kind, coder = Type.of(h5t.decode(self.encoded_type)), self.inner
        if self.settings is not None and self.settings.loss:  # a bound is on the values, not on their bits
            piece = coder.decode(coder.encode(piece, chunk_grid), chunk_grid)
            coder = NextpixCoder(self.settings.lossless())
        fill = _converted(np.array([chunk_grid.fill], chunk_grid.dtype), kind.memory, kind.stored)[0]
        return coder.encode(_converted(piece, kind.memory, kind.stored), replace(chunk_grid, fill=fill))

    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray:
        kind = Type.of(h5t.decode(self.encoded_type))
        return _converted(self.inner.decode(blob, chunk_grid), kind.stored, kind.memory)


def _converted(values: np.ndarray, old: h5t.TypeID, new: h5t.TypeID) -> np.ndarray:
    result = np.array(values, order="C")
    h5t.convert(old, new, result.size, result, np.zeros_like(result))
    return result
