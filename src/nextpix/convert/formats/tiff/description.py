"""What each series of a TIFF shows, by OME's, ImageJ's or a vendor's metadata.

It is read from the attributes, so that a store of release 0.1.0 tells as much as its source did.
"""

import dataclasses
import json
import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np

from nextpix.convert.content.image import Channel, Image, Size, describe
from nextpix.convert.content.nodes import Array, Node
from nextpix.convert.formats import ome_xml

TAGS = "tiff_tags"
REDUCED, MASK = 1, 4  # bits of NewSubfileType
_RGB, _YCBCR = 2, 6
# Inches are left out: most writers claim 72 or 300 dots to one, whatever the picture shows.
_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "µm"}


def stored_tags(node: Node) -> dict[str, Any]:
    """Of the TIFF that it was made from. HDF5 and xarray's datasets hold them as text."""
    tags = node.attrs.get(TAGS)
    with suppress(RecursionError, ValueError):
        tags = json.loads(tags) if isinstance(tags, (str, bytes)) else tags
    return tags if isinstance(tags, dict) else {}


def describe_series(firsts: list[Array], elements: list[ElementTree.Element]) -> None:
    """`firsts` has the full-size level of each series, with its axes named. `elements` are OME-XML's."""
    for number, array in enumerate(firsts):
        tags, lengths, image = (
            stored_tags(array),
            dict(zip(array.dims or (), array.shape, strict=False)),
            Image(),
        )
        with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):  # of any writer
            image = ome_xml.image_of(elements[number]) if len(elements) == len(firsts) else _by(tags, lengths)
        is_rgb = tags.get("PhotometricInterpretation") in (_RGB, _YCBCR)
        describe(array, dataclasses.replace(image, name="", samples="rgba"[: lengths.get("s", 3)] * is_rgb))


def described_anew(stored: dict[str, Node]) -> dict[str, Node]:
    """For a store of release 0.1.0, which has only some sizes and names, and does not mark levels."""
    nodes = {path: dataclasses.replace(node, attrs=dict(node.attrs)) for path, node in stored.items()}
    firsts = []
    for array in nodes.values():
        if isinstance(array, Array) and re.fullmatch(r"[\d/]*", array.path) and (tags := stored_tags(array)):
            name = array.path.rpartition("/")[2]
            if name not in ("", "0") and ("/" in array.path or tags.get("NewSubfileType") == REDUCED):
                describe(array, Image(level=int(name)))
            else:
                firsts.append(array)
    describe_series(firsts, ome_xml.images_in(str(nodes[""].attrs.get(ome_xml.ATTRIBUTE))))
    return nodes


def _by(tags: dict[str, Any], lengths: dict[Any, int]) -> Image:
    text = str(tags.get("ImageDescription"))
    if text.startswith("ImageJ="):
        about = dict(line.partition("=")[::2] for line in text.splitlines()) | tags.get("IJMetadata", {})
        return Image(sizes=_imagej_sizes(about, tags, lengths), channels=_imagej_channels(about, lengths))
    if "CZ_LSMINFO" in tags:
        return _by_zeiss(tags["CZ_LSMINFO"])
    if text.startswith("Aperio") and (found := re.search(r"\|MPP = ([\d.]+)", text)):
        return Image(sizes=dict.fromkeys("yx", Size(float(found[1]), "µm")))
    unit = _RESOLUTION_UNITS.get(tags.get("ResolutionUnit", 2))
    return Image(sizes=_by_resolution(tags, unit) if unit else {})


def _by_resolution(tags: dict[str, Any], unit: str) -> dict[str, Size]:
    found = {axis: tags.get(f"{axis.upper()}Resolution", (0, 0)) for axis in "yx"}
    return {axis: Size(length / count, unit) for axis, (count, length) in found.items() if count}


def _imagej_sizes(about: dict[str, Any], tags: dict[str, Any], lengths: dict[Any, int]) -> dict[str, Size]:
    sizes = {}
    if (unit := about.get("unit", "pixel")) not in ("pixel", "pixels"):
        sizes = _by_resolution(tags, unit)
        if "y" in sizes:
            sizes["y"] = Size(sizes["y"].value, about.get("yunit", unit))
        if "spacing" in about or "z" in lengths:  # ImageJ leaves out a spacing of 1
            sizes["z"] = Size(float(about.get("spacing", 1)), about.get("zunit", unit))
    if "finterval" in about:
        sizes["t"] = Size(float(about["finterval"]), about.get("tunit", "s"))
    return sizes


def _imagej_channels(about: dict[str, Any], lengths: dict[Any, int]) -> list[Channel]:
    count = lengths.get("c", 1)
    tables = np.reshape(about.get("LUTs", ()), (-1, 3, 256)).astype("u1")
    ends = about.get("Ranges") or [float(about[end]) for end in ("min", "max") if end in about]
    columns: list[tuple[Any, Any]] = [
        (about.get("Labels", ()) if count > 1 else (), ""),  # there is one for each plane
        ([bytes(table[:, -1]).hex().upper() for table in tables], ""),
        (list(zip(ends[::2], ends[1::2], strict=False)), None),
    ]
    return list(map(Channel, *(part if len(part) == count else [blank] * count for part, blank in columns)))


def _by_zeiss(about: dict[str, Any]) -> Image:
    sizes = {axis: Size(about[f"VoxelSize{axis.upper()}"] * 1e6, "µm") for axis in "zyx"}
    shown = about.get("ChannelColors") or {}
    channels = [
        Channel(name, bytes(colour[:3]).hex().upper())
        for name, colour in zip(shown.get("ColorNames", ()), shown.get("Colors", ()), strict=False)
    ]
    return Image(sizes=sizes | {"t": Size(about.get("TimeIntervall", 0), "s")}, channels=channels)
