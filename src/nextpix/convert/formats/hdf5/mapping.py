"""A source of another format as an HDF5 file. Its attributes are JSON values."""

import dataclasses
import json
from typing import Any

import h5py
import numpy as np

from nextpix.convert.content.nodes import Array, Group, Node, SideFile
from nextpix.convert.content.view import View, as_json_text, bytes_as_array, converted, each, no_data_mark
from nextpix.convert.formats.netcdf import DETAILS, details_of, from_zarr

LONE_ARRAY = "data"  # the root of an HDF5 file must be a group
_TEXT = h5py.string_dtype()


def fill(view: View, nodes: list[Node], side_files: dict[str, SideFile]) -> None:
    renamed = from_zarr.names_beside_dimensions(view, nodes)
    for node in from_zarr.in_their_order(view, nodes):
        plain = _array(view, node) if isinstance(node, Array) else Group(node.path, _attributes(view, node))
        new = from_zarr.with_details(view, node, plain)
        view.put(dataclasses.replace(new, path=renamed.get(node.path, new.path)), node.path)
    for name, content in side_files.items():
        folder = name.rpartition("/")[0]
        while isinstance(view.nodes.get(folder), Array) or name in view.nodes:
            name, folder = "_" + name, "_" + folder
        view.note(name, "is a file, and becomes a dataset of its bytes")
        view.add(bytes_as_array(name, content))


def _array(view: View, node: Array) -> Array:
    attrs, mark = _attributes(view, node), no_data_mark(view.source, node)
    if node.dims is not None:
        attrs.pop("_ARRAY_DIMENSIONS", None)
    if mark is not None:
        attrs["_FillValue"] = np.array([mark], node.dtype)
    array, kind = node, node.dtype.kind
    if kind in "UT":
        array = converted(node, _TEXT, each(str, _TEXT))
    elif kind in "mM":
        view.note(
            node.path, f"holds {node.dtype.name}, which becomes int64; the attribute numpy_dtype says so"
        )
        attrs["numpy_dtype"] = node.dtype.name
        array = converted(node, np.int64, lambda values: values.astype(np.int64))
    elif not _fits_hdf5(node.dtype):
        view.note(node.path, "has a type that HDF5 lacks; each element becomes JSON text")
        array = converted(node, _TEXT, each(as_json_text, _TEXT))
    return dataclasses.replace(array, path=node.path or LONE_ARRAY, attrs=attrs, portable=False)


def _fits_hdf5(dtype: np.dtype) -> bool:
    try:
        h5py.h5t.py_create(dtype, logical=True)
    except (TypeError, ValueError):
        return False
    return True


def _attributes(view: View, node: Node) -> dict[str, Any]:
    attrs = {name: _native(value) for name, value in node.attrs.items() if name != DETAILS}
    as_text = [name for name, value in attrs.items() if value is None]
    if untyped := [
        name for name in as_text if not details_of(view.source, node.path).get("types", {}).get(name)
    ]:
        view.note(
            node.path, f"attribute {', '.join(untyped)}: HDF5 has no such type, so it becomes JSON text"
        )
    return attrs | {name: json.dumps(node.attrs[name]) for name in as_text}


def _native(value: Any) -> Any:
    """A string, or a number or regular list of one kind as numpy holds it. None for anything else."""
    try:
        items = np.array(value, object)
        kinds = set(map(type, items.flat))
        if kinds == {str}:
            is_storable = all(b"\0" not in item.encode() for item in items.flat)
            return (items.astype(_TEXT) if items.ndim else value) if is_storable else None
        if kinds == {bool} or kinds <= {int, float}:
            numbers = np.array(value)
            is_exact = all(
                a == b or a != a for a, b in zip(items.flat, numbers.ravel().tolist(), strict=True)
            )
            return numbers[()] if is_exact and numbers.dtype != object else None
    except ValueError:  # ragged, or text that is not Unicode
        pass
    return None
