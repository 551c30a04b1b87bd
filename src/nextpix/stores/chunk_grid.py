"""How a stored array is cut into chunks, and turning a piece of it into a chunk's bytes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.api import encode_chunk
from nextpix.grid import Shape
from nextpix.settings import Settings
from nextpix.stores.loss import keeping_fill

_GLANCE_STEP = 31


@dataclass(frozen=True)
class ChunkGrid:
    shape: Shape
    chunks: Shape
    dtype: np.dtype  # as the chunks hold it
    fill: Any = None  # None: the store defines none
    order: str = "C"
    shards: Shape | None = None

    def encode(self, piece: np.ndarray, settings: Settings) -> bytes:
        """One chunk's bytes. A piece at the array's edge is padded with the fill value."""
        block = piece.astype(self.dtype, copy=False)
        if piece.shape != self.chunks:
            block = np.full(self.chunks, 0 if self.fill is None else self.fill, self.dtype)
            block[grid.whole(piece.shape)] = piece
        return encode_chunk(block, keeping_fill(settings, self.fill), self.order)

    def read_shape(self, source_chunks: Shape, most_bytes: int) -> Shape:
        """Whole chunks that cover one of the source's, so that reading decodes few of those twice."""
        counts = list(grid.counts(source_chunks, self.chunks))
        most_chunks = max(most_bytes // (math.prod(self.chunks) * self.dtype.itemsize), 1)
        while math.prod(counts) > most_chunks:
            counts[counts.index(max(counts))] = -(-max(counts) // 2)
        return tuple(count * length for count, length in zip(counts, self.chunks, strict=True))


def is_fill(piece: np.ndarray, fill: Any) -> bool:
    """Whether an unwritten chunk would read as `piece`, bit for bit."""
    if fill is None:
        return False
    piece = np.asarray(piece)  # a masked array's bytes are not those that would be stored
    sample = np.array(fill, piece.dtype).tobytes()
    glance = piece[(slice(None, None, _GLANCE_STEP),) * piece.ndim + (...,)]
    return all(part.tobytes() == sample * part.size for part in (glance, piece))
