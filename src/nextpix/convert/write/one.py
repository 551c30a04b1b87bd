"""One source to one target: write it, read it back, compare, seal it, and only then give it its name."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from nextpix.convert import lossy, places
from nextpix.convert.content.nodes import Note, Source, show
from nextpix.convert.content.origin import Origin, Verdict
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import give, give_to_store, status_of
from nextpix.convert.content.stored_json import without_defaults
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import ExportFormat, FileSource, StoreFormat
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.proving import Proof
from nextpix.convert.recipes.recipe import RECIPE, RECIPE_LEFT_OUT
from nextpix.convert.reports import ArrayReport, FileReport
from nextpix.convert.verify.own_digest import DigestCheck
from nextpix.convert.write import original
from nextpix.convert.write.store import StoreWriter
from nextpix.convert.write.task import BetterCopiedError, Task, changed_meanwhile
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.stores.loss import summed_loss


def conversion_id(checksum: str, options: Options) -> str:
    """Equal for the same settings on a source with the same content."""
    return xxhash.xxh3_64_hexdigest(f"{checksum} {options.describe()} {options.zarr_format}".encode())


def write(task: Task, options: Options, watch: Watch, client: Any = None, checksum: str = "") -> FileReport:
    """`checksum` is the source's, if it has just been taken."""
    stamp, checksum = places.stamp_of(task.source), checksum or places.checksum_of(task.source)
    with open_source(task.source, task.alone) as source:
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


def pointer_notes(source: Source, target: Path, root: Path) -> Iterator[Note]:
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
        if not self.options.restoring or self.recipe is None or self.origin is None:
            return False
        if self.options.only not in ((), (self.origin.name,)):
            return False
        name, was = self.task.target.name.lower(), self.origin.name.lower()
        if format is None:
            return self.task.alone or os.path.splitext(name)[1] in ("", os.path.splitext(was)[1])
        return format.name == self.origin.format and (
            name == was or format.means_the_original(name, was, self.source)
        )

    def original(self) -> None:
        assert self.recipe is not None
        with Workspace(self.task.target) as workspace:
            built = workspace.folder / "original"
            differences = original.write_files(
                self.recipe, self.source, built, self.options.resources, self.watch
            )
            self.own.finish(self.options.resources, self.watch)
            self.own.note(differences)
            self._ready(built)
            original.give_statuses(self.recipe, built)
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
        with Workspace(self.task.target) as workspace:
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
        if options.restoring and task.alone and not options.to and origin and origin.format == format.name:
            zarr_format = options.zarr_format or origin.zarr_format or zarr_format
        view = translate(self.source, format, zarr_format, options.only, lossy=options.is_lossy)
        self._refuse_early(view)
        has_recipe = not options.restoring and (
            self.recipe is not None or isinstance(self.source, FileSource)
        )
        writer = StoreWriter(view, options, self.watch, self.report, reads_all_back=has_recipe)
        conversion = conversion_id(self.checksum, options)
        with (
            Workspace(task.target, writer.layout_id(conversion, *self.companions)) as workspace,
            contextlib.closing(format.open_target(workspace, view, options)) as target,
        ):
            writer.write(target, workspace, client, task.alone)
            with _discarding_on_damage(workspace), open_source(target.path) as written:
                record = Record(*writer.check(written), conversion)
                if options.restoring:
                    self._finish_restoring(view)
                else:
                    with writer.reading_back(written, record):
                        self._account(
                            record,
                            Proof(
                                view, written, writer.rounded, workspace.folder, options.resources, self.watch
                            ),
                        )
            built = target.seal(None if options.restoring else record)
            if (
                task.must_gain
                and self.own.record is None
                and (size := places.size_of(str(built))) >= self.report.bytes_before
            ):
                raise BetterCopiedError(f"it would grow, from {self.report.bytes_before} to {size} bytes")
            self._ready(built)
            self._publish(workspace, built)
        self.report.checksum = record.checksum or None
        self.report.links_to_other_files = view.same_format and any(
            map(outside.points_outside, view.nodes.values())
        )
        if self.report.links_to_other_files and not task.alone:
            self.report.notes += pointer_notes(view, task.target, task.target)

    def _refuse_early(self, view: View) -> None:
        """What is known before any chunk is coded."""
        task, options, source = self.task, self.options, self.source
        if options.restoring:
            if task.alone and self.recipe and not (options.to or options.only):
                self.own.finish(options.resources, self.watch)
                raise BetterCopiedError(
                    "it was a nextpix store already; restore it by itself for its own source"
                )
            return
        if task.alone and view.left_out:
            named = "; ".join(f"{show(note.path)} {note.text}" for note in view.left_out[:3])
            raise BetterCopiedError(f"converting would not keep all of it: {named}")
        is_exact = self.origin is not None and self.origin.verdict == Verdict.EXACT
        if isinstance(source, FileSource) and (task.must_gain or options.exact):
            is_exact = True
            for _, _, placement in source.files():
                is_exact &= not placement.is_compressed
                if placement.unplaced and task.must_gain:
                    raise BetterCopiedError(placement.unplaced)
        if options.exact and not is_exact:
            raise BetterCopiedError("it would not come back byte for byte, as --exact asks")

    def _account(self, record: Record, proof: Proof) -> None:
        """Add the recipe and the verdict to the record."""
        source, view, recipe = self.source, proof.view, None
        self.own.finish(self.options.resources, self.watch)
        if isinstance(source, FileSource):
            recipe = proof.made_from(source, may_keep_twice=not self.task.must_gain)
        elif self.recipe is not None:
            try:
                recipe, differences = proof.carried(self.recipe)
            except CorruptDataError as error:
                if not self.own.differences:
                    raise
                differences = [Note("", str(error))]
            self.own.note(differences)
        name = places.name_of(self.task.source)
        first = self.origin or Origin(
            name if places.stays_below(name) else "data",
            source.format.name,
            "",
            source.zarr_format,
            self.status,
        )
        was_lossy = first.verdict == Verdict.LOSSY or (
            self.own.record and not self.origin and any(map(lossy.history, source.arrays))
        )
        if was_lossy or proof.rounded:
            verdict = Verdict.LOSSY
        else:
            verdict = (
                Verdict.EXACT
                if recipe and all(file.is_exact for file in recipe.files)
                else Verdict.SAME_CONTENT
            )
        altered = [
            Note(note.path, f"in the store that this was made from, {note.text}")
            for note in self.own.differences
        ]
        not_kept = tuple(dict.fromkeys([*first.not_kept, *view.left_out, *altered]))
        record.origin = without_defaults(dataclasses.replace(first, verdict=verdict, not_kept=not_kept))
        if recipe is not None:
            record.origin[RECIPE], record.attachments[RECIPE] = recipe.to_json(), recipe.steps
        self.report.verdict, self.report.notes = verdict, view.notes
        self.report.left_out = [*first.not_kept, *view.left_out]

    def _finish_restoring(self, view: View) -> None:
        self.own.finish(self.options.resources, self.watch, set(view.origins.values()))
        self.report.notes = view.notes
        self.report.left_out += view.left_out + [RECIPE_LEFT_OUT] * bool(
            self.recipe and not self.options.only
        )
        if self.report.verdict == Verdict.EXACT:
            self.report.verdict = Verdict.SAME_CONTENT

    def _ready(self, built: Path) -> None:
        source = self.task.source
        now = (
            places.checksum_of(source),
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
