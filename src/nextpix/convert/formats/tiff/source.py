"""TIFF, OME-TIFF and ImageJ files. Each series is an array, or a group of them if it has a pyramid."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from nextpix.convert import places
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note, Source, join
from nextpix.convert.formats.numpy import raw_reader
from nextpix.convert.formats.zarr.installed import require_zarr_for_tifffile
from nextpix.convert.grid import Region
from nextpix.errors import CorruptDataError
from nextpix.stores.loss import LOSS_ATTRIBUTE

_CALIBRATION = ("PhysicalSize", "TimeIncrement")
_PHOTOGRAPHIC = ("JPEG", "JP2000", "WEBP")
# These tags only say how the file lays out its pixels.
_LAYOUT_TAGS = {
    *("ImageWidth", "ImageLength", "Compression", "Predictor", "PlanarConfiguration", "SampleFormat"),
    *("StripOffsets", "StripByteCounts", "RowsPerStrip", "JPEGTables", "SubIFDs", "IJMetadataByteCounts"),
    *("TileOffsets", "TileByteCounts", "TileWidth", "TileLength", "SamplesPerPixel", "FillOrder"),
}


def load(source: Source, alone: bool) -> None:
    """`alone`: take only this file's pages, although it is one of a set that makes a series together."""
    with _errors_raised():
        file = _open(source)
        series = file.series
        others = {page.parent.filename for one in series for page in one if page and page.parent is not file}
        incomplete = any(page is None for one in series for page in one)
        if incomplete or (others and alone):
            if incomplete:
                source.notes.append(
                    Note("", "its metadata names planes that are missing; pages are kept as found")
                )
            file = _open(source, is_ome=False, is_mmstack=False, is_ndtiff=False)
            series = file.series
        elif others:
            source.notes.append(Note("", f"includes the planes in {', '.join(sorted(others))}"))
        if not series:
            raise CorruptDataError("it holds no image")
        firsts = []  # the full-size level of each series
        for number, one in enumerate(series):
            folder = str(number) if len(series) > 1 else ""
            paths = (
                [join(folder, str(depth)) for depth in range(len(one.levels))]
                if one.is_pyramidal
                else [folder]
            )
            levels = [
                _array(source, file, path, level) for path, level in zip(paths, one.levels, strict=True)
            ]
            firsts.append(levels[0])
            for level in levels:
                source.add(level)
        firsts[0].attrs |= _imagej_calibration(file) | _header_metadata(file)
        if file.pages.first.is_ome:
            _read_ome_images(source, file.pages.first.description, firsts)
        _name_stray_pages(source, file)


def files_of_the_set(location: str) -> set[str]:
    with tifffile.TiffFile(location) as file:
        is_plain = not (file.is_ome or file.is_micromanager or file.is_ndtiff)
        pages = () if is_plain else (page for series in file.series for page in series if page)
        return {page.parent.filehandle.path for page in pages}


def would_grow(location: str) -> bool:
    """Whether its pixels went through a lossy codec, after which no lossless one can match its size."""
    with _errors_raised(), tifffile.TiffFile(location) as file:
        return any(name in getattr(file.pages.first.compression, "name", "") for name in _PHOTOGRAPHIC)


def _open(source: Source, **flags: Any) -> tifffile.TiffFile:
    local = not places.is_url(source.location)
    handle = source.location if local else source.enter_context(places.open_binary(source.location))
    return source.enter_context(tifffile.TiffFile(handle, **flags))


def _array(source: Source, file: tifffile.TiffFile, path: str, series: Any) -> Array:
    key = series.keyframe
    shape, dtype = tuple(series.shape), np.dtype(series.dtype)
    attrs = _attributes(series)
    axes = tuple(series.axes.lower())
    contiguous = series.dataoffset is not None and series.parent is file and not series.is_multifile
    if contiguous:
        handle = source.enter_context(places.open_binary(source.location))
        raw = raw_reader(handle, series.dataoffset, shape, dtype.newbyteorder(file.byteorder))
        chunks, read = None, lambda region: raw(region).astype(dtype, copy=False)
    else:
        chunks, read = _segment_reader(source, series)
    return Array(
        path,
        attrs,
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        dims=axes if len(set(axes)) == len(shape) else None,
        codec=getattr(key.compression, "name", str(key.compression)).lower(),
        measure=None if contiguous else lambda: sum(sum(page.databytecounts) for page in series if page),
        reader=read,
    )


def _segment_reader(source: Source, series: Any) -> tuple[Any, Callable[[Region], np.ndarray]]:
    import zarr

    require_zarr_for_tifffile()
    store = series.aszarr(level=0)
    source.callback(store.close)
    array = zarr.open_array(store, mode="r")

    def read(region: Region) -> np.ndarray:
        return np.asarray(array[region]).astype(series.dtype, copy=False)

    return tuple(array.chunks), read


def _attributes(series: Any) -> dict[str, Any]:
    first = _tags(series.keyframe)
    attrs: dict[str, Any] = {"tiff_tags": first}
    if series.name:
        attrs["name"] = series.name
    if "GDAL_NODATA" in first:
        attrs["nodata"] = float(first["GDAL_NODATA"].replace(",", "."))
    # Acquisition software puts time stamps and stage positions on each page.
    later = {}
    for number, page in enumerate(series):
        if page is not None and page is not series.keyframe and not page.is_virtual:
            with _reopened(page.parent.filehandle):
                own = {
                    name: value for name, value in _tags(page.aspage()).items() if first.get(name) != value
                }
            if own:
                later[str(number)] = own
    return attrs | ({"tiff_page_tags": later} if later else {})


@contextlib.contextmanager
def _reopened(handle: tifffile.FileHandle) -> Iterator[None]:
    """tifffile keeps the other files of a set closed."""
    was_closed = handle.closed
    handle.open()
    try:
        yield
    finally:
        if was_closed:
            handle.close()


def _tags(page: tifffile.TiffPage) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for tag in page.tags:
        if tag.name not in _LAYOUT_TAGS and not (tag.name == "ImageDescription" and page.is_ome):
            tags[tag.name if tag.name not in tags else f"{tag.name}_{len(tags)}"] = to_json(tag.value)
    return tags


def _read_ome_images(source: Source, xml: str, firsts: list[Array]) -> None:
    """Each series' calibration, and any record of loss that `restore` put in its description."""
    source.nodes[""].attrs["ome_xml"] = xml
    images = ElementTree.fromstring(xml).findall("{*}Image")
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


def _name_stray_pages(source: Source, file: tifffile.TiffFile) -> None:
    """Thumbnails and the like, which the file's own metadata leaves out of every series."""
    used = {page.offset for one in file.series for level in one.levels for page in level if page}
    for number, page in enumerate(file.pages):
        if page.offset not in used:
            source.left_out.append(Note(f"page {number}", "belongs to no image series"))


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.thread = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.messages.append(record.getMessage())


@contextlib.contextmanager
def _errors_raised() -> Iterator[None]:
    """tifffile only logs that a file is cut short, and goes on with the pages that it found."""
    collector = _Collector()
    tifffile.logger().addHandler(collector)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(collector)
    if collector.messages:
        raise CorruptDataError(collector.messages[0])
