"""Every name that nextpix takes from numba's insides. Its test fails when numba changes one."""

import pickle
from collections.abc import Callable
from typing import Any, Protocol

from numba import types
from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.misc.appdirs import user_cache_dir

__all__ = [
    "WITHOUT_REFERENCE_COUNTS",
    "AbstractTemplate",
    "cgutils",
    "global_compiler_lock",
    "ignore_literals",
    "infer_global",
    "signature",
    "use_cache",
    "user_cache_dir",
    "value_of",
]

WITHOUT_REFERENCE_COUNTS = {"_nrt": False}


class Cache(Protocol):
    """Compiled code as bytes, by the types of the arguments and a description of the CPU."""

    def load(self, arguments: Any, cpu: Any) -> bytes | None: ...
    def save(self, arguments: Any, cpu: Any, code: bytes) -> None: ...


class _CacheAdapter(NullCache):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def load_overload(self, arguments: Any, context: Any) -> Any:
        # numba's own cache calls `context.refresh()`, which imports all that compiling needs, scipy too. That
        # takes as long as importing numba. Finished code needs only the symbols of numba's runtime.
        rtsys.initialize(context)
        code = self._cache.load(arguments, context.codegen().magic_tuple())
        return code and CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, arguments: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses, which hold only in this process
            self._cache.save(arguments, result.codegen.magic_tuple(), serialize.dumps(result._reduce()))


def use_cache(compiled: Callable[..., Any], cache: Cache) -> None:
    compiled._cache = _CacheAdapter(cache)  # type: ignore[attr-defined]


def value_of(structure: Any) -> Any:
    """The LLVM value of a structure that an intrinsic has filled."""
    return structure._getvalue()


def ignore_literals(compiled: Any) -> None:
    """numba would compile a function anew for each constant argument, and each loop counter's first value."""
    find_template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: find_template(tuple(map(types.unliteral, args)), kws)
