"""A stored zarr array as a plain one of the same format. Each chunk of a shard becomes a chunk of its own.

zarr is only given bytes to decode. Left to itself it would follow any symbolic link, and can take a shard
that is cut short for fill.
"""

from __future__ import annotations

import copy
import functools
import json
import math
from collections.abc import Callable
from typing import Any

import google_crc32c
import numpy as np
import zarr

from nextpix import grid
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats.zarr.source import quietly
from nextpix.errors import CorruptDataError
from nextpix.format.chunk import decode_chunk
from nextpix.grid import Index
from nextpix.serve.branches import Documents, PlainArray
from nextpix.serve.files import FileFolder, StoredFile, read
from nextpix.zarr.storage import settings_of

_UNWRITTEN = 2**64 - 1  # in a shard's index
_MOST_DOCUMENTS = 64  # one with a user's model takes megabytes


@functools.lru_cache(_MOST_DOCUMENTS)
def document_in(file: StoredFile) -> dict[str, Any]:
    """Callers must not change it."""
    document = json.loads(read(file.content()))
    if not isinstance(document, dict):
        raise CorruptDataError("its metadata is not a JSON object")
    return document


def _is_decoded(document: dict[str, Any]) -> bool:
    """Text and objects are served as stored. nextpix never codes them, and a pickle could run code."""
    codecs = json.dumps([document.get(name) for name in ("filters", "compressor")])
    is_object = document.get("dtype") == "|O" or '"pickle"' in codecs
    return (
        "shape" in document
        and not is_object
        and document.get("data_type") not in ("string", "bytes", "variable_length_bytes")
    )


@functools.lru_cache(_MOST_DOCUMENTS)
def layout_in(file: StoredFile) -> ArrayLayout | None:
    """None for a group, and for an array that is served as stored."""
    document = document_in(file)
    return ArrayLayout(document) if _is_decoded(document) else None


class ArrayLayout:
    """What is worked out once for each array. Its codecs are loaded only for a chunk."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document, self.sharding = document, _sharding_of(document)
        self.shape, self.chunks = tuple(document["shape"]), _chunks_of(document)

    @functools.cached_property
    def one_chunk(self) -> zarr.Array:
        document = _rechunked(self.document, self.sharding["codecs"]) if self.sharding else self.document
        document = copy.deepcopy(document | {"shape": self.chunks})
        with quietly():
            return zarr.Array.from_dict(zarr.storage.StorePath(zarr.storage.MemoryStore()), document)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        dtype = np.dtype(self.one_chunk.dtype)
        return dtype if self.one_chunk.metadata.zarr_format == 2 else dtype.newbyteorder("<")

    @functools.cached_property
    def decode(self) -> Callable[[bytes], np.ndarray]:
        array = self.one_chunk
        codecs = [codec for codec in (*array.filters, array.serializer, *array.compressors) if codec]
        if len(codecs) == 1 and (settings := settings_of(array)):  # without a trip to zarr's event loop
            return functools.partial(decode_chunk, model=settings.model, expected=(self.chunks, self.dtype))
        return functools.partial(_decode_with_zarr, array.metadata)


def _decode_with_zarr(metadata: Any, blob: bytes) -> np.ndarray:
    buffer = zarr.buffer.default_buffer_prototype().buffer.from_bytes(blob)
    store = zarr.storage.MemoryStore({metadata.encode_chunk_key((0,) * metadata.ndim): buffer})
    holder: Any = zarr.AsyncArray(metadata, zarr.storage.StorePath(store))
    return np.asarray(zarr.Array(holder)[...])


class ZarrArray(PlainArray):
    def __init__(self, folder: FileFolder, documents: Documents, layout: ArrayLayout) -> None:
        self.identity, self._folder, self._documents, self._layout = folder, folder, documents, layout
        self.shape, self.chunks = layout.shape, layout.chunks

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self._layout.dtype

    def documents(self) -> Documents:
        stored = self._layout.document
        if ".zarray" in self._documents:
            return self._documents | {".zarray": stored | {"compressor": None, "filters": None, "order": "C"}}
        return {"zarr.json": _rechunked(stored, [{"name": "bytes", "configuration": {"endian": "little"}}])}

    def key_of(self, index: Index) -> str:
        return self._layout.one_chunk.metadata.encode_chunk_key(index)

    def values(self, index: Index) -> np.ndarray | None:
        blob = self._in_shard(index) if self._layout.sharding else self._whole(index)
        if blob == b"":
            raise CorruptDataError("it is empty")
        return None if blob is None else self._layout.decode(blob)

    def _stored(self, index: Index) -> StoredFile | None:
        found: Any = self._folder
        for name in self.key_of(index).split("/"):
            if isinstance(found, StoredFile):
                raise CorruptDataError("a file lies where its folder belongs")
            if (found := found.get(name)) is None:
                return None
        if not isinstance(found, StoredFile):
            raise CorruptDataError("it is a folder; the array's metadata may name the wrong separator")
        return found

    def _whole(self, index: Index) -> bytes | None:
        stored = self._stored(index)
        return None if stored is None else read(stored.content())

    def _in_shard(self, index: Index) -> bytes | None:
        shard_shape = self._layout.document["chunk_grid"]["configuration"]["chunk_shape"]
        stored = self._stored(grid.parent(index, self.chunks, shard_shape))
        if stored is None:
            return None
        shard, counts = stored.content(seeks=True), grid.counts(shard_shape, self.chunks)
        table = _shard_index(shard, math.prod(counts), self._layout.sharding).reshape(*counts, 2)
        start, size = table[tuple(at % n for at, n in zip(index, counts, strict=True))].tolist()
        return None if start == size == _UNWRITTEN else read(shard, start, size)


def _shard_index(shard: SideFile, count: int, sharding: dict[str, Any]) -> np.ndarray:
    as_bytes, *checks = sharding["index_codecs"]
    size = 16 * count + 4 * len(checks)
    content = read(shard, 0 if sharding.get("index_location") == "start" else shard.size - size, size)
    table = content[: 16 * count]
    if checks and google_crc32c.value(table).to_bytes(4, "little") != content[16 * count :]:
        raise CorruptDataError("the index of its shard is damaged")
    return np.frombuffer(table, ">u8" if as_bytes["configuration"]["endian"] == "big" else "<u8")


def _sharding_of(document: dict[str, Any]) -> dict[str, Any]:
    """Empty too for a shard that lies inside other codecs, which must be decoded whole."""
    match document.get("codecs"):
        case [{"name": "sharding_indexed", "configuration": sharding}]:
            match sharding["index_codecs"]:
                case [{"name": "bytes"}] | [{"name": "bytes"}, {"name": "crc32c"} | "crc32c"]:
                    return sharding
    return {}


def _chunks_of(document: dict[str, Any]) -> grid.Shape:
    if "chunks" in document:
        lengths = document["chunks"]
    else:
        lengths = (_sharding_of(document) or document["chunk_grid"]["configuration"])["chunk_shape"]
    return tuple(max(length, 1) for length in lengths)


def _rechunked(document: dict[str, Any], codecs: list[Any]) -> dict[str, Any]:
    chunk_grid = {"name": "regular", "configuration": {"chunk_shape": list(_chunks_of(document))}}
    return document | {"chunk_grid": chunk_grid, "codecs": codecs}
