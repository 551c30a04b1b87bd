"""`.npy` and `.npz` files."""

import ast
import functools
import os
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from numpy.lib import format as npy

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Group, Note
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.formats.format import FileSource, Format
from nextpix.convert.recipes.spans import Extent, Field, Packed, Placement

_LONGEST_HEADER = 1 << 20
_PACKINGS = {zipfile.ZIP_STORED: "stored", zipfile.ZIP_DEFLATED: "deflate"}
_IN_ZIP64 = 0xFFFFFFFF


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
        members = (
            zipfile.ZipFile(file).namelist() if file.read(2) == b"PK" and zipfile.is_zipfile(file) else []
        )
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
        source.place = functools.partial(_place_members, source.location, archive, extents)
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


def _place_members(location: str, archive: zipfile.ZipFile, extents: list[tuple[Extent, ...]]) -> Placement:
    members = archive.infolist()
    if any(member.compress_type not in _PACKINGS for member in members):
        return Placement(unplaced="its members are compressed in a way that numpy does not use")
    parts, entry = [], archive.start_dir
    with places.open_binary(location) as file:
        for member, own in zip(members, extents, strict=True):
            offset, fields = _local_fields(file, member)
            entry, more = _directory_fields(file, entry)
            more += _end_fields(file, entry) if member is members[-1] else []
            method = _PACKINGS[member.compress_type]
            parts.append(Packed(offset, member.compress_size, method, own, fields=(*fields, *more)))
    parts.sort(key=lambda part: part.offset)
    return Placement(parts.copy, is_compressed=any(member.compress_type for member in members), shifts=True)


def _local_fields(file: IO[bytes], member: zipfile.ZipInfo) -> tuple[int, list[Field]]:
    """Where a member's bytes start, and the numbers about them in its header, or else after them."""
    at = member.header_offset
    name, extra = _numbers(file, at + 26, "<HH")
    offset, wide = at + 30 + name + extra, _zip64(file, at + 30 + name, extra)
    if member.flag_bits & 8:
        after = offset + member.compress_size
        after += 4 * (_numbers(file, after, "4s") == (b"PK\x07\x08",))
        return offset, [Field(after, "<u4", "crc"), Field(after + 4, "<u8" if wide else "<u4", "size")]
    sizes = [Field(at + 18, "<u4", "size")] if _numbers(file, at + 18, "<I") != (_IN_ZIP64,) else []
    return offset, [Field(at + 14, "<u4", "crc"), *sizes, *([Field(wide + 8, "<u8", "size")] if wide else [])]


def _directory_fields(file: IO[bytes], at: int) -> tuple[int, list[Field]]:
    """Where the next entry of the directory starts, and the numbers in this one."""
    name, extra, comment = _numbers(file, at + 28, "<HHH")
    fields, wide = [Field(at + 16, "<u4", "crc")], _zip64(file, at + 46 + name, extra)
    for offset, holds in ((24, ""), (20, "size"), (42, "position")):  # in the order of their wide forms
        is_wide = _numbers(file, at + offset, "<I") == (_IN_ZIP64,)
        fields += (
            [Field(wide, "<u8", holds) if is_wide else Field(at + offset, "<u4", holds)] if holds else []
        )
        wide += 8 * is_wide
    return at + 46 + name + extra + comment, fields


def _end_fields(file: IO[bytes], at: int) -> Iterator[Field]:
    signature, length = _numbers(file, at, "<4sQ")
    if signature == b"PK\x06\x06":
        yield from (Field(at + 48, "<u8", "position"), Field(at + 12 + length + 8, "<u8", "position"))
        at += 12 + length + 20
    if _numbers(file, at + 16, "<I") != (_IN_ZIP64,):
        yield Field(at + 16, "<u4", "position")


def _zip64(file: IO[bytes], at: int, length: int) -> int:
    """Where the 64-bit numbers of an extra field start; 0 if it has none."""
    end = at + length
    while at + 4 <= end:
        kind, size = _numbers(file, at, "<HH")
        if kind == 1:
            return at + 4
        at += 4 + size
    return 0


def _numbers(file: IO[bytes], at: int, layout: str) -> tuple:
    file.seek(at)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
