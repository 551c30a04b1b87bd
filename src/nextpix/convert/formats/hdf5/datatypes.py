"""HDF5 types, attribute values and references, as numpy values that do not depend on an open file."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5g, h5r, h5s, h5t

from nextpix.convert.content.nodes import Reference


def text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def raw(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def address(identifier: Any) -> int:
    return h5g.get_objinfo(identifier).objno[0]


@dataclass(frozen=True)
class Type:
    """Two are equal if HDF5 says so, which also covers padding, character set and enum names."""

    stored: h5t.TypeID
    dtype: np.dtype
    memory: h5t.TypeID
    has_references: bool
    ordinary: bool  # numbers that the nextpix filter takes

    @functools.cached_property
    def zero(self) -> Any:
        return np.zeros(1, self.dtype)[0]

    @functools.cached_property
    def is_stored_as_read(self) -> bool:
        return bool(self.stored == self.memory)

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Also those that numpy lacks, enumerations, and tuples such as MATLAB's complex numbers."""
        members = _members(self.stored)
        if self.stored.get_class() in (h5t.ARRAY, h5t.COMPOUND):
            return all(member == members[0] for member in members) and Type.of(members[0]).holds_numbers
        return self.stored.get_class() not in (h5t.STRING, h5t.OPAQUE, h5t.REFERENCE, h5t.VLEN)

    @functools.cached_property
    def has_labels(self) -> bool:
        """Whether it holds a writer's own words: an enumeration's names, or an opaque type's tag."""
        if self.stored.get_class() == h5t.OPAQUE:
            return self.stored.get_tag() != b"" and self.dtype.kind == "V"
        is_enumeration = self.stored.get_class() == h5t.ENUM and self.dtype.kind != "b"
        return is_enumeration or any(Type.of(member).has_labels for member in _members(self.stored))

    @functools.cached_property
    def has_long_doubles(self) -> bool:
        """Which numpy reads on some systems, and not on others."""
        is_long = self.stored.get_class() == h5t.FLOAT and self.stored.get_size() > 8
        return is_long or any(Type.of(member).has_long_doubles for member in _members(self.stored))

    @staticmethod
    def of(stored: h5t.TypeID) -> Type:
        key = stored.encode()
        if (known := _types.get(key)) is None:
            if len(_types) > _MOST_TYPES:
                _types.clear()
            known = _types[key] = _describe(stored.copy())
        return known


_types: dict[bytes, Type] = {}  # a file has few types, and describing one is slow
_MOST_TYPES = 4096


def _describe(stored: h5t.TypeID) -> Type:
    has_references = bool(stored.detect_class(h5t.REFERENCE))
    if _has_regions_in_a_sequence(stored):
        raise ValueError("it holds lists of region references, which h5py cannot read")
    try:
        dtype = stored.dtype
    except (TypeError, ValueError):  # such as a 128-bit integer, which is then kept as its bytes
        if has_references or stored.detect_class(h5t.VLEN):
            raise
        return Type(stored, np.dtype(f"V{stored.get_size()}"), stored, False, False)
    memory, is_whole = h5t.py_create(dtype), dtype.itemsize == stored.get_size()
    if is_whole and not dtype.hasobject and _is_only_bits(stored):
        memory = stored
    return Type(
        stored, dtype, memory, has_references, is_whole and not dtype.metadata and not dtype.hasobject
    )


def _members(stored: h5t.TypeID) -> list[h5t.TypeID]:
    if stored.get_class() == h5t.COMPOUND:
        return [stored.get_member_type(k) for k in range(stored.get_nmembers())]
    return [stored.get_super()] if stored.get_class() in (h5t.ARRAY, h5t.VLEN) else []


def _is_only_bits(stored: h5t.TypeID) -> bool:
    """HDF5 converts a tagged opaque type to no other, nor a bit field to an integer."""
    return stored.get_class() in (h5t.OPAQUE, h5t.BITFIELD) or any(map(_is_only_bits, _members(stored)))


def _has_regions_in_a_sequence(stored: h5t.TypeID, inside: bool = False) -> bool:
    """h5py overruns its buffer on these, and the process dies."""
    if inside and stored.get_class() == h5t.REFERENCE:
        return stored != h5t.STD_REF_OBJ
    inside |= stored.get_class() == h5t.VLEN
    return any(_has_regions_in_a_sequence(member, inside) for member in _members(stored))


