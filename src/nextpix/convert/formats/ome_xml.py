"""OME-XML, which OME-TIFF has in its first page, and OME-Zarr beside its images."""

import re
from contextlib import suppress
from typing import Any
from xml.dom import minidom
from xml.etree import ElementTree

from nextpix.convert.content import units
from nextpix.convert.content.image import Channel, Image, Size, described
from nextpix.convert.content.nodes import Array

ATTRIBUTE = "ome_xml"  # of a source's root
PIXEL_TYPES = {"b1": "bit", "f4": "float", "f8": "double", "c8": "complex", "c16": "double-complex"} | {
    f"{kind[0]}{size}": f"{kind}{8 * size}" for kind in ("int", "uint") for size in (1, 2, 4)
}
_SIZES = {"t": "TimeIncrement", "z": "PhysicalSizeZ", "y": "PhysicalSizeY", "x": "PhysicalSizeX"}


def images_in(xml: str) -> list[ElementTree.Element]:
    try:
        return ElementTree.fromstring(xml).findall("{*}Image")
    except ElementTree.ParseError:
        return []


def image_of(element: ElementTree.Element) -> Image:
    """Without its axes, which depend on the file."""
    sizes, channels = {}, []
    for pixels in element.findall("{*}Pixels")[:1]:
        for axis, key in _SIZES.items():
            with suppress(ValueError):
                unit = pixels.get(key + "Unit", "s" if axis == "t" else "µm")
                sizes[axis] = Size(float(pixels.get(key, "")), unit)
        channels = [Channel(one.get("Name", ""), _colour(one)) for one in pixels.findall("{*}Channel")]
    return Image(sizes=sizes, channels=channels, name=element.get("Name", ""))


def _colour(channel: ElementTree.Element) -> str:
    """OME's is RGBA, as a signed number of 32 bits."""
    try:
        return f"{int(channel.get('Color', '')) >> 8 & 0xFFFFFF:06X}"
    except ValueError:
        return ""


def without_samples(xml: str, images: list[Array]) -> bytes | None:
    """A source's own, as OME-Zarr wants it, if it tells of just these images."""
    found = [dict(one.items()) for image in images_in(xml) for one in image.findall("{*}Pixels")]
    if [{key: pixels.get(key) for key in _lengths(images[0])} for pixels in found] != list(
        map(_lengths, images)
    ):
        return None
    document = minidom.parseString(xml)  # which keeps the prefixes, unlike ElementTree
    for pixels in document.getElementsByTagNameNS("*", "Pixels"):
        data = [one for one in pixels.childNodes if one.localName in ("TiffData", "BinData")]
        if data:
            mark = document.createElement(pixels.tagName.removesuffix("Pixels") + "MetadataOnly")
            pixels.insertBefore(mark, data[0])
        for one in data:
            pixels.removeChild(one)
    return document.toxml("utf-8")


def written(images: list[Array]) -> bytes | None:
    """For arrays with OME's axes. None if one has a type that OME lacks."""
    if not all(array.dtype.str[1:] in PIXEL_TYPES for array in images):
        return None
    root = ElementTree.Element("OME", xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06")
    for number, array in enumerate(images):
        image, kind = described(array), PIXEL_TYPES[array.dtype.str[1:]]
        element = ElementTree.SubElement(root, "Image", ID=f"Image:{number}", Name=_legal(image.name))
        about = {key: str(value) for key, value in (_lengths(array) | calibration(image)).items()}
        pixels = ElementTree.SubElement(
            element, "Pixels", about, ID=f"Pixels:{number}", DimensionOrder="XYZCT", Type=kind
        )
        for index, channel in enumerate(image.channels or [Channel()] * int(about["SizeC"])):
            about = {key: str(value) for key, value in channel_attributes(channel).items()}
            ElementTree.SubElement(
                pixels, "Channel", about, ID=f"Channel:{number}:{index}", SamplesPerPixel="1"
            )
        ElementTree.SubElement(pixels, "MetadataOnly")
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def calibration(image: Image) -> dict[str, Any]:
    """The sizes that OME can hold, as attributes of its element Pixels."""
    found: dict[str, Any] = {}
    for axis, key in _SIZES.items():
        if (size := image.sizes.get(axis)) and size.unit in (units.TIMES if axis == "t" else units.LENGTHS):
            found |= {key: size.value, key + "Unit": size.unit}
    return found


def channel_attributes(channel: Channel) -> dict[str, Any]:
    found: dict[str, Any] = {"Name": _legal(channel.name)} if channel.name else {}
    rgba = bytes.fromhex(channel.colour + "FF")
    return found | ({"Color": int.from_bytes(rgba, signed=True)} if len(rgba) == 4 else {})


def _lengths(array: Array) -> dict[str, str]:
    lengths = dict(zip(array.dims or (), array.shape, strict=True))
    return {f"Size{axis.upper()}": str(lengths.get(axis, 1)) for axis in "xyzct"}


def _legal(text: str) -> str:
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)
