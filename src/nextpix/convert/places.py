"""Paths and fsspec URLs: opening, listing and noticing change."""

import hashlib
import json
import os
import re
import stat
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import xxhash

from nextpix.errors import SettingsError

LONGEST_NAME = 255  # bytes
Identity = tuple[int, int]


class Series(str):
    """The location of several files of one folder that are one source. No file has this path itself."""

    names: tuple[str, ...]
    layout: str  # if they are raw binary

    def __new__(cls, label: str, names: tuple[str, ...] = (), layout: str = "") -> Self:
        series = super().__new__(cls, label)
        series.names, series.layout = names, layout
        return series

    @property
    def paths(self) -> list[str]:
        return [
            with_raw_layout(os.path.join(os.path.dirname(self), name), self.layout) for name in self.names
        ]


class RawBinary(str):
    """The location of a file whose type and shape the user gave."""

    layout: str


def with_raw_layout(location: str, layout: str) -> str:
    if not layout:
        return location
    if isinstance(location, Series):
        return Series(location, location.names, layout)
    described = RawBinary(location)
    described.layout = layout
    return described


def raw_layout_of(location: str) -> str:
    return location.layout if isinstance(location, (RawBinary, Series)) else ""


def files_of(location: str) -> list[str]:
    return location.paths if isinstance(location, Series) else [location]


def exists(location: str) -> bool:
    return all(map(os.path.exists, files_of(location)))


def absolute(location: str) -> str:
    if isinstance(location, Series):
        return Series(os.path.abspath(location), location.names, location.layout)
    return (
        location if is_url(location) else with_raw_layout(os.path.abspath(location), raw_layout_of(location))
    )


