"""Drafts a segment by what a look at its samples shows."""

import functools

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge
from nextpix.encoder.structure.events import draft_events
from nextpix.encoder.structure.probe import EVENTS, MOSAIC, NOTHING, probe
from nextpix.encoder.structure.ycbcr import find_arrangement, points_of
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.encoder.values.mapping import draft_values
from nextpix.format.stacking import Stacking, split_mosaic
from nextpix.format.values.scales import Scale
from nextpix.format.values.words import as_words
from nextpix.runtime.buffers import read_only

_SMALLEST = 1 << 10  # samples


def draft_probed(
    planes: np.ndarray, stacking: Stacking, rounded_to: Scale | None, judge: Judge
) -> Draft | None:
    """None unless the planes are events or a mosaic."""
    if planes.size < _SMALLEST:
        return None
    lowest_flag, (_, height, width) = _lowest_flag(planes.dtype), planes.shape
    found, background = probe(read_only(as_words(planes)), height, width, lowest_flag)
    if found == NOTHING or (found == MOSAIC and (stacking.width or stacking.colours)):
        return None
    if found == MOSAIC:
        return [_arranged(stacking, "mosaic"), *draft_values(split_mosaic(planes), rounded_to, judge)]
    draft = draft_events(planes, background, None if found == EVENTS else lowest_flag, judge)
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
    exceptions = [b"\0"] if strays is None else [b"\1", *draft_exceptions(planes, strays)]
    return [_arranged(stacking, arrangement), *exceptions, *draft_values(points, None, judge)]


def _arranged(stacking: Stacking, arrangement: str) -> Coded:
    return Coded([stacking._replace(arrangement=arrangement).to_bytes()], format=2)


@functools.cache
def _lowest_flag(dtype: np.dtype) -> int:
    """As a word: infinity, or the highest few signed integers."""
    if dtype.kind == "f":
        return as_words(np.array([np.inf], dtype)).item()
    return (1 << 8 * dtype.itemsize - 1) - 4
