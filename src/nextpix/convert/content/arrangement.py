"""An array whose axes a layout has reordered, joined, added or split off, and the way back.

Recipes and skeletons address an array as its source had it. docs/format/archives.md specifies the attribute.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from nextpix import grid
from nextpix.convert.content.nodes import Array, Source, show
from nextpix.convert.content.stored_json import checked, without_defaults
from nextpix.convert.content.view import derived
from nextpix.errors import CorruptDataError
from nextpix.grid import Index, Region, Shape
from nextpix.stores.loss import loss_attributes, loss_steps

_ATTRIBUTE = "nextpix_arrangement"
Axes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Arrangement:
    array: str  # the whole's path, which tells its parts from those of another
    shape: Shape  # of the whole
    axes: Axes  # for each axis of a part, those of the whole that it joins, slowest first; none if it is new
    at: Index = ()  # where the part lies along the whole's other axes

    @property
    def outer(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if not any(axis in joined for joined in self.axes)]

    @property
    def order(self) -> list[int]:
        return [*self.outer, *itertools.chain(*self.axes)]

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.outer)

    def of_part(self, lengths: Sequence[int]) -> Shape:
        """The whole's shape or chunks, as a part has them."""
        return tuple(lengths[joined[0]] * self._step(joined) if joined else 1 for joined in self.axes)

    def _step(self, joined: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in joined[1:])

    def __call__(self, read: Callable[[Region], np.ndarray], region: Region) -> np.ndarray:
        """A region of the part, from a reader of the whole."""
        wanted, cuts = list(grid.whole(self.shape)), []
        for axis, index in zip(self.outer, self.at, strict=True):
            wanted[axis] = slice(index, index + 1)
        for joined, span in zip(self.axes, region, strict=True):
            step = self._step(joined)
            for axis in joined[:1]:
                wanted[axis] = slice(span.start // step, -(-span.stop // step))
            cuts.append(slice(span.start % step, span.start % step + span.stop - span.start))
        values = read(tuple(wanted))
        return np.ascontiguousarray(values.transpose(self.order).reshape(self.of_part(values.shape))[*cuts])

    def read_whole(self, parts: dict[Index, Array], region: Region) -> np.ndarray:
        own, wide = [slice(0, 1)] * len(self.axes), list(region)
        for number, joined in enumerate(self.axes):
            for axis in joined[:1]:
                step = self._step(joined)
                own[number] = slice(region[axis].start * step, region[axis].stop * step)
            for axis in joined[1:]:
                wide[axis] = slice(0, self.shape[axis])
        places = itertools.product(*(range(region[axis].start, region[axis].stop) for axis in self.outer))
        read = [parts[place].read(tuple(own)) for place in places]
        lengths = grid.extent(tuple(wide))
        values = (read[0] if len(read) == 1 else np.stack(read)).reshape([lengths[k] for k in self.order])
        return values.transpose(np.argsort(self.order))[grid.within(region, tuple(wide))]


def arranged(array: Array, axes: Axes) -> dict[Index, Array]:
    """A part for each place along the axes that are not named."""
    if axes == tuple((axis,) for axis in range(len(array.shape))):
        return {(): array}
    whole, stored = Arrangement(array.path, array.shape, axes), array.list_chunks()
    array = dataclasses.replace(array, measure=array.measure and functools.cache(array.measure))
    written = defaultdict[Index, set[Index]](set)  # the cells of each part, by the cell that it lies in
    for cell in stored or ():
        written[tuple(cell[axis] for axis in whole.outer)].add(
            tuple(cell[one[0]] if one else 0 for one in axes)
        )

    def part_at(at: Index) -> Array:
        place = tuple(index // array.written_grain[axis] for axis, index in zip(whole.outer, at, strict=True))
        cells = None if stored is None or not array.chunks else written[place]
        return _part(array, dataclasses.replace(whole, at=at), cells)

    return {at: part_at(at) for at in itertools.product(*(range(array.shape[axis]) for axis in whole.outer))}


def _part(array: Array, how: Arrangement, cells: set[Index] | None) -> Array:
    history = json.dumps([without_defaults(one) for one in (*arrangements(array), how)])
    part = derived(
        array,
        how,
        attrs=array.attrs | {_ATTRIBUTE: history},
        shape=how.of_part(array.shape),
        chunks=array.chunks and how.of_part(array.chunks),
        shards=array.shards and how.of_part(array.shards),
        list_chunks=lambda: cells,
    )
    part.measure = lambda: array.stored_bytes // how.count
    return part


def arrangements(array: Array) -> list[Arrangement]:
    """Those that it has been through, oldest first."""
    if _ATTRIBUTE not in array.attrs:
        return []
    try:
        found, shape = checked(list[Arrangement], json.loads(array.attrs[_ATTRIBUTE])), array.shape
    except (RecursionError, TypeError, ValueError):
        raise _damaged(array) from None
    for how in reversed(found):
        is_sound = sorted(how.order) == list(range(len(how.shape))) and min(how.shape, default=0) > 0
        if not is_sound or len(how.at) != len(how.outer):
            raise _damaged(array)
        if how.of_part(how.shape) != shape:  # another program has copied the attribute, or resized the array
            return []
        shape = how.shape
    return found


def _damaged(array: Array) -> CorruptDataError:
    return CorruptDataError(f"the attribute {_ATTRIBUTE} of {show(array.path)} is damaged")


class Wholes:
    """The arrays that a store's arrays are parts of."""

    def __init__(self, store: Source) -> None:
        self._store = store

    @functools.cached_property
    def _parts(self) -> dict[object, list[Array]]:
        parts = defaultdict(list)
        for array in self._store.arrays:
            parts[_whole_of(array)].append(array)
        return parts

    def with_other_parts(self, paths: Container[str]) -> set[str]:
        """These arrays, and all that were split from the same ones."""
        wanted = (parts for parts in self._parts.values() if any(part.path in paths for part in parts))
        return {part.path for parts in wanted for part in parts}

    def as_it_was(self, array: Array, original: Array | None = None) -> Array:
        """The whole that an array is a part of. An `original` may have been arranged before."""
        depth = len(arrangements(original)) if original else 0
        for how in reversed(arrangements(array)[depth:]):
            others = self._parts[_whole_of(array)] if how.count > 1 else [array]
            array = _joined(how, array, {arrangements(one)[-1].at: one for one in others})
        return array


def _whole_of(array: Array) -> object:
    history = arrangements(array)
    is_split = history and history[-1].count > 1
    return (len(history), dataclasses.replace(history[-1], at=())) if is_split else array.path


def _joined(how: Arrangement, first: Array, parts: dict[Index, Array]) -> Array:
    places = itertools.product(*(range(how.shape[axis]) for axis in how.outer))
    if not all(place in parts for place in places):
        raise CorruptDataError(f"an array that belongs with {show(first.path)} has been lost")
    chunks = [1] * len(how.shape)
    for joined, length in zip(how.axes, first.grain, strict=True):
        for axis in reversed(joined):
            chunks[axis] = length if axis == joined[0] else how.shape[axis]
            length = -(-length // how.shape[axis])
    losses = {json.dumps(steps): steps for steps in (loss_steps(one.attrs) for one in parts.values())}
    earlier = json.dumps([without_defaults(one) for one in arrangements(first)[:-1]])
    return Array(
        first.path,
        first.attrs | {_ATTRIBUTE: earlier} | loss_attributes([*itertools.chain(*losses.values())]),
        shape=how.shape,
        dtype=first.dtype,
        fill=first.fill,
        chunks=tuple(chunks),
        reader=lambda region: how.read_whole(parts, region),
        measure=lambda: sum(one.stored_bytes for one in parts.values()),
    )
