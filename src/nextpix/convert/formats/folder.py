"""A folder as one source: each picture or array file becomes an array under its own file name."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.nodes import ZARR_MARKERS, Array, Group, Note, SideFile, Source, join
from nextpix.convert.formats.format import FileSource, Format, StoreFormat
from nextpix.convert.recipes.spans import Extent, Placement
from nextpix.errors import SettingsError
from nextpix.grid import Region


class _FolderSource(FileSource):
    def files(self) -> Iterator[tuple[str, str, Placement]]:
        from nextpix.convert.formats import open_source

        for name, about in places.files_under(self.location):
            path = os.path.join(self.location, name)
            if name in self.side_files:
                spans = [Extent.whole(0, "", np.dtype("u1"), (about.st_size,))] if about.st_size else []
                yield name, path, Placement(spans.copy)
            elif name in self.nodes:
                with open_source(path, alone=True) as member:
                    assert isinstance(member, FileSource)
                    yield name, path, member.place()


class _Folder(Format):
    name, title = "folder", "a folder"

    def recognises_folder(self, location: str) -> bool:
        return os.path.isdir(location)

    def linked_files(self, location: str) -> Iterable[str]:
        return places.links_under(location)

    def new_source(self, location: str) -> Source:
        return _FolderSource(location, self)

    def load(self, source: FileSource, alone: bool) -> None:
        _load(source)


FOLDER = _Folder()


def _load(source: FileSource) -> None:
    from nextpix.convert.formats import detect, open_source  # the table lists this module

    current = source.enter_context(contextlib.ExitStack())

    @functools.lru_cache(maxsize=1)  # a folder can hold more files than a process may have open
    def reopen(name: str) -> Source:
        current.close()
        return current.enter_context(open_source(os.path.join(source.location, name), alone=True))

    def read(name: str, path: str, region: Region) -> np.ndarray:
        return reopen(name).nodes[path].read(region)  # type: ignore[attr-defined]

    def unaccounted() -> list[Note]:
        found = {name: reopen(name).unaccounted() for name in members}  # type: ignore[attr-defined]
        return [Note(join(name, note.path), note.text) for name, notes in found.items() for note in notes]

    members: list[str] = []
    source.unaccounted = unaccounted
    source.add(Group(""))
    for name, about in places.files_under(source.location):
        path = Path(source.location, name)
        kind = detect(str(path))
        if isinstance(kind, StoreFormat) or path.name in ZARR_MARKERS:
            raise SettingsError(
                f"{source.location} holds {name}, so it cannot become one store; "
                "give a folder as the target, and each file is converted by itself"
            )
        if kind is None:
            if path.is_file():
                source.side_files[name] = SideFile(
                    about.st_size, functools.partial(places.open_binary, str(path))
                )
            else:
                source.left_out.append(Note(name, "is not a picture or an array file"))
            continue
        members.append(name)
        member = reopen(name)
        assert isinstance(member, FileSource)
        source.least_memory = max(source.least_memory, member.least_memory)
        for node in member.nodes.values():
            if isinstance(node, Array):
                node = dataclasses.replace(
                    node,
                    reader=functools.partial(read, name, node.path),
                    measure=functools.partial(int, node.stored_bytes),
                )
            source.add(dataclasses.replace(node, path=join(name, node.path)))
        source.notes += [Note(join(name, note.path), note.text) for note in member.notes]
        source.left_out += [Note(join(name, note.path), note.text) for note in member.left_out]
    if not source.arrays:
        raise SettingsError(f"{source.location} holds no picture, TIFF, .npy or .npz file")
