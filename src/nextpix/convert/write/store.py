"""Converting one source to one target: write, read back, compare, seal, and only then give it its name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from nextpix.api import check_chunk
from nextpix.convert import formats, grid, lossy, places
from nextpix.convert.batch.pairs import Item
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.nodes import Array, Note, Source, show
from nextpix.convert.content.record import Record
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.reports import ArrayReport, FileReport
from nextpix.convert.verify.compare import compare_values, metadata_differences
from nextpix.convert.verify.own_digest import AlteredStoreError, DigestCheck
from nextpix.convert.write.array_plan import ArrayPlan, make_plans
from nextpix.convert.write.target import Target
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import CorruptDataError, NextpixError, SettingsError
from nextpix.stores.loss import LOSS_ATTRIBUTE, loss_steps, summed_loss

if TYPE_CHECKING:
    from nextpix.convert.write.chunk_job import Unit


def conversion_id(stamp: str, options: Options) -> str:
    """Equal for the same settings on a source that has not changed."""
    return xxhash.xxh3_64_hexdigest(f"{stamp} {options.describe()} {options.zarr_format}".encode())


def convert_one(item: Item, options: Options, watch: Watch, client: Any = None) -> FileReport:
    size, stamp = places.survey(item.source)
    report = FileReport(item.source, str(item.target), "converted", bytes_before=size)
    with open_source(item.source, item.alone) as source:
        own = DigestCheck(source, options.as_is)
        format = formats.named(item.format)
        is_store = isinstance(format, StoreFormat)
        zarr_format = format.zarr_format_for(source, options) if isinstance(format, StoreFormat) else None
        view = translate(source, format, zarr_format, options.only, lossy=options.is_lossy)
        run = _Writing(item, view, options, watch, report, conversion_id(stamp, options))
        with Workspace(item.target, run.layout_id()) as workspace:
            try:
                built = run.write(workspace, client) if is_store else run.write_tiff(workspace)
                own.finish(options.resources, watch, set(view.origins.values()))
                report.differences = own.differences
                if places.survey(item.source)[1] != stamp:
                    raise NextpixError(
                        "it changed while it was being converted; is something still writing it?"
                    )
            except BaseException as error:
                if isinstance(error, (SettingsError, AlteredStoreError)) or not workspace.is_worth_keeping:
                    workspace.discard()
                elif isinstance(error, OSError):
                    raise NextpixError(
                        f"cannot finish {item.target}: {error}. The same command resumes."
                    ) from error
                raise
            workspace.publish(built, options.overwrite)
        report.notes, report.left_out = view.notes, view.left_out
        report.links_to_other_files = view.same_format and any(
            map(outside.points_outside, view.nodes.values())
        )
        if report.links_to_other_files and not item.alone:
            report.notes += pointer_notes(view, item.target, item.target)
    report.bytes_after = places.survey(str(item.target))[0]
    return report


def pointer_notes(source: Source, target: Path, root: Path) -> Iterator[Note]:
    for pointer in outside.pointers(source, str(target)):
        if pointer.file is None:
            yield Note(
                pointer.path, f"its {pointer.what} does not resolve from the target; that data is not in it"
            )
        elif not places.is_inside(pointer.file, str(root)):
            yield Note(pointer.path, f"its data stays in {pointer.file}; keep that file")


class _Writing:
    def __init__(
        self, item: Item, view: View, options: Options, watch: Watch, report: FileReport, conversion: str
    ) -> None:
        self.item, self.view, self.options, self.watch, self.report = item, view, options, watch, report
        self.conversion = conversion
        self.plans, self.reasons = (
            make_plans(view, options) if isinstance(view.format, StoreFormat) else ({}, {})
        )
        self.digests: dict[str, int] = {}  # of the arrays that were written chunk by chunk

    def layout_id(self) -> str:
        """An earlier run's chunks fit only if this is the same."""
        layouts = [
            (path, plan.chunks, plan.shards, plan.settings and plan.settings.loss)
            for path, plan in self.plans.items()
        ]
        return xxhash.xxh3_128_hexdigest(ascii((self.conversion, self.view.format_name, layouts)).encode())

    def write(self, workspace: Workspace, client: Any) -> Path:
        assert isinstance(self.view.format, StoreFormat)
        with contextlib.closing(self.view.format.open_target(workspace, self.view, self.options)) as target:
            earlier, results = self._start_coding(target, workspace, client)
            with contextlib.closing(results):  # type: ignore[type-var]
                for node in list(self.view.nodes.values()):
                    self.watch.advance()
                    if plan := self.plans.get(node.path):
                        self._write_array(plan, target, workspace, earlier[node.path], results)
                    else:
                        target.copy(node)
            target.finish()
            with open_source(target.path) as written:
                try:
                    record = self._check(written)
                except CorruptDataError:
                    workspace.is_worth_keeping = False
                    raise
            return target.seal(None if self.options.restoring else record)

    def _start_coding(
        self, target: Target, workspace: Workspace, client: Any
    ) -> tuple[dict[str, list[Unit]], Iterator[Unit | None]]:
        """The units that an earlier run left, and the stream of all the others."""
        if not self.plans:  # so that a file of small arrays need not wait for the codec to load
            return {}, (unit for unit in list[None]())
        from nextpix.convert.write import on_threads

        earlier, works = {}, []
        for path, plan in self.plans.items():
            job, store = target.prepare(plan)
            _check_size(plan, self.options)
            earlier[path] = [
                unit for unit in workspace.earlier.get(path, {}).values() if target.still_holds(plan, unit)
            ]
            works.append(on_threads.ArrayWork(job, plan.array, {unit.index for unit in earlier[path]}, store))
            self.watch.total += blocks.written_bytes(plan.array)
        if client is None or not all(path in self.view.origins for path in self.plans):
            return earlier, on_threads.in_threads(works, self.options.resources)
        from nextpix.convert.write import on_cluster

        return earlier, on_cluster.on_cluster(works, client, self.view.source, self.item.alone, self.watch)

    def _write_array(
        self,
        plan: ArrayPlan,
        target: Target,
        workspace: Workspace,
        earlier: list[Unit],
        results: Iterator[Unit | None],
    ) -> None:
        from nextpix.convert.write.on_threads import by_array

        path, total, stored = plan.array.path, 0, 0
        self.report.bytes_resumed += sum(unit.raw_bytes for unit in earlier)
        target.begin(plan)
        for units in (earlier, by_array(results)):
            for unit in units:
                workspace.record(path, target.store(plan, unit))
                total, stored = total + unit.digest, stored + unit.stored_bytes
                self.watch.advance(unit.raw_bytes)
        if stored >= plan.give_up_at:
            target.abandon(plan)
            target.copy(plan.unchanged)
            self.reasons[path] = "would grow"
        else:
            self.view.nodes[path], self.digests[path] = plan.array, total

    def _check(self, written: Source) -> Record:
        """Compare what a reader now sees with the source, and return the record."""
        for note in metadata_differences(self.view, written):
            raise CorruptDataError(
                f"the copy failed its check, and was not kept: {show(note.path)} {note.text}"
            )
        entries = {}
        for path, node in written.nodes.items():
            array = self.view.nodes.get(path)
            if not isinstance(node, Array) or node.virtual:
                entries[path] = digest.entry(node)
            elif path in self.digests:
                self._check_coded(self.plans[path], node)
                entries[path] = digest.entry(node, self.digests[path], self.plans[path].chunks)
            else:
                cell = digest.usual_cell(node)
                result = compare_values(array, node, cell, self.options.resources, self.watch)  # type: ignore[arg-type]
                if not result.identical:
                    raise CorruptDataError(f"the copy of {show(path)} has other values, and was not kept")
                entries[path] = digest.entry(node, result.digest, cell)
            if isinstance(array, Array) and isinstance(node, Array):
                self.report.arrays.append(self._describe(array, node))
        return Record(entries, dict(digest.file_entries(written)), self.conversion)

    def _check_coded(self, plan: ArrayPlan, written: Array) -> None:
        """Each chunk was decoded when it was made. This shows that a reader finds and decodes them too."""
        wanted = plan.array.written(plan.unit)
        if wanted is not None and len(wanted) == grid.count(written.shape, plan.unit):
            wanted = None
        if written.list_chunks() != wanted:
            raise CorruptDataError(f"the copy of {show(written.path)} lacks chunks, and was not kept")
        last = (
            max(wanted, default=None)
            if wanted is not None
            else tuple(n - 1 for n in grid.counts(written.shape, plan.unit))
        )
        if last is not None:
            region = tuple(slice(at * step, at * step + 1) for at, step in zip(last, plan.unit, strict=True))
            value = written.read(region)
            if not plan.loss and not digest.same_values(plan.array.read(region), value):
                raise CorruptDataError(f"the copy of {show(written.path)} reads back wrong, and was not kept")

    def _describe(self, array: Array, written: Array) -> ArrayReport:
        plan = self.plans[array.path] if array.path in self.digests else None
        return ArrayReport(
            show(array.path),
            array.shape,
            array.type_name,
            "copied" if plan is None else "restored" if self.options.restoring else "compressed",
            array.stored_bytes,
            written.stored_bytes,
            written.chunks,
            written.shards,
            self.reasons.get(array.path),
            plan.loss if plan else {},
            summed_loss(loss_steps(written.attrs)) if LOSS_ATTRIBUTE in written.attrs else {},
        )

    def write_tiff(self, workspace: Workspace) -> Path:
        from nextpix.convert.formats.tiff import ome_export

        held, left_out = ome_export.images(self.view)
        self.view.left_out += left_out
        self.view.note(
            "", "attributes of arrays go to the images' descriptions; those of groups are not kept"
        )
        self.watch.total = 2 * sum(array.nbytes for array in held)
        path = workspace.folder / "image.ome.tif"
        ome_export.write(path, self.view, self.options.resources.jobs, self.watch)
        with open_source(path) as written:
            for array, other in zip(held, written.arrays, strict=True):
                if not ome_export.same_planes(array, other, self.watch):
                    raise CorruptDataError(
                        f"the copy of {show(array.path)} has other values, and was not kept"
                    )
                sizes, loss = (array.stored_bytes, other.stored_bytes), summed_loss(lossy.history(array))
                self.report.arrays.append(
                    ArrayReport(
                        show(array.path), array.shape, array.type_name, "restored", *sizes, total_loss=loss
                    )
                )
        return path


def _check_size(plan: ArrayPlan, options: Options) -> None:

    if plan.settings is not None:
        check_chunk(plan.chunks, plan.array.dtype, plan.settings)
    limit, size = (
        options.resources.max_memory,
        grid.volume([(0,) * len(plan.unit)], plan.unit, plan.array.shape) * plan.array.dtype.itemsize,
    )
    if limit is not None and 2 * size > limit:
        raise SettingsError(
            f"a {'shard' if plan.shards else 'chunk'} of {show(plan.array.path)} takes {size} bytes, over "
            "half of --max-memory; allow more, or choose smaller ones"
        )
