"""Making a recipe, by subtracting the samples from a file. Whatever is left is kept."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import xxhash

from nextpix import grid
from nextpix.convert import places
from nextpix.convert.content.nodes import reading
from nextpix.convert.content.stored_json import without_defaults
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.packing import PACKINGS
from nextpix.convert.recipes.recipe import FileRecipe
from nextpix.convert.recipes.spans import PIECE_BYTES, Extent, MisplacedError, Packed, Placement
from nextpix.convert.recipes.steps import Feed, StepWriter
from nextpix.errors import CorruptDataError

# For the proof that follows at once. A second SHA-256 would take half as long as decoding at level fast.
QUICK_HASH = xxhash.xxh3_128


def subtract(location: str, placement: Placement, steps: StepWriter, watch: Watch) -> tuple[FileRecipe, str]:
    """Appends to `steps`. The recipe still names the arrays as the file does, and has no `length` yet.

    With it comes the `QUICK_HASH` of the very bytes that went into its `rebuilt_sha256`.
    """
    start, skip = steps.place
    whole, quick = hashlib.sha256(), QUICK_HASH()

    def parts(file: IO[bytes]) -> Iterator[bytes]:
        while part := file.read(PIECE_BYTES):
            whole.update(part)
            quick.update(part)
            watch.advance()
            yield part

    with places.open_binary(location) as file, places.open_binary(location) as again:
        subtraction, feed = _Subtraction(steps, again, placement.is_compressed), Feed(parts(file))
        try:
            subtraction.walk(feed, placement.spans())
        except (CorruptDataError, EOFError) as error:
            raise MisplacedError(str(error)) from error
    recipe = FileRecipe(
        name="",
        status=None,
        size=feed.position,
        sha256=whole.hexdigest(),
        is_exact=not placement.is_compressed,
        shifts=placement.shifts,
        arrays={path: path for path in subtraction.arrays},
        other_size=subtraction.other_size,
        other_sha256=subtraction.other.hexdigest(),
        unpacked_size=subtraction.unpacked_size,
        rebuilt_sha256=(subtraction.unpacked or whole).hexdigest(),
        start=start,
        skip=skip,
    )
    if not recipe.has_a_plausible_size:
        raise MisplacedError("its compressed parts are far larger than what they hold")
    return recipe, (subtraction.quick if placement.is_compressed else quick).hexdigest()


class _Subtraction:
    def __init__(self, steps: StepWriter, file: IO[bytes], is_compressed: bool) -> None:
        self.steps, self._file = steps, file
        self.arrays: dict[str, None] = {}
        self.other, self.unpacked = hashlib.sha256(), hashlib.sha256() if is_compressed else None
        self.quick = QUICK_HASH()
        self.other_size = self.unpacked_size = 0

    def walk(self, feed: Feed, spans: Iterable[Extent | Packed]) -> None:
        for span in spans:
            if span.offset < feed.position:
                raise MisplacedError("some of its samples overlap")
            self._keep(feed.parts(span.offset - feed.position))
            self._samples(feed, span) if isinstance(span, Extent) else self._packed(feed, span)
            if feed.position != span.offset + span.size:
                raise MisplacedError("it ends before its samples do")
        self._keep(feed.parts())
        self.steps.step("end")

    def _keep(self, parts: Iterable[bytes]) -> None:
        for part in parts:
            self.steps.step("bytes", len(part))
            self._other(part)
            self._pass(part)

    def _other(self, content: bytes) -> None:
        self.steps.raw(content)
        self.other.update(content)
        self.other_size += len(content)

    def _pass(self, content: bytes) -> None:
        self.unpacked_size += len(content)
        if self.unpacked:
            self.unpacked.update(content)
            self.quick.update(content)

    def _samples(self, feed: Feed, extent: Extent) -> None:
        self.arrays |= dict.fromkeys(lane.array for lane in extent.lanes)
        self.steps.step("samples", without_defaults(extent))
        if not any(lane.padding for lane in extent.lanes):
            for part in feed.parts(extent.size):
                self._pass(part)
            return
        for region in extent.pieces():
            content = feed.take(math.prod(grid.extent(region)) // (extent.row or 1) * extent.stride)
            self._pass(content)
            rows = np.frombuffer(content, np.uint8).reshape(-1, extent.stride)
            widths = [width for lane in extent.lanes for width in (lane.row_bytes, lane.padding)]
            self._other(np.hstack(np.hsplit(rows, np.cumsum(widths))[1::2]).tobytes())

    def _packed(self, feed: Feed, packed: Packed) -> None:
        self.steps.step("packed", without_defaults(dataclasses.replace(packed, extents=())))

        crc = 0

        def unpacked() -> Iterator[bytes]:
            nonlocal crc
            with reading("its compressed samples"):
                for part in PACKINGS[packed.method].unpack(feed.parts(packed.size), packed):
                    crc = zlib.crc32(part, crc)
                    yield part

        self.walk(Feed(unpacked()), packed.extents)
        for field in packed.fields:
            value = field.read(self._file, field.at)
            if value != {"offset": packed.offset, "size": packed.size, "crc": crc}.get(field.holds, value):
                raise MisplacedError(f"its tables give another {field.holds} for some of its samples")
