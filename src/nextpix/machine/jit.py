"""The two ways to compile a loop.

Compiled code allocates nothing: Python hands it every buffer. That removes numba's reference counting
from the hot loops. `fastmath` stays off, because a decoder must give the same bits on every CPU.
"""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import config
from numba.core.caching import FunctionCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCES = ("machine/jit.py", "machine/simd.py", "entropy/*.py", "models/call.py")

# A cast inside compiled code, where `int()` would keep an unsigned type and so turn mixed sums into floats.
int64: Callable[[Any], int] = numba.int64


def inline(function: Callable[..., Any]) -> Any:
    """A step of a kernel. It is merged into its callers, and Python cannot call it."""
    compiled = numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    # numba would compile it anew for each constant argument, and for each loop counter's first value.
    find_template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: find_template(tuple(map(numba.types.unliteral, args)), kws)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: it releases the GIL, and is cached on disk where a folder is writable."""
    compiled = numba.njit(function, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # numba found no writable folder
        compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(FunctionCache):
    """numba watches only a kernel's own file, and would keep running the old code of its inlined steps."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest_sources(Path(inspect.getfile(function)).parent)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), bool(config.BOUNDSCHECK))


@functools.cache
def _digest_sources(folder: Path) -> str:
    shared = [path for pattern in _SHARED_SOURCES for path in _PACKAGE.glob(pattern)]
    sources = sorted({*shared, *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
