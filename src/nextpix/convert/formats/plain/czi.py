"""Zeiss CZI. Subblocks of one shape and type make an array; the tiles of a mosaic are not stitched."""

import math
import struct
from collections import Counter
from typing import Any, NamedTuple
from xml.etree import ElementTree

import czifile
import numpy as np
from tifffile import xml2dict

from nextpix.convert.content.image import Channel, Image, Size
from nextpix.convert.content.nodes import TINY_BYTES
from nextpix.convert.formats.format import NoSamplesError
from nextpix.convert.formats.plain.file import HEADER, PlainFile, abridged, significant
from nextpix.convert.formats.plain.planes import MISSING

_AXES = {  # slowest first
    "S": "position",
    "B": "block",
    "V": "view",
    "I": "illumination",
    "R": "rotation",
    "H": "phase",
    "M": "tile",
    "T": "t",
    "C": "c",
    "Z": "z",
    "Y": "y",
    "X": "x",
}
_SEGMENT = struct.Struct("<16sqq")
_MOST_GAPS = 8  # places in an array for each subblock


class _SubblockKind(NamedTuple):
    """What the subblocks of one array have in common."""

    is_reduced: bool  # they belong to a pyramid
    dtype: str
    axes: tuple[tuple[str, int], ...]


class _Subblock(NamedTuple):
    starts: dict[str, int]
    offset: int


def read(file: PlainFile) -> None:
    opened = czifile.CziFile(file.handle)
    _must_be_whole(file, opened.header)
    if any(entry.file_part != opened.header.file_part for entry in opened.subblock_directory):
        raise NoSamplesError("it is one of several files that hold an image together")
    kinds: dict[_SubblockKind, list[_Subblock]] = {}
    for subblock in opened.subblocks():
        entry = subblock.directory_entry
        kind, starts = _about(entry)
        size = math.prod(length for _, length in kind.axes) * np.dtype(kind.dtype).itemsize
        if entry.compression or not 0 < size == subblock.data_size:
            file.leave("subblocks that are compressed already")
        else:
            kinds.setdefault(kind, []).append(_Subblock(starts, subblock.data_offset))
    root = ElementTree.fromstring((opened.metadata() or "<ImageDocument/>").rstrip("\0"))
    for kind, subblocks in sorted(kinds.items(), key=lambda item: item[0].is_reduced):
        _add(file, kind, subblocks, root)


def _must_be_whole(file: PlainFile, header: Any) -> None:
    """czifile would go on with the segments that it finds."""
    for at in (header.directory_position, header.metadata_position, header.attachment_directory_position):
        file.must_reach(at + _SEGMENT.size + _SEGMENT.unpack(file.bytes_at(at, _SEGMENT.size))[2])


def _about(entry: Any) -> tuple[_SubblockKind, dict[str, int]]:
    if hasattr(entry, "dimension_entries"):  # czifile before 2026, which is the last for Python 3.11
        starts = {one.dimension: one.start for one in entry.dimension_entries}
        letters, dtype = entry.axes[:-1], np.dtype(entry.dtype.replace("F8", "c8")).base
    else:
        letters, dtype = entry.dims[:-1], entry.dtype
        starts = {"S": entry.scene_index, "M": entry.mosaic_index}
        starts |= dict(zip(letters, entry.start, strict=False))
    *lengths, samples = entry.stored_shape
    axes = [(_AXES.get(one, one), n) for one, n in zip(letters, lengths, strict=True) if n > 1 or one in "YX"]
    kind = _SubblockKind(
        entry.stored_shape != entry.shape, dtype.str, (*axes, *[("s", samples)] * (samples > 1))
    )
    return kind, {_AXES.get(letter, letter): start for letter, start in starts.items()}


def _add(file: PlainFile, kind: _SubblockKind, subblocks: list[_Subblock], root: ElementTree.Element) -> None:
    inner, dtype = dict(kind.axes), np.dtype(kind.dtype)
    size = len(subblocks) * math.prod(inner.values()) * dtype.itemsize
    if kind.is_reduced and size < 16 * TINY_BYTES:  # a pyramid's edges come in many shapes
        return
    subblocks.sort(key=lambda one: [one.starts.get(axis, 0) for axis in _AXES.values()])
    outer = [axis for axis in _AXES.values() if axis not in (*inner, "tile")]
    places, indices = _arranged(subblocks, [] if kind.is_reduced else outer)
    if math.prod(map(len, places.values())) > _MOST_GAPS * len(subblocks):
        places, indices = _arranged(subblocks, [])
    offsets = np.full([len(starts) for starts in places.values()], MISSING)
    for index, subblock in zip(indices, subblocks, strict=True):
        offsets[index] = subblock.offset
    attrs: dict[str, Any] = significant(root.findtext("*/Information/Image/ComponentBitCount"), dtype)
    image = Image(name="pyramid", samples="bgra"[: inner.get("s", 0)])
    if not kind.is_reduced:
        channels = places.get("c") or [subblocks[0].starts.get("c", 0)] * ("c" not in inner)
        image = Image(sizes=_sizes(root), channels=_channels(root, channels), samples=image.samples)
        information = root.find("*/Information")
        header = {} if information is None else xml2dict(ElementTree.tostring(information, "unicode"))
        corners = sorted({(one.starts.get("tile", 0), one.starts["y"], one.starts["x"]) for one in subblocks})
        attrs[HEADER] = abridged(header | {"tile_corners": corners}, size)
    file.add_image(dict(zip(places, offsets.shape, strict=True)) | inner, dtype, offsets, image, attrs)


def _arranged(subblocks: list[_Subblock], axes: list[str]) -> tuple[dict[str, list[int]], list[tuple]]:
    """The starts along each axis that has several, and the subblocks' indices. Tiles share a place."""
    seen: Counter[tuple[int, ...]] = Counter()
    keys = []
    for subblock in subblocks:
        key = {axis: subblock.starts.get(axis, 0) for axis in axes}
        keys.append(key | {"tile": seen[place := tuple(key.values())]})
        seen[place] += 1
    places = {axis: sorted({key[axis] for key in keys}) for axis in _AXES.values() if axis in keys[0]}
    ranks = {axis: {at: k for k, at in enumerate(starts)} for axis, starts in places.items() if starts[1:]}
    indices = [tuple(rank[key[axis]] for axis, rank in ranks.items()) for key in keys]
    return {axis: places[axis] for axis in ranks}, indices


def _sizes(root: ElementTree.Element) -> dict[str, Size]:
    sizes = {
        one.get("Id", "").lower(): Size(float(one.findtext("Value") or 0) * 1e6, "µm")
        for one in root.findall("*/Scaling/Items/Distance")
    }
    step = root.findtext("*/Information/Image/Dimensions/T/Positions/Interval/Increment")
    return sizes | {"t": Size(float(step or 0), "s")}


def _channels(root: ElementTree.Element, numbers: list[int]) -> list[Channel]:
    named = root.findall("*/Information/Image/Dimensions/Channels/Channel")
    shown = root.findall("*/DisplaySetting/Channels/Channel")
    names = dict(enumerate(one.get("Name", "") for one in named or shown))
    colours = dict(enumerate((one.findtext("Color") or "")[-6:] for one in shown or named))  # of #AARRGGBB
    return [Channel(names.get(number, ""), colours.get(number, "")) for number in numbers]
