"""All that differs between Linux, macOS and Windows."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

_FENV_BYTES = 64  # more than any fenv_t
_MCW_DN = 0x03000000  # Windows' mask for what happens to subnormals; zero keeps them


@contextlib.contextmanager
def keeping_subnormals() -> Iterator[None]:
    """In this thread, which gets its own mode back afterwards."""
    with contextlib.ExitStack() as afterwards:
        if sys.platform == "win32":
            control = ctypes.CDLL("ucrtbase")._controlfp
            afterwards.callback(control, control(0, 0), _MCW_DN)
            control(0, _MCW_DN)
        else:
            library, mode = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
            library.fegetenv(mode)
            afterwards.callback(library.fesetenv, mode)
            library.fesetenv(library["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1))
        yield


def libraries_behind(extension: str, prefix: str) -> list[str]:
    """Where to look for the functions of a library, named `prefix`..., that an extension module links to.

    Windows does not search a library's dependencies, so there the list may hold other modules' copies too.
    """
    if sys.platform != "win32":
        return [extension]
    from dllist import dllist

    return [path for path in dllist() if Path(path).name.lower().startswith(prefix)]
