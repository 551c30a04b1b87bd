"""Writing a view into HDF5 or zarr, and checking what a reader then sees."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import xxhash

from nextpix import grid
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.nodes import Array, Source, show
from nextpix.convert.content.record import Record
from nextpix.convert.content.view import View
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.reports import ArrayReport, FileReport
from nextpix.convert.verify.compare import compare_values, metadata_differences
from nextpix.convert.verify.own_digest import ValueTap
from nextpix.convert.write.array_plan import ArrayPlan, make_plans
from nextpix.convert.write.target import Target
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.stores.loss import LOSS_ATTRIBUTE, loss_steps, summed_loss

if TYPE_CHECKING:
    from nextpix.convert.write.chunk_job import Unit


class StoreWriter:
    def __init__(
        self, view: View, options: Options, watch: Watch, report: FileReport, reads_all_back: bool
    ) -> None:
        """With `reads_all_back`, lossless chunks are decoded only once, in `reading_back`."""
        self.view, self.options, self.watch, self.report = view, options, watch, report
        self.reads_all_back = reads_all_back
        self.plans, self.reasons = make_plans(view, options)
        self.digests: dict[str, int] = {}  # of the arrays that were written chunk by chunk
        self._unchecked: set[str] = set()

    @property
    def rounded(self) -> set[str]:
        return {path for path in self.digests if self.plans[path].loss}

    def layout_id(self, *source: str) -> str:
        """An earlier run's chunks fit only if this is the same."""
        layouts = [
            (path, plan.chunks, plan.shards, plan.settings and plan.settings.loss)
            for path, plan in self.plans.items()
        ]
        return xxhash.xxh3_128_hexdigest(ascii((source, self.view.format_name, layouts)).encode())

    def write(self, target: Target, workspace: Workspace, client: Any, alone: bool) -> None:
        earlier, results = self._start_coding(target, workspace, client, alone)
        with contextlib.closing(results):  # type: ignore[type-var]
            for node in list(self.view.nodes.values()):
                self.watch.advance()
                if plan := self.plans.get(node.path):
                    self._write_array(plan, target, workspace, earlier[node.path], results)
                else:
                    target.copy(node)
        target.finish()

    @contextlib.contextmanager
    def reading_back(self, written: Source, record: Record) -> Iterator[None]:
        """Whatever of the unchecked chunks the block does not read is read after it."""
        paths = self._unchecked & self.digests.keys()
        taps = {
            one.path: ValueTap(one, record.objects[one.path]) for one in written.arrays if one.path in paths
        }
        yield
        for path, tap in taps.items():
            if not tap.matches(self.options.resources, self.watch):
                raise CorruptDataError(
                    f"the copy of {show(path)} failed its check: it decodes to other values"
                )

    def _start_coding(
        self, target: Target, workspace: Workspace, client: Any, alone: bool
    ) -> tuple[dict[str, list[Unit]], Iterator[Unit | None]]:
        """The units that an earlier run left, and the stream of all the others."""
        if not self.plans:  # so that a file of small arrays need not wait for the codec to load
            return {}, (unit for unit in list[None]())
        from nextpix.convert.write import on_threads

        earlier, works = {}, []
        for path, plan in self.plans.items():
            job, store = target.prepare(plan)
            _check_size(plan, self.options)
            if self.reads_all_back and not plan.loss and client is None:
                job = dataclasses.replace(job, is_checked_later=True)
                self._unchecked.add(path)
            earlier[path] = [
                unit for unit in workspace.earlier.get(path, {}).values() if target.still_holds(plan, unit)
            ]
            works.append(on_threads.ArrayWork(job, plan.array, {unit.index for unit in earlier[path]}, store))
            self.watch.total += blocks.written_bytes(plan.array) * (1 + self.reads_all_back)
        if client is None or not all(path in self.view.origins for path in self.plans):
            return earlier, on_threads.in_threads(works, self.options.resources)
        from nextpix.convert.write import on_cluster

        return earlier, on_cluster.on_cluster(works, client, self.view.source, alone, self.watch)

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
            for unit in target.store(plan, units):
                workspace.record(path, unit)
                total, stored = total + unit.digest, stored + unit.stored_bytes
                self.watch.advance(unit.raw_bytes)
        if stored >= plan.give_up_at:
            target.abandon(plan)
            target.copy(plan.unchanged)
            self.reasons[path] = "would grow"
        else:
            self.view.nodes[path], self.digests[path] = plan.array, total

    def check(self, written: Source) -> tuple[dict[str, str], dict[str, str]]:
        """Compare what a reader now sees with the source, and return the digests of objects and files."""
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
            if isinstance(array, Array) and isinstance(node, Array) and path not in self.view.made:
                self.report.arrays.append(self._describe(array, node))
        return entries, dict(digest.file_entries(written))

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
        if last is not None and written.path not in self._unchecked:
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


def _check_size(plan: ArrayPlan, options: Options) -> None:
    from nextpix.api import check_chunk  # not before there is something to code, as it loads numba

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
