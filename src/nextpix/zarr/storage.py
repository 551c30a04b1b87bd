"""Creating an empty zarr array, and putting finished chunks into it."""

from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.storage import StorePath

from nextpix import numcodecs
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.settings import Settings
from nextpix.stores.chunk_grid import ChunkGrid
from nextpix.stores.chunk_shape import check_shards
from nextpix.stores.configuration import given
from nextpix.stores.loss import keeping_fill
from nextpix.stores.writing import Blobs
from nextpix.stores.zarr_private import sync
from nextpix.zarr.codec import Nextpix, stored_dtype
from nextpix.zarr.jobs import is_at_hand, store_here

_ABSENT = (1 << 64) - 1  # in a shard's index


def codec_arguments(settings: Settings, zarr_format: int, fill: Any = None) -> dict[str, Any]:
    """The arguments of `zarr.create_array` that make nextpix an array's only codec."""
    if zarr_format == 3:
        return {"serializer": Nextpix(**given(settings)), "compressors": None, "filters": None}
    if zarr_format != 2:
        raise SettingsError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    settings = keeping_fill(settings, fill).keeping() if settings.loss else settings
    return {"compressors": [numcodecs.Nextpix(**given(settings))], "filters": None}


def create_empty(
    store: Any,
    shape: Shape,
    dtype: np.dtype,
    chunks: Shape,
    settings: Settings,
    *,
    zarr_format: int = 3,
    shards: Shape | None = None,
    **options: Any,
) -> zarr.Array:
    """An array whose codec has `settings`. `options` go to zarr."""
    if shards is not None:
        if zarr_format != 3:
            raise SettingsError("shards need zarr format 3")
        shards = check_shards(shards, chunks)
    options |= codec_arguments(settings, zarr_format, options.get("fill_value"))
    options["zarr_format"] = zarr_format
    return zarr.create_array(store, shape=shape, dtype=dtype, chunks=chunks, shards=shards, **options)


def array_at(place: StorePath, like: zarr.Array, config: Any = None) -> zarr.Array:
    """A handle for an array with the metadata of `like`. This reads and writes nothing."""
    metadata: Any = like.metadata
    return zarr.Array(zarr.AsyncArray(metadata, place, config))


def settings_of(array: zarr.Array) -> Settings | None:
    """The settings of an array's nextpix codec; None if it has none."""
    codecs = (*array.filters, array.serializer, *array.compressors)
    return next((c.settings for c in codecs if isinstance(c, (Nextpix, numcodecs.Nextpix))), None)


def chunk_grid_of(array: zarr.Array) -> ChunkGrid:
    if array.metadata.zarr_format == 2:
        return ChunkGrid(array.shape, array.chunks, array.dtype, array.fill_value, array.order)
    return ChunkGrid(
        array.shape, array.chunks, stored_dtype(array.dtype), array.fill_value, shards=array.shards
    )


def write_chunks(array: zarr.Array, blobs: Blobs) -> None:
    """Store chunks, by their place in the grid, in an array from `create_empty`.

    None leaves a chunk unwritten. With shards, `blobs` is the whole content of one shard.
    """
    for key, content in as_objects(array, blobs).items():
        put(array.store_path / key, None if content is None else cpu.Buffer.from_bytes(content))


def as_objects(array: zarr.Array, blobs: Blobs) -> dict[str, bytes | None]:
    """By their keys in the array."""
    objects = _as_shard(array, blobs) if array.shards else blobs
    return {array.metadata.encode_chunk_key(index): content for index, content in objects.items()}


def put(place: StorePath, content: Buffer | None) -> None:
    """None deletes."""
    if is_at_hand(place, writes=True):
        store_here(place, content)
    elif content is not None:
        sync(place.set(content))
    elif place.store.supports_deletes:
        sync(place.delete())


def _as_shard(array: zarr.Array, blobs: Blobs) -> Blobs:
    """zarr's only public way to pack finished chunks is its whole pipeline, which is far slower."""
    counts = np.array(array.shards) // array.chunks
    (place,) = {tuple((index // counts).tolist()) for index in blobs}
    table = np.full((*counts, 2), _ABSENT, "<u8")  # each chunk's offset and length
    parts, offset = [], 0
    for index in sorted(blobs):
        if (blob := blobs[index]) is not None:
            table[tuple(index % counts)] = offset, len(blob)
            parts.append(blob)
            offset += len(blob)
    checksum = google_crc32c.value(table.tobytes()).to_bytes(4, "little")
    return {place: b"".join([*parts, table.tobytes(), checksum]) if parts else None}
