"""gzip around a file of another format."""

import tempfile
import zlib
from collections.abc import Iterable
from typing import IO

from nextpix.convert.content.nodes import Source
from nextpix.convert.recipes.packing import gunzip
from nextpix.convert.recipes.spans import Extent, Packed, Placement

SUFFIX = ".gz"
_MAGIC = b"\x1f\x8b\x08"
_LONGEST_HEAD = 1 << 17
_LARGEST_IN_MEMORY = 1 << 24
_HAS_CRC, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
_INDEXES = (b"BC", b"RA")  # in the extra field, bgzip and dictzip say where their compressed blocks end


class _Scratch(tempfile.SpooledTemporaryFile):
    name = "unpacked"  # some libraries need one that is text


def is_gzip(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(len(_MAGIC)) == _MAGIC


def start_of(file: IO[bytes], count: int) -> bytes:
    """The first bytes of its content, whether it is gzipped or not."""
    is_packed = is_gzip(file)
    file.seek(0)
    try:
        if is_packed:
            return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(file.read(_LONGEST_HEAD), count)
    except zlib.error:
        return b""
    return file.read(count)


def unpacked(source: Source, file: IO[bytes]) -> IO[bytes]:
    """In a scratch file, since gzip can only be read from its start."""
    scratch = source.enter_context(_Scratch(_LARGEST_IN_MEMORY))
    file.seek(0)
    for part in gunzip(iter(lambda: file.read(_LONGEST_HEAD), b"")):
        scratch.write(part)
    return scratch


def around(extents: Iterable[Extent], file: IO[bytes]) -> Placement:
    whole = Packed(0, file.seek(0, 2), "gzip", tuple(extents), {"head": _head(file).hex()})
    return Placement(lambda: [whole], is_compressed=True, shifts=True)


def _head(file: IO[bytes]) -> bytes:
    """The first member's, with its time, name and comment."""
    file.seek(0)
    start = file.read(_LONGEST_HEAD)
    flags, end = start[3], 10
    if flags & _HAS_EXTRA:
        if start[12:14] in _INDEXES:
            return _MAGIC + b"\0" + start[4:10]
        end += 2 + int.from_bytes(start[10:12], "little")
    for text in (_HAS_NAME, _HAS_COMMENT):
        end = start.index(0, end) + 1 if flags & text else end
    return start[: end + 2 * bool(flags & _HAS_CRC)]
