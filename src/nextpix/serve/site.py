"""What each address holds: a chunk, metadata, a listing or a file."""

import html
import json
import math
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from nextpix.convert import places
from nextpix.convert.content.nodes import SideFile, reading
from nextpix.errors import CorruptDataError, NextpixError, SettingsError
from nextpix.grid import Index
from nextpix.serve.branches import Branch, Documents, PlainArray, attributes_in, is_group
from nextpix.serve.files import DanglingError, OutsideError, entry_at
from nextpix.serve.folders import Served

_MOST_CONSOLIDATED = 20_000  # members; clients list a larger group, rather than wait for all of it
_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
Names = tuple[str, ...]


@dataclass(frozen=True)
class Page:
    content: SideFile
    media_type: str = "application/octet-stream"  # a browser must not run a copied page, which has the token


@dataclass(frozen=True)
class ChunkRequest:
    array: PlainArray
    index: Index

    def content(self) -> memoryview | None:
        try:
            return self.array.chunk(self.index)
        except OutsideError as error:  # Neuroglancer would take its 403 for fill
            raise CorruptDataError(str(error)) from error


class AddSlash:
    """The address is a folder's, and the links in its listing are relative."""


Found = Page | ChunkRequest | AddSlash | None


class Site:
    def __init__(self, location: str, zarr_format: int) -> None:
        location = places.plain(location)
        if places.is_url(location) or places.is_object(location):
            raise SettingsError(f"only a local file or folder can be served, not {location}")
        self._served = Served(os.path.realpath(location), zarr_format)
        with reading(location):
            self._root()

    def _root(self) -> Branch:
        """Anew for each request, so that a store may grow or be replaced while it is served."""
        path = self._served.root
        root = self._served.branch(entry_at(path, path, os.stat(path)))
        if root is None:
            raise SettingsError(f"{path} is not a zarr store, an HDF5 file or a folder; convert it first")
        return root

    def only_array(self) -> Names:
        """The path of the store's one array, unless it is OME-Zarr, whose readers want the group."""
        found: list[Names] = []
        with suppress(Exception):  # a request will meet the same fault, and name it
            for path, documents in _members(root) if (root := self._root()).is_store else ():
                found += [] if is_group(documents) else [path]
                if len(found) > 1 or attributes_in(documents).keys() & {"ome", "multiscales"}:
                    return ()
            return found[0] if found else ()
        return ()

    def find(self, names: Names, wants_listing: bool) -> Found:
        if not all(places.stays_below(name) and "/" not in name and os.sep not in name for name in names):
            return None
        branch = self._root()
        for depth, name in enumerate(names):
            is_last = depth + 1 == len(names) and not wants_listing
            if is_last and name in _METADATA:
                return _metadata(branch, name)
            if isinstance(branch, PlainArray):
                index = branch.index_of("/".join(names[depth:]))
                return None if index is None else ChunkRequest(branch, index)
            if is_last and (file := branch.file(name)):
                return Page(file)
            if (member := branch.member(name)) is None:
                if branch.file(name) and names[-1] not in _METADATA:  # a client may know it as a store
                    raise CorruptDataError(f"{name} is damaged, or is no store")
                return None
            branch = member
        return _listing(branch) if wants_listing else AddSlash()


def address_of(names: Sequence[str]) -> str:
    return "".join(quote(name, safe="", errors="surrogateescape") + "/" for name in names)


def _metadata(branch: Branch, name: str) -> Page | None:
    documents = _strict(branch.documents())
    if branch.is_store and is_group(documents):
        if name == ".zmetadata" and ".zgroup" in documents and (members := _all_members(branch)):
            listed = {"/".join((*path, key)): one for path, found in members for key, one in found.items()}
            documents[name] = {"zarr_consolidated_format": 1, "metadata": listed}
        elif name == "zarr.json" and name in documents and (members := _all_members(branch)):
            listed = {"/".join(path): _nested(found) for path, found in members if path}
            documents[name]["consolidated_metadata"] = _inline(listed)
    if name not in documents:
        return None
    return Page(SideFile.of(json.dumps(documents[name]).encode()), "application/json")


def _inline(members: dict[str, Any]) -> dict[str, Any]:
    return {"kind": "inline", "must_understand": False, "metadata": members}


def _nested(documents: Documents) -> dict[str, Any]:
    return documents["zarr.json"] | ({"consolidated_metadata": _inline({})} if is_group(documents) else {})


def _all_members(group: Branch) -> list[tuple[Names, Documents]]:
    """Empty if one is damaged: left out of the summary, it would seem not to exist."""
    members = []
    with suppress(Exception):
        for path, documents in _members(group):
            members.append((path, _strict(documents)))
            if len(members) > _MOST_CONSOLIDATED:
                return []
        return members
    return []


def _members(
    branch: Branch, path: Names = (), around: tuple[Hashable, ...] = ()
) -> Iterator[tuple[Names, Documents]]:
    """Itself and all below it, but for what leads outside, nowhere, or back to a group around it."""
    documents = branch.documents()
    yield path, documents
    around += (branch.identity,)
    for name in branch.names() if is_group(documents) else ():
        member = None
        with suppress(OutsideError, DanglingError):
            member = branch.member(name)
        markers = {"zarr.json"} if "zarr.json" in documents else {".zgroup", ".zarray"}
        if member and member.identity not in around and markers & member.documents().keys():
            yield from _members(member, (*path, name), around)


def _as_strict_json(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_constant=str)


def _strict(documents: Documents) -> Documents:
    """A copy that browsers can parse, with NaN and infinities as text, and without a stored summary."""
    strict = _as_strict_json(documents)
    for name in ("zarr.json", ".zgroup"):
        strict.get(name, {}).pop("consolidated_metadata", None)
    attrs = attributes_in(strict)
    for name in ("missing_value", "_FillValue"):  # NaN masks nothing more, and as text it would break xarray
        marks = attributes_in(documents).get(name)
        marks = marks if isinstance(marks, list) else [marks]
        kept = [mark for mark in marks if not (isinstance(mark, float) and math.isnan(mark))]
        if len(kept) < len(marks):
            del attrs[name]
            attrs |= {name: _as_strict_json(kept)} if kept else {}
    return strict


def _listing(branch: Branch) -> Page:
    """As a web server's index, which fsspec, N5 and Neuroglancer read."""
    links = {name: name for name in branch.documents()}
    for name in (name for name in branch.names() if name not in _METADATA):
        with suppress(NextpixError, OSError):  # such as a pipe, or a link that leads outside or nowhere
            end = "/" * branch.is_branch(name)
            links[name + end] = address_of([name]).removesuffix("/") + end
    lines = [f'<li><a href="{link}">{html.escape(name)}</a></li>' for name, link in links.items()]
    page = "\n".join(['<!DOCTYPE html><meta charset="utf-8"><title>nextpix</title><ul>', *lines, "</ul>"])
    return Page(SideFile.of(page.encode(errors="replace")), "text/html")
