"""A fork waits until no other thread is inside nextpix.

A child inherits every lock as it is, without the thread that would release it. A call takes many, above all
the first call: Python's for each import, numba's, LLVM's and onnxruntime's. Most are out of our reach, so
we wait for whole calls. The package imports this module first, so it imports nothing slow.
"""

import contextvars
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

IMPORTED_AT = time.time()

# Other locks that a fork must hold. The order matters, so they cannot have handlers of their own.
locks_around_calls: list[Any] = []  # a thread may hold these when it calls nextpix
locks_inside_calls: list[Any] = []

_entrance = threading.RLock()
_running: set[Any] = set()  # each is held until its call ends
# The threads that a call starts inherit this, or they would wait for a fork that waits for them.
_this_call: contextvars.ContextVar[Any] = contextvars.ContextVar("this_call", default=None)
_forking = threading.local()


def delays_forks(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if _this_call.get() in _running:
            return function(*arguments, **options)
        with (running := threading.Lock()):
            try:
                with _entrance:
                    _running.add(running)
                _this_call.set(running)
                return function(*arguments, **options)
            finally:
                _running.discard(running)

    return call


def _before_fork() -> None:
    held = _forking.held = ExitStack()
    for name in list(sys.modules):
        if name.startswith("nextpix.") and sys.modules.get(name):
            import_module(name)  # waits if another thread is importing it, as zarr does to find a codec
    for lock in locks_around_calls:
        held.enter_context(lock)
    held.enter_context(_entrance)
    for running in _running.copy() - {_this_call.get()}:
        with running:
            _running.discard(running)
    for lock in locks_inside_calls:
        held.enter_context(lock)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


if hasattr(os, "register_at_fork"):
    # These two lock themselves for a fork, and calls need them. The handler registered last runs first.
    import_module("logging")
    import_module("concurrent.futures.thread")
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
