"""Joining the files of a batch into series. What an archive holds already is grouped as its list says."""

from __future__ import annotations

import dataclasses
import os
import posixpath
from collections.abc import Sequence

from nextpix.convert import formats, lossy, places
from nextpix.convert.batch import deciding, naming
from nextpix.convert.batch.contents import Entry, State
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.content import blocks, digest, record
from nextpix.convert.content.nodes import reading
from nextpix.convert.content.status import shared_status, status_of
from nextpix.convert.formats import extra
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.series import finding
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.members import Member
from nextpix.convert.recipes.recipe import Recipe


class Joining:
    def __init__(self, items: list[Item], contents: Lists | None) -> None:
        self._items, self._contents = {item.name: item for item in items}, contents
        self._listed = deciding.by_source(contents) if contents else {}
        self._held = deciding.holders(self._listed)  # of each file that is in a series, even one that is gone
        self._series: dict[str, Item] = {}
        self._new: set[str] = set()  # the series that this run has made, or may make anew
        for label, (name, entry) in self._listed.items():
            if entry.source_members:
                self._take_listed(label, name, entry)

    def _take_listed(self, label: str, store: str, entry: Entry) -> None:
        members: list[Item] = []
        for name in (label, *(naming.beside(label, member) for member in entry.members)):
            if name not in self._items or self._held.get(name, label) != label:
                continue
            folders = {os.path.dirname(one.source) for one in (*members[:1], self._items[name])}
            if name != label and _is_a_plain_file(self._items[name]) and len(folders) == 1:
                members.append(self._items[name])
            elif not self._items[name].error:  # restoring would give two things of this name
                taken = f"the archive has this name in the series {store}; rename it"
                self._items[name] = dataclasses.replace(self._items[name], error=taken)
                self._held.pop(name, None)
        if members and label not in self._items:
            folder, names = (
                os.path.dirname(members[0].source),
                tuple(posixpath.basename(one.name) for one in members),
            )
            series = places.Series(
                places.join(folder, entry.source), names, places.raw_layout_of(members[0].source)
            )
            self._add(label, series, members, is_remainder=len(names) < len(entry.members))

    def _add(
        self, label: str, series: places.Series, members: list[Item], is_remainder: bool = False
    ) -> None:
        self._held |= {member.name: label for member in members}
        self._series[label] = Item(
            series,
            label,
            ItemKind.DATA,
            formats.SERIES,
            shared_status([member.status for member in members if member.status]),
            sum(member.size or 0 for member in members),
            is_behind_link=any(member.is_behind_link for member in members),
            is_remainder=is_remainder,
        )

    def items(self) -> list[Item]:
        """Each series stands where its first file did. A link to one of its files leads to it."""
        items = {}
        for name, item in self._items.items():
            if self._held.get(name) in self._series:
                item = self._series[self._held[name]]
            elif item.same_as in self._held:  # a name that it has got since
                item = dataclasses.replace(item, same_as=None)
            elif item.leads_to in self._held:
                member = posixpath.basename(item.leads_to)
                item = dataclasses.replace(item, leads_to=self._held[item.leads_to], member=member)
            items[item.name] = item
        return list(items.values())

    def find(self, options: Options, workers: Workers) -> None:
        """Among the files that are new, or are to be converted again."""
        for label, item in list(self._series.items()):
            name, entry = self._listed[label]
            is_lost = self._contents is not None and not places.lexists(self._contents.root / name)
            if (options.overwrite or is_lost) and not item.is_remainder and not entry.removed:
                self._release(label)
                self._new.add(label)
        if options.series:
            entries = self._contents.entries if self._contents else {}
            twins, firsts = {item.same_as for item in self._items.values()}, _with_twins(entries)
            twins |= {source for source, (name, _) in self._listed.items() if name in firsts}
            free = (
                item for name, item in self._items.items() if name not in self._held and name not in twins
            )
            self._join([item for item in free if self._may_join(item, options)], options, workers)

    def split(self, label: str, options: Options, workers: Workers) -> bool:
        """After a series has failed. Its sound files are joined anew if some are damaged, and otherwise none.

        Returns whether it could be split, which one that the list holds on to cannot.
        """
        if label not in self._new:
            return False
        members = self._release(label)
        reads = workers.map(_can_be_read, [item.source for item in members], lambda *_: False)
        sound = [item for item, is_sound in zip(members, reads, strict=True) if is_sound]
        if len(sound) < len(members):
            self._join(sound, options, workers)
        return True

    def _release(self, label: str) -> list[Item]:
        names = [naming.beside(label, member) for member in self._series.pop(label).members]
        for name in names:
            del self._held[name]
        return [self._items[name] for name in names]

    def _may_join(self, item: Item, options: Options) -> bool:
        if not _is_a_plain_file(item) or item.same_as or item.entry or isinstance(item.format, StoreFormat):
            return False
        # A file in no format may hold a set's metadata.
        as_one = dataclasses.replace(item, format=item.format or formats.NPY)
        if deciding.reason_to_copy(as_one, options):
            return False
        if item.name in self._listed:
            entry = self._listed[item.name][1]
            is_waiting = extra.is_the_reason(entry.reason) and item.format and extra.is_installed(item.format)
            is_due = options.overwrite or (is_waiting and places.checksum_of(item.source) == entry.checksum)
            return not entry.is_finished or (bool(is_due) and not entry.removed)
        # The list of release 0.1.0 names no sources, so a store that it made is replaced under its own name.
        store = next(naming.candidates(item.name, formats.store_for(formats.NPY, options.to)))
        older = self._contents.entries.get(store) if self._contents else None
        return older is None or older.state != State.STORE or bool(older.source)

    def _join(self, items: list[Item], options: Options, workers: Workers) -> None:
        by_path = {item.source: item for item in items}
        paths = finding.worth_a_survey({item.source: item.format for item in items})
        surveys = {
            path: None if found and found.is_compressed and options.exact else found
            for path, found in zip(paths, workers.map(finding.survey, paths, lambda *_: None), strict=True)
        }

        def apart(path: str) -> tuple[str, object]:
            return posixpath.dirname(by_path[path].name), lossy.rules_for_the_file(path, options)

        for paths in finding.series_among(surveys, (item.source for item in items if not item.format), apart):
            members = [by_path[path] for path in paths]
            series = finding.named(paths, lambda label: self._is_taken(naming.beside(members[0].name, label)))  # noqa: B023
            label = naming.beside(members[0].name, places.name_of(series))
            self._add(label, series, members)
            self._new.add(label)

    def _is_taken(self, label: str) -> bool:
        entry = self._listed[label][1] if label in self._listed else Entry(State.AWAITED)
        return label in self._items or label in self._series or (entry.is_finished and label not in self._new)


