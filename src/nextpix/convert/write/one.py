"""One source to one target: write it, read it back, compare, seal it, and only then give it its name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from nextpix.convert import layouts, lossy, places
from nextpix.convert.content.arrangement import Wholes
from nextpix.convert.content.nodes import Note, Source, show
from nextpix.convert.content.origin import Verdict
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import give, give_to_store, status_of
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats import SERIES, open_source
from nextpix.convert.formats.format import ExportFormat, FileSource, StoreFormat
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.objects import session
from nextpix.convert.options import Options
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.proving import Proof
from nextpix.convert.recipes.recipe import RECIPE_LEFT_OUT
from nextpix.convert.reports import ArrayReport, FileReport
from nextpix.convert.verify.own_digest import DigestCheck
from nextpix.convert.write import original
from nextpix.convert.write.account import account, refuse_early
from nextpix.convert.write.store import StoreWriter
from nextpix.convert.write.task import BetterCopiedError, Task, changed_meanwhile
from nextpix.convert.write.workspace import Workspace, workspace_for
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.stores.loss import summed_loss


def conversion_id(source: str, checksum: str, options: Options) -> str:
    """Equal for the same settings on a source with the same content."""
    text = f"{checksum} {options.describe()} {options.zarr_format}{places.raw_layout_of(source)}"
    return xxhash.xxh3_64_hexdigest(text.encode())


def write(task: Task, options: Options, watch: Watch, client: Any = None, checksum: str = "") -> FileReport:
    """`checksum` is the source's, if it has just been taken."""
    stamp, checksum = places.stamp_of(task.source), checksum or _checksum_of(task.source, options)
    with open_source(task.source, task.alone or not options.series) as source:
        writing = _Writing(task, source, options, watch, checksum, stamp)
        if writing.wants_the_original():
            writing.original()
        elif isinstance(task.format, StoreFormat):
            writing.store(task.format, client)
        elif isinstance(task.format, ExportFormat):
            writing.export(task.format)
        else:
            raise SettingsError(
                f"{task.source} has no recipe for {task.target}; restore it to .h5, .zarr or .ome.tif"
            )
    writing.report.bytes_after = places.size_of(str(task.target))
    return writing.report


def _checksum_of(source: str, options: Options) -> str:
    """A few arrays are not worth reading all of a large store for, and its digest vouches for them."""
    return (
        str(places.stamp_of(source))
        if options.only and not places.is_url(source)
        else places.fingerprint_of(source)
    )


def pointer_notes(source: Source, target: Place, root: Place) -> Iterator[Note]:
    for pointer in outside.pointers(source, str(target)):
        if pointer.file is None:
            yield Note(
                pointer.path, f"its {pointer.what} does not resolve from the target; that data is not in it"
            )
        elif not places.is_inside(pointer.file, str(root)):
            yield Note(pointer.path, f"its data stays in {pointer.file}; keep that file")


