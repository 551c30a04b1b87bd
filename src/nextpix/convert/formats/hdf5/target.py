"""An HDF5 target.

A file whose writer was killed may have no usable index, so it is never opened again. A resumed run builds a
new file, and takes each finished chunk from the old one by the offset in its receipt.
"""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np
import xxhash
from h5py import h5d, h5f, h5p

from nextpix import grid
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.nodes import Array, Group, Link, NamedType, Node, Source, reading, show
from nextpix.convert.content.record import Record
from nextpix.convert.content.view import View
from nextpix.convert.formats import open_source
from nextpix.convert.formats.hdf5 import datatypes
from nextpix.convert.formats.hdf5.datasets import corner, spaces
from nextpix.convert.formats.hdf5.datatypes import Type, raw
from nextpix.convert.formats.hdf5.guarded_file import GuardedFile
from nextpix.convert.formats.hdf5.hidden import HiddenSpace
from nextpix.convert.formats.hdf5.objects import Objects
from nextpix.convert.formats.netcdf import scales
from nextpix.convert.options import Options
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import NextpixError

if TYPE_CHECKING:
    from nextpix.convert.write.array_plan import ArrayPlan
    from nextpix.convert.write.chunk_job import ChunkCoder, ChunkJob, Unit


class HDF5Target:
    def __init__(self, workspace: Workspace, view: View, options: Options) -> None:
        self._view, self._options, self._folder = view, options, workspace.folder
        self._objects = Objects(view)
        self._is_netcdf = workspace.target.suffix.lower() in (".nc", ".nc4")
        model = options.request.shared.model
        self._users_model = model if model is not None and not model.name else None
        # Attributes and references come last, when all that they may point to exists.
        self._awaiting_attributes: dict[str, Node] = {}
        self._awaiting_values: list[Array] = []
        self._dataset: h5d.DatasetID | None = None
        self._to_take_over = 0
        numbers = {int(path.name[4:]) for path in self._folder.glob("run-*")}
        needed = {unit.receipt[0] for units in workspace.earlier.values() for unit in units.values()}
        self._number = max(numbers | needed, default=0) + 1
        self._older = numbers & needed
        self._delete_runs(numbers - needed)
        self.path = self._file_of(self._number)
        self._open(create=True)

    def _file_of(self, number: int) -> Path:
        return self._folder / f"run-{number}"

    def _delete_runs(self, numbers: set[int]) -> None:
        for number in numbers:
            self._file_of(number).unlink(missing_ok=True)

    def _open(self, create: bool) -> None:
        self._disk = GuardedFile(self.path, "w+" if create else "r+")
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, self._disk)
        # 1.10's chunk index costs bytes where 1.8's costs kilobytes, but a restored file is for old tools.
        access.set_libver_bounds(
            h5f.LIBVER_V18 if self._options.restoring else h5f.LIBVER_V110, h5f.LIBVER_LATEST
        )
        if create:
            creation = self._objects.group_properties("", h5p.create(h5p.FILE_CREATE))
            user_block = self._view.nodes[""].traits.get("user block")
            creation.set_userblock(user_block.size if user_block else 0)
            identifier = h5f.create(b"target", h5f.ACC_TRUNC, creation, access)
            self._disk.seek(0)
            self._disk.writelines(user_block.parts() if user_block else ())
            self._hidden = None if self._options.restoring else HiddenSpace(identifier)
        else:
            identifier = h5f.open(b"target", h5f.ACC_RDWR, access)
        self._file, self._objects.file = h5py.File(identifier), identifier

    @contextlib.contextmanager
    def _writing(self, path: str = "") -> Iterator[None]:
        """A failed write is the cause of whatever else goes wrong."""
        try:
            yield
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if not frame.f_globals.get("__name__", "").startswith("h5py"):
                raise
            raise NextpixError(f"HDF5 refuses to store {show(path)}: {error}") from error
        finally:
            self._disk.check()

    def prepare(self, plan: ArrayPlan) -> tuple[ChunkJob, None]:
        from nextpix.convert.write.chunk_job import ChunkJob, NextpixCoder, ShuffledGzip
        from nextpix.stores.chunk_grid import ChunkGrid

        array = plan.array
        chunk_grid = ChunkGrid(array.shape, plan.chunks, array.dtype, array.fill)
        codec: ChunkCoder = ShuffledGzip() if plan.settings is None else NextpixCoder(plan.settings)
        if (kind := array.traits.get("type")) and not kind.is_stored_as_read:
            from nextpix.convert.formats.hdf5.stored_type import StoredTypeCoder

            codec = StoredTypeCoder(codec, kind.stored.encode())
        return ChunkJob(self._view.origins.get(array.path, ""), chunk_grid, codec), None

    def still_holds(self, plan: ArrayPlan, unit: Unit) -> bool:
        is_intact = self._earlier_blob(unit) is not None
        self._to_take_over += is_intact
        return is_intact

    def _earlier_blob(self, unit: Unit) -> bytes | None:
        number, offset, checksum = unit.receipt
        if number not in self._older:
            return None
        with open(self._file_of(number), "rb") as file:
            file.seek(offset)
            blob = file.read(unit.stored_bytes)
        return blob if xxhash.xxh3_64_intdigest(blob) == checksum else None

    def copy(self, node: Node) -> None:
        with self._writing(node.path):
            has_attributes = False
            if isinstance(node, Link):
                self._objects.make_link(node)
            elif isinstance(node, NamedType):
                self._objects.name_type(node.path)
            elif isinstance(node, Group) and node.path:
                self._objects.make_group(node.path)
            elif isinstance(node, Array) and node.virtual and self._users_model is not None:
                self._objects.make_virtual(node, self._users_model)
            elif isinstance(node, Array) and (node.virtual or self._hdf5_can_copy(node)):
                has_attributes = self._objects.copy_stored(node)
            elif isinstance(node, Array):
                self._rewrite(node)
            if not has_attributes and not isinstance(node, Link):
                self._awaiting_attributes[node.path] = node

    def _hdf5_can_copy(self, array: Array) -> bool:
        """Its own copy is the quickest, but ruins a filter that has no name, as HDF5 1.4 wrote them."""
        return self._view.same_format and array.portable and array.codec == "none" and not self._gains(array)

    def _gains(self, array: Array) -> bool:
        """Whether gzip takes the place of nextpix: for uncompressed numbers of a type that nextpix lacks."""
        if not self._view.same_format or self._options.restoring or array.numeric or array.tiny:
            return False
        return array.codec == "none" and bool(array.shape) and array.traits["type"].holds_numbers

    def _rewrite(self, array: Array) -> None:
        from_hdf5 = self._view.same_format
        if from_hdf5 and array.portable and array.codec != "none":
            creation = self._objects.creation_list(array, None, with_filters=True)
            dataset = self._objects.make_dataset(array, creation)
            self._write_values(array, dataset) if array.dtype.hasobject else self._copy_chunks(array, dataset)
            return
        was_packed = from_hdf5 and array.chunks and array.codec != "none" and not array.dtype.hasobject
        chunks = array.chunks if from_hdf5 else None
        if not chunks and (array.maxshape or self._gains(array) or array.list_chunks()):
            chunks = array.chunks or digest.usual_cell(array)
            chunks = tuple(map(min, chunks, (n or 1 << 20 for n in array.maxshape or array.shape)))
        creation = self._objects.creation_list(array, chunks)
        if was_packed or self._gains(array):
            creation.set_shuffle()
            creation.set_deflate(4)
        dataset = self._objects.make_dataset(array, creation)
        if "type" in array.traits and array.traits["type"].has_references:
            self._awaiting_values.append(array)
        else:
            self._write_values(array, dataset)

    def _copy_chunks(self, array: Array, dataset: h5d.DatasetID) -> None:
        assert self._objects.source is not None
        old, written = self._objects.source.open(array.path), array.list_chunks()
        for index in grid.indices(array.shape, array.grain) if written is None else sorted(written):
            with reading(f"array {array.path}"):
                skipped, blob = old.read_direct_chunk(corner(index, array.grain))
            dataset.write_direct_chunk(corner(index, array.grain), blob, skipped)
            self._disk.check()

    def _write_values(self, array: Array, dataset: h5d.DatasetID) -> None:
        kind, source = Type.of(dataset.get_type()), self._objects.source
        cell = digest.usual_cell(array)
        if array.chunks and not array.heap_bytes:
            cell = array.grain
        elif array.chunks:  # a chunk of long sequences is too much at once, and more would fill in gaps
            cell = tuple(map(min, cell, array.grain))
        for region in blocks.written_regions(array, cell, self._options.resources):
            if source is not None and not kind.has_references and not array.steps:
                source.datasets.copy_as_stored(array, region, dataset)
            else:
                values = np.asarray(array.read(region), order="C")
                values = datatypes.by_address(values, self._file.id) if kind.has_references else values
                dataset.write(*spaces(dataset, region), values, mtype=kind.memory)
            self._disk.check()

    def begin(self, plan: ArrayPlan) -> None:
        from nextpix.convert.write.chunk_job import GZIP_LEVEL

        with self._writing(plan.array.path):
            creation = self._objects.creation_list(plan.array, plan.chunks)
            create = functools.partial(self._objects.make_dataset, plan.array, creation)
            if plan.settings is None:
                creation.set_shuffle()
                creation.set_deflate(GZIP_LEVEL)
                self._dataset = create()
            else:
                from nextpix.hdf5.storage import create_with

                self._dataset = create_with(
                    creation,
                    plan.settings.lossless(),
                    lambda: h5py.Dataset(create()),
                    self._objects.is_classic,
                ).id
            self._awaiting_attributes[plan.array.path] = plan.array

    def store(self, plan: ArrayPlan, units: Iterable[Unit]) -> Iterator[Unit]:
        return (self._store(plan, unit) for unit in units)

    def _store(self, plan: ArrayPlan, unit: Unit) -> Unit:
        assert self._dataset is not None
        blob = unit.blobs[unit.index] if unit.receipt is None else self._earlier_blob(unit)
        if blob is None:
            raise OSError(f"the unfinished file in {self._folder} changed while it was being read")
        writes: list[tuple[int, int]] = []
        self._disk.watched = writes
        with self._writing():
            self._dataset.write_direct_chunk(corner(unit.index, plan.chunks), blob)
        self._disk.watched = None
        self._to_take_over -= unit.receipt is not None
        if self._older and not self._to_take_over:
            self._delete_runs(self._older)
            self._older = set()
        offset = next((offset for offset, length in reversed(writes) if length == len(blob)), 0)
        unit.receipt = [self._number, offset, xxhash.xxh3_64_intdigest(blob)]
        return unit

    def abandon(self, plan: ArrayPlan) -> None:
        with self._writing():
            self._dataset = None
            self._file.id.unlink(raw(plan.array.path))
            del self._awaiting_attributes[plan.array.path]

    def finish(self) -> None:
        self._dataset = None
        for array in self._awaiting_values:
            with self._writing(array.path):
                self._write_values(array, h5d.open(self._file.id, raw(array.path)))
        for node in self._awaiting_attributes.values():
            with self._writing(node.path):
                self._objects.write_attributes(node)
        with self._writing():
            if not self._view.same_format:
                scales.name_axes(self._file, self._view, self._is_netcdf)
            self._objects.drop_temporary_names()
            self._close()

    def read_back(self) -> Source:
        return open_source(self.path)

    def seal(self, record: Record | None) -> Path:
        if record is not None:
            assert self._hidden is not None, "a restored file has no record"
            head = record.head()
            self._open(create=False)
            with self._writing():
                self._hidden.reserve(self._file.id, head, record)
                self._close()
            self._hidden.fill(self.path, head, record)
        return self.path

    def _close(self) -> None:
        self._dataset = None
        try:
            self._file.close()
        finally:
            self._disk.close()

    def close(self) -> None:
        """After a failure, when the file no longer matters."""
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            self._close()
