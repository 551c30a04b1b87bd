"""The file that HDF5 writes through."""

import io
from typing import Any


class GuardedFile(io.FileIO):
    """Hides a failed write from HDF5, which can crash when it has to close a file on a full disk.

    Call `check` after each step. It also notes where the last writes went, which is how a chunk is found
    again in a file whose index was never written.
    """

    failure: OSError | None = None
    watched: list[tuple[int, int]] | None = None  # offset and length

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        length = len(rest)
        if self.watched is not None:
            self.watched.append((self.tell(), length))
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)  # the traceback would hold HDF5's buffer
        return length

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def check(self) -> None:
        if self.failure is not None:
            raise OSError(self.failure.errno, self.failure.strerror, str(self.name))
