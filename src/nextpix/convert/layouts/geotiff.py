"""A GeoTIFF as the dataset that rioxarray makes of it. Each overview and mask has a group of its own."""

import dataclasses
import functools
import json
import math
from collections import Counter
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.convert.content.arrangement import arranged
from nextpix.convert.content.nodes import Array, Group, Source, join
from nextpix.convert.content.view import View
from nextpix.convert.formats.tiff import georeference
from nextpix.convert.formats.tiff.description import MASK, REDUCED, TAGS, stored_tags
from nextpix.convert.formats.tiff.georeference import Georeference
from nextpix.convert.formats.zarr.conventions import as_xarray_reads

_SYSTEM, SAMPLES = "spatial_ref", "band_data"
_PAGE_TAGS = "tiff_page_tags"


def is_in(source: Source) -> bool:
    """Pages that lie in different places have no coordinates in common."""
    first = next((one for path in ("", "0", "0/0") if isinstance(one := source.nodes.get(path), Array)), None)
    if first is None or not all(_has_a_grid(array) for array in source.arrays):
        return False
    pages = first.attrs.get(_PAGE_TAGS, {})
    is_alike = isinstance(pages, dict) and all(georeference.TAGS.isdisjoint(own) for own in pages.values())
    return is_alike and Georeference.of(stored_tags(first)) is not None


def _has_a_grid(array: Array) -> bool:
    return bool(array.nbytes and stored_tags(array)) and {"y", "x"} <= {*(array.dims or ())}


def lay_out(view: View) -> None:
    nodes, view.side_files, origins = view.start_again()
    view.origins = {name: origins[name] for name in view.side_files if name in origins}
    view.add(Group("", {} if isinstance(nodes[""], Array) else nodes[""].attrs))
    view.is_dataset, counts = True, Counter[str]()
    for number, source in enumerate(node for node in nodes.values() if isinstance(node, Array)):
        flags = stored_tags(source).get("NewSubfileType", 0) if number else 0
        kind = "mask" if flags & MASK else "overview" if flags & REDUCED else "image"
        counts[kind] += 1
        folder, array = f"{kind}_{counts[kind]}" if number else "", _with_bands(source)
        if kind == "image":  # which the overviews and masks after it belong to
            full, tags = array.shape[-2:], stored_tags(source)
            place = Georeference.of(tags)
            system = place.system_attributes(functools.partial(view.note, source.path)) if place else {}
        attrs, mark = _attributes(array, {} if kind == "mask" else tags)
        if place:
            attrs |= {"grid_mapping": _SYSTEM, "coordinates": _SYSTEM, "AREA_OR_POINT": place.pixel_is}
            _add_coordinates(view, folder, place.resized(full, array.shape[-2:]), system, array)
        array = dataclasses.replace(array, path=join(folder, SAMPLES), attrs=attrs)
        view.put(as_xarray_reads(view, array, array.dims, mark), origins[source.path])
        _add(view, join(folder, "band"), np.arange(1, array.shape[-3] + 1), {})


def _attributes(array: Array, tags: dict[str, Any]) -> tuple[dict[str, Any], np.generic | None]:
    """With its no-data value. Tags become text, so that xarray can write the dataset to netCDF."""
    attrs = array.attrs | georeference.band_attributes(tags, array.shape[-3])
    attrs |= {name: json.dumps(attrs[name]) for name in (TAGS, _PAGE_TAGS) if name in attrs}
    mark = _no_data(tags, array.dtype)
    if mark is None or not np.isfinite(mark):
        attrs.pop("nodata", None)  # rioxarray refuses one that does not fit, and strict JSON has no NaN
    return attrs, mark


def _with_bands(array: Array) -> Array:
    """As (band, y, x), after any axes along which its pages are stacked."""
    axes = {name: (axis,) for axis, name in enumerate(array.dims or ())}
    plane = axes.pop("s", ()), axes.pop("y"), axes.pop("x")
    names = (*("page" if name == "i" else name for name in axes), "band", "y", "x")
    return dataclasses.replace(arranged(array, (*axes.values(), *plane))[()], dims=names)


def _no_data(tags: dict[str, Any], dtype: np.dtype) -> np.generic | None:
    """None too for one that no sample can have."""
    mark = georeference.no_data(tags.get("GDAL_NODATA"))
    if mark is None or dtype.kind == "b":
        return None
    if dtype.kind in "iu":
        fits = (
            math.isfinite(mark) and mark == int(mark) and np.iinfo(dtype).min <= mark <= np.iinfo(dtype).max
        )
        return dtype.type(mark) if fits else None
    # The largest float32 is often written with too few digits.
    largest = float(np.finfo(dtype).max)
    if math.isclose(abs(mark), largest, rel_tol=1e-6):
        mark = math.copysign(largest, mark)
    return None if largest < abs(mark) < math.inf else dtype.type(mark)


def _add_coordinates(
    view: View, folder: str, place: Georeference, system: dict[str, Any], array: Array
) -> None:
    _add(view, join(folder, _SYSTEM), np.array(0), system | place.grid_attributes())
    for axis, values in place.centres(*array.shape[-2:]).items():
        _add(view, join(folder, axis), values, place.axis_attributes(axis))


def _add(view: View, path: str, values: np.ndarray, attrs: dict[str, Any]) -> None:
    array = Array(
        path,
        attrs,
        shape=values.shape,
        dtype=values.dtype,
        portable=False,
        reader=lambda at: grid.cut(values, at),
    )
    view.make(as_xarray_reads(view, array, (path.rpartition("/")[2],) * values.ndim, None))
