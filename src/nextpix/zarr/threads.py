"""The threads that code zarr's chunks, for all arrays of a process.

zarr's own pool has more threads than cores and uses them in rotation. Each has its own heap, so every chunk
would find the CPU's caches cold, which costs a quarter of the time at level fast.
"""

import asyncio
import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import zarr

from nextpix.runtime.threads import allowed_cores


def most_threads() -> int:
    cores = allowed_cores()
    return min(cores, zarr.config.get("threading.max_workers", None) or cores)


class _WarmPool:
    """The thread that finished last is the next to start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._idle: list[ThreadPoolExecutor] = []  # of one thread each
        self._busy = 0

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._busy < most_threads():
                thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "nextpix")
                thread.submit(self._work, thread)
                self._busy += 1
            self._tasks.append((future, task))
        return future

    def _work(self, thread: ThreadPoolExecutor) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._idle.append(thread)
                    self._busy -= 1
                    return
                future, task = self._tasks.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)


_pool = _WarmPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


async def in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """As `asyncio.to_thread`, for a function that never waits for zarr.

    If cancelled it lets a running function end first, or that could store a chunk over a later write.
    """
    task = functools.partial(contextvars.copy_context().run, function, *arguments)
    future = _pool.submit(task)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if not future.cancel():
            await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
        raise
