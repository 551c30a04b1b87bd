"""Restoring an archive, or many stores, into a folder."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import posixpath
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.batch import errands, folders, members, naming, only_copies, original_names, refusals
from nextpix.convert.batch.contents import Entry, State
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.isolation import Workers, by_size
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.protection import links_in_workers, protect
from nextpix.convert.batch.tree import Item, ItemKind, Tree
from nextpix.convert.content.nodes import Note, parents
from nextpix.convert.content.origin import Verdict
from nextpix.convert.content.status import FileStatus, give, status_of
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import RECIPE_LEFT_OUT
from nextpix.convert.reports import FileReport
from nextpix.convert.verify.pairs import Pair, check_pair
from nextpix.convert.write import one
from nextpix.convert.write.task import BetterCopiedError, Task
from nextpix.convert.write.workspace import discard_unfinished, refuse_existing
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.runtime import system


class Unarchiving:
    def __init__(self, sources: list[str], root: Place, options: Options, workers: Workers) -> None:
        self.root, self.options, self.workers = root, options, workers
        self.tree = Tree(sources)
        naming.refuse_duplicates(self.tree.items, root)
        self.errands = original_names.errands_for(self.tree.items, root, options.to, workers)
        self.folders = [item for item in self.tree.items if item.kind is ItemKind.FOLDER]
        chosen = original_names.chosen(self.errands, options.only)
        self.chooses_arrays = bool(options.only) and not chosen
        if chosen:
            needed = {folder for errand in chosen.values() for folder in parents(errand.name)}
            needed -= {""} if root.exists() else set()  # a new one may be all that keeps its files private
            self.errands, self.folders = chosen, [item for item in self.folders if item.name in needed]
        elif not (options.only or options.to):
            self.errands, self.folders = original_names.relinked(self.errands, self.folders, root)

    def only_file(self) -> Errand | None:
        """If one file was chosen, and the target is named as a file."""
        if not self.options.only or self.chooses_arrays or len(self.errands) > 1 or self.root.is_dir():
            return None
        (errand,) = self.errands.values()
        if errand.is_file_by_file and errand.item.name not in self.options.only:
            (member, name), *others = errand.files
            is_alike = self.root.suffix and self.root.suffix.lower() == Path(name).suffix.lower()
            renamed = Errand(errand.item, self.root.parent, self.root.name, files=((member, self.root.name),))
            return renamed if is_alike and not others else None
        errand = dataclasses.replace(errand, files=())
        is_alike = self.root.suffix and self.root.suffix.lower() == errand.target.suffix.lower()
        return errand if is_alike or (errand.item.is_store and formats.by_suffix(self.root)) else None

    def _refuse_some(self) -> None:
        """Names from an archive of another system, and those of only copies. The other files go on."""
        names = {old: [*dict(one.files).values()] or [one.name] for old, one in self.errands.items()}
        impossible = system.NAME_RULES.refusals(
            [*(item.name for item in self.folders), *itertools.chain(*names.values())]
        )
        self.folders = [item for item in self.folders if item.name not in impossible]
        listed = Lists(self.root).look_into(self.tree.folders).entries if self.options.overwrite else {}
        for old, errand in self.errands.items():
            try:
                for reason in filter(None, map(impossible.get, names[old])):
                    raise SettingsError(f"{reason}; restore it alone with --only, to a file of another name")
                for name in {errand.name, *names[old]} if self.options.overwrite else ():
                    only_copies.refuse(self.root / name, listed=listed.get(name))
            except SettingsError as error:
                item = dataclasses.replace(errand.item, kind=ItemKind.DATA, same_as=None, error=str(error))
                self.errands[old] = dataclasses.replace(errand, item=item)

    def run(self) -> list[FileReport]:
        self._refuse_some()
        planned = list(self.errands.values())
        if not planned and len(self.folders) < 2:
            raise SettingsError("found nothing to restore")
        data = [one for one in planned if one.item.kind is not ItemKind.LINK and not one.item.same_as]
        sources = [item.source for item in self.tree.items if item.kind in (ItemKind.DATA, ItemKind.FOLDER)]
        linked = links_in_workers(
            [one.item.source for one in data if self.options.overwrite and one.item.format], self.workers
        )
        protect(
            [*sources, *linked],
            [self.root / name for one in data for name in (one.name, *dict(one.files).values())],
            [self.root / item.name for item in self.folders],
        )
        refusals.check_formats({one.format for one in data if one.item.is_store}, self.options)
        statuses = {item.name: _status(item) for item in self.folders}
        modes = folders.make_folders(self.root, statuses)
        reports: dict[str, FileReport] = {}
        work = functools.partial(give_back, chooses_arrays=self.chooses_arrays)
        for group, side_by_side in by_size(data, lambda errand: [errand.item.source]):
            for errand, report in self.workers.run_errands(work, group, Errand.failed, side_by_side):
                reports[errand.name] = report
        for errand in planned:  # last, so that nothing is ever written through a link
            if errand.name not in reports:
                reports[errand.name] = errands.attempt(
                    functools.partial(self._link, errand, reports), errand, Watch()
                )
        folders.finish_folders(self.root, statuses, modes, least=0)
        return [*(reports[errand.name] for errand in planned), *errands.list_reports(self.tree, self.options)]

    def _link(self, errand: Errand, reports: dict[str, FileReport]) -> FileReport:
        item, entry = errand.item, errand.item.entry or Entry(State.AWAITED)
        report = FileReport(
            item.source, str(errand.target), "copied", verdict=Verdict.COPIED, reason="it is a link"
        )
        if item.kind is ItemKind.LINK:
            report.differences = errands.unlike_its_entry(item, item.link, self.options)
        if entry.link and not item.link:
            report.notes.append(
                Note("", "leads out of the tree as before; --only gives the data that it led to then")
            )
        first = self.errands.get(item.same_as or item.leads_to or "")
        to: str | Place = item.link
        if first and item.same_as and reports[first.name].status == "failed":
            return errand.failed(f"it is another name of {first.name}, which failed")
        if first and item.same_as and first.target.is_file():
            to, report.verdict = first.target, reports[first.name].verdict
        elif entry.link and not self.options.to and not report.differences:
            to = entry.link
        elif first or (item.leads_to is not None and os.path.exists(item.source)):
            to = naming.relative(first.name if first else item.leads_to or "", errand.name)
        if not folders.make_link(errand.target, to, self.options.overwrite):
            report.status = "already done"
        if isinstance(to, str) and item.link and (status := _status(item)):
            give(errand.target, status)
        return report


def _status(item: Item) -> FileStatus | None:
    return item.entry.status if item.entry and item.entry.status else item.status


def give_back(errand: Errand, options: Options, watch: Watch, chooses_arrays: bool) -> FileReport:
    watch = watch.of(errand.item.source)
    options = options if chooses_arrays else dataclasses.replace(options, only=())
    return errands.attempt(lambda: _write(errand, options, watch), errand, watch)


def _write(errand: Errand, options: Options, watch: Watch) -> FileReport:
    item, target = errand.item, errand.target
    if item.error or item.kind is ItemKind.LOST:
        return errands.missing(errand, options)
    if errand.is_file_by_file:
        return members.restore(errand, options, watch)
    if target.exists() and not options.overwrite and _is_there(errand, options, watch):
        discard_unfinished(target)
        sizes = places.size_of(item.source), places.size_of(str(target))
        verdict = (item.entry and item.entry.verdict) or None
        return FileReport(item.source, str(target), "already done", None, *sizes, verdict=verdict)
    refuse_existing(target, options.overwrite)
    status, reason, differences = item.entry.status if item.entry else None, None, []
    if item.is_store:
        try:
            if item.format is None:
                raise CorruptDataError(item.doubt or "it is no longer a store")
            format = errand.format or (item.format if options.only else None)
            return one.write(
                Task(item.source, target, format, True, False, item.listed_checksum, status), options, watch
            )
        except BetterCopiedError as error:
            reason = str(error)
        except CorruptDataError as error:
            reason, differences = str(error), errands.altered(item, str(error), options)
        target = target.with_name(posixpath.basename(item.name))
        only_copies.refuse_any(target)
    elif item.doubt and not item.is_listed_copy:
        differences = errands.altered(item, item.doubt, options)
    checksum = places.checksum_of(item.source)
    differences += errands.unlike_its_entry(item, checksum, options)
    report = errands.copied(item, target, checksum, status or status_of(item.source), options, watch)
    if status and status.inner_mode is not None and target.is_dir():
        give(target, status)
    report.reason, report.differences = reason, differences
    return report


def _is_there(errand: Errand, options: Options, watch: Watch) -> bool:
    """Whether the target is what would be written. The same samples, or rounded ones, are not enough."""
    item = errand.item
    entry = None if item.is_store else Entry(State.FILE)
    pair = Pair(item.source, str(errand.target), True, entry, listed_checksum=item.listed_checksum)
    check = check_pair(pair, options, watch)
    has_other_bytes = errand.format is None and RECIPE_LEFT_OUT in check.unverified
    return not (check.problems or has_other_bytes or any(array.max_error for array in check.arrays))
