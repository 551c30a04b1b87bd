"""Training data: a sample that fits in memory, and the part of it to hold back."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from nextpix import grid
from nextpix.convert import places
from nextpix.convert.formats import FOLDER, detect, open_arrays
from nextpix.convert.formats.format import NoSamplesError
from nextpix.convert.formats.plain.raw import checked_rules, with_layout
from nextpix.errors import SettingsError
from nextpix.grid import Region, Shape

_BLOCK_SAMPLES = 1 << 22
_BLOCK_DEPTH = 16  # planes that a block keeps together, so that context across planes survives
_MOST_BLOCKS = 1 << 20
_ARRAYS_TO_HOLD_BACK_WHOLE = 10
_MOST_HELD_BACK = 1 << 22  # samples; the report codes them twice


class _Piece(NamedTuple):
    source: int
    name: str
    region: Region
    itemsize: int

    @property
    def nbytes(self) -> int:
        return math.prod(grid.extent(self.region)) * self.itemsize


def sample(
    data: Any, pattern: str, max_bytes: int, random: np.random.Generator, raw: Any = None
) -> list[np.ndarray]:
    """The arrays of `data` whose names match, or random blocks of them if they exceed `max_bytes`."""
    items, rules = data if isinstance(data, (list, tuple)) else [data], checked_rules(raw)
    sources = [source for item in items for source in _sources(item, rules)]
    parts = [part for number, source in enumerate(sources) for part in _images(number, source, pattern)]
    if not parts:
        named = f" named {pattern!r}" if pattern != "*" else ""
        raise SettingsError(f"found no numeric array{named} with two or more axes to train on")
    if sum(part.nbytes for part in parts) > max_bytes:
        parts = sorted(_random_blocks(parts, max_bytes, random))
    arrays = []
    for number, wanted in itertools.groupby(parts, lambda part: part.source):
        with _opened(sources[number]) as stored:  # one at a time: there can be more than a process may open
            arrays += [np.asarray(stored[part.name][part.region]) for part in wanted]
    return arrays


def hold_back(
    arrays: list[np.ndarray], share: float, random: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """(training, held back): whole arrays out of many, or else the end of each array's first axis."""
    if share == 0:
        return arrays, []
    share = min(share, _MOST_HELD_BACK / sum(array.size for array in arrays))
    if len(arrays) >= _ARRAYS_TO_HOLD_BACK_WHOLE and share * len(arrays) >= 0.5:
        chosen = set(random.choice(len(arrays), math.ceil(share * len(arrays)), replace=False))
        return [a for k, a in enumerate(arrays) if k not in chosen], [arrays[k] for k in sorted(chosen)]
    training: list[np.ndarray] = []
    held_back: list[np.ndarray] = []
    for array in arrays:
        array = array.reshape(array.shape[next((k for k, n in enumerate(array.shape[:-2]) if n > 1), -2) :])
        count = min(math.ceil(share * len(array)), len(array) - 1)
        if count and sum(part.size for part in held_back) < _MOST_HELD_BACK:
            held_back.append(array[-count:])
            array = array[:-count]
        training.append(array)
    return training, held_back


def random_region(
    shape: Shape, random: np.random.Generator, sides: Shape | None = None, most: float = math.inf
) -> Region:
    """A box anywhere in `shape`, within `sides`. Its longest side shrinks until it has `most` samples."""
    lengths: Any = np.minimum(shape, sides or shape)
    while lengths.prod() > most:
        lengths[lengths.argmax()] = lengths.max() * 3 // 4
    starts: Any = random.integers(0, shape - lengths, endpoint=True)
    return tuple(map(slice, starts, starts + lengths))


def _sources(item: Any, raw: Sequence[str]) -> Iterator[Any]:
    """Arrays, and the paths of files and stores. A folder's other files are passed over."""
    if not isinstance(item, (str, os.PathLike)):
        yield item if isinstance(getattr(item, "dtype", None), np.dtype) else np.asarray(item)
    elif detect(item := places.plain(item)) is not FOLDER:
        yield with_layout(item, raw)
    else:
        for name in sorted(places.names_in(item)):
            path = places.join(item, name)
            if not name.startswith(".") and detect(path := with_layout(path, raw, path)):
                yield from _sources(path, raw)


def _opened(source: Any) -> AbstractContextManager[Mapping[str, Any]]:
    return open_arrays(source) if isinstance(source, str) else nullcontext({"": source})


def _images(number: int, source: Any, pattern: str) -> Iterator[_Piece]:
    with suppress(NoSamplesError), _opened(source) as arrays:
        for name, array in arrays.items():
            is_named = any(fnmatchcase(text, pattern.lstrip("/")) for text in (name, name.rpartition("/")[2]))
            if is_named and array.dtype.kind in "biufc" and len(array.shape or ()) > 1 and all(array.shape):
                yield _Piece(number, name, grid.whole(array.shape), array.dtype.itemsize)


def _random_blocks(wholes: list[_Piece], max_bytes: int, random: np.random.Generator) -> Iterator[_Piece]:
    shapes = [grid.extent(whole.region) for whole in wholes]
    blocks = [_block_shape(whole, max_bytes // 8) for whole in wholes]
    firsts = np.cumsum([0, *map(grid.count, shapes, blocks)])
    for number in random.choice(firsts[-1], min(firsts[-1], _MOST_BLOCKS), replace=False):
        k = int(np.searchsorted(firsts, number, "right")) - 1
        index = np.unravel_index(number - firsts[k], grid.counts(shapes[k], blocks[k]))
        part = wholes[k]._replace(region=grid.region_of(tuple(map(int, index)), blocks[k], shapes[k]))
        max_bytes -= part.nbytes
        if max_bytes < 0:
            return
        yield part


def _block_shape(whole: _Piece, most_bytes: int) -> Shape:
    """Shortens the stack before it cuts into the images, which a sweep model needs whole."""
    shape = grid.extent(whole.region)
    block = list(shape)
    while math.prod(block) > max(min(most_bytes // whole.itemsize, _BLOCK_SAMPLES), 1):
        is_colour = len(block) > 2 and shape[-1] <= 4
        stack = block[: -3 if is_colour else -2]
        if math.prod(stack) > _BLOCK_DEPTH:
            axis = next(k for k, length in enumerate(stack) if length > 1)
        else:
            axis = block.index(max(block))
        block[axis] = -(-block[axis] // 2)
    return tuple(block)
