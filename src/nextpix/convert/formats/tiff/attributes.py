"""A TIFF's tags and descriptions as attributes, for readers of the store. The recipe holds their bytes."""

import json
from typing import Any

import tifffile

from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Source
from nextpix.convert.formats import ome_xml
from nextpix.convert.formats.tiff import description, georeference
from nextpix.stores.loss import LOSS_ATTRIBUTE

# These tags only say how the file lays out its pixels.
_LAYOUT_TAGS = {
    *("ImageWidth", "ImageLength", "Compression", "Predictor", "PlanarConfiguration", "SampleFormat"),
    *("StripOffsets", "StripByteCounts", "RowsPerStrip", "JPEGTables", "SubIFDs", "IJMetadataByteCounts"),
    *("TileOffsets", "TileByteCounts", "TileWidth", "TileLength", "SamplesPerPixel", "FillOrder"),
}


def of_series(series: Any) -> dict[str, Any]:
    attrs: dict[str, Any] = {"tiff_tags": tags_of(series.keyframe)}
    if (mark := no_data(series.keyframe)) is not None:
        attrs["nodata"] = mark
    return attrs


def no_data(page: tifffile.TiffPage) -> float | None:
    return georeference.no_data(page.tags.valueof("GDAL_NODATA"))


def add_those_of_the_file(source: Source, file: tifffile.TiffFile, firsts: list[Array]) -> None:
    """`firsts` has the full-size level of each series."""
    firsts[0].attrs |= _header_metadata(file)
    xml = file.pages.first.description if file.pages.first.is_ome else ""
    source.nodes[""].attrs |= {ome_xml.ATTRIBUTE: xml} if xml else {}
    elements = ome_xml.images_in(xml)
    description.describe_series(firsts, elements)
    for array, element in zip(firsts, elements if len(elements) == len(firsts) else (), strict=False):
        if f'"{LOSS_ATTRIBUTE}"' in (text := element.findtext("{*}Description") or ""):  # from `restore`
            array.attrs[LOSS_ATTRIBUTE] = json.loads(text).get(LOSS_ATTRIBUTE, "[]")


def tags_of(page: tifffile.TiffPage) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for tag in page.tags:
        if tag.name not in _LAYOUT_TAGS and not (tag.name == "ImageDescription" and page.is_ome):
            tags[tag.name if tag.name not in tags else f"{tag.name}_{len(tags)}"] = to_json(tag.value)
    return tags


def _header_metadata(file: tifffile.TiffFile) -> dict[str, Any]:
    """Micro-Manager and ScanImage keep settings, comments and regions where no tag points."""
    found = {"micromanager": file.micromanager_metadata, "scanimage": file.scanimage_metadata}
    return {
        f"{name}_metadata": to_json({key: value for key, value in about.items() if key != "IndexMap"})
        for name, about in found.items()
        if about
    }
