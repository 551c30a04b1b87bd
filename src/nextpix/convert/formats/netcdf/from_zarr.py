"""Giving the nodes of a zarr store what netCDF had, or needs, in HDF5."""

import base64
import dataclasses
from typing import Any

import numpy as np

from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Node, Source, join, parents, show
from nextpix.convert.content.view import View, with_fill
from nextpix.convert.formats.netcdf import NOT_A_COORDINATE, default_fill, details_of, packing
from nextpix.errors import CorruptDataError


def in_their_order(view: View, nodes: list[Node]) -> list[Node]:
    """zarr lists members by name."""
    places = {
        join(node.path, str(name)): place
        for node in nodes
        for place, name in enumerate(details_of(view.source, node.path).get("members") or ())
    }

    def rank(node: Node) -> list[tuple[int, str]]:
        return [(places.get(path, len(places)), path) for path in [*reversed(parents(node.path)), node.path]]

    return sorted(nodes, key=rank) if places else nodes


def with_details(view: View, original: Node, node: Node) -> Node:
    """`node` is what `original` becomes in plain HDF5."""
    details = details_of(view.source, original.path)
    if not details:
        return node
    types, hidden = details.get("types", {}), dict(details.get("hidden", {}))
    attrs = dict(node.attrs)
    if "_FillValue" in types and "hdf5_FillValue" in attrs:
        hidden["_FillValue"] = original.attrs["hdf5_FillValue"]
        del attrs["hdf5_FillValue"]
    attrs |= with_types(
        {name: original.attrs[name] for name in original.attrs.keys() - {"_FillValue"}}, types
    )
    hidden = with_types(hidden, types)
    if isinstance(node, Array):
        if "packed as" in details:
            packed = _repacked(view, node, np.dtype(details["packed as"]), hidden)
            node, hidden = packed or node, hidden if packed else {}
        node = _growing_as_before(node, details.get("unlimited", []), (attrs | hidden).get("_FillValue"))
    else:
        growing = details.get("unlimited", [])
        sizes = {name: (length, name in growing) for name, length in details.get("dimensions", {}).items()}
        node = dataclasses.replace(node, traits={"dimensions": sizes})
        attrs |= {"_nc3_strict": np.int32(1)} if details.get("classic") else {}
    attrs |= hidden
    return dataclasses.replace(node, attrs={name: attrs[name] for name in types if name in attrs} | attrs)


def with_types(values: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """Leaves out those that have since been given a value that their type does not hold."""
    found = {name: _as_type(value, types[name]) for name, value in values.items() if types.get(name)}
    return {name: value for name, value in found.items() if value is not None}


def _as_type(value: Any, name: str) -> Any:
    kind, is_list = name.removesuffix("[]"), name.endswith("[]")
    items = np.array(value, object, ndmin=is_list)
    if kind in ("char", "string"):
        import h5py  # only here, since every recipe needs this module

        texts = [_bytes_of(item) for item in items.flat]
        if None in texts or (kind == "string" and any(b"\0" in text for text in texts if text)):
            return None
        typed = np.array(texts, "S" if kind == "char" else h5py.string_dtype()).reshape(items.shape)
        return typed if typed.ndim or kind == "string" else typed[()]
    try:
        with np.errstate(all="ignore"):
            typed = items.astype(kind)
    except (OverflowError, TypeError, ValueError):
        return None
    pairs = zip(items.flat, typed.ravel().tolist(), strict=True)
    return typed[()] if all(to_json(old) == to_json(new) for old, new in pairs) else None


def _bytes_of(item: Any) -> bytes | None:
    if isinstance(item, dict) and item.keys() == {"base64"}:
        return base64.b64decode(item["base64"])
    return item.encode("utf-8", "surrogatepass") if isinstance(item, str) else None


def _repacked(view: View, array: Array, dtype: np.dtype, attrs: dict[str, Any]) -> Array | None:
    if view.like is not None:
        folder, _, name = array.path.rpartition("/")
        other = view.like.nodes.get(join(folder, NOT_A_COORDINATE + name)) or view.like.nodes.get(array.path)
        is_wanted = isinstance(other, Array) and other.dtype == dtype
    else:
        is_wanted = not view.is_lossy
    packed = packing.repacked(array, dtype, attrs) if is_wanted and "scale_factor" in attrs else None
    if packed is None:
        view.note(
            array.path, "was packed in netCDF, but stays unpacked, since packing would change its values"
        )
    return packed


def as_packed(store: Source, array: Array) -> Array:
    """The integers that netCDF had, if the store holds their values instead."""
    details = details_of(store, array.path)
    if "packed as" not in details:
        return array
    attrs = with_types(details.get("hidden", {}), details.get("types", {}))
    packed = (
        packing.repacked(array, np.dtype(details["packed as"]), attrs) if "scale_factor" in attrs else None
    )
    if packed is None:
        raise CorruptDataError(
            f"{show(array.path)} would have values that the integers of its netCDF file cannot hold; "
            "restore that file, and convert it instead"
        )
    return packed


def _growing_as_before(array: Array, unlimited: list[int], mark: Any) -> Array:
    if not unlimited:
        return array
    maxshape = tuple(None if axis in unlimited else length for axis, length in enumerate(array.shape))
    if array.dtype.kind in "iuf" and array.list_chunks() is None:  # what later records will read as
        array = with_fill(array, default_fill(array.dtype) if mark is None else np.ravel(mark)[0])
    return dataclasses.replace(array, maxshape=maxshape)


def names_beside_dimensions(view: View, nodes: list[Node]) -> dict[str, str]:
    """New paths for the variables whose names netCDF needs for dimensions."""
    arrays = [node for node in nodes if isinstance(node, Array) and node.path]
    taken = {
        join(array.path.rpartition("/")[0], name) for array in arrays for name in array.dims or () if name
    }
    taken |= {
        join(node.path, name)
        for node in nodes
        for name in details_of(view.source, node.path).get("dimensions", ())
    }
    paths: dict[str, str] = {}
    for array in arrays:
        folder, _, name = array.path.rpartition("/")
        new = join(folder, NOT_A_COORDINATE + name)
        if array.path in taken and array.dims != (name,) and new not in view.source.nodes:
            paths |= {array.path: new} if view.like is None or new in view.like.nodes else {}
    return paths
