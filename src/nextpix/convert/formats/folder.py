"""A folder as one source: each picture or array file, and each series of them, becomes an array."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.nodes import ZARR_MARKERS, Array, Note, SideFile, Source, join, reading
from nextpix.convert.formats.format import FileSource, Format, StoreFormat
from nextpix.convert.recipes.spans import Extent, Placement
from nextpix.errors import MissingLibraryError, NextpixError, SettingsError
from nextpix.grid import Region

# Beside an array that is a store's root, a file of such a name could be taken for a part of it.
_IN_THE_WAY = re.compile(r".*/.*|[c\d.]+|data|nextpix-record.*|\.z.*", re.DOTALL | re.IGNORECASE)


class OneOpenAtATime(contextlib.ExitStack):
    """A folder can hold more files than a process may have open."""

    def __init__(self) -> None:
        super().__init__()
        self._open: FileSource | None = None
        self._lock = threading.RLock()

    def source(self, location: str) -> FileSource:
        """It stays open until another is asked for."""
        from nextpix.convert.formats import open_source  # the table lists this module

        if self._open is None or self._open.location != location:
            self._open = None
            self.close()
            opened = self.enter_context(open_source(location, alone=True))
            if not isinstance(opened, FileSource):
                raise SettingsError(f"{location} has become a store meanwhile")
            self._open = opened
        return self._open

    def read(self, location: str, path: str, region: Region) -> np.ndarray:
        with self._lock, reading(location):
            return self.source(location).nodes[path].reader(region)  # type: ignore[attr-defined]


class FolderSource(FileSource):
    def __init__(self, location: str, format: Format) -> None:
        super().__init__(location, format)
        self._opened = self.enter_context(OneOpenAtATime())
        self._members: dict[str, tuple[str, str]] = {}  # by the path of its arrays: its folder and location
        self.unaccounted = lambda: [
            Note(join(prefix, note.path), note.text)
            for prefix, (_, location) in self._members.items()
            for note in self._opened.source(location).unaccounted()
        ]

    def files(self) -> Iterator[tuple[str, str, Placement]]:
        for prefix, (folder, location) in self._members.items():
            for name, path, placement in self._opened.source(location).files():
                yield join(folder, name) if name else prefix, path, placement
        for name, content in self.side_files.items():
            spans = [Extent.whole(0, "", np.dtype("u1"), (content.size,))] if content.size else []
            yield name, places.join(self.location, name), Placement(spans.copy)

    def load(self, alone: bool) -> None:
        """`alone`: each file is an array of its own."""
        from nextpix.convert.formats.series import finding

        names = {places.join(self.location, name): name for name, _ in places.files_under(self.location)}
        found = {path: self._format_of(name) for path, name in names.items()}
        surveys = {} if alone else {path: finding.survey(path) for path in finding.worth_a_survey(found)}
        others = (path for path in found if not found[path])
        every_series = list(map(finding.named, finding.series_among(surveys, others)))
        joined = {path for series in every_series for path in series.paths}
        for path in (path for path in names if path not in joined):
            self._add_file(names[path], path, found[path] is not None)
        is_root = len(every_series) == 1 and not self.nodes
        is_root &= not any(map(_IN_THE_WAY.fullmatch, self.side_files))
        for series in every_series:
            folder = names[series.paths[0]].rpartition("/")[0]
            label = join(folder, places.name_of(series))
            prefix = finding.plain_name(label)
            if is_root:
                prefix, self.known_as = "", str(series)
            elif prefix in self.nodes or places.exists(places.join(self.location, prefix)):
                prefix = label
            self._add_member(prefix, folder, series)
            self.in_series |= {names[path]: prefix for path in series.paths}
        if not self.arrays:
            raise SettingsError(f"{self.location} holds no file that nextpix can convert")

    def _format_of(self, name: str) -> Format | None:
        from nextpix.convert.formats import detect

        path = places.place(self.location) / name
        if isinstance(format := detect(str(path)), StoreFormat) or path.name in ZARR_MARKERS:
            raise SettingsError(
                f"{self.location} holds {name}, so it cannot become one store; "
                "give a folder as the target, and each file is converted by itself"
            )
        return format

    def _add_file(self, name: str, path: str, has_a_format: bool) -> None:
        if not places.is_file(path):
            self.left_out.append(Note(name, "is not a picture or an array file"))
            return
        try:
            if has_a_format:
                self._add_member(name, "", path)
                return
        except MissingLibraryError:
            raise
        except NextpixError as error:
            self.notes.append(Note(name, f"is kept as it is: {str(error).replace(path, 'it')}"))
        self.side_files[name] = SideFile(places.size_of(path), functools.partial(places.open_binary, path))

    def _add_member(self, prefix: str, folder: str, location: str) -> None:
        member = self._opened.source(location)
        self._members[prefix] = folder, location
        self.least_memory = max(self.least_memory, member.least_memory)
        for node in member.nodes.values():
            if isinstance(node, Array):
                node = dataclasses.replace(
                    node,
                    reader=functools.partial(self._opened.read, location, node.path),
                    measure=functools.partial(int, node.stored_bytes),
                )
            self.add(dataclasses.replace(node, path=join(prefix, node.path)))
        self.notes += [Note(join(prefix, note.path), note.text) for note in member.notes]
        self.left_out += [Note(join(prefix, note.path), note.text) for note in member.left_out]


class _Folder(Format):
    name, title = "folder", "a folder"

    def recognises_folder(self, location: str) -> bool:
        return places.is_dir(location)

    def linked_files(self, location: str) -> Iterable[str]:
        return places.links_under(location)

    def new_source(self, location: str) -> Source:
        return FolderSource(location, self)

    def load(self, source: FolderSource, alone: bool) -> None:
        source.load(alone)


FOLDER = _Folder()
