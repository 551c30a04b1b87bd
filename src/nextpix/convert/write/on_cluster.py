"""The same work on a dask.distributed cluster. Workers read the source themselves.

In zarr a worker also writes its own chunks or shards. For HDF5 it sends them back to the one writer.
"""

from __future__ import annotations

import functools
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Derivation, Source
from nextpix.convert.formats import open_source
from nextpix.convert.objects import requests, session
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.write.chunk_job import ChunkJob, Unit, merged
from nextpix.convert.write.on_threads import ArrayWork
from nextpix.errors import NextpixError
from nextpix.grid import Index, Region
from nextpix.runtime.threads import limit_threads

_CONNECT_SECONDS = 15
_USUAL_TASK_BYTES = 64 << 20
_TASKS_PER_THREAD = 3  # one running, one queued on the worker, and one whose result is on its way


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """`scheduler` is an address, or a client, which is then left open."""
    try:
        from distributed import Client
    except ImportError as error:
        raise NextpixError("--scheduler needs dask: pip install 'nextpix[cluster]'") from error
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NextpixError(f"cannot reach a dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client


@dataclass(frozen=True)
class Address:
    """A source as workers find it. `run` keeps a later conversion from using a stale open file."""

    location: str
    alone: bool
    run: str
    zarr_array: str | None = None  # if set, only this one is opened
    steps: tuple[Derivation, ...] = field(default=(), compare=False)


def on_cluster(
    works: list[ArrayWork], client: Any, source: Source, alone: bool, watch: Watch
) -> Iterator[Unit | None]:
    address = Address(places.absolute(source.location), alone, uuid.uuid4().hex)
    pending: deque[Any] = deque()
    threads = 0

    def drain(leave: int) -> Iterator[Unit | None]:
        while len(pending) > leave:
            future = pending.popleft()
            yield from [None] if future is None else _result(future, watch)

    try:
        for work in works:
            address = replace(address, steps=work.array.steps)
            if source.zarr_format:
                address = replace(address, zarr_array=work.job.path)
            # Sent once, not with each task: it may hold a model of some megabytes.
            shared = client.submit(tuple, [_Opaque((address, work.job, work.store))], pure=False)
            threads = threads or sum(client.nthreads().values())
            # Large tasks spare the scheduler, but all threads should finish at about the same time.
            task_bytes = min(work.array.nbytes // (16 * max(threads, 1)), _USUAL_TASK_BYTES)
            for number, (block, indices) in enumerate(work.blocks(Resources(1), task_bytes), 1):
                if number % 16 == 0:  # workers may come and go
                    threads = sum(client.nthreads().values())
                yield from drain(_TASKS_PER_THREAD * max(threads, 1))
                pending.append(client.submit(_run, shared, _Opaque((block, indices)), pure=False))
            pending.append(None)
        yield from drain(0)
    finally:
        if unfinished := [future for future in pending if future is not None]:
            client.cancel(unfinished)


@dataclass(frozen=True, repr=False)
class _Opaque:
    """Keeps dask from searching an argument for tasks."""

    content: Any


def _result(future: Any, watch: Watch) -> list[Unit]:
    from distributed import KilledWorker

    finished = threading.Event()  # not `result(timeout=)`, which can lose a result that comes just in time
    future.add_done_callback(lambda _: finished.set())
    while not finished.wait(0.2):
        watch.advance()
    try:
        return future.result()
    except KilledWorker as error:
        raise NextpixError(
            "several workers died on the same task, probably out of memory; give them more, or use "
            "smaller shards. The same command resumes."
        ) from error
    except CancelledError as error:
        raise NextpixError(f"the cluster dropped a task: {error}. The same command resumes.") from error


def _run(shared: tuple[_Opaque], task: _Opaque) -> list[Unit]:
    address, job, store = shared[0].content
    return code_block(address, job, store, *task.content)


def code_block(
    address: Address, job: ChunkJob, store: Callable[[Unit], Unit] | None, block: Region, indices: list[Index]
) -> list[Unit]:
    """If its worker dies this runs again, and writes the same bytes to the same files."""
    with session.afresh():
        units = merged(job.code(indices, block, _read(address, job, block)))
        return list(requests.each(store, units) if store else units)


_open: dict[Address, Source] = {}
_reading = threading.Lock()
_MOST_OPEN = 8


def _read(address: Address, job: ChunkJob, block: Region) -> np.ndarray:
    with _reading, limit_threads(1):
        if address not in _open:
            if len(_open) >= _MOST_OPEN:
                _open.pop(next(iter(_open))).close()
            _open[address] = _opened_by_a_worker(address)
        array = _open[address].nodes.get(job.path)
        if not isinstance(array, Array) or not (
            address.steps or array.shape == job.chunk_grid.shape[: len(array.shape)]
        ):
            raise NextpixError(f"a worker sees another {address.location} than this machine does")
        read: Callable[[Region], np.ndarray] = array.read_with_elements
        for step in address.steps:
            read = functools.partial(step, read)
        return read(block)


def _opened_by_a_worker(address: Address) -> Source:
    if not places.is_url(address.location) and not places.exists(address.location):
        need = "the same AWS settings" if places.is_object(address.location) else "it at the same path"
        raise NextpixError(f"a worker cannot find {address.location}; every worker needs {need}")
    if address.zarr_array is None:
        return open_source(address.location, address.alone)
    from nextpix.convert.formats.zarr.source import ZarrSource

    store = ZarrSource(address.location)
    store.load_one(address.zarr_array)
    return store


def release_files(client: Any) -> None:
    """Workers outlive the conversion, and an open HDF5 file is locked against writers."""
    if client.status == "running":
        client.run(_close_all, on_error="ignore")


def _close_all() -> None:
    with _reading:
        while _open:
            _open.popitem()[1].close()
