"""Compiled kernels on disk. A file that is missing, spoilt or cannot be written only costs a compilation.

numba's own cache watches only a kernel's own source file, trusts what it reads, and has an index that can
point at old code. Here each file is named by a hash of all that its code depends on, and has a checksum.
"""

import contextlib
import functools
import inspect
import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash

from nextpix.runtime.forks import IMPORTED_AT
from nextpix.runtime.numba_private import user_cache_dir

_PACKAGE = Path(__file__).parent.parent
# Parsing the sources would add a tenth of a second to every start.
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 16
_NUMBA_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


class KernelCache:
    """Files are called MODULE.PYTHON.SOURCES.KERNEL.VARIANT.nbc, where SOURCES and VARIANT are hashes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source = Path(inspect.getfile(function))
        self._module = f"{self._source.stem}.{sys.implementation.cache_tag}."

    def load(self, arguments: Any, cpu: Any) -> bytes | None:
        for folder in _folders(self._source.parent):
            with contextlib.suppress(OSError):
                name = self._name(arguments, cpu)
                content = (folder / name).read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == _checksum(name, code):
                    return code
        return None

    def save(self, arguments: Any, cpu: Any, code: bytes) -> None:
        for folder in _folders(self._source.parent):
            with contextlib.suppress(OSError):
                name = self._name(arguments, cpu)
                folder.mkdir(parents=True, exist_ok=True)
                self._remove_outdated(folder)
                return _write_whole(folder / name, _checksum(name, code) + code)

    def _prefix(self) -> str:
        return f"{self._module}{_hash_of_sources(self._source)}."

    def _name(self, arguments: Any, cpu: Any) -> str:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        settings = [getattr(numba.config, name) for name in _NUMBA_SETTINGS]
        variant = (function.__code__.co_firstlineno, closure, [*map(_spell, arguments)], cpu, settings)
        return f"{self._prefix()}{function.__name__}.{_hash(variant)}.nbc"

    def _remove_outdated(self, folder: Path) -> None:
        for path in folder.glob(f"{self._module}*.nbc*"):
            if not path.name.startswith(self._prefix()):
                with contextlib.suppress(OSError):
                    path.unlink()


def _folders(source_folder: Path) -> list[Path]:
    """All are read, and the first that takes a file is written."""
    installation = f"{source_folder.name}_{_hash(source_folder)}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, installation)]
    return [source_folder / "__pycache__", Path(user_cache_dir("numba", False), installation)]


def _write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(name: str, code: bytes) -> bytes:
    return xxhash.xxh3_128_digest(os.fsencode(name) + code)


def _hash(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def _spell(kind: Any) -> Any:
    """numba's name for a named tuple leaves out its fields, and its module, which may hold `driven` steps."""
    if not isinstance(kind, numba.types.BaseTuple):
        return str(kind)
    named: Any = getattr(kind, "instance_class", tuple)
    sources = named.__module__.startswith("nextpix.") and _hash_of_sources(Path(inspect.getfile(named)))
    return named, sources, getattr(kind, "fields", None), [*map(_spell, kind)]


@functools.cache
def _hash_of_sources(source: Path) -> str:
    """Of a file, all that it imports directly or not, and the compiler."""
    hashes, waiting = {}, [source]
    while waiting:
        if (path := waiting.pop()) not in hashes:
            hashes[path], imported = _read_source(path)
            waiting += imported
    return _hash((sorted(hashes.values()), numba.__version__, llvmlite.__version__, np.__version__))


@functools.cache
def _read_source(path: Path) -> tuple[str, list[Path]]:
    content = path.read_bytes()
    if IMPORTED_AT < path.stat().st_ctime <= time.time():
        raise OSError(f"{path} has been replaced, so this process may be running other code than it holds")
    return xxhash.xxh3_128_hexdigest(content), list(imported_files(path, content.decode(errors="replace")))


def imported_files(path: Path, text: str) -> Iterator[Path]:
    """Those of nextpix, and for a script outside it those that lie beside the script."""
    for package, names in _IMPORT.findall(text):
        for name in re.findall(r"([\w.]+)(?: as \w+)?", re.sub("#.*", "", names)):
            parts = f"{package}.{name}".strip(".").split(".")
            if parts[0] == _PACKAGE.name:
                yield from _file_of(_PACKAGE.parent, *parts)
            elif not path.is_relative_to(_PACKAGE):
                yield from _file_of(path.parent, *parts)


def _file_of(root: Path, *parts: str) -> list[Path]:
    """The file of a module, or of the module that holds this name; empty if there is none."""
    for module in (os.path.join(root, *parts), os.path.join(root, *parts[:-1])):
        for path in (f"{module}.py", os.path.join(module, "__init__.py")):
            if os.path.isfile(path):
                return [Path(path)]
    return []
