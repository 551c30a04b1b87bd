"""A zarr target in an object store. Chunks go there at once, and its documents stay here until the end."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

import zarr

from nextpix.convert import places
from nextpix.convert.content.nodes import SideFile, Source, join, reading
from nextpix.convert.content.view import View
from nextpix.convert.formats.zarr.source import DOCUMENTS, ZarrSource
from nextpix.convert.formats.zarr.target import ZarrTarget
from nextpix.convert.objects import requests, writing
from nextpix.convert.objects.listing import StoredObject
from nextpix.convert.options import Options
from nextpix.convert.write.array_plan import ArrayPlan
from nextpix.convert.write.chunk_job import ChunkJob, Unit
from nextpix.convert.write.object_workspace import ObjectWorkspace
from nextpix.runtime.threads import OrderedPool
from nextpix.zarr.storage import as_objects

_MOST_WAITING_BYTES = 64 << 20


class ObjectZarrTarget(ZarrTarget):
    def __init__(self, workspace: ObjectWorkspace, view: View, options: Options) -> None:
        super().__init__(workspace, view, options)
        self._workspace = workspace
        workspace.claim()

    def prepare(self, plan: ArrayPlan) -> tuple[ChunkJob, Callable[[Unit], Unit]]:
        job, _ = super().prepare(plan)
        folder = join(self._workspace.chunks_at, plan.array.path)
        return job, functools.partial(_send_unit, self._arrays[plan.array.path], folder, None)

    def _key(self, plan: ArrayPlan, unit: Unit) -> str:
        return join(plan.array.path, self._arrays[plan.array.path].metadata.encode_chunk_key(unit.index))

    def still_holds(self, plan: ArrayPlan, unit: Unit) -> bool:
        there = self._workspace.left.get(self._key(plan, unit))
        return there is not None and [there.size, there.tag] == unit.receipt

    def store(self, plan: ArrayPlan, units: Iterable[Unit]) -> Iterator[Unit]:
        workspace, array = self._workspace, self._arrays[plan.array.path]
        send = functools.partial(_send_unit, array, join(workspace.chunks_at, plan.array.path))

        def noted(sent: Iterable[Unit]) -> Iterator[Unit]:
            for unit in sent:
                key = self._key(plan, unit)
                workspace.sent[key] = StoredObject(f"{workspace.chunks_at}/{key}", *unit.receipt)
                yield unit

        def has_room() -> bool:
            return len(pool) < requests.AT_ONCE and pool.weight < _MOST_WAITING_BYTES and not pool.has_result

        with OrderedPool(requests.AT_ONCE) as pool:
            for unit in units:
                workspace.is_worth_keeping = True
                pool.submit(send, workspace.left.get(self._key(plan, unit)), unit, weight=unit.stored_bytes)
                yield from noted(pool.results(has_room))
            yield from noted(pool.results())

    def _copy_files(self, files: dict[str, SideFile]) -> None:
        for key in files:
            self._file(key)
        self._workspace.send(files)

    def _put_side_files(self) -> None:
        """One that is named like a document waits with those."""
        files = self._view.side_files
        self._copy_files({key: files[key] for key in files if not writing.opens_a_store(key)})
        super()._copy_files({key: files[key] for key in files if writing.opens_a_store(key)})

    def _after_block(self, path: str) -> None:
        """Keeps the local folder small."""
        names = (name for name, _ in places.files_under(str(self._file(path))))
        keys = [join(path, name) for name in names if name not in DOCUMENTS[self._format]]
        self._workspace.send({key: SideFile.at(self._file(key)) for key in keys})
        for key in keys:
            self._file(key).unlink()
        for folder in sorted(filter(lambda one: one.is_dir(), self._file(path).rglob("*")), reverse=True):
            folder.rmdir()

    def abandon(self, plan: ArrayPlan) -> None:
        super().abandon(plan)
        workspace, inside = self._workspace, join(plan.array.path, "*")[:-1]
        for key in [key for key in workspace.sent if key.startswith(inside)]:
            del workspace.sent[key]
            workspace.left.pop(key, None)  # it has been written over

    def read_back(self) -> Source:
        self._workspace.check_sent()
        with reading(str(self._workspace.target)), ExitStack() as on_failure:
            source = on_failure.enter_context(ZarrSource(str(self.path), self._workspace.sent))
            source.load()
            on_failure.pop_all()
        return source


def _send_unit(array: zarr.Array, folder: str, there: StoredObject | None, unit: Unit) -> Unit:
    """On any machine. `array` only describes the chunks."""
    if unit.receipt is not None:
        return unit
    ((key, content),) = as_objects(array, unit.blobs).items()
    assert content is not None
    sent = writing.upload(f"{folder}/{key}", SideFile.of(content), there)
    return dataclasses.replace(unit, blobs={}, receipt=[sent.size, sent.tag])
