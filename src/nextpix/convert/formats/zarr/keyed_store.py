"""A store for zarr to read, whose keys are any files: objects, members of a zip file, or a mix."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from nextpix.convert.objects.requests import AT_ONCE


class KeyedStore(Store):
    supports_writes = supports_deletes = supports_listing = False
    supports_partial_writes: Any = False

    def __init__(
        self, read: Callable[[str], bytes | None], open: Callable[[str], IO[bytes]], absence: type[Exception]
    ) -> None:
        """Both functions raise `absence` for a key that is not there, and for nothing else."""
        super().__init__(read_only=True)
        self.read_key, self._open_key, self._absence = read, open, absence
        self._threads, self._context = ThreadPoolExecutor(AT_ONCE, "nextpix"), contextvars.copy_context()
        self._coming: dict[str, Future[bytes | None]] = {}

    def __eq__(self, other: object) -> bool:
        return self is other

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def expecting(self, keys: Iterable[str]) -> Iterator[None]:
        """zarr itself asks for only a few chunks at a time."""
        coming = {key: self._start(key, None) for key in keys}
        self._coming.update(coming)
        try:
            yield
        finally:
            for key in coming:
                self._coming.pop(key, None)

    def _start(self, key: str, part: ByteRequest | None) -> Future[bytes | None]:
        return self._threads.submit(self._context.copy().run, self._fetch, key, part)

    def _fetch(self, key: str, part: ByteRequest | None) -> bytes | None:
        try:
            if part is None:
                return self.read_key(key)
            file = self._open_key(key)
        except self._absence:
            return None
        with file:
            if isinstance(part, RangeByteRequest):
                return file.read(part.end - file.seek(part.start))
            is_offset = isinstance(part, OffsetByteRequest)
            file.seek(part.offset if is_offset else max(file.seek(0, os.SEEK_END) - part.suffix, 0))  # type: ignore[union-attr]
            return file.read()

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        coming = self._coming.pop(key, None) if byte_range is None else None
        content = await asyncio.wrap_future(coming or self._start(key, byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    def _refuse(self, *_: Any) -> AsyncIterator[str]:
        raise NotImplementedError("this store only reads keys that are named")

    exists = set = set_partial_values = delete = list = list_prefix = list_dir = _refuse  # type: ignore[assignment]
