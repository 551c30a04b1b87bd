"""Any source as a zarr store that xarray and OME-Zarr readers understand."""

import dataclasses
import re
from typing import Any

import numpy as np

from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import (
    Array,
    Group,
    Link,
    Node,
    Note,
    SideFile,
    holds_text,
    is_long_double,
    join,
)
from nextpix.convert.content.view import (
    View,
    all_values,
    as_json_text,
    converted,
    each,
    no_data_mark,
)
from nextpix.convert.formats.hdf5 import HDF5, datatypes, dimensions
from nextpix.convert.formats.netcdf import DETAILS, NOT_A_COORDINATE, to_zarr
from nextpix.convert.formats.plain import NETCDF3
from nextpix.convert.formats.zarr import ome
from nextpix.convert.formats.zarr.conventions import as_xarray_reads
from nextpix.runtime import system

TEXT = np.dtypes.StringDType()
LINKS_ATTRIBUTE = "hdf5_links"
_USER_BLOCK = "hdf5_user_block"
_LONGEST_USER_BLOCK = 1 << 20  # bytes, as an attribute, which every reader of the store loads
_RESERVED = re.compile(r"\.+|zarr\.json|\.z(array|group|attrs|metadata)", re.IGNORECASE)
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")


def fill(view: View, nodes: list[Node], side_files: dict[str, SideFile]) -> None:
    source = view.source
    is_netcdf = source.format is HDF5 and any(
        dimensions.is_scale(node) or "_NCProperties" in node.attrs for node in nodes
    )
    is_dataset = is_netcdf or any(array.dims for array in source.arrays)
    # A store that release 0.1.0 or another program wrote has no details, and is compared without them.
    has_details = source.format is HDF5 and is_dataset
    has_details &= view.like is None or DETAILS in view.like.nodes[""].attrs
    if has_details:
        nodes = to_zarr.as_read(view, nodes)
        nodes = [node for node in nodes if not dimensions.is_placeholder(node)]
    elif source.format is NETCDF3:
        nodes = to_zarr.classic_as_read(view, nodes)
    paths = _safe_paths([*(node.path for node in nodes), *side_files], view)
    for node in nodes:
        if isinstance(node, Link) or (isinstance(node, Array) and node.virtual):
            _record_link(view, node, paths[node.path])
        elif isinstance(node, Group):
            view.put(Group(paths[node.path], _attributes(view, node, is_netcdf)), node.path)
        elif not isinstance(node, Array):
            has_more = node.attrs or node.traits.get("comment")
            text = "is a named type, which zarr does not have" + ", with attributes or a comment" * bool(
                has_more
            )
            (view.left_out if has_more else view.notes).append(Note(node.path, text))
        elif not dimensions.is_placeholder(node):
            view.put(_array(view, node, paths[node.path], is_netcdf, is_dataset), node.path)
    view.is_dataset = source.format in (HDF5, NETCDF3) and any(array.dims for array in view.arrays)
    if has_details:
        to_zarr.move_details_to_groups(view)
    view.side_files = {paths[name]: content for name, content in side_files.items()}
    view.origins |= {paths[name]: name for name in side_files}
    for name in view.side_files:
        if (folder := name.rpartition("/")[0]) not in view.nodes and not source.zarr_format:
            view.add(Group(folder))
    if source.zarr_format:
        ome.move_metadata(view)
    if "user block" in source.nodes[""].traits:
        _add_user_block(view, source.nodes[""].traits["user block"])


def _add_user_block(view: View, block: SideFile) -> None:
    """Without its trailing zeros. Release 0.1.0 made an attribute of any length."""
    length = start = 0
    for part in block.parts():
        length = start + used if (used := len(part.rstrip(b"\0"))) else length
        start += len(part)
    if not length:
        return
    block, attrs = block.part(0, length), view.nodes[""].attrs
    if length <= _LONGEST_USER_BLOCK or (view.like is not None and _USER_BLOCK in view.like.nodes[""].attrs):
        _add(view, "", attrs, _USER_BLOCK, b"".join(block.parts()))
        view.note("", f"the user block becomes the attribute {_USER_BLOCK}")
    else:
        name = _USER_BLOCK
        while name in view.nodes:
            name += "_"
        view.side_files[name] = block
        view.note("", f"the user block becomes the file {name}")


