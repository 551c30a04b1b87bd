"""Reading one series of a TIFF by its strips or tiles, which TIFF calls segments."""

from __future__ import annotations

import contextlib
import math
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile

from nextpix import grid
from nextpix.convert.content.nodes import Array
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.formats.tiff import attributes
from nextpix.errors import CorruptDataError
from nextpix.grid import Index, Region, Shape
from nextpix.runtime.threads import parallel_map, thread_count

PACKING_BY_COMPRESSION = {
    5: "tiff-lzw",
    8: "tiff-deflate",
    32946: "tiff-deflate",
    32773: "tiff-packbits",
    34925: "tiff-lzma",
    50000: "tiff-zstd",
}
_FAX = (2, 3, 4)


@dataclass(frozen=True)
class TiffPage:
    key: tifffile.TiffPage  # says how its segments are coded
    file: tifffile.TiffFile
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    tables: tuple[tuple[int, str], ...]  # where those two lists lie in the file, and their types

    @property
    def is_one_run(self) -> bool:
        """Whether its samples lie in the file just as in an array."""
        ends = np.add(self.offsets, self.sizes)
        is_whole = sum(self.sizes) >= self.key.nbytes and all(self.sizes)
        return self.key.is_final and is_whole and np.array_equal(ends[:-1], self.offsets[1:])


def has_plain_samples(key: tifffile.TiffPage) -> bool:
    """Whether its bytes, once unpacked, are whole samples or unsigned ones of fewer bits."""
    if key.dtype is None or key.is_subsampled or not isinstance(key.bitspersample, int):
        return False
    if key.bitspersample != 8 * key.dtype.itemsize:
        return key.dtype.kind in "bu" and key.bitspersample <= 32 and key.predictor == 1
    predictors = {"u": (1, 2), "i": (1, 2), "f": (1, 2, 3)}.get(key.dtype.kind, (1,))
    return key.predictor in (predictors if key.compression not in (1, 32773) else (1,))  # as in libtiff


