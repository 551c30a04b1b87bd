"""A zarr store in a zip file, and whatever else that file holds."""

import os
import zipfile
from collections.abc import Iterator

from nextpix.convert import places
from nextpix.convert.content.nodes import ZARR_MARKERS, Note

_END = 22  # bytes in the last record of a zip file, before its comment
_MOST_OF_A_HEADER = (
    30 + 128
)  # besides the name: the fixed part, and then times, 64-bit sizes and a descriptor


def root_in(archive: zipfile.ZipFile) -> str:
    """The folder, with its slash, that is the store's root."""
    names = archive.namelist()
    folders = [name[: -len(last)] for name in names if (last := name.rpartition("/")[2]) in ZARR_MARKERS]
    return min(folders, key=len, default="")


def left_over(archive: zipfile.ZipFile, root: str) -> Iterator[Note]:
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    for member in members:
        # macOS adds a shadow of each file, with only its extended attributes.
        if not member.is_dir() and not member.filename.startswith((root, "__MACOSX/")):
            yield Note(member.filename, "lies outside the store in the zip file")
    if archive.comment or any(member.comment for member in members):
        yield Note("", "has a comment in the zip file")
    starts = [*(member.header_offset for member in members), archive.start_dir]
    ends = [0] + [
        one.header_offset + _MOST_OF_A_HEADER + len(one.filename.encode()) + one.compress_size
        for one in members
    ]
    with places.open_binary(archive.filename or "") as file:
        file.seek(-_END - len(archive.comment), os.SEEK_END)
        if file.read(4) != b"PK\5\6" or any(start > end for start, end in zip(starts, ends, strict=True)):
            yield Note("", "has bytes in the zip file that belong to none of its members")
