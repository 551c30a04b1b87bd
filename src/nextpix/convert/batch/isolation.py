"""Working on a batch in other processes, so that a reader that crashes takes only its own file along."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nextpix.convert import places
from nextpix.convert.objects import requests, session
from nextpix.convert.options import Options, Resources
from nextpix.convert.progress import Watch
from nextpix.runtime import system
from nextpix.runtime.threads import OrderedPool

if TYPE_CHECKING:
    from nextpix.convert.batch.errands import Errand

Given = TypeVar("Given")
Result = TypeVar("Result")

_SMALL_FILE = 32 << 20  # these have too few chunks to occupy every thread, so several are worked on at once
_AT_ONCE_ON_A_CLUSTER = 8
_COPIES_AT_ONCE = 16
_WAITING_PROCESSES = 8  # with an object store, a small file takes far more waiting than coding


def is_small(size: int | None) -> bool:
    return size is not None and size < _SMALL_FILE


def by_size(
    given: Iterable[Given], locations: Callable[[Given], Iterable[str]]
) -> Iterator[tuple[list[Given], bool]]:
    """The small ones and then the others, each with whether they are worked on side by side."""
    groups: dict[bool, list[Given]] = {True: [], False: []}
    for one in given:
        groups[all(is_small(places.size_if_known(path)) for path in locations(one))].append(one)
    return ((group, side_by_side) for side_by_side, group in groups.items() if group)


@dataclass
class _Worker:
    process: Any
    pipe: Connection

    def stop(self) -> str:
        """It holds nothing that a kill could spoil. Returns how it ended."""
        self.process.kill()
        self.process.join()
        self.pipe.close()
        code = self.process.exitcode
        return signal.strsignal(-code) or str(code) if code < 0 else f"exit status {code}"


class Workers:
    def __init__(self, options: Options, watch: Watch, in_this_process: bool = False) -> None:
        self._options, self._watch = options, watch
        # A cluster's client works only where it was made, and a daemon may have no children.
        self._is_local = (
            in_this_process or options.scheduler is not None or multiprocessing.current_process().daemon
        )
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._keep(0)

    def map(
        self,
        function: Callable[[Given, Options, Watch], Result],
        given: Sequence[Given],
        after_crash: Callable[[Given, str], Result],
        side_by_side: bool = True,
    ) -> Iterator[Result]:
        """The results in order. `after_crash` runs in this process, and is told what happened."""
        most = min(len(given), system.MOST_PROCESSES) if side_by_side else 1
        resources = self._options.resources
        if side_by_side and resources.is_by_default and session.current().is_in_use:
            resources = Resources(max(resources.jobs, min(most, _WAITING_PROCESSES)))
        count, resources = resources.divided(most)
        if self._is_local:
            yield from self._in_threads(function, given, side_by_side)
            return
        self._keep(count if given else len(self._workers))
        idle, busy, results = list(self._workers), dict[Any, tuple[_Worker, int]](), dict[int, Result]()
        started = 0
        for number in range(len(given)):
            while number not in results:
                while started < len(given) and len(busy) < count:
                    worker = idle.pop() if idle else self._start()
                    worker.pipe.send((function, given[started], resources))
                    busy[worker.pipe], started = (worker, started), started + 1
                for pipe in wait(list(busy), 0.1):
                    worker, own = busy[pipe]
                    session.forget()
                    try:
                        kind, content = worker.pipe.recv()
                    except (EOFError, OSError):
                        self._workers.remove(worker)
                        del busy[pipe]
                        results[own] = after_crash(given[own], f"its reader crashed ({worker.stop()})")
                        continue
                    if kind == "error":
                        raise content
                    if kind == "result":
                        results[own] = content
                        idle.append(busy.pop(pipe)[0])
                    elif self._watch.progress:
                        self._watch.progress(*content)
                self._watch.advance()
            yield results.pop(number)

    def run_errands(
        self,
        function: Callable[[Errand, Options, Watch], Result],
        errands: Sequence[Errand],
        after_crash: Callable[[Errand, str], Result],
        side_by_side: bool,
    ) -> Iterator[tuple[Errand, Result]]:
        """As `map`. Small copies to or from an object store need no reader, and wait in threads."""
        waiting = [one for one in errands if side_by_side and one.only_waits]
        others = [one for one in errands if not (side_by_side and one.only_waits)]
        most = max(int(min(self._options.resources.spare / (2 * _SMALL_FILE), _COPIES_AT_ONCE)), 1)
        copies = requests.each(
            lambda one: _as_a_task(function, one, self._options, self._watch), waiting, most
        )
        yield from zip(waiting, copies, strict=True)
        yield from zip(others, self.map(function, others, after_crash, side_by_side), strict=True)

    def _in_threads(
        self, function: Callable[..., Result], given: Sequence[Any], side_by_side: bool
    ) -> Iterator[Result]:
        if self._options.scheduler is None or not side_by_side:
            yield from (_as_a_task(function, one, self._options, self._watch) for one in given)
            return
        with OrderedPool(_AT_ONCE_ON_A_CLUSTER) as pool:
            for one in given:
                pool.submit(_as_a_task, function, one, self._options, self._watch)
            yield from pool.results()

    def _keep(self, count: int) -> None:
        while len(self._workers) > count:
            self._workers.pop().stop()

    def _start(self) -> _Worker:
        ours, theirs = multiprocessing.Pipe()
        process = system.start_process(_serve, theirs, self._options, self._watch.progress is not None)
        theirs.close()
        self._workers.append(_Worker(process, ours))
        return self._workers[-1]


def _as_a_task(function: Callable[..., Result], *arguments: Any) -> Result:
    with session.afresh():  # so that an outage of an object store ends the whole batch
        return function(*arguments)


def _serve(pipe: Connection, options: Options, shows_progress: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    watch = Watch(progress=(lambda *content: pipe.send(("progress", content))) if shows_progress else None)
    while True:
        function, given, resources = pipe.recv()
        try:
            result = _as_a_task(function, given, dataclasses.replace(options, resources=resources), watch)
            pipe.send(("result", result))
        except Exception as error:  # to be raised again in the parent
            error.add_note(traceback.format_exc())
            pipe.send(("error", error))


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
