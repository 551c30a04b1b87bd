"""An HDF5 file as the zarr store that `convert` would make of it, but with its links followed."""

from __future__ import annotations

import functools
import gc
import json
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import hdf5plugin  # noqa: F401  (a virtual dataset does not say which filters its sources need)
import numpy as np
import zarr
from h5py import h5d, h5p

from nextpix import grid
from nextpix.convert.content.nodes import Array, Link, NamedType, reading
from nextpix.convert.content.translation import translate
from nextpix.convert.formats.hdf5 import datatypes
from nextpix.convert.formats.hdf5.datasets import Datasets
from nextpix.convert.formats.hdf5.source import HDF5Source
from nextpix.convert.formats.zarr import ZARR
from nextpix.convert.formats.zarr.source import quietly
from nextpix.convert.formats.zarr.target import description_of
from nextpix.errors import NextpixError
from nextpix.grid import Index, Shape
from nextpix.serve.branches import Branch, Documents, PlainArray, group_documents
from nextpix.serve.files import MOST_OPEN_FILES, DanglingError, StoredFile, within
from nextpix.serve.hdf5_links import LinkFollower
from nextpix.stores.chunk_shape import choose_chunks


class _CheckedDatasets(Datasets):
    """Even asking for a virtual dataset's shape can open its sources, so those are checked first."""

    def __init__(self, source: HDF5Source, root: str) -> None:
        super().__init__(source)
        self._location = source.location
        self.follower = LinkFollower(root)
        self.refusals: dict[str, Callable[[], NextpixError]] = {}  # a traceback would keep the file open

    def describe(self, path: str, dataset: h5d.DatasetID, creation: h5p.PropDCID) -> Any:
        try:
            with reading(f"array {path}"):
                chunks = self.follower.check(self._location, dataset)
        except NextpixError as error:
            self.refusals[path], chunks = functools.partial(type(error), str(error)), None
            if not isinstance(error, DanglingError) or dataset.dtype.kind not in "biufc":
                return NamedType(path)  # which the mapping leaves out
        array = super().describe(path, dataset, creation)
        if array.virtual and chunks:  # those of its sources, so that each is decoded about once
            padded = ((1,) * len(array.shape) + chunks)[len(chunks) :]
            array.chunks = tuple(max(min(pair), 1) for pair in zip(padded, array.shape, strict=True))
        if path in self.refusals:  # it stays listed, and each chunk says what is missing
            array.reader = lambda _: self.refuse(path)
        array.virtual = False
        return array

    def refuse(self, path: str) -> Any:
        if path in self.refusals:
            raise self.refusals[path]()


class _OpenFile:
    """It is closed once neither the cache nor a request holds it."""

    def __init__(self, root: str, file: StoredFile, zarr_format: int) -> None:
        self.root, self.file, self.zarr_format = root, file, zarr_format
        self.source = source = HDF5Source(file.path)
        weakref.finalize(self, source.close)
        source.datasets = self.datasets = _CheckedDatasets(source, root)
        source.load()
        self.view = translate(source, ZARR, zarr_format)
        self.shown = {origin: path for path, origin in self.view.origins.items()}
        self.members: dict[str, dict[str, str]] = {}  # by group and name, each one's path in the source
        for origin, node in source.nodes.items():
            folder, _, name = origin.rpartition("/")
            is_member = origin in self.shown or origin in self.datasets.refusals or isinstance(node, Link)
            if origin and is_member:
                self.members.setdefault(folder, {})[self.shown.get(origin, name).rpartition("/")[2]] = origin
        self.arrays: dict[str, _DatasetLayout] = {}

    def is_current(self) -> bool:
        """HDF5 would read a source that has since gone as fill."""
        try:
            return all(StoredFile.at(path) == file for path, file in self.datasets.follower.files.items())
        except (NextpixError, OSError):
            return False

    def branch(self, origin: str) -> Branch | None:
        if isinstance(self.source.nodes[origin], Link):
            return self._followed(origin)
        if origin not in self.shown:
            self.datasets.refuse(origin)
            return None
        node = self.view.nodes[self.shown[origin]]
        if not isinstance(node, Array):
            return _HDF5Group(self, origin)
        if origin not in self.arrays:
            self.arrays[origin] = _DatasetLayout(node, self.zarr_format)
        return _HDF5Array(self, origin)

    def _followed(self, origin: str) -> Branch | None:
        with LinkFollower(self.root) as follower:
            path, found = follower.follow(self.file.path, origin)
            other = _opened(self.root, StoredFile.at(within(self.root, path)), self.zarr_format)
            return other.branch(other.source.paths[datatypes.address(found)])


