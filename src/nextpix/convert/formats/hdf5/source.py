"""HDF5 files, which include netCDF-4, NeXus and MATLAB 7.3.

h5py's low-level interface is used throughout: the high-level one hides types, creation order and hard
links, and is too slow for a file of many small datasets.
"""

from __future__ import annotations

import functools
import math
import os
from typing import Any

import h5py
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5p

from nextpix.convert import places
from nextpix.convert.content.nodes import (
    Array,
    Group,
    Link,
    NamedType,
    Node,
    Note,
    SideFile,
    Source,
    join,
    reading,
    show,
)
from nextpix.convert.formats.hdf5 import HDF5, BeingWrittenError, datatypes, dimensions, extent, hidden
from nextpix.convert.formats.hdf5.datasets import Datasets
from nextpix.convert.formats.hdf5.datatypes import Type, raw, text
from nextpix.convert.formats.hdf5.remote_file import RemoteFile
from nextpix.errors import NextpixError

_MOST_HEAP_TO_COPY = 1 << 26  # HDF5's own copy may hold all of a dataset's sequences in memory


class HDF5Source(Source):
    def __init__(self, location: str) -> None:
        super().__init__(location, HDF5)
        self.paths: dict[int, str] = {}  # by address
        self.with_references: set[str] = set()  # objects with an attribute that points to another
        self.with_named_types: set[str] = set()
        self.with_ordered_attributes: set[str] = set()
        self.datasets = Datasets(self)

    def load(self) -> None:
        is_remote = places.is_url(self.location) or places.is_object(self.location)
        handle = self.enter_context(RemoteFile(self.location)) if is_remote else None
        try:
            file = self.enter_context(h5py.File(handle or self.location, "r"))
        except OSError as error:
            if not isinstance(error, BlockingIOError) and "already open for write" not in str(error):
                raise
            raise BeingWrittenError(
                f"a program has {self.location} open for writing, or crashed while it had; "
                "in that case h5clear -s mends it"
            ) from error
        self.file = file.id
        root = h5g.open(file.id, b"/")
        self.paths[datatypes.address(root)] = ""
        self._add_group("", root)
        self.nodes[""].traits["comment"] = root.get_comment(b".")
        self._look_around(file.userblock_size)
        for path in self.with_references:
            attrs = self.nodes[path].attrs
            attrs |= {name: datatypes.by_path(value, file.id, self.paths) for name, value in attrs.items()}
        for path in self.with_named_types:
            traits = self.nodes[path].traits
            if "named type" in traits:
                traits["named type"] = self.paths.get(traits["named type"])
        dimensions.name_dimensions(self)

    def _look_around(self, base: int) -> None:
        """At the bytes that HDF5 does not show: those before and after its own, and our record."""
        with places.open_binary(self.location) as file:
            end = extent(file, base)[1]
            whole = SideFile(file.seek(0, os.SEEK_END), functools.partial(places.open_binary, self.location))
        if base:
            self.nodes[""].traits["user block"] = whole.part(0, base)
        self.stored_records = hidden.stored_records(whole, base)
        if whole.size > end and any(part.strip(b"\0") for part in whole.part(end, whole.size - end).parts()):
            self.left_out.append(Note("", f"has {whole.size - end} bytes past the end of its HDF5 data"))
        # Strings and sequences lie in a heap that HDF5 does not measure, so any of the rest may be theirs.
        rest = max(end - sum(array.stored_bytes for array in self.arrays if array.measure), 0)
        for array in self.arrays:
            if array.dtype.hasobject and array.nbytes and not array.virtual:
                array.heap_bytes = rest // math.prod(array.shape)
                array.portable &= rest < _MOST_HEAP_TO_COPY

    def open(self, path: str) -> Any:
        node = self.nodes[path]
        if isinstance(node, Array) and node.codec == "external":
            if places.is_object(self.location):
                raise NextpixError(
                    f"{path} keeps its samples in another file, which HDF5 reads only on a disk"
                )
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
                raise NextpixError(f"{child} is a user-defined link, which only its own program can copy")
            elif address in self.paths:
                self.add(Link(child, kind="hard", to=self.paths[address]))
            else:
                self.paths[address] = child
                self._add_member(child, group, name)
                self.nodes[child].traits["comment"] = group.get_comment(name)  # h5o's gives garbage for none

    def _add_member(self, path: str, group: h5g.GroupID, name: bytes) -> None:
        with reading(path):
            member = _open_member(group, name)
            creation = member.get_create_plist()
            if isinstance(member, h5d.DatasetID):
                node: Node = self.datasets.describe(path, member, creation)
            elif not isinstance(member, h5g.GroupID):
                node = NamedType(path, traits={"type": Type.of(member)})
        if isinstance(member, h5g.GroupID):
            self._add_group(path, member)
        else:
            self._add(node, member, creation)

    def _add(self, node: Node, identifier: Any, creation: Any) -> None:
        types = node.traits["attribute types"] = {}
        names: list[bytes] = []
        tracked = creation.get_attr_creation_order()
        h5a.iterate(identifier, names.append, index_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
        if tracked:
            self.with_ordered_attributes.add(node.path)
        for name in names:
            with reading(f"the attribute {text(name)} of {show(node.path)}"):
                attribute = h5a.open(identifier, name)
                stored = attribute.get_type()
                types[text(name)] = kind = Type.of(stored)
                node.attrs[text(name)] = datatypes.read_attribute(attribute, kind)
            if kind.has_references:
                self.with_references.add(node.path)
            if stored.committed():
                self.with_named_types.add(node.path)
        self.add(node)


def _open_member(group: h5g.GroupID, name: bytes) -> Any:
    try:
        return h5d.open(group, name)  # quicker than h5o's, and most members are datasets
    except KeyError:
        return h5o.open(group, name)
