"""An OME-TIFF whose planes lie in several files of one folder."""

from __future__ import annotations

import contextlib
import copy
import functools
import html
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import tifffile

from nextpix.convert import formats, places
from nextpix.convert.formats import loss_file
from nextpix.convert.formats.format import FileSource
from nextpix.convert.formats.tiff import placement, source
from nextpix.convert.formats.tiff.segments import SeriesReader, reopened
from nextpix.convert.recipes.spans import Placement
from nextpix.errors import CorruptDataError


def names_of(path: str) -> tuple[str, ...]:
    """All files of the set that this one is in, with any file of metadata last. None if it is in no set."""
    if places.is_url(path) or formats.detect(path) is not formats.TIFF:
        return ()
    names = _described_by(*_metadata_of(path))[1]
    return names if len(names) > 1 and places.name_of(path) in names else ()


def _metadata_of(path: str) -> tuple[str, object]:
    """The file that holds the whole OME-XML, and its stamp."""
    if found := re.search(
        r"<(?:\w+:)?BinaryOnly\b[^>]*\bMetadataFile=([\"'])(.*?)\1", _xml_in(path, places.stamp_of(path))
    ):
        other = places.join(os.path.dirname(path), html.unescape(found[2]))
        path = other if places.is_file(other) else path
    return path, places.stamp_of(path)


@functools.lru_cache(maxsize=2)  # every file of a large set leads to the same long text
def _xml_in(path: str, stamp: object) -> str:
    if formats.detect(path) is not formats.TIFF:
        with io.TextIOWrapper(places.open_binary(path), "utf-8-sig", "replace") as text:
            return text.read() if "<" in text.readline(1) and not text.seek(0) else ""
    with places.open_binary(path) as handle, tifffile.TiffFile(handle) as file:
        return file.ome_metadata or ""


@functools.lru_cache(maxsize=1)
def _described_by(path: str, stamp: object) -> tuple[str, tuple[str, ...]]:
    xml = _xml_in(path, stamp)
    found = re.findall(r"<(?:\w+:)?UUID\b[^>]*\bFileName=([\"'])(.*?)\1", xml)
    names = sorted({html.unescape(name) for _, name in found}, key=places.in_natural_order)
    are_beside_it = all(os.path.basename(name) == name for name in names)
    return xml, tuple(dict.fromkeys([*names, places.name_of(path)] if are_beside_it else ()))


def load(series: FileSource) -> dict[str, Callable[[], AbstractContextManager[Placement]]]:
    """Adds the set's arrays. Returns, for each file, a way to open it and say where its samples lie."""
    paths = places.files_of(series.location)
    holder, stamp = _metadata_of(paths[0])
    is_apart = formats.detect(holder) is not formats.TIFF
    master = series.enter_context(FileSource(paths[0] if is_apart else holder, formats.TIFF))
    readers = source.load(master, alone=False, xml=_described_by(holder, stamp)[0] if is_apart else None)
    numbers: dict[tifffile.TiffFile, dict[SeriesReader, list[int]]] = defaultdict(lambda: defaultdict(list))
    for reader in readers:
        for number, page in enumerate(reader.pages):
            numbers[page.file][reader].append(number)
    files = {file.filehandle.name: file for file in numbers}
    if {*files, places.name_of(holder)} != set(map(places.name_of, paths)) or len(files) < len(numbers):
        raise CorruptDataError("its OME-XML does not describe the planes of just these files")
    series.nodes, series.least_memory = master.nodes, master.least_memory
    series.notes = [note for note in master.notes if source.ONLY_THIS_FILE not in note.text]
    for path in paths:
        loss_file.read_into(series, path)

    @contextlib.contextmanager
    def placed(path: str) -> Iterator[Placement]:
        if (file := files.get(places.name_of(path))) is None:
            yield Placement()
            return
        with reopened(file.filehandle), places.open_binary(path) as handle:
            yield placement.place(file, handle, [_part(*pair, file) for pair in numbers[file].items()])

    return {places.name_of(path): functools.partial(placed, path) for path in paths}


def _part(whole: SeriesReader, numbers: list[int], file: tifffile.TiffFile) -> SeriesReader:
    """A reader's pages in one file, each still in its place in the whole array."""
    if whole.offset is not None:
        return whole
    part = copy.copy(whole)
    part.pages = [whole.pages[number] for number in numbers]
    part.runs = [page.is_one_run for page in part.pages]
    part.stored = whole.stored.newbyteorder(file.byteorder)
    part.in_series = lambda number, region: whole.in_series(numbers[number], region)  # type: ignore[method-assign]
    return part
