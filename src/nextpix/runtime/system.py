"""All that differs between Linux, macOS and Windows."""

import contextlib
import ctypes
import glob
import multiprocessing
import os
import re
import stat
import sys
import threading
import types
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_FENV_BYTES = 64  # more than any fenv_t
_MCW_DN = 0x03000000  # Windows' mask for what happens to subnormals; zero keeps them
_JUNCTION = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT
_starting = threading.Lock()

MOST_PROCESSES = 60 if sys.platform == "win32" else sys.maxsize  # that can be waited for at once
KEPT_PERMISSIONS = stat.S_IWUSR if sys.platform == "win32" else 0o7777  # the bits that a file can be given


@dataclass(frozen=True)
class NameRules:
    """Which names a system's usual file system holds, and which it takes for the same."""

    system: str
    forbidden: re.Pattern[str]  # matches single characters
    fold: Callable[[str], str]

    def refusals(self, paths: Iterable[str]) -> dict[str, str]:
        """Why some of these paths, with slashes, cannot be made. Of two that clash, the first can."""
        firsts: dict[str, str] = {}
        refused = {}
        for path in paths:
            parts = path.split("/")
            for end, part in enumerate(parts, 1):
                own = "/".join(parts[:end])
                if self.forbidden.search(part):
                    refused[path] = f"{self.system} does not allow the name {part!r}"
                elif (first := firsts.setdefault(self.fold(own), own)) != own:
                    refused[path] = f"{self.system} takes {own!r} for the same name as {first!r}"
        return refused


_DEVICE = r"^(?=(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z))."
_LINUX = NameRules("Linux", re.compile("\0"), str)
_MACOS = NameRules(
    "macOS", re.compile("[\0\ud800-\udfff]"), lambda name: unicodedata.normalize("NFD", name).casefold()
)
_WINDOWS = NameRules("Windows", re.compile(rf'[\0-\x1f<>:"\\|?*]|[. ]\Z|{_DEVICE}', re.I), str.upper)
ALL_NAME_RULES = _LINUX, _MACOS, _WINDOWS
NAME_RULES = {"win32": _WINDOWS, "darwin": _MACOS}.get(sys.platform, _LINUX)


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


def flush_to_disk(path: Path, forget: bool = False, is_last: bool = True) -> None:
    """`forget` drops it from the system's cache, so that the next read shows what the disk holds.

    macOS empties the drive's own cache only when asked, which is slow, and once is enough for many files.
    """
    if sys.platform == "win32":  # it flushes only a file that is open for writing, and never a folder
        if not path.is_dir():
            with _writable(path), open(path, "r+b") as file:
                os.fsync(file.fileno())
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if is_last and hasattr(fcntl, "F_FULLFSYNC"):
            with contextlib.suppress(OSError):  # network drives lack it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        if forget and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _writable(path: Path) -> Iterator[None]:
    mode = path.stat().st_mode
    allow_deleting(path)
    try:
        yield
    finally:
        if not mode & stat.S_IWUSR:
            path.chmod(mode)


def allow_deleting(path: Path) -> None:
    """Windows neither deletes nor replaces a read-only file."""
    if sys.platform == "win32" and path.is_file() and not path.is_symlink() and not os.access(path, os.W_OK):
        path.chmod(stat.S_IWUSR)


def permissions(about: os.stat_result) -> int:
    """Windows reports that everyone may do everything, whatever its access lists say."""
    return stat.S_IMODE(about.st_mode) & (0o700 if sys.platform == "win32" else 0o7777)


def is_junction(about: os.stat_result) -> bool:
    """Windows' other kind of link to a folder, which passes for the folder itself."""
    return getattr(about, "st_reparse_tag", 0) == _JUNCTION


def expand_wildcards(path: str) -> list[str]:
    """Windows' shells leave that to the program. No name can hold * or ? there."""
    if sys.platform != "win32" or {"*", "?"}.isdisjoint(path):
        return [path]
    return sorted(glob.glob(path.replace("[", "[[]"))) or [path]


def start_process(function: Callable[..., None], *arguments: Any) -> Any:
    """A fork shares the kernels and models that are loaded, but is safe only on Linux."""
    if sys.platform == "linux":
        process = multiprocessing.get_context("fork").Process(target=function, args=arguments, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about idle threads
            process.start()
        return process
    fresh = multiprocessing.get_context("spawn").Process(target=function, args=arguments, daemon=True)
    with _starting:  # hide the caller's script, which the child would otherwise run again
        script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            fresh.start()
        finally:
            sys.modules["__main__"] = script
    return fresh
