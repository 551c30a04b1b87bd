"""The process that codes chunks for the native plugin. plugins/hdf5/worker.h is the other end."""

import contextlib
import enum
import mmap
import os
import socket
import struct
import sys
from typing import Any

import numpy as np

from nextpix.hdf5 import filter, virtual

HEADER = struct.Struct("=IIQ")  # kind, count of the filter's parameters, size of the content
_NEW_DATASET = struct.Struct("=ii32QQ")  # first filter, dimensions, chunk shape, size of the fill value
_SOCKET_BUFFER = 4 << 20
_SHARED = 0x100  # added to a kind: the content lies in shared memory, and the message holds its size
_SHARED_FILE = 3
_SIZE = struct.Struct("=Q")


class Kind(enum.IntEnum):
    CREATE, ENCODE, DECODE, ATTRIBUTE, DONE, FAILED, WANT_ATTRIBUTE, LATER_FILTERS, VIRTUAL_SOURCES = range(9)


class Conduit:
    def __init__(self, connection: socket.socket, shared: np.ndarray | None) -> None:
        self._connection, self._shared = connection, shared

    def send(self, kind: int, content: Any) -> None:
        self._connection.sendall(HEADER.pack(kind, 0, len(content)))
        self._connection.sendall(content)

    def send_result(self, content: Any) -> None:
        if self._shared is None or len(content) > len(self._shared):
            return self.send(Kind.DONE, content)
        self._shared[: len(content)] = np.frombuffer(content, np.uint8)
        self._connection.sendall(HEADER.pack(Kind.DONE + _SHARED, 0, _SIZE.size) + _SIZE.pack(len(content)))

    def receive(self) -> tuple[int, filter.Words, Any]:
        """Shared content lasts until the result is sent."""
        kind, count, size = HEADER.unpack(self._take(HEADER.size))
        words, content = struct.unpack(f"={count}I", self._take(4 * count)), self._take(size)
        if kind & _SHARED and self._shared is not None:
            return kind - _SHARED, words, self._shared.data[: _SIZE.unpack(content)[0]].toreadonly()
        return kind, words, content

    def find_attribute(self, name: str) -> bytes | None:
        self.send(Kind.WANT_ATTRIBUTE, name.encode())
        kind, _, content = self.receive()
        if kind == Kind.VIRTUAL_SOURCES:  # no open dataset has it
            return virtual.find_attribute_in_listing(name, content, os.getppid())
        return content or None

    def _take(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self._connection.recv(size, socket.MSG_WAITALL))
            if not parts[-1]:
                raise ConnectionError("the program has closed the socket")
            size -= len(parts[-1])
        return b"".join(parts)


def _answer(channel: Conduit, kind: int, words: filter.Words, content: bytes) -> Any:
    if kind == Kind.CREATE:
        first_filter, ndim, *chunks, fill_size = _NEW_DATASET.unpack_from(content)
        rest = content[_NEW_DATASET.size :]
        words = filter.complete(words, first_filter, rest[fill_size:], tuple(chunks[:ndim]), rest[:fill_size])
        return np.array(words, np.uint32).tobytes()
    if kind == Kind.LATER_FILTERS:
        filter.check_later_filters(words)
        return b""
    code = filter.encode if kind == Kind.ENCODE else filter.decode
    return code(words, content, channel.find_attribute)


def _close_inherited_files() -> None:
    """Holding the program's HDF5 files open here would keep their locks after it has closed them."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor is gone
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)


def main() -> None:
    """Serve the socket on standard input until it closes."""
    shared = np.frombuffer(mmap.mmap(_SHARED_FILE, 0), np.uint8) if sys.argv[1:] == ["--shared"] else None
    _close_inherited_files()
    try:
        connection = socket.socket(fileno=0)
    except OSError:
        raise SystemExit("This is started by nextpix's HDF5 plugin; see `nextpix plugin-path`.") from None
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
    channel = Conduit(connection, shared)
    with contextlib.suppress(ConnectionError):
        while True:
            request = channel.receive()
            try:
                result = _answer(channel, *request)
            except Exception as error:
                channel.send(Kind.FAILED, filter.explain(error).encode(errors="replace"))
            else:
                channel.send_result(result)
    os._exit(0)  # the program is waiting, and Python's own clean-up is slow
