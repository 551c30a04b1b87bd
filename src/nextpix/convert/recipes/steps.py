"""The stored form of a recipe's steps: JSON and raw bytes, in blocks of Zstandard."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any

from nextpix.convert.recipes.spans import PIECE_BYTES
from nextpix.errors import CorruptDataError

_LEVEL, _THOROUGH_LEVEL = 9, 19
_SMALL_BLOCK, _SMALL_FRAME = 1 << 20, 1 << 15  # where the thorough level takes only hundredths of a second
_LONGEST_STEP = 1 << 26
_HEAD = struct.Struct("<II")  # a block's length, and its frame's


def damaged(how: str) -> CorruptDataError:
    return CorruptDataError(f"its recipe is damaged: {how}")


class Feed:
    """Bytes in the amounts that are asked for, from parts of any size."""

    def __init__(self, parts: Iterable[bytes | memoryview]) -> None:
        self._parts, self._part = iter(parts), memoryview(b"")
        self.position = 0

    def parts(self, count: float = float("inf")) -> Iterator[bytes]:
        """Up to `count` bytes."""
        while count:
            while not self._part:
                if (part := next(self._parts, None)) is None:
                    return
                self._part = memoryview(part)
            taken = int(min(count, len(self._part), PIECE_BYTES))
            part, self._part = bytes(self._part[:taken]), self._part[taken:]
            self.position, count = self.position + taken, count - taken
            yield part

    def take(self, count: int) -> bytes:
        content = b"".join(self.parts(count))
        if len(content) < count:
            raise EOFError("it ends too soon")
        return content


class StepWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._waiting = file, bytearray()

    @property
    def place(self) -> tuple[int, int]:
        """Where the next step will lie: its block's offset, and its own in that block."""
        return self._file.tell(), len(self._waiting)

    def step(self, *content: Any) -> None:
        text = json.dumps(content, separators=(",", ":")).encode()
        self.raw(len(text).to_bytes(4, "little") + text)

    def raw(self, content: bytes) -> None:
        self._waiting += content
        while len(self._waiting) >= PIECE_BYTES:
            self.flush()

    def flush(self) -> None:
        from numcodecs import zstd

        block = bytes(self._waiting[:PIECE_BYTES])
        del self._waiting[:PIECE_BYTES]
        if block:
            frame = zstd.compress(block, _LEVEL)
            if len(block) <= _SMALL_BLOCK and len(frame) <= _SMALL_FRAME:
                frame = min(frame, zstd.compress(block, _THOROUGH_LEVEL), key=len)
            self._file.write(_HEAD.pack(len(block), len(frame)) + frame)


class StepReader(Feed):
    def step(self) -> list[Any]:
        try:
            length = int.from_bytes(self.take(4), "little")
            if length > _LONGEST_STEP:
                raise damaged("a step is too long")
            return json.loads(self.take(length))
        except (EOFError, RecursionError, ValueError) as error:
            raise damaged(str(error)) from error


class Blocks:
    """It keeps the block that was read last, since many small files share one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._last = file, (-1, 0, b"")

    def between(self, start: int, end: int, skip: int = 0) -> Iterator[memoryview]:
        while start < end:
            if self._last[0] != start:
                self._last = self._read(start)
            _, start, content = self._last
            yield memoryview(content)[skip:]
            skip = 0

    def unpacked_size(self, end: int) -> int:
        """Of all blocks, by their heads alone."""
        start = total = 0
        while start < end:
            size, stored = self._head(start)
            start, total = start + _HEAD.size + stored, total + size
        return total

    def _head(self, start: int) -> tuple[int, int]:
        self._file.seek(start)
        size, stored = _HEAD.unpack(self._file.read(_HEAD.size).ljust(_HEAD.size, b"\0"))
        if size > PIECE_BYTES or not 0 < stored <= 2 * PIECE_BYTES:
            raise damaged("a block is too large, or is empty")
        return size, stored

    def _read(self, start: int) -> tuple[int, int, bytes]:
        from numcodecs import zstd

        size, stored = self._head(start)
        try:
            content = bytes(zstd.decompress(self._file.read(stored), bytearray(size)))
        except (RuntimeError, ValueError) as error:
            raise damaged(str(error)) from error
        return start, start + _HEAD.size + stored, content
