"""`.npy` and `.npz` files, read in parts. Mapping them would count the whole file as used memory."""

import functools
import math
import os
import threading
import zipfile
from collections.abc import Callable
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nextpix.convert import grid, places
from nextpix.convert.content.nodes import Array, Group, Note, Source
from nextpix.convert.formats.format import Format
from nextpix.convert.grid import Region, Shape
from nextpix.errors import CorruptDataError

_LONGEST_READ = 1 << 22


class _Npy(Format):
    name, title = "npy", ".npy"

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        return file.read(6) == npy.MAGIC_PREFIX

    def load(self, source: Source, alone: bool) -> None:
        _load_npy(source)


class _Npz(Format):
    name, title = "npz", ".npz"

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        members = (
            zipfile.ZipFile(file).namelist() if file.read(2) == b"PK" and zipfile.is_zipfile(file) else []
        )
        return bool(members) and all(member.endswith(".npy") for member in members)

    def load(self, source: Source, alone: bool) -> None:
        _load_npz(source)


NPY, NPZ = _Npy(), _Npz()


def _load_npy(source: Source) -> None:
    file = source.enter_context(places.open_binary(source.location))
    source.add(array := _array("", file))
    end = file.tell() + array.nbytes
    if (rest := file.seek(0, os.SEEK_END) - end) > 0:  # numpy can save several arrays into one open file
        source.left_out.append(Note("", f"the file holds {rest} more bytes after its first array"))


def _load_npz(source: Source) -> None:
    archive = source.enter_context(zipfile.ZipFile(source.enter_context(places.open_binary(source.location))))
    source.add(Group(""))
    for member in archive.infolist():
        if not member.filename.endswith(".npy"):
            source.left_out.append(Note(member.filename, "is not an array"))
            continue
        # A key is any text, so a slash in it is part of the name and makes no group.
        name = member.filename.removesuffix(".npy").replace("%2F", "%252F").replace("/", "%2F") or "%"
        array = _array(name, source.enter_context(archive.open(member)))
        array.measure = functools.partial(int, member.compress_size)
        array.codec = "deflate" if member.compress_type else "none"
        source.add(array)


def _array(path: str, file: IO[bytes]) -> Array:
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which could run code")
    if not fortran:
        return Array(path, shape=shape, dtype=dtype, reader=raw_reader(file, file.tell(), shape, dtype))
    transposed = raw_reader(file, file.tell(), shape[::-1], dtype)
    slab = (*shape[:-1], 1) if shape else None
    return Array(
        path, shape=shape, dtype=dtype, chunks=slab, reader=lambda region: transposed(region[::-1]).T
    )


def raw_reader(file: IO[bytes], offset: int, shape: Shape, dtype: np.dtype) -> Callable[[Region], np.ndarray]:
    """Reads regions of a C-ordered array that starts at `offset`."""
    strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    lock = threading.Lock()

    def fill(out: np.ndarray, start: int) -> None:
        span = dtype.itemsize + sum((n - 1) * step for n, step in zip(out.shape, strides, strict=True))
        if span > _LONGEST_READ or span > max(8 * out.nbytes, 1 << 16):
            axis = next((k for k, length in enumerate(out.shape) if length > 1), None)
            if axis is not None:
                first, second = np.array_split(out, 2, axis)
                fill(first, start)
                fill(second, start + first.shape[axis] * strides[axis])
                return
        file.seek(start)
        content = file.read(span)
        if len(content) < span:
            raise CorruptDataError("the file is cut short")
        out[...] = np.ndarray(out.shape, dtype, content, strides=strides)

    def read(region: Region) -> np.ndarray:
        out = np.zeros(grid.extent(region), dtype)
        if out.nbytes:
            with lock:
                fill(out, offset + sum(part.start * step for part, step in zip(region, strides, strict=True)))
        return out

    return read
