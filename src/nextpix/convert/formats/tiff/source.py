"""Each series of a TIFF is an array, or a group of them if it has a pyramid."""

import contextlib
import functools
import html
import itertools
import logging
import math
import os
import re
import threading
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import tifffile

from nextpix.convert import places
from nextpix.convert.content.image import Image, describe
from nextpix.convert.content.nodes import Note, Source, join
from nextpix.convert.formats.format import FileSource
from nextpix.convert.formats.tiff import attributes, placement
from nextpix.convert.formats.tiff.segments import SeriesReader
from nextpix.convert.objects import urls
from nextpix.errors import CorruptDataError

ONLY_THIS_FILE = "but restores only to this one file"
_PLAIN = dict.fromkeys(("is_ome", "is_mmstack", "is_ndtiff"), False)


def load(source: FileSource, alone: bool, xml: str | None = None) -> list[SeriesReader]:
    """`alone`: take only this file's pages, although it is one of a set that makes a series together.

    `xml` is its OME-XML, if that lies in a file of its own.
    """
    with _errors_raised(source):
        file = _open_with_all_pages(source, alone, xml)
        if not file.series:
            raise CorruptDataError("it holds no image")
        handle = source.enter_context(places.open_binary(source.location))
        readers, firsts = [], []
        for number, one in enumerate(file.series):
            folder = str(number) if len(file.series) > 1 else ""
            for depth, level in enumerate(one.levels):
                readers.append(
                    SeriesReader(
                        join(folder, str(depth)) if one.is_pyramidal else folder, level, file, handle
                    )
                )
                describe(readers[-1].array, Image(level.axes.lower(), name=level.name or "", level=depth))
                source.add(readers[-1].array)
            firsts.append(readers[-len(one.levels)].array)
        attributes.add_those_of_the_file(source, file, firsts)
    source.least_memory = max(reader.least_memory for reader in readers)
    source.place = functools.cache(lambda: placement.place(file, handle, readers))
    source.unaccounted = lambda: [
        *(Note(f"page {page.index}", "belongs to no image series") for page in _stray_pages(file)),
        *placement.unexplained_bytes(file, handle, readers),
    ]
    return readers


def files_of_the_set(location: str) -> set[str]:
    with tifffile.TiffFile(location) as file:
        if file.is_ome:  # from the text, since finding the series opens every file of the set
            names = re.findall(r"\b(?:FileName|MetadataFile)=([\"'])(.*?)\1", file.pages.first.description)
            return {os.path.join(os.path.dirname(location), html.unescape(name)) for _, name in names}
        is_set = _may_be_in_a_set(file)
        return {
            page.parent.filehandle.path
            for series in (file.series if is_set else ())
            for page in series
            if page
        }


def _may_be_in_a_set(file: tifffile.TiffFile) -> bool:
    return file.is_ome or file.is_micromanager or file.is_ndtiff


def _open_with_all_pages(source: FileSource, alone: bool, xml: str | None) -> tifffile.TiffFile:
    """By the file's own description of its series, unless that is at odds with its pages."""
    from nextpix.convert.formats.tiff import file_set

    file = _open(source)
    if alone and file.is_ome and file_set.names_of(source.location):  # finding its series opens them all
        return _open(source, **_PLAIN)
    if xml is not None:
        file.pages.first.description = xml
    pages = [page for series in file.series for page in series] if _may_be_in_a_set(file) else []
    others = sorted({page.parent.filehandle.path for page in pages if page and page.parent is not file})
    if any(page is None for page in pages):
        source.notes.append(Note("", "its metadata names planes that are missing; pages are kept as found"))
        return _open(source, **_PLAIN)
    if others and alone:
        return _open(source, **_PLAIN)
    if others:
        source.companions = others
        names = ", ".join(map(places.name_of, others))
        source.notes.append(Note("", f"includes the planes in {names}, {ONLY_THIS_FILE}"))
    elif any(page.shape == file.series[0].keyframe.shape for page in _stray_pages(file)):
        source.notes.append(Note("", "it has more planes than its metadata counts; pages are kept as found"))
        return _open(source, **_PLAIN, is_imagej=False, is_shaped=False)
    return file


def _open(source: Source, **flags: Any) -> tifffile.TiffFile:
    local = not places.is_url(source.location) and not places.is_object(source.location)
    handle = source.location if local else source.enter_context(places.open_binary(source.location))
    return source.enter_context(_TiffFile(handle, **flags))


class _FilesOfASet(dict[Any, tifffile.TiffFile]):
    """Each may repeat the whole OME-XML. Its end is enough for tifffile to know it as that."""

    def __init__(self, files: dict[Any, tifffile.TiffFile], first: tifffile.TiffFile) -> None:
        super().__init__(files)
        self._first = first

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        uuids = (
            one
            for one in ElementTree.fromstring(self._first.ome_metadata or "").iter()
            if one.tag.endswith("UUID")
        )
        return {one.text or "": one.get("FileName", "") for one in uuids}

    def __contains__(self, uuid: object) -> bool:
        """tifffile asks this before it opens a file, which it can do only on a disk."""
        own = self._first.filehandle
        if not super().__contains__(uuid) and places.is_object(own.dirname) and self._first.is_ome:
            url = urls.seen_from(places.join(own.dirname, own.name), self._names.get(str(uuid), ""))
            if places.is_file(url):
                self[uuid] = tifffile.TiffFile(places.open_binary(url))
        return super().__contains__(uuid)

    def __setitem__(self, uuid: Any, file: tifffile.TiffFile) -> None:
        page = file.pages.first
        if not isinstance(file, _TiffFile) and page.is_ome:
            page.tags["ImageDescription"].value = page.description = page.description[-32:]
        super().__setitem__(uuid, file)


class _TiffFile(tifffile.TiffFile):  # type: ignore[misc]
    """tifffile keeps a set's files in `_files` as it opens them. Should that change, it costs memory,
    and a set in an object store is no longer joined."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _FilesOfASet(value, self) if name == "_files" else value)


def _stray_pages(file: tifffile.TiffFile) -> list[Any]:
    """Thumbnails and the like, which the file's own metadata leaves out of every series."""
    counts = (min(len(one), math.prod(one.shape) // max(one.keyframe.size, 1)) for one in file.series)
    if not _may_be_in_a_set(file) and sum(counts) == len(file.pages):  # without parsing each page again
        return []
    used = {
        page.offset
        for series in file.series
        for level in series.levels
        for page in itertools.islice(level, math.prod(level.shape) // max(level.keyframe.size, 1))
        if page is not None
    }
    return [page.aspage() for page in file.pages if page.offset not in used]


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.thread = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.messages.append(record.getMessage())


@contextlib.contextmanager
def _errors_raised(source: Source) -> Iterator[None]:
    """tifffile only logs that the chain of pages is broken, and goes on with the pages that it found."""
    collector = _Collector()
    tifffile.logger().addHandler(collector)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(collector)
    for message in dict.fromkeys(collector.messages):
        if "TiffPages" in message:
            raise CorruptDataError(message)
        source.notes.append(
            Note("", f"has metadata that cannot be read, which only the recipe keeps: {message}")
        )
