"""TIFF, OME-TIFF and ImageJ files."""

from collections.abc import Iterable
from typing import IO

from nextpix.convert.content.nodes import Source
from nextpix.convert.formats.format import Format


class _Tiff(Format):
    name, title = "tiff", "TIFF"
    suffixes = (".ome.tif", ".tif", ".tiff")

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

    def linked_files(self, location: str) -> Iterable[str]:
        from nextpix.convert.formats.tiff.source import files_of_the_set

        return files_of_the_set(location)

    def load(self, source: Source, alone: bool) -> None:
        from nextpix.convert.formats.tiff.source import load

        load(source, alone)


TIFF = _Tiff()
