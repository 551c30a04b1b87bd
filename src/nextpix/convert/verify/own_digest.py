"""Checking a store against its own record while it is being read for some other purpose."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from nextpix import grid
from nextpix.convert.content import blocks, digest, record
from nextpix.convert.content.nodes import Array, Node, Note, Source, show
from nextpix.convert.content.origin import Origin
from nextpix.convert.content.record import Record
from nextpix.convert.formats.format import Format
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.recipes.skeleton import Skeleton
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.grid import Index, Region

OTHER_VALUES = "does not match its digest: a chunk is missing, or values have changed"
_MOST_NAMED = 3


class AlteredStoreError(NextpixError):
    """A nextpix store is not as it was converted. Copying it would hide that."""

    @classmethod
    def of(cls, location: str, differences: list[Note]) -> AlteredStoreError:
        named = [f"{show(note.path)} {note.text}" for note in differences[:_MOST_NAMED]]
        more = f"; and {len(differences) - len(named)} more" * (len(differences) > len(named))
        return cls(
            f"{location} was edited or damaged after its conversion: {'; '.join(named)}{more}. "
            "--as-is writes what is there"
        )


def changed_objects(store: Source, stored: Record) -> list[Note]:
    """All that is lost or changed, but for the values of arrays."""
    files = dict(digest.file_entries(store))
    return [
        *store.faults,
        *(Note(path, "has been lost") for path in stored.objects if path not in store.nodes),
        *record.attachment_faults(store),
        *(
            Note(name, "has been lost or changed")
            for name in stored.files
            if files.get(name) != stored.files[name]
        ),
        *(
            Note(path, "has other metadata than when it was converted" + _innocent_cause(node))
            for path, node in store.nodes.items()
            if path in stored.objects and stored.objects[path].partition(":")[0] != digest.entry(node)
        ),
    ]


def _innocent_cause(node: Node) -> str:
    kinds = [node.traits.get("type"), *node.traits.get("attribute types", {}).values()]
    if any(kind is not None and kind.has_long_doubles for kind in kinds):
        return ", or only has long doubles, which can be checked only on the kind of system that converted it"
    return ""


def unlike_the_list(stored: Record | None, listed_checksum: str) -> list[Note]:
    is_other = listed_checksum and (stored is None or stored.checksum != listed_checksum)
    return [Note("", "is not the store that its archive's list has under this name")] if is_other else []


def added_objects(store: Source, stored: Record) -> list[Note]:
    return [
        Note(path, "was added after the conversion") for path in store.nodes if path not in stored.objects
    ]


class ValueTap:
    """Hashes each cell of an array when anyone first reads it whole, so that none is decoded twice."""

    def __init__(self, array: Array, entry: str) -> None:
        self._array, self._entry, self._read = array, entry, array.reader
        self._cell = digest.cell_of(entry, array)
        self._written = array.written(self._cell)
        self._seen: dict[Index, int] = defaultdict(int)  # a bit for each cell; see `_mark`
        self._total = 0
        array.reader = self._tapped

    def _tapped(self, region: Region) -> np.ndarray:
        values = self._read(region)
        for index in self._unseen(region):
            cell = grid.region_of(index, self._cell, self._array.shape)
            if grid.intersection(cell, region) == cell:
                key, bit = _mark(index)
                self._seen[key] |= bit
                inside = grid.cut(values, grid.within(cell, region))
                self._total += digest.cell_hash(index, inside, self._array.fill)
        return values

    def _unseen(self, region: Region) -> Iterator[Index]:
        for index in grid.overlapping(region, self._cell):
            key, bit = _mark(index)
            if (self._written is None or index in self._written) and not self._seen.get(key, 0) & bit:
                yield index

    def matches(self, resources: Resources, watch: Watch) -> bool:
        """Reads the cells that nobody has."""
        if 0 not in self._array.shape:
            for region in blocks.regions(self._array, self._cell, self._written, resources):
                if next(self._unseen(region), None) is not None:
                    self._array.read(region)
                    watch.advance()
        return digest.matches(self._entry, self._total)


def _mark(index: Index) -> tuple[Index, int]:
    """Up to 256 neighbours share a number: a set of a million indices would take over 100 MB."""
    key = (*(at >> 2 for at in index[:4]), *index[4:])
    return key, 1 << sum((at & 3) << 2 * axis for axis, at in enumerate(index[:4]))


class DigestCheck:
    """Make it before anything reads the store. With `as_is`, differences are collected instead of raised."""

    def __init__(self, store: Source, as_is: bool = False, listed_checksum: str = "") -> None:
        self._store, self._as_is = store, as_is
        self._taps: dict[str, ValueTap] = {}
        self.differences: list[Note] = []
        self._noted: set[Note] = set()
        self.record: Record | None = None
        self.origin: Origin | None = None
        self.recipe: Recipe | None = None
        self.skeleton: Skeleton | None = None
        try:
            self.record = record.read(store)
            self.origin, self.recipe = Origin.of(self.record), Recipe.of(self.record)
            self.skeleton = Skeleton.of(self.record)
        except CorruptDataError as error:
            self.note([Note("", str(error))])
        self.note(unlike_the_list(self.record, listed_checksum))
        if self.record is not None:
            self.note(changed_objects(store, self.record) + added_objects(store, self.record))
        for array in store.arrays if record.is_in(store) else ():
            if array.virtual:
                continue
            self._guard(array)
            entry = self.record.objects.get(array.path) if self.record else None
            if entry is not None and entry.partition(":")[0] == digest.entry(array):
                self._taps[array.path] = ValueTap(array, entry)

    def as_restored(self, format: Format, zarr_format: int | None) -> Source:
        """What is restored into this format: the store, or if it can be had, what that was made from."""
        is_wanted = self.origin and (self.origin.format, self.origin.zarr_format) == (
            format.name,
            zarr_format,
        )
        if self.skeleton is None or not is_wanted or self.differences:
            return self._store
        return self.skeleton.filled(self._store)

    def note(self, differences: list[Note]) -> None:
        self.differences += [note for note in dict.fromkeys(differences) if note not in self._noted]
        self._noted.update(differences)
        if differences and not self._as_is:
            raise AlteredStoreError.of(self._store.location, self.differences)

    def finish(self, resources: Resources, watch: Watch, paths: Container[str] | None = None) -> None:
        for path, tap in self._taps.items():
            if (paths is None or path in paths) and not tap.matches(resources, watch):
                self.note([Note(path, OTHER_VALUES)])

    def _guard(self, array: Array) -> None:
        """A chunk that cannot be decoded is a difference too, and as it is, it reads as fill."""
        undecodable = Note(array.path, "has chunks that cannot be read" + ", which become fill" * self._as_is)
        read = Array(array.path, shape=array.shape, dtype=array.dtype, reader=array.reader).read

        def guarded(region: Region) -> np.ndarray:
            try:
                return read(region)
            except CorruptDataError:
                self.note([undecodable])
            values = np.full(grid.extent(region), array.blank, array.dtype)
            cells = list(grid.overlapping(region, array.grain))
            for index in cells if len(cells) > 1 else ():
                part = grid.intersection(grid.region_of(index, array.grain, array.shape), region)
                values[grid.within(part, region)] = guarded(part)
            return values

        array.reader = guarded
        array.portable &= not self._as_is  # or its damaged bytes would be copied
