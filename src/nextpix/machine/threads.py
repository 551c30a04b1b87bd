"""Threads for the independent parts of one large chunk."""

import contextvars
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from nextpix.errors import SettingsError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a segment's working arrays, so more of them would break the bound on memory.
_MOST_BY_DEFAULT = 8
_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread_limit", default=None)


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


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, on threads that end with the call, so that a later fork inherits none."""
    workers = min(len(items), thread_count())
    if workers < 2:
        return [function(item) for item in items]
    context = contextvars.copy_context()
    context.run(_limit.set, 1)
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
