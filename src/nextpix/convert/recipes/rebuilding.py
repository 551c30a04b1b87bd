"""Following a recipe: a file's bytes, from its other bytes and the store's arrays."""

from __future__ import annotations

import bisect
import contextlib
import functools
import hashlib
import math
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from nextpix import grid
from nextpix.convert.content.arrangement import Wholes
from nextpix.convert.content.nodes import Array, Source, show
from nextpix.convert.content.stored_json import checked
from nextpix.convert.content.view import bytes_as_array
from nextpix.convert.formats.netcdf.from_zarr import as_packed
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.packing import PACKINGS, has_sound_settings
from nextpix.convert.recipes.recipe import FileRecipe, Recipe
from nextpix.convert.recipes.samples import SampleCache
from nextpix.convert.recipes.spans import PIECE_BYTES, Extent, Field, Packed
from nextpix.convert.recipes.steps import Blocks, StepReader, damaged
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.grid import Region

OTHER_FILE = "does not give the file that was converted"
_FIELD_TYPES = {f"{order}u{size}" for order in "<>" for size in (2, 4, 8)}


class Rebuilder(contextlib.ExitStack):
    """For the files of one store. Taken in the recipe's order, those that share chunks decode them once."""

    def __init__(
        self, recipe: Recipe, store: Source, resources: Resources, watch: Watch, scratch: Path | None = None
    ) -> None:
        super().__init__()
        self._array, self._watch = functools.cache(functools.partial(_array, store, Wholes(store))), watch
        self._blocks = Blocks(self.enter_context(recipe.steps.open()))
        self._cache = self.enter_context(SampleCache(resources, scratch))

    def rebuild(
        self, file: FileRecipe, output: IO[bytes] | None = None, new_hash: Callable[[], Any] = hashlib.sha256
    ) -> str:
        """Returns the hash to compare with `file.rebuilt_sha256`. Without `output`, nothing is packed."""
        arrays = {name: self._array(path) for name, path in file.arrays.items()}
        if file.unpacked_size > file.other_size + sum(array.nbytes for array in arrays.values()):
            raise damaged(f"a size of {file.unpacked_size} bytes is absurd")
        steps = StepReader(self._blocks.between(file.start, file.start + file.length, file.skip))
        rebuilding = _Rebuilding(file, steps, arrays, self._cache, self._watch, output, new_hash())
        for part in rebuilding.parts(is_inner=False):
            if output is not None:
                output.write(part)
        rebuilding.patch()
        if file.other_sha256 not in ("", rebuilding.other.hexdigest()):
            raise damaged("its other bytes do not match their hash")
        return rebuilding.unpacked.hexdigest()


def _array(store: Source, wholes: Wholes, path: str) -> Array:
    if isinstance(node := store.nodes.get(path), Array):
        return as_packed(store, wholes.as_it_was(node))
    if path in store.side_files:
        return bytes_as_array(path, store.side_files[path])
    raise CorruptDataError(f"its recipe needs the array {show(path)}, which has been lost")


