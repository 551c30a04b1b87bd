"""Finding everything in the sources of a command, with what an archive's list says of each."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.batch.contents import CONTENTS, ROOT, Contents, Entry, State
from nextpix.convert.batch.lists import listed_at
from nextpix.convert.content.nodes import join, reading
from nextpix.convert.content.status import FileStatus
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.convert.formats.plain.raw import with_layout
from nextpix.convert.objects import listing
from nextpix.convert.write.workspace import SUFFIX
from nextpix.errors import NextpixError
from nextpix.runtime import system

Location = str | os.PathLike[str]
BEING_REMOVED = ".nextpix-removed"  # a store that is a folder gets this suffix before it is deleted
_UNFINISHED = "it is an unfinished conversion; finish or delete it"


class ItemKind(Enum):
    DATA = "a file or a store"
    FOLDER = "a folder"
    LINK = "a symbolic link that is not followed"
    LOST = "listed, but not there"


@dataclass(frozen=True)
class Item:
    source: str
    name: str  # its path in the batch, with slashes; empty for the one folder that is the source
    kind: ItemKind
    format: Format | None = None
    status: FileStatus | None = None
    size: int | None = None  # of a local file
    entry: Entry | None = None
    link: str = ""  # where it leads, if it is a symbolic link
    leads_to: str | None = None  # the same as a name in the batch, if it has one
    member: str = ""  # the file that it leads to, if `leads_to` is a series
    same_as: str | None = None  # the first name of a file that has several
    is_behind_link: bool = False
    is_remainder: bool = False  # of a series that an archive holds more files of
    needed_by: str | None = None  # a file outside the batch that leads to it
    doubt: str | None = None  # it is not what its name says, but can be copied
    error: str | None = None

    @property
    def members(self) -> tuple[str, ...]:
        return self.source.names if isinstance(self.source, places.Series) else ()

    @property
    def is_listed_copy(self) -> bool:
        return self.entry is not None and self.entry.state == State.FILE

    @property
    def is_listed_store(self) -> bool:
        return self.entry is not None and self.entry.state == State.STORE

    @property
    def is_store(self) -> bool:
        """Whether it is to be read as HDF5 or zarr, which an archive's copy of such a file is not."""
        is_unlisted_store = isinstance(self.format, StoreFormat) and not self.is_listed_copy
        return self.kind is ItemKind.DATA and (self.is_listed_store or is_unlisted_store)

    @property
    def listed_checksum(self) -> str:
        return self.entry.checksum if self.entry and self.is_listed_store else ""


def locations(sources: Location | Sequence[Location]) -> list[str]:
    given = [sources] if isinstance(sources, (str, os.PathLike)) else sources
    return [path for one in given for path in system.expand_wildcards(places.plain(one))]


def is_tree(location: str) -> bool:
    with reading(location):
        return formats.detect(location) is formats.FOLDER


