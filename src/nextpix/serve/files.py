"""Folders on disk and in zip files. No name and no symbolic link leads out of the served path."""

from __future__ import annotations

import errno
import functools
import os
import stat
import zipfile
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from nextpix.convert import places
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats import zip_members
from nextpix.convert.formats.zarr import zip_file
from nextpix.errors import NextpixError
from nextpix.runtime import system

MOST_OPEN_FILES = 32


class OutsideError(NextpixError):
    """A link leads out of the served path."""


class DanglingError(NextpixError):
    """A link leads nowhere. That must not pass for an absent chunk, which reads as fill."""


@dataclass(frozen=True)
class StoredFile:
    """It equals another only while the file is unchanged, so it can be a cache's key."""

    path: str  # on disk, without symbolic links
    stamp: Hashable
    size: int
    in_zip: zipfile.ZipInfo | None = None

    @classmethod
    def at(cls, path: str, about: os.stat_result | None = None) -> StoredFile:
        about = about or os.stat(path)
        if not stat.S_ISREG(about.st_mode):  # opening a pipe would wait for ever
            raise NextpixError(f"{path} is not a regular file")
        return cls(path, (about.st_ino, about.st_mtime_ns, about.st_ctime_ns), about.st_size)

    def content(self, seeks: bool = False) -> SideFile:
        """zipfile seeks by reading, which is too slow for a shard, but is what checks a member's CRC."""
        if self.in_zip is None:
            return SideFile(self.size, lambda: open(self.path, "rb"))
        archive = StoredFile.at(self.path)
        if not seeks or self.in_zip.compress_type != zipfile.ZIP_STORED:
            return SideFile(self.size, functools.partial(_zip_file(archive).open, self.in_zip))
        with archive.content().open() as file:
            return archive.content().part(zip_members.extra_field(file, self.in_zip).stop, self.size)


def read(content: SideFile, start: int = 0, size: int | None = None) -> bytes:
    size = content.size if size is None else size
    if not 0 <= start <= content.size - size:
        raise EOFError("it is cut short")
    with content.open() as file:
        file.seek(start)
        return file.read(size)


def within(root: str, path: str) -> str:
    """The real path, if that lies inside."""
    real = os.path.realpath(path)
    if not places.is_inside(real, root):
        raise OutsideError("it leads outside the served path")
    if not os.path.exists(real):
        raise DanglingError(f"the file {os.path.basename(real)} is missing")
    return real


@dataclass(frozen=True)
class DiskFolder:
    root: str
    path: str

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path), key=places.in_natural_order)

    def get(self, name: str) -> DiskFolder | StoredFile | None:
        if system.NAME_RULES.forbidden.search(name):  # Windows would take it for a device, or another name
            return None
        path = os.path.join(self.path, name)
        try:
            about = os.lstat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                return None
            raise
        if stat.S_ISLNK(about.st_mode) or getattr(about, "st_reparse_tag", False):  # a junction, on Windows
            path = within(self.root, path)
            about = os.stat(path)
        return entry_at(self.root, path, about)


def entry_at(root: str, path: str, about: os.stat_result) -> DiskFolder | StoredFile:
    return DiskFolder(root, path) if stat.S_ISDIR(about.st_mode) else StoredFile.at(path, about)


@dataclass(frozen=True)
class ZipFolder:
    archive: StoredFile
    parts: tuple[str, ...] = ()

    def _entries(self) -> dict[str, Any]:
        return functools.reduce(dict.__getitem__, self.parts, _zip_tree(self.archive))

    def names(self) -> list[str]:
        return sorted(self._entries(), key=places.in_natural_order)

    def get(self, name: str) -> ZipFolder | StoredFile | None:
        entry = self._entries().get(name)
        if isinstance(entry, dict):
            return ZipFolder(self.archive, (*self.parts, name))
        return entry and StoredFile(self.archive.path, self.archive.stamp, entry.file_size, entry)


FileFolder = DiskFolder | ZipFolder


@functools.lru_cache(MOST_OPEN_FILES)
def _zip_file(archive: StoredFile) -> zipfile.ZipFile:
    return zipfile.ZipFile(archive.path)


@functools.lru_cache(MOST_OPEN_FILES)
def _zip_tree(archive: StoredFile) -> dict[str, Any]:
    """The store's members, in a dict for each folder."""
    tree: dict[str, Any] = {}
    root = zip_file.root_in(_zip_file(archive))
    for member in _zip_file(archive).infolist():
        if member.filename.startswith(root) and not member.is_dir():
            *folders, name = member.filename.removeprefix(root).split("/")
            functools.reduce(lambda folder, inner: folder.setdefault(inner, {}), folders, tree)[name] = member
    return tree