class SeriesReader:
    """A page has tifffile's five axes: separate samples, depth, rows, columns and joined samples."""

    def __init__(self, path: str, series: Any, file: tifffile.TiffFile, handle: IO[bytes]) -> None:
        key = self.key = series.keyframe
        if key.dtype is None:
            raise CorruptDataError(f"tifffile cannot read samples of {key.bitspersample} bits")
        self.file, self._handle, self._lock = file, handle, threading.Lock()
        self.stored = key.dtype.newbyteorder(file.byteorder)
        shape, attrs = tuple(series.shape), attributes.of_series(series)
        self.pages = list(self._read_pages(series, attrs))
        self.cell = _cell_of(key)
        is_own = all(page.file is file and page.key is key for page in self.pages)
        self.offset: int | None = series.dataoffset if is_own else None  # if the whole series is one run
        self.array = Array(
            path,
            attrs,
            shape=shape,
            dtype=key.dtype,
            codec=getattr(key.compression, "name", str(key.compression)).lower(),
            reader=self._read,
        )
        self.least_memory = 0
        if self.offset is not None:
            if self.offset + self.array.nbytes > file.filehandle.size:
                raise CorruptDataError("the file is cut short")
            raw = raw_reader(handle, self.offset, shape, self.stored)
            self.array.reader = lambda region: raw(region).astype(key.dtype, copy=False)
            return
        self._match_axes(shape)
        self.runs = [page.file is file and page.is_one_run for page in self.pages]
        for page, is_run in zip(self.pages, self.runs, strict=True):
            sizes = [key.nbytes] if is_run else page.sizes[: grid.count(key.shaped, self.cell)]
            segments = zip(page.offsets, sizes, strict=False)
            if any(
                offset and size and offset + size > page.file.filehandle.size for offset, size in segments
            ):
                raise CorruptDataError("the file is cut short")
        self.array.measure = lambda: sum(sum(page.sizes) for page in self.pages)
        if not all(self.runs):
            self.array.chunks = grid.extent(self.in_series(0, self.region_of(0)))
            self.least_memory = 5 * math.prod(self.cell) * key.dtype.itemsize

    def _read_pages(self, series: Any, attrs: dict[str, Any]) -> Iterator[TiffPage]:
        """Also notes their own tags, where acquisition software puts time stamps and stage positions."""
        for number, frame in enumerate(series):
            if frame is None:
                raise CorruptDataError("its metadata names planes that are missing")
            key, tables = frame.keyframe, []
            if not frame.is_virtual:
                with reopened(frame.parent.filehandle):
                    page = frame.aspage()
                    tags = {} if frame is self.key else attributes.tags_of(page)
                if own := {name: one for name, one in tags.items() if attrs["tiff_tags"].get(name) != one}:
                    attrs.setdefault("tiff_page_tags", {})[str(number)] = own
                key = self.key if page.hash == self.key.hash else page  # tifffile only assumes the first
                for codes in ((324, 273), (325, 279)):
                    if tag := page.tags.get(codes[0]) or page.tags.get(codes[1]):
                        width = tag.valuebytecount // max(tag.count, 1)
                        tables.append((tag.valueoffset, f"{frame.parent.byteorder}u{width}"))
            yield TiffPage(key, frame.parent, frame.dataoffsets, frame.databytecounts, tuple(tables))

    def _match_axes(self, shape: Shape) -> None:
        """The series is a stack of its pages, but either may have axes of length one that the other lacks."""
        long = [axis for axis, length in enumerate(self.key.shaped) if length != 1]
        own = [axis for axis, length in enumerate(shape) if length != 1]
        self._lead, inner = own[: len(own) - len(long)], own[len(own) - len(long) :]
        self._stack = tuple(shape[axis] for axis in self._lead)
        if [shape[k] for k in inner] != [self.key.shaped[k] for k in long] or math.prod(self._stack) > len(
            self.pages
        ):
            raise CorruptDataError(f"its pages of {self.key.shape} do not make up its series of {shape}")
        self._axes = dict(zip(long, inner, strict=True))
        del self.pages[math.prod(self._stack) :]
        for page in self.pages:
            is_alike = (page.key.shaped, page.key.dtype, _cell_of(page.key)) == (
                self.key.shaped,
                self.key.dtype,
                self.cell,
            )
            is_complete = min(len(page.offsets), len(page.sizes)) >= grid.count(self.key.shaped, self.cell)
            if not (is_alike and is_complete) and not (
                page.is_one_run and page.key.nbytes == self.key.nbytes and page.key.dtype == self.key.dtype
            ):
                raise CorruptDataError("a page lacks strips or tiles, or is unlike the others of its series")

    def region_of(self, segment: int) -> Region:
        index = np.unravel_index(segment, grid.counts(self.key.shaped, self.cell))
        return grid.region_of(tuple(map(int, index)), self.cell, self.key.shaped)

    def in_series(self, number: int, region: Region) -> Region:
        parts = dict(zip(self._lead, np.unravel_index(number, self._stack), strict=True))
        found = {axis: slice(int(at), int(at) + 1) for axis, at in parts.items()}
        found |= {own: region[axis] for axis, own in self._axes.items()}
        return tuple(found.get(axis, slice(0, 1)) for axis in range(len(self.array.shape)))

    def _read(self, region: Region) -> np.ndarray:
        stack = tuple(region[axis] for axis in self._lead)
        inner = tuple(region[self._axes[axis]] if axis in self._axes else slice(0, 1) for axis in range(5))
        numbers = np.arange(len(self.pages)).reshape(self._stack)[stack].ravel().tolist()
        values = np.empty((len(numbers), *grid.extent(inner)), self.array.dtype)
        tasks = []
        for plane, number in zip(values, numbers, strict=True):
            if self.runs[number]:
                read = raw_reader(self._handle, self.pages[number].offsets[0], self.key.shaped, self.stored)
                plane[...] = read(inner)
            else:
                tasks += [(plane, self.pages[number], index) for index in grid.overlapping(inner, self.cell)]

        def fill(some: list[tuple[np.ndarray, TiffPage, Index]]) -> None:
            for plane, page, index in some:
                whole = grid.region_of(index, self.cell, self.key.shaped)
                shared = grid.intersection(whole, inner)
                samples = self._segment(page, int(np.ravel_multi_index(index, counts)), grid.extent(whole))
                plane[grid.within(shared, inner)] = samples[grid.within(shared, whole)]

        counts, threads = grid.counts(self.key.shaped, self.cell), min(thread_count(), len(tasks))
        parallel_map(fill, [tasks[first::threads] for first in range(threads)])
        return values.reshape(grid.extent(region))

    def _segment(self, page: TiffPage, number: int, shape: Shape) -> np.ndarray:
        key, offset, size = page.key, page.offsets[number], page.sizes[number]
        if not offset or not size:
            with np.errstate(all="ignore"):
                return np.broadcast_to(np.array(attributes.no_data(key) or 0).astype(key.dtype), shape)
        with self._lock, reopened(page.file.filehandle):
            page.file.filehandle.seek(offset)
            content = page.file.filehandle.read(size)
        is_known = has_plain_samples(key) and (
            key.compression in PACKING_BY_COMPRESSION or key.compression in _FAX
        )
        # Some writers pad the last strip to the others' height, so it is decoded as the first is.
        try:
            samples: Any = key.decode(content, number, jpegtables=key.jpegtables, jpegheader=key.jpegheader)[
                0
            ]
        except RuntimeError:
            if not is_known or key.is_tiled or not number:
                raise
            samples = key.decode(content, 0)[0]
        if is_known and _by_libtiff(key, content, samples.shape).tobytes() != samples.tobytes():
            raise CorruptDataError("tifffile and libtiff read other samples from it, so neither is trusted")
        return samples[None]


def _cell_of(key: tifffile.TiffPage) -> Shape:
    _, _, rows, columns, samples = key.shaped
    inner = (
        (key.tiledepth, key.tilelength, key.tilewidth)
        if key.is_tiled
        else (1, key.rowsperstrip or rows, columns)
    )
    return tuple(max(length, 1) for length in (1, *inner, samples))


def _by_libtiff(key: tifffile.TiffPage, content: bytes, shape: Shape) -> np.ndarray:
    """The segment as a file of its own, so that memory is bounded and any page can be reached."""
    order, (depth, rows, columns, samples) = key.parent.byteorder, shape
    tags = {
        256: columns,
        257: depth * rows,
        258: key.bitspersample,
        259: key.compression,
        262: 1,
        266: key.fillorder,
    }
    tags |= {273: 8, 277: samples, 278: depth * rows, 279: len(content), 284: 1, 339: key.sampleformat}
    tags |= {code: key.tags.valueof(code) for code in (292, 293, 317) if code in key.tags}
    entries = b"".join(struct.pack(order + "HHII", code, 4, 1, tags[code]) for code in sorted(tags))
    head = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "I", 8 + len(content))
    return imagecodecs.tiff_decode(head + content + struct.pack(order + "H", len(tags)) + entries + bytes(4))


@contextlib.contextmanager
def reopened(handle: tifffile.FileHandle) -> Iterator[None]:
    """tifffile keeps the other files of a set closed."""
    was_closed = handle.closed
    handle.open()
    try:
        yield
    finally:
        if was_closed:
            handle.close()
