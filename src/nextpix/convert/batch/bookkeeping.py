"""Keeping an archive's list up to date while a batch is converted."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import posixpath
import time
from collections.abc import Iterable, Mapping, Sequence

from nextpix.convert import places
from nextpix.convert.batch import deciding, joining, naming
from nextpix.convert.batch.contents import ROOT, Entry, State
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.content.nodes import join
from nextpix.convert.content.origin import Verdict
from nextpix.convert.content.status import reachable, status_of
from nextpix.convert.places import Place
from nextpix.convert.reports import FileReport
from nextpix.convert.write.task import UnfinishedError
from nextpix.convert.write.workspace import discard_unfinished, remove

_SECONDS_BETWEEN_FLUSHES = 1  # a rerun finds a finished target even if the list lacks it


class Bookkeeper:
    def __init__(self, root: Place) -> None:
        self.root, self.contents = root, Lists(root)
        self.listed: dict[str, tuple[str, Entry]] = {}  # as it was before this run
        self.holders: dict[str, str] = {}
        self.look_into(())
        self.reports: dict[str, FileReport] = {}  # by the item's name
        self._waiting: dict[str, Entry] = {}
        self._still_held: dict[str, set[str]] = {}  # by an earlier source: its files that have no new target
        self._flushed, self._pause = time.monotonic(), float(_SECONDS_BETWEEN_FLUSHES)

    def look_into(self, folders: Iterable[str]) -> None:
        """Those of the target that this run will write to, which may have lists of their own."""
        self.contents.look_into(folders)
        self.listed = deciding.by_source(self.contents)
        self.holders = deciding.holders(self.listed)

    def was_removed(self, name: str) -> bool:
        name = self.holders.get(name, name)
        return name in self.listed and self.listed[name][1].removed

    def target_of(self, name: str) -> str:
        return self.listed[self.holders.get(name, name)][0]

    def name_of(self, report: FileReport) -> str:
        return places.below(report.target, self.root)

    def announce(self, items: list[Item], errands: Mapping[str, Errand]) -> None:
        """Before the work, so that a batch that was stopped between two files does not look finished."""
        old, names = self.contents.entries, {item.name for item in items}
        entries = {
            errand.name: Entry(State.AWAITED, posixpath.basename(name))
            for name, errand in errands.items()
            if not errand.earlier and errand.name not in old and name not in self.reports
        }
        emptied = {posixpath.dirname(name) for name in self.listed if self.was_removed(name)}
        for item in (item for item in items if item.kind is ItemKind.FOLDER):
            if item.name not in emptied:  # or else deleting its files has changed its time
                entries[item.name or ROOT] = _carried(
                    item, Entry(State.FOLDER, status=item.status, link=item.link)
                )
        for name, entry in old.items() if "" in names else ():
            source = join(posixpath.dirname(name), entry.source) if entry.source else name
            if not entry.is_finished and source not in names:  # it has since been taken out of the source
                entries[name] = Entry(State.DROPPED)
                with contextlib.suppress(UnfinishedError):  # another command is at work on it
                    discard_unfinished(self.root / name)
        readable = 0o777
        for item in (item for item in items if item.status and item.kind is not ItemKind.LINK):
            assert item.status is not None
            readable &= item.status.mode & (reachable(item.status.mode) if item.size is None else 0o777)
        self.contents.own.restrict(readable)
        self.contents.append(entries)

    def confirm(self, finished: Iterable[tuple[Errand, FileReport]]) -> None:
        for errand, report in finished:
            self.reports[errand.item.name] = report
            is_settled = report.status == "already done" and self.was_removed(errand.item.name)
            if (is_settled or errand.item.is_remainder) and errand.item.members and errand.earlier:
                if report.status == "already done":  # its files that are gone keep what they had
                    name, entry = errand.earlier
                    restated = joining.restated(errand.item, report.target, entry.restated)
                    self._waiting[name] = dataclasses.replace(entry, restated=restated)
            elif report.status not in ("failed", "missing") and not is_settled:
                self._waiting[name := self.name_of(report)] = _carried(
                    errand.item, self._entry(errand.item, report)
                )
                self._drop_other_names(errand, name)
                if report.status != "already done":
                    self._drop_regrouped(errand.item)
            if time.monotonic() - self._flushed > self._pause:
                self._flush()
        self._flush()

    def withdraw(self, errand: Errand) -> None:
        """What was announced will not come."""
        if errand.name in self.contents.entries and not self.contents.entries[errand.name].is_finished:
            self.contents.append({errand.name: Entry(State.DROPPED)})

    def note_removals(self, reports: Iterable[FileReport]) -> None:
        names, entries = map(self.name_of, reports), self.contents.entries
        self.contents.append({name: dataclasses.replace(entries[name], removed=True) for name in names})

    def _entry(self, item: Item, report: FileReport) -> Entry:
        state, status = State.FILE if report.verdict == Verdict.COPIED else State.STORE, item.status
        if item.kind is ItemKind.DATA and item.size is None:
            with contextlib.suppress(OSError):  # it may have been deleted since
                status = status_of(item.source)
        is_only_listed = places.is_object(self.root) and (item.kind is ItemKind.LINK or bool(item.same_as))
        entry = Entry(
            State.LINK if is_only_listed or os.path.islink(report.target) else state,
            posixpath.basename(item.name),
            format=item.format.name if item.format else "",
            checksum=report.checksum or "",
            source_checksum=report.source_checksum or "",
            verdict=report.verdict or "",
            reason=report.reason or "",
            altered="; ".join(note.text for note in report.differences)
            or (item.entry.altered if item.entry else ""),
            status=status,
            link=item.link,
            members=item.members,
            member=item.member,
        )
        if item.members and report.status == "already done":
            return dataclasses.replace(entry, restated=joining.restated(item, report.target, ()))
        if item.same_as:
            first = self.name_of(self.reports[item.same_as])
            like = (
                entry
                if entry.state == State.LINK
                else self._waiting.get(first) or self.contents.entries[first]
            )
            same_as = naming.relative(first, self.name_of(report))
            return dataclasses.replace(entry, state=like.state, checksum=like.checksum, same_as=same_as)
        if item.entry and item.is_listed_store and state == State.FILE:  # its copy is still that store
            return dataclasses.replace(
                entry, state=State.STORE, checksum=item.entry.checksum, verdict=item.entry.verdict, reason=""
            )
        return entry

    def _drop_other_names(self, errand: Errand, name: str) -> None:
        """The one that was announced, and the one that it had before it was overwritten."""
        for other in {errand.name, self.listed.get(errand.item.name, (name,))[0]} - {name}:
            if other in self.contents.entries and self.contents.entries[other].source:
                self._waiting[other] = Entry(State.DROPPED)

    def _drop_regrouped(self, item: Item) -> None:
        """An earlier target goes once each of its files has a new one, in a series or by itself."""
        for file in _files(item.name, item.members):
            for source in {file, self.holders.get(file, file)} - {item.name}:
                if source not in self.listed:
                    continue
                name, entry = self.listed[source]
                if source not in self._still_held:
                    self._still_held[source] = set(_files(source, entry.source_members))
                self._still_held[source].discard(file)
                if not self._still_held[source] and not entry.removed and name in self.contents.entries:
                    self._waiting[name] = Entry(State.DROPPED)

    def _flush(self) -> None:
        dropped = [name for name, entry in self._waiting.items() if entry.state == State.DROPPED]
        superseded = [name for name in dropped if self.contents.entries[name].is_finished]
        started = time.monotonic()
        self.contents.append(self._waiting)
        self._pause = max(
            _SECONDS_BETWEEN_FLUSHES, 10 * (time.monotonic() - started)
        )  # an object is sent whole
        for name in superseded:
            remove(self.root / name)
        self._waiting, self._flushed = {}, time.monotonic()


def _files(name: str, members: Sequence[str]) -> list[str]:
    return [naming.beside(name, member) for member in members] or [name]


def _carried(item: Item, entry: Entry) -> Entry:
    """If the source is an archive itself, its list knows the original."""
    old = item.entry
    if old is None or not old.is_finished or not (old.source or old.status):
        return entry
    original = old.original or old.source
    original = original if original != entry.source else ""
    kept = ("format", "status", "link", "members", "restated", "member")
    return dataclasses.replace(entry, original=original, **{name: getattr(old, name) for name in kept})
