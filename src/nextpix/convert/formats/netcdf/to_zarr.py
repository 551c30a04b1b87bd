"""The nodes of an HDF5 or netCDF-3 source as netCDF's readers see them, with the details that lead back."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from nextpix import grid
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Group, Node, Source, holds_text, join, parents
from nextpix.convert.content.view import View, derived, no_data_mark
from nextpix.convert.formats.hdf5 import dimensions
from nextpix.convert.formats.netcdf import (
    DETAILS,
    NOT_A_COORDINATE,
    default_fill,
    details_of,
    from_zarr,
    packing,
)
from nextpix.grid import Region, Shape


def as_read(view: View, nodes: list[Node]) -> list[Node]:
    lengths = _lengths(view.source)
    members: dict[str, list[Node]] = {}
    for node in nodes[1:]:
        members.setdefault(node.path.rpartition("/")[0], []).append(node)
    result = []
    for node in nodes:
        types = {name: type_of(value) for name, value in dimensions.own_attributes(node).items()}
        details: dict[str, Any] = {"types": types}
        if isinstance(node, Group):
            details |= _about_group(node, members.get(node.path, []), lengths)
        elif isinstance(node, Array) and not node.virtual and not dimensions.is_placeholder(node):
            details |= _about_axes(node) | {"enum": h5py.check_enum_dtype(node.dtype)}
            node = _unpacked(view, _with_every_record(view, node, lengths), details)
            node = _without_idle_mark(node, details)
        else:
            details = {}
        details = {name: value for name, value in details.items() if value}
        is_needed = details or not node.path  # the root's tells `verify` which mapping this was
        result.append(dataclasses.replace(node, attrs=node.attrs | {DETAILS: details}) if is_needed else node)
    return result


def classic_as_read(view: View, nodes: list[Node]) -> list[Node]:
    """Those of netCDF-3 have their details already, and JSON values."""
    result = [root := copy.deepcopy(nodes[0])]
    for node in nodes[1:]:
        assert isinstance(node, Array)
        details = root.attrs[DETAILS]["variables"][node.path]
        typed = dataclasses.replace(
            node, attrs=node.attrs | from_zarr.with_types(node.attrs, details["types"])
        )
        array = _without_idle_mark(_unpacked(view, typed, details), details)
        details |= {"hidden": as_json(details["hidden"])} if "hidden" in details else {}
        result.append(dataclasses.replace(array, attrs=as_json(array.attrs)))
    return result


def move_details_to_groups(view: View) -> None:
    for array in view.arrays:
        if details := array.attrs.pop(DETAILS, None):
            folder, _, name = array.path.rpartition("/")
            view.nodes[folder].attrs.setdefault(DETAILS, {}).setdefault("variables", {})[name] = details


def as_xarray_would(value: Any, losses: set[str]) -> Any:
    """NaN and infinities stay numbers, though strict JSON lacks them: as text they would break xarray."""
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind == "f":
        if not np.isfinite(value).all():
            losses.add("NaN and infinities are written as by xarray, which strict JSON readers refuse")
        return value.tolist()
    return [] if type(value).__name__ == "Empty" else to_json(value)


def as_json(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: as_xarray_would(value, set()) for name, value in attrs.items()}


def type_of(value: Any) -> str | None:
    if isinstance(value, (str, bytes)):
        return "string" if isinstance(value, str) else "char"
    dtype, is_empty = value.dtype if hasattr(value, "dtype") else np.dtype(object), not hasattr(value, "ndim")
    if dtype.kind == "S":
        return "char" if is_empty else "char[]"
    if holds_text(dtype) or (dtype.kind in "iuf" and dtype.itemsize <= 8 and not dtype.metadata):
        return ("string" if holds_text(dtype) else dtype.str[1:]) + "[]" * (is_empty or value.ndim > 0)
    return None


def _about_group(group: Group, members: list[Node], lengths: dict[str, int]) -> dict[str, Any]:
    scales = [node for node in members if isinstance(node, Array) and node.path in lengths]
    scales.sort(key=lambda scale: int(scale.attrs.get("_Netcdf4Dimid", 0)))
    return {
        "dimensions": {_name(scale): lengths[scale.path] for scale in scales},
        "unlimited": [_name(scale) for scale in scales if _is_unlimited(scale, 0)],
        "members": [
            _name(node).removeprefix(NOT_A_COORDINATE)
            for node in members
            if not dimensions.is_placeholder(node)
        ],
        "classic": "_nc3_strict" in group.attrs,
    }


def _about_axes(array: Array) -> dict[str, Any]:
    """With what HDF5 says of the axes beyond the one name each that zarr has."""
    attached = array.attrs.get("DIMENSION_LIST", ())
    is_plain = all(array.dims or [None]) and all(np.size(scales) == 1 for scales in attached)
    title = dimensions.text_of(array.attrs.get("NAME")) if dimensions.is_scale(array) else ""
    labels = [dimensions.text_of(label) for label in np.ravel(array.attrs.get("DIMENSION_LABELS", []))]
    return {
        "unlimited": [axis for axis in range(len(array.shape)) if _is_unlimited(array, axis)],
        "scales": None if is_plain else list(attached),
        "labels": None if all(array.dims or ()) and tuple(labels) == array.dims else labels,
        "scale name": None if title == _name(array) else title,
    }


def _name(node: Node) -> str:
    return node.path.rpartition("/")[2]


def _is_unlimited(array: Array, axis: int) -> bool:
    return array.maxshape is not None and array.maxshape[axis] is None


def _scale_of(source: Source, array: Array, axis: int) -> Array | None:
    name = array.dims[axis] if array.dims else None
    found = (source.nodes.get(join(folder, name)) for folder in parents(array.path) if name)
    return next((one for one in found if isinstance(one, Array) and dimensions.is_scale(one)), None)


def _growing_axes(source: Source, array: Array) -> dict[int, str]:
    """The path of the unlimited dimension of each axis that has one."""
    scales = {axis: _scale_of(source, array, axis) for axis in range(len(array.maxshape or ()))}
    return {
        axis: scale.path
        for axis, scale in scales.items()
        if scale and scale.shape and _is_unlimited(array, axis) and _is_unlimited(scale, 0)
    }


def _lengths(source: Source) -> dict[str, int]:
    """Of each dimension. An unlimited one is as long as its longest variable."""
    lengths = {
        array.path: array.shape[0] for array in source.arrays if array.shape and dimensions.is_scale(array)
    }
    for array in source.arrays:
        for axis, path in _growing_axes(source, array).items():
            lengths[path] = max(lengths[path], array.shape[axis])
    return lengths


def _with_every_record(view: View, array: Array, lengths: dict[str, int]) -> Array:
    growing = _growing_axes(view.source, array)
    shape = tuple(lengths[growing[axis]] if axis in growing else n for axis, n in enumerate(array.shape))
    if shape == array.shape:
        return array
    view.note(array.path, f"is stored as {array.shape}, and is filled up to {shape} as netCDF reads it")
    blank, written = _blank(view.source, array), array.list_chunks()
    if array.fill is None or blank.tobytes() != np.array(array.fill, array.dtype).tobytes():
        written = None
    elif written is None:
        written = set(grid.indices(array.shape, array.grain))
    if written is not None and len(written) == grid.count(shape, array.grain):
        written = None
    step = functools.partial(_pad, array.shape, blank)
    return derived(array, step, shape=shape, list_chunks=lambda: written)


def _blank(source: Source, array: Array) -> np.ndarray:
    blank, mark = np.zeros((), array.dtype), no_data_mark(source, array)
    if array.dtype.kind in "biufc":
        blank[()] = default_fill(array.dtype) if mark is None else mark
    elif holds_text(array.dtype) or array.dtype.kind == "S":
        blank[()] = dimensions.text_of(np.ravel(array.attrs.get("_FillValue", b""))[0]).encode()
    elif array.dtype == object:
        blank[()] = np.zeros(0)
    return blank


def _pad(
    stored: Shape, blank: np.ndarray, read: Callable[[Region], np.ndarray], region: Region
) -> np.ndarray:
    values = np.full(grid.extent(region), blank)
    shared = grid.intersection(region, grid.whole(stored))
    if min(grid.extent(shared)) > 0:
        values[grid.within(shared, region)] = read(shared)
    return values


def _without_idle_mark(array: Array, details: dict[str, Any]) -> Array:
    """NaN as `missing_value` masks nothing more, and readers of strict JSON would refuse the array."""
    mark = np.asarray(array.attrs.get("missing_value", 0))
    if array.dtype.kind != "f" or mark.dtype.kind != "f" or not np.isnan(mark).all():
        return array
    attrs = dict(array.attrs)
    details.setdefault("hidden", {}).setdefault("missing_value", attrs.pop("missing_value"))
    return dataclasses.replace(array, attrs=attrs)


def _unpacked(view: View, array: Array, details: dict[str, Any]) -> Array:
    if not packing.is_in_float32(array):
        return array
    if packing.changes_nothing(array):
        details["hidden"] = {name: array.attrs[name] for name in packing.FACTORS if name in array.attrs}
        attrs = {name: value for name, value in array.attrs.items() if name not in packing.FACTORS}
        return dataclasses.replace(array, attrs=attrs)
    if view.like is not None:
        is_wanted = "packed as" in details_of(view.like, array.path.replace(NOT_A_COORDINATE, ""))
    else:  # a bound is kept in packed units
        is_wanted = not view.is_lossy and not ((settings := array.read_settings()) and settings.loss)
    result = packing.unpacked(array) if is_wanted else None
    if result is None:
        view.note(
            array.path, "stays packed; xarray unpacks it to float64 from zarr, and to float32 from netCDF"
        )
        return array
    view.note(array.path, "is stored unpacked, as the float32 values that xarray reads from netCDF")
    details["packed as"] = array.dtype.str
    details["hidden"] = {name: array.attrs[name] for name in packing.PACKED_ATTRIBUTES if name in array.attrs}
    return result
