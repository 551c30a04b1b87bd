"""Converting many files, or a tree, into a folder that holds all of them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.batch import deciding, errands, folders, links, naming, refusals, removal
from nextpix.convert.batch.bookkeeping import Bookkeeper
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.isolation import Workers, by_size
from nextpix.convert.batch.joining import Joining
from nextpix.convert.batch.protection import links_in_workers, protect
from nextpix.convert.batch.tree import BEING_REMOVED, Item, ItemKind, Tree
from nextpix.convert.content.origin import Verdict
from nextpix.convert.formats import open_source
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.reports import FileReport
from nextpix.convert.verify.pairs import Pair
from nextpix.convert.write.one import pointer_notes
from nextpix.convert.write.workspace import remove
from nextpix.errors import SettingsError
from nextpix.runtime import system

_NEEDED = "a file that is kept may need this link"


class Archiving:
    def __init__(
        self, sources: list[str], root: Place, options: Options, watch: Watch, workers: Workers
    ) -> None:
        self.root, self.options, self.watch, self.workers = root, options, watch, workers
        self.books = Bookkeeper(root)
        self.gone = [
            one for one in sources if self._is_settled(places.name_of(one)) and not places.lexists(one)
        ]
        gone = set(self.gone)
        self.tree = Tree([one for one in sources if one not in gone], True if gone else None, options.raw)
        self.books.look_into(self.tree.folders)
        self.leftovers = list(map(removal.leftover_of, self.gone))
        items: list[Item] = []
        for item in self.tree.items:
            if item.name.endswith(BEING_REMOVED) and self._is_settled(item.name.removesuffix(BEING_REMOVED)):
                self.leftovers.append(Path(item.source))
            elif item.kind is ItemKind.LOST and self._is_settled(item.name):
                continue  # the source is an archive, whose list still has what was removed from it
            else:  # the first name of a file that was being removed may be gone
                items.append(dataclasses.replace(item, same_as=None) if self._is_settled(item.name) else item)
        naming.refuse_duplicates(items, root, system.NAME_RULES.fold)
        self.joining = Joining(items, self.books.contents)
        self.joining.find(options, workers)
        self.errands: dict[str, Errand] = {}
        self._plan()

    def _plan(self) -> None:
        """Again whenever a series has been split."""
        self.items = self.joining.items()
        planned = deciding.errands_for(self.items, self.books.contents, self.options)
        self.errands = {
            name: self.errands[name] if name in self.books.reports else errand
            for name, errand in planned.items()
        }
        others = [errand.item for errand in self.errands.values()]
        self.links = [item for item in others if item.kind is ItemKind.LINK and not item.same_as]
        self.files = [item for item in others if item.kind is not ItemKind.LINK or item.same_as]

    def _is_settled(self, name: str) -> bool:
        """Whether an earlier run of this command had verified it, and was about to delete it or did."""
        return self.options.remove_sources and self.books.was_removed(name)

    def run(self) -> list[FileReport]:
        if not self.errands and not self.books.contents.entries and len(self.items) < 2:
            raise SettingsError("found nothing to convert")
        units, lossy = self._units(self.files), self._check_options()
        self._predict(units, lossy) if self.options.dry_run else self._write(units)
        targets = (str(self.root / self.books.target_of(places.name_of(source))) for source in self.gone)
        return [
            *(
                FileReport(*pair, "already done", source_removed=True)
                for pair in zip(self.gone, targets, strict=True)
            ),
            *(self.books.reports[name] for name in self.errands),
            *errands.list_reports(self.tree, self.options),
        ]

    def _units(self, files: list[Item]) -> list[list[Item]]:
        linked = self._protect_sources(files)
        if self.options.remove_sources:
            return removal.units_of(removal.with_dependents(files, linked), linked)
        return [[item] for item in sorted(files, key=lambda item: item.same_as is not None)]

    def _protect_sources(self, files: list[Item]) -> dict[str, list[str]]:
        """Returns the files that each source leads to, if anything may be replaced or deleted."""
        may_delete = self.options.overwrite or self.options.remove_sources
        linked = links_in_workers([item.source for item in files if may_delete and item.format], self.workers)
        data = [self.errands[item.name] for item in files if item.kind is ItemKind.DATA and not item.same_as]
        protect(
            [*(item.source for item in self.items if item.kind in (ItemKind.DATA, ItemKind.FOLDER)), *linked],
            [self.root / name for errand in data for name in {errand.name, errand.item.name}],
            [self.root, *(self.root / item.name for item in self.items if item.kind is ItemKind.FOLDER)],
        )
        return linked

    def _check_options(self) -> set[str]:
        """Returns the files that a dry run finds would be lossy."""
        errands = (
            self.errands[item.name] for item in self.files if item.kind is ItemKind.DATA and not item.error
        )
        converted = [errand for errand in errands if not errand.reason]
        refusals.check_formats({errand.format for errand in converted}, self.options)
        if not refusals.needs_a_glance(self.options):
            return set()
        sources = [errand.item.source for errand in converted]
        glances = list(self.workers.map(refusals.glance, sources, lambda *_: refusals.Glance()))
        if not any(
            map(self._is_settled, self.books.listed)
        ):  # or the files that a pattern is for may be gone
            refusals.check_arrays(glances, self.options)
        return {
            errand.item.name for errand, glance in zip(converted, glances, strict=True) if glance.is_lossy
        }

    def _predict(self, units: list[list[Item]], lossy: set[str]) -> None:
        reports, is_removing = self.books.reports, self.options.remove_sources
        in_units = {item.name: item for unit in units for item in unit}
        for name, errand in self.errands.items():
            item = in_units.get(name, errand.item)
            size = (
                places.size_if_known(item.source) if item.kind is ItemKind.DATA and not item.same_as else None
            )
            status = "to copy" if errand.reason or item.kind is ItemKind.LINK else "to convert"
            report = FileReport(
                item.source, str(errand.target), status, None, size or 0, reason=errand.reason
            )
            report.verdict = Verdict.LOSSY if name in lossy else None
            reports[name] = errand.failed(item.error) if item.error else report
            if is_removing:
                reports[name].source_kept = removal.reason_to_keep(item, reports[name], self.options)
        for unit in units:
            removal.keep_together([reports[item.name] for item in unit])
        self._keep_needed_links()
        for report in reports.values():
            report.source_removed = is_removing and not report.source_kept

    def _write(self, units: list[list[Item]]) -> None:
        statuses = {item.name: item.status for item in self.items if item.kind is ItemKind.FOLDER}
        modes = folders.make_folders(self.root, statuses)
        self.books.announce(self.items, self.errands)
        for path in self.leftovers:
            remove(path)
        # Another file may be reached through a link, so a link comes first unless its name is still open.
        firsts = [
            item for item in self.links if self.errands[item.name].name == item.name and not item.member
        ]
        self._link(links.symbolic, firsts)
        while units:
            units = self._split([item for wave in self._waves(units) for item in self._write_wave(*wave)])
        self._link(links.symbolic, [item for item in self.links if item.name not in self.books.reports])
        if self.options.remove_sources:
            self._remove_links()
        folders.finish_folders(self.root, statuses, modes, least=0o700)
        for report in self.books.reports.values():  # only now is every file there that a link may lead to
            if report.links_to_other_files:
                with open_source(report.target) as written:
                    report.notes += pointer_notes(written, places.place(report.target), self.root)

    def _write_wave(self, wave: list[list[Item]], side_by_side: bool) -> list[Item]:
        """Returns the series that cannot be converted as one."""
        firsts = [self.errands[item.name] for unit in wave for item in unit if not item.same_as]
        to_split = []

        def settled(errand: Errand, report: FileReport) -> tuple[Errand, FileReport]:
            if report.status != errands.TO_SPLIT:
                return errand, report
            to_split.append(errand.item)
            return errand, errand.failed(report.reason or "")

        finished = self.workers.run_errands(errands.archive, firsts, self._after_crash, side_by_side)
        self.books.confirm(itertools.starmap(settled, finished))
        self._link(links.hard, (item for unit in wave for item in unit if item.same_as))
        if self.options.remove_sources:
            removals = [list(map(self._removal, unit)) for unit in wave]
            removal.remove_units(removals, self.workers, self.options, self.books.note_removals)
        return to_split

    def _split(self, failed: list[Item]) -> list[list[Item]]:
        """Returns the units that take their place."""
        split = [item for item in failed if self.joining.split(item.name, self.options, self.workers)]
        if not split:
            return []
        for item in split:
            del self.books.reports[item.name]
            self.books.withdraw(self.errands[item.name])
        self._plan()
        units = self._units([item for item in self.files if item.name not in self.books.reports])
        self.books.announce(self.items, self.errands)
        return units

    def _waves(self, units: list[list[Item]]) -> Iterator[tuple[list[list[Item]], bool]]:
        """Small files first. When sources are removed, few at a time, since the disk may be nearly full."""
        for group, side_by_side in by_size(
            units, lambda unit: (one.source for one in unit if not one.same_as)
        ):
            few = self.options.resources.jobs if side_by_side else 1
            step = few if self.options.remove_sources else len(group)
            yield from ((group[start : start + step], side_by_side) for start in range(0, len(group), step))

    def _after_crash(self, errand: Errand, how: str) -> FileReport:
        if errand.item.is_listed_store and not self.options.as_is:
            return errand.failed(how)
        return errands.archive(dataclasses.replace(errand, reason=how), self.options, self.watch)

    def _link(self, make: Callable[[Errand, Bookkeeper, Options], FileReport], items: Iterable[Item]) -> None:
        chosen = (self.errands[item.name] for item in items)
        self.books.confirm(
            (
                errand,
                errands.attempt(functools.partial(make, errand, self.books, self.options), errand, Watch()),
            )
            for errand in chosen
        )

    def _removal(self, item: Item) -> removal.Removal:
        report = self.books.reports[item.name]
        entry = self.books.contents.entries.get(self.books.name_of(report))
        pair = Pair(
            item.source, report.target, True, entry, self.options.roots, str(self.root), item.listed_checksum
        )
        return removal.Removal(item, report, pair)

    def _keep_needed_links(self) -> None:
        reports = self.books.reports
        is_needed = any(reports[item.name].source_kept for item in self.files if not item.is_behind_link)
        for item in self.links if self.options.remove_sources else ():
            reason = removal.reason_to_keep(item, reports[item.name], self.options)
            reports[item.name].source_kept = reason or (_NEEDED if is_needed else None)

    def _remove_links(self) -> None:
        self._keep_needed_links()
        unneeded = [
            report for item in self.links if not (report := self.books.reports[item.name]).source_kept
        ]
        self.books.note_removals(unneeded)
        for report in unneeded:
            removal.delete(report.source, report)
