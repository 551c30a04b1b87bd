"""Data that an HDF5 file only points to: external links and the sources of virtual datasets."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Link, Node, Source
from nextpix.convert.formats.hdf5.remote_file import RemoteFile
from nextpix.convert.objects import urls


@dataclass(frozen=True)
class Pointer:
    path: str
    what: str
    file: str | None  # None if it does not resolve


def points_outside(node: Node) -> bool:
    return bool(node.file) if isinstance(node, Link) else isinstance(node, Array) and node.virtual


def pointers(source: Source, location: str | None = None) -> Iterator[Pointer]:
    """Resolved as they would be for a file at `location`. None of the data is read."""
    location = location or source.location
    for node in source.nodes.values():
        if isinstance(node, Link) and node.file:
            yield Pointer(
                node.path, f"external link to {node.file}:{node.to}", _find(location, node.file, node.to)
            )
        elif isinstance(node, Array) and node.virtual:
            for file, name in dict.fromkeys(part[:2] for part in node.traits["mapping"]):
                # %b counts the files of a series, of which there must at least be a first.
                file, name = (text.replace("%b", "0").replace("%%", "%") for text in (file, name))
                what = f"virtual source {name}" if file == "." else f"virtual source {file}:{name}"
                if file != ".":
                    yield Pointer(node.path, what, _find(location, file, name))
                elif not _is_inside(source, name):
                    yield Pointer(node.path, what, _find(location, os.path.basename(location), name))


def _is_inside(source: Source, name: str) -> bool:
    return isinstance(source.nodes.get(name.strip("/")), Array)


def _find(location: str, file: str, name: str) -> str | None:
    """The file that holds the object. HDF5 also tries the working directory, which no archive can rely on."""
    import h5py

    if places.is_url(location):
        return None
    if places.is_object(location):
        return _find_object(location, file, name)
    folder = os.path.dirname(os.path.abspath(location))
    nearby = os.path.basename(file) if os.path.isabs(file) else file
    for candidate in (os.path.join(folder, file), os.path.join(folder, nearby)):
        if os.path.isfile(candidate):
            try:
                with h5py.File(candidate, "r") as opened:
                    return os.path.abspath(opened[name.encode("utf-8", "surrogateescape")].file.filename)
            except (KeyError, OSError, RuntimeError, ValueError):
                return None
    return None


def _find_object(location: str, file: str, name: str, links_left: int = 16) -> str | None:
    """HDF5 cannot follow a link from an object, but will once the files are restored side by side."""
    import h5py

    candidate = urls.seen_from(location, posixpath.basename(file) if posixpath.isabs(file) else file)
    if not links_left or not places.is_file(candidate):
        return None
    parts = [part for part in name.split("/") if part not in ("", ".")]
    try:
        with RemoteFile(candidate) as handle, h5py.File(handle, "r") as opened:
            for end in range(1, len(parts) + 1):
                link = opened.get("/".join(parts[:end]), getlink=True)
                if isinstance(link, h5py.ExternalLink):
                    return _find_object(
                        candidate, link.filename, "/".join([link.path, *parts[end:]]), links_left - 1
                    )
            return candidate if opened.get(name) is not None else None
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
