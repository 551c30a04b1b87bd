"""netCDF-3: classic, 64-bit offset and CDF-5. No library gives its offsets, so this reads the header.

The nodes are those of a zarr store that was made from netCDF-4, with the same details.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nextpix.convert.content.nodes import Group
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.content.view import no_data_mark
from nextpix.convert.formats.netcdf import DETAILS, default_fill, to_zarr
from nextpix.convert.formats.plain.file import LONGEST_HEADER, PlainFile
from nextpix.convert.recipes.spans import PIECE_BYTES, Extent
from nextpix.errors import CorruptDataError

_TYPES = dict(enumerate(("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"), 1))
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_MOST_AXES = 64  # as in numpy


class _Declaration(NamedTuple):
    dimensions: list[int]
    attrs: dict[str, Any]
    dtype: np.dtype
    offset: int


def read(file: PlainFile) -> None:
    header = _ClassicHeader(file)
    names, lengths = list(header.dimensions), list(header.dimensions.values())
    shapes = {name: tuple(lengths[k] for k in one.dimensions) for name, one in header.variables.items()}
    records = {name: one for name, one in header.variables.items() if shapes[name][:1] == (0,)}
    sizes = {name: math.prod(shapes[name][1:]) * one.dtype.itemsize for name, one in records.items()}
    paddings = {name: -size % 4 if len(records) > 1 else 0 for name, size in sizes.items()}
    stride = sum([*sizes.values(), *paddings.values()])
    first = min([file.size, *(one.offset for one in records.values())])
    count = (file.size - first) // max(stride, 1) if header.records is None else header.records
    details: dict[str, Any] = {
        "dimensions": {name: length or count for name, length in header.dimensions.items()},
        "unlimited": [name for name, length in header.dimensions.items() if not length],
        "members": list(header.variables),
        "types": _types(header.attrs),
        "variables": {},
    }
    file.source.add(Group("", to_zarr.as_json(header.attrs) | {DETAILS: details}))
    fixed, lanes = [], []
    for name, (dimensions, attrs, dtype, offset) in header.variables.items():
        shape, strides, own = shapes[name], tuple[int, ...](), details["variables"].setdefault(name, {})
        if name in records:
            shape, own["unlimited"] = (count, *shape[1:]), [0]
            strides = (stride, *(math.prod(shape[k + 1 :]) * dtype.itemsize for k in range(1, len(shape))))
        if math.prod(filter(None, shape)) * dtype.itemsize >> 63:  # even if it is empty
            raise CorruptDataError(f"its header is damaged: it gives {name!r:.60} the shape {shape}")
        array = file.new_array(shape, dtype, raw_reader(file.handle, offset, shape, dtype, strides))
        array.path, array.dims = name, tuple(names[k] for k in dimensions)
        if "_FillValue" in attrs and "S" in (dtype.kind, np.asarray(attrs["_FillValue"]).dtype.kind):
            # xarray would refuse the store.
            own["hidden"] = to_zarr.as_json({"_FillValue": attrs["_FillValue"]})
        own["types"] = _types(attrs)
        array.attrs = to_zarr.as_json(
            {key: one for key, one in attrs.items() if key not in own.get("hidden", ())}
        )
        if dtype.kind != "S":
            mark = no_data_mark(file.source, array)
            array.fill = default_fill(array.dtype) if mark is None else mark
        file.source.add(array)
        if array.nbytes and name in records:
            lanes.append(
                Extent.whole(offset, name, dtype, shape, row=math.prod(shape[1:]), padding=paddings[name])
            )
            file.must_reach(offset + (count - 1) * stride + sizes[name] + paddings[name])
        elif array.nbytes:
            fixed.append(Extent.whole(offset, name, dtype, shape))
            file.must_reach(offset + array.nbytes)
    file.extents += [sorted(fixed, key=lambda one: one.offset).copy, lambda: _records(lanes, stride)]


def _records(lanes: list[Extent], stride: int) -> Iterator[Extent]:
    """A record holds one index of each variable in turn."""
    lanes = sorted(lanes, key=lambda lane: lane.offset)
    if lanes and stride <= PIECE_BYTES:
        yield dataclasses.replace(lanes[0], beside=tuple(lanes[1:]))
        return
    for number in range(lanes[0].lengths[0] if lanes else 0):
        for lane in lanes:
            corner, lengths = (number, *lane.corner[1:]), (1, *lane.lengths[1:])
            yield Extent(lane.offset + number * stride, lane.array, lane.dtype, corner, lengths)


def _types(attrs: dict[str, Any]) -> dict[str, str | None]:
    return {name: to_zarr.type_of(value) for name, value in attrs.items()}


class _ClassicHeader:
    def __init__(self, file: PlainFile) -> None:
        version = file.bytes_at(3, 1)[0]
        self._file, self._at = file, 4
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8
        count = self._count()
        self.records = None if count == 256**self._count_bytes - 1 else count  # a stream does not say
        self.dimensions = self._list(_DIMENSIONS, self._count)
        self.attrs = self._list(_ATTRIBUTES, self._attribute)
        self.variables = self._list(_VARIABLES, self._variable)

    def _list(self, tag: int, item: Callable[[], Any]) -> dict[str, Any]:
        found, count, items = self._number(4), self._count(), dict[str, Any]()
        self._expect(found == tag or not count)
        for _ in range(count):
            name = self._name()
            self._expect(name != "" and name not in items and (tag == _ATTRIBUTES or "/" not in name))
            items[name] = item()
        return items

    def _name(self) -> str:
        content = self._padded(self._count())
        try:
            return content.decode()
        except UnicodeDecodeError:
            return content.decode("latin-1")  # as scipy writes it

    def _attribute(self) -> Any:
        dtype = self._type()
        content = self._padded(self._count() * dtype.itemsize)
        if dtype.kind == "S":
            return content.replace(b"\0", b"")  # as netCDF4 does
        values = np.frombuffer(content, dtype).astype(dtype.newbyteorder("="))
        return values[0] if len(values) == 1 else values

    def _variable(self) -> _Declaration:
        self._expect((rank := self._count()) <= _MOST_AXES)
        dimensions = [self._count() for _ in range(rank)]
        self._expect(all(number < len(self.dimensions) for number in dimensions))
        attrs, dtype, _size = self._list(_ATTRIBUTES, self._attribute), self._type(), self._count()
        return _Declaration(dimensions, attrs, dtype, self._number(self._offset_bytes))

    def _type(self) -> np.dtype:
        self._expect((code := self._number(4)) in _TYPES)
        return np.dtype(_TYPES[code])

    def _expect(self, is_sound: bool) -> None:
        if not is_sound:
            raise CorruptDataError(f"its header is damaged at byte {self._at}")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._padded(size), "big")

    def _padded(self, size: int) -> bytes:
        if self._at + size > LONGEST_HEADER:
            raise CorruptDataError(f"its header is damaged, or has over {LONGEST_HEADER >> 20} MiB")
        content = self._file.bytes_at(self._at, size)
        self._at += size + -size % 4
        return content
