"""Describing and reading the datasets of an HDF5 source."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from nextpix import grid
from nextpix.convert.content.nodes import Array, Note, reading
from nextpix.convert.formats.hdf5 import datatypes
from nextpix.convert.formats.hdf5.datatypes import Type, text
from nextpix.errors import NextpixError
from nextpix.grid import Index, Region, Shape

if TYPE_CHECKING:
    from nextpix.convert.formats.hdf5.source import HDF5Source

NEXTPIX_FILTER = 52824
_BUILT_IN = {
    h5z.FILTER_DEFLATE,
    h5z.FILTER_SHUFFLE,
    h5z.FILTER_FLETCHER32,
    h5z.FILTER_NBIT,
    h5z.FILTER_SCALEOFFSET,
}
_MOST_KEPT_IN_MEMORY = 1 << 25  # bytes of tiny arrays, read while their datasets are open anyway


class Datasets:
    def __init__(self, source: HDF5Source) -> None:
        self._source = source
        self._kept_bytes = 0
        self._missing_filters: dict[str, str] = {}  # by path

    def describe(self, path: str, dataset: h5d.DatasetID, creation: h5p.PropDCID) -> Array:
        stored, space = dataset.get_type(), dataset.get_space()
        kind, shape, layout = Type.of(stored), space.shape, creation.get_layout()
        size = dataset.get_storage_size()
        array = Array(
            path,
            traits={"type": kind, "empty": shape is None},
            shape=(0,) if shape is None else shape,
            dtype=kind.dtype,
            ordinary=kind.ordinary and shape is not None,
            holds_flags=stored.get_class() == h5t.BITFIELD,
            portable=not kind.has_references,
            reader=lambda region: self._read(array, region),
            measure=lambda: size,
        )
        if stored.committed():
            array.traits["named type"] = datatypes.address(stored)
            array.portable = False
            self._source.with_named_types.add(path)
        if kind.dtype.kind in "biufc":
            array.fill = kind.zero
            if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
                creation.get_fill_value(fill := np.zeros(1, kind.dtype))
                array.fill = fill[0]
        elif kind.dtype.hasobject and creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            array.portable = False  # HDF5's copy would leave this fill value pointing into the old file
        if layout == h5d.CHUNKED:
            self._describe_chunks(array, dataset, space)
            self._describe_filters(array, creation)
        elif layout == h5d.VIRTUAL:
            array.virtual, array.codec = True, "virtual"
            array.traits["mapping"] = [_mapping(creation, k) for k in range(creation.get_virtual_count())]
        elif creation.get_external_count():
            array.portable, array.codec, array.measure = False, "external", None
            self._add_raw_files(creation)
        elif not size and array.nbytes:
            array.list_chunks = set
        if array.tiny and array.portable and not array.virtual and self._kept_bytes < _MOST_KEPT_IN_MEMORY:
            self._keep_in_memory(array, dataset, kind)
        return array

    def _add_raw_files(self, creation: h5p.PropDCID) -> None:
        """One that is missing fails when it is read, by its dataset's name."""
        folder = os.path.dirname(os.path.abspath(self._source.location))
        for number in range(creation.get_external_count()):
            path = os.path.join(folder, os.fsdecode(creation.get_external(number)[0]))
            if os.path.isfile(path) and path not in self._source.companions:
                self._source.companions.append(path)

    def _describe_chunks(self, array: Array, dataset: h5d.DatasetID, space: h5s.SpaceID) -> None:
        array.chunks = dataset.get_create_plist().get_chunk()
        limits = space.get_simple_extent_dims(True)
        if limits != array.shape:
            array.maxshape = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)
        array.list_chunks = functools.cache(lambda: self._written(array))
        if array.maxshape and dataset.get_num_chunks() > grid.count(array.shape, array.grain):
            self._source.left_out.append(Note(array.path, "has chunks beyond its shape, which nothing reads"))

    def _describe_filters(self, array: Array, creation: h5p.PropDCID) -> None:
        filters = [creation.get_filter(k) for k in range(creation.get_nfilters())]
        codes = {code for code, *_ in filters}
        array.codec = "+".join(_filter_name(code, name) for code, _, _, name in filters) or "none"
        array.portable &= codes <= _BUILT_IN
        if NEXTPIX_FILTER in codes:
            from nextpix.hdf5 import storage  # which also registers the filter

            array.read_settings = lambda: storage.settings_of(h5py.Dataset(self._source.open(array.path)))
            array.first_chunk = lambda: self._first_chunk(array)
            if len(filters) == 1 and array.traits["type"].is_stored_as_read:
                array.reader = functools.partial(self._decode, array, filters[0][2])
        if codes - _BUILT_IN - {NEXTPIX_FILTER}:
            import hdf5plugin  # noqa: F401  (registers Blosc, bitshuffle, LZ4, Zstandard and others)

            for code, _, _, name in filters:
                if not h5z.filter_avail(code):
                    self._missing_filters[array.path] = f"{code} ({text(name)})" if name else str(code)

    def _keep_in_memory(self, array: Array, dataset: h5d.DatasetID, kind: Type) -> None:
        if kind.dtype.hasobject:
            return
        values = _blank(array, array.shape)
        try:
            if values.size:
                dataset.read(h5s.ALL, h5s.ALL, values, mtype=kind.memory)
        except OSError:
            return  # a later read fails again, and names the array
        array.reader = functools.partial(grid.cut, values)
        self._kept_bytes += values.nbytes

    def _read(self, array: Array, region: Region) -> np.ndarray:
        kind: Type = array.traits["type"]
        values = _blank(array, grid.extent(region))
        self._read_into(values, array, region, kind.memory)
        if kind.has_references:
            return datatypes.by_path(values, self._source.file, self._source.paths)
        return values

    def copy_as_stored(self, array: Array, region: Region, new: h5d.DatasetID) -> None:
        """Unconverted, so that padding, odd types and null strings stay as they are."""
        kind: Type = array.traits["type"]
        values = np.zeros(grid.extent(region), f"V{kind.stored.get_size()}")
        if not kind.dtype.hasobject:
            with reading(f"array {array.path}"):
                self._read_into(values, array, region, kind.stored)
            new.write(*spaces(new, region), values, mtype=kind.stored)
        elif not _copy_sequences(self._source.open(array.path), new, region, values, kind.stored):
            array.read(region)  # if the source is at fault, h5py says why
            raise NextpixError(f"HDF5 refuses to store {array.path}")

    def _read_into(self, values: np.ndarray, array: Array, region: Region, memory: h5t.TypeID) -> None:
        if not values.size:
            return
        dataset = self._source.open(array.path)
        try:
            dataset.read(*spaces(dataset, region), values, mtype=memory)
        except OSError as error:
            if array.path not in self._missing_filters:
                raise
            raise NextpixError(
                f"cannot read array {array.path}: it needs the HDF5 filter "
                f"{self._missing_filters[array.path]}; set HDF5_PLUGIN_PATH to the folder of that plugin"
            ) from error

    def _decode(self, array: Array, words: tuple[int, ...], region: Region) -> np.ndarray:
        """What HDF5 would do with the nextpix filter, but outside its lock, and so on several threads."""
        from nextpix.hdf5 import filter
        from nextpix.runtime.threads import parallel_map, thread_count

        cells = list(grid.overlapping(region, array.grain))
        stored = array.list_chunks() if thread_count() > 1 and array.ordinary else set()
        if stored is not None and not stored.issuperset(cells):
            return self._read(array, region)
        dataset = self._source.open(array.path)

        def model(name: str) -> bytes | None:
            return array.attrs[name].tobytes() if name in array.attrs else None

        def decode(index: Index) -> np.ndarray:
            skipped, blob = dataset.read_direct_chunk(corner(index, array.grain))
            content = bytearray(blob) if skipped else filter.decode(words, blob, model)
            return np.frombuffer(content, array.dtype).reshape(array.grain)

        def put(index: Index) -> None:
            cell = grid.region_of(index, array.grain, array.shape)
            shared = grid.intersection(cell, region)
            values[grid.within(shared, region)] = decode(index)[grid.within(shared, cell)]

        if len(cells) == 1 and grid.extent(region) == array.grain:
            return decode(cells[0])
        values = np.empty(grid.extent(region), array.dtype)
        parallel_map(put, cells)
        return values

    def _first_chunk(self, array: Array) -> bytes | None:
        stored = array.list_chunks()
        if stored == set() or not array.nbytes:
            return None
        first = min(stored) if stored else (0,) * len(array.shape)
        with reading(f"array {array.path}"):
            skipped, blob = self._source.open(array.path).read_direct_chunk(corner(first, array.grain))
        return None if skipped else blob[:-4] if array.codec.endswith("fletcher32") else blob

    def _written(self, array: Array) -> set[Index] | None:
        dataset, chunks = self._source.open(array.path), array.grain
        with reading(f"array {array.path}"):
            count = dataset.get_num_chunks()
            if count >= grid.count(array.shape, chunks):
                return None
            found: list[Index] = []
            dataset.chunk_iter(lambda chunk: found.append(chunk.chunk_offset))
        # Where the one unlimited axis is not the first, HDF5 can list chunks at the wrong places.
        is_doubtful = array.maxshape and array.maxshape[0] is not None and array.maxshape.count(None) == 1
        if is_doubtful and sum(_is_stored(dataset, at) for at in set(found)) != count:
            corners = (corner(index, chunks) for index in grid.indices(array.shape, chunks))
            found = [at for at in corners if _is_stored(dataset, at)]
        cells = {grid.parent(at, (1,) * len(chunks), chunks) for at in found}
        return cells if len(cells) == count else None


