"""A source as a target of some format will hold it. Both writing and verifying start from this."""

import dataclasses
import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from nextpix.convert.content.digest import DIGEST_ATTRIBUTE
from nextpix.convert.content.nodes import (
    Array,
    Group,
    Link,
    NamedType,
    Node,
    Reference,
    Source,
    names_in,
    parents,
    show,
)
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.errors import SettingsError

_OURS = (DIGEST_ATTRIBUTE, "nextpix_model_")  # these describe the file that they are in, not the data
_NAMING_VARIABLES = (
    *("coordinates", "bounds", "climatology", "grid_mapping", "ancillary_variables", "cell_measures"),
    *("formula_terms", "geometry", "node_coordinates", "node_count", "part_node_count", "interior_ring"),
)


def translate(
    source: Source,
    format: Format,
    zarr_format: int | None = None,
    only: Sequence[str] = (),
    *,
    lossy: bool = False,
    like: Source | None = None,
    is_laid_out: bool = False,
) -> View:
    """`only`: patterns for the arrays to take, with all that they name. `like`: the target, if it exists.

    `is_laid_out`: a layout is to rearrange it, so it is no copy even in the source's own format.
    """
    view = View(source, format, zarr_format)
    view.same_format &= not is_laid_out
    view.is_lossy, view.like = lossy, like
    nodes = [without_our_attributes(node) for node in source.nodes.values()]
    if only:
        nodes = _chosen(nodes, only)
    refused = {note.path for note in source.left_out}
    side_files = {} if only else {name: one for name, one in source.side_files.items() if name not in refused}
    if isinstance(format, StoreFormat) and not view.same_format:
        format.map_nodes(view, nodes, side_files)
    else:
        for node in nodes:
            view.put(node, node.path)
        view.side_files = side_files
    return view


def without_our_attributes(node: Node) -> Node:
    if "nextpix_" not in "".join(node.attrs):
        return node
    attrs = {name: value for name, value in node.attrs.items() if not name.startswith(_OURS)}
    return dataclasses.replace(node, attrs=attrs)


def _chosen(nodes: list[Node], patterns: Sequence[str]) -> list[Node]:
    by_path = {node.path: node for node in nodes}
    arrays = {node.path: node.path for node in nodes if isinstance(node, Array)}
    names = arrays | {link.path: link.to for link in nodes if _is_second_name(link) and link.to in arrays}  # type: ignore[attr-defined]
    wanted: set[str] = set()
    for pattern in (pattern.strip("/") for pattern in patterns):
        found = names.keys() & {pattern} or {name for name in names if _matches(name, pattern)}
        if not found:
            raise SettingsError(
                f"{pattern!r} matches no array; there are {', '.join(map(show, list(arrays)[:12]))}"
            )
        wanted |= found | {names[name] for name in found}
    waiting = list(wanted)
    while waiting:
        new = (_needed_by(by_path[waiting.pop()], by_path) & by_path.keys()) - wanted
        wanted |= new
        waiting += new
    kept = wanted | {node.path for node in nodes if isinstance(node, NamedType)}
    kept |= {"", *(folder for path in kept for folder in parents(path))}
    return [_detached(node, wanted) for node in nodes if node.path in kept]


def _is_second_name(node: Node) -> bool:
    return isinstance(node, Link) and node.kind == "hard"


def _matches(path: str, pattern: str) -> bool:
    spellings = (path, path.rpartition("/")[2])
    return (
        pattern in spellings
        or any(fnmatchcase(name, pattern) for name in spellings)
        or path.startswith(pattern + "/")
    )


def _needed_by(node: Node, by_path: dict[str, Node]) -> set[str]:
    names = [name for name in getattr(node, "dims", None) or () if name]
    for attribute in () if isinstance(node, Group) else _NAMING_VARIABLES:
        names += names_in(node.attrs.get(attribute))
    needed = {node.path.rpartition("/")[0]}
    for name in names:  # CF looks for a name in the variable's group, and then in those around it
        paths = (posixpath.normpath(posixpath.join("/", folder, name))[1:] for folder in parents(node.path))
        found = next((path for path in paths if path in by_path), "")
        link = by_path[found]
        needed |= {found, link.to} if isinstance(link, Link) and link.kind == "hard" else {found}
    for name, value in node.attrs.items():
        if name != "REFERENCE_LIST":
            needed |= _referenced(value)
    return needed


def _referenced(value: Any) -> set[str]:
    if isinstance(value, Reference):
        return set() if value.path is None else {value.path}
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.hasobject:
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return set().union(*map(_referenced, value))
    return set()


def _detached(node: Node, wanted: set[str]) -> Node:
    """A dimension scale lists the datasets that use it, and must forget those that are left out."""
    users = node.attrs.get("REFERENCE_LIST")
    if not isinstance(users, np.ndarray):
        return node
    kept = users[[_referenced(user) <= wanted for user in users]]
    attrs = {name: value for name, value in node.attrs.items() if name != "REFERENCE_LIST"}
    return dataclasses.replace(node, attrs=attrs | ({"REFERENCE_LIST": kept} if kept.size else {}))
