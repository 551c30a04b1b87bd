"""What a folder that becomes one store has besides its files' bytes: inner folders and links."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.content.status import FileStatus


@dataclass(frozen=True)
class Member:
    """A folder, unless it is a link."""

    name: str
    status: FileStatus
    link: str = ""  # where a symbolic link leads
    same_as: str = ""  # a hard link's first name


def members_of(folder: str) -> list[Member]:
    return list(_walk(Path(folder), "", {})) if os.path.isdir(folder) else []


def _walk(folder: Path, prefix: str, first_names: dict[places.Identity, str]) -> Iterator[Member]:
    for path in sorted(folder.iterdir()):
        name, about = prefix + path.name, path.lstat()
        if stat.S_ISLNK(about.st_mode):
            yield Member(name, FileStatus.of(about), link=os.readlink(path))
        elif stat.S_ISDIR(about.st_mode):
            yield Member(name, FileStatus.of(about))
            yield from _walk(path, name + "/", first_names)
        elif (first := first_names.setdefault((about.st_dev, about.st_ino), name)) != name:
            yield Member(name, FileStatus.of(about), same_as=first)


def are_sound(members: Sequence[Member]) -> bool:
    """Whether all of them lie in the folder, and none is reached through another that is a link."""
    links = {member.name.casefold() for member in members if member.link}
    names = [name for member in members for name in (member.name, member.same_as or member.name)]
    if any(member.link and (member.same_as or not places.is_spellable(member.link)) for member in members):
        return False
    return all(
        places.stays_below(name) and links.isdisjoint(one.as_posix() for one in Path(name.casefold()).parents)
        for name in names
    )
