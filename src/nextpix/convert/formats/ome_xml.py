"""OME-XML, which OME-TIFF has in its first page, and OME-Zarr beside its images."""

from contextlib import suppress
from xml.etree import ElementTree

from nextpix.convert.content.image import Channel, Image, Size

ATTRIBUTE = "ome_xml"  # of a source's root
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
