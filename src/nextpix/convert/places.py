"""Paths and fsspec URLs: opening, listing and noticing change."""

import errno
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import xxhash

from nextpix.errors import SettingsError

Identity = tuple[int, int]


def is_url(location: str) -> bool:
    return re.match(r"[\w+]+(::|://)", location) is not None and not os.path.lexists(location)


def plain(location: str | os.PathLike[str]) -> str:
    """A path in place of a URL that only names a local file."""
    text = os.fspath(location)
    match = re.fullmatch(r"(?:(?:simple|file|block)cache::)*(?:file|local)(?:://|::)(.*)", text, re.I | re.S)
    if match is None or "::" in match[1]:
        return text
    # fsspec takes the rest as it stands, while `Path.as_uri` and browsers escape it.
    literal = os.path.expanduser(re.sub("^localhost/", "/", match[1]))
    return literal if os.path.lexists(literal) or "%" not in literal else urllib.parse.unquote(literal)


def local_file(location: str) -> str | None:
    """The path behind a location, even one such as `zip://cells.zarr::file:///data/all.zip`."""
    if not is_url(location):
        return location
    last = plain(location.rpartition("::")[2])
    return None if is_url(last) else os.path.expanduser(last)


def identity(path: str | os.PathLike[str]) -> Identity | None:
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_dev, about.st_ino


def name_of(location: str) -> str:
    whole = location.rstrip("/") if is_url(location) else os.path.abspath(location)
    return os.path.basename(whole)


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise SettingsError(f"cannot open {url}: {error}") from error


def open_binary(location: str) -> IO[bytes]:
    if not is_url(location):
        return open(location, "rb")
    system, path = filesystem(location)
    return system.open(path, "rb")


def files_under(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Follows symbolic links, and raises where `os.walk` would skip: a missed chunk would read as fill."""
    with os.scandir(folder) as entries:
        listed = sorted(entries, key=lambda entry: entry.name)
    for entry in listed:
        if entry.is_dir():
            yield from files_under(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat()


def links_under(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in (*folders, *files)))


def remote_files(url: str) -> dict[str, dict[str, Any]]:
    system, path = filesystem(url)
    root = path.rstrip("/") + "/" if path else ""
    found = system.find(root, detail=True)
    return {name[len(root) :]: about for name, about in found.items() if name.startswith(root)}


def survey(location: str) -> tuple[int, str]:
    """The size in bytes, and a stamp that changes when the content is rewritten."""
    if is_url(location):
        system, path = filesystem(location)
        listed = remote_files(location) or {"": system.info(path) if system.exists(path) else {}}
        marks = ("ETag", "mtime", "LastModified", "updated", "created")
        files = [
            (name, about.get("size") or 0, [str(about.get(mark)) for mark in marks])
            for name, about in sorted(listed.items())
        ]
    elif os.path.exists(location):
        found = files_under(location) if os.path.isdir(location) else [("", os.stat(location))]
        files = [(name, about.st_size, [str(about.st_mtime_ns)]) for name, about in found]
    else:
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", location)
    return sum(size for _, size, _ in files), xxhash.xxh3_64_hexdigest(ascii(files).encode())


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it, once symbolic links are followed."""
    if is_url(path) or is_url(folder):
        return False
    real, wanted = Path(os.path.realpath(path)), identity(folder)
    return wanted is not None and any(identity(place) == wanted for place in (real, *real.parents))
