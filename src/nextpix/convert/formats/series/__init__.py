"""Files of one folder as one source: planes that make a stack, or the files of one OME-TIFF."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nextpix.convert import places
from nextpix.convert.content.nodes import Source
from nextpix.convert.formats import loss_file
from nextpix.convert.formats.format import Format

if TYPE_CHECKING:
    from nextpix.convert.formats.series.source import SeriesSource


class _SeriesFormat(Format):
    name, title = "series", "a series"

    def linked_files(self, location: str) -> Iterable[str]:
        records = (str(loss_file.beside(path)) for path in places.files_of(location))
        return [*places.files_of(location), *filter(os.path.exists, records)]

    def new_source(self, location: str) -> Source:
        from nextpix.convert.formats.series.source import SeriesSource

        return SeriesSource(location, self)

    def load(self, source: SeriesSource, alone: bool) -> None:
        source.load()


SERIES = _SeriesFormat()
