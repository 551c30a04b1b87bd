"""A TIFF's tags and descriptions as attributes, for readers of the store. The recipe holds their bytes."""

import json
from typing import Any
from xml.etree import ElementTree

import tifffile

from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Source
from nextpix.stores.loss import LOSS_ATTRIBUTE

_CALIBRATION = ("PhysicalSize", "TimeIncrement")
# These tags only say how the file lays out its pixels.
_LAYOUT_TAGS = {
    *("ImageWidth", "ImageLength", "Compression", "Predictor", "PlanarConfiguration", "SampleFormat"),
    *("StripOffsets", "StripByteCounts", "RowsPerStrip", "JPEGTables", "SubIFDs", "IJMetadataByteCounts"),
    *("TileOffsets", "TileByteCounts", "TileWidth", "TileLength", "SamplesPerPixel", "FillOrder"),
}


def of_series(series: Any) -> dict[str, Any]:
    tags = tags_of(series.keyframe)
    attrs: dict[str, Any] = {"tiff_tags": tags} | ({"name": series.name} if series.name else {})
    if (mark := no_data(series.keyframe)) is not None:
        attrs["nodata"] = mark
    return attrs


def no_data(page: tifffile.TiffPage) -> float | None:
    text = str(page.tags.valueof("GDAL_NODATA")).replace(",", ".").strip().upper()
    # As Windows once printed them.
    text = text.replace("1.#INF", "INF").replace("1.#QNAN", "NAN").replace("1.#IND", "NAN")
    try:
        return float(text)
    except ValueError:
        return None


def add_those_of_the_file(source: Source, file: tifffile.TiffFile, firsts: list[Array]) -> None:
    """`firsts` has the full-size level of each series."""
    firsts[0].attrs |= _imagej_calibration(file) | _header_metadata(file)
    if file.pages.first.is_ome:
        _read_ome_images(source, file.pages.first.description, firsts)


def tags_of(page: tifffile.TiffPage) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for tag in page.tags:
        if tag.name not in _LAYOUT_TAGS and not (tag.name == "ImageDescription" and page.is_ome):
            tags[tag.name if tag.name not in tags else f"{tag.name}_{len(tags)}"] = to_json(tag.value)
    return tags


def _read_ome_images(source: Source, xml: str, firsts: list[Array]) -> None:
    """Each series' calibration, and any record of loss that `restore` put in its description."""
    source.nodes[""].attrs["ome_xml"] = xml
    try:
        images = ElementTree.fromstring(xml).findall("{*}Image")
    except ElementTree.ParseError:
        return
    for array, image in zip(firsts, images if len(images) == len(firsts) else (), strict=False):
        for pixels in image.findall("{*}Pixels"):
            sizes = {key: value for key, value in pixels.items() if key.startswith(_CALIBRATION)}
            names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
            array.attrs |= sizes | ({"channel_names": names} if names and all(names) else {})
        if f'"{LOSS_ATTRIBUTE}"' in (description := image.findtext("{*}Description") or ""):
            array.attrs[LOSS_ATTRIBUTE] = json.loads(description).get(LOSS_ATTRIBUTE, "[]")


def _imagej_calibration(file: tifffile.TiffFile) -> dict[str, Any]:
    """Under the names that OME gives them."""
    about = file.imagej_metadata or {}
    if about.get("unit") not in ("micron", "um", "µm", "\\u00B5m"):
        return {}
    across, down = file.pages.first.resolution
    sizes = {"X": across and 1 / across, "Y": down and 1 / down, "Z": about.get("spacing")}
    return {f"PhysicalSize{axis}": str(size) for axis, size in sizes.items() if size}


def _header_metadata(file: tifffile.TiffFile) -> dict[str, Any]:
    """Micro-Manager and ScanImage keep settings, comments and regions where no tag points."""
    found = {"micromanager": file.micromanager_metadata, "scanimage": file.scanimage_metadata}
    return {
        f"{name}_metadata": to_json({key: value for key, value in about.items() if key != "IndexMap"})
        for name, about in found.items()
        if about
    }
