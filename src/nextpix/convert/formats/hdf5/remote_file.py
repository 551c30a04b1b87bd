"""A remote file for h5py to read.

h5py holds its lock while a read waits for the network's thread. If that thread then collects garbage that has
an h5py object in it, it waits for the lock in turn. So while such a file is open, Python does not
collect by itself, and a thread for which nothing waits does it.
"""

import gc
import io
import itertools
import threading
from typing import Any

from nextpix.convert import places

_MOST_UNCOLLECTED = 5000  # objects
_FULL_EVERY = 200  # collections
_SECONDS_BETWEEN_LOOKS = 0.05

_lock = threading.Lock()
_holders: list[bool] = []  # for each open file, whether collecting was on before the first
_collections = itertools.count(1)


def _collect_until(is_closed: threading.Event) -> None:
    while not is_closed.wait(_SECONDS_BETWEEN_LOOKS):
        if gc.get_count()[0] > _MOST_UNCOLLECTED:
            gc.collect(1 if next(_collections) % _FULL_EVERY else 2)


class RemoteFile(io.RawIOBase):
    def __init__(self, location: str) -> None:
        self._is_holding, self._is_closed = False, threading.Event()
        self._file: Any = places.open_binary(location)
        with _lock:
            _holders.append(_holders[0] if _holders else gc.isenabled())
            self._is_holding = True
            gc.disable()
        threading.Thread(target=_collect_until, args=(self._is_closed,), daemon=True).start()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def close(self) -> None:
        if self._is_holding:
            self._is_holding = False
            self._is_closed.set()
            self._file.close()
            with _lock:
                if _holders.pop() and not _holders:
                    gc.enable()
        super().close()
