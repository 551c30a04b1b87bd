"""Consolidated metadata: a group's copy of its members' documents, which readers use in their place."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import zarr
import zarr.buffer

from nextpix.convert.content.nodes import Array, Node, Note, join, parents, reading, show

if TYPE_CHECKING:
    from nextpix.convert.formats.zarr.source import ZarrSource


def check(source: ZarrSource) -> None:
    """Any disagreement is a fault. What only the copy says is also lost to a conversion."""
    inside: dict[str, list[Node]] = {group: [] for group in source.consolidated}
    for path, node in source.nodes.items() if inside else ():
        for group in inside.keys() & {path, *parents(path)}:
            inside[group].append(node)
    for group, nodes in inside.items():
        _check_group(source, group, nodes)


def _check_group(source: ZarrSource, group: str, nodes: list[Node]) -> None:
    where = f"the consolidated metadata of {show(group)}"
    with reading(where):
        copies = _copies(source, group)
    for key, copy in copies.items():
        path = key.rpartition("/")[0]
        own = source.document(key)
        if path not in source.nodes:
            source.faults.append(Note(path, f"is gone, but is still listed in {where}"))
        elif differing := list(_differences(own, copy, key.endswith(".zattrs"))):
            source.faults.append(
                Note(path, f"differs from {where}, which readers use, in {', '.join(differing)}")
            )
            if only_there := [
                name for name in differing if name in copy or name in copy.get("attributes", ())
            ]:
                source.left_out.append(Note(path, f"has another {', '.join(only_there)} in {where}"))
    for node in nodes:
        path = node.path
        if source.zarr_format == 3:
            names = ["zarr.json"] * (path != group)
        else:
            names = [".zarray" if isinstance(node, Array) else ".zgroup"] + [".zattrs"] * bool(node.attrs)
        keys = [join(path, name) for name in names]
        if any(key not in copies and key in source.sizes for key in keys):
            source.faults.append(Note(path, f"is missing from {where}, in whole or part, so readers miss it"))


def _copies(source: ZarrSource, group: str) -> dict[str, dict[str, Any]]:
    """By the key of the document that each repeats."""
    if source.zarr_format == 2:
        summary, suffix = source.document(join(group, ".zmetadata")), ""
    else:
        summary, suffix = source.document(join(group, "zarr.json"))["consolidated_metadata"], "/zarr.json"
    listed = summary.get("metadata") if isinstance(summary, dict) else None
    if not isinstance(listed, dict) or not all(isinstance(copy, dict) for copy in listed.values()):
        raise ValueError("it is not a table of documents")
    return {join(group, name + suffix): copy for name, copy in listed.items()}


def _differences(own: dict[str, Any], copy: dict[str, Any], is_attributes: bool) -> Iterator[str]:
    if is_attributes:
        yield from _differing_keys(own, copy)
        return
    yield from _differing_keys(own.get("attributes") or {}, copy.get("attributes") or {})
    own, copy = (
        {name: value for name, value in one.items() if name not in ("attributes", "consolidated_metadata")}
        for one in (own, copy)
    )
    if own and _differing_keys(own, copy):
        yield from _differing_keys(_as_zarr_reads(own), _as_zarr_reads(copy))


def _differing_keys(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """Compared as text, since NaN is not equal to itself."""
    texts = [
        {name: json.dumps(value, sort_keys=True) for name, value in one.items()} for one in (first, second)
    ]
    return [name for name in first | second if texts[0].get(name) != texts[1].get(name)]


def _as_zarr_reads(document: dict[str, Any]) -> dict[str, Any]:
    """Consolidating spells out the defaults that another writer left out."""
    from nextpix.convert.formats.zarr.source import quietly

    if "shape" not in document:
        return {"node_type": document.get("node_type", "group")}
    store = zarr.storage.StorePath(zarr.storage.MemoryStore())
    try:
        with quietly():
            metadata = zarr.Array.from_dict(store, dict(document)).metadata
            written = metadata.to_buffer_dict(zarr.buffer.default_buffer_prototype())
    except (KeyError, TypeError, ValueError):  # zarr cannot read it, so it differs from one that it can
        return document
    return json.loads((written.get("zarr.json") or written[".zarray"]).to_bytes())
