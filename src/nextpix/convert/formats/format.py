"""What a format's module provides. It imports its library only when a file of that format turns up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

from nextpix.convert.content.nodes import Node, SideFile, Source

if TYPE_CHECKING:
    from nextpix.convert.content.view import View
    from nextpix.convert.options import Options
    from nextpix.convert.write.target import Target
    from nextpix.convert.write.workspace import Workspace


class Format:
    name: str  # in reports, and after --to
    title: str  # in sentences
    suffixes: tuple[str, ...] = ()  # that name a target of this format; the first is the one that we give

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        """`name` is in lower case, and `file` is at its start."""
        return False

    def recognises_folder(self, location: str) -> bool:
        return False

    def linked_files(self, location: str) -> Iterable[str]:
        """Paths where a local file may look for more of its data. They need not exist."""
        return ()

    def new_source(self, location: str) -> Source:
        return Source(location, self)

    def load(self, source: Source, alone: bool) -> None:
        """Add the nodes. `alone` leaves out planes that the file finds in other files."""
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