def with_true_byte_order(value: Any) -> Any:
    """h5py leaves the bytes of a big-endian sequence as they are stored, but labels them as native."""
    if not isinstance(value, (np.ndarray, np.void)) or not value.dtype.hasobject:
        return value
    copy, element = np.array(value), h5py.check_vlen_dtype(value.dtype)
    for name in copy.dtype.names or ():
        copy[name] = with_true_byte_order(copy[name])
    for index in np.ndindex(copy.shape) if isinstance(element, np.dtype) else ():
        copy[index] = as_sequence_of(element, copy[index])
    return copy if isinstance(value, np.ndarray) else copy[()]


def as_sequence_of(element: np.dtype, sequence: Any) -> Any:
    is_swapped = element.byteorder == ">" and isinstance(sequence, np.ndarray)
    return sequence.view(element) if is_swapped else with_true_byte_order(sequence)


def read_attribute(attribute: h5a.AttrID, kind: Type) -> Any:
    """As h5py gives it."""
    shape = attribute.shape
    if shape is None:
        return h5py.Empty(kind.dtype)
    value = np.zeros(shape, kind.dtype)
    if value.size:
        attribute.read(value, mtype=kind.memory)
    if not value.ndim and isinstance(item := value[()], bytes) and kind.dtype.hasobject:
        return text(item)
    if value.dtype == object:
        value = replace_objects(value, lambda item: text(item) if isinstance(item, bytes) else item)
    return value[()]


def replace_objects(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy with each Python object replaced, however deep in records and sequences it lies."""
    if not isinstance(value, (np.ndarray, np.void)):
        return replace(value)
    if not value.dtype.hasobject:
        return value
    copy = np.array(value)
    if copy.dtype.names:
        for name in copy.dtype.names:
            copy[name] = replace_objects(copy[name], replace)
    else:
        for index in np.ndindex(copy.shape):
            copy[index] = replace_objects(copy[index], replace)
    return copy if isinstance(value, np.ndarray) else copy[()]


def by_path(value: Any, file: h5py.h5f.FileID, paths: dict[int, str]) -> Any:
    def convert(item: Any) -> Any:
        if not isinstance(item, h5r.Reference):
            return item
        try:
            path = paths.get(address(h5r.dereference(item, file))) if item else None
        except (KeyError, ValueError):  # what it pointed to has been deleted
            path = None
        if path is None or not isinstance(item, h5r.RegionReference):
            return Reference(path)
        return Reference(path, describe_selection(h5r.get_region(item, file)))

    return replace_objects(value, convert)


def by_address(value: Any, file: h5py.h5f.FileID) -> Any:
    def convert(item: Any) -> Any:
        if not isinstance(item, Reference):
            return item
        if item.path is None:
            return None
        name = raw("/" + item.path)
        if item.selection is None:
            return h5r.create(file, name, h5r.OBJECT)
        space = _select(h5py.h5d.open(file, name).get_space(), item.selection)
        return h5r.create(file, name, h5r.DATASET_REGION, space)

    return replace_objects(value, convert)


def describe_selection(space: h5s.SpaceID) -> tuple[Any, ...]:
    kind = space.get_select_type()
    if kind == h5s.SEL_POINTS:
        return "points", space.get_select_elem_pointlist().tolist()
    if kind != h5s.SEL_HYPERSLABS:
        return ("all" if kind == h5s.SEL_ALL else "none",)
    if space.is_regular_hyperslab():
        start, stride, count, block = space.get_regular_hyperslab()
        # HDF5 may store a run as many blocks of one or as one long block.
        axes = [
            (first, 1, 1, n * size) if h5s.UNLIMITED not in (n, size) and (n == 1 or step == size)
            else (first, step, n, size)
            for first, step, n, size in zip(start, stride, count, block, strict=True)
        ]  # fmt: skip
        return "slab", [list(axis) for axis in axes]
    return "blocks", space.get_select_hyper_blocklist().tolist()


def _select(space: h5s.SpaceID, selection: tuple[Any, ...]) -> h5s.SpaceID:
    kind, *detail = selection
    if kind != "all":
        space.select_none()
    if kind == "points":
        space.select_elements(np.array(detail[0], np.uint64))
    elif kind == "slab":
        start, stride, count, block = zip(*detail[0], strict=True)
        space.select_hyperslab(start, count, stride, block)
    elif kind == "blocks":
        for first, last in detail[0]:
            count = tuple(b - a + 1 for a, b in zip(first, last, strict=True))
            space.select_hyperslab(tuple(first), count, op=h5s.SELECT_OR)
    return space
