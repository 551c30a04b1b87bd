"""Building a target that lies in an object store, where nothing can be renamed.

docs/format/archives.md gives the order of the steps, which is what keeps an unfinished one from opening.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

from nextpix.convert import places
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.objects import listing, reading, requests, session, writing
from nextpix.convert.objects.listing import UNFINISHED, StoredObject
from nextpix.convert.objects.path import ObjectPath
from nextpix.convert.objects.session import StoreError
from nextpix.convert.write.task import UnfinishedError
from nextpix.convert.write.workspace import SUFFIX, Workspace
from nextpix.errors import SettingsError

_LARGE_FILES_AT_ONCE = 4  # each holds parts in memory
_SECONDS_BETWEEN_JOURNALS = 1
NO_LINKS = "is a symbolic link, which an object store cannot hold"


class ObjectWorkspace(Workspace):
    """A file is built in a local folder. A zarr store's chunks go to `chunks_at` as they are made."""

    target: ObjectPath

    def __init__(self, target: ObjectPath, conversion: str = "") -> None:
        self._conversion, self._beside = conversion, str(places.with_suffix_added(target, SUFFIX))
        self._run = uuid.uuid4().hex
        self._heading = b""  # set once the target is claimed
        self._lines: list[bytes] = []
        self._journals, self._saved = 0, time.monotonic()
        self.chunks_at = str(target)
        self.left: dict[str, StoredObject] = {}  # by an earlier run, at `chunks_at`
        self.sent: dict[str, StoredObject] = {}  # the objects there that belong to this target
        super().__init__(target, conversion, _scratch_for(target))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(StoreError, UnfinishedError):  # the first error says more
            if self._heading and self.is_worth_keeping:
                self.save_journal()
        try:
            super().__exit__(kind, error, traceback)
        except StoreError:
            if error is None:
                raise
        finally:
            if self._heading:  # all that a later run needs is in the store
                Workspace.discard(self)

    def claim(self) -> None:
        """Before the first object of a folder. A finished target stays whole until `publish`."""
        url = str(self.target)
        was = self._stored_heading() if listing.has_workspace(url) else {}
        is_same = bool(self._conversion) and was.get("conversion") == self._conversion
        is_in_the_way = self.target.exists()
        is_staged = is_in_the_way or (is_same and was["is_staged"])
        self.chunks_at = f"{self._beside}/chunks" if is_staged else url
        if was and not (is_same and was["is_staged"] == is_staged):
            beside = listing.keys_under(self._beside).items()
            writing.delete(entry.url for key, entry in beside if key != "heading")
        heading = {"conversion": self._conversion, "is_staged": is_staged, "run": self._run}
        writing.put(f"{self._beside}/heading", json.dumps(heading).encode())
        self._heading = json.dumps(heading).encode()
        if not is_in_the_way:
            writing.put(f"{url}/{UNFINISHED}", b"")
        if was:
            self.left = writing.make_unopenable(listing.keys_under(self.chunks_at))
            beside = listing.keys_under(self._beside).items()
            for journal in requests.each(
                reading.read, (one for key, one in beside if key.startswith("journal-"))
            ):
                self._read(journal.split(b"\n"))
        self.is_worth_keeping = bool(self.left.keys() - {UNFINISHED})

    def _stored_heading(self) -> dict:
        found = reading.read_if_there(f"{self._beside}/heading")
        with suppress(ValueError):
            if found and isinstance(heading := json.loads(found[0]), dict) and "is_staged" in heading:
                return heading
        return {"is_staged": False}

    def _is_ours(self) -> bool:
        return self._stored_heading().get("run") == self._run

    def _stay_ours(self) -> None:
        """No lock could be told from one that a killed run left, so the later of two runs takes over."""
        if not self._is_ours():
            raise UnfinishedError(f"another nextpix is writing {self.target} now")

    def note(self, line: bytes) -> None:
        if not self._heading:
            super().note(line)
            return
        self._lines.append(line)
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_JOURNALS + self._journals / 100:
            self.save_journal()

    def save_journal(self) -> None:
        if self._lines:
            self._stay_ours()
            writing.put(f"{self._beside}/journal-{self._run}-{self._journals}", b"".join(self._lines))
            self._lines, self._journals, self._saved = [], self._journals + 1, time.monotonic()

    def check_sent(self) -> None:
        session.forget()
        there = listing.keys_under(self.chunks_at) if self.sent else {}
        for key, entry in self.sent.items():
            if there.get(key) != entry:
                raise UnfinishedError(
                    f"{entry.url} is not what was written; all machines must use the same store, and "
                    "nothing else may write there. The same command resumes."
                )

    def publish(self, built: Path | str, overwrite: bool, last_check: Callable[[], object] = bool) -> None:
        """`built` may be any file or folder. `last_check` may raise, before the target appears."""
        if self._heading:
            self._stay_ours()
        session.forget()
        if self.target.exists() and not overwrite:
            raise UnfinishedError(f"{self.target} has appeared meanwhile; --overwrite replaces it")
        if places.is_dir(built):
            self._publish_folder(str(built), last_check)
        else:
            self.place(built, self.target, last_check)
        super().discard()

    def place(self, built: Path | str, target: places.Place, last_check: Callable[[], object] = bool) -> None:
        was_a_folder = target.is_dir() or listing.has_workspace(str(target))
        writing.upload(str(target), content_of(str(built)), last_check=last_check)
        if was_a_folder:
            writing.remove_prefix(str(target))
            writing.remove_prefix(str(places.with_suffix_added(target, SUFFIX)))

    def _publish_folder(self, built: str, last_check: Callable[[], object]) -> None:
        url, files = str(self.target), _files_in(built)
        if not self._heading:
            self.claim()
        self.is_worth_keeping = True
        self.send({key: content for key, content in files.items() if not writing.opens_a_store(key)})
        last_check()
        self.save_journal()
        self.check_sent()
        if self.chunks_at != url:
            self._replace_the_old()
        there = listing.keys_under(url)
        writing.delete(
            entry.url for key, entry in there.items() if key != UNFINISHED and key not in self.sent
        )
        # Whatever opens has all that is below it, and the root comes last.
        documents = sorted(filter(writing.opens_a_store, files), key=_lateness)
        for _, keys in itertools.groupby(documents, _lateness):
            list(requests.each(lambda key: writing.upload(f"{url}/{key}", files[key]), keys))
        writing.delete([f"{url}/{UNFINISHED}"])
        writing.remove_prefix(self._beside)

    def send(self, files: Mapping[str, SideFile]) -> None:
        def upload(key: str) -> StoredObject:
            return writing.upload(f"{self.chunks_at}/{key}", files[key], self.left.get(key))

        are_small = all(content.size < writing.PART_BYTES // 4 for content in files.values())
        sent = requests.each(upload, files, requests.AT_ONCE if are_small else _LARGE_FILES_AT_ONCE)
        self.sent |= zip(files, sent, strict=True)

    def _replace_the_old(self) -> None:
        url, was_a_file = str(self.target), self.target.is_file()
        writing.put(f"{url}/{UNFINISHED}", b"")
        writing.delete([url] if was_a_file else [])
        old = writing.make_unopenable(listing.keys_under(url))
        list(requests.each(lambda key: writing.copy(self.sent[key], f"{url}/{key}", old.get(key)), self.sent))

    def size_with(self, built: Path) -> int:
        return super().size_with(built) + sum(entry.size for entry in self.sent.values())

    def discard(self) -> None:
        super().discard()
        self._lines = []
        if self._heading and self._is_ours():
            self.discard_any()

    def discard_any(self) -> None:
        super().discard()
        session.forget()
        if listing.is_unfinished(url := str(self.target)):
            writing.remove_prefix(url)
        elif mark := listing.keys_under(url).get(UNFINISHED):
            writing.delete([mark.url])
        writing.remove_prefix(self._beside)


def content_of(location: str, size: int | None = None) -> SideFile:
    size = places.size_of(location) if size is None else size
    return SideFile(size, functools.partial(places.open_binary, location))


def _files_in(folder: str) -> dict[str, SideFile]:
    """An empty folder is an empty object, whose key ends in a slash."""
    files: dict[str, SideFile] = {}
    for name, about in places.everything_under(folder):
        if stat.S_ISLNK(about.st_mode):
            raise SettingsError(f"{name} {NO_LINKS}")
        files.pop(name.rpartition("/")[0] + "/", None)
        if stat.S_ISDIR(about.st_mode):
            files[name + "/"] = SideFile.of(b"")
        else:
            files[name] = content_of(places.join(folder, name), about.st_size)
    return files


def _lateness(key: str) -> tuple[int, bool]:
    return -key.count("/"), not key.endswith(".zmetadata")


def _scratch_for(target: ObjectPath) -> Path:
    """The same from any working directory, so that a file resumes, and its lock holds on this machine."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    name = xxhash.xxh3_128_hexdigest(ascii((user, requests.endpoint(), target.url)).encode())
    folder = Path(tempfile.gettempdir(), f"nextpix-{name}")
    folder.mkdir(0o700, exist_ok=True)
    if not stat.S_ISDIR((about := folder.lstat()).st_mode) or about.st_uid != user:
        raise SettingsError(f"the scratch folder {folder} is someone else's; set TMPDIR to another folder")
    return folder
