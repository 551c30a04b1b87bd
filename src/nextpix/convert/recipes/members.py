"""What a folder that becomes one store has besides its files' bytes: inner folders and links."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.content.nodes import parents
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
        elif (
            stat.S_ISREG(about.st_mode)
            and (first := first_names.setdefault((about.st_dev, about.st_ino), name)) != name
        ):
            yield Member(name, FileStatus.of(about), same_as=first)


def are_sound(members: Sequence[Member]) -> bool:
    """Whether all of them lie in the folder, and none is reached through another that is a link."""
    links = {member.name for member in members if member.link}
    names = [name for member in members for name in (member.name, member.same_as or member.name)]
    if any(member.link and (member.same_as or not places.is_spellable(member.link)) for member in members):
        return False
    return all(places.stays_below(name) and links.isdisjoint(parents(name)) for name in names)


def fit_together(files: Sequence[str], members: Sequence[Member]) -> bool:
    """Whether a folder can hold them all: no name is that of two files, or of a file and a folder."""
    twins = [member for member in members if member.same_as]
    folders = {folder for name in (*files, *(member.name for member in members)) for folder in parents(name)}
    folders |= {member.name for member in members if not (member.link or member.same_as)}
    names = set(files)
    have_a_first = all(twin.same_as in names and twin.same_as != twin.name for twin in twins)
    return (
        len(names) == len(files)
        and have_a_first
        and folders.isdisjoint([*files, *(twin.name for twin in twins)])
    )
