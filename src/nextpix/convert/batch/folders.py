"""The folders and links of a batch's target, which hold no data of their own."""

import itertools
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.content.status import FileStatus, give
from nextpix.convert.objects import listing, requests, writing
from nextpix.convert.places import Place
from nextpix.convert.write.object_workspace import NO_LINKS
from nextpix.convert.write.workspace import refuse_existing, remove
from nextpix.errors import SettingsError
from nextpix.runtime import system


def make_folders(root: Place, statuses: Mapping[str, FileStatus | None]) -> dict[str, int]:
    """Each is as private as its source before anything is put in it. Returns their final modes."""
    if not isinstance(root, Path):
        return {}
    root.parent.mkdir(parents=True, exist_ok=True)
    modes = {}
    for name, status in {"": None, **statuses}.items():
        path = root / name
        try:
            path.mkdir(0o777 if status is None else 0o700, parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            if not name:
                raise
            continue  # a file is in its way, and each file that belongs in it will say so
        if status is not None:
            # A folder that is in use never becomes more open than its owner has made it.
            is_in_use = bool(os.listdir(path))
            modes[name] = status.mode & (stat.S_IMODE(path.stat().st_mode) | 0o7700 if is_in_use else 0o7777)
            give(path, status, modes[name] | 0o700)
    return modes


def finish_folders(
    root: Place, statuses: Mapping[str, FileStatus | None], modes: Mapping[str, int], least: int
) -> None:
    if not isinstance(root, Path):  # only an empty one needs an object of its own
        urls = [str(root / name) for name in sorted(statuses, reverse=True)]
        for url in list(itertools.compress(urls, requests.each(lambda url: not places.exists(url), urls))):
            writing.put(url + "/", b"")
    for name in sorted(modes, reverse=True):
        if status := statuses[name]:
            give(root / name, status, modes[name] | least)


def make_link(path: Place, to: str | Place, overwrite: bool) -> bool:
    """A symbolic link for text, and a hard link for a path. Returns whether it is new."""
    if not isinstance(path, Path):
        return _copy_object(path, to, overwrite)
    if isinstance(to, str) and path.is_symlink() and os.readlink(path) == to:
        return False
    if isinstance(to, Path) and path.exists() and not path.is_symlink() and path.samefile(to):
        return False
    refuse_existing(path, overwrite)
    remove(path)
    path.symlink_to(to) if isinstance(to, str) else path.hardlink_to(str(to))
    system.flush_to_disk(path.parent)
    return True


def _copy_object(path: Place, to: str | Place, overwrite: bool) -> bool:
    first, there = None if isinstance(to, str) else listing.find(str(to)), listing.find(str(path))
    if not isinstance(first, listing.StoredObject):
        raise SettingsError(f"it {NO_LINKS}")
    if isinstance(there, listing.StoredObject) and places.checksum_of(str(path)) == places.checksum_of(
        str(to)
    ):
        return False
    refuse_existing(path, overwrite)
    writing.remove_prefix(str(path))
    writing.copy(first, str(path))
    return True