class _Rebuilding:
    def __init__(
        self,
        file: FileRecipe,
        steps: StepReader,
        arrays: dict[str, Array],
        cache: SampleCache,
        watch: Watch,
        output: IO[bytes] | None,
        unpacked: Any,
    ) -> None:
        self._file, self._steps, self._arrays = file, steps, arrays
        self._cache, self._watch, self._output = cache, watch, output
        self.other, self.unpacked = hashlib.sha256(), unpacked
        self._size = 0
        self._end = file.size  # where a part goes that no longer fits
        self._patches: list[tuple[Field, int | None]] = []
        self._shifts = [(0, 0)]  # from each position in the original on, how far the bytes have moved

    def parts(self, is_inner: bool) -> Iterator[bytes]:
        """The bytes up to the next end."""
        while (step := self._steps.step()) != ["end"]:
            match step:
                case ["bytes", int(count)] if 0 < count <= PIECE_BYTES:
                    yield self._passed(self._other(count))
                case ["samples", content]:
                    yield from map(self._passed, self._samples(checked(Extent, content)))
                case ["packed", content] if not is_inner:
                    self._packed(checked(Packed, content))
                case _:
                    raise damaged(f"it has the step {step!r:.100}")

    def _other(self, count: int) -> bytes:
        content = b"".join(self._steps.parts(count))
        if len(content) < count:
            raise damaged("it ends too soon")
        self.other.update(content)
        return content

    def _passed(self, content: bytes) -> bytes:
        self._size += len(content)
        if self._size > self._file.unpacked_size:
            raise damaged("it gives more bytes than the file had")
        self.unpacked.update(content)
        return content

    def _samples(self, extent: Extent) -> Iterator[bytes]:
        for lane in extent.lanes:
            array = self._arrays.get(lane.array)
            is_sound = array is not None and _fits(lane, array) and _takes_turns(lane, extent)
            if not is_sound:
                raise damaged(f"an extent does not fit the array {show(lane.array)}")
        if extent.size > self._file.unpacked_size:
            raise damaged(f"an extent does not fit the array {show(extent.array)}")
        paddings = np.cumsum([lane.padding for lane in extent.lanes]).tolist()
        for region in extent.pieces():
            columns = [self._rows(extent, region)]
            columns += [
                self._rows(lane, (region[0], *grid.whole(lane.lengths[1:]))) for lane in extent.beside
            ]
            if paddings[-1]:
                other = np.frombuffer(self._other(len(columns[0]) * paddings[-1]), np.uint8)
                gaps = np.hsplit(other.reshape(-1, paddings[-1]), paddings[:-1])
                columns = [part for pair in zip(columns, gaps, strict=True) for part in pair]
            yield (np.hstack(columns) if len(columns) > 1 else columns[0]).tobytes()

    def _rows(self, extent: Extent, region: Region) -> np.ndarray:
        values = self._cache.read(self._arrays[extent.array], region, extent.axes)
        self._watch.advance(values.nbytes)
        return extent.rows_of(values)

    def _packed(self, packed: Packed) -> None:
        if packed.method not in PACKINGS:
            raise NextpixError(f"its recipe packs by {packed.method!r:.40}; upgrade nextpix")
        places = (
            packed.offset,
            packed.size,
            packed.offset + packed.size,
            *(field.at for field in packed.fields),
        )
        is_sound = all(field.type in _FIELD_TYPES for field in packed.fields)
        if not is_sound or not all(0 <= place <= self._file.size for place in places):
            raise damaged("a compressed part lies outside the file")
        if not has_sound_settings(packed, self._file.unpacked_size):
            raise damaged(f"a compressed part has the settings {packed.settings!r:.100}")
        crc, tail, output = 0, b"", self._output

        def content() -> Iterator[bytes]:
            nonlocal crc
            for part in self.parts(is_inner=True):
                crc = zlib.crc32(part, crc)
                yield part

        if output is None:
            for _ in self.parts(is_inner=True):
                pass
            return

        def write(part: bytes) -> int:
            nonlocal tail
            tail = (tail + part[-4:])[-4:]
            return output.write(part)

        parts, offset = _packed_anew(content(), packed), output.tell()
        if offset != self._moved(packed.offset):
            raise damaged("a compressed part is not where it says")
        if self._file.shifts:
            size = sum(map(write, parts))
            self._shifts.append((packed.offset + packed.size, offset + size - packed.offset - packed.size))
        else:
            size = len(whole := b"".join(parts))
            if size > packed.size:
                offset = output.seek(self._end + self._end % 2)
                self._end = offset + size
            write(whole)
            output.seek(packed.offset + packed.size)  # what it leaves of its old place reads as zeros
        if self._file.shifts or (offset, size) != (packed.offset, packed.size):
            values = {"offset": offset, "size": size, "crc": crc, "tail": int.from_bytes(tail, "little")}
            self._patches += [(field, values.get(field.holds)) for field in packed.fields]

    def _moved(self, position: int) -> int:
        return position + self._shifts[bisect.bisect(self._shifts, (position, math.inf)) - 1][1]

    def patch(self) -> None:
        if (output := self._output) is None:
            return
        output.truncate(self._moved(self._end))
        for field, value in self._patches:
            at = self._moved(field.at)
            value = self._moved(field.read(output, at)) if value is None else value
            if not 0 <= value <= np.iinfo(field.type).max:
                raise NextpixError("packed anew, it outgrows its own format; restore it with --to zarr")
            output.seek(at)
            output.write(np.array(value, field.type).tobytes())


def _packed_anew(content: Iterator[bytes], packed: Packed) -> Iterator[bytes]:
    try:
        yield from PACKINGS[packed.method].pack(content, packed)
    except NextpixError:  # which may be a ValueError too
        raise
    except (EOFError, ValueError) as error:
        raise damaged(f"a compressed part does not fit its settings: {error}") from error


def _takes_turns(lane: Extent, first: Extent) -> bool:
    is_plain = not (lane.order or lane.flipped or any(lane.corner)) and (lane is first or not lane.beside)
    return not first.beside or (is_plain and lane.lengths[:1] == (lane.rows,) == (first.rows,))


def _fits(extent: Extent, array: Array) -> bool:
    axes = list(range(len(array.shape)))
    if not len(extent.corner) == len(extent.lengths) == len(axes) or sorted(extent.axes) != axes:
        return False
    ends = zip(extent.corner, extent.lengths, array.shape, strict=True)
    rows = {math.prod(extent.lengths[axis] for axis in extent.axes[first:]) for first in (*axes, len(axes))}
    return (
        all(start >= 0 and length > 0 and start + length <= end for start, length, end in ends)
        and (array.dtype.kind in "biufc" or array.dtype == "S1")
        and extent.dtype in {order + array.dtype.str[1:] for order in "<>|"}
        and sorted(extent.flipped) == sorted({*extent.flipped} & {*axes})
        and (extent.row or 1) in rows
        and extent.padding >= 0
        and (not extent.is_biased or array.dtype.kind in "iu")
        and (not extent.bits or (0 < extent.bits <= 32 and array.dtype.kind in "bu"))
    )
