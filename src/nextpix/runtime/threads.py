"""Threads, for several chunks at once or for the independent parts of a large one."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import numpy as np

from nextpix.errors import SettingsError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a segment's working arrays, so more of them would break the bound on memory.
_MOST_BY_DEFAULT = 8
_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread_limit", default=None)
_LIGHT_BYTES, _HEAVY_BYTES = 14, 40  # of working memory for each sample of a segment
_SPARE_BYTES = 70 << 20


def allowed_cores() -> int:
    """The cores that this process may use, which `taskset` or a cluster's scheduler may have cut."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count() -> int:
    if limit := _limit.get():
        return limit
    text = os.environ.get("NEXTPIX_THREADS")
    if not text:
        return min(allowed_cores(), _MOST_BY_DEFAULT)
    if not text.isdecimal() or int(text) < 1:
        raise SettingsError(f"NEXTPIX_THREADS must be a whole number, one or more, not {text!r}")
    return int(text)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """For callers that already work on several chunks at once."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


class OrderedPool:
    """Threads whose results come back in the order of their tasks. They end with the `with` block, so that a
    later fork inherits none. A task may itself use `threads_each` threads."""

    def __init__(self, workers: int, threads_each: int = 1) -> None:
        self._executor = ThreadPoolExecutor(workers, "nextpix")
        self._pending: deque[tuple[Future[Any], int]] = deque()
        self._context = contextvars.copy_context()
        self._context.run(_limit.set, threads_each)
        self.weight = 0  # of the tasks whose results have not been taken

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def has_result(self) -> bool:
        return bool(self._pending) and self._pending[0][0].done()

    def submit(self, function: Callable[..., Any], *arguments: Any, weight: int = 0) -> None:
        self._pending.append((self._executor.submit(self._context.copy().run, function, *arguments), weight))
        self.weight += weight

    def results(self, until: Callable[[], bool] = bool) -> Iterator[Any]:
        """The oldest results, until the condition holds or none is left."""
        while self._pending and not until():
            future, weight = self._pending.popleft()
            self.weight -= weight
            yield future.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._executor.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    workers = min(len(items), thread_count())
    if workers < 2:
        return [function(item) for item in items]
    with OrderedPool(workers) as pool:
        for item in items:
            pool.submit(function, item)
        return list(pool.results())


def is_heavy(dtype: np.dtype) -> bool:
    """Such samples go through 64-bit keys."""
    return dtype.kind == "f" or dtype.itemsize == 8


def map_segments(
    function: Callable[[Item], Result], items: Sequence[Item], values: np.ndarray, largest: int
) -> list[Result]:
    """On so few threads that working memory stays within the size of `values` plus a fixed amount."""
    each = largest * (_HEAVY_BYTES if is_heavy(values.dtype) else _LIGHT_BYTES)
    with limit_threads(min(thread_count(), max((values.nbytes + _SPARE_BYTES) // each, 2))):
        return parallel_map(function, items)