def _add(view: View, path: str, attrs: dict[str, Any], name: str, value: Any) -> None:
    """An attribute for something that zarr has no place for."""
    if attrs.setdefault(name, to_json(value)) != to_json(value):
        view.left_out.append(
            Note(path, f"has an attribute {name} of its own, so what belongs there is not kept")
        )


def _safe_paths(paths: list[str], view: View) -> dict[str, str]:
    """A target that exists may have been written on a system with other rules for names."""
    safe = _paths_under(system.NAME_RULES, paths, view)
    if view.like is not None and not (held := {*view.like.nodes, *view.like.side_files}) >= {*safe.values()}:
        choices = (_paths_under(rules, paths, view) for rules in system.ALL_NAME_RULES)
        safe = max(safe, *choices, key=lambda choice: len(held.intersection(choice.values())))
    for path in safe:
        old, new = (one.rpartition("/")[2] for one in (path, safe[path]))
        if old not in (new, NOT_A_COORDINATE + new):
            view.note(path, f"is renamed to {new}")
    return safe


def _paths_under(rules: system.NameRules, paths: list[str], view: View) -> dict[str, str]:
    """A name becomes a file's name, so it must not lead elsewhere or pass for zarr's own files."""
    axes = {name for array in view.source.arrays for name in array.dims or ()}
    safe, owners = {"": ""}, dict[str, str]()
    # Of two names that the system takes for the same, a coordinate keeps its own.
    for path in sorted(paths, key=lambda path: (path.rpartition("/")[2] in axes, path)):
        folder, _, name = path.rpartition("/")
        owners[join(folder, rules.fold(name))] = path

    def mapped(path: str) -> str:
        if path not in safe:
            folder, _, name = path.rpartition("/")
            new = rules.forbidden.sub(_escaped_match, _UNSAFE.sub(_escaped_match, name))
            new = _escaped(new[0]) + new[1:] if _RESERVED.fullmatch(new) else new
            new = new.removeprefix(NOT_A_COORDINATE) if view.source.format is HDF5 else new
            while owners.setdefault(join(folder, rules.fold(new)), path) != path:
                new += "_"
            safe[path] = join(mapped(folder), new)
        return safe[path]

    for path in paths:
        mapped(path)
    return safe


def _escaped_match(match: re.Match[str]) -> str:
    return _escaped(match[0])


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode("utf-8", "surrogateescape"))


def _record_link(view: View, node: Node, path: str) -> None:
    if isinstance(node, Link):
        to = f"{node.file}:{node.to}" if node.file else "/" + node.to if node.kind == "hard" else node.to
        what, record = f"{node.kind} link to {to}", to
    else:
        record = sorted({f"{file}:{dataset}" for file, dataset, *_ in node.traits["mapping"]})  # type: ignore[assignment]
        what = f"virtual dataset over {', '.join(record[:3])}{', ...' * (len(record) > 3)}"
    folder, _, name = path.rpartition("/")
    links = view.nodes[folder].attrs.setdefault(LINKS_ATTRIBUTE, {})
    if not isinstance(links, dict):
        view.left_out.append(Note(node.path, f"{what}; zarr has no such thing"))
        return
    links[name] = to_json(record)
    is_inside = isinstance(node, Link) and not node.file
    note = Note(
        node.path,
        f"{what}; zarr has no such thing, so only the attribute {LINKS_ATTRIBUTE} records it",
    )
    (view.notes if is_inside else view.left_out).append(note)


def _attributes(view: View, node: Node, is_netcdf: bool) -> dict[str, Any]:
    if view.source.format is not HDF5:
        return dict(node.attrs)
    attrs, lost = {}, dict[str, list[str]]()
    details = node.attrs[DETAILS] if isinstance(node.attrs.get(DETAILS), dict) else {}
    for name, value in dimensions.own_attributes(node).items():
        value = datatypes.with_true_byte_order(value)
        if is_netcdf and isinstance(value, np.ndarray) and value.shape == (1,):
            value = value[0]  # netCDF has no scalar attributes
        losses: set[str] = set()
        if is_netcdf and type(value).__name__ == "Empty" and value.dtype.kind == "S":
            value = ""
        is_typed = details.get("types", {}).get(name)
        attrs[name] = to_zarr.as_xarray_would(value, losses) if is_typed else to_json(value, losses)
        if name == DETAILS:
            continue
        if name != "_FillValue" or not isinstance(node, Array) or no_data_mark(view.source, node) is None:
            for loss in losses:
                lost.setdefault(loss, []).append(name)
    for loss, names in sorted(lost.items()):
        view.note(node.path, f"attribute {', '.join(names)}: {loss}")
    kinds = [node.traits.get("type"), *node.traits.get("attribute types", {}).values()]
    kept = kinds[0] if isinstance(node, Array) and "enum" in (node.dtype.metadata or {}) else None
    if any(kind is not None and kind.has_labels and kind != kept for kind in kinds):
        view.left_out.append(
            Note(node.path, "has a type with a tag or with names, of which zarr keeps only the values")
        )
    if node.traits.get("comment"):
        _add(view, node.path, attrs, "hdf5_comment", node.traits["comment"])
    return attrs


