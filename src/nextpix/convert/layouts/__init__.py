"""Where a store puts a source's arrays, so that OME's readers or xarray understand it.

A layout rearranges a view for zarr. The store's recipe or skeleton still gives the source back.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from nextpix.convert import places
from nextpix.convert.content import digest, record
from nextpix.convert.content.image import undescribed
from nextpix.convert.content.nodes import Source
from nextpix.convert.content.translation import translate, without_our_attributes
from nextpix.convert.content.view import View
from nextpix.convert.formats import HDF5, TIFF, ZARR, ome_xml
from nextpix.convert.formats.format import FileSource, Format
from nextpix.convert.formats.tiff.description import described_anew
from nextpix.convert.formats.zarr import ome
from nextpix.convert.layouts import geotiff, ome_zarr
from nextpix.convert.options import Options
from nextpix.convert.recipes.recipe import RECIPE
from nextpix.errors import NextpixError

_Layout = Callable[[View], None]
_OME_IN_FORMAT_2 = {"multiscales", "bioformats2raw.layout"}


def view_for(source: Source, format: Format, zarr_format: int | None, options: Options) -> View:
    """Of a target that is yet to be written."""
    if layout := _chosen(source, format, options):
        return _laid_out(layout, source, format, zarr_format or 3, options.only)
    return translate(source, format, zarr_format, options.only, lossy=options.is_lossy)


def view_if_laid_out(source: Source, options: Options) -> View | None:
    """For the names and shapes that users see in its zarr store."""
    with suppress(NextpixError):  # which the conversion will report
        return view_for(source, ZARR, 3, options) if _chosen(source, ZARR, options) else None
    return None


def view_like(source: Source, target: Source) -> View:
    """To compare with a finished target."""
    layout, stored = _found_in(target, source), record.read(target)
    if layout is None:
        view = translate(source, target.format, target.zarr_format, like=target)
        if source.format is TIFF and not view.same_format and not (stored and RECIPE in stored.origin):
            _take_descriptions(view, target)
        return view
    zarr_format = target.zarr_format or (2 if _OME_IN_FORMAT_2 & target.nodes[""].attrs.keys() else 3)
    view = _laid_out(layout, source, target.format, zarr_format, like=target)
    # A layout's own metadata depends on samples and on GDAL's version, so it need only match the digest.
    entries = stored.objects if stored else {}
    for path in view.made & target.nodes.keys() & entries.keys():
        if entries[path].partition(":")[0] == digest.entry(target.nodes[path]):
            view.nodes[path].attrs = without_our_attributes(target.nodes[path]).attrs
    return view


def _take_descriptions(view: View, target: Source) -> None:
    """Release 0.1.0 made less of a TIFF's tags. The tags themselves are still compared."""
    for path in view.nodes.keys() & target.nodes.keys():
        theirs = target.nodes[path].attrs
        description = {
            name: theirs[name] for name in theirs.keys() - undescribed(target.nodes[path]).attrs.keys()
        }
        view.nodes[path].attrs = undescribed(view.nodes[path]).attrs | description


def _chosen(source: Source, format: Format, options: Options) -> _Layout | None:
    if format is not ZARR and options.layout != "netcdf":
        return None
    if options.layout == "ome":
        return None if ome.is_in(source) else ome_zarr.lay_out
    # A store keeps its layout, unless it is what release 0.1.0 made of a TIFF.
    is_file = isinstance(source, FileSource)
    if options.restoring or not (is_file or (source.format is ZARR and record.is_of_first_release(source))):
        return None
    # In a tree its store is named .ome.zarr then, whatever the file holds.
    if options.layout is None and is_file and re.search(r"(?i)\.ome\.\w+$", places.name_of(source.location)):
        return ome_zarr.lay_out
    if geotiff.is_in(source):
        return geotiff.lay_out
    is_ome = options.layout is None and ome_xml.ATTRIBUTE in source.nodes[""].attrs and not ome.is_in(source)
    return ome_zarr.lay_out if is_ome else None


def _found_in(target: Source, source: Source) -> _Layout | None:
    if target.format is HDF5:  # which an OME-Zarr store was converted to in its turn
        ours, theirs = ({"ome", *_OME_IN_FORMAT_2} & one.nodes[""].attrs.keys() for one in (target, source))
        is_ome = bool(ours and not theirs)
    else:
        is_ome = ome.is_in(target) and not ome.is_in(source)
    if is_ome:
        return ome_zarr.lay_out
    return geotiff.lay_out if geotiff.SAMPLES in target.nodes and geotiff.is_in(source) else None


def _laid_out(
    layout: _Layout,
    source: Source,
    format: Format,
    zarr_format: int,
    only: tuple[str, ...] = (),
    like: Source | None = None,
) -> View:
    # As if lossy, so that netCDF's packed variables stay packed: what undoes that goes by their paths.
    view = translate(source, ZARR, zarr_format, only, lossy=True, is_laid_out=True)
    if record.is_of_first_release(source):
        view.nodes = described_anew(view.nodes)
    layout(view)
    if format is ZARR:
        return view
    outer = translate(view, format, like=like)
    outer.source, outer.made = source, view.made
    outer.origins = {path: view.origins[old] for path, old in outer.origins.items() if old in view.origins}
    return outer
