"""What a recipe is to a TIFF, a skeleton is to HDF5 or zarr that has changed its format.

It is the source in its own format, with its large arrays of numbers left unwritten. Filled with the store's
numbers, it has the source's content again, whatever the store's format had no place for.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextpix import grid
from nextpix.convert import lossy
from nextpix.convert.content import digest
from nextpix.convert.content.arrangement import Wholes
from nextpix.convert.content.nodes import Array, Note, SideFile, Source, is_long_double, show
from nextpix.convert.content.record import Record
from nextpix.convert.content.stored_json import checked
from nextpix.convert.content.view import View, derived
from nextpix.convert.formats import open_source
from nextpix.convert.formats.netcdf import packing
from nextpix.convert.recipes.steps import Blocks, damaged
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.grid import Region
from nextpix.stores.loss import loss_attributes

SKELETON = "skeleton"  # its key in the record's origin, and among the attachments
SKELETON_LEFT_OUT = Note("", "its arrays no longer fit the types and links of its original file")
_VERSION = 1


@dataclass(frozen=True)
class _Described:
    version: int
    held: dict[str, str]


@dataclass(frozen=True)
class Skeleton:
    held: dict[str, str]  # from the paths of its unwritten arrays to those in the store
    content: SideFile  # in blocks, as a recipe's steps are

    @classmethod
    def of(cls, record: Record | None) -> Skeleton | None:
        if record is None or SKELETON not in record.origin:
            return None
        described = checked(_Described, record.origin[SKELETON])
        if described.version != _VERSION:
            raise NextpixError(f"its skeleton has version {described.version}; upgrade nextpix")
        if SKELETON not in record.attachments:
            raise damaged("its skeleton has been lost")
        return cls(described.held, record.attachments[SKELETON])

    def put_in(self, record: Record) -> None:
        record.origin[SKELETON] = dataclasses.asdict(_Described(_VERSION, self.held))
        record.attachments[SKELETON] = self.content

    def moved(self, view: View) -> Skeleton:
        """For a store that is converted again."""
        new = view.new_paths()
        return Skeleton({name: new.get(path, path) for name, path in self.held.items()}, self.content)

    def filled(self, store: Source) -> Source:
        """The original, which stays open as long as `store` does."""
        original, arrays = self.beside(store)
        for hollow, stored in arrays:
            if (array := _filled(hollow, stored)) is None:
                raise _misfit(stored.path)
            original.nodes[hollow.path] = array
        return original

    def beside(self, store: Source) -> tuple[Source, list[tuple[Array, Array]]]:
        """It is opened, and each unwritten array is paired with its numbers. None of those is read."""
        folder = store.enter_context(tempfile.TemporaryDirectory())
        with self.content.open() as packed, open(path := os.path.join(folder, "skeleton"), "wb") as file:
            blocks, free = Blocks(packed), shutil.disk_usage(folder).free
            if (size := blocks.unpacked_size(self.content.size)) > free:
                raise NextpixError(f"its skeleton needs {size} bytes, and the disk of TMPDIR has {free}")
            file.writelines(blocks.between(0, self.content.size))
        original, wholes, arrays = store.enter_context(open_source(path)), Wholes(store), []
        for name, stored_path in self.held.items():
            hollow, stored = original.nodes.get(name), store.nodes.get(stored_path)
            if not (isinstance(hollow, Array) and isinstance(stored, Array)):
                raise _misfit(stored_path)
            if not can_fill(hollow, stored := wholes.as_it_was(stored, hollow)):
                raise _misfit(stored_path)
            arrays.append((hollow, stored))
        return original, arrays


def _misfit(path: str) -> CorruptDataError:
    return CorruptDataError(f"the array {show(path)} does not fit its skeleton")


def can_fill(hollow: Array, stored: Array) -> bool:
    """netCDF's short variables are longer in zarr, and its packed ones may be unpacked."""
    if len(hollow.shape) != len(stored.shape) or any(map(operator.gt, hollow.shape, stored.shape)):
        return False
    fields = [hollow.dtype[name] for name in hollow.dtype.names or ()] or [hollow.dtype]
    are_numbers = all(one.kind in "biufc" and not is_long_double(one) for one in fields)
    return are_numbers and (np.can_cast(stored.dtype, hollow.dtype, "equiv") or _is_unpacked(hollow, stored))


def _is_unpacked(hollow: Array, stored: Array) -> bool:
    return hollow.dtype.kind in "iu" and stored.dtype.kind == "f" and packing.is_in_float32(hollow)


def _filled(hollow: Array, stored: Array) -> Array | None:
    numbers = packing.repacked(stored, hollow.dtype, hollow.attrs) if _is_unpacked(hollow, stored) else stored
    if numbers is None:
        return None
    fills = (one.blank.astype(hollow.dtype) for one in (hollow, numbers))
    written, cells = numbers.list_chunks() if digest.same_values(*fills) else None, None
    if written is not None:
        counts = grid.counts(hollow.shape, numbers.written_grain)
        cells = {at for at in written if all(map(operator.lt, at, counts))}
        cells = cells if len(cells) < math.prod(counts) else None
    return derived(
        dataclasses.replace(hollow, reader=numbers.read, measure=numbers.measure),
        functools.partial(_in_type, hollow.dtype),
        attrs=hollow.attrs | loss_attributes(lossy.history(stored)),
        chunks=numbers.chunks,
        shards=numbers.shards,
        list_chunks=lambda: cells,
        portable=False,
    )


def _in_type(dtype: np.dtype, read: Callable[[Region], np.ndarray], region: Region) -> np.ndarray:
    return read(region).astype(dtype, copy=False)
