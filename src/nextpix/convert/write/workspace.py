"""Where a target is built. It gets its real name only when it is complete, checked and on the disk."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

import portalocker

from nextpix.convert import formats, places
from nextpix.convert.objects import listing, writing
from nextpix.convert.objects.session import unless_denied
from nextpix.convert.places import Place
from nextpix.convert.verify.own_digest import AlteredStoreError
from nextpix.convert.write.task import BetterCopiedError, UnfinishedError
from nextpix.errors import SettingsError
from nextpix.runtime import system
from nextpix.runtime.threads import limit_threads, parallel_map

if TYPE_CHECKING:
    from nextpix.convert.write.chunk_job import Unit
    from nextpix.grid import Index

SUFFIX = listing.WORKSPACE


class Workspace:
    """A folder beside the target, with a journal of the units that are stored so far.

    The journal is only a hint: a unit is reused only if its bytes still match the checksum in its receipt.
    """

    def __init__(self, target: Place, conversion: str = "", folder: Path | None = None) -> None:
        """What an earlier run left is kept if it was the same `conversion`, of the same source."""
        self.target = target
        self.folder = folder or Path(str(places.with_suffix_added(target, SUFFIX)))
        self.earlier: dict[str, dict[Index, Unit]] = {}
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # so that nobody else sees what is built
        with contextlib.ExitStack() as on_failure:
            self._journal = on_failure.enter_context(open(self.folder / "journal", "a+b", buffering=0))
            _lock(self._journal, target)
            self._journal.seek(0)
            heading, *lines = self._journal.read().split(b"\n")
            if conversion and heading == conversion.encode():
                self._read(lines)
                self._make_writable()
                self._journal.write(b"\n")  # the last line may be torn
            else:
                self._clear(conversion)
            on_failure.pop_all()
        self.is_worth_keeping = bool(self.earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A run that was refused leaves nothing. Any other leaves its chunks for the next."""
        can_resume = not isinstance(error, (AlteredStoreError, BetterCopiedError, SettingsError))
        if error is not None and not (can_resume and self.is_worth_keeping) and self.folder.exists():
            self.discard()
        self._journal.close()
        if isinstance(error, OSError):
            raise UnfinishedError(
                f"cannot finish {self.target}: {error}. The same command resumes."
            ) from error

    def _read(self, lines: list[bytes]) -> None:
        from nextpix.convert.write.chunk_job import Unit

        for line in lines:
            with contextlib.suppress(TypeError, ValueError):
                path, index, digest, raw_bytes, stored_bytes, receipt = json.loads(line)
                unit = Unit(tuple(index), digest, raw_bytes, stored_bytes, receipt=receipt)
                self.earlier.setdefault(path, {})[unit.index] = unit

    def _make_writable(self) -> None:
        """The earlier run may have got as far as giving the store its source's permissions."""
        for name, about in places.everything_under(str(self.folder)):
            if stat.S_ISREG(about.st_mode) and not about.st_mode & stat.S_IWUSR:
                (self.folder / name).chmod(about.st_mode | stat.S_IWUSR)

    def _clear(self, conversion: str) -> None:
        self._journal.truncate(0)
        for path in self.folder.iterdir():
            if path.name != "journal":
                remove(path)
        self._journal.write(conversion.encode() + b"\n")

    def record(self, path: str, unit: Unit) -> None:
        line = [path, unit.index, unit.digest, unit.raw_bytes, unit.stored_bytes, unit.receipt]
        self.is_worth_keeping = True
        self.note(json.dumps(line).encode() + b"\n")

    def note(self, line: bytes) -> None:
        self._journal.write(line)

    def size_with(self, built: Path) -> int:
        """Of the whole target."""
        return places.size_of(str(built))

    def publish(self, built: Path, overwrite: bool) -> None:
        if places.lexists(self.target) and not overwrite:
            raise UnfinishedError(f"{self.target} has appeared meanwhile; --overwrite replaces it")
        self.place(built, self.target)
        self.discard()

    def place(self, built: Path, target: Place) -> None:
        assert isinstance(target, Path)
        flush(built)
        if os.path.lexists(target) and (built.is_dir() or target.is_dir()):
            remove(self.folder / "replaced")  # only a file can replace a file in one step
            if not target.is_symlink() and not os.access(target, os.W_OK):
                target.chmod(0o700)  # a read-only folder cannot be moved
            os.rename(target, self.folder / "replaced")
        system.allow_deleting(target)
        os.replace(built, target)
        system.flush_to_disk(target.parent)

    def discard(self) -> None:
        self._journal.close()
        remove(self.folder)

    def discard_any(self) -> None:
        """Also what another run has left."""
        self.discard()