def _is_a_plain_file(item: Item) -> bool:
    return item.kind is ItemKind.DATA and item.size is not None and not (item.error or item.link)


def _with_twins(entries: dict[str, Entry]) -> set[str]:
    """The first names of an archive's hard links."""
    return {
        posixpath.normpath(naming.beside(name, one.same_as)) for name, one in entries.items() if one.same_as
    }


def _can_be_read(path: str, options: Options, watch: Watch) -> bool:
    try:
        with formats.open_source(path, alone=True) as source:
            for array in source.arrays:
                for region in blocks.written_regions(array, digest.usual_cell(array), options.resources):
                    array.read(region)
    except Exception:  # its own turn will say what is wrong
        return False
    return True


def with_its_set(source: str) -> str:
    """For one source that is given by itself. If it is a file of a whole OME-TIFF set, that set."""
    from nextpix.convert.formats.tiff import file_set

    with reading(source):
        names = file_set.names_of(source) if places.is_file(source) else ()
    paths = [places.join(os.path.dirname(source), name) for name in names]
    return finding.named(paths) if paths and all(map(places.is_file, paths)) else source


def restated(series: Item, store: str, earlier: Sequence[Member]) -> tuple[Member, ...]:
    """Its files whose status is not the one in the recipe. `earlier` counts for those that are gone."""
    with formats.open_source(store) as opened:
        recipe = Recipe.of(record.read(opened))
    recorded = {file.name: file.status for file in recipe.files} if recipe else {}
    now = {member.name: member.status for member in earlier}
    for name, path in zip(series.members, places.files_of(series.source), strict=True):
        if places.exists(path) and (status := status_of(path)):
            now[name] = status
    return tuple(Member(name, status) for name, status in now.items() if status != recorded.get(name))
