"""HDF5 files, which include netCDF-4, NeXus and MATLAB 7.3.

h5py's low-level interface is used throughout: the high-level one hides types, creation order and hard
links, and is too slow for a file of many small datasets.
"""

from __future__ import annotations

import functools
import os
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5p, h5s, h5z

from nextpix.convert import grid, places
from nextpix.convert.content.nodes import Array, Group, Link, NamedType, Node, SideFile, Source, join
from nextpix.convert.formats.hdf5 import HDF5, datatypes, dimensions, hidden
from nextpix.convert.formats.hdf5.datatypes import Type, raw, text
from nextpix.convert.grid import Index, Region, Shape
from nextpix.errors import CorruptDataError

NEXTPIX_FILTER = 52824
_BUILT_IN = {
    h5z.FILTER_DEFLATE,
    h5z.FILTER_SHUFFLE,
    h5z.FILTER_FLETCHER32,
    h5z.FILTER_NBIT,
    h5z.FILTER_SCALEOFFSET,
}
_MOST_KEPT_IN_MEMORY = 1 << 26  # bytes of tiny arrays, read while their datasets are open anyway


class HDF5Source(Source):
    def __init__(self, location: str) -> None:
        super().__init__(location, HDF5)
        self.paths: dict[int, str] = {}  # by address
        self.with_references: set[str] = set()  # objects with an attribute that points to another
        self.with_named_types: set[str] = set()
        self.with_ordered_attributes: set[str] = set()
        self._kept_bytes = 0

    def load(self) -> None:
        handle = (
            self.enter_context(places.open_binary(self.location)) if places.is_url(self.location) else None
        )
        file = self.enter_context(h5py.File(handle or self.location, "r"))
        self.file = file.id
        root = h5g.open(file.id, b"/")
        self.paths[datatypes.address(root)] = ""
        self._add_group("", root)
        self.nodes[""].traits["comment"] = root.get_comment(b".")
        with places.open_binary(self.location) as again:
            self.nodes[""].traits["user block"] = again.read(file.userblock_size)
            whole = SideFile(again.seek(0, os.SEEK_END), functools.partial(places.open_binary, self.location))
        self.stored_records = hidden.stored_records(whole, file.userblock_size)
        for path in self.with_references:
            attrs = self.nodes[path].attrs
            attrs |= {name: datatypes.by_path(value, file.id, self.paths) for name, value in attrs.items()}
        for path in self.with_named_types:
            traits = self.nodes[path].traits
            if "named type" in traits:
                traits["named type"] = self.paths.get(traits["named type"])
        dimensions.name_dimensions(self)

    def open(self, path: str) -> Any:
        node = self.nodes[path]
        if isinstance(node, Array) and node.codec == "external":
            access = h5p.create(h5p.DATASET_ACCESS)
            access.set_efile_prefix(os.fsencode(os.path.dirname(os.path.abspath(self.location))))
            return h5d.open(self.file, raw(path), access)
        return h5o.open(self.file, raw("/" + path))

    def _add_group(self, path: str, group: h5g.GroupID) -> None:
        creation = group.get_create_plist()
        tracked = creation.get_link_creation_order()
        links: list[tuple[bytes, int, int]] = []
        order = h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME
        group.links.iterate(
            lambda name, link: links.append((name, link.type, link.u)), info=True, idx_type=order
        )
        self._add(Group(path, traits={"keeps its order": bool(tracked)}), group, creation)
        for name, kind, address in links:
            child = join(path, text(name))
            if kind == h5l.TYPE_SOFT:
                self.add(Link(child, to=text(group.links.get_val(name))))
            elif kind == h5l.TYPE_EXTERNAL:
                file, to = group.links.get_val(name)
                self.add(Link(child, kind="external", to=text(to), file=text(file)))
            elif kind != h5l.TYPE_HARD:
                raise CorruptDataError(f"{child} is a user-defined link, which only its own program can copy")
            elif address in self.paths:
                self.add(Link(child, kind="hard", to=self.paths[address]))
            else:
                self.paths[address] = child
                member = _open_member(group, name)
                if isinstance(member, h5g.GroupID):
                    self._add_group(child, member)
                elif isinstance(member, h5d.DatasetID):
                    creation = member.get_create_plist()
                    self._add(self._array(child, member, creation), member, creation)
                else:
                    self._add(
                        NamedType(child, traits={"type": Type.of(member)}), member, member.get_create_plist()
                    )
                self.nodes[child].traits["comment"] = group.get_comment(name)  # h5o's gives garbage for none

    def _add(self, node: Node, identifier: Any, creation: Any) -> None:
        types = node.traits["attribute types"] = {}
        names: list[bytes] = []
        tracked = creation.get_attr_creation_order()
        h5a.iterate(identifier, names.append, index_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
        if tracked:
            self.with_ordered_attributes.add(node.path)
        for name in names:
            attribute = h5a.open(identifier, name)
            stored = attribute.get_type()
            types[text(name)] = kind = Type.of(stored)
            node.attrs[text(name)] = datatypes.read_attribute(attribute, kind)
            if kind.has_references:
                self.with_references.add(node.path)
            if stored.committed():
                self.with_named_types.add(node.path)
        self.add(node)

    def _array(self, path: str, dataset: h5d.DatasetID, creation: h5p.PropDCID) -> Array:
        stored, space = dataset.get_type(), dataset.get_space()
        kind, shape, layout = Type.of(stored), space.shape, creation.get_layout()
        size = dataset.get_storage_size()
        array = Array(
            path,
            traits={"type": kind, "empty": shape is None},
            shape=(0,) if shape is None else shape,
            dtype=kind.dtype,
            ordinary=kind.ordinary and shape is not None,
            portable=not kind.has_references,
            reader=lambda region: self._read(array, region),
            measure=lambda: size,
        )
        if stored.committed():
            array.traits["named type"] = datatypes.address(stored)
            array.portable = False
            self.with_named_types.add(path)
        if kind.dtype.kind in "biufc":
            array.fill = kind.zero
            if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
                creation.get_fill_value(fill := np.zeros(1, kind.dtype))
                array.fill = fill[0]
        elif kind.dtype.hasobject and creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            array.portable = False  # HDF5's copy would leave this fill value pointing into the old file
        if layout == h5d.CHUNKED:
            self._describe_chunks(array, space, creation)
        elif layout == h5d.VIRTUAL:
            array.virtual, array.codec = True, "virtual"
            array.traits["mapping"] = [_mapping(creation, k) for k in range(creation.get_virtual_count())]
        elif creation.get_external_count():
            array.portable, array.codec, array.measure = False, "external", None
        elif not size and array.nbytes:
            array.list_chunks = set
        if array.tiny and array.portable and not array.virtual and self._kept_bytes < _MOST_KEPT_IN_MEMORY:
            self._keep_in_memory(array, dataset, kind)
        return array

    def _describe_chunks(self, array: Array, space: h5s.SpaceID, creation: h5p.PropDCID) -> None:
        array.chunks = creation.get_chunk()
        limits = space.get_simple_extent_dims(True)
        if limits != array.shape:
            array.maxshape = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)
        array.list_chunks = functools.cache(lambda: self._written(array))
        filters = [creation.get_filter(k) for k in range(creation.get_nfilters())]
        codes = {code for code, *_ in filters}
        array.codec = "+".join(_filter_name(code, name) for code, _, _, name in filters) or "none"
        array.portable &= codes <= _BUILT_IN
        if NEXTPIX_FILTER in codes:
            from nextpix.hdf5 import storage  # which also registers the filter

            array.read_settings = lambda: storage.settings_of(h5py.Dataset(self.open(array.path)))
            array.first_chunk = lambda: self._first_chunk(array)
            if len(filters) == 1:
                array.reader = functools.partial(self._decode, array, filters[0][2])
        if codes - _BUILT_IN - {NEXTPIX_FILTER}:
            import hdf5plugin  # noqa: F401  (registers Blosc, bitshuffle, LZ4, Zstandard and others)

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
        if values.size:
            dataset = self.open(array.path)
            dataset.read(*spaces(dataset, region), values, mtype=kind.memory)
        return datatypes.by_path(values, self.file, self.paths) if kind.has_references else values

    def _decode(self, array: Array, words: tuple[int, ...], region: Region) -> np.ndarray:
        """What HDF5 would do with the nextpix filter, but for several chunks at a time."""
        from nextpix.hdf5 import filter
        from nextpix.runtime.threads import parallel_map, thread_count

        cells = list(grid.overlapping(region, array.grain))
        if len(cells) < 2 or thread_count() < 2 or not array.ordinary or array.list_chunks() is not None:
            return self._read(array, region)
        dataset, values = self.open(array.path), np.empty(grid.extent(region), array.dtype)

        def model(name: str) -> bytes | None:
            return array.attrs[name].tobytes() if name in array.attrs else None

        def decode(index: Index) -> None:
            cell = grid.region_of(index, array.grain, array.shape)
            skipped, blob = dataset.read_direct_chunk(tuple(part.start for part in cell))
            samples = np.frombuffer(blob if skipped else filter.decode(words, blob, model), array.dtype)
            shared = grid.intersection(cell, region)
            values[grid.within(shared, region)] = samples.reshape(array.grain)[grid.within(shared, cell)]

        parallel_map(decode, cells)
        return values

    def _first_chunk(self, array: Array) -> bytes | None:
        stored = array.list_chunks()
        if stored == set() or not array.nbytes:
            return None
        corner = np.multiply(min(stored) if stored else 0, array.grain).tolist()
        skipped, blob = self.open(array.path).read_direct_chunk(tuple(corner))
        return None if skipped else blob[:-4] if array.codec.endswith("fletcher32") else blob

    def _written(self, array: Array) -> set[Index] | None:
        dataset, chunks = self.open(array.path), array.grain
        count = dataset.get_num_chunks()
        if count == grid.count(array.shape, chunks):
            return None
        found: list[Index] = []
        if array.maxshape and array.maxshape[0] is not None and array.maxshape.count(None) == 1:
            # With this kind of index HDF5 lists chunks at the wrong places, so ask for each.
            corners = (tuple(np.multiply(at, chunks).tolist()) for at in grid.indices(array.shape, chunks))
            found = [corner for corner in corners if _is_stored(dataset, corner)]
        else:
            dataset.chunk_iter(lambda chunk: found.append(chunk.chunk_offset))
        cells = {grid.parent(corner, (1,) * len(chunks), chunks) for corner in found}
        return cells if len(cells) == count else None


def _open_member(group: h5g.GroupID, name: bytes) -> Any:
    try:
        return h5d.open(group, name)  # quicker than h5o's, and most members are datasets
    except KeyError:
        return h5o.open(group, name)


def spaces(dataset: h5d.DatasetID, region: Region) -> tuple[h5s.SpaceID, h5s.SpaceID]:
    """The memory and file selections for reading or writing a region."""
    if not region:
        return h5s.ALL, h5s.ALL
    in_file = dataset.get_space()
    in_file.select_hyperslab(tuple(part.start for part in region), grid.extent(region))
    return h5s.create_simple(grid.extent(region)), in_file


def _blank(array: Array, shape: Shape) -> np.ndarray:
    """A dataset may be set never to fill, and HDF5 then leaves its unwritten parts as it finds them."""
    values = np.zeros(shape, array.dtype)
    if array.fill is not None and array.fill is not array.traits["type"].zero:
        values[...] = array.fill
    return values


def _is_stored(dataset: h5d.DatasetID, corner: Index) -> bool:
    try:
        dataset.read_direct_chunk(corner)
    except (RuntimeError, OSError):
        return False
    return True


def _mapping(creation: h5p.PropDCID, number: int) -> tuple[Any, ...]:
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