def corner(index: Index, chunks: Shape) -> Index:
    """HDF5 names a chunk by its first sample."""
    return tuple(at * length for at, length in zip(index, chunks, strict=True))


def spaces(dataset: h5d.DatasetID, region: Region) -> tuple[h5s.SpaceID, h5s.SpaceID]:
    """The memory and file selections for reading or writing a region."""
    if not region:
        return h5s.ALL, h5s.ALL
    in_file = dataset.get_space()
    in_file.select_hyperslab(tuple(part.start for part in region), grid.extent(region))
    return h5s.create_simple(grid.extent(region)), in_file


def _copy_sequences(
    old: h5d.DatasetID, new: h5d.DatasetID, region: Region, pointers: np.ndarray, stored: h5t.TypeID
) -> bool:
    """Not through h5py, which never frees the strings and sequences that it does not convert."""
    from nextpix.hdf5 import h5py_private
    from nextpix.hdf5.library import ffi, hdf5

    memory, in_file = spaces(old, region) if region else (old.get_space(),) * 2
    selection, buffer = (stored.id, memory.id, in_file.id, 0), ffi.cast("void *", pointers.ctypes.data)
    with h5py_private.lock:
        if hdf5.H5Dread(old.id, *selection, buffer) < 0:
            return False
        status = hdf5.H5Dwrite(new.id, *selection, buffer)
        hdf5.H5Dvlen_reclaim(stored.id, memory.id, 0, buffer)
    return status >= 0


def _blank(array: Array, shape: Shape) -> np.ndarray:
    """A dataset may be set never to fill, and HDF5 then leaves its unwritten parts as it finds them."""
    values = np.zeros(shape, array.dtype)
    if array.fill is not None and array.fill is not array.traits["type"].zero:
        values[...] = array.fill
    return values


def _is_stored(dataset: h5d.DatasetID, at: Index) -> bool:
    try:
        dataset.read_direct_chunk(at)
    except (RuntimeError, OSError):
        return False
    return True


def _mapping(creation: h5p.PropDCID, number: int) -> tuple[object, ...]:
    """One part of a virtual dataset: its file, its dataset, where it lands and where it comes from."""
    return (
        creation.get_virtual_filename(number),
        creation.get_virtual_dsetname(number),
        datatypes.describe_selection(creation.get_virtual_vspace(number)),
        datatypes.describe_selection(creation.get_virtual_srcspace(number)),
    )


def _filter_name(code: int, name: bytes) -> str:
    known = {h5z.FILTER_DEFLATE: "gzip", NEXTPIX_FILTER: "nextpix"}
    return (
        known.get(code)
        or text(name).partition(";")[0].removeprefix("HDF5 ").split(" ")[0]
        or f"filter {code}"
    )
