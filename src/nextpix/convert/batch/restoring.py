"""`restore`: the original file or tree again, or a copy in another format that needs no nextpix."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Sequence

from nextpix.convert import places
from nextpix.convert.batch import members, naming, only_copies, refusals
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.protection import links_of, protect
from nextpix.convert.batch.tree import Location, is_tree, item_for, locations
from nextpix.convert.batch.unarchiving import Unarchiving, give_back
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Progress, Watch, watching
from nextpix.convert.reports import FileReport, Report
from nextpix.convert.write import one
from nextpix.convert.write.task import Task
from nextpix.convert.write.workspace import refuse_existing, refuse_unfinished_around


def restore(
    sources: Location | Sequence[Location],
    target: Location,
    *,
    only: str | Sequence[str] = (),
    to: str | None = None,
    zarr_format: int | None = None,
    jobs: int | None = None,
    max_memory: int | str | None = None,
    overwrite: bool = False,
    as_is: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Give back the original file or tree, or write gzip HDF5, Zstandard zarr or OME-TIFF.

    `only` chooses files of a tree, or arrays of a store.
    """
    started, given, text = time.monotonic(), locations(sources), places.plain(target)
    options = Options.of(
        to=to, zarr_format=zarr_format, jobs=jobs, max_memory=max_memory, overwrite=overwrite, as_is=as_is
    )
    options = dataclasses.replace(
        options, restoring=True, only=(only,) if isinstance(only, str) else tuple(only)
    )
    path = naming.target_path(given, text)
    with watching(progress) as watch, listing.pinned(given, path, watch.stop):
        chooses_files = bool(options.only) and len(given) == 1 and is_tree(given[0])
        refuse_unfinished_around(path.parent)
        if not chooses_files and naming.is_one_target(given, text, options.to):
            files = [
                _restore_a_member(given[0], path, options, watch)
                or _restore_one(given[0], path, options, watch.of(given[0]))
            ]
        else:
            files = _restore_many(given, path, options, watch)
    return Report.of(files, time.monotonic() - started)


def _restore_many(sources: list[str], target: Place, options: Options, watch: Watch) -> list[FileReport]:
    with Workers(options, watch) as workers:
        unarchiving = Unarchiving(sources, target, options, workers)
        if (errand := unarchiving.only_file()) is None:
            refuse_unfinished_around(target)
            return unarchiving.run()
    if errand.item.is_store and not errand.files:
        return [_restore_one(errand.item.source, target, dataclasses.replace(options, only=()), watch)]
    _protect(sources, target, options)
    errand = errand if errand.files else Errand(errand.item, target.parent, target.name)
    return [give_back(errand, options, watch, chooses_arrays=False)]


def _protect(sources: Iterable[str], target: Place, options: Options) -> None:
    protect(sources, [target])
    if options.overwrite:
        only_copies.refuse_any(target)


def _restore_a_member(source: str, target: Place, options: Options, watch: Watch) -> FileReport | None:
    """If `--only` chooses one file of a store that holds many, and the target is named like it."""
    if not options.only or places.is_url(source):
        return None
    errand = Unarchiving([source], target, options, Workers(options, watch, in_this_process=True)).only_file()
    if errand is None or not errand.files:
        return None
    _protect([source], target, options)
    return members.restore(errand, options, watch.of(source))


def _restore_one(source: str, target: Place, options: Options, watch: Watch) -> FileReport:
    options = options.for_target(target.name)
    item, format = item_for(source), naming.format_of(source, target, options.to)
    _protect(links_of([source]), target, options)
    refusals.check_formats({format}, options)
    refuse_existing(target, options.overwrite)
    status = item.entry.status if item.entry else None
    return one.write(
        Task(source, target, format, listed_checksum=item.listed_checksum, status=status), options, watch
    )