def workspace_for(target: Place, conversion: str = "") -> Workspace:
    from nextpix.convert.write.object_workspace import ObjectWorkspace  # which builds on this module

    return Workspace(target, conversion) if isinstance(target, Path) else ObjectWorkspace(target, conversion)


def has_workspace(target: Place) -> bool:
    if isinstance(target, Path):
        return places.with_suffix_added(target, SUFFIX).exists()
    return listing.has_workspace(str(target))


def discard_unfinished(target: Place) -> None:
    if has_workspace(target):
        with workspace_for(target) as workspace:
            workspace.discard_any()


def refuse_existing(target: Place, overwrite: bool) -> None:
    if not places.lexists(target):
        return
    if not overwrite:
        raise SettingsError(f"{target} exists; --overwrite replaces it")
    if places.is_object(target) and target.is_file() and listing.keys_under(str(target)):
        raise SettingsError(f"{target} is both an object and a prefix of others, so it is not replaced")
    is_full_folder = target.is_dir() and not target.is_symlink() and places.names_in(target)
    if is_full_folder and formats.ZARR not in (formats.detect(str(target)), formats.by_suffix(target)):
        raise SettingsError(f"{target} is a folder and not a zarr store, so it is not replaced")


def refuse_unfinished_around(folder: Place) -> None:
    """The run that finishes a target in an object store deletes whatever else lies in it."""
    for url in map(str, (folder, *folder.parents)) if places.is_object(folder) else ():
        with unless_denied():
            if listing.has_workspace(url) and listing.is_unfinished(url):
                raise SettingsError(f"{url} is an unfinished conversion, so nothing else can be put in it")


def remove(path: Place) -> None:
    """Never through a symbolic link."""
    if not isinstance(path, Path):
        writing.remove_prefix(str(path)) if path.is_dir() else writing.delete([str(path)])
        return
    if not path.is_dir() or path.is_symlink():
        system.allow_deleting(path)
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # a store may have read-only folders and files
        for folder, _, files in os.walk(path):
            os.chmod(folder, 0o700)
            for name in files:
                system.allow_deleting(Path(folder, name))
        shutil.rmtree(path)


def refuse_impossible_names(paths: Iterable[str]) -> None:
    """Windows would hide `a:b` inside `a`, and write `t` over `T`."""
    for reason in system.NAME_RULES.refusals(paths).values():
        raise SettingsError(f"{reason}; write this target on Linux")


def _lock(journal: IO[bytes], target: Place) -> None:
    try:
        portalocker.lock(journal, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        raise UnfinishedError(f"another nextpix is writing {target} now") from None
    except portalocker.LockException:
        pass  # some cluster file systems have no locks


def flush(path: Path, forget: bool = False) -> None:
    """The source may be deleted next, so the target must survive a power cut."""
    inside = places.everything_under(str(path)) if path.is_dir() else ()
    paths = [path / name for name, about in inside if not stat.S_ISLNK(about.st_mode)]
    with limit_threads(min(len(paths) // 16 + 1, 16)):  # the file system joins concurrent flushes
        parallel_map(functools.partial(system.flush_to_disk, forget=forget, is_last=False), paths)
    system.flush_to_disk(path, forget)
