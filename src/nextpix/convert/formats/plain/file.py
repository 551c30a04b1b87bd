"""An open file of a plain format. Its module says where samples lie, and this makes a source of that."""

import dataclasses
import functools
import heapq
import json
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.image import Image, describe
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Group, Note, is_long_double
from nextpix.convert.formats.format import FileSource, NoSamplesError
from nextpix.convert.formats.plain import gzipped
from nextpix.convert.formats.plain.planes import MISSING, PlacedArray
from nextpix.convert.recipes.spans import Extent, Placement
from nextpix.errors import CorruptDataError
from nextpix.grid import Region
from nextpix.stores.conventions import SATURATION

HEADER = "header"
LONGEST_HEADER = 1 << 24  # of FITS and netCDF-3, and of any one entry that is read here
_LEAST_HEADER_BYTES = 1024
_HEADER_SHARE = 600  # a vendor's header may take this part of what the samples do
_LONGEST_NAME = 60


class PlainFile:
    def __init__(self, source: FileSource) -> None:
        self.source = source
        self._outer = source.enter_context(places.open_binary(source.location))
        self._outer_size = self._outer.seek(0, 2)
        self.handle = gzipped.unpacked(source, self._outer) if gzipped.is_gzip(self._outer) else self._outer
        self.size = self.handle.seek(0, 2)
        self.handle.seek(0)
        self.extents: list[Callable[[], Iterable[Extent]]] = []  # each in the file's order
        self._images: list[tuple[str, Array, PlacedArray]] = []
        self._left: dict[str, None] = {}
        self._lock = threading.Lock()

    def bytes_at(self, offset: int, count: int) -> bytes:
        self.must_reach(offset + count)
        if min(offset, count) < 0 or count > LONGEST_HEADER:
            raise CorruptDataError("its header is damaged")
        self.handle.seek(offset)
        return self.handle.read(count)

    def must_reach(self, end: int) -> None:
        if end > self.size:
            raise CorruptDataError(f"it is cut short: it has {self.size} bytes, and its header needs {end}")

    def must_end_near(self, end: int, sample_bytes: int) -> None:
        """With room for as many samples again, the header may well be wrong about their type."""
        if self.size - end >= max(sample_bytes, 4096):
            raise CorruptDataError(f"it has {self.size} bytes, and its header accounts for only {end}")

    def leave(self, what: str) -> None:
        """Says what stays among the other bytes, although it may hold samples."""
        self._left[what] = None

    def add_image(
        self,
        axes: Mapping[str, int],
        dtype: np.dtype,
        offsets: int | np.ndarray,
        image: Image,
        attrs: Mapping[str, Any],
        **layout: Any,
    ) -> Array:
        """`axes` are as stored, slowest first. An array of `offsets` spans the first of them.

        `layout` is more fields of an `Extent`. The image's name gives the array's path, and its axes may
        give them another order.
        """
        stored, starts = list(axes), np.asarray(offsets, np.int64)
        if dtype.kind not in "iufc" or is_long_double(dtype):
            raise NoSamplesError(f"its samples are of the type {dtype}, which nextpix does not code")
        if min(axes.values(), default=0) < 1 or not MISSING <= starts.min() <= starts.max() > MISSING:
            raise CorruptDataError(f"its header gives no usable shape or offset: {dict(axes)}")
        lengths = {axis: 1 if k < starts.ndim else int(axes[axis]) for k, axis in enumerate(stored)}
        names = list(image.axes or stored)
        if "c" in stored[-2:] and len(stored) > 2:  # interleaved channels become planes
            names.insert(len(names) - 3 - ("s" in names), names.pop(names.index("c")))
        order = tuple(map(names.index, stored)) if names != stored else ()
        starts = starts.reshape(starts.shape + (1,) * (len(stored) - starts.ndim))
        extent = Extent.whole(0, "", dtype, tuple(lengths[axis] for axis in names), order=order, **layout)
        planes = PlacedArray(extent, starts.transpose(list(map(stored.index, names))))
        self.must_reach(planes.end)
        array = self.new_array(planes.shape, dtype, lambda region: planes.read(self.handle, region))
        array.attrs = to_json(attrs)
        count = int((starts != MISSING).sum())
        array.measure = lambda: self._stored(count * extent.rows * extent.row_bytes)
        if count < starts.size:
            array.chunks, array.list_chunks = extent.lengths, planes.present
        describe(array, dataclasses.replace(image, axes=names))
        self._images.append((image.name, array, planes))
        return array

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[Region], Any]) -> Array:
        """For a module that adds its arrays to the source, and its `extents`, by itself."""
        native = dtype.newbyteorder("=")

        def reader(region: Region) -> np.ndarray:
            with self._lock:  # all its arrays share the file's position
                return read(region).astype(native, copy=False)

        size = math.prod(shape) * dtype.itemsize
        return Array("", shape=shape, dtype=native, reader=reader, measure=lambda: self._stored(size))

    def _stored(self, size: int) -> int:
        return size * self._outer_size // self.size

    def finish(self) -> None:
        """One image is the store's root, unless the module has made that a group."""
        source = self.source
        if len(self._images) > 1 and not source.nodes:
            source.add(Group(""))
        taken: Counter[str] = Counter()
        for number, (name, array, planes) in enumerate(self._images):
            array.path = _free_name(name or str(number), taken) if source.nodes else ""
            source.add(array)
            self.extents.append(functools.partial(planes.extents, array.path))
            if array.chunks:
                source.notes.append(Note(array.path, "lacks some planes, which read as zeros"))
        left = " and ".join(self._left)
        if not source.arrays:
            raise NoSamplesError(f"it holds only {left}" if left else "it holds no samples")
        if sum(array.stored_bytes for array in source.arrays) > self._outer_size:
            raise CorruptDataError("its header is damaged: it describes more samples than the file can hold")
        source.notes += [Note("", f"holds {left}, which only the recipe keeps")] if left else []
        source.unaccounted = lambda: [Note("", "has a header and other bytes around its samples")]
        source.place = self._place

    def _place(self) -> Placement:
        def extents() -> Iterator[Extent]:
            return heapq.merge(*(some() for some in self.extents), key=lambda extent: extent.offset)

        with self._lock:
            return (
                Placement(extents) if self.handle is self._outer else gzipped.around(extents(), self._outer)
            )


