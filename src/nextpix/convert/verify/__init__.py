"""`verify`: finding the pairs or stores to check."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nextpix.convert import places
from nextpix.convert.batch import contents, pairs
from nextpix.convert.batch.pairs import Item, Location
from nextpix.convert.content.nodes import Note, Source, reading
from nextpix.convert.formats import open_source
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.options import Resources
from nextpix.convert.progress import Progress, Watch, watching
from nextpix.convert.reports import FileCheck, Verification
from nextpix.convert.verify import checks
from nextpix.convert.write.workspace import SUFFIX
from nextpix.errors import NextpixError, SettingsError

if TYPE_CHECKING:
    from nextpix.convert.verify.plot import Sheet


def verify(
    source: Location | Sequence[Location],
    target: Location | None = None,
    *,
    plot: Location | None = None,
    jobs: int | None = None,
    max_memory: int | str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """`verify(source, target)` compares data and metadata; `verify(target)` uses the stored digest.

    Both take trees as `convert` does. `plot` names a picture of the originals, results and differences.
    Damage and differences do not raise: test the result's `ok`.
    """
    resources, sheet = Resources.of(jobs, max_memory), None
    if plot is not None:
        if target is None:
            raise SettingsError("a plot needs both the source and the target")
        from nextpix.convert.verify.plot import Sheet

        sheet = Sheet(Path(plot))
    with watching(progress) as watch:
        if target is None:
            files = [
                file for root in pairs.locations(source) for file in _check_under(root, resources, watch)
            ]
        else:
            originals, root = pairs.locations(source), places.plain(target)
            files = [
                check_pair(item, resources, watch.of(item.source), originals, root, sheet)
                for item in _pairs(originals, root)
            ]
    if not files:
        raise SettingsError("found nothing to verify")
    if sheet is not None:
        sheet.save()
    return Verification(not any(file.problems or file.unverified for file in files), files)


def _pairs(sources: list[str], target: str) -> list[Item]:
    if not places.is_url(target) and not os.path.exists(target):
        unfinished = f"; its conversion is unfinished, see {target}{SUFFIX}" * os.path.exists(target + SUFFIX)
        raise SettingsError(f"{target} does not exist{unfinished}")
    with reading(target):
        is_folder = pairs.kind_of(target) == "folder"
    if not is_folder or (len(sources) == 1 and pairs.format_of(Path(target))):
        if len(sources) > 1:
            raise SettingsError(f"with several sources the target must be a folder, not {target}")
        items = [Item(sources[0], Path(target), "hdf5", url=target if places.is_url(target) else None)]
    else:
        items = pairs.lay_out(sources, target, None)
        # The command may have had --to, or may have been `restore`.
        for to, restoring in (("zarr", False), ("hdf5", False), ("tiff", True), (None, True)):
            if all(os.path.lexists(item.target) for item in items):
                break
            others = pairs.lay_out(sources, target, to, restoring)
            items = [
                other if not os.path.lexists(item.target) and os.path.lexists(other.target) else item
                for item, other in zip(items, others, strict=True)
            ]
    pairs.protect_sources([item for item in items if item.url is None])  # or a file would vouch for itself
    return [item for item in items if item.format != "folder"]


def check_pair(
    item: Item,
    resources: Resources,
    watch: Watch,
    originals: Sequence[str] = (),
    root: str = "",
    sheet: Sheet | None = None,
) -> FileCheck:
    result = FileCheck(item.source, item.url or str(item.target))
    with _reporting(result, watch):
        if item.error:
            raise NextpixError(f"{item.source}: {item.error}")
        if item.url is None and not os.path.lexists(item.target):
            raise NextpixError("is missing")
        if not item.is_converted:
            if not pairs.same_content(item):
                raise NextpixError("differs from its source")
        else:
            with open_source(item.source, item.alone) as source, _open_target(result.target) as target:
                checks.against_source(source, target, result, resources, watch, sheet)
                _check_pointers(target, result, root, originals, source)
    return result


def _check_under(root: str, resources: Resources, watch: Watch) -> Iterator[FileCheck]:
    for item in pairs.sources_under(root):
        if item.format in ("hdf5", "zarr") or item.error or not item.alone:
            yield _check_alone(item, root, resources, watch.of(item.source))
        elif os.path.basename(item.source) == pairs.CONTENTS:
            yield contents.check(Path(item.source).parent)


def _check_alone(item: Item, root: str, resources: Resources, watch: Watch) -> FileCheck:
    result = FileCheck(None, item.source)
    with _reporting(result, watch):
        if item.error:
            raise NextpixError(item.error)
        with _open_target(item.source) as target:
            checks.against_digest(target, result, resources, watch)
            _check_pointers(target, result, root)
    return result


def _open_target(location: str) -> Source:
    if os.path.isdir(location) and pairs.kind_of(location) != "zarr":
        raise NextpixError(pairs.NOT_A_STORE)
    return open_source(location)


@contextmanager
def _reporting(result: FileCheck, watch: Watch) -> Iterator[None]:
    try:
        yield
    except (NextpixError, OSError) as error:
        result.problems.append(Note("", str(error)))
    watch.finish()


def _check_pointers(
    target: Source, result: FileCheck, root: str, originals: Sequence[str] = (), source: Source | None = None
) -> None:
    resolved_before = (
        {dataclasses.replace(one, file=None) for one in outside.pointers(source) if one.file}
        if source
        else set()
    )
    doubtful = set()
    for pointer in outside.pointers(target):
        if pointer in resolved_before:
            notes, text = (
                result.problems,
                "resolves from the source but not from the target; convert that file too",
            )
        elif pointer.file is None:
            notes, text = result.unverified, "does not resolve"
        elif any(places.is_inside(pointer.file, original) for original in originals):
            notes, text = result.unverified, f"still leads to the original, {pointer.file}; do not delete it"
        elif not places.is_inside(pointer.file, root):
            notes, text = result.notes, f"leads to {pointer.file}, which was not checked; keep that file"
        else:
            continue
        notes.append(Note(pointer.path, f"its {pointer.what} {text}"))
        doubtful.add(pointer.path)
    for array in result.arrays:
        array.status = "not verified" if array.path in doubtful else array.status
