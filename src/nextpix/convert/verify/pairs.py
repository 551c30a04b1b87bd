"""Checking one target against its source, or against its own record."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nextpix.convert import formats, places
from nextpix.convert.batch.contents import Entry, State
from nextpix.convert.batch.original_names import files_of_a_series
from nextpix.convert.batch.tree import is_tree
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Note, Source, reading
from nextpix.convert.content.origin import Verdict
from nextpix.convert.formats.extra import MissingExtraError
from nextpix.convert.formats.folder import FolderSource
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.hdf5 import BeingWrittenError, outside
from nextpix.convert.formats.plain import raw
from nextpix.convert.formats.series import finding
from nextpix.convert.objects import urls
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.reports import FileCheck
from nextpix.convert.verify import accounts, checks
from nextpix.convert.verify.own_digest import DigestCheck
from nextpix.errors import NextpixError

if TYPE_CHECKING:
    from nextpix.convert.verify.plot import Sheet


@dataclass(frozen=True)
class Pair:
    source: str  # empty if the target is checked by itself
    target: str
    alone: bool = False  # one of a batch
    entry: Entry | None = None  # in the target's list
    originals: Sequence[str] = ()  # all the sources of the command
    root: str = ""  # and its target
    listed_checksum: str = ""  # of the source, if that lies in an archive itself
    follows_links: bool = True
    source_link: str = ""  # where the source leads, if it is a link

    @property
    def link(self) -> str:
        return self.entry.checksum if self.entry and self.entry.state == State.LINK else ""

    @property
    def is_copy(self) -> bool:
        return (
            self.entry is not None
            and self.entry.verdict in ("", Verdict.COPIED)
            and self.entry.state != State.STORE
        )


def without_links(pair: Pair) -> Pair | None:
    """After a crash. A copy is opened only for the sake of its links, so it can still be checked."""
    return dataclasses.replace(pair, follows_links=False) if pair.is_copy else None


def check_pair(pair: Pair, options: Options, watch: Watch, sheet: Sheet | None = None) -> FileCheck:
    result, watch = FileCheck(str(pair.source) or None, pair.target), watch.of(pair.source or pair.target)
    pair = dataclasses.replace(
        pair, source=_followed(pair.source, pair.source_link), target=_followed(pair.target, pair.link)
    )
    with _reporting(result, watch):
        if not places.is_url(pair.target) and not places.exists(pair.target):
            raise NextpixError("is missing")
        if not pair.source:
            with _open_target(pair.target) as target:
                checks.against_digest(target, result, options.resources, watch, _listed(pair))
                _check_pointers(target, result, pair)
        elif (series := _series_of(pair)) is not None:
            _check_files(
                dataclasses.replace(pair, source=series[0]), series[1], result, options, watch, sheet
            )
        elif _is_the_same(pair):
            _check_copy(pair, result)
        elif pair.entry and pair.entry.state == State.FILE:
            raise NextpixError("differs from its source")
        else:
            _check_files(pair, True, result, options, watch, sheet)
    return result


def _followed(location: str, link: str) -> str:
    """An object store does not follow the links of an archive's list."""
    return urls.seen_from(location, link) if link and places.is_object(location) else location


def _series_of(pair: Pair) -> tuple[places.Series, bool] | None:
    """The series that the source is, or is a file of, and whether that is all that the target holds."""
    is_series = isinstance(pair.source, places.Series)
    if not is_series and (pair.alone or not places.is_file(pair.source)):
        return None
    names = files_of_a_series(pair.target)
    if isinstance(pair.source, places.Series):
        return pair.source, not names or set(names) == set(pair.source.names)
    if places.name_of(pair.source) not in names:
        return None
    folder = os.path.dirname(pair.source)
    present = tuple(name for name in names if places.is_file(places.join(folder, name)))
    return finding.named([places.join(folder, name) for name in present]), len(present) == len(names)


def _check_files(
    pair: Pair, is_whole: bool, result: FileCheck, options: Options, watch: Watch, sheet: Sheet | None
) -> None:
    """A part of a series, or a file whose library is missing, makes no array. The hashes vouch for it."""
    lacking = None
    try:
        if is_whole:
            _compare(dataclasses.replace(pair, source=_readable(pair)), result, options, watch, sheet)
            return
    except MissingExtraError as error:
        lacking = error
    with _open_target(pair.target) as target:
        checks.against_digest(target, result, options.resources, watch, _listed(pair))
        recipe = Recipe.of(record.read(target))
        if recipe is None:
            raise lacking or NextpixError("differs from its source")
        result.notes += [Note("", f"was compared by its hash, since {lacking}")] if lacking else []
        result.problems += accounts.unlike_its_originals(
            recipe, target, pair.source, options.resources, watch
        )


