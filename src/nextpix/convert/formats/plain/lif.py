"""Leica LIF. Each image is one block of memory, which the XML at the file's start describes."""

import math
from typing import Any

import liffile

from nextpix.convert.content.image import Channel, Image, Size
from nextpix.convert.formats.plain.file import HEADER, PlainFile, abridged, significant
from nextpix.errors import CorruptDataError

_AXES = {"M": "tile", "λ": "emission", "Λ": "excitation", "A": "rotation", "L": "loop"}
_BY_NUMBER = {"1": "x", "2": "y", "3": "z", "4": "t"}
_COLOURS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF", "gray": "FFFFFF"} | {
    "cyan": "00FFFF",
    "magenta": "FF00FF",
    "yellow": "FFFF00",
}
_DESCRIPTION = "./Data/Image/ImageDescription/"


def read(file: PlainFile) -> None:
    file.must_reach(13 + 2 * int.from_bytes(file.bytes_at(9, 4), "little"))
    file.handle.seek(0)
    opened = file.source.enter_context(liffile.LifFile(file.handle))
    for block in opened.memory_blocks.values():
        file.must_reach(block.offset + block.size)
    for memory in opened.xml_element.iter("Memory"):
        if int(memory.get("Size", 0)) and memory.get("MemoryBlockID") not in opened.memory_blocks:
            raise CorruptDataError(f"it is cut short: it lacks the block {memory.get('MemoryBlockID')}")
    for image in opened.images:
        try:
            is_added = not image.is_flim and _add(file, image)
        except (AssertionError, IndexError, KeyError, ValueError):  # liffile's ways to refuse a layout
            is_added = False
        if not is_added:
            file.leave("FLIM data or images in an unusual layout")


def _add(file: PlainFile, image: Any) -> bool:
    element, dtype, block = image.xml_element, image.dtype, image.memory_block
    axes = {_AXES.get(axis, axis.lower()): length for axis, length in image.sizes.items()}
    if not axes or not block.size:
        return True
    dimensions = {
        _BY_NUMBER[one.attrib["DimID"]]: one.attrib
        for one in element.findall(_DESCRIPTION + "Dimensions/DimensionDescription")
        if _BY_NUMBER.get(one.attrib["DimID"]) in axes
    }
    row = math.prod(list(axes.values())[list(axes).index("y") + 1 :]) if "y" in axes else image.size
    padding = int(dimensions["y"]["BytesInc"]) - row * dtype.itemsize if "y" in axes else 0
    if padding < 0 or image.nbytes + image.size // row * padding != block.size:
        return False
    sizes = {
        axis: _size(abs(float(one["Length"])) / (axes[axis] - 1), one["Unit"])
        for axis, one in dimensions.items()
    }
    channels = [one.attrib for one in element.findall(_DESCRIPTION + "Channels/ChannelDescription")]
    channels.sort(key=lambda one: int(one["BytesInc"]))
    tables = [one.get("LUTName", "") for one in channels] if "s" not in axes else []
    samples = "".join(" rgb"[int(one["ChannelTag"])] for one in channels[: axes.get("s", 0)]).strip()
    shown = [Channel(table, _COLOURS.get(table.lower(), "")) for table in tables]
    attrs: dict[str, Any] = significant(max(int(one["Resolution"]) for one in channels), dtype)
    header = {name: value for name, value in image.attrs.items() if name != "filepath"}
    attrs[HEADER] = abridged(header | {"path": image.path}, image.nbytes)
    layout = {"row": row, "padding": padding} if padding else {}
    described = Image(sizes=sizes, channels=shown, name=image.path, samples=samples)
    file.add_image(axes, dtype, block.offset, described, attrs, **layout)
    return True


def _size(value: float, unit: str) -> Size:
    return Size(value * 1e6, "µm") if unit == "m" else Size(value, unit)
