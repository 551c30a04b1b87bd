"""Where a target is built. It gets its real name only when it is complete, checked and on the disk."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from nextpix.convert import places
from nextpix.errors import NextpixError

if TYPE_CHECKING:
    from nextpix.convert.grid import Index
    from nextpix.convert.write.chunk_job import Unit

SUFFIX = ".nextpix-partial"
LONGEST_NAME = 255  # bytes


def folder_for(target: Path, suffix: str = SUFFIX) -> Path:
    """A name may already be as long as the file system allows."""
    name = os.fsencode(target.name)
    if len(name) + len(suffix) <= LONGEST_NAME:
        return target.with_name(target.name + suffix)
    return target.with_name(f"{target.name[:40]}-{xxhash.xxh3_64_hexdigest(name)}{suffix}")


class Workspace(contextlib.ExitStack):
    """A folder beside the target, with a journal of the units that are stored so far.

    The journal is only a hint: a unit is reused only if its bytes still match the checksum in its receipt.
    """

    def __init__(self, target: Path, conversion: str) -> None:
        """What an earlier run left is kept if it was the same `conversion`, of the same source."""
        super().__init__()
        self.target = target
        self.folder = folder_for(target)
        self.earlier: dict[str, dict[Index, Unit]] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_failure:
            self._journal = on_failure.enter_context(open(self.folder / "journal", "a+b", buffering=0))
            _lock(self._journal.fileno(), target)
            self._journal.seek(0)
            heading, *lines = self._journal.read().split(b"\n")
            if heading == conversion.encode():
                self._read(lines)
                self._journal.write(b"\n")  # the last line may be torn
            else:
                self._clear(conversion)
            self.push(on_failure.pop_all())
        self.is_worth_keeping = bool(self.earlier)

    def _read(self, lines: list[bytes]) -> None:
        from nextpix.convert.write.chunk_job import Unit

        for line in lines:
            with contextlib.suppress(TypeError, ValueError):
                path, index, digest, raw_bytes, stored_bytes, receipt = json.loads(line)
                unit = Unit(tuple(index), digest, raw_bytes, stored_bytes, receipt=receipt)
                self.earlier.setdefault(path, {})[unit.index] = unit

    def _clear(self, conversion: str) -> None:
        self._journal.truncate(0)
        for path in self.folder.iterdir():
            if path.name != "journal":
                remove(path)
        self._journal.write(conversion.encode() + b"\n")

    def record(self, path: str, unit: Unit) -> None:
        line = [path, unit.index, unit.digest, unit.raw_bytes, unit.stored_bytes, unit.receipt]
        self._journal.write(json.dumps(line).encode() + b"\n")
        self.is_worth_keeping = True

    def publish(self, built: Path, overwrite: bool) -> None:
        _flush(built)
        if os.path.lexists(self.target):
            if not overwrite:
                raise NextpixError(f"{self.target} has appeared meanwhile; --overwrite replaces it")
            if built.is_dir() or self.target.is_dir():  # only a file can replace a file in one step
                remove(self.folder / "replaced")
                os.rename(self.target, self.folder / "replaced")
        os.replace(built, self.target)
        _flush_entry(self.target.parent)
        self.discard()

    def discard(self) -> None:
        self.close()
        shutil.rmtree(self.folder)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _lock(descriptor: int, target: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NextpixError(f"another nextpix is writing {target} now") from None
        except OSError:
            pass  # some cluster file systems have no locks


def _flush(path: Path) -> None:
    """The source may be deleted next, so the target must survive a power cut."""
    if not path.is_dir():
        _flush_entry(path)
        return
    files = [path / name for name, _ in places.files_under(str(path))]
    with ThreadPoolExecutor(16) as pool:  # the file system joins concurrent flushes
        list(pool.map(_flush_entry, [*files, *{file.parent for file in files}]))


def _flush_entry(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