def _free_name(name: str, taken: Counter[str]) -> str:
    """Some file systems do not tell names apart by their case."""
    name = name.replace("/", "_").replace("\0", "")[-_LONGEST_NAME:].strip(". ") or "_"
    while (key := name.casefold()) in taken:
        taken[key] += 1
        name += f"_{taken[key]}"
    taken[key] = 1
    return name


def abridged(header: Any, sample_bytes: int) -> Any:
    """A vendor's header can outweigh the coded samples, so an attribute gets only its shorter parts."""
    return _within(to_json(header), max(_LEAST_HEADER_BYTES, sample_bytes // _HEADER_SHARE))


def _within(value: Any, room: int) -> Any:
    if _length(value) <= room:
        return value
    if not isinstance(value, dict):
        return None
    kept, names = {}, sorted(value, key=lambda name: _length(value[name]))
    for done, name in enumerate(names):
        is_branch = isinstance(value[name], dict)  # the branches that are left share the room
        share = room // (len(names) - done) if is_branch else room
        if (part := _within(value[name], share - _length({name: 0}))) not in (None, {}):
            kept[name] = part
            room -= _length({name: part})
    return {name: kept[name] for name in value if name in kept}


def _length(value: Any) -> int:
    return len(json.dumps(value, separators=(",", ":")))


def significant(bits: Any, dtype: np.dtype) -> dict[str, int]:
    """The attributes that keep rounded values below a detector's saturation."""
    is_narrow = dtype.kind == "u" and 0 < int(bits or 0) < 8 * dtype.itemsize
    return dict.fromkeys(("valid_max", SATURATION), (1 << int(bits)) - 1) if is_narrow else {}
