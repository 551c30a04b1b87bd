"""Making HDF5 objects: exactly like those of an HDF5 source, or from a description."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5o, h5p, h5s, h5t, h5z

from nextpix import grid
from nextpix.convert.content.nodes import Array, Link, Node
from nextpix.convert.content.view import View
from nextpix.convert.formats.hdf5 import datatypes
from nextpix.convert.formats.hdf5.datatypes import Type, raw
from nextpix.convert.formats.hdf5.source import HDF5Source
from nextpix.format.models import Model, to_onnx
from nextpix.grid import Shape
from nextpix.stores.loss import LOSS_ATTRIBUTE

_ORDERED = h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED


class Objects:
    def __init__(self, view: View) -> None:
        self.view = view
        self.source = view.source if isinstance(view.source, HDF5Source) else None
        self.is_classic = "_nc3_strict" in view.nodes[""].attrs
        self.file: h5py.h5f.FileID
        self._utf8 = h5p.create(h5p.LINK_CREATE)
        self._utf8.set_char_encoding(h5t.CSET_UTF8)
        self._types: dict[int, h5t.TypeID] = {}  # named types, by their address in the source
        self._without_attributes = h5p.create(h5p.OBJECT_COPY)
        self._without_attributes.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)

    def group_properties(self, path: str, properties: Any) -> Any:
        """Sets the order of members and attributes. netCDF can only add to a file that records them."""
        properties.set_obj_track_times(False)
        old = self.source.open(path).get_create_plist() if self.source else None
        properties.set_link_creation_order(_ORDERED if old is None else old.get_link_creation_order())
        properties.set_attr_creation_order(_ORDERED if old is None else old.get_attr_creation_order())
        return properties

    def _naming(self, path: str) -> Any:
        return None if path.isascii() else self._utf8

    def make_group(self, path: str) -> None:
        h5g.create(
            self.file,
            raw(path),
            self._naming(path),
            self.group_properties(path, h5p.create(h5p.GROUP_CREATE)),
        )

    def make_link(self, link: Link) -> None:
        links, name, naming = self.file.links, raw(link.path), self._naming(link.path)
        if link.kind == "hard":
            links.create_hard(name, self.file, raw("/" + link.to), lcpl=naming)
        elif link.kind == "soft":
            links.create_soft(name, raw(link.to), lcpl=naming)
        else:
            links.create_external(name, raw(link.file), raw(link.to), lcpl=naming)

    def copy_stored(self, node: Node) -> bool:
        """Copy a dataset's stored bytes, and return whether its attributes came along."""
        source, path = self.source, node.path
        assert source is not None
        # HDF5's own copy breaks references and named types, and can crash on many ordered attributes.
        is_simple = path not in source.with_references and path not in source.with_named_types
        is_simple &= path not in source.with_ordered_attributes or not node.attrs
        is_simple &= node is source.nodes[path]
        options = None if is_simple else self._without_attributes
        h5o.copy(source.file, raw(path), self.file, raw(path), options, self._naming(path))
        return is_simple

    def name_type(self, path: str) -> None:
        assert self.source is not None
        h5o.link(self._own(self.source.open(path)), self.file, raw(path), self._naming(path))

    def drop_temporary_names(self) -> None:
        for address in self._types:
            self.file.unlink(_temporary_name(address))
        self._types.clear()

    def _own(self, stored: h5t.TypeID) -> h5t.TypeID:
        """The type to use in the new file. A named one may be needed before its turn comes."""
        if not stored.committed():
            return stored
        address = datatypes.address(stored)
        if address not in self._types:
            self._types[address] = stored.copy()
            self._types[address].commit(self.file, _temporary_name(address))
        return self._types[address]

    def creation_list(self, array: Array, chunks: Shape | None, with_filters: bool = False) -> h5p.PropDCID:
        """Like the source's, with these chunks if any are given."""
        creation = h5p.create(h5p.DATASET_CREATE)
        if self.source is not None and array.codec != "external":
            creation = self.source.open(array.path).get_create_plist()
            if creation.get_nfilters() and not with_filters:
                creation.remove_filter(h5z.FILTER_ALL)
        else:
            creation.set_attr_creation_order(_ORDERED)
            if array.fill is not None and any(array.fill.tobytes()):
                creation.set_fill_value(np.array(array.fill))
        if chunks is not None:
            creation.set_chunk(chunks)
        if creation.get_layout() == h5d.CHUNKED:
            creation.set_alloc_time(h5d.ALLOC_TIME_INCR)  # or HDF5 would first code every chunk of fill
        creation.set_obj_track_times(False)
        return creation

    def make_dataset(self, array: Array, creation: h5p.PropDCID) -> h5d.DatasetID:
        if self.source is None:
            limits = tuple(h5s.UNLIMITED if n is None else n for n in array.maxshape or array.shape)
            stored, space = h5t.py_create(array.dtype, logical=True), h5s.create_simple(array.shape, limits)
        else:
            old = self.source.open(array.path)
            stored, space = self._own(old.get_type()), old.get_space()
        is_sparse = creation.get_layout() == h5d.CHUNKED and _is_sparse(array, creation.get_chunk())
        with _with_a_tree_for_chunks(self.file) if is_sparse else contextlib.nullcontext():
            return h5d.create(self.file, raw(array.path), stored, space, creation, self._naming(array.path))

    def make_virtual(self, array: Array, model: Model) -> None:
        """The filter finds a user's model only on open datasets, and a virtual one's sources are not open."""
        from nextpix.hdf5.filter import model_attribute

        creation = self.creation_list(array, None)
        creation.set_attr_creation_order(_ORDERED)  # which lifts the limit on an attribute's size
        dataset = h5py.HLObject(self.make_dataset(array, creation))
        h5py.AttributeManager(dataset)[model_attribute(model.sha256)] = np.frombuffer(
            to_onnx(model), np.uint8
        )

    def write_attributes(self, node: Node) -> None:
        original = self.source.nodes[node.path] if self.source else Node("")
        if not node.attrs and not original.traits.get("comment"):
            return
        new = h5o.open(self.file, raw("/" + node.path))
        old = self.source.open(node.path) if self.source else None
        for name, value in node.attrs.items():
            kind: Type | None = original.traits.get("attribute types", {}).get(name)
            if kind is not None and (kind.has_references or value is original.attrs[name]):
                self._copy_attribute(h5a.open(old, raw(name)), new, name, kind, value)
            else:
                # netCDF's classic model has only characters, and ncdump stops at a string.
                as_characters = name == LOSS_ATTRIBUTE and isinstance(value, str) and self.is_classic
                h5py.AttributeManager(h5py.HLObject(new))[name] = np.bytes_(value) if as_characters else value
        if comment := original.traits.get("comment"):
            h5o.set_comment(new, comment)

    def _copy_attribute(self, old: h5a.AttrID, owner: Any, name: str, kind: Type, value: Any) -> None:
        stored, space = old.get_type(), old.get_space()
        if kind.has_references and space.shape and len(value) != space.shape[0]:
            space = h5s.create_simple(value.shape)
        new = h5a.create(owner, raw(name), self._own(stored), space)
        if space.shape is None or not space.get_simple_extent_npoints():
            return
        if kind.has_references:
            values = np.empty(space.shape, kind.dtype)
            values[... if space.shape else ()] = datatypes.by_address(value, self.file)
            new.write(values, mtype=kind.memory)
        else:  # unconverted, so that padding, odd types and invalid text stay as they are
            content = np.zeros(space.shape, f"V{stored.get_size()}")
            old.read(content, mtype=stored)
            new.write(content, mtype=stored)


def _is_sparse(array: Array, chunks: Shape) -> bool:
    """Whether a table of every chunk that it could have is larger than a tree of those that it has."""
    largest = tuple(
        limit or length for limit, length in zip(array.maxshape or array.shape, array.shape, strict=True)
    )
    possible = grid.count(largest, chunks)
    if possible <= 256:
        return False
    written = array.written(chunks)
    return possible > 256 + 4 * (grid.count(array.shape, chunks) if written is None else len(written))


@contextlib.contextmanager
def _with_a_tree_for_chunks(file: h5f.FileID) -> Iterator[None]:
    """A new dataset gets such a tree only in the format of HDF5 1.8."""
    from nextpix.hdf5 import h5py_private
    from nextpix.hdf5.library import checked, hdf5

    low, high = file.get_access_plist().get_libver_bounds()
    with h5py_private.lock:
        checked(hdf5.H5Fset_libver_bounds(file.id, h5f.LIBVER_V18, high))
        try:
            yield
        finally:
            checked(hdf5.H5Fset_libver_bounds(file.id, low, high))


def _temporary_name(address: int) -> bytes:
    return b"nextpix type %d" % address
