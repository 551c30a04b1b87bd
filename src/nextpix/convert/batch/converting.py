"""`convert`, for one source or many."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from nextpix.convert import places
from nextpix.convert.batch import errands, joining, naming, only_copies, refusals, removal
from nextpix.convert.batch.archiving import Archiving
from nextpix.convert.batch.contents import CONTENTS, Entry, State
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.protection import links_in_the_way, links_of, protect
from nextpix.convert.batch.tree import Location, is_tree, item_for, locations
from nextpix.convert.content.origin import Verdict
from nextpix.convert.content.status import status_of
from nextpix.convert.formats.plain.raw import with_layout
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Progress, Watch, watching
from nextpix.convert.reports import FileReport, Report
from nextpix.convert.verify.pairs import Pair, check_pair
from nextpix.convert.write import one
from nextpix.convert.write.task import Task
from nextpix.convert.write.workspace import (
    discard_unfinished,
    has_workspace,
    refuse_existing,
    refuse_unfinished_around,
    remove,
)
from nextpix.errors import SettingsError


def convert(
    sources: Location | Sequence[Location],
    target: Location,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Compress a file or store into `target`, or many of them or a tree into the folder `target`.

    The options are those of `nextpix convert`: `level`, `model`, `keep`; `abs_error`, `rel_error`,
    `noise_error`, `noise`, `rms_error`, `psnr` and `bottleneck`, each a value or a mapping from patterns;
    `bounds` (a file);
    `allow_more_loss`; `to`, `zarr_format`, `chunks`, `shards`, `access`; `jobs`, `max_memory`, `scheduler`
    (an address or a dask client); `overwrite`, `as_is`, `exact`, `exclude` (patterns), `raw`, `series`,
    `remove_sources`, `allow_loss` and `dry_run`.

    With one source a failure raises. In a batch the other files go on, and the report says what failed.
    """
    started, given, text = time.monotonic(), locations(sources), places.plain(target)
    checked = dataclasses.replace(Options.of(**options), roots=tuple(given))
    path = naming.target_path(given, text)
    if checked.remove_sources and (kept := next(filter(places.is_object, given), None)):
        raise SettingsError(
            f"--remove-sources deletes nothing in an object store, such as {kept}, where an object may be "
            "replaced between its check and its deletion; convert, verify, and then delete it yourself"
        )
    with (
        watching(progress) as watch,
        listing.pinned(given, path, watch.stop),
        _on_the_cluster(checked) as checked,
    ):
        is_one = naming.is_one_target(given, text, checked.to)
        refuse_unfinished_around(path.parent if is_one else path)
        if is_one:
            checked = checked.for_target(path.name)
            return Report.of(
                [_convert_one(with_layout(given[0], checked.raw), path, checked, watch.of(given[0]))],
                time.monotonic() - started,
            )
        with Workers(checked, watch) as workers:
            files = Archiving(given, path, checked, watch, workers).run()
    list_bytes = places.size_of(str(path / CONTENTS)) if not checked.dry_run else 0
    return Report.of(files, time.monotonic() - started, list_bytes)


@contextlib.contextmanager
def _on_the_cluster(options: Options) -> Iterator[Options]:
    """With a client in place of a scheduler's address."""
    if options.scheduler is None:
        yield options
        return
    from nextpix.convert.write import on_cluster

    with on_cluster.connected(options.scheduler) as client:
        try:
            yield dataclasses.replace(options, scheduler=client)
        finally:
            on_cluster.release_files(client)