def _array(view: View, node: Array, path: str, is_netcdf: bool, is_dataset: bool) -> Array:
    attrs, mark = _attributes(view, node, is_netcdf), no_data_mark(view.source, node)
    has_dims = bool(node.dims and all(node.dims)) or (not node.shape and is_dataset)
    array = _in_a_zarr_type(view, node, attrs)
    dims = (node.dims or ()) if has_dims and array.shape == node.shape else None
    if dims is None and any(node.dims or ()):
        text = f"loses the names of its axes, {node.dims}, since zarr readers need all or none"
        (view.notes if view.source.format is HDF5 else view.left_out).append(Note(node.path, text))
    if mark is None and "_FillValue" in attrs and view.source.format is HDF5:
        attrs["hdf5_FillValue"] = attrs.pop("_FillValue")  # xarray would refuse the whole store
        view.note(node.path, "attribute _FillValue: is not a number, and is renamed to hdf5_FillValue")
    array = as_xarray_reads(view, dataclasses.replace(array, attrs=attrs), dims, mark)
    return dataclasses.replace(array, path=path, traits={}, maxshape=None, portable=False)


def _in_a_zarr_type(view: View, array: Array, attrs: dict[str, Any]) -> Array:
    dtype = array.dtype
    if array.traits.get("empty"):
        view.note(array.path, "has no shape, and becomes an array of length 0")
    if dtype.subdtype:
        inner, outer = dtype.shape, array
        view.note(array.path, f"has elements of shape {inner}, which become axes")
        array = dataclasses.replace(
            converted(outer, dtype.base, np.asarray),
            shape=outer.shape + inner,
            chunks=outer.chunks and outer.chunks + inner,
            reader=lambda region: outer.read_with_elements(region),
        )
        dtype = dtype.base
    if dtype.metadata and "enum" in dtype.metadata and "enum" not in attrs.get(DETAILS, ()):
        _add(view, array.path, attrs, "hdf5_enum", dtype.metadata["enum"])
        view.note(array.path, "is an enumeration; its names go to the attribute hdf5_enum")
    if holds_text(dtype):
        if all(isinstance(to_json(item), str) for item in all_values(array)):
            return converted(array, TEXT, each(bytes.decode, TEXT))
        view.note(array.path, "holds text that is not UTF-8, which stays bytes")
        return converted(array, object, np.asarray)
    plain = dtype if dtype == TEXT or view.source.zarr_format else _plain(dtype)
    if plain is None:
        view.note(array.path, "has a type that zarr lacks; each element becomes JSON text")
        as_text = each(as_json_text, TEXT)
        return converted(array, TEXT, lambda values: as_text(datatypes.with_true_byte_order(values)))
    if view.zarr_format == 3 and plain.kind not in "OT" and plain != plain.newbyteorder("<"):
        view.note(array.path, "is big-endian, which zarr 3 does not record; the values are the same")
        plain = plain.newbyteorder("<")
    if plain.kind in "biufc":
        return dataclasses.replace(
            array,
            dtype=plain,
            ordinary=True,
            reader=lambda region: array.read(region).astype(plain, copy=False),
        )
    return converted(array, plain, lambda values: values.astype(plain, copy=False))


def _plain(dtype: np.dtype) -> np.dtype | None:
    """The same type without padding or HDF5's extras; None if zarr has nothing like it."""
    if dtype.names:
        fields = [dtype[name] for name in dtype.names]
        plain = [None if field.names or field.subdtype else _plain(field) for field in fields]
        return (
            None
            if any(field is None for field in plain)
            else np.dtype(list(zip(dtype.names, plain, strict=True)))
        )
    return None if dtype.hasobject or is_long_double(dtype) or not dtype.itemsize else np.dtype(dtype.str)
