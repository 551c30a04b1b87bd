"""The digest that a conversion stores, so that a store can be checked after its source is gone.

It hashes values, not stored bytes, so it survives rechunking and recompression. See docs/format/records.md.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from nextpix import grid
from nextpix.convert.content.blocks import block_shape
from nextpix.convert.content.nodes import Array, Link, Node, Reference, Source, is_long_double
from nextpix.errors import CorruptDataError
from nextpix.grid import Index, Region, Shape

DIGEST_ATTRIBUTE = "nextpix_digest"  # where release 0.1.0 kept it
_MOST_COPIED = 1 << 22  # bytes, in comparing
_LEAST_IN_PLACE = 1 << 16  # from here on numpy compares faster than it copies, and without the GIL


def canonical(value: Any) -> bytes:
    """Bytes that are equal just when the values are, whatever the byte order, padding or kind of string."""
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape" if _is_escaped(value) else "surrogatepass")
    if isinstance(value, bytes):
        return b"s%d:%b" % (len(value), value)
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        kind = b"t" if array.dtype.kind in "OTU" else array.dtype.str[1:].encode()
        return b"a%b%a:%b" % (kind, array.shape, _samples(array))
    if isinstance(value, Reference):
        return b"r" + json.dumps([value.path, value.selection]).encode()
    if type(value).__name__ == "Empty":
        return b"e"
    return b"j" + json.dumps(value, sort_keys=True).encode()


def _is_escaped(text: str) -> bool:
    return text.isascii() or all(not "\ud800" <= c <= "\udfff" or "\udc80" <= c <= "\udcff" for c in text)


def _samples(array: np.ndarray) -> bytes:
    dtype = array.dtype
    if dtype.names:
        return b"".join(_samples(array[name]) for name in dtype.names)
    if dtype.kind in "OTU":
        return b"".join(map(canonical, array.ravel().tolist()))
    if is_long_double(dtype):
        return " ".join(map(str, array.flat)).encode()
    return (array.astype(dtype.newbyteorder("<")) if dtype.byteorder == ">" else array).tobytes()


def _are_words(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" and dtype.itemsize <= 8


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    if first.nbytes <= _MOST_COPIED or first.size == 1:
        if first.nbytes >= _LEAST_IN_PLACE and first.dtype == second.dtype and _are_words(first.dtype):
            words = f"u{first.itemsize}"
            return np.array_equal(first.view(words), second.view(words))
        return _samples(first) == _samples(second)
    axis = first.shape.index(max(first.shape))
    return all(map(same_values, np.array_split(first, 2, axis), np.array_split(second, 2, axis)))


def cell_hash(index: Index, values: np.ndarray, fill: Any) -> int:
    """Zero for a cell that holds only the fill value, so that unwritten chunks need not be read."""
    is_number = values.dtype.kind in "biufc"
    is_as_hashed = is_number and values.dtype.byteorder != ">" and not is_long_double(values.dtype)
    samples = np.ravel(values).view(np.uint8).data if is_as_hashed else _samples(values)  # seldom a copy
    if is_number:
        blank = _samples(np.array(0 if fill is None else fill, values.dtype))
        if samples[: len(blank)] == blank and bytes(samples) == blank * values.size:
            return 0
    return xxhash.xxh3_64_intdigest(samples, xxhash.xxh3_64_intdigest(b"%a" % (index,)))


def cells_hash(
    region: Region, values: np.ndarray, cell: Shape, array: Array, written: set[Index] | None
) -> int:
    """The sum for the written cells in a region that is made of whole cells."""
    total = 0
    for index in grid.overlapping(region, cell):
        if written is None or index in written:
            inside = grid.within(grid.region_of(index, cell, array.shape), region)
            total += cell_hash(index, grid.cut(values, inside), array.fill)
    return total


def usual_cell(array: Array) -> Shape:
    """For an array that is copied: one cell if it is small."""
    most_bytes = 1 << 24 if array.dtype.hasobject else 1 << 22
    if array.tiny and math.prod(array.shape) * array.element_bytes <= most_bytes:
        return tuple(max(length, 1) for length in array.shape)
    fits = array.chunks and math.prod(array.chunks) * array.element_bytes <= 4 * most_bytes
    unit = array.grain if fits else (1,) * len(array.shape)
    return block_shape(array.shape, unit, unit, array.element_bytes, most_bytes)


def entry(node: Node, total: int | None = None, cell: Shape | None = None) -> str:
    """`metadata`, or for an array `metadata:values`, and `:cell` if there is more than one cell."""
    parts = [
        canonical(name) + canonical(node.attrs[name])
        for name in sorted(node.attrs)
        if name != DIGEST_ATTRIBUTE
    ]
    if isinstance(node, Link):
        parts.append(canonical([node.kind, node.to, node.file]))
    elif isinstance(node, Array) and node.virtual:
        parts.append(canonical(node.traits["mapping"]))
    elif isinstance(node, Array):
        kind = "t" if node.dtype.kind in "OT" else node.dtype.str[1:]
        parts.append(b"%a%a%a" % (node.shape, kind, node.dims) + canonical(node.fill))
    state = xxhash.xxh32(b"".join(parts))
    for part in node.traits["user block"].parts() if "user block" in node.traits else ():
        state.update(part)
    text = state.hexdigest()
    if total is None or cell is None or not isinstance(node, Array):
        return text
    text += f":{total % (1 << 64):016x}"
    is_single = all(step >= length for step, length in zip(cell, node.shape, strict=True))
    return text if is_single else f"{text}:{'x'.join(map(str, cell))}"


def matches(text: str, total: int) -> bool:
    return text.split(":")[1:2] == [f"{total % (1 << 64):016x}"]


def cell_of(text: str, array: Array) -> Shape:
    parts = text.split(":")
    if len(parts) < 3:
        return tuple(max(length, 1) for length in array.shape)
    lengths = parts[2].split("x")
    if len(lengths) != len(array.shape) or not all(length.isdecimal() and int(length) for length in lengths):
        raise CorruptDataError("its shape does not fit the stored digest")
    return tuple(map(int, lengths))


def file_entries(source: Source) -> Iterator[tuple[str, str]]:
    return ((name, content.checksum()) for name, content in source.side_files.items())
