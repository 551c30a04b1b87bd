"""What a file costs besides its coding: opening, hashing, writing, reading back and the recipe.

That dominates for small files, so one is really converted, at `fast`, into a temporary folder.
"""

import functools
import hashlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from nextpix.convert import places
from nextpix.convert.batch import errands
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.content.status import status_of
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.options import Options, Resources
from nextpix.convert.progress import Watch
from nextpix.convert.reports import FileReport
from nextpix.convert.write import one
from nextpix.convert.write.task import Task
from nextpix.errors import NextpixError

_FEWEST_OF_A_SERIES, _MOST_OF_A_SERIES = 8, 256
_PROBE_BYTES = 1 << 22


@dataclass
class Rehearsal:
    report: FileReport
    seconds: float
    part: float  # of the source, which is less than 1 for the first files of a series


def rehearse(
    item: Item, format: StoreFormat, options: Options, affordable: float, counts_often: bool
) -> Rehearsal | None:
    """`affordable` is a share of the source. What `counts_often` is timed again, with its modules loaded."""
    source, part = item.source, 1.0
    if isinstance(source, places.Series):
        count = min(int(len(source.names) * min(affordable, 1)), _MOST_OF_A_SERIES)
        if _FEWEST_OF_A_SERIES <= count < len(source.names):
            part = count / len(source.names)
            source = places.Series(source, source.names[:count], source.layout)
    if part > affordable:
        return None
    request = replace(options.request, shared=replace(options.request.shared, level="fast"))
    options = replace(options, request=request, resources=Resources(1, options.resources.max_memory))

    def convert(folder: Path) -> FileReport:
        task = Task(source, folder / f"trial{format.suffixes[0]}", format, alone=bool(item.name))
        return one.write(task, options, Watch())

    try:
        runs = [_timed(convert) for _ in range(1 + (counts_often or part < 1))]
    except OSError:  # such as a full temporary folder, which says nothing about the real target
        return None
    except NextpixError:
        if part < 1:  # a part of a set need not make sense by itself
            return None
        raise
    return Rehearsal(*runs[-1], part)


def seconds_to_copy(options: Options) -> float:
    """Of a small file."""
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "empty")).touch()
        item = Item(str(source), source.name, ItemKind.DATA)
        about = places.checksum_of(item.source), status_of(item.source), options, Watch()
        return min(_timed(lambda folder: errands.copied(item, folder / "copy", *about))[1] for _ in range(2))


@functools.cache
def seconds_for_a_byte(has_recipe: bool) -> float:
    """A source is read and hashed before and after. A recipe adds the SHA-256 of it and of its rebuilding."""
    content, started = bytearray(b"x") * _PROBE_BYTES, time.thread_time()
    for hashed in (xxhash.xxh3_64, hashlib.sha256)[: 1 + has_recipe] * 2:
        hashed(bytes(content))
    return (time.thread_time() - started) / _PROBE_BYTES


def _timed(work: Callable[[Path], FileReport]) -> tuple[FileReport, float]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        return work(Path(folder)), time.process_time() - started
