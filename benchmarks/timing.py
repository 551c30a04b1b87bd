"""Timing jobs against each other."""

import contextlib
import math
import os
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil


def best_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """The jobs take turns, so that a busy spell of the machine falls on all alike."""
    best = [math.inf] * len(jobs)
    for _ in range(rounds):
        for n, job in enumerate(jobs):
            start = CLOCK()
            job()
            best[n] = min(best[n], CLOCK() - start)
    return best


def cpu_seconds() -> float:
    """Of this process and its children, living or not."""
    global _clock_cost
    start = time.process_time()
    tasks = [
        task
        for child in psutil.Process().children(True)
        for task in Path(f"/proc/{child.pid}/task").iterdir()
    ]
    living = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    own = start - _clock_cost
    _clock_cost += time.process_time() - start  # listing the children takes milliseconds
    return own + living + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


CLOCK, _clock_cost = time.perf_counter, 0.0


def use_cpu_clock() -> None:
    global CLOCK
    CLOCK = cpu_seconds


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Every thread of this process and of its children, so that no overhead hides on another core."""

    def pin(cores: set[int]) -> None:
        for process in [psutil.Process(), *psutil.Process().children(True)]:
            for thread in process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    allowed = os.sched_getaffinity(0)
    pin({max(allowed)})
    try:
        yield
    finally:
        pin(allowed)
