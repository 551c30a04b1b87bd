"""The format's arithmetic keeps subnormal floats, whatever mode another library has left the CPU in.

`torch.set_flush_denormal(True)`, or loading a library that was built with `-ffast-math`, turns them into
zeros. A chunk of tiny values would then decode only in the mode that it was written in.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEAST = math.ulp(0.0)
_DEFAULT_MODE = ctypes.c_void_p(-1)  # FE_DFL_ENV in glibc
_MODE_BYTES = 64  # more than any fenv_t


def are_flushed() -> bool:
    return _LEAST + _LEAST == 0


def with_subnormals(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Threads that `function` starts inherit the mode, and the caller gets its own back."""

    @functools.wraps(function)
    @np.errstate(under="ignore")  # the caller may have told numpy to raise on it
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not are_flushed() or sys.platform != "linux":
            return function(*arguments, **options)
        library, mode = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(_MODE_BYTES)
        library.fegetenv(mode)
        try:
            library.fesetenv(_DEFAULT_MODE)
            return function(*arguments, **options)
        finally:
            library.fesetenv(mode)

    return call
