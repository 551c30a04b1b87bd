"""zarr 2 and 3 stores: folders, zip files and fsspec URLs."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import stat
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import zarr

from nextpix import grid
from nextpix.convert import places
from nextpix.convert.content.nodes import (
    ZARR_MARKERS,
    Array,
    Group,
    Note,
    SideFile,
    Source,
    join,
    parents,
    reading,
    show,
)
from nextpix.convert.formats.zarr import ZARR, consolidated, hidden, zip_file
from nextpix.convert.formats.zarr.keyed_store import KeyedStore
from nextpix.convert.objects import listing as objects
from nextpix.convert.objects import reading as object_reading
from nextpix.convert.objects.listing import StoredObject
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.grid import Index, Region
from nextpix.stores.zarr_private import sync

if TYPE_CHECKING:
    from nextpix.settings import Settings

DOCUMENTS = {2: (".zarray", ".zgroup", ".zattrs", ".zmetadata"), 3: ("zarr.json",)}
_DEFINED_KEYS = {
    *("zarr_format", "node_type", "attributes", "consolidated_metadata", "shape", "fill_value"),
    *("chunks", "dtype", "compressor", "filters", "order", "dimension_separator"),
    *("data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names", "storage_transformers"),
}
_CHUNK_KEY = re.compile(r"c|(?:c[./])?(\d+(?:[./]\d+)*)")


class ZarrSource(Source):
    def __init__(self, location: str, sent: Mapping[str, StoredObject] | None = None) -> None:
        """`sent` are the objects that belong to a local folder, which is then an unfinished target."""
        super().__init__(location, ZARR)
        self._objects = dict(sent or {})
        self.sizes: dict[str, int] = {}  # of every key; empty if the store cannot be listed
        self.chunk_keys: dict[str, dict[Index, str]] = {}  # by array
        self.separators: dict[str, str] = {}  # in the keys of each array's chunks
        self.consolidated: list[str] = []  # groups that repeat their members' metadata
        self.zarr_format: int
        self.open_key: Callable[[str], IO[bytes]]
        self.root_in_zip = ""
        self._beyond_shape: dict[str, str] = {}  # one such chunk's key, by array
        self._key_of: dict[str, Callable[[Index], str]] = {}  # by array

    def load(self) -> None:
        self._open_store()
        for key in self.sizes:
            if "\\" in key or not {"", ".", ".."}.isdisjoint(key.split("/")):
                raise CorruptDataError(f"its entry {key!r} would lie outside a copy of the store")
        self.zarr_format = 3 if self.document("zarr.json") else 2
        for path in sorted(self._node_paths(), key=lambda path: path.split("/")):
            if not any(folder in self.chunk_keys for folder in parents(path)):
                self._add_node(path)
        if not self.sizes:
            self.notes.append(
                Note("", "the server cannot list the store, so any side files in it are not copied")
            )
        if not self.nodes:
            raise CorruptDataError("it holds no zarr array or group")
        for key in self.sizes:
            self._classify(key)
        for path, key in self._beyond_shape.items():
            self.left_out.append(
                Note(path, f"has chunks beyond its shape, such as {key}, which nothing reads")
            )
        if self.sizes:
            consolidated.check(self)
        for key in () if self.sizes else hidden.record_keys(list(self.chunk_keys)):
            with suppress(FileNotFoundError), self.open_key(key) as file:
                self.stored_records.append(self.file_at(key, file.seek(0, os.SEEK_END)))

    def load_one(self, path: str) -> None:
        """For reading one array's values, without the cost of listing every chunk in the store."""
        self._open_store(listing=False)
        self.zarr_format = 3 if self.document(join(path, "zarr.json")) else 2
        self._add_node(path)

    def _open_store(self, listing: bool = True) -> None:
        location = self.location
        if places.is_url(location):
            url = (
                f"zip://::{location}"
                if location.lower().endswith(".zip") and "::" not in location
                else location
            )
            system, root = places.filesystem(url)
            self.store: Any = zarr.storage.FsspecStore.from_url(url, read_only=True)
            self.open_key = lambda key: system.open(join(root.rstrip("/"), key), "rb")
            if listing and "http" not in system.protocol:  # a web server's index pages need not show all
                sizes = {key: about.get("size") or 0 for key, about in places.remote_files(url).items()}
                self.sizes = sizes if any(marker in sizes for marker in ZARR_MARKERS) else {}
        elif places.is_object(location) and not places.is_file(location):
            self._open_prefix(location.rstrip("/") + "/", listing)
        elif self._objects:
            self._open_objects(lambda key: places.open_binary(os.path.join(location, key)))
            self.sizes |= {key: about.st_size for key, about in places.files_under(location)}
            self.sizes = dict(sorted(self.sizes.items(), key=lambda pair: pair[0].split("/")))
        elif os.path.isdir(location):
            self.store = zarr.storage.LocalStore(location, read_only=True)
            self.open_key = lambda key: places.open_binary(os.path.join(location, key))
            for key, about in places.files_under(location) if listing else ():
                if not stat.S_ISREG(about.st_mode):  # opening a pipe would wait for ever
                    raise NextpixError(f"{os.path.join(location, key)} is not a regular file")
                self.sizes[key] = about.st_size
        else:
            archive = self.enter_context(zipfile.ZipFile(self.enter_context(places.open_binary(location))))
            self.root_in_zip = prefix = zip_file.root_in(archive)
            self.left_out += zip_file.left_over(archive, prefix)
            self.store = self.enter_context(
                closing(KeyedStore(archive.read, archive.open, KeyError))
                if places.is_object(location)
                else sync(zarr.storage.ZipStore.open(location, mode="r"))
            )
            self.open_key = lambda key: archive.open(prefix + key)
            for member in archive.infolist():
                if member.filename.startswith(prefix) and not member.is_dir():
                    self.sizes[member.filename[len(prefix) :]] = member.file_size

    def _open_prefix(self, prefix: str, listing: bool) -> None:
        for key, found in objects.walk(objects.folder_at(prefix)) if listing else ():
            if isinstance(found, StoredObject) and found.is_odd:
                raise CorruptDataError(
                    f"its entry {found.url.removeprefix(prefix)!r} would lie outside a copy of the store"
                )
            self._objects |= {key: found} if isinstance(found, StoredObject) else {}

        def open_unlisted(key: str) -> IO[bytes]:
            raise FileNotFoundError(key)

        self._open_objects(open_unlisted if listing else lambda key: places.open_binary(prefix + key))
        if not listing:  # so that a chunk takes one request
            self.store.read_key = lambda key: (object_reading.read_if_there(prefix + key) or [None])[0]

    def _open_objects(self, open_other: Callable[[str], IO[bytes]]) -> None:
        known = self._objects
        self.sizes = {key: entry.size for key, entry in known.items()}
        self.open_key = lambda key: object_reading.open_entry(known[key]) if key in known else open_other(key)

        def read(key: str) -> bytes:
            is_chunk = key in known and key.rpartition("/")[2] not in (*DOCUMENTS[2], *DOCUMENTS[3])
            return object_reading.read(known[key]) if is_chunk else self.get(key)

        self.store = self.enter_context(closing(KeyedStore(read, self.open_key, FileNotFoundError)))
        object_reading.foresee(
            one for key, one in known.items() if key.rpartition("/")[2] in (*DOCUMENTS[2], *DOCUMENTS[3])
        )

    def get(self, key: str) -> bytes:
        with self.open_key(key) as file:
            return file.read()

    def document(self, key: str) -> dict[str, Any]:
        if self.sizes and key not in self.sizes:
            return {}
        with reading(key):
            try:
                content = json.loads(self.get(key))
            except FileNotFoundError:
                return {}
            if not isinstance(content, dict):
                raise ValueError("it is not a JSON object")
            return content

    def _node_paths(self) -> set[str]:
        markers = ZARR_MARKERS[:1] if self.zarr_format == 3 else ZARR_MARKERS[1:]
        keys: Any = self.sizes
        if not keys:
            root = self.document("zarr.json") or self.document(".zgroup")
            if not root or root.get("node_type") == "array":
                return {""} if root or self.document(".zarray") else set()
            summary = root.get("consolidated_metadata") or self.document(".zmetadata")
            if not summary:
                raise CorruptDataError(
                    "the server cannot list the group's members, and it has no consolidated metadata; "
                    "give the URL of one array, or one that can be listed, such as s3://"
                )
            if self.zarr_format == 3:
                return {"", *summary["metadata"]}
            keys = summary["metadata"]
        paths = {key.rpartition("/")[0] for key in keys if key.rpartition("/")[2] in markers}
        # A folder on the way to an array can have attributes without being marked as a group.
        return paths | {folder for path in paths for folder in parents(path)}

    def _add_node(self, path: str) -> None:
        if self.zarr_format == 3:
            document = self.document(join(path, "zarr.json"))
            attrs, is_array = document.get("attributes") or {}, document.get("node_type") == "array"
            summary = document.get("consolidated_metadata")
        else:
            document, attrs = self.document(join(path, ".zarray")), self.document(join(path, ".zattrs"))
            is_array = bool(document)
            summary = join(path, ".zmetadata") in self.sizes
            document = document or self.document(join(path, ".zgroup"))
        if unknown := sorted(document.keys() - _DEFINED_KEYS):  # such as NCZarr's dimensions
            self.left_out.append(Note(path, f"has metadata that zarr does not define: {', '.join(unknown)}"))
        if is_array:
            with reading(f"array {show(path)}"):
                self.add(self._array(path, document, attrs))
        else:
            self.add(Group(path, attrs))
            if self.sizes and not document:
                self.faults.append(
                    Note(path, "lacks the file that makes it a group, so readers do not list it")
                )
            self.consolidated += [path] if summary else []

    def _array(self, path: str, document: dict[str, Any], attrs: dict[str, Any]) -> Array:
        codecs = list(_codecs(document))
        names = [str(codec.get("id") or codec.get("name")).removeprefix("numcodecs.") for codec in codecs]
        if "pickle" in names:
            raise ValueError("it holds pickled Python objects, which could run code")
        with quietly():
            array = zarr.open_array(
                self.store,
                path=(self.root_in_zip + path).strip("/"),
                mode="r",
                zarr_format=2 if self.zarr_format == 2 else 3,
            )
        stored = self.chunk_keys[path] = {}
        self._key_of[path] = array.metadata.encode_chunk_key
        self.separators[path] = "/" if "/" in array.metadata.encode_chunk_key((0, 0)) else "."
        cells = grid.counts(array.shape, [max(n, 1) for n in array.shards or array.chunks])  # type: ignore[arg-type]
        dims = document.get("dimension_names") or attrs.get("_ARRAY_DIMENSIONS")
        dtype = np.dtype(array.dtype)

        def read(region: Region) -> np.ndarray:
            is_far = isinstance(self.store, KeyedStore) and not array.shards and 0 not in array.chunks
            wanted = grid.overlapping(region, array.chunks) if is_far else ()
            keys = (self.root_in_zip + join(path, self._key_of[path](index)) for index in wanted)
            with self.store.expecting(keys) if is_far else nullcontext():
                return np.asarray(array[region or ...], dtype)

        def written() -> set[Index] | None:
            complete = not self.sizes or len(stored) == math.prod(cells)
            return None if complete else set(stored)

        def settings() -> Settings | None:
            from nextpix.zarr.storage import settings_of

            return settings_of(array)

        def first_chunk() -> bytes | None:
            if names != ["nextpix"] or not stored:
                return None
            with reading(f"array {show(path)}"), self.open_key(stored[min(stored)]) as file:
                return _first_in_shard(file, array, document) if array.shards else file.read()

        fill = array.fill_value
        return Array(
            path,
            attrs,
            shape=array.shape,
            dtype=dtype,
            chunks=array.chunks,
            shards=array.shards,
            fill=np.array(fill, dtype)[()] if dtype.kind in "biufc" and fill is not None else None,
            dims=tuple(dims) if isinstance(dims, list) and len(dims) == array.ndim else None,
            codec="+".join(name for name in names if name != "bytes") or "none",
            portable="nextpix" not in names and bool(self.sizes),
            reader=read,
            measure=(lambda: sum(self.sizes[key] for key in stored.values())) if self.sizes else None,
            list_chunks=written,
            read_settings=settings if "nextpix" in names else lambda: None,
            first_chunk=first_chunk,
        )

    def _classify(self, key: str) -> None:
        """Each key is metadata, a chunk, or a side file such as OME's XML."""
        folder, _, name = key.rpartition("/")
        if folder in self.nodes and name in DOCUMENTS[self.zarr_format]:
            return
        if folder in self.nodes and name in DOCUMENTS[5 - self.zarr_format]:
            self.left_out.append(
                Note(key, "is metadata of the other zarr format, which would not fit a copy")
            )
        if (above := hidden.levels_above(key)) is not None and above >= 0:
            self.stored_records += [] if above else [self.file_at(key, self.sizes[key])]
            return
        owner = next((folder for folder in parents(key) if folder in self.chunk_keys), None)
        match = None if owner is None else _CHUNK_KEY.fullmatch(key[len(owner) :].lstrip("/"))
        array = None if owner is None else self.nodes[owner]
        if match and isinstance(array, Array):
            index = tuple(map(int, re.findall(r"\d+", match[1] or ""))) if array.shape else ()
            cells = grid.counts(array.shape, array.written_grain)
            if len(index) == len(cells) and all(at < count for at, count in zip(index, cells, strict=True)):
                self._add_chunk(array.path, index, key)
            else:
                self._beyond_shape.setdefault(array.path, key)
        else:
            self.side_files[key] = self.file_at(key, self.sizes[key])

    def file_at(self, key: str, size: int) -> SideFile:
        return SideFile(size, functools.partial(self.open_key, key))

    def _add_chunk(self, path: str, index: Index, key: str) -> None:
        """Early OME-Zarr nests its chunks without saying so, and zarr then reads nothing but fill."""
        wanted = join(path, self._key_of[path](index))
        if key == wanted:
            self.chunk_keys[path][index] = key
        elif wanted in self.sizes:
            self.left_out.append(Note(key, f"is a second copy of the chunk {wanted}, which nothing reads"))
        else:
            raise CorruptDataError(
                f"it has the chunk {key} where its metadata expects {wanted}, so that data would read as "
                "fill; correct the array's dimension_separator or chunk_key_encoding"
            )


@contextmanager
def quietly() -> Iterator[None]:
    """zarr warns about each type and codec that its specification lacks. The source chose those."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrUserWarning)
        warnings.filterwarnings("ignore", category=zarr.errors.UnstableSpecificationWarning)
        yield


def _codecs(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for codec in [*(document.get("filters") or ()), document.get("compressor"), *document.get("codecs", ())]:
        if isinstance(codec, dict) and codec.get("name") == "sharding_indexed":
            yield from _codecs(codec["configuration"])
        elif codec:
            yield codec if isinstance(codec, dict) else {"name": codec}


def _first_in_shard(file: IO[bytes], array: zarr.Array, document: dict[str, Any]) -> bytes | None:
    if document["codecs"][0]["configuration"].get("index_location", "end") != "end":
        return None
    count = math.prod(grid.counts(array.shards or (), array.chunks))
    file.seek(-4 - 16 * count, os.SEEK_END)
    offset, length = min(np.frombuffer(file.read(16 * count), "<u8").reshape(-1, 2).tolist())
    if offset == length == 2**64 - 1:  # the mark of an unwritten chunk
        return None
    file.seek(offset)
    return file.read(length)
