"""Fetching, coding and storing many chunks of a zarr array at once."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import zarr
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore, MemoryStore, StorePath

from nextpix.runtime.threads import limit_threads, thread_count
from nextpix.stores.zarr_private import is_in_shard_for_threads
from nextpix.zarr.threads import in_thread, most_threads

_Item = TypeVar("_Item")
_TURN_SECONDS = 0.05  # then other arrays get the thread, if any are waiting


class Job(NamedTuple):
    place: Any  # zarr's byte getter or setter
    prototype: Any
    fetches: bool
    code: Callable[[Buffer | None], Buffer | None]  # from what is stored to what is to be
    stores: bool


def is_at_hand(place: Any, writes: bool) -> bool:
    """Whether any thread can reach a chunk. The way through zarr's event loop takes longer than a file."""
    if not isinstance(place, StorePath):
        return is_in_shard_for_threads(place)
    store, kind = place.store, type(place.store)
    kinds = (LocalStore,) if writes else (LocalStore, MemoryStore)  # a new key breaks a listing of its dict
    if kind not in kinds or not hasattr(store, "set_sync"):  # that is new in zarr 3.1.6
        return False
    # Like a subclass, a program that has wrapped these methods expects every chunk to pass through them.
    homes = (getattr(method, "__globals__", {}) for method in (store.get, store.set, store.delete))
    return all(home.get("__name__") == kind.__module__ for home in homes)


async def run(job_of: Callable[[_Item], Job], items: Sequence[_Item], are_at_hand: bool) -> None:
    """After a failure no job starts, and none is still running when it is raised."""
    waiting = deque(items)
    in_flight = min(zarr.config.get("async.concurrency") or len(items), len(items))
    threads = max(min(in_flight, most_threads()), 1)

    def remaining() -> Iterator[Job]:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:  # looking first would race with the other threads
                return
            yield job_of(item)

    def turn() -> None:
        end = time.monotonic() + _TURN_SECONDS
        for job in remaining():
            _do_here(job)
            if time.monotonic() > end:
                return

    async def in_turns() -> None:
        while waiting:
            await in_thread(turn)

    async def step_by_step() -> None:
        for job in remaining():
            await _do_awaiting(job)

    async def worker(work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        finally:
            waiting.clear()

    works = [in_turns] * threads if are_at_hand else [step_by_step] * in_flight
    if len(works) == 1:
        return await worker(works[0])
    with limit_threads(max(thread_count() // threads, 1)):
        for error in await asyncio.gather(*map(worker, works), return_exceptions=True):
            if error is not None:
                raise error


async def _do_awaiting(job: Job) -> None:
    old = await job.place.get(prototype=job.prototype) if job.fetches else None
    new = await in_thread(job.code, old)
    if job.stores:
        await (job.place.delete() if new is None else job.place.set(new))


def _do_here(job: Job) -> None:
    new = job.code(_call(job.place, "get", prototype=job.prototype) if job.fetches else None)
    if job.stores:
        store_here(job.place, new)


def store_here(place: Any, content: Buffer | None) -> None:
    """For a place that is at hand. None deletes."""
    _call(place, "delete") if content is None else _call(place, "set", content)


def _call(place: Any, method: str, *arguments: Any, **options: Any) -> Any:
    if isinstance(place, StorePath):
        return getattr(place.store, f"{method}_sync")(place.path, *arguments, **options)
    return _result_of(getattr(place, method)(*arguments, **options))


def _result_of(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """A shard's chunks lie in a dict, so their coroutines never wait."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("this version of zarr waits for a chunk inside a shard; upgrade nextpix")
