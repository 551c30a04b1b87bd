"""What each series of a TIFF shows, by OME's, ImageJ's or a vendor's metadata."""

import dataclasses
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from nextpix.convert.content.image import Channel, Image, Size
from nextpix.convert.formats import ome_xml

# Inches are left out: most writers claim 72 or 300 dots to one, whatever the picture shows.
_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "µm"}


def of_series(file: tifffile.TiffFile, series: Any, ome: ElementTree.Element | None) -> Image:
    """`ome` is the series' own element of the OME-XML."""
    key = series.keyframe
    try:
        image = ome_xml.image_of(ome) if ome is not None else _by_other_metadata(file, series)
    except (ArithmeticError, LookupError, TypeError, ValueError):  # the attributes still have what it says
        image = Image()
    is_rgb = key.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
    samples = "rgba"[: key.samplesperpixel] if is_rgb else ""
    return dataclasses.replace(image, axes=series.axes.lower(), name=series.name or "", samples=samples)


def _by_other_metadata(file: tifffile.TiffFile, series: Any) -> Image:
    key = series.keyframe
    if file.is_imagej and series is file.series[0]:
        return _by_imagej(file.imagej_metadata or {}, series)
    if file.is_lsm and series is file.series[0]:
        return _by_zeiss(file.lsm_metadata or {})
    if key.is_svs and (found := re.search(r"\|MPP = ([\d.]+)", key.description)):
        return Image(sizes=dict.fromkeys("yx", Size(float(found[1]), "µm")))
    unit = _RESOLUTION_UNITS.get(key.tags.valueof("ResolutionUnit"))
    return Image(sizes=_by_resolution(key, unit) if unit else {})


def _by_resolution(key: tifffile.TiffPage, unit: str) -> dict[str, Size]:
    found = {axis: key.tags.valueof(f"{axis.upper()}Resolution", (0, 0)) for axis in "yx"}
    return {axis: Size(length / count, unit) for axis, (count, length) in found.items() if count}


def _by_imagej(about: dict[str, Any], series: Any) -> Image:
    sizes = {}
    if (unit := str(about.get("unit", "pixel"))) not in ("pixel", "pixels"):
        sizes = _by_resolution(series.keyframe, unit)
        if "y" in sizes:
            sizes["y"] = Size(sizes["y"].value, str(about.get("yunit", unit)))
        if "spacing" in about or "Z" in series.axes:  # ImageJ leaves out a spacing of 1
            sizes["z"] = Size(float(about.get("spacing", 1)), str(about.get("zunit", unit)))
    if "finterval" in about:
        sizes["t"] = Size(float(about["finterval"]), str(about.get("tunit", "s")))
    count = dict(zip(series.axes, series.shape, strict=True)).get("C", 1)
    tables = np.reshape(about.get("LUTs", ()), (-1, 3, 256)).astype("u1")
    ends = about.get("Ranges") or [about[end] for end in ("min", "max") if end in about]
    columns: list[tuple[Any, Any]] = [
        (about.get("Labels", ()) if count > 1 else (), ""),  # one for each plane
        ([bytes(table[:, -1]).hex().upper() for table in tables], ""),
        (list(zip(ends[::2], ends[1::2], strict=False)), None),
    ]
    parts = [part if len(part) == count else [blank] * count for part, blank in columns]
    return Image(sizes=sizes, channels=list(map(Channel, *parts)))


def _by_zeiss(about: dict[str, Any]) -> Image:
    sizes = {axis: Size(about[f"VoxelSize{axis.upper()}"] * 1e6, "µm") for axis in "zyx"}
    shown = about.get("ChannelColors") or {}
    channels = [
        Channel(name, bytes(colour[:3]).hex().upper())
        for name, colour in zip(shown.get("ColorNames", ()), shown.get("Colors", ()), strict=False)
    ]
    return Image(sizes=sizes | {"t": Size(about.get("TimeIntervall", 0), "s")}, channels=channels)
