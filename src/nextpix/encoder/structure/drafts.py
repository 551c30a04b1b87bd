"""Drafts a segment by what a look at its samples shows."""

import functools
from collections.abc import Callable

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge
from nextpix.encoder.structure.events import draft_events
from nextpix.encoder.structure.probe import EVENTS, MIRROR, MOSAIC, NOTHING, probe
from nextpix.encoder.structure.ycbcr import find_arrangement, points_of
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.encoder.values.mapping import draft_values
from nextpix.format.mirrors import Mirror
from nextpix.format.stacking import Stacking, split_mosaic
from nextpix.format.values.scales import Scale
from nextpix.format.values.words import as_words
from nextpix.runtime.buffers import read_only

_SMALLEST = 1 << 10  # samples
_STRAYS_IN = 24  # more than one in so many samples cost more than the points save


def draft_probed(
    planes: np.ndarray,
    stacking: Stacking,
    is_padded: bool,
    rounded_to: Scale | None,
    judge: Judge,
    encode_part: Callable[[np.ndarray, Scale | None], Coded],
) -> Draft | None:
    """None unless the planes are events, mirror images or a mosaic."""
    if planes.size < _SMALLEST:
        return None
    (lowest_flag, is_float), (_, height, width) = _traits(planes.dtype), planes.shape
    may_mirror = is_float and not is_padded
    found, detail = probe(read_only(as_words(planes)), height, width, lowest_flag, may_mirror)
    if found == NOTHING or (found == MOSAIC and (stacking.width or stacking.colours)):
        return None
    if found == MOSAIC:
        return [_arranged(stacking, "mosaic"), *draft_values(split_mosaic(planes), rounded_to, judge)]
    if found == MIRROR:
        mirror = Mirror.of(detail)
        near, misses = mirror.split(planes)
        parts = encode_part(near, rounded_to).as_section(), encode_part(misses, None)
        return [_arranged(stacking, "mirror"), mirror.to_bytes(), *parts]
    draft = draft_events(planes, detail, None if found == EVENTS else lowest_flag, judge)
    return draft and [stacking._replace(colours=False).to_bytes(), *draft]


def draft_decoded_jpeg(segment: np.ndarray, stacking: Stacking, judge: Judge) -> Draft | None:
    if segment.ndim < 3 or segment.dtype != np.uint8 or stacking.width or segment.size < _SMALLEST:
        return None
    moved = segment if stacking.axes is None else segment.transpose(stacking.axes)
    if moved.shape[-3] != 3 or not (arrangement := find_arrangement(moved)):
        return None
    stacking = Stacking(stacking.axes)
    planes = stacking.stack(segment)
    points, strays = points_of(planes, arrangement != "ycbcr")
    if strays is not None and _STRAYS_IN * np.count_nonzero(strays) > strays.size:
        return None
    exceptions = [b"\0"] if strays is None else [b"\1", *draft_exceptions(planes, strays)]
    return [_arranged(stacking, arrangement), *exceptions, *draft_values(points, None, judge)]


def _arranged(stacking: Stacking, arrangement: str) -> Coded:
    return Coded([stacking._replace(arrangement=arrangement).to_bytes()], format=2)


@functools.cache
def _traits(dtype: np.dtype) -> tuple[int, bool]:
    """(the lowest flag as a word, whether it is a float). Flags are infinite, or the highest integers."""
    if dtype.kind == "f":
        return as_words(np.array([np.inf], dtype)).item(), True
    return (1 << 8 * dtype.itemsize - 1) - 4, False
