"""Reading a series. Its planes are stacked along a new first axis, and one file is open at a time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.convert import places
from nextpix.convert.content.image import Image, Size, describe
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note
from nextpix.convert.formats import ome_xml
from nextpix.convert.formats.folder import OneOpenAtATime
from nextpix.convert.formats.format import FileSource, Format, Slot
from nextpix.convert.formats.series import finding
from nextpix.convert.formats.tiff import file_set
from nextpix.convert.recipes.spans import Extent, Placement
from nextpix.errors import CorruptDataError
from nextpix.grid import Region, Shape
from nextpix.stores.conventions import SERIES_FILES, SERIES_RANGES

_MOST_READ_WHOLE = 1 << 24  # bytes of a plane; reading less of it at once would reopen its file each time
_EVEN = 0.01  # of a step; headers round their positions


class SeriesSource(FileSource):
    location: places.Series

    def __init__(self, location: str, format: Format) -> None:
        super().__init__(location, format)
        self.known_as = self.location.paths[0]
        self.in_series = dict.fromkeys(self.location.names, "")
        self.place = Placement
        self.unaccounted = lambda: [Note("", "each of its files has a header of its own")]
        self._opened = self.enter_context(OneOpenAtATime())
        self._set: dict[str, Any] | None = None  # how to place each file of an OME-TIFF set
        self._placements: dict[str, Placement] = {}  # those that are small enough to keep
        self._paths = self.location.paths  # in the array's order

    def load(self) -> None:
        if file_set.names_of(self._paths[0]):
            self._set = file_set.load(self)
        else:
            self._load_planes()

    def files(self) -> Iterator[tuple[str, str, Placement]]:
        for number, path in enumerate(self._paths):
            name = places.name_of(path)
            if self._set is not None:
                with self._set[name]() as placement:
                    yield name, path, placement
            else:
                own = self._placements.get(path) or self._opened.source(path).place()
                index = tuple(map(int, np.unravel_index(number, self._stack)))
                stacked = functools.partial(Extent.in_a_stack, index=index, dropped=self._dropped)
                yield name, path, own.with_extents(stacked)

    def _load_planes(self) -> None:
        slots: dict[str, Slot] = {}
        kinds, stored_bytes = set(), 0
        ranges: dict[tuple[Any, ...], None] = {}
        for path in self._paths:
            member = self._opened.source(path)
            plane = finding.plane_of(member)
            kinds.add(plane and finding.kind_of(member, plane))
            if plane is None or len(kinds) > 1:
                raise CorruptDataError(f"{places.name_of(path)} is unlike the other planes of its series")
            if path == self._paths[0]:
                first, attrs, self.notes = plane, dict(plane.attrs), list(member.notes)
            attrs, stored_bytes = _shared(attrs, plane.attrs), stored_bytes + plane.stored_bytes
            ranges[plane.attrs.get("valid_min"), plane.attrs.get("valid_max")] = None
            self.least_memory = max(self.least_memory, member.least_memory)
            slots |= {path: member.slot} if member.slot else {}
            placement = member.place()
            if len(spans := list(itertools.islice(placement.spans(), 2))) == 1 and isinstance(
                spans[0], Extent
            ):
                self._placements[path] = dataclasses.replace(placement, spans=spans.copy)
        attrs.pop(ome_xml.ATTRIBUTE, None)  # it describes one plane
        attrs |= {SERIES_RANGES: to_json(list(map(list, ranges)))} if len(ranges) > 1 else {}
        axes, sizes = self._by_position(slots, attrs) if slots else self._by_name(first)
        self._dropped = int(len(first.shape) > 2 and first.shape[0] == 1)  # the stack's axis takes its place
        shape, is_small = first.shape[self._dropped :], first.nbytes <= _MOST_READ_WHOLE
        grain = shape if is_small else first.grain[self._dropped :]
        array = Array(
            "",
            attrs | {SERIES_FILES: to_json(list(map(places.name_of, self._paths)))},
            shape=(*self._stack, *shape),
            dtype=first.dtype,
            chunks=(1,) * len(self._stack) + grain,
            codec=first.codec,
            holds_flags=first.holds_flags,
            reader=functools.partial(self._read, first.path, first.dtype),
            measure=lambda: stored_bytes,
        )
        describe(array, Image((*axes, *(first.dims or ())[self._dropped :]), sizes))  # type: ignore[arg-type]
        self.add(array)

    def _by_name(self, first: Array) -> tuple[tuple[str, ...], dict[str, Size]]:
        """The letter before the number that counts may name the axis, as in `cell_t017.tif`."""
        self._stack: Shape = (len(self._paths),)
        numbers = list(map(finding.numbers_in, self._paths))
        counting = finding.counter_among(numbers) or 0
        steps = np.diff(np.array([one[counting] for one in numbers], object))
        if (steps != steps.min()).any():
            self.notes.append(Note("", f"its numbers have gaps; {SERIES_FILES} names the file of each plane"))
        before = re.split(r"[0-9]+", places.name_of(self._paths[0]))[counting].lower()
        letter = re.search(r"(?<![a-z])([tz])[_-]?$", before)
        return (letter[1] if letter and letter[1] not in (first.dims or ()) else "plane",), {}

    def _by_position(
        self, slots: dict[str, Slot], attrs: dict[str, Any]
    ) -> tuple[tuple[str, ...], dict[str, Size]]:
        """A volume that was taken several times gets two axes."""
        self._paths.sort(key=lambda path: (slots[path].position, places.in_natural_order(path)))
        depths = {path: slot.position[0] for path, slot in slots.items()}
        repeats = [list(paths) for _, paths in itertools.groupby(self._paths, depths.get)]
        self._stack, axes = (len(self._paths),), ("z" if len(repeats) == len(self._paths) else "plane",)
        if len(repeats) > 1 and len(repeats[0]) > 1 and len(set(map(len, repeats))) == 1:
            self._stack, axes = (len(repeats[0]), len(repeats)), ("t", "z")  # type: ignore[assignment]
            self._paths = [path for volume in zip(*repeats, strict=True) for path in volume]
        attrs |= {"series_corner": corner} if (corner := slots[self._paths[0]].corner) else {}
        for name in slots[self._paths[0]].own:
            values = [slots[path].own[name] for path in self._paths]
            attrs |= {f"series_{name}": values} if len(set(values)) > 1 else {}
        steps = np.diff([depths[paths[0]] for paths in repeats])
        if "z" not in axes:
            return axes, {}
        if np.ptp(steps) <= _EVEN * steps.mean():
            return axes, {"z": Size(round(float(steps.mean()), 6), "mm")}
        self.notes.append(Note("", "its slices are unevenly spaced; series_depths gives each one's place"))
        attrs["series_depths"] = [depths[path] for path in self._paths]
        return axes, {}

    def _read(self, array: str, dtype: np.dtype, region: Region) -> np.ndarray:
        outer, inner = region[: len(self._stack)], region[len(self._stack) :]
        values = np.empty((math.prod(grid.extent(outer)), *grid.extent(inner)), dtype)
        indices = itertools.product(*(range(part.start, part.stop) for part in outer))
        for plane, index in zip(values, indices, strict=True):
            path = self._paths[np.ravel_multi_index(index, self._stack)]
            plane[...] = self._opened.read(path, array, (slice(0, 1),) * self._dropped + inner)
        return values.reshape(grid.extent(region))


def _shared(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """The attributes, and the entries of a header, that both have alike."""
    shared = {}
    for name, value in ours.items():
        if name not in theirs:
            continue
        if isinstance(value, dict) and isinstance(theirs[name], dict):
            shared[name] = _shared(value, theirs[name])
        elif to_json(value) == to_json(theirs[name]):
            shared[name] = value
    return shared