@contextlib.contextmanager
def _discarding_on_damage(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except CorruptDataError:
        workspace.is_worth_keeping = False
        raise


class _Writing:
    def __init__(
        self, task: Task, source: Source, options: Options, watch: Watch, checksum: str, stamp: Any
    ) -> None:
        self.task, self.source, self.options, self.watch = task, source, options, watch
        self.checksum, self.stamp = checksum, stamp
        self.companions = list(map(places.checksum_of, source.companions))
        self.own = DigestCheck(source, options.as_is, task.listed_checksum)
        self.origin, self.recipe = self.own.origin, self.own.recipe
        self.status = status_of(task.source)
        self.report = FileReport(
            task.source, str(task.target), "converted", bytes_before=places.size_of(task.source)
        )
        self.report.differences = self.own.differences
        if options.restoring and self.origin:
            self.report.verdict, self.report.left_out = self.origin.verdict, list(self.origin.not_kept)
        if source.least_memory > options.resources.spare:
            raise SettingsError(
                f"reading {task.source} takes {source.least_memory} bytes at once; raise --max-memory"
            )

    def wants_the_original(self) -> bool:
        format = self.task.format
        if self.origin and self.origin.format == SERIES.name:  # its files come back one by one
            return False
        if not self.options.restoring or self.recipe is None or self.origin is None:
            return False
        if self.options.only not in ((), (self.origin.name,)):
            return False
        name, was = self.task.target.name.lower(), self.origin.name.lower()
        if format is None:
            return self.task.alone or os.path.splitext(name)[1] in ("", os.path.splitext(was)[1])
        if self.origin.format != format.name and not self.options.to:  # netCDF-3 shares .nc with HDF5
            return os.path.splitext(name)[1] == os.path.splitext(was)[1]
        return format.name == self.origin.format and (
            name == was or format.means_the_original(name, was, self.source)
        )

    def original(self) -> None:
        assert self.recipe is not None
        with workspace_for(self.task.target) as workspace:
            built = workspace.folder / "original"
            differences = original.write_files(
                self.recipe, self.source, built, self.options.resources, self.watch
            )
            self.own.finish(self.options.resources, self.watch)
            self.own.note(differences)
            self._ready(built)
            original.finish(self.recipe, built, self.task.target)
            if path := original.publish_loss(self.recipe, self.source, built, workspace):
                self.report.notes.append(
                    Note("", f"has lost precision, which {path.name} records; keep the two together")
                )
            self._publish(workspace, built)

    def export(self, format: ExportFormat) -> None:
        view = translate(self.source, format, only=self.options.only)
        held, left_out = format.images(view)
        view.left_out += left_out
        view.note("", "attributes of arrays go to the images' descriptions; those of groups are not kept")
        self.watch.total = 2 * sum(array.nbytes for array in held)
        with workspace_for(self.task.target) as workspace:
            built = workspace.folder / f"export{format.suffixes[0]}"
            format.export(built, view, self.options.resources, self.watch)
            with open_source(built) as written:
                for array, other in zip(held, written.arrays, strict=True):
                    if not format.same_image(array, other, self.options.resources, self.watch):
                        raise CorruptDataError(
                            f"the copy of {show(array.path)} has other values, and was not kept"
                        )
                    about = show(array.path), array.shape, array.type_name, "restored"
                    sizes, loss = (array.stored_bytes, other.stored_bytes), summed_loss(lossy.history(array))
                    self.report.arrays.append(ArrayReport(*about, *sizes, total_loss=loss))
            self._finish_restoring(view)
            self._ready(built)
            self._publish(workspace, built)

    def store(self, format: StoreFormat, client: Any) -> None:
        options, task, origin = self.options, self.task, self.origin
        zarr_format = format.zarr_format_for(self.source, options)
        wants_its_own = (task.alone and not options.to) or not self.source.zarr_format
        if options.restoring and wants_its_own and origin and origin.format == format.name:
            zarr_format = options.zarr_format or origin.zarr_format or zarr_format
        source = self.source
        if options.restoring and not options.only:
            if options.as_is and self.own.skeleton:  # which must not hide an edit
                self.own.finish(options.resources, self.watch)
            source = self.own.as_restored(format, zarr_format)
        view = layouts.view_for(source, format, zarr_format, options)
        if not options.restoring:
            refuse_early(task, view, origin, options.exact)
        elif task.alone and self.recipe and not (options.to or options.only):
            self.own.finish(options.resources, self.watch)
            raise BetterCopiedError("it was a nextpix store already; restore it by itself for its own source")
        has_recipe = self.recipe is not None or isinstance(self.source, FileSource)
        writer = StoreWriter(view, options, self.watch, self.report, has_recipe and not options.restoring)
        conversion = conversion_id(task.source, self.checksum, options)
        with (
            workspace_for(task.target, writer.layout_id(conversion, *self.companions)) as workspace,
            contextlib.closing(format.open_target(workspace, view, options)) as target,
        ):
            writer.write(target, workspace, client, task.alone or not options.series)
            with _discarding_on_damage(workspace), target.read_back() as written:
                record = Record(*writer.check(written), conversion)
                if options.restoring:
                    self._finish_restoring(view)
                else:
                    with writer.reading_back(written, record):
                        self._account(record, view, written, writer.rounded, workspace)
            built = target.seal(None if options.restoring else record)
            before, after = self.report.bytes_before, workspace.size_with(built)
            if task.must_gain and self.own.record is None and after >= before:
                raise BetterCopiedError(f"it would grow, from {before} to {after} bytes")
            self._ready(built)
            self._publish(workspace, built)
        self.report.checksum = record.checksum or None
        self.report.links_to_other_files = view.same_format and any(
            map(outside.points_outside, view.nodes.values())
        )
        if self.report.links_to_other_files and not task.alone:
            self.report.notes += pointer_notes(view, task.target, task.target)

    def _account(
        self, record: Record, view: View, written: Source, rounded: set[str], workspace: Workspace
    ) -> None:
        self.own.finish(self.options.resources, self.watch)
        rounded = Wholes(written).with_other_parts(rounded) if rounded else rounded
        proof = Proof(view, written, rounded, workspace.folder, self.options.resources, self.watch)
        self.report.verdict = account(record, self.task, proof, self.own, self.status).verdict
        self.report.notes = view.notes
        self.report.left_out = [*(self.origin.not_kept if self.origin else ()), *view.left_out]

    def _finish_restoring(self, view: View) -> None:
        chosen = set(view.origins.values()) if self.options.only else None
        self.own.finish(self.options.resources, self.watch, chosen)
        self.report.notes = view.notes
        self.report.left_out += view.left_out + [RECIPE_LEFT_OUT] * bool(
            self.recipe and not self.options.only
        )
        if self.report.verdict == Verdict.EXACT:
            self.report.verdict = Verdict.SAME_CONTENT

    def _ready(self, built: Path) -> None:
        source = self.task.source
        with session.afresh(keeps_pinned=False):
            now = (
                _checksum_of(source, self.options),
                places.stamp_of(source),
                list(map(places.checksum_of, self.source.companions)),
            )
        if now != (self.checksum, self.stamp, self.companions):
            raise changed_meanwhile()
        if self.options.restoring:
            self.status = self.task.status or (self.origin and self.origin.status) or self.status
        give_to_store(built, self.status, source)

    def _publish(self, workspace: Workspace, built: Path) -> None:
        workspace.publish(built, self.options.overwrite)
        if (
            self.options.restoring
            and self.status
            and self.status.inner_mode is not None
            and self.task.target.is_dir()
        ):
            give(self.task.target, self.status)  # only now, since a read-only folder cannot be moved
