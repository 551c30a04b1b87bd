"""A zarr target, as a folder or a zip file. Each chunk or shard is a file, so a resumed run keeps them."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
import zarr

from nextpix import grid
from nextpix.convert import places
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.nodes import Array, Node, SideFile, Source, join
from nextpix.convert.content.record import Record
from nextpix.convert.content.view import View
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import FileSource
from nextpix.convert.formats.zarr import hidden
from nextpix.convert.formats.zarr.source import DOCUMENTS, ZarrSource, quietly
from nextpix.convert.options import Options
from nextpix.convert.write.array_plan import ArrayPlan
from nextpix.convert.write.chunk_job import ZSTD_LEVEL, ChunkJob, NextpixCoder, Unit, Zstandard
from nextpix.convert.write.workspace import Workspace, refuse_impossible_names, remove
from nextpix.errors import NextpixError
from nextpix.zarr.storage import chunk_grid_of, create_empty, write_chunks

_HALF_WRITTEN = re.compile(r"\.[0-9a-f]{32}\.partial$")  # a chunk's file before it is renamed


class ZarrTarget:
    def __init__(self, workspace: Workspace, view: View, options: Options) -> None:
        refuse_impossible_names([*view.nodes, *view.side_files])
        self._view, self._options = view, options
        self._zipped = workspace.target.suffix.lower() == ".zip"
        self._is_in_scratch = places.is_object(workspace.target)
        self._source = view.source if isinstance(view.source, ZarrSource) and not view.made else None
        # Under its own name, as in a tree, a zip file must still open at the folder that it had.
        has_own_name = self._source and places.name_of(view.location) == workspace.target.name
        self._root_in_zip = self._source.root_in_zip if self._source and has_own_name else ""
        self._format: Any = view.zarr_format
        self._arrays: dict[str, zarr.Array] = {}
        self.path = workspace.folder.absolute() / "store"
        self.path.mkdir(exist_ok=True)

    def _file(self, key: str) -> Path:
        path = self.path / key
        if not os.path.normpath(path).startswith(f"{self.path}{os.sep}") and key:
            raise NextpixError(f"{key!r} would lie outside the target")
        return path

    def _put(self, key: str, parts: Iterable[bytes]) -> None:
        self._file(key).parent.mkdir(parents=True, exist_ok=True)
        with open(self._file(key), "wb") as file:
            file.writelines(parts)

    def _copy_files(self, files: dict[str, SideFile]) -> None:
        each = places.map_for(self._view.location)
        list(each(lambda key: self._put(key, files[key].parts()), files))

    def _after_block(self, path: str) -> None:
        """zarr has written some chunks of this array."""

    def _creation(self, array: Array) -> dict[str, Any]:
        """Each array is made as the root of a store of its own, so zarr never has to parse its name."""
        for name in DOCUMENTS[self._format]:
            self._file(join(array.path, name)).unlink(missing_ok=True)
        options = description_of(array, self._format) | {
            "store": zarr.storage.LocalStore(self._file(array.path))
        }
        if self._format == 3:
            return options
        usual = "/" if self._view.made and not self._view.is_dataset else "."  # as OME-Zarr 0.4 asks
        separator = self._source.separators.get(array.path) if self._source else None
        return options | {"chunk_key_encoding": {"name": "v2", "separator": separator or usual}}

    def _with_zstandard(self, array: Array, **layout: Any) -> zarr.Array:
        configuration = {"level": ZSTD_LEVEL, "checksum": True}
        codec: Any = (
            {"name": "zstd", "configuration": configuration}
            if self._format == 3
            else {"id": "zstd", "level": ZSTD_LEVEL}
        )
        with quietly():
            return zarr.create_array(**self._creation(array), **layout, compressors=[codec])

    def prepare(self, plan: ArrayPlan) -> tuple[ChunkJob, Callable[[Unit], Unit] | None]:
        if plan.settings is None:
            array = self._with_zstandard(plan.array, chunks=plan.chunks, shards=plan.shards)
        else:
            options = self._creation(plan.array)
            array = create_empty(
                chunks=plan.chunks, shards=plan.shards, settings=plan.settings.lossless(), **options
            )
        self._arrays[plan.array.path] = array
        codec = Zstandard() if plan.settings is None else NextpixCoder(plan.settings)
        job = ChunkJob(self._view.origins.get(plan.array.path, ""), chunk_grid_of(array), codec)
        # Workers cannot see the scratch folder of a zip file that goes to an object store.
        return job, None if self._is_in_scratch else functools.partial(store_unit, array)

    def still_holds(self, plan: ArrayPlan, unit: Unit) -> bool:
        try:
            return _checksum(self._arrays[plan.array.path], unit) == unit.receipt
        except FileNotFoundError:
            return False

    def copy(self, node: Node) -> None:
        if not isinstance(node, Array):
            self._write_attributes(node, {"zarr_format": self._format})
        elif self._source is not None and self._view.same_format and node.portable:
            keys, source = self._source.chunk_keys[node.path].values(), self._source
            self._copy_files({key: source.file_at(key, source.sizes[key]) for key in keys})
            name = "zarr.json" if self._format == 3 else ".zarray"
            self._write_attributes(node, json.loads(self._source.get(join(node.path, name))))
        else:
            self._rewrite(node)

    def _write_attributes(self, node: Node, document: dict[str, Any]) -> None:
        if self._format == 3:
            documents = {"zarr.json": {"node_type": "group", **document, "attributes": node.attrs}}
        else:
            documents = {".zarray" if isinstance(node, Array) else ".zgroup": document, ".zattrs": node.attrs}
        for name, content in documents.items():
            self._put(join(node.path, name), [json.dumps(content, indent=2).encode()])

    def _rewrite(self, array: Array) -> None:
        chunks = digest.usual_cell(array)
        # zarr would leave out a chunk that only equals the fill value, as -0.0 does.
        new = self._with_zstandard(array, chunks=chunks, config={"write_empty_chunks": True})
        blank = np.array(new.fill_value, array.dtype).tobytes() if _has_plain_fill(new) else None
        for block in blocks.written_regions(array, chunks, self._options.resources):
            values = array.read(block)
            for region in grid.tiles(block, chunks):
                piece = grid.cut(values, grid.within(region, block))
                if blank is None or array.tiny or piece.tobytes() != blank * piece.size:
                    new[region or ...] = piece
            self._after_block(array.path)

    def begin(self, plan: ArrayPlan) -> None:
        pass

    def store(self, plan: ArrayPlan, units: Iterable[Unit]) -> Iterator[Unit]:
        return (self._store(plan, unit) for unit in units)

    def _store(self, plan: ArrayPlan, unit: Unit) -> Unit:
        if unit.receipt is None:
            return store_unit(self._arrays[plan.array.path], unit)
        if not _unit_file(self._arrays[plan.array.path], unit).exists():
            raise NextpixError(
                f"a worker's chunks do not appear in {self.path}; all machines must share that folder"
            )
        return unit

    def abandon(self, plan: ArrayPlan) -> None:
        remove(self._file(plan.array.path))

    def finish(self) -> None:
        for name, _ in places.files_under(str(self.path)):
            if _HALF_WRITTEN.search(name):
                (self.path / name).unlink()
        self._put_side_files()
        for path in sorted(self._to_consolidate(), reverse=True):
            with quietly():
                zarr.consolidate_metadata(zarr.storage.LocalStore(self._file(path)), zarr_format=self._format)
        if isinstance(self._view.source, FileSource):
            self._drop_indentation()

    def _put_side_files(self) -> None:
        self._copy_files(self._view.side_files)

    def _drop_indentation(self) -> None:
        """It is half of a file's header as JSON. zarr's own setting for it is one for the whole process."""
        for path, name in itertools.product(self._view.nodes, DOCUMENTS[self._format]):
            if (file := self._file(join(path, name))).is_file():
                file.write_text(json.dumps(json.loads(file.read_bytes()), separators=(",", ":")))

    def read_back(self) -> Source:
        return open_source(self.path)

    def seal(self, record: Record | None) -> Path:
        if record is not None:
            head = record.head()
            first, *others = hidden.record_keys([array.path for array in self._view.arrays])
            self._put(first, itertools.chain([head], record.tail()))
            for key in others:
                self._put(key, [head])
        return self._zip() if self._zipped else self.path

    def _to_consolidate(self) -> list[str]:
        """As in the source, or for data with named dimensions as xarray would."""
        if self._source is not None:
            return [path for path in self._source.consolidated if path in self._view.nodes]
        return [""] if self._view.is_dataset else []

    def _zip(self) -> Path:
        with zipfile.ZipFile(self.path.with_suffix(".zip"), "w") as archive:
            for name, about in places.files_under(str(self.path)):
                # Without its time, so that the same input gives the same bytes.
                member = zipfile.ZipInfo(self._root_in_zip + name)
                member.file_size, member.external_attr = about.st_size, 0o644 << 16
                with open(self.path / name, "rb") as file, archive.open(member, "w") as packed:
                    shutil.copyfileobj(file, packed)
        return self.path.with_suffix(".zip")

    def close(self) -> None:
        pass


def description_of(array: Array, zarr_format: int | None) -> dict[str, Any]:
    """The arguments of `zarr.create_array` that say what an array is, and not how it is stored."""
    options: dict[str, Any] = {
        "shape": array.shape,
        "dtype": "variable_length_bytes" if array.dtype == object else array.dtype,
        "zarr_format": zarr_format,
        "fill_value": array.fill,
        "attributes": array.attrs,
    }
    if zarr_format == 2:
        return options
    if array.dtype.kind == "V":  # zarr's own default fails for a record with a field of raw bytes
        options["fill_value"] = np.zeros((), array.dtype)[()]
    return options | {"dimension_names": array.dims or None}


def _has_plain_fill(array: zarr.Array) -> bool:
    return array.fill_value is not None and array.dtype.kind in "biufcSV"


def store_unit(array: zarr.Array, unit: Unit) -> Unit:
    if array.shards:
        write_chunks(array, unit.blobs)
        checksum = _checksum(array, unit)
    else:  # as zarr would, but without a trip to its event loop, which shows with small chunks
        path, blob = _unit_file(array, unit), unit.blobs[unit.index]
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
        unfinished.write_bytes(blob)
        unfinished.replace(path)
        checksum = xxhash.xxh3_64_intdigest(blob)
    return Unit(unit.index, unit.digest, unit.raw_bytes, unit.stored_bytes, receipt=checksum)


def _unit_file(array: zarr.Array, unit: Unit) -> Path:
    return Path(array.store.root, array.metadata.encode_chunk_key(unit.index))  # type: ignore[attr-defined]


def _checksum(array: zarr.Array, unit: Unit) -> int:
    return int(places.checksum_of(str(_unit_file(array, unit))), 16)
