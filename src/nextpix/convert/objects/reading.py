"""Reading objects in blocks, many at once. Each block must have the ETag that the listing gave."""

from __future__ import annotations

import bisect
import errno
import io
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future
from typing import IO, Any

from nextpix.convert.content.nodes import SizedFile
from nextpix.convert.objects import listing, requests, session
from nextpix.convert.objects.listing import StoredObject
from nextpix.convert.objects.session import StoreError

_BLOCK_BYTES = 1 << 20
_KEPT_BYTES = 48 << 20
_LEAST_BLOCK_BYTES = 1 << 12  # what keeping one costs
_SMALL_BYTES, _MOST_FORESEEN = 1 << 15, 1000
_MOST_AHEAD = 16  # blocks of an object, or objects of a folder


class _BlockCache:
    """The latest blocks that were asked for. A file is opened many times, for its format and its hashes."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[StoredObject, int], Future[dict[str, Any]]] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()
        self._folder: listing.Folder = {}
        self._names: list[str] = []
        self._last = -2

    def ask(self, entry: StoredObject, number: int) -> Future[dict[str, Any]]:
        with self._lock:
            block = self._kept.get((entry, number))
            if block is None or (block.done() and block.exception()):
                self._bytes += _cost(entry) * (block is None)
                start = number * _BLOCK_BYTES
                block = self._kept[entry, number] = _start(entry, start, start + _BLOCK_BYTES)
            self._kept.move_to_end((entry, number))
            while self._bytes > _KEPT_BYTES:
                self._bytes -= _cost(self._kept.popitem(last=False)[0][0])
            return block

    def follow(self, url: str) -> None:
        """Whoever opens two neighbours in a row, as for a series, will want the next ones."""
        parent, _, name = url.rpartition("/")
        if (folder := listing.listed_folder(parent)) is not self._folder:
            self._folder, self._names, self._last = folder, sorted(folder), -2
        names, last = self._names, self._last
        self._last = at = bisect.bisect_left(names, name)
        following = (
            [folder.get(name) for name in names[at + 1 : at + 1 + _MOST_AHEAD]] if at == last + 1 else []
        )
        for entry in following:
            if isinstance(entry, StoredObject) and entry.size and not entry.is_odd:
                self.ask(entry, 0)


_by_process: dict[int, _BlockCache] = {}  # a fork would wait for ever for what its parent has asked for


def _blocks() -> _BlockCache:
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _BlockCache())


def _cost(entry: StoredObject) -> int:
    return max(min(entry.size, _BLOCK_BYTES), _LEAST_BLOCK_BYTES)


def _start(entry: StoredObject, start: int, end: int) -> Future[dict[str, Any]]:
    part = {"Range": f"bytes={start}-{min(end, entry.size) - 1}"} if start or end < entry.size else {}
    return requests.start("get_object", entry.url, IfMatch=entry.tag, **part)


def _content(entry: StoredObject, answer: dict[str, Any], size: int) -> bytes:
    if len(answer["Body"]) != size or answer.get("ETag", entry.tag).strip('"') != entry.tag.strip('"'):
        raise StoreError(f"cannot read {entry.url}: it is not the object that was listed")
    return answer["Body"]


def read(entry: StoredObject) -> bytes:
    """All of it in one request, for a chunk that is needed once."""
    return _content(entry, _start(entry, 0, entry.size).result(), entry.size) if entry.size else b""


def read_if_there(url: str) -> tuple[bytes, str] | None:
    """With its ETag. Only the store's own word that there is no such key counts as absence."""
    try:
        answer = requests.call("get_object", url)
    except StoreError as error:
        if error.code != "NoSuchKey":
            raise
        return None
    return answer["Body"], answer["ETag"]


def foresee(entries: Iterable[StoredObject]) -> None:
    """Small objects that will soon be opened, such as the documents of a store."""
    for entry in itertools.islice((one for one in entries if 0 < one.size < _SMALL_BYTES), _MOST_FORESEEN):
        _blocks().ask(entry, 0)


def open_url(url: str) -> IO[bytes]:
    entry = listing.find(url)
    if not isinstance(entry, StoredObject) or entry.is_odd:
        raise FileNotFoundError(errno.ENOENT, "no such object", url)
    _blocks().follow(url)
    return open_entry(entry)


def open_entry(entry: StoredObject) -> IO[bytes]:
    return io.BufferedReader(_ObjectFile(entry))


class _ObjectFile(SizedFile):
    def __init__(self, entry: StoredObject) -> None:
        super().__init__(entry.size)
        self.name, self._entry = entry.url, entry
        self._last, self._ahead = -2, 0

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BLOCK_BYTES), b""))

    def readinto(self, buffer: Any) -> int:
        """Up to the end of a block. While the reads go on in order, ever more blocks are asked for."""
        entry, (number, skip) = self._entry, divmod(self._at, _BLOCK_BYTES)
        if self._at >= entry.size:
            return 0
        session.current().check()
        block = _blocks().ask(entry, number)
        if number != self._last:
            self._ahead = 4 * self._ahead + 1 if number == self._last + 1 else 0
            self._ahead = min(max(self._ahead, len(buffer) // _BLOCK_BYTES), _MOST_AHEAD)
            for later in range(number + 1, min(number + self._ahead, (entry.size - 1) // _BLOCK_BYTES) + 1):
                _blocks().ask(entry, later)
        content = _content(entry, block.result(), min(entry.size - number * _BLOCK_BYTES, _BLOCK_BYTES))
        part = memoryview(content)[skip : skip + len(buffer)]
        buffer[: len(part)] = part
        self._last, self._at = number, self._at + len(part)
        return len(part)
