"""`convert` and `restore`, for one file or many."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nextpix.convert import lossy, places
from nextpix.convert.batch import contents, pairs
from nextpix.convert.batch.pairs import Item, Location
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Note
from nextpix.convert.formats import open_source
from nextpix.convert.options import Options
from nextpix.convert.progress import Progress, Watch, watching
from nextpix.convert.reports import FileReport, Report
from nextpix.convert.verify import check_pair
from nextpix.convert.verify.own_digest import AlteredStoreError
from nextpix.convert.write import store
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import NextpixError, SettingsError

_SMALL_FILE = 32 << 20  # these have too few chunks to occupy every thread, so several are converted at once
_FILES_AT_ONCE_ON_A_CLUSTER = 8


def convert(
    sources: Location | Sequence[Location],
    target: Location,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Compress a file or store into `target`, or many of them or a tree into the folder `target`.

    The options are those of `nextpix convert`: `level`, `model`, `keep`; `abs_error`, `rel_error`,
    `rms_error`, `psnr` and `bottleneck`, each a number or a mapping from patterns to numbers;
    `allow_more_loss`; `to`, `zarr_format`, `chunks`, `shards`, `access`; `jobs`, `max_memory`, `scheduler`
    (an address or a dask client) and `overwrite`.

    With one source a failure raises. In a batch the other files go on, and the report says what failed.
    """
    return _run(sources, target, Options.of(**options), progress)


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
    """Write a copy that needs no nextpix: gzip HDF5, Zstandard zarr or OME-TIFF. `only` chooses arrays."""
    options = Options.of(
        to=to, zarr_format=zarr_format, jobs=jobs, max_memory=max_memory, overwrite=overwrite, as_is=as_is
    )
    patterns = (only,) if isinstance(only, str) else tuple(only)
    return _run(sources, target, dataclasses.replace(options, restoring=True, only=patterns), progress)


def _run(
    sources: Location | Sequence[Location], target: Location, options: Options, progress: Progress | None
) -> Report:
    started = time.monotonic()
    options = dataclasses.replace(options, roots=tuple(pairs.locations(sources)))
    target = places.plain(target)
    items = pairs.lay_out(sources, target, options.to, options.restoring)
    pairs.protect_sources(items, True)
    unlisted = _check_lists(sources, options)
    _check_options(items, options)
    with watching(progress) as watch, _cluster(options) as client:
        if items[0].alone:
            files = _run_batch(items, Path(target), options, watch, client)
        else:
            _refuse_existing(items[0], options)
            files = [store.convert_one(items[0], options, watch.of(items[0].source), client)]
    files += unlisted
    return Report(
        not any(file.status == "failed" or file.differences for file in files),
        files,
        time.monotonic() - started,
    )


def _check_lists(sources: Location | Sequence[Location], options: Options) -> list[FileReport]:
    reports = []
    for root in map(Path, pairs.locations(sources)):
        if (root / pairs.CONTENTS).is_file() and (problems := contents.check(root).problems):
            error = None if options.as_is else str(AlteredStoreError.of(str(root), problems))
            status = "failed" if error else "copied"
            reports.append(FileReport(str(root), "", status, error, differences=problems))
    return reports


@contextlib.contextmanager
def _cluster(options: Options) -> Iterator[Any]:
    if options.scheduler is None:
        yield None
        return
    from nextpix.convert.write import on_cluster

    with on_cluster.connected(options.scheduler) as client:
        try:
            yield client
        finally:
            on_cluster.release_files(client)


def _check_options(items: list[Item], options: Options) -> None:
    """Refuse what would do nothing, or the wrong thing, before anything is written."""
    converted = [item for item in items if item.is_converted]
    formats = {item.format for item in converted}
    if not converted and not any(item.error for item in items):
        raise SettingsError(
            "found nothing to convert. To put a folder of pictures into one store, end the target's name "
            "in .zarr or .h5"
        )
    if "tiff" in formats and not options.restoring:
        raise SettingsError("TIFF cannot hold nextpix data; convert to .zarr or .h5, or use restore")
    if (options.shards or options.zarr_format) and "zarr" not in formats:
        raise SettingsError("shards and a zarr format apply only to a zarr target")
    if options.shards and options.zarr_format == 2:
        raise SettingsError("shards need zarr format 3")
    asked = {
        name: value for name in ("chunks", "shards") if isinstance(value := getattr(options, name), tuple)
    }
    if not options.is_lossy and not asked:
        return
    found, ranks = [], set()
    for item in converted:
        try:
            source = open_source(item.source, item.alone)
        except (NextpixError, OSError):
            if not item.alone:
                raise
            continue  # it is reported when its turn comes
        with source:
            found += lossy.variables(source, options)
            ranks |= {len(array.shape) for array in source.arrays if array.numeric}
    lossy.check_matches(found, options)
    for name, lengths in asked.items():
        if len(lengths) not in ranks:
            raise SettingsError(
                f"{name} {','.join(map(str, lengths))} fit no array: none has {len(lengths)} axes"
            )


