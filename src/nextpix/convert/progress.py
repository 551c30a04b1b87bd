"""Showing progress and obeying Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

# Called with a source's name, the bytes of it that are done, and the bytes in all.
Progress = Callable[[str, int, int], None]


@dataclass
class Watch:
    name: str = ""
    progress: Progress | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    done: int = 0
    total: int = 0

    def of(self, name: str) -> Watch:
        return Watch(name, self.progress, self.stop)

    def advance(self, count: int = 0) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        if count and self.progress:
            self.done += count
            self.progress(self.name, min(self.done, self.total), self.total)

    def finish(self) -> None:
        if self.progress:
            self.progress(self.name, max(self.total, 1), max(self.total, 1))


@contextmanager
def watching(progress: Progress | None) -> Iterator[Watch]:
    """Ctrl-C takes effect at the next `advance`, since HDF5 does not survive one in the middle of a write.
    A second one takes effect at once."""
    watch = Watch(progress=progress)

    def interrupt(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        watch.stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield watch
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    watch.advance()
