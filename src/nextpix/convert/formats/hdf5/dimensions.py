"""The names of a dataset's axes, from dimension scales, netCDF's conventions or labels."""

from typing import Any

import numpy as np

from nextpix.convert.content.nodes import Array, Node, Reference, Source

# Attributes through which HDF5 and netCDF record dimensions. Other formats have their own way.
BOOKKEEPING = {
    *("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"),
    *("_Netcdf4Coordinates", "_Netcdf4Dimid", "_NCProperties", "_nc3_strict"),
}
_MARKS = {"CLASS", "DIMENSION_LIST", "DIMENSION_LABELS"}
PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"


def is_scale(node: Node) -> bool:
    return "CLASS" in node.attrs and text_of(node.attrs["CLASS"]) == "DIMENSION_SCALE"


def is_placeholder(node: Node) -> bool:
    """Whether this dataset only gives a netCDF dimension its name and length."""
    return is_scale(node) and text_of(node.attrs.get("NAME")).startswith(PLACEHOLDER)


def own_attributes(node: Node) -> dict[str, Any]:
    """All but the bookkeeping."""
    hidden = BOOKKEEPING | ({"CLASS", "NAME"} if is_scale(node) else set())
    return {name: value for name, value in node.attrs.items() if name not in hidden}


def name_dimensions(source: Source) -> None:
    arrays = [array for array in source.arrays if not _MARKS.isdisjoint(array.attrs)]
    by_id = {
        int(array.attrs["_Netcdf4Dimid"]): _name(array.path)
        for array in arrays
        if "_Netcdf4Dimid" in array.attrs and is_scale(array)
    }
    for array in arrays:
        names = _names(array, by_id)
        if len(names) == len(array.shape) and any(names):
            array.dims = tuple(names)


def _names(array: Array, by_id: dict[int, str]) -> list[str | None]:
    if is_scale(array):
        ids = np.ravel(array.attrs.get("_Netcdf4Coordinates", []))
        return [_name(array.path)] if len(array.shape) == 1 else [by_id.get(int(number)) for number in ids]
    names = [text_of(label) or None for label in np.ravel(array.attrs.get("DIMENSION_LABELS", []))]
    names += [None] * (len(array.shape) - len(names))
    for axis, scales in zip(range(len(names)), np.ravel(array.attrs.get("DIMENSION_LIST", [])), strict=False):
        first = scales[0] if isinstance(scales, np.ndarray) and scales.size else None
        if isinstance(first, Reference) and first.path:
            names[axis] = _name(first.path)
    return names


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def text_of(value: Any) -> str:
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else ""
    )