def _refuse_existing(item: Item, options: Options) -> None:
    if not os.path.lexists(item.target):
        return
    if not options.overwrite:
        raise SettingsError(f"{item.target} exists; --overwrite replaces it")
    is_plain_folder = item.target.is_dir() and pairs.kind_of(str(item.target)) != "zarr"
    if is_plain_folder and item.target.suffix.lower() != ".zarr" and any(item.target.iterdir()):
        raise SettingsError(f"{item.target} is a folder and not a zarr store, so it is not replaced")


def _run_batch(
    items: list[Item], root: Path, options: Options, watch: Watch, client: Any
) -> list[FileReport]:
    for item in items:
        if item.format == "folder":
            item.target.mkdir(parents=True, exist_ok=True)
    files = [item for item in items if item.format != "folder"]
    if not options.restoring:
        root.mkdir(parents=True, exist_ok=True)
        contents.announce(root, files, is_whole_tree=items[0].format == "folder" and items[0].target == root)
    small = [
        item for item in files if os.path.isfile(item.source) and os.path.getsize(item.source) < _SMALL_FILE
    ]
    at_once = _FILES_AT_ONCE_ON_A_CLUSTER if client else options.resources.share(1 << 22)[0]
    at_once = max(min(at_once, sum(item.is_converted for item in small)), 1)
    shared = dataclasses.replace(options, resources=options.resources.divided(at_once))
    pool = ThreadPoolExecutor(at_once)
    try:
        reports = dict(
            zip(small, pool.map(lambda item: _attempt(item, shared, watch, client), small), strict=True)
        )
    except BaseException:
        watch.stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    reports |= {item: _attempt(item, options, watch, client) for item in files if item not in reports}
    if not options.restoring:
        contents.confirm(root, (item for item in files if reports[item].status != "failed"))
    for item, report in reports.items():  # only now is every file there that a link may lead to
        if report.links_to_other_files:
            with open_source(item.target) as written:
                report.notes += store.pointer_notes(written, item.target, root)
    return [reports[item] for item in files]


def _attempt(item: Item, options: Options, watch: Watch, client: Any) -> FileReport:
    watch = watch.of(item.source)
    watch.advance()
    try:
        if item.error:
            raise NextpixError(item.error)
        if os.path.lexists(item.target) and not options.overwrite and _is_done(item, options, watch):
            sizes = (
                (0, 0)
                if item.format == "link"
                else (places.survey(item.source)[0], places.survey(str(item.target))[0])
            )
            return FileReport(item.source, str(item.target), "already done", None, *sizes)
        _refuse_existing(item, options)
        return store.convert_one(item, options, watch, client) if item.is_converted else _copy(item, options)
    except Exception as error:  # whatever is wrong with this file, the others must go on
        text = (
            str(error) if isinstance(error, (NextpixError, OSError)) else f"{type(error).__name__}: {error}"
        )
        return FileReport(item.source, str(item.target), "failed", text)
    finally:
        watch.finish()


def _is_done(item: Item, options: Options, watch: Watch) -> bool:
    """Whether the target is what this very command made of this very source."""
    if not item.is_converted:
        return pairs.same_content(item)
    try:
        if options.restoring:  # a restored copy carries no digest
            return not check_pair(item, options.resources, watch).problems
        with open_source(item.target) as written:
            stored = record.read(written)
    except NextpixError:
        return False
    return stored is not None and stored.conversion == store.conversion_id(
        places.survey(item.source)[1], options
    )


def _copy(item: Item, options: Options) -> FileReport:
    report = FileReport(item.source, str(item.target), "copied")
    if item.format == "link":
        item.target.unlink(missing_ok=True)
        item.target.symlink_to(pairs.link_text(item.source))
        if not os.path.exists(item.source):
            report.notes.append(Note("", "is a symbolic link that does not resolve"))
        return report
    with Workspace(item.target, "copy") as workspace:
        try:
            copy = workspace.folder / "copy"
            with places.open_binary(item.source) as original, open(copy, "wb") as file:
                shutil.copyfileobj(original, file)
                report.bytes_before = report.bytes_after = file.tell()
            if not places.is_url(item.source):
                shutil.copystat(item.source, copy)
        except BaseException:
            workspace.discard()
            raise
        workspace.publish(copy, options.overwrite)
    return report
