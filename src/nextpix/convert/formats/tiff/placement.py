"""Where a TIFF's samples lie, and whether its compressed segments can safely be written anew."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile

from nextpix import grid
from nextpix.convert.content.nodes import Note
from nextpix.convert.formats.tiff.segments import (
    PACKING_BY_COMPRESSION,
    SeriesReader,
    TiffPage,
    has_plain_samples,
)
from nextpix.convert.recipes.spans import PIECE_BYTES, Extent, Field, Packed, Placement

_WHOLE = -1  # in place of the number of a page or a segment
_FIRST_PRIVATE_TAG = 32768
_ZLIB_LEVELS = (1, 4, 6, 9)  # by the two bits in a stream's header


def place(file: tifffile.TiffFile, handle: IO[bytes], readers: list[SeriesReader]) -> Placement:
    keys = {page.key for reader in readers if reader.offset is None for page in reader.pages}
    odd = [key for key in keys if not _can_be_placed(key)]
    unplaced = f"samples stored as {_describe(odd[0])} cannot be put back" if odd else None
    rows = np.concatenate([np.zeros((0, 6), np.int64), *_rows(file, readers)])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    is_packed = rows[:, 5] > 0
    is_framed = bool(is_packed.any()) and _are_framed(handle, rows[is_packed], file.filehandle.size)
    if is_packed.any() and (danger := _danger(file, handle, readers, rows[is_packed], is_framed)):
        rows, unplaced, is_framed = rows[~is_packed], danger, False

    def spans() -> Iterator[Extent | Packed]:
        # Writers may let several segments, such as all the blank ones, share their bytes.
        for _, sharing in itertools.groupby((row.tolist() for row in rows), lambda row: row[:2]):
            yield from _spans(list(sharing), readers, handle, is_framed)

    return Placement(spans, bool(rows[:, 5].any()), is_framed, unplaced)


def _are_framed(handle: IO[bytes], rows: np.ndarray, end: int) -> bool:
    """As in a cloud-optimised GeoTIFF: each tile lies between its size and a copy of its last four bytes.

    If such tiles are all that follows the first one, they can move up and down with nothing else to mend.
    """
    offsets, sizes = rows[:, 0], rows[:, 1]
    if not np.array_equal(offsets + sizes + 4, [*(offsets[1:] - 4), end]) or sizes.min() < 4:
        return False
    for offset, size in rows[:, :2].tolist():
        leader, last, trailer = (
            Field(at, "<u4", "").read(handle, at) for at in (offset - 4, offset + size - 4, offset + size)
        )
        if (leader, trailer) != (size, last):
            return False
    return True


def _can_be_placed(key: tifffile.TiffPage) -> bool:
    return has_plain_samples(key) and key.fillorder == 1 and key.compression in (1, *PACKING_BY_COMPRESSION)


def _describe(key: tifffile.TiffPage) -> str:
    name = str(getattr(key.compression, "name", key.compression))
    is_rare = key.compression not in (1, *PACKING_BY_COMPRESSION)
    return (
        name
        if is_rare
        else f"{key.bitspersample} bits, predictor {key.predictor:d}, fill order {key.fillorder:d}"
    )


def _rows(file: tifffile.TiffFile, readers: list[SeriesReader]) -> Iterator[np.ndarray]:
    """For each run of samples: offset, size, series, page, segment, and its size unpacked if it is packed."""
    for series, reader in enumerate(readers):
        if reader.offset is not None and reader.array.nbytes:
            yield np.array([[reader.offset, reader.array.nbytes, series, _WHOLE, _WHOLE, 0]])
        for number, page in enumerate(reader.pages if reader.offset is None else ()):
            if reader.runs[number]:
                yield np.array([[page.offsets[0], page.key.nbytes, series, number, _WHOLE, 0]])
            elif page.file is file and _can_be_placed(page.key):
                count = grid.count(page.key.shaped, reader.cell)
                unpacked = (page.key.compression != 1) * int(np.prod(reader.cell)) * reader.stored.itemsize
                columns = page.offsets[:count], page.sizes[:count], series, number, range(count), unpacked
                rows = np.stack(np.broadcast_arrays(*(np.asarray(one, np.int64) for one in columns)), 1)
                yield rows[rows[:, :2].all(1)]


def _spans(
    sharing: list[list[int]], readers: list[SeriesReader], handle: IO[bytes], is_framed: bool
) -> Iterator[Extent | Packed]:
    offset, size, series, number, segment, is_packed = sharing[0]
    reader = readers[series]
    if number == _WHOLE:
        yield Extent.whole(offset, reader.array.path, reader.stored, reader.array.shape)
        return
    key = reader.pages[number].key
    if segment == _WHOLE:
        yield _extent(reader, number, grid.whole(key.shaped), offset)
        return
    region = reader.region_of(segment)
    _, _, rows, columns, samples = reader.cell
    stride, used = (
        -(-columns * samples * key.bitspersample // 8),
        (region[3].stop - region[3].start) * samples,
    )
    bits = key.bitspersample if key.bitspersample != 8 * reader.stored.itemsize else 0
    padding = stride - -(-used * key.bitspersample // 8)
    layout = {"row": used, "bits": bits, "padding": padding} if bits or padding else {}
    extents = tuple(
        _extent(reader, number, (region[0], slice(at, at + 1), *region[2:]), start, **layout)
        for at, start in zip(
            range(region[1].start, region[1].stop), itertools.count(0 if is_packed else offset, rows * stride)
        )
    )
    if not is_packed:
        yield from extents
        return
    settings = {
        "predictor": int(key.predictor),
        "dtype": reader.stored.str,
        "samples": samples,
        "row_bytes": stride,
    }
    if (method := PACKING_BY_COMPRESSION[key.compression]) == "tiff-deflate":
        handle.seek(offset + 1)
        settings["level"] = _ZLIB_LEVELS[int.from_bytes(handle.read(1)) >> 6]
    fields = tuple(field for row in sharing for field in _fields(readers[row[2]].pages[row[3]], row[4]))
    if is_framed:
        fields += Field(offset - 4, "<u4", "size"), Field(offset + size, "<u4", "tail")
    yield Packed(offset, size, method, extents, settings, fields)


def _extent(reader: SeriesReader, number: int, region: grid.Region, offset: int, **layout: Any) -> Extent:
    box = reader.in_series(number, region)
    corner = tuple(part.start for part in box)
    return Extent(offset, reader.array.path, reader.stored.str, corner, grid.extent(box), **layout)


def _fields(page: TiffPage, segment: int) -> Iterator[Field]:
    for (start, kind), holds in zip(page.tables, ("offset", "size"), strict=True):
        yield Field(start + segment * int(kind[2:]), kind, holds)


def _danger(
    file: tifffile.TiffFile, handle: IO[bytes], readers: list[SeriesReader], rows: np.ndarray, is_framed: bool
) -> str | None:
    """Why a compressed segment that comes out longer could not be moved."""
    worst = rows[:, 5] * 3 // 2 + 128  # LZW's, on noise
    end = file.filehandle.size + min(int(worst.sum()), 3 * int(rows[:, 1].sum()))
    firsts = np.unique(rows[:, 2:4], axis=0, return_index=True)[1]
    for first in firsts:
        tables = readers[rows[first, 2]].pages[rows[first, 3]].tables
        if len(tables) < 2 or any(kind[2:] not in ("2", "4", "8") for _, kind in tables):
            return "its compressed samples have no ordinary table of offsets"
        if end > np.iinfo(tables[0][1]).max or worst[first] > np.iinfo(tables[1][1]).max:
            return "compressed anew, it could outgrow its table of offsets, as happens near TIFF's 4 GiB"
    known = _known_ranges(file, readers, False)
    if is_framed:
        known = np.vstack([known, [rows[0, 0] - 4, file.filehandle.size - rows[0, 0] + 4]])
    if file.is_lsm or file.is_ndpi or _has_own_table(_parts_outside(handle, known), rows, firsts, is_framed):
        return "it has its own table of where its compressed samples lie"
    return None


def _has_own_table(parts: Iterator[bytes], rows: np.ndarray, firsts: np.ndarray, is_framed: bool) -> bool:
    """Whether these bytes repeat the segments' offsets, in binary or as text. `firsts` start the pages."""
    offsets, low_words = set(rows[:, 0].tolist()), set((rows[:, 0] % 2**32).tolist())
    as_numbers, as_text = set[int](), set[int]()
    has_own_table = False
    for part in parts:
        has_own_table |= not is_framed and b"BLOCK_LEADER=" in part  # GDAL's frames, but not only those
        for order, start in itertools.product("<>", range(min(len(part) - 3, 4))):
            words = np.frombuffer(part, order + "u4", (len(part) - start) // 4, start)
            as_numbers |= low_words.intersection(words.tolist())
        as_text |= offsets.intersection(map(int, re.findall(rb"\d{2,18}", part)))
    # A table names at least half of the segments or of the pages. The start of the file is named by chance.
    for table in (offsets, set(rows[firsts, 0].tolist())):
        table = {offset for offset in table if offset > 16}
        has_own_table |= len({offset % 2**32 for offset in table} & as_numbers) >= max(len(table) / 2, 1)
        has_own_table |= len(table & as_text) >= max(len(table) / 2, 2)
    return has_own_table


def unexplained_bytes(file: tifffile.TiffFile, handle: IO[bytes], readers: list[SeriesReader]) -> list[Note]:
    parts = _parts_outside(handle, _known_ranges(file, readers, with_vendors=True))
    count = sum(len(part.strip(b"\0")) for part in parts)
    return [Note("", f"holds about {count} bytes that no tag points to")] if count else []


def _known_ranges(file: tifffile.TiffFile, readers: list[SeriesReader], with_vendors: bool) -> np.ndarray:
    """(start, size) of TIFF's structures and the samples; `with_vendors`, of text and private tags too."""
    sizes = file.tiff
    ranges = [np.array([[0, 2 * sizes.offsetsize], [file.filehandle.size, 0]])]
    ranges += [np.array([[one.offset, one.array.nbytes]]) for one in readers if one.offset is not None]
    waiting, seen = list(file.pages), set()
    while waiting:
        if (frame := waiting.pop()).offset in seen or frame.is_virtual:
            continue
        seen.add(frame.offset)
        page = frame.aspage()
        waiting += page.pages or ()
        end = max((tag.offset + sizes.tagsize for tag in page.tags), default=page.offset)
        own = [
            (page.offset, sizes.tagnosize),
            (end, sizes.offsetsize),
            *zip(page.dataoffsets, page.databytecounts, strict=False),
        ]
        for tag in page.tags:
            if with_vendors or (tag.code < _FIRST_PRIVATE_TAG and tag.dtype != tifffile.DATATYPE.ASCII):
                own += [(tag.offset, sizes.tagsize), (tag.valueoffset, tag.valuebytecount)]
            else:  # but for a value that lies in the entry itself
                own += [
                    (tag.offset, sizes.tagsize - sizes.offsetsize * (tag.valuebytecount <= sizes.offsetsize))
                ]
        ranges.append(np.array(own, np.int64))
    return np.concatenate(ranges)


def _parts_outside(handle: IO[bytes], ranges: np.ndarray) -> Iterator[bytes]:
    ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
    gaps = np.stack([np.maximum.accumulate(ranges.sum(1))[:-1], ranges[1:, 0]], 1)
    for start, end in gaps[gaps[:, 1] > gaps[:, 0]].tolist():
        handle.seek(start)
        while start < end and (part := handle.read(min(end - start, PIECE_BYTES))):
            start += len(part)
            if part.count(0) < len(part):
                yield part
