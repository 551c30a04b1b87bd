"""The ways to compile a loop.

Compiled code allocates nothing: Python hands it every buffer. That removes numba's reference counting
from the hot loops. `fastmath` stays off, because a decoder must give the same bits on every CPU.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import overload

from nextpix.runtime import forks, numba_private
from nextpix.runtime.kernel_cache import KernelCache

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    **numba_private.WITHOUT_REFERENCE_COUNTS,
}

# A cast inside compiled code, where `int()` would keep an unsigned type and so turn mixed sums into floats.
int64: Callable[[Any], int] = numba.int64

forks.locks_inside_calls.append(numba_private.global_compiler_lock)  # the program may compile its own code


def inline(function: Callable[..., Any]) -> Any:
    """A step of a kernel. It is merged into its callers, and Python cannot call it."""
    compiled = numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    numba_private.ignore_literals(compiled)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: it releases the GIL, and is cached on disk where there is room."""
    compiled = numba.njit(function, **_OPTIONS)
    numba_private.use_cache(compiled, KernelCache(function))
    return compiled


def driven(default: Callable[..., Any]) -> Any:
    """A step that depends on who drives a walk: the class of its first argument picks it, at compile time.

    The module that defines a driver's named tuple gives it its own step, with `@step.register`.
    """
    step = functools.singledispatch(default)

    @overload(step, strict=False, jit_options={"forceinline": True, **_OPTIONS})
    def pick(driver: Any, *others: Any) -> Any:
        return step.dispatch(getattr(driver, "instance_class", object))

    return step
