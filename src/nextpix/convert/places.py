"""Paths, objects and other fsspec URLs: opening, listing and noticing change.

An object store has files and folders, as a disk has. Any other URL is one source, and can only be read.
"""

import errno
import hashlib
import json
import os
import re
import stat
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import xxhash

from nextpix.convert.objects import listing, reading, requests, urls
from nextpix.convert.objects.path import ObjectPath
from nextpix.errors import SettingsError

LONGEST_NAME = 255  # bytes
Identity = tuple[int, int] | str
Place = Path | ObjectPath  # where a target can be
AnyPlace = str | Place
SomePlace = TypeVar("SomePlace", bound=Place)

is_object = urls.is_object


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
        return [with_raw_layout(join(os.path.dirname(self), name), self.layout) for name in self.names]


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


def place(location: str) -> Place:
    return ObjectPath(location.rstrip("/")) if is_object(location) else Path(location)


def spelled_out(location: AnyPlace, follow_links: bool = False) -> Place:
    text = str(location)
    return place(text if is_object(text) else (os.path.realpath if follow_links else os.path.abspath)(text))


def join(folder: AnyPlace, name: str) -> str:
    return str(place(str(folder)) / name) if is_object(folder) else os.path.join(str(folder), name)


def below(path: AnyPlace, folder: AnyPlace) -> str:
    """With slashes, and `.` for the folder itself."""
    return Path(str(path)).relative_to(str(folder)).as_posix()


def exists(location: AnyPlace) -> bool:
    if isinstance(location, Series):
        return all(map(exists, location.paths))
    return place(str(location)).exists() if is_object(location) else os.path.exists(str(location))


def lexists(location: AnyPlace) -> bool:
    return place(str(location)).exists() if is_object(location) else os.path.lexists(str(location))


def is_file(location: AnyPlace) -> bool:
    return place(str(location)).is_file() if is_object(location) else os.path.isfile(str(location))


def is_dir(location: AnyPlace) -> bool:
    return place(str(location)).is_dir() if is_object(location) else os.path.isdir(str(location))


def lstat(location: str) -> os.stat_result:
    return listing.as_stat(_found(location, listing.find)) if is_object(location) else os.lstat(location)


def _stat(location: str) -> os.stat_result:
    return lstat(location) if is_object(location) else os.stat(location)


def _found(url: str, find: Any = listing.whole) -> Any:
    if (found := find(url)) is None:
        raise missing(url)
    return found


def missing(location: str) -> FileNotFoundError:
    is_unfinished = is_object(location) and listing.has_workspace(location)
    why = "its conversion is unfinished" if is_unfinished else "no such file or folder"
    return FileNotFoundError(errno.ENOENT, why, location)


def names_in(folder: AnyPlace) -> list[str]:
    return list(_found(str(folder))) if is_object(folder) else os.listdir(str(folder))


def absolute(location: str) -> str:
    if is_object(location):
        return location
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
    """Other than an object's."""
    if isinstance(location, Series) or is_object(location):
        return False
    return re.match(r"[\w+]+(::|://)", location) is not None and not os.path.lexists(location)


def plain(location: AnyPlace | os.PathLike[str]) -> str:
    """A path in place of a URL that only names a local file, and one that `abspath` does not misread."""
    if isinstance(location, (RawBinary, Series)):
        return location
    text = urls.respelled(str(location) if isinstance(location, ObjectPath) else os.fspath(location))
    if is_object(text):
        return text
    text = _without_scheme(text)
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


def file_behind(location: str) -> str | None:
    """The path or object behind a location, even one such as `zip://cells.zarr::file:///data/all.zip`."""
    if not is_url(location):
        return location
    last = plain(location.rpartition("::")[2])
    return None if is_url(last) else os.path.expanduser(last)


def identity(path: AnyPlace) -> Identity | None:
    if is_object(path):
        return str(path).rstrip("/")
    try:
        about = os.stat(str(path))
    except OSError:
        return None
    return about.st_dev, about.st_ino


def stays_below(name: str) -> bool:
    """Whether a stored name, with slashes between its parts, stays below the folder that it is put in."""
    parts = name.replace(os.sep, "/").split("/")
    return not os.path.splitdrive(name)[0] and is_spellable(name) and {"", ".", ".."}.isdisjoint(parts)