def _convert_one(source: str, target: Place, options: Options, watch: Watch) -> FileReport:
    if options.remove_sources and (report := _removed_before(source, target, options)):
        return report
    item, format = item_for(source), naming.format_of(source, target, options.to)
    if format is None:
        raise SettingsError(f"cannot tell the format of {target}; end its name in .zarr or .h5, or give --to")
    if options.raw and is_tree(source):
        raise SettingsError("--raw converts a folder's files one by one, so the target must be a folder")
    if options.exclude:
        raise SettingsError("--exclude copies files as they are, so the target must be a folder")
    given, source = source, joining.with_its_set(source) if options.series else source
    links = links_of([source]) if options.remove_sources else links_in_the_way(source, target)
    protect(links, [target])
    (item,) = removal.with_dependents([item], links)
    if others := [path for path in places.files_of(source) if places.name_of(path) != places.name_of(given)]:
        item = dataclasses.replace(item, needed_by=others[0])
    refusals.check_formats({format}, options)
    glance = refusals.glance(source, options) if refusals.needs_a_glance(options) else refusals.Glance()
    if refusals.needs_a_glance(options):
        refusals.check_arrays([glance], options)
    checksum = places.fingerprint_of(source) if not options.dry_run or target.exists() else ""
    lists = Lists(target.parent) if target.exists() else None
    listed = lists.entries.get(target.name) if lists else None
    if options.overwrite:
        only_copies.refuse(target, checksum, listed)
    if options.overwrite and lists:
        only_copies.refuse_shared(target, checksum, lists.further_names().get(target.name, {}).values())
    pair = Pair(source, str(target), originals=(source,), root=str(target))
    will_go = options.remove_sources and not (item.needed_by or item.is_behind_link or places.is_url(source))
    # A run may have been stopped between writing the target and deleting the source.
    report, is_being_tidied = None, places.is_object(target) and has_workspace(target)  # in several requests
    if (options.remove_sources or is_being_tidied) and not options.overwrite:
        report = errands.converted_alike(source, target, checksum, options)
    is_unmarked = (
        report is not None
        and will_go
        and not (options.dry_run or removal.reason_to_keep(item, report, options))
        and not only_copies.source_of(target)
    )
    if is_unmarked and not check_pair(pair, options, watch).problems:  # its record must say what it now is
        report, options = None, dataclasses.replace(options, overwrite=True)
    if report is not None:
        report.bytes_before = places.size_of(source)
        if not options.dry_run:
            discard_unfinished(target)
    else:
        refuse_existing(target, options.overwrite)
        if options.dry_run:
            report = FileReport(source, str(target), "to convert", None, places.size_of(source))
            report.verdict = Verdict.LOSSY if glance.is_lossy else None
        else:
            task = Task(source, target, format, listed_checksum=item.listed_checksum)
            task = dataclasses.replace(task, sole_copy_of=checksum * will_go, allow_loss=options.allow_loss)
            report = one.write(task, options, watch, options.scheduler, checksum)
    report.source_checksum = checksum or None
    if lists and listed:
        is_its_own = listed.source == places.name_of(source) or listed.source_checksum == checksum
        if is_its_own and report.status == "converted":
            lists.amend({target.name: (listed := _renewed(listed, source, report))})
        pair = dataclasses.replace(pair, entry=listed)

    def note_in_the_list(removed: list[FileReport]) -> None:
        if lists and listed and removed:
            lists.amend({target.name: dataclasses.replace(listed, removed=True)})

    if options.remove_sources and options.dry_run:
        report.source_kept = removal.reason_to_keep(item, report, options)
        report.source_removed = not report.source_kept
    elif options.remove_sources:
        workers = Workers(options, watch, in_this_process=True)
        removal.remove_units([[removal.Removal(item, report, pair)]], workers, options, note_in_the_list)
    return report


def _renewed(listed: Entry, source: str, report: FileReport) -> Entry:
    """For a file of an archive that has been converted again by itself."""
    return dataclasses.replace(
        listed,
        state=State.STORE,
        checksum=report.checksum or "",
        source_checksum=report.source_checksum or "",
        verdict=report.verdict or "",
        reason="",
        status=listed.status if listed.original else status_of(source),
        same_as="",
    )


def _removed_before(source: str, target: Place, options: Options) -> FileReport | None:
    if places.is_url(source) or os.path.lexists(source):
        return None
    leftover, name = removal.leftover_of(source), places.name_of(source)
    report = errands.converted_before(
        source, target, lambda _, origin: origin.name == name or leftover.exists()
    )
    if report is not None and not options.dry_run:
        remove(leftover)
        report.source_removed = True
    return report
