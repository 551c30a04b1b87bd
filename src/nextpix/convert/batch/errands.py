"""What becomes of one file of a batch: it is converted if it can be proven whole, and copied if not."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace

from nextpix.convert import places
from nextpix.convert.batch import only_copies
from nextpix.convert.batch.contents import CONTENTS, Entry, State
from nextpix.convert.batch.tree import Item, ItemKind, Tree
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Note
from nextpix.convert.content.origin import Origin, Verdict
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import FileStatus, give_to_store, status_of
from nextpix.convert.formats import extra, open_source
from nextpix.convert.formats.format import Format
from nextpix.convert.objects.session import StoreError
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.reports import FileReport
from nextpix.convert.verify.accounts import unlike_its_originals
from nextpix.convert.verify.own_digest import AlteredStoreError
from nextpix.convert.write import one
from nextpix.convert.write.copy import copy
from nextpix.convert.write.task import Task, UnfinishedError
from nextpix.convert.write.workspace import discard_unfinished, refuse_existing
from nextpix.errors import CorruptDataError, MissingLibraryError, NextpixError, SettingsError

CHANGED_COPY = "has changed since it was converted"
TO_SPLIT = "to split"  # the status of a series that cannot be converted as one; never that of a final report


@dataclass(frozen=True)
class Errand:
    item: Item
    root: Place
    name: str  # in the target, unless it is copied, which keeps the item's own
    format: Format | None = None
    reason: str | None = None  # if it is to be copied
    earlier: tuple[str, Entry] | None = None  # what the target's list has of this source
    files: tuple[tuple[str, str], ...] = ()  # to restore from a store of many: their names there and here
    is_a_choice: bool = False  # `files` are not all that it has
    further_names: tuple[Entry, ...] = ()  # of its earlier target, that this run will not convert anew

    @property
    def target(self) -> Place:
        return self.root / self.name

    @property
    def is_series(self) -> bool:
        """Whether the files to restore lie beside its name, and not in a folder of that name."""
        return bool(self.files) and not self.files[0][1].startswith(self.name + "/")

    @property
    def is_file_by_file(self) -> bool:
        return self.is_series or self.is_a_choice

    @property
    def only_waits(self) -> bool:
        """Whether it is a plain copy, to or from an object store."""
        is_far = places.is_object(self.root) or places.is_object(self.item.source)
        return is_far and self.format is None and self.item.size is not None and not self.item.is_store

    def failed(self, error: str) -> FileReport:
        return FileReport(self.item.source, str(self.target), "failed", error)


def attempt(work: Callable[[], FileReport], errand: Errand, watch: Watch) -> FileReport:
    """Whatever is wrong with one file, the others go on."""
    try:
        return work()
    except (NextpixError, OSError) as error:
        return errand.failed(str(error))
    except Exception as error:
        return errand.failed(as_bug(error))
    finally:
        watch.finish()


def as_bug(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "reading it takes more memory than there is"
    return f"a fault in nextpix, and not in the file, stopped it: {type(error).__name__}: {error}"


def archive(errand: Errand, options: Options, watch: Watch) -> FileReport:
    watch = watch.of(errand.item.source)
    return attempt(lambda: _archive(errand, options, watch), errand, watch)


def _archive(errand: Errand, options: Options, watch: Watch) -> FileReport:
    item = errand.item
    if item.error or item.kind is ItemKind.LOST:
        return missing(errand, options)
    checksum = places.fingerprint_of(item.source)
    if item.is_remainder:
        return _rest_of_a_series(errand, checksum, options, watch)
    differences = unlike_its_entry(item, content_hash(item, checksum) if item.is_listed_copy else "", options)
    if _awaited_its_library(errand, checksum) or _is_only_linked(errand, checksum, options):
        options = replace(options, overwrite=True)
    report = _done_before(errand, checksum, options) or _write(errand, checksum, options, watch)
    report.differences += differences
    report.source_checksum = checksum
    if report.status != "converted":
        for target in {errand.target, places.place(report.target)}:
            discard_unfinished(target)
    return report


def _awaited_its_library(errand: Errand, checksum: str) -> bool:
    """Whether an earlier run copied this very content, only for lack of a library that is there now."""
    if errand.reason or not errand.earlier or not errand.item.format or errand.target.exists():
        return False
    entry = errand.earlier[1]
    is_waiting = extra.is_the_reason(entry.reason) and entry.source_checksum == checksum
    return is_waiting and extra.is_installed(errand.item.format)


def _is_only_linked(errand: Errand, checksum: str, options: Options) -> bool:
    """Whether this very content is behind a link that an earlier run made, and now needs its own target."""
    if not errand.earlier or errand.earlier[1].state != State.LINK or options.overwrite:
        return False
    link = str(errand.root / errand.earlier[0])
    is_as_made = os.path.islink(link) and os.readlink(link) == errand.earlier[1].checksum
    return is_as_made and _done_before(errand, checksum, options) is not None


def _rest_of_a_series(errand: Errand, checksum: str, options: Options, watch: Watch) -> FileReport:
    """Its store is the only copy of the files that are gone, so it is never built again."""
    source, target = errand.item.source, errand.root / (errand.earlier or (errand.name,))[0]
    if not target.exists():
        raise SettingsError(
            f"{target} has been lost, and it held files that the source lacks; put it back, or delete its "
            f"lines from {errand.root / CONTENTS} to convert the other files anew"
        )
    with open_source(target) as store:
        recipe = Recipe.of(record.read(store))
        changed = unlike_its_originals(recipe, store, source, options.resources, watch) if recipe else []
    if changed:
        raise SettingsError(
            f"{changed[0].path} has changed, and {target} is the only copy of other files of its series; "
            "give the new file another name"
        )
    if (report := converted_before(source, target, lambda *_: recipe is not None)) is None:
        raise CorruptDataError(f"{target} is no longer the store of this series")
    report.bytes_before, report.source_checksum = places.size_of(source), checksum
    if options.overwrite:
        report.notes.append(Note("", "is not replaced, since it holds files that the source lacks"))
    return report


def _write(errand: Errand, checksum: str, options: Options, watch: Watch) -> FileReport:
    item, reason, differences = errand.item, errand.reason, []
    protect_the_only_copy(errand, checksum, errand.name)
    for target in {errand.target, errand.root / item.name} if options.overwrite else ():
        only_copies.refuse(target, checksum)
    refuse_existing(errand.root / errand.earlier[0] if errand.earlier else errand.target, options.overwrite)
    if reason is None:
        refuse_existing(errand.target, options.overwrite)
        task = Task(item.source, errand.target, errand.format, True, options.must_gain, item.listed_checksum)
        try:
            return one.write(task, options, watch, options.scheduler, checksum)
        except (AlteredStoreError, MissingLibraryError, OSError, StoreError, UnfinishedError):
            raise
        except NextpixError as error:
            if type(error) is NextpixError and options.scheduler is not None:
                raise  # the cluster's fault
            if item.is_listed_store and isinstance(error, CorruptDataError):
                differences = altered(item, str(error), options)
            reason = str(error).replace(item.source, posixpath.basename(item.name))
        except Exception as error:
            reason = as_bug(error)
    if item.members:
        return FileReport(item.source, str(errand.target), TO_SPLIT, reason=reason)
    protect_the_only_copy(errand, checksum, item.name)
    checksum = content_hash(item, checksum)
    report = copied(item, errand.root / item.name, checksum, status_of(item.source), options, watch)
    report.reason, report.differences = reason, differences
    return report


def content_hash(item: Item, fingerprint: str) -> str:
    return places.checksum_of(item.source) if places.is_object(item.source) else fingerprint


def copied(
    item: Item, target: Place, checksum: str, status: FileStatus | None, options: Options, watch: Watch
) -> FileReport:
    refuse_existing(target, options.overwrite)
    copy(item.source, target, checksum, status, options.overwrite, watch)
    size = places.size_of(item.source)
    return FileReport(
        item.source, str(target), "copied", None, size, size, verdict=Verdict.COPIED, checksum=checksum
    )


def protect_the_only_copy(errand: Errand, checksum: str, name: str) -> None:
    """Before a source with this checksum gets a target of this name."""
    if errand.earlier and errand.earlier[1].removed and errand.earlier[1].source_checksum != checksum:
        raise SettingsError(
            f"{errand.root / errand.earlier[0]} is the only copy of an earlier file of this name"
        )
    if errand.earlier:
        stays = checksum if name == errand.earlier[0] else ""  # under a new name the links would miss it
        only_copies.refuse_shared(errand.root / errand.earlier[0], stays, errand.further_names)


def _done_before(errand: Errand, checksum: str, options: Options) -> FileReport | None:
    """If the target is what this very command made of this very content."""
    item, (name, earlier) = errand.item, errand.earlier or (errand.item.name, Entry(State.AWAITED))
    # Once a unit is half removed, nothing of it may be built again.
    is_settled = options.remove_sources and earlier.removed and earlier.source_checksum == checksum
    if options.overwrite and not is_settled:
        return None
    report = None
    if name == item.name and (copied_as := _hash_of_its_copy(item, errand.root / name, checksum, earlier)):
        reason = earlier.reason or errand.reason or "an earlier run copied it"
        report = FileReport(item.source, str(errand.root / name), "already done", reason=reason)
        report.verdict, report.checksum = Verdict.COPIED, copied_as
    elif is_settled:
        report = converted_before(item.source, errand.root / name, lambda *_: True)
    elif errand.reason is None:
        report = converted_alike(item.source, errand.target, checksum, options)
    if report is not None:
        report.bytes_before, report.bytes_after = places.size_of(item.source), places.size_of(report.target)
        is_copied_folder = report.verdict == Verdict.COPIED and item.size is None
        if not is_settled and not is_copied_folder and (status := status_of(item.source)) != earlier.status:
            give_to_store(places.place(report.target), status, item.source)
    return report


def _hash_of_its_copy(item: Item, target: Place, fingerprint: str, earlier: Entry) -> str:
    """Empty if the target is no copy. Nothing is downloaded where the list can tell."""
    if not target.exists() or places.size_of(str(target)) != places.size_of(item.source):
        return ""
    is_listed = earlier.state == State.FILE and earlier.source_checksum == fingerprint
    wanted = earlier.checksum if is_listed else content_hash(item, fingerprint)
    is_same = (is_listed and places.is_object(target)) or places.checksum_of(str(target)) == wanted
    return wanted if is_same else ""


def converted_alike(source: str, target: Place, checksum: str, options: Options) -> FileReport | None:
    """If the target is what these settings make of a source with this checksum."""
    wanted = one.conversion_id(source, checksum, options)
    report = converted_before(source, target, lambda stored, _: stored.conversion == wanted)
    return None if report and options.exact and report.verdict != Verdict.EXACT else report


def converted_before(source: str, target: Place, fits: Callable[[Record, Origin], bool]) -> FileReport | None:
    try:
        with open_source(target) as written:
            origin = Origin.of(stored := record.read(written))
    except NextpixError:
        return None
    if stored is None or origin is None or not fits(stored, origin):
        return None
    report = FileReport(source, str(target), "already done", bytes_after=places.size_of(str(target)))
    report.verdict, report.checksum, report.left_out = origin.verdict, stored.checksum, list(origin.not_kept)
    return report


def missing(errand: Errand, options: Options) -> FileReport:
    item = errand.item
    if item.error:
        return errand.failed(item.error)
    assert item.entry is not None
    text = "has been lost" if item.entry.is_finished else "was listed, but its conversion never finished"
    return FileReport(item.source, str(errand.target), "missing", differences=altered(item, text, options))


def unlike_its_entry(item: Item, checksum: str, options: Options) -> list[Note]:
    """For a file that an archive holds as a copy, or a link and where it leads."""
    if item.entry is None or item.entry.state != (State.LINK if item.kind is ItemKind.LINK else State.FILE):
        return []
    return altered(item, CHANGED_COPY, options) if checksum != item.entry.checksum else []


def altered(item: Item, text: str, options: Options) -> list[Note]:
    if not options.as_is:
        raise AlteredStoreError.of(item.source, [Note("", text)])
    return [Note("", text)]


def list_reports(tree: Tree, options: Options) -> list[FileReport]:
    """For each list in the sources that is damaged, so that a file may have been lost unnoticed."""
    return [
        FileReport(str(one.path), "", "missing", differences=one.damage)
        if options.as_is
        else FileReport(str(one.path), "", "failed", str(AlteredStoreError.of(str(one.path), one.damage)))
        for one in tree.lists.values()
        if one.damage
    ]
