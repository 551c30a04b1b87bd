"""The format's arithmetic keeps subnormal floats, whatever mode another library has left the CPU in.

`torch.set_flush_denormal(True)`, or loading a library that was built with `-ffast-math`, turns them into
zeros. A chunk of tiny values would then decode only in the mode that it was written in.
"""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from nextpix.runtime.system import keeping_subnormals

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEAST = math.ulp(0.0)


def are_flushed() -> bool:
    return _LEAST + _LEAST == 0


def with_subnormals(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Threads that `function` starts keep them too, and the caller gets its own mode back."""

    @functools.wraps(function)
    @np.errstate(under="ignore")  # the caller may have told numpy to raise on it
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not are_flushed():
            return function(*arguments, **options)
        with keeping_subnormals():
            return function(*arguments, **options)

    return call
