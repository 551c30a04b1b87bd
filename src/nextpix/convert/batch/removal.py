"""`--remove-sources`. The rules are in docs/archives.md, and the order of the steps is what keeps them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextpix.convert import places
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.tree import BEING_REMOVED, Item
from nextpix.convert.content.nodes import show
from nextpix.convert.content.origin import Verdict
from nextpix.convert.objects import session
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.reports import FileReport
from nextpix.convert.verify.pairs import Pair, check_pair, without_links
from nextpix.convert.write.workspace import flush, remove
from nextpix.errors import NextpixError
from nextpix.runtime import system


@dataclass(frozen=True)
class Removal:
    item: Item
    report: FileReport
    pair: Pair


def units_of(items: Sequence[Item], links: dict[str, list[str]]) -> list[list[Item]]:
    """Files that need each other. None of them is deleted before all are verified."""
    leaders: dict[Any, Any] = {}

    def leader(key: Any) -> Any:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key], key = leaders[above], above
        return key

    def key_of(path: str) -> Any:
        """A link may lead into the middle of a store."""
        real = Path(os.path.realpath(path))
        return next(
            (one for place in (real, *real.parents) if (one := places.identity(place)) in stores),
            places.identity(real) or path,
        )

    stores = {places.identity(item.source) for item in items} - {None}
    for source, linked in links.items():
        for path in linked:
            leaders[leader(key_of(path))] = leader(key_of(source))
    sources = {item.name: item.source for item in items}
    units: dict[Any, list[Item]] = {}
    for item in items:
        source = sources[item.same_as or item.name]
        units.setdefault(leader(places.identity(source) or source), []).append(item)
    return list(units.values())


def with_dependents(items: Sequence[Item], links: dict[str, list[str]]) -> list[Item]:
    """Notes where only a part of a set was given, whose other files would be left broken."""
    files = {item.name: list(map(places.identity, places.files_of(item.source))) for item in items}
    given = {None, *(one for some in files.values() for one in some)}  # a series has no identity itself
    dependents = {
        places.identity(path): source
        for source, linked in links.items()
        if places.identity(source) not in given
        for path in linked
    }
    dependents.pop(None, None)
    return [
        dataclasses.replace(item, needed_by=next(filter(None, map(dependents.get, files[item.name])), None))
        for item in items
    ]


def reason_to_keep(item: Item, report: FileReport, options: Options) -> str | None:
    if report.status in ("failed", "missing"):
        return "it has no target"
    if item.is_behind_link or places.is_url(item.source):
        return "it is reached through a symbolic link or a URL"
    if item.needed_by:
        return f"{item.needed_by} needs it; convert the folder that holds both"
    if report.verdict == Verdict.LOSSY and not options.allow_loss:
        return "its target is lossy, and --allow-loss was not given"
    if report.left_out or report.differences:
        return "its target does not hold all of it"
    return None


def keep_together(unit: Sequence[FileReport]) -> bool:
    """Returns whether the unit is kept."""
    kept = next((report for report in unit if report.source_kept), None)
    for report in unit if kept else ():
        report.source_kept = report.source_kept or f"it belongs with {kept and kept.source}, which is kept"
    return kept is not None


def remove_units(
    units: list[list[Removal]],
    workers: Workers,
    options: Options,
    note_in_the_list: Callable[[list[FileReport]], None],
) -> None:
    for removal in (one for unit in units for one in unit):
        removal.report.source_kept = reason_to_keep(removal.item, removal.report, options)
    units = [unit for unit in units if not keep_together([one.report for one in unit])]
    removals = [one for unit in units for one in unit]

    def after_crash(removal: Removal, how: str) -> tuple[str | None, Any]:
        pair = without_links(removal.pair)
        return prove(Removal(removal.item, removal.report, pair), options, Watch()) if pair else (how, None)

    for removal, (doubt, stamp) in zip(
        removals, list(workers.map(prove, removals, after_crash)), strict=True
    ):
        is_same = doubt or (
            places.exists(removal.item.source) and places.stamp_of(removal.item.source) == stamp
        )
        removal.report.source_kept = doubt if is_same else "it has changed since it was verified"
    removals = [one for unit in units if not keep_together([one.report for one in unit]) for one in unit]
    note_in_the_list([removal.report for removal in removals])
    for removal in removals:
        delete(removal.item.source, removal.report)


def prove(removal: Removal, options: Options, watch: Watch) -> tuple[str | None, Any]:
    """Why the source must stay, if it must; and its stamp from before it was read."""
    pair = removal.pair
    try:
        stamp = places.stamp_of(pair.source)
        if isinstance(target := places.spelled_out(pair.target), Path):
            flush(target, forget=True)
            for folder in target.parents:  # some may be new
                if os.access(folder, os.R_OK | os.W_OK):
                    system.flush_to_disk(folder)
        with session.afresh():
            result = check_pair(pair, options, watch)
        if places.checksum_of(pair.source) != removal.report.source_checksum:
            return "it has changed since it was converted", None
    except (NextpixError, OSError) as error:
        return str(error), None
    doubts = [
        f"it was not verified: {show(note.path)}: {note.text}" for note in result.problems + result.unverified
    ]
    return next(iter(doubts), None), stamp


def delete(source: str, report: FileReport) -> None:
    """A folder first loses its name, so that no later run takes half of it for a source."""
    try:
        for path in map(Path, places.files_of(places.absolute(source))):
            if path.is_dir() and not path.is_symlink():
                remove(leftover_of(source))
                path = path.rename(leftover_of(source))
            remove(path)
        report.source_removed = True
    except OSError as error:
        report.source_kept = f"it cannot be deleted: {error.strerror}"


def leftover_of(source: str) -> Path:
    return places.with_suffix_added(Path(os.path.abspath(source)), BEING_REMOVED)
