"""A file's permissions, owner and time: taking them from a source, and giving them to what is made of it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert import places
from nextpix.runtime import system

_NOT_ALLOWED = (errno.EPERM, errno.ENOTSUP, errno.EINVAL)  # for this user, or on this file system


@dataclass(frozen=True)
class FileStatus:
    mode: int
    mtime_ns: int
    owner: int
    group: int
    inner_mode: int | None = None  # of a store that is a folder: what all of its files allow

    def __post_init__(self) -> None:
        limits = (self.mode, 12), (self.inner_mode or 0, 12), (self.owner, 32), (self.group, 32)
        if not all(0 <= value < 1 << bits for value, bits in (*limits, (abs(self.mtime_ns), 80))):
            raise TypeError("out of range")

    @classmethod
    def of(cls, about: os.stat_result, inner_mode: int | None = None) -> FileStatus:
        return cls(system.permissions(about), about.st_mtime_ns, about.st_uid, about.st_gid, inner_mode)

    @property
    def file_mode(self) -> int:
        return self.mode if self.inner_mode is None else self.inner_mode & reachable(self.mode)


def status_of(location: str) -> FileStatus | None:
    """Of a file or a whole store. None for one that is not local."""
    if (path := places.file_behind(location)) is None or places.is_object(path):
        return None
    if isinstance(location, places.Series):
        return shared_status([FileStatus.of(os.stat(path)) for path in location.paths])
    if not os.path.isdir(path):
        return FileStatus.of(os.stat(path))
    root, inner = os.stat(path), 0o666
    for _, about in places.everything_under(path):
        if not stat.S_ISLNK(about.st_mode):
            allowed = reachable(about.st_mode) if stat.S_ISDIR(about.st_mode) else about.st_mode
            inner &= allowed if about.st_gid == root.st_gid else _for_another_group(allowed)
    return FileStatus.of(root, inner)


def shared_status(files: list[FileStatus]) -> FileStatus | None:
    """What all of them allow, and the latest time."""
    if not files:
        return None
    first, mode = files[0], 0o777
    for one in files:
        mode &= one.mode if one.group == first.group else _for_another_group(one.mode)
    return FileStatus(mode, max(one.mtime_ns for one in files), first.owner, first.group)


def reachable(folder_mode: int) -> int:
    """All three bits for each class of users that can enter the folder."""
    return (folder_mode & 0o111) * 7 | 0o700


def give_to_store(path: places.Place, status: FileStatus | None, source: str) -> None:
    """To a file, or to a folder and all that is in it. Its owner can still replace the folder."""
    if status is None or not isinstance(path, Path):
        return
    if not places.is_url(source) and not places.is_object(source):
        with _if_allowed():
            shutil.copystat(places.files_of(source)[0], path)  # for extended attributes and access lists
    if not path.is_dir():
        give(path, status, status.file_mode)
        return
    with _if_allowed():
        path.chmod(0o700)  # it has just been given a file's mode, with which nobody can enter it
    file_mode = status.file_mode & 0o666
    folder_mode = file_mode | (file_mode & 0o444) >> 2 | 0o700
    for parent, folders, files in os.walk(path):
        for names, mode in ((folders, folder_mode), (files, file_mode)):
            for name in names:
                _own(Path(parent, name), status, mode)
    give(path, status, folder_mode if status.inner_mode is None else status.mode | 0o700)


def give(path: places.Place, status: FileStatus, mode: int | None = None) -> None:
    if not isinstance(path, Path):  # an object has no status
        return
    if not path.is_symlink():
        _own(path, status, status.mode if mode is None else mode)
    if not path.is_symlink() or os.utime in os.supports_follow_symlinks:
        with _if_allowed():
            os.utime(path, ns=(status.mtime_ns, status.mtime_ns), follow_symlinks=not path.is_symlink())


def _own(path: Path, status: FileStatus, mode: int) -> None:
    now = path.stat()
    if (now.st_uid, now.st_gid) != (status.owner, status.group) and hasattr(os, "chown"):
        for owner, group in ((-1, status.group), (status.owner, -1)):
            with _if_allowed():
                os.chown(path, owner, group)
        now = path.stat()
    if now.st_gid != status.group:
        mode = _for_another_group(mode) & ~stat.S_ISGID
    with _if_allowed():
        path.chmod(mode if now.st_uid == status.owner else mode & ~stat.S_ISUID | stat.S_IRUSR)


def _for_another_group(mode: int) -> int:
    """Its members may have been anyone, so it and the others get only what both had."""
    return mode & ~0o77 | (mode & mode >> 3 & 7) * 0o11


@contextlib.contextmanager
def _if_allowed() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_ALLOWED:
            raise
