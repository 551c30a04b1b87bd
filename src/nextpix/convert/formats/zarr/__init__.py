"""zarr 2 and 3: folders, zip files and fsspec URLs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any

from nextpix.convert import places
from nextpix.convert.content.nodes import ZARR_MARKERS, Node, SideFile, Source, join
from nextpix.convert.formats import zip_members
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.zarr.installed import require_zarr_3

if TYPE_CHECKING:
    from nextpix.convert.content.view import View
    from nextpix.convert.options import Options
    from nextpix.convert.write.target import Target
    from nextpix.convert.write.workspace import Workspace


class _Zarr(StoreFormat):
    name, title = "zarr", "zarr"
    suffixes = (".zarr", ".zip")

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        return any(member.rpartition("/")[2] in ZARR_MARKERS for member in zip_members.names_in(file))

    def recognises_folder(self, location: str) -> bool:
        if not places.is_url(location):
            return any(places.is_file(places.join(location, marker)) for marker in ZARR_MARKERS)
        system, path = places.filesystem(location)
        return any(system.exists(join(path.rstrip("/"), marker)) for marker in ZARR_MARKERS)

    def zarr_format_for(self, source: Source, options: Options) -> int:
        return options.zarr_format or (2 if source.zarr_format == 2 and not options.shards else 3)

    def linked_files(self, location: str) -> Iterable[str]:
        return places.links_under(location)

    def new_source(self, location: str) -> Source:
        require_zarr_3("reading zarr")
        from nextpix.convert.formats.zarr.source import ZarrSource

        return ZarrSource(location)

    def load(self, source: Any, alone: bool) -> None:
        source.load()

    def map_nodes(self, view: View, nodes: list[Node], side_files: dict[str, SideFile]) -> None:
        from nextpix.convert.formats.zarr import mapping

        mapping.fill(view, nodes, side_files)

    def open_target(self, workspace: Workspace, view: View, options: Options) -> Target:
        require_zarr_3("writing zarr")
        from nextpix.convert.formats.zarr.object_target import ObjectZarrTarget
        from nextpix.convert.formats.zarr.target import ZarrTarget
        from nextpix.convert.write.object_workspace import ObjectWorkspace

        if isinstance(workspace, ObjectWorkspace) and workspace.target.suffix.lower() != ".zip":
            return ObjectZarrTarget(workspace, view, options)
        return ZarrTarget(workspace, view, options)


ZARR = _Zarr()