class Tree:
    def __init__(self, sources: Sequence[str], by_name: bool | None = None, raw: Sequence[str] = ()) -> None:
        """Unless `by_name`, one folder gives its contents. Otherwise each source goes by its own name."""
        self.items: list[Item] = []
        self._raw, self._given = raw, set(sources)
        self.lists: dict[str, Contents] = {}  # those inside the sources, by their folder's name
        self._listed: dict[str, Entry] = {}  # by absolute path
        self._first_names: dict[places.Identity, str] = {}
        by_name = len(sources) > 1 or not is_tree(sources[0]) if by_name is None else by_name
        for source in sources:
            self._add_source(source, places.name_of(source) if by_name else "")
        data = {item.name: item for item in self.items if item.kind is ItemKind.DATA and not item.error}
        self.items = [_paired(item, data.get(item.same_as)) if item.same_as else item for item in self.items]

    @property
    def folders(self) -> list[str]:
        return [item.name for item in self.items if item.kind is ItemKind.FOLDER]

    def _add_source(self, source: str, name: str) -> None:
        if places.is_url(source):
            self.items.append(self._data(Item(source, name, ItemKind.DATA)))
            return
        path = places.spelled_out(source)
        self._root, self._root_name, self._listed = source, name, {}
        self._take(source, listed_at(source))
        self._visit(source, name, os.path.islink(str(path)), is_given=True)
        for lost, entry in self._listed.items():
            below = places.below(lost, path)
            kind = ItemKind.FOLDER if entry.state == State.FOLDER else ItemKind.LOST
            item = Item(places.join(source, below), join(name, below), kind, status=entry.status, entry=entry)
            is_link = entry.state == State.LINK and places.is_object(source)
            self.items.append(_listed_link(item, entry, name) if is_link else item)

    def _take(self, location: str, entries: dict[str, Entry]) -> None:
        self._listed |= {_key(places.join(location, name)): entry for name, entry in entries.items()}

    def _visit(self, source: str, name: str, is_behind_link: bool, is_given: bool = False) -> None:
        entry = self._listed.pop(_key(source), None)
        item = Item(source, name, ItemKind.DATA, entry=entry, is_behind_link=is_behind_link)
        if entry and entry.same_as:
            item = dataclasses.replace(
                item, same_as=posixpath.normpath(join(posixpath.dirname(name), entry.same_as))
            )
        try:
            about = places.lstat(source)
            if not places.is_object(source) and system.is_junction(about):
                item = dataclasses.replace(item, is_behind_link=True)
            if stat.S_ISLNK(about.st_mode) and not is_given:
                is_listed_link = entry is not None and entry.state == State.LINK and not entry.same_as
                item = dataclasses.replace(item, link=os.readlink(source))
                if is_listed_link or not places.leads_out(source, self._root):
                    self.items.append(self._link(item, about))
                    return
                item = dataclasses.replace(item, is_behind_link=True)
            about = os.stat(source) if stat.S_ISLNK(about.st_mode) else about
        except OSError as error:
            self.items.append(dataclasses.replace(item, error=f"cannot read it: {error.strerror}"))
            return
        item = dataclasses.replace(item, status=None if places.is_object(source) else FileStatus.of(about))
        if source.endswith(SUFFIX):
            self.items.append(dataclasses.replace(item, error=_UNFINISHED))
        elif source.endswith(BEING_REMOVED):
            left = "it is what is left of a source that was being removed; run that command again"
            self.items.append(dataclasses.replace(item, error=left))
        elif stat.S_ISREG(about.st_mode):
            first = (
                self._first_names.setdefault((about.st_dev, about.st_ino), name)
                if about.st_nlink > 1
                else name
            )
            same_as = item.same_as if entry and entry.source else first if first != name else None
            self.items.append(self._data(dataclasses.replace(item, size=about.st_size, same_as=same_as)))
        elif not stat.S_ISDIR(about.st_mode):
            why = listing.ODD_KEY if places.is_object(source) else "it is not a regular file"
            self.items.append(dataclasses.replace(item, error=why))
        else:
            item = self._data(item)
            is_listed = item.is_listed_copy or item.is_listed_store
            if (
                item.format is formats.FOLDER
                and not is_listed
                and (not item.doubt or places.exists(places.join(source, CONTENTS)))
            ):
                self._visit_folder(dataclasses.replace(item, kind=ItemKind.FOLDER, format=None, doubt=None))
            else:
                self.items.append(
                    dataclasses.replace(item, format=None) if item.format is formats.FOLDER else item
                )

    def _visit_folder(self, folder: Item) -> None:
        try:
            names = sorted(places.names_in(folder.source))
        except OSError as error:
            self.items.append(
                dataclasses.replace(folder, kind=ItemKind.DATA, error=f"cannot list it: {error.strerror}")
            )
            return
        if listing.UNFINISHED in names:  # even without its workspace, as after a download
            self.items.append(dataclasses.replace(folder, kind=ItemKind.DATA, error=_UNFINISHED))
            return
        if places.is_file(places.join(folder.source, CONTENTS)):
            names.remove(CONTENTS)
            contents = self.lists.setdefault(folder.name, Contents(places.place(folder.source)))
            self._take(folder.source, contents.entries)
            entry = self._listed.pop(_key(folder.source), folder.entry)
            folder = dataclasses.replace(folder, entry=entry)
        self.items.append(folder)
        for name in names:
            self._visit(places.join(folder.source, name), join(folder.name, name), folder.is_behind_link)

    def _link(self, item: Item, about: os.stat_result) -> Item:
        leads_to = None
        if places.is_inside(item.source, self._root):
            below = os.path.relpath(os.path.realpath(item.source), os.path.realpath(self._root))
            leads_to = join(self._root_name, "" if below == os.curdir else Path(below).as_posix())
        return dataclasses.replace(item, kind=ItemKind.LINK, status=FileStatus.of(about), leads_to=leads_to)

    def _data(self, item: Item) -> Item:
        try:
            with reading(item.source):
                source = with_layout(
                    item.source, self._raw, None if item.source in self._given else item.name
                )
                item = dataclasses.replace(item, source=source)
                format = formats.detect(item.source)
                doubt = formats.why_unrecognised(item.source) if format in (None, formats.FOLDER) else None
        except NextpixError as error:
            format, doubt = None, str(error)
        return dataclasses.replace(item, format=format, doubt=doubt)


def _key(location: places.AnyPlace) -> str:
    return str(places.spelled_out(location))


def _paired(item: Item, first: Item | None) -> Item:
    """A hard link is a file by itself if its first name is not there, or has been converted anew alone."""
    alone = dataclasses.replace(item, same_as=None)
    if first is None:
        return alone
    if not (item.entry and item.entry.same_as and first.entry):
        return item
    if item.entry.state != State.LINK:
        return item if item.entry.checksum == first.entry.checksum else alone
    if item.entry.source_checksum == first.entry.source_checksum:
        return item
    error = f"it was another name of {first.name}, which holds another file now"
    return dataclasses.replace(alone, kind=ItemKind.DATA, error=error)


def _listed_link(item: Item, entry: Entry, root: str) -> Item:
    """In an object store a link is only a line of the list."""
    end = posixpath.normpath(posixpath.join("top", posixpath.dirname(item.name), entry.checksum))
    name = end.removeprefix("top").removeprefix("/")
    is_inside = f"{end}/".startswith(join("top", root) + "/")
    leads_to = name if is_inside else None
    same_as = leads_to if entry.same_as else None
    return dataclasses.replace(
        item, kind=ItemKind.LINK, link=entry.checksum, leads_to=leads_to, same_as=same_as
    )


def item_for(location: str) -> Item:
    """For a command with one source and one target. A folder is not entered."""
    path, entry = places.spelled_out(location), listed_at(location).get(ROOT)
    is_link = path.is_symlink() or (
        isinstance(path, Path) and os.path.exists(path) and system.is_junction(path.lstat())
    )
    return Item(location, places.name_of(location), ItemKind.DATA, entry=entry, is_behind_link=is_link)
