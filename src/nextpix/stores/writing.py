"""What the two writers share: reading their arguments, and encoding an array of any size in threads."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.api import check_chunk
from nextpix.errors import SettingsError
from nextpix.grid import Index, Region, Shape
from nextpix.runtime.threads import OrderedPool, thread_count
from nextpix.settings import Settings
from nextpix.stores.chunk_grid import ChunkGrid, is_fill
from nextpix.stores.chunk_shape import USUAL_CHUNK, MaxShape, check_lengths, choose_chunks
from nextpix.stores.conventions import Variable, attributes_of, keeping_meaning, sliceable
from nextpix.stores.loss import keeping_fill, loss_attributes, loss_steps, refuse_write_once

_READ_BYTES = 128 << 20
# An array made without data is filled piece by piece, and each write encodes whole chunks.
_PIECEMEAL_CHUNK = 1 << 16

Blobs = Mapping[Index, bytes | None]


class NewArray:
    """A writer's arguments, checked before anything is created or replaced."""

    def __init__(
        self,
        writer: str,
        data: Any,  # anything with a shape, a dtype and slicing; None for an array to be filled later
        shape: Any,
        dtype: Any,
        maxshape: Any,
        chunks: Any,
        access: str,
        settings: Settings,
        attributes: Mapping[str, Any] | None = None,
        name: str = "the array",
    ) -> None:
        if data is None:
            if shape is None or dtype is None:
                raise SettingsError("give data, or both shape and dtype")
            refuse_write_once(settings, writer)
        else:
            data = sliceable(data)
        _check_mask(data)
        shape = check_lengths("shape", data.shape if shape is None else shape, least=0)
        if data is not None and shape != tuple(data.shape):
            raise SettingsError(f"shape is {shape}, but the data has shape {data.shape}")
        dtype = np.dtype(data.dtype if dtype is None else dtype)
        maxshape = _check_maxshape(maxshape, shape)
        usual = _PIECEMEAL_CHUNK if data is None and access == "frames" else USUAL_CHUNK
        chosen = choose_chunks(shape, access, settings.level, maxshape, usual)
        is_open = chunks is None or chunks is True or (isinstance(chunks, str) and chunks == "auto")
        chunks = chosen if is_open else check_lengths("chunks", chunks, len(shape))
        check_chunk(chunks, dtype, settings)
        self.attributes = dict(attributes or {})
        if data is not None:
            earlier = loss_steps(attributes_of(data)) or loss_steps(self.attributes)
            self.attributes |= loss_attributes([*earlier, settings.loss])
        if settings.loss:
            described = {**attributes_of(data), **self.attributes}
            settings = keeping_meaning(settings, Variable(name, shape, dtype, described))
            settings = keeping_fill(settings, getattr(data, "fillvalue", getattr(data, "fill_value", None)))
        self.data, self.dtype, self.settings = data, dtype, settings
        self.shape, self.chunks, self.maxshape = shape, chunks, maxshape

    @property
    def codec_settings(self) -> Settings:
        """Data is made lossy once, here; only an array that is filled later keeps its bound."""
        return self.settings if self.data is None else self.settings.lossless()

    def write(self, chunk_grid: ChunkGrid, store: Callable[[Blobs], None], skip_fill: bool) -> None:
        """Hand `store` each chunk, or each shard's chunks. None stands for one that holds only fill."""
        if self.data is None:
            return
        workers = max(min(thread_count(), grid.count(chunk_grid.shape, chunk_grid.chunks)), 1)
        finished: dict[Index, bytes | None] = {}

        def encode(region: Region, piece: np.ndarray, completes: bool) -> tuple[Index, bytes | None, bool]:
            is_skipped = skip_fill and is_fill(piece, chunk_grid.fill)
            blob = None if is_skipped else chunk_grid.encode(piece, self.settings)
            return grid.index_of(region, chunk_grid.chunks), blob, completes

        def drain(leave: int) -> None:
            for index, blob, completes in pool.results(until=lambda: len(pool) <= leave):
                finished[index] = blob
                if completes:
                    store(finished)
                    finished.clear()

        # Reading and storing stay on the caller's thread, since h5py's files allow no other use.
        with OrderedPool(workers, thread_count() // workers) as pool:
            for piece in self._pieces(chunk_grid):
                pool.submit(encode, *piece)
                drain(leave=2 * workers)
            drain(leave=0)

    def _pieces(self, chunk_grid: ChunkGrid) -> Iterator[tuple[Region, np.ndarray, bool]]:
        """Each chunk's region and samples, and whether it is the last of its stored object."""
        read_shape = chunk_grid.read_shape(_chunks_of(self.data) or chunk_grid.chunks, _READ_BYTES)
        whole = grid.whole(chunk_grid.shape)
        for outer in grid.tiles(whole, chunk_grid.shards) if chunk_grid.shards else [whole]:
            for block_region in grid.tiles(outer, read_shape):
                block = self.read(block_region)
                for region in grid.tiles(block_region, chunk_grid.chunks):
                    is_last = all(span.stop == end.stop for span, end in zip(region, outer, strict=True))
                    piece = grid.cut(block, grid.within(region, block_region))
                    yield region, piece, is_last or not chunk_grid.shards

    def read(self, region: Region) -> np.ndarray:
        """In the array's dtype."""
        block = self.data[region]
        if hasattr(block, "compute"):  # dask's conversion to numpy drops a mask
            _check_mask(block := block.compute())
        block = np.asarray(block)
        is_as_declared = np.can_cast(block.dtype, self.data.dtype, "equiv")
        if not is_as_declared and not np.can_cast(block.dtype, self.dtype):
            raise SettingsError(f"the data is declared as {self.data.dtype}, but reads as {block.dtype}")
        is_narrowed = block.dtype.kind in "iuf" and not np.can_cast(block.dtype, self.dtype)
        if self.dtype.kind in "iu" and is_narrowed and block.size:
            low, high, ends = block.min().item(), block.max().item(), np.iinfo(self.dtype)
            if not ends.min - 1 < low <= high < ends.max + 1:
                raise SettingsError(
                    f"the data has values from {low} to {high}, which {self.dtype} cannot hold"
                )
        try:
            with np.errstate(over="raise"):
                return block.astype(self.dtype, copy=False)
        except FloatingPointError:
            raise SettingsError(f"the data has values so large that {self.dtype} cannot hold them") from None


def _check_mask(data: Any) -> None:
    """It may go only where the fill value lies under it, as netCDF4 reads them."""
    if np.ma.is_masked(data):
        hidden = data.data[data.mask]
        if ((hidden != data.fill_value) & (hidden == hidden)).any():
            raise SettingsError("the array's mask would be lost; pass `array.filled(no_data_value)`")


def _chunks_of(data: Any) -> Shape | None:
    """The chunk shape of a dask, zarr or h5py array."""
    chunks = getattr(data, "chunks", None)
    if not isinstance(chunks, tuple):
        return None
    return tuple(max(1, *length) if isinstance(length, tuple) else length for length in chunks)


def _check_maxshape(maxshape: Any, shape: Shape) -> MaxShape:
    if maxshape is None:
        return shape
    limits = tuple(maxshape) if isinstance(maxshape, (list, tuple)) else (maxshape,)
    finite = check_lengths("maxshape", [1 << 62 if n is None else n for n in limits], len(shape), least=0)
    if any(limit < length for limit, length in zip(finite, shape, strict=True)):
        raise SettingsError(f"maxshape {limits} is smaller than the shape {shape}")
    return limits


def take_options(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Remove and return the arguments that are the store's; the rest are settings."""
    return {name: arguments.pop(name) for name in names if name in arguments}
