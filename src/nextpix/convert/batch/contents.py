"""The list of what a batch has put in a folder: each file's name, verdict, permissions and checksum.

Lines are only appended and the last for a name counts, so several commands can fill one folder at once.
docs/format/archives.md specifies it.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import stat
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO

import xxhash

from nextpix.convert import places
from nextpix.convert.content.nodes import Note
from nextpix.convert.content.status import FileStatus
from nextpix.convert.content.stored_json import checked, without_defaults
from nextpix.convert.objects import reading, writing
from nextpix.convert.places import Place
from nextpix.convert.recipes.members import Member
from nextpix.errors import CorruptDataError
from nextpix.runtime import system

CONTENTS = ".nextpix-contents"
ROOT = "."  # the name of the folder itself
_VERSION = 2


class State(StrEnum):
    AWAITED = "awaited"
    DROPPED = "dropped"
    STORE = "store"
    FILE = "file"
    LINK = "link"
    FOLDER = "folder"


@dataclass(frozen=True)
class Entry:
    state: str
    source: str = ""  # its name in the folder that was converted; empty in version 1
    original: str = ""  # the name to restore, if that folder was an archive itself
    format: str = ""  # of the original
    checksum: str = ""  # of a store's record or a file's content; for a link, where it leads in the archive
    source_checksum: str = ""
    verdict: str = ""
    reason: str = ""
    altered: str = ""  # how a copy's source differed from its own list
    status: FileStatus | None = None
    link: str = ""  # where the original led, if it was a symbolic link
    same_as: str = ""  # for a hard link, the way to the file's first name in the archive
    removed: bool = False  # set before the source is deleted
    members: tuple[str, ...] = ()  # the names of a series' files; `source` is then only a label
    restated: tuple[Member, ...] = ()  # those whose status has changed since the store recorded it
    member: str = ""  # for a link, the file of a series that it led to

    @property
    def source_members(self) -> tuple[str, ...]:
        """None if the source was the store of a series, in another archive."""
        return () if self.original else self.members

    @property
    def is_finished(self) -> bool:
        return self.state not in (State.AWAITED, State.DROPPED)


class Contents:
    def __init__(self, root: Place) -> None:
        self.root, self.path = root, root / CONTENTS
        self.entries: dict[str, Entry] = {}
        self.damage: list[Note] = []
        try:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._open() as file:
                for number, line in enumerate(file, 1):
                    self._read(number, line.strip())
        except OSError as error:
            self.damage.append(Note("", f"cannot be read: {error.strerror}"))
        self.entries = {name: one for name, one in self.entries.items() if one.state != State.DROPPED}

    def _open(self) -> IO[bytes]:
        if isinstance(self.path, Path):
            return open(self.path, "rb")
        # In one request, since another command may replace it at any time.
        return io.BytesIO((reading.read_if_there(str(self.path)) or [b""])[0])

    def _read(self, number: int, line: bytes) -> None:
        try:
            name, content, *check = json.loads(line)
            if isinstance(content, str) and not check:
                state, _, checksum = content.partition(" ")
                entry = Entry(state, checksum=checksum)
            elif check != [_check(name, content)]:
                raise ValueError
            elif content["version"] != _VERSION:
                self.damage.append(
                    Note(name, f"is listed in version {content['version']!r:.20}; upgrade nextpix")
                )
                return
            else:
                entry = checked(Entry, content)
            State(entry.state)
            own_names = [one for one in (entry.source, entry.original, entry.member) if one]
            own_names += entry.members
            if any("/" in one for one in own_names) or not all(
                map(places.stays_below, [name] * (name != ROOT) + own_names)
            ):
                self.damage.append(Note("", f"line {number} names a path outside the archive"))
            else:
                self.entries[name] = entry
        except (
            AttributeError,
            CorruptDataError,
            KeyError,
            RecursionError,
            TypeError,
            ValueError,
        ):  # any JSON
            is_torn = b'["'.startswith(line[:2]) and not line.endswith(b'"]')  # as by a kill
            if not is_torn:
                self.damage.append(Note("", f"line {number} is damaged"))

    def under(self, path: str) -> dict[str, Entry]:
        """The entries at and below a path, by their names from there."""
        own = self.entries.get(path)
        is_one = own.state != State.FOLDER if own else not places.is_dir(self.root / path)
        names = (name for name in (() if is_one else self.entries) if name.startswith(path + "/"))
        return ({ROOT: own} if own else {}) | {name[len(path) + 1 :]: self.entries[name] for name in names}

    def append(self, entries: dict[str, Entry]) -> None:
        """On the disk when this returns."""
        lines = []
        for name, entry in entries.items():
            if self.entries.get(name) != entry:
                content = {"version": _VERSION, **without_defaults(entry)}
                lines.append("\n" + json.dumps([name, content, _check(name, content)], separators=(",", ":")))
                self.entries[name] = entry
                if entry.state == State.DROPPED:
                    del self.entries[name]
        if lines and not isinstance(self.path, Path):
            writing.append(str(self.path), "".join(lines).encode())
        elif lines:
            with open(str(self.path), "ab") as file:
                file.write("".join(lines).encode())
                file.flush()
                os.fsync(file.fileno())
            system.flush_to_disk(Path(str(self.root)))

    def restrict(self, mode: int) -> None:
        """It tells names and checksums, so only those who can read all the files may read it."""
        if not isinstance(self.path, Path):
            return
        allowed = 0o600 | (mode & 0o444) | (mode & 0o444) >> 1
        os.close(os.open(self.path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, allowed))
        if (now := stat.S_IMODE(self.path.stat().st_mode)) & ~allowed:
            with contextlib.suppress(PermissionError):
                self.path.chmod(now & allowed)


def _check(name: str, content: object) -> str:
    return xxhash.xxh32_hexdigest(json.dumps([name, content], separators=(",", ":")).encode())
