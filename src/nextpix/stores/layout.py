"""How a stored array is cut into chunks, and turning a piece of it into a chunk's bytes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix import chunk
from nextpix.settings import Settings
from nextpix.stores.chunk_shape import Shape
from nextpix.stores.loss import keeping_fill

Region = tuple[slice, ...]
Index = tuple[int, ...]


def tiles(region: Region, tile: Sequence[int]) -> Iterator[Region]:
    """`region` in pieces, in C order. The last along each axis may be short."""
    axes = [
        [slice(start, min(start + step, span.stop)) for start in range(span.start, span.stop, step)]
        for span, step in zip(region, tile, strict=True)
    ]
    return itertools.product(*axes)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    chunks: Shape
    dtype: np.dtype  # as the chunks hold it
    fill: Any = None  # None: the store defines none
    order: str = "C"
    shards: Shape | None = None

    @property
    def whole(self) -> Region:
        return tuple(slice(0, length) for length in self.shape)

    def index(self, region: Region) -> Index:
        """The place in the grid of the chunk where `region` starts."""
        return tuple(span.start // step for span, step in zip(region, self.chunks, strict=True))

    def encode(self, piece: np.ndarray, settings: Settings) -> bytes:
        """One chunk's bytes. A piece at the array's edge is padded with the fill value."""
        block = piece.astype(self.dtype, copy=False)
        if piece.shape != self.chunks:
            block = np.full(self.chunks, 0 if self.fill is None else self.fill, self.dtype)
            block[tuple(map(slice, piece.shape))] = piece
        return chunk.encode(block, keeping_fill(settings, self.fill), self.order)

    def is_fill(self, piece: np.ndarray) -> bool:
        """Whether an unwritten chunk would read as `piece`, bit for bit."""
        if self.fill is None:
            return False
        fill = np.array(self.fill, piece.dtype).tobytes()
        first = piece[(slice(1),) * piece.ndim + (...,)]
        return first.tobytes() == fill and piece.tobytes() == fill * piece.size

    def read_shape(self, source_chunks: Sequence[int], most_bytes: int) -> Shape:
        """Whole chunks that cover one of the source's, so that reading decodes few of those twice."""
        counts = [-(-theirs // ours) for theirs, ours in zip(source_chunks, self.chunks, strict=True)]
        most_chunks = max(most_bytes // (math.prod(self.chunks) * self.dtype.itemsize), 1)
        while math.prod(counts) > most_chunks:
            counts[counts.index(max(counts))] = -(-max(counts) // 2)
        return tuple(count * length for count, length in zip(counts, self.chunks, strict=True))
