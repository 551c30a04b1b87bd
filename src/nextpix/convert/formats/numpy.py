"""`.npy` and `.npz` files."""

import ast
import functools
import os
import zipfile
from typing import IO

from numpy.lib import format as npy

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Group, Note
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.formats import zip_members
from nextpix.convert.formats.format import FileSource, Format
from nextpix.convert.recipes.spans import Extent, Placement

_LONGEST_HEADER = 1 << 20


class _Npy(Format):
    name, title = "npy", ".npy"
    suffixes = sure_suffixes = (".npy",)

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        return file.read(6) == npy.MAGIC_PREFIX

    def load(self, source: FileSource, alone: bool) -> None:
        file = source.enter_context(places.open_binary(source.location))
        size = file.seek(0, os.SEEK_END)
        array, extents, rest = _array("", file, size)
        source.add(array)
        source.place = lambda: Placement(lambda: extents)
        source.unaccounted = rest.copy


class _Npz(Format):
    name, title = "npz", ".npz"
    suffixes = sure_suffixes = (".npz",)

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        members = zip_members.names_in(file)
        return bool(members) and all(member.endswith(".npy") for member in members)

    def load(self, source: FileSource, alone: bool) -> None:
        archive = source.enter_context(
            zipfile.ZipFile(source.enter_context(places.open_binary(source.location)))
        )
        source.add(Group(""))
        extents, notes = [], [Note("", "has a comment")] if archive.comment else []
        for member in archive.infolist():
            # A key is any text, so a slash in it is part of the name and makes no group.
            name = member.filename.removesuffix(".npy").replace("%2F", "%252F").replace("/", "%2F") or "%"
            array, own, rest = _array(name, source.enter_context(archive.open(member)), member.file_size)
            array.measure = functools.partial(int, member.compress_size)
            array.codec = "deflate" if member.compress_type else "none"
            notes += rest + [Note(name, "is the name of several arrays")] * (name in source.nodes)
            source.add(array)
            extents.append(own)
        source.place = functools.partial(zip_members.place, source.location, archive, extents)
        source.unaccounted = notes.copy


NPY, NPZ = _Npy(), _Npz()


def _array(path: str, file: IO[bytes], size: int) -> tuple[Array, tuple[Extent, ...], list[Note]]:
    """The array, where its samples lie, and a note if more follows them."""
    file.seek(0)
    if (version := npy.read_magic(file)) == (3, 0):  # numpy has no public reader for this, its UTF-8 header
        about = ast.literal_eval(
            file.read(min(int.from_bytes(file.read(4), "little"), _LONGEST_HEADER)).decode()
        )
        shape, fortran, dtype = about["shape"], about["fortran_order"], npy.descr_to_dtype(about["descr"])
    else:
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file, max_header_size=_LONGEST_HEADER)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which could run code")
    offset, order = file.tell(), tuple(reversed(range(len(shape)))) if fortran else ()
    read = raw_reader(file, offset, shape[::-1] if order else shape, dtype)
    array = Array(path, shape=shape, dtype=dtype, reader=read)
    if order:
        array.chunks, array.reader = (*shape[:-1], 1), lambda region: read(region[::-1]).T
    if (rest := size - offset - array.nbytes) < 0 or min(shape, default=0) < 0:
        raise ValueError("the file is cut short")
    extents = (
        (Extent.whole(offset, path, dtype, shape, order=order),) if array.numeric and array.nbytes else ()
    )
    # numpy can save several arrays into one open file.
    return array, extents, [Note(path, f"the file holds {rest} more bytes after its array")] if rest else []