class _HDF5Group(Branch):
    def __init__(self, holder: _OpenFile, origin: str) -> None:
        self.identity, self._holder, self._origin = (holder.file, origin), holder, origin

    def documents(self) -> Documents:
        holder = self._holder
        return group_documents(holder.zarr_format, holder.view.nodes[holder.shown[self._origin]].attrs)

    def names(self) -> Iterable[str]:
        return self._holder.members.get(self._origin, {})

    def member(self, name: str) -> Branch | None:
        origin = self._holder.members.get(self._origin, {}).get(name)
        return None if origin is None else self._holder.branch(origin)


class _DatasetLayout:
    """What is worked out once for each dataset."""

    def __init__(self, array: Array, zarr_format: int) -> None:
        self.array, self.chunks = array, _chunks_for(array)
        options = description_of(array, zarr_format)
        stored: dict[str, Any] = {}
        with quietly():
            self.plain = zarr.create_array(stored, chunks=self.chunks, compressors=None, **options)
        self.documents = {name: json.loads(content.to_bytes()) for name, content in stored.items()}

    @functools.cached_property
    def written(self) -> set[Index] | None:
        return self.array.written(self.chunks)


def _chunks_for(array: Array) -> Shape:
    """netCDF keeps a growing coordinate in chunks of one value, which would each be a request."""
    if array.chunks and (len(array.shape) > 1 or "nextpix" in array.codec):
        return array.chunks
    if array.chunks and array.chunks[0] * array.dtype.itemsize >= 1024:
        return array.chunks
    usual = max((1 << 22) // array.element_bytes, 1)
    return choose_chunks([max(length, 1) for length in array.shape], level="max", usual=min(usual, 1 << 20))


class _HDF5Array(PlainArray):
    def __init__(self, holder: _OpenFile, origin: str) -> None:
        self.identity, self._holder, self._layout = (holder.file, origin), holder, holder.arrays[origin]
        array = self._layout.array
        self.shape, self.chunks, self.dtype = array.shape, self._layout.chunks, array.dtype
        self.fill = b"" if array.dtype == object else array.fill

    def documents(self) -> Documents:
        return self._layout.documents

    def key_of(self, index: Index) -> str:
        return self._layout.plain.metadata.encode_chunk_key(index)

    def values(self, index: Index) -> np.ndarray | None:
        written = self._layout.written
        if written is not None and index not in written:
            return None
        return self._layout.array.read(grid.region_of(index, self.chunks, self.shape))


_lock = threading.Lock()  # several clients' first requests come at once
_open_files: OrderedDict[tuple[str, str, int], _OpenFile] = OrderedDict()


def _opened(root: str, file: StoredFile, zarr_format: int) -> _OpenFile:
    key = root, file.path, zarr_format
    with _lock:
        if key in _open_files and not (_open_files[key].file == file and _open_files[key].is_current()):
            _release(key)  # first, or HDF5 would hand back what it has cached
        if key not in _open_files:
            _open_files[key] = _OpenFile(root, file, zarr_format)
        _open_files.move_to_end(key)
        if len(_open_files) > MOST_OPEN_FILES:
            _release(next(iter(_open_files)))
        return _open_files[key]


def _release(key: tuple[str, str, int]) -> None:
    if weakref.ref(_open_files.pop(key))():  # held by a request, or only by some error's traceback
        gc.collect()


def root_group(root: str, file: StoredFile, zarr_format: int) -> Branch:
    return _HDF5Group(_opened(root, file, zarr_format), "")
