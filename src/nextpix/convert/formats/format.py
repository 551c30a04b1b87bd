"""What a format's module provides. It imports its library only when a file of that format turns up."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from nextpix.convert.content.nodes import Array, Node, Note, SideFile, Source, join, parents
from nextpix.convert.recipes.spans import Placement
from nextpix.errors import SettingsError

if TYPE_CHECKING:
    from nextpix.convert.content.view import View
    from nextpix.convert.options import Options, Resources
    from nextpix.convert.progress import Watch
    from nextpix.convert.write.target import Target
    from nextpix.convert.write.workspace import Workspace


class NoSamplesError(SettingsError):
    """The file is sound, but holds nothing that nextpix could code."""


@dataclass(frozen=True)
class Slot:
    """Where a file's own header puts its plane in a series."""

    series: str
    position: tuple[float, ...]  # its depth in millimetres, and then whatever orders planes of one depth
    own: dict[str, float]  # numbers that a reader of the series needs for each plane
    corner: list[float]  # where its first sample lies in space, if that is known


class FileSource(Source):
    """A file that comes back by its recipe. Its format's `load` sets whichever of these apply."""

    def __init__(self, location: str, format: Format) -> None:
        super().__init__(location, format)
        self.place: Callable[[], Placement] = lambda: Placement(unplaced="its samples cannot be put back")
        self.unaccounted: Callable[[], list[Note]] = (
            list  # what only a recipe holds, and no array or attribute
        )
        self.slot: Slot | None = None
        self.in_series: dict[str, str] = {}  # for each of its files that is in a series, that one's path

    def files(self) -> Iterator[tuple[str, str, Placement]]:
        """For each file in it: its name, its location, and where its samples lie."""
        yield "", self.location, self.place()

    def is_a_series(self, array: str) -> bool:
        return not self._series_paths.isdisjoint((array, *parents(array)))

    @functools.cached_property
    def _series_paths(self) -> set[str]:
        return set(self.in_series.values())

    def path_of(self, name: str, array: str) -> str:
        """The array of this source that holds what the extents of one of its files call `array`."""
        prefix = self.in_series.get(name, name)
        return join(prefix, array) if join(prefix, array) in self.nodes else prefix


class Format:
    name: str  # in reports, and after --to
    title: str  # in sentences
    suffixes: tuple[str, ...] = ()  # that name a target of this format; the first is the one that we give
    sure_suffixes: tuple[str, ...] = ()  # a file with one of these that is not recognised is damaged
    library = ""  # that reading it needs, from the extra `formats`
    may_name_its_series = False  # so that its files can be joined whatever their names

    def __reduce__(self) -> tuple[Any, ...]:
        from nextpix.convert.formats import named

        return named, (self.name,)  # so that a worker process gets the very object in its table

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        """`name` is in lower case, and `file` is at its start."""
        return False

    def recognises_folder(self, location: str) -> bool:
        return False

    def claims(self, name: str, file: IO[bytes]) -> bool:
        """Whether a file that no format recognises should have been one of this."""
        return name.endswith(self.sure_suffixes)

    def reason_to_copy(self, name: str) -> str | None:
        """Why a tree's file of this name is better left as it is."""
        return None

    def means_the_original(self, name: str, original: str, store: Source) -> bool:
        """Whether a target of this format and name asks for the file that the store was made from."""
        return os.path.splitext(name)[1] == os.path.splitext(original)[1]

    def linked_files(self, location: str) -> Iterable[str]:
        """Paths where a local file may look for more of its data. They need not exist."""
        return ()

    def new_source(self, location: str) -> Source:
        return FileSource(location, self)

    def load(self, source: Any, alone: bool) -> None:
        """Add the nodes to what `new_source` made. `alone` leaves out planes that lie in other files."""
        raise NotImplementedError


class ExportFormat(Format):
    """One that `restore` can write from the images of any store."""

    def images(self, view: View) -> tuple[list[Array], list[Note]]:
        """The arrays that it can hold, and a note for each of the others."""
        raise NotImplementedError

    def export(self, path: Path, view: View, resources: Resources, watch: Watch) -> None:
        raise NotImplementedError

    def same_image(self, array: Array, written: Array, resources: Resources, watch: Watch) -> bool:
        raise NotImplementedError


class StoreFormat(Format):
    """One that can hold nextpix data. Its files keep their names and their format."""

    def zarr_format_for(self, source: Source, options: Options) -> int | None:
        return None

    def map_nodes(self, view: View, nodes: list[Node], side_files: dict[str, SideFile]) -> None:
        """Fill the view with what a source of another format becomes in this one."""
        raise NotImplementedError

    def open_target(self, workspace: Workspace, view: View, options: Options) -> Target:
        raise NotImplementedError