def in_natural_order(name: str) -> tuple[list[Any], str]:
    """A key by which 9 comes before 10."""
    parts = re.split("([0-9]+)", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def is_url(location: str) -> bool:
    if isinstance(location, Series):
        return False
    return re.match(r"[\w+]+(::|://)", location) is not None and not os.path.lexists(location)


def plain(location: str | os.PathLike[str]) -> str:
    """A path in place of a URL that only names a local file, and one that `abspath` does not misread."""
    if isinstance(location, (RawBinary, Series)):
        return location
    text = _without_scheme(os.fspath(location))
    parts = Path(text).parts
    if os.pardir not in parts or is_url(text):
        return text
    # After a symbolic link, `..` is the folder above the link's end, while `abspath` just drops both.
    end = len(parts) - parts[::-1].index(os.pardir)
    real = os.path.realpath(Path(*parts[:end]))
    if real == os.path.abspath(Path(*parts[:end])):
        return text
    return os.path.join(real, *parts[end:]) + os.sep * text.endswith(os.sep)


def _without_scheme(text: str) -> str:
    match = re.fullmatch(
        r"(?:(?:simple|file|block)cache::)*(?:file|local)(?:://|::|:(?=/))(.*)", text, re.I | re.S
    )
    if match is None or "::" in match[1]:
        return text if os.path.lexists(text) else os.path.expanduser(text)
    # fsspec takes the rest as it stands, while `Path.as_uri` and browsers escape it.
    literal = os.path.expanduser(re.sub("^localhost/", "/", match[1]))
    literal = literal[1:] if os.path.splitdrive(literal[1:])[0].endswith(":") else literal  # file:///C:/a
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


def stays_below(name: str) -> bool:
    """Whether a stored name, with slashes between its parts, stays below the folder that it is put in."""
    parts = name.replace(os.sep, "/").split("/")
    return not os.path.splitdrive(name)[0] and "\0" not in name and {"", ".", ".."}.isdisjoint(parts)


def with_suffix_added(target: Path, suffix: str) -> Path:
    """A name may already be as long as the file system allows."""
    name = os.fsencode(target.name)
    if len(name) + len(suffix) <= LONGEST_NAME:
        return target.with_name(target.name + suffix)
    return target.with_name(f"{target.name[:40]}-{xxhash.xxh3_64_hexdigest(name)}{suffix}")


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
            yield prefix + entry.name, os.stat(entry)


def everything_under(folder: str, prefix: str = "", root: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Files, folders and links, parents first. A link is followed only if it leads out."""
    root = root or folder
    with os.scandir(folder) as entries:
        listed = sorted(entries, key=lambda entry: entry.name)
    for entry in listed:
        # On Windows the entry's own `stat` has no inode, and may be out of date.
        about = os.stat(entry, follow_symlinks=entry.is_symlink() and leads_out(entry.path, root))
        yield prefix + entry.name, about
        if stat.S_ISDIR(about.st_mode):
            yield from everything_under(entry.path, f"{prefix}{entry.name}/", root)


def leads_out(link: str, root: str) -> bool:
    """Whether a link leads to data that a walk through `root` reaches in no other way, and can finish."""
    if not (os.path.isfile(link) or os.path.isdir(link)) or is_inside(link, root):
        return False
    return not any(is_inside(str(folder), link) for folder in (root, *Path(link).parents))


def link_text(link: str, root: str) -> str:
    """For a copy of `root`, where the link must lead to the copy of its file and not to the original."""
    text = os.readlink(link)
    if not os.path.isabs(text) or not is_inside(link, root):
        return text
    return os.path.relpath(os.path.realpath(link), os.path.realpath(os.path.dirname(link)))


def links_under(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in (*folders, *files)))


def remote_files(url: str) -> dict[str, dict[str, Any]]:
    system, path = filesystem(url)
    root = path.rstrip("/") + "/" if path else ""
    found = system.find(root, detail=True)
    return {name[len(root) :]: about for name, about in found.items() if name.startswith(root)}


def size_of(location: str) -> int:
    if is_url(location):
        return sum(about.get("size") or 0 for about in _remote(location).values())
    if not os.path.isdir(location):
        return sum(map(os.path.getsize, files_of(location)))
    return sum(about.st_size for _, about in everything_under(location) if stat.S_ISREG(about.st_mode))


def size_if_known(location: str) -> int | None:
    try:
        return None if is_url(location) else size_of(location)
    except OSError:
        return None


def checksum_of(location: str) -> str:
    """Of a file's content, or the names and contents in a folder. A remote folder's tags are trusted."""
    if is_url(location):
        system, _ = filesystem(location)
        if (listed := _remote(location)).keys() == {""} and listed[""].get("type") == "file":
            return _checksum(open_binary(location))
        marks = [
            (
                name,
                about.get("ETag") or (about.get("type") == "file" and _checksum(system.open(about["name"]))),
            )
            for name, about in sorted(listed.items())
        ]
    elif isinstance(location, Series):
        marks = sorted(zip(location.names, map(checksum_of, location.paths), strict=True))
    elif os.path.isdir(location):
        marks = [
            (name, _mark(os.path.join(location, name), about, location))
            for name, about in everything_under(location)
        ]
    else:
        return _checksum(open(location, "rb"))
    return xxhash.xxh3_64_hexdigest(json.dumps(marks).encode())


def stamp_of(location: str) -> Any:
    """Quicker than a checksum, and changes with any ordinary write, even one that is undone."""
    if is_url(location):
        return None
    found = (
        everything_under(location)
        if os.path.isdir(location)
        else [(path, os.stat(path)) for path in files_of(location)]
    )
    return hash(tuple(hash((about.st_ino, about.st_size, about.st_mtime_ns)) for _, about in found))


def _remote(url: str) -> dict[str, dict[str, Any]]:
    system, path = filesystem(url)
    return remote_files(url) or {"": system.info(path) if system.exists(path) else {}}


def _mark(path: str, about: os.stat_result, root: str) -> str:
    if stat.S_ISLNK(about.st_mode):
        return f"link {link_text(path, root)}"
    if not stat.S_ISDIR(about.st_mode) and not stat.S_ISREG(about.st_mode):
        raise SettingsError(f"{path} is not a regular file")
    return "folder" if stat.S_ISDIR(about.st_mode) else _checksum(open(path, "rb"))


def _checksum(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it, once symbolic links are followed."""
    if is_url(path) or is_url(folder):
        return False
    real, wanted = Path(os.path.realpath(path)), identity(folder)
    return wanted is not None and any(identity(place) == wanted for place in (real, *real.parents))