def _listed(pair: Pair) -> str:
    return pair.entry.checksum if pair.entry and pair.entry.state == State.STORE else ""


def _is_the_same(pair: Pair) -> bool:
    if places.is_url(pair.target) or (pair.entry and pair.entry.state == State.STORE):
        return False
    return places.size_of(pair.source) == places.size_of(pair.target) and places.checksum_of(
        pair.source
    ) == places.checksum_of(pair.target)


def _readable(pair: Pair) -> str:
    """The source. If it is raw binary, the target knows its layout."""
    with reading(pair.source):
        if any(map(formats.detect, places.files_of(pair.source))):
            return pair.source
    with suppress(NextpixError), _open_target(pair.target) as target:
        for array in target.arrays:
            if isinstance(layout := array.attrs.get(raw.ATTRIBUTE), str):
                return places.with_raw_layout(pair.source, layout)
    raise NextpixError("differs from its source")


def _check_copy(pair: Pair, result: FileCheck) -> None:
    result.verdict, result.reason = Verdict.COPIED, (pair.entry.reason or None) if pair.entry else None
    try:
        if pair.follows_links and isinstance(formats.detect(pair.source), StoreFormat):
            with formats.open_source(pair.source) as source:
                if any(map(outside.points_outside, source.nodes.values())):
                    with formats.open_source(pair.target) as target:
                        _check_pointers(target, result, pair, source, is_copy=True)
    except BeingWrittenError as error:
        result.unverified.append(Note("", str(error)))
    except NextpixError:  # a copy is right even if its source is damaged
        pass


def _compare(pair: Pair, result: FileCheck, options: Options, watch: Watch, sheet: Sheet | None) -> None:
    with _open_source(pair) as source:
        own = DigestCheck(source, as_is=True, listed_checksum=pair.listed_checksum)
        if accounts.is_restored_from(pair.target, source, own, options.resources, watch):
            result.verdict = own.origin.verdict if own.origin else None
        else:
            with _open_target(pair.target, pair.alone) as target:
                is_restored = not record.is_in(target)
                wanted = own.as_restored(target.format, target.zarr_format) if is_restored else source
                checks.against_source(wanted, target, result, options.resources, watch, sheet)
                accounts.check(source, own, target, _listed(pair), result, options.resources, watch)
                _check_pointers(target, result, pair, source)
        own.finish(options.resources, watch)
        result.problems += [Note(note.path, f"in the source, {note.text}") for note in own.differences]


def _open_source(pair: Pair) -> Source:
    """A folder's series are joined, unless the target has an array for each of their files."""
    with ExitStack() as unless_it_fits:
        source = unless_it_fits.enter_context(formats.open_source(pair.source, pair.alone))
        if isinstance(source, FolderSource) and source.in_series and not is_tree(pair.target):
            with _open_target(pair.target) as target:
                recipe = Recipe.of(record.read(target))
                if not (recipe.has_series if recipe else target.nodes.keys().isdisjoint(source.in_series)):
                    return formats.open_source(pair.source, alone=True)
        unless_it_fits.pop_all()
    return source


def _open_target(location: str, alone: bool = False) -> Source:
    if places.is_dir(location) and formats.detect(location) is formats.FOLDER:
        raise NextpixError(formats.NOT_A_STORE)
    return formats.open_source(location, alone)


@contextmanager
def _reporting(result: FileCheck, watch: Watch) -> Iterator[None]:
    try:
        yield
    except (NextpixError, OSError) as error:
        result.problems.append(Note("", str(error)))
    watch.finish()


def _check_pointers(
    target: Source, result: FileCheck, pair: Pair, source: Source | None = None, is_copy: bool = False
) -> None:
    resolved_before = (
        {dataclasses.replace(one, file=None) for one in outside.pointers(source) if one.file}
        if source
        else set()
    )
    doubtful = set()
    for pointer in outside.pointers(target):
        if pointer in resolved_before:
            notes = result.unverified if is_copy else result.problems
            text = "resolves from the source but not from the target; convert that file too"
        elif pointer.file is None:
            notes, text = result.notes if is_copy else result.unverified, "does not resolve"
        elif any(places.is_inside(pointer.file, original) for original in pair.originals):
            notes, text = result.unverified, f"still leads to the original, {pointer.file}; do not delete it"
        elif not places.is_inside(pointer.file, pair.root):
            notes, text = result.notes, f"leads to {pointer.file}, which was not checked; keep that file"
        else:
            continue
        notes.append(Note(pointer.path, f"its {pointer.what} {text}"))
        doubtful.add(pointer.path)
    for array in result.arrays:
        array.status = "not verified" if array.path in doubtful else array.status
