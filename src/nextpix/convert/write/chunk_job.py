"""Coding one chunk and checking it. This runs in worker threads and on a cluster's workers."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from nextpix import grid
from nextpix.convert.content import digest
from nextpix.convert.content.distortion import Distortion
from nextpix.convert.content.nodes import show
from nextpix.errors import CorruptDataError
from nextpix.format.chunk import decode_chunk
from nextpix.grid import Index, Region, Shape
from nextpix.runtime.threads import limit_threads
from nextpix.settings import Settings
from nextpix.stores.chunk_grid import ChunkGrid

GZIP_LEVEL = 4
ZSTD_LEVEL = 3


class ChunkCoder(Protocol):
    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes: ...
    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray: ...


@dataclass(frozen=True)
class NextpixCoder:
    settings: Settings

    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes:
        return chunk_grid.encode(piece, self.settings)

    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray:
        return decode_chunk(blob, model=self.settings.model, expected=(chunk_grid.chunks, chunk_grid.dtype))


class ShuffledGzip:
    """The same bytes as HDF5's shuffle and deflate filters make."""

    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes:
        by_sample = _padded(piece, chunk_grid).view(np.uint8).reshape(-1, chunk_grid.dtype.itemsize)
        return zlib.compress(by_sample.T.tobytes(), GZIP_LEVEL)

    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray:
        by_byte = np.frombuffer(zlib.decompress(blob), np.uint8).reshape(chunk_grid.dtype.itemsize, -1)
        return np.frombuffer(by_byte.T.tobytes(), chunk_grid.dtype).reshape(chunk_grid.chunks)


class Zstandard:
    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes:
        from numcodecs import zstd

        return bytes(zstd.compress(_padded(piece, chunk_grid).tobytes(), ZSTD_LEVEL, True))

    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray:
        from numcodecs import zstd

        return np.frombuffer(zstd.decompress(blob), chunk_grid.dtype).reshape(chunk_grid.chunks)


def _padded(piece: np.ndarray, chunk_grid: ChunkGrid) -> np.ndarray:
    block = np.full(chunk_grid.chunks, 0 if chunk_grid.fill is None else chunk_grid.fill, chunk_grid.dtype)
    block[grid.whole(piece.shape)] = piece
    return block


@dataclass
class Unit:
    """A chunk, or a shard of chunks, that has been coded and checked."""

    index: Index
    digest: int = 0
    raw_bytes: int = 0
    stored_bytes: int = 0
    blobs: dict[Index, bytes] = field(default_factory=dict)
    receipt: Any = None  # set once it is stored: where, and with what checksum


@dataclass(frozen=True)
class ChunkJob:
    """All that a worker needs to know about an array."""

    path: str  # in the source
    chunk_grid: ChunkGrid
    codec: ChunkCoder
    is_checked_later: bool = False  # against the digest of the source's values

    @property
    def unit(self) -> Shape:
        return self.chunk_grid.shards or self.chunk_grid.chunks

    def pieces(self, block: Region, wanted: set[Index] | None, done: set[Index]) -> Iterator[Index]:
        """The chunks to code in a block of whole units, unit by unit."""
        for unit in grid.overlapping(block, self.unit):
            if unit not in done:
                inside = grid.overlapping(
                    grid.region_of(unit, self.unit, self.chunk_grid.shape), self.chunk_grid.chunks
                )
                yield from (index for index in inside if wanted is None or index in wanted)

    def code(self, indices: list[Index], block: Region, values: np.ndarray, threads: int = 1) -> list[Unit]:
        """One result for each chunk, to be joined by `merged`."""
        chunk_grid = self.chunk_grid
        with limit_threads(threads):
            regions = (
                grid.within(grid.region_of(index, chunk_grid.chunks, chunk_grid.shape), block)
                for index in indices
            )
            return [self._code(index, values[region]) for index, region in zip(indices, regions, strict=True)]

    def _code(self, index: Index, piece: np.ndarray) -> Unit:
        blob = self.codec.encode(piece, self.chunk_grid)
        decoded = piece
        if not self.is_checked_later:
            decoded = self.codec.decode(blob, self.chunk_grid)[grid.whole(piece.shape)]
            if fault := self._fault(piece, decoded):
                raise CorruptDataError(f"chunk {index} of {show(self.path)} failed its check: {fault}")
        unit = grid.parent(index, self.chunk_grid.chunks, self.unit)
        return Unit(
            unit,
            digest.cell_hash(index, decoded, self.chunk_grid.fill),
            piece.nbytes,
            len(blob),
            {index: blob},
        )

    def _fault(self, piece: np.ndarray, decoded: np.ndarray) -> str | None:
        settings = getattr(self.codec, "settings", None)
        if settings is not None and settings.loss:
            return Distortion.under(settings).add(piece, decoded, settings.keep or ()).breach(settings.loss)
        return None if digest.same_values(piece, decoded) else "it decodes to other values"


def merged(parts: Iterable[Unit]) -> Iterator[Unit]:
    """Joins the chunks of each shard, which come one after another."""
    current = None
    for part in parts:
        if current is None or current.index != part.index:
            if current is not None:
                yield current
            current = part
        else:
            current.digest += part.digest
            current.raw_bytes += part.raw_bytes
            current.stored_bytes += part.stored_bytes
            current.blobs |= part.blobs
    if current is not None:
        yield current