def is_spellable(path: str) -> bool:
    """JSON can hold text that no path can."""
    try:
        return b"\0" not in os.fsencode(path)
    except UnicodeEncodeError:
        return False


def with_suffix_added(target: SomePlace, suffix: str) -> SomePlace:
    """A name may already be as long as the file system allows."""
    name = os.fsencode(target.name)
    fits = len(name) + len(suffix) <= LONGEST_NAME or is_object(target)
    stem = target.name if fits else f"{target.name[:40]}-{xxhash.xxh3_64_hexdigest(name)}"
    return target.with_name(stem + suffix)  # type: ignore[return-value]


def name_of(location: str) -> str:
    whole = location.rstrip("/") if is_url(location) or is_object(location) else os.path.abspath(location)
    return os.path.basename(whole)


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise SettingsError(f"cannot open {url}: {error}") from error


def open_binary(location: str) -> IO[bytes]:
    if is_object(location):
        return reading.open_url(location)
    if not is_url(location):
        return open(location, "rb")
    system, path = filesystem(location)
    return system.open(path, "rb")


def files_under(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Follows symbolic links, and raises where `os.walk` would skip: a missed chunk would read as fill."""
    if is_object(folder):
        yield from (pair for pair in everything_under(folder) if not stat.S_ISDIR(pair[1].st_mode))
        return
    with os.scandir(folder) as entries:
        listed = sorted(entries, key=lambda entry: entry.name)
    for entry in listed:
        if entry.is_dir():
            yield from files_under(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, os.stat(entry)


def everything_under(folder: str, prefix: str = "", root: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Files, folders and links, parents first. A link is followed only if it leads out."""
    if is_object(folder):
        yield from ((name, listing.as_stat(found)) for name, found in listing.walk(_found(folder)))
        return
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
    if not is_dir(location):
        return sum(_stat(path).st_size for path in files_of(location))
    return sum(about.st_size for _, about in everything_under(location) if stat.S_ISREG(about.st_mode))


def size_if_known(location: str) -> int | None:
    try:
        return None if is_url(location) else size_of(location)
    except OSError:
        return None


def fingerprint_of(location: str) -> str:
    """To tell whether a source is the one of an earlier run. Objects are not read for that."""
    if not is_object(location):
        return checksum_of(location)
    marks = [(name, about.st_size, about.st_ino) for name, about in _all_of(location)]
    return xxhash.xxh3_64_hexdigest(json.dumps(marks).encode())


def checksum_of(location: str) -> str:
    """Of a file's content, or the names and contents in a folder. A URL's folder goes by its tags."""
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
    elif is_dir(location):
        marks = list(
            map_for(location)(
                lambda pair: (pair[0], _mark(join(location, pair[0]), pair[1], location)),
                everything_under(location),
            )
        )
    else:
        return _checksum(open_binary(location))
    return xxhash.xxh3_64_hexdigest(json.dumps(marks).encode())


def stamp_of(location: str) -> Any:
    """Quicker than a checksum, and changes with any ordinary write, even one that is undone."""
    if is_url(location):
        return None
    found = _all_of(location)
    return hash(tuple(hash((about.st_ino, about.st_size, about.st_mtime_ns)) for _, about in found))


def _all_of(location: str) -> Iterable[tuple[str, os.stat_result]]:
    if isinstance(location, Series):
        return zip(location.names, map_for(location)(_stat, location.paths), strict=True)
    return everything_under(location) if is_dir(location) else [("", _stat(location))]


def map_for(location: AnyPlace) -> Any:
    return requests.each if is_object(location) else map


def _remote(url: str) -> dict[str, dict[str, Any]]:
    system, path = filesystem(url)
    return remote_files(url) or {"": system.info(path) if system.exists(path) else {}}


def _mark(path: str, about: os.stat_result, root: str) -> str:
    if stat.S_ISLNK(about.st_mode):
        return f"link {link_text(path, root)}"
    if not stat.S_ISDIR(about.st_mode) and not stat.S_ISREG(about.st_mode):
        raise SettingsError(f"{path} is not a regular file")
    return "folder" if stat.S_ISDIR(about.st_mode) else _checksum(open_binary(path))


def _checksum(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it, once symbolic links are followed."""
    if is_url(path) or is_url(folder):
        return False
    real, wanted = spelled_out(path, follow_links=True), identity(folder)
    return wanted is not None and any(identity(one) == wanted for one in (real, *real.parents))
