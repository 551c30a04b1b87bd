"""Making a skeleton: the source in its own format, less the numbers that its target holds."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from nextpix import grid
from nextpix.convert.content import digest
from nextpix.convert.content.arrangement import Wholes
from nextpix.convert.content.nodes import Array, SideFile, Source, show
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.proving import Proof
from nextpix.convert.recipes.skeleton import Skeleton, can_fill
from nextpix.convert.recipes.steps import StepWriter
from nextpix.convert.verify.compare import compare_values, metadata_differences
from nextpix.convert.write.workspace import Workspace
from nextpix.errors import CorruptDataError


def make(proof: Proof) -> Skeleton:
    source, format = proof.view.source, proof.view.source.format
    assert isinstance(format, StoreFormat)
    view, held = translate(source, format, source.zarr_format), {}
    wholes = Wholes(proof.written)
    for old, new in proof.view.new_paths().items():
        array, stored = view.nodes.get(old), proof.written.nodes.get(new)
        if not (isinstance(array, Array) and isinstance(stored, Array)):
            continue
        if _is_held(array, wholes.as_it_was(stored, array)):
            held[old], view.nodes[old] = new, _hollow(array)
    options = dataclasses.replace(Options.of(), resources=proof.resources, restoring=True)
    path = proof.folder / "skeleton"
    with Workspace(proof.folder / "skeleton.zip") as workspace:  # so that zarr too is one file
        built = _write(view, format, workspace, options, Watch(stop=proof.watch.stop))
        with open(path, "wb") as file:
            packing = StepWriter(file)
            for part in SideFile.at(built).parts():
                packing.raw(part)
            packing.flush()
        workspace.discard()
    return Skeleton(held, SideFile.at(path))


def _is_held(array: Array, stored: Array) -> bool:
    return not (array.tiny or array.virtual) and can_fill(array, stored)


def _hollow(array: Array) -> Array:
    return dataclasses.replace(
        array,
        reader=lambda region: np.full(grid.extent(region), array.blank, array.dtype),
        chunks=array.chunks or digest.usual_cell(array),  # since HDF5 may allocate a contiguous one
        shards=None,
        list_chunks=set,
        portable=False,
    )


def _write(view: View, format: StoreFormat, workspace: Workspace, options: Options, watch: Watch) -> Path:
    with contextlib.closing(format.open_target(workspace, view, options)) as target:
        for node in view.nodes.values():
            watch.advance()
            target.copy(node)
        target.finish()
        with open_source(target.path) as written:
            _check(view, written, options, watch)
        return target.seal(None)


def _check(view: View, written: Source, options: Options, watch: Watch) -> None:
    for note in metadata_differences(view, written):
        raise CorruptDataError(f"its skeleton failed its check: {show(note.path)} {note.text}")
    for array in view.arrays:
        other = written.nodes[array.path]
        assert isinstance(other, Array)
        if array.virtual or array.list_chunks() == set():
            continue
        if not compare_values(array, other, digest.usual_cell(other), options.resources, watch).identical:
            raise CorruptDataError(f"its skeleton failed its check: {show(array.path)} has other values")
