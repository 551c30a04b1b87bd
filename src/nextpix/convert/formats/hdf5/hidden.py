"""Where an HDF5 file keeps its record: in space that HDF5 has allocated, but that no link leads to.

An attribute would show in xarray, a user block hides the file's signature from programs that look for it at
the start, and HDF5 cuts off bytes past the end of the file when it next writes to it.
"""

import struct
from pathlib import Path

import h5py
from h5py import h5d, h5g, h5p, h5r, h5s, h5t

from nextpix.convert.content.nodes import SideFile
from nextpix.convert.content.record import Record
from nextpix.errors import CorruptDataError

_MARK = b"\x89nextpix\r\nrecord"
_ANCHOR = struct.Struct("<16s3Q")  # the mark, its own address, and the record's address and length
_SEARCHED = 8192  # bytes after the user block


class HiddenSpace:
    """Make it first of all in a new file, so that the anchor lies near the start."""

    def __init__(self, file: h5py.h5f.FileID) -> None:
        creation = h5p.create(h5p.GROUP_CREATE)
        creation.set_obj_track_times(False)
        group = h5g.create(file, None, gcpl=creation)
        group.links.create_hard(b"self", group, b".")  # HDF5 frees an object that has no link at all
        self._group = h5r.create(group, b".", h5r.OBJECT)
        self._base = file.get_create_plist().get_userblock()
        self._anchor = _allocate(group, b"anchor", _ANCHOR.size)
        assert self._anchor + _ANCHOR.size <= self._base + _SEARCHED

    def reserve(self, file: h5py.h5f.FileID, head: bytes, record: Record) -> None:
        self._size = len(head) + sum(content.size for content in record.attachments.values())
        self._start = _allocate(h5r.dereference(self._group, file), b"record", self._size)

    def fill(self, path: Path, head: bytes, record: Record) -> None:
        """Once HDF5 has closed the file."""
        with open(path, "r+b") as file:
            file.seek(self._start)
            file.write(head)
            file.writelines(record.tail())
            file.seek(self._anchor)
            file.write(_ANCHOR.pack(_MARK, self._anchor - self._base, self._start - self._base, self._size))


def _allocate(group: h5g.GroupID, name: bytes, size: int) -> int:
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5d.FILL_TIME_NEVER)
    creation.set_obj_track_times(False)
    return h5d.create(group, name, h5t.STD_U8LE, h5s.create_simple((size,)), creation).get_offset()


def stored_records(whole: SideFile, base: int) -> list[SideFile]:
    """`base` is the size of the user block."""
    with whole.open() as file:
        file.seek(base)
        start = file.read(_SEARCHED).ljust(_SEARCHED + _ANCHOR.size, b"\0")
    at = start.find(_MARK)
    if at < 0:
        return []
    _, own, address, size = _ANCHOR.unpack_from(start, at)
    if own != at:  # a dataset holds the bytes of another converted file
        return []
    if base + address + size > whole.size:
        raise CorruptDataError("its record of the conversion is damaged")
    return [whole.part(base + address, size)]
