"""Where the members of a zip file lie, and the numbers about them, which `zipfile` does not tell."""

import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from nextpix.convert import places
from nextpix.convert.recipes.spans import Extent, Field, Packed, Placement

_PACKINGS = {zipfile.ZIP_STORED: "stored", zipfile.ZIP_DEFLATED: "deflate"}
_IN_ZIP64 = 0xFFFFFFFF


def names_in(file: IO[bytes]) -> list[str]:
    """None if it is no zip file."""
    return zipfile.ZipFile(file).namelist() if file.read(2) == b"PK" and zipfile.is_zipfile(file) else []


def extra_field(file: IO[bytes], member: zipfile.ZipInfo) -> range:
    """In its own header. The member's bytes start where that ends."""
    name, extra = _numbers(file, member.header_offset + 26, "<HH")
    return range(start := member.header_offset + 30 + name, start + extra)


def place(location: str, archive: zipfile.ZipFile, extents: list[tuple[Extent, ...]]) -> Placement:
    """`extents` has those of each member."""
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
    at, extra = member.header_offset, extra_field(file, member)
    offset, wide = extra.stop, _zip64(file, extra.start, len(extra))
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
    if len(content := file.read(struct.calcsize(layout))) < struct.calcsize(layout):
        raise EOFError("it is cut short")
    return struct.unpack(layout, content)
