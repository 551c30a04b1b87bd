"""TIFF, OME-TIFF and ImageJ files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nextpix.convert.content.nodes import Array, Note, Source
from nextpix.convert.formats.format import ExportFormat, FileSource

if TYPE_CHECKING:
    from nextpix.convert.content.view import View
    from nextpix.convert.options import Resources
    from nextpix.convert.progress import Watch


class _Tiff(ExportFormat):
    name, title = "tiff", "TIFF"
    suffixes = (".ome.tif", ".tif", ".tiff", ".btf", ".tf2", ".tf8")
    sure_suffixes = (".tif", ".tiff")
    may_name_its_series = True

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

    def reason_to_copy(self, name: str) -> str | None:
        return (
            None if name.endswith(self.suffixes) else "it is TIFF inside, but named as a vendor's own format"
        )

    def means_the_original(self, name: str, original: str, store: Source) -> bool:
        is_ome = any("ome_xml" in node.attrs for node in store.nodes.values())
        return is_ome or not name.endswith((".ome.tif", ".ome.tiff"))

    def linked_files(self, location: str) -> Iterable[str]:
        from nextpix.convert.formats.tiff.source import files_of_the_set

        return files_of_the_set(location)

    def load(self, source: FileSource, alone: bool) -> None:
        from nextpix.convert.formats.tiff.source import load

        load(source, alone)

    def images(self, view: View) -> tuple[list[Array], list[Note]]:
        from nextpix.convert.formats.tiff.ome_export import images

        return images(view)

    def export(self, path: Path, view: View, resources: Resources, watch: Watch) -> None:
        from nextpix.convert.formats.tiff.ome_export import write

        write(path, view, resources, watch)

    def same_image(self, array: Array, written: Array, resources: Resources, watch: Watch) -> bool:
        from nextpix.convert.formats.tiff.ome_export import same_planes

        return same_planes(array, written, resources, watch)


TIFF = _Tiff()
