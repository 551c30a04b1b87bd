"""Where each pixel lives while a block of planes is coded.

A plane is cut into strips, which run in lockstep. Every row is a *lane*. Row y of a strip in plane z
codes its column x in front x + 2y + 5z, so a front's pixels do not depend on each other, and a strip's
share of a front is a run of adjacent lanes. The *ring* holds the channels of the last few fronts,
each as a row of lanes, which makes any neighbour of sixteen pixels one vector load. A channel has only as
many rows, its *slots*, as the model looks back at it, so that the ring stays in the cache.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.intensity import DIRECT, FIRST_TRAIL, PLANE_LAG, REACH, UNKNOWN, VALUE
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, Vec, get, load, put, store

TALLEST_STRIP = 512
MOST_LANES = 8192
SPARE_LANES = REACH + 1  # between strips, for the cells above and below them
LEAD = 3 * REACH  # fronts before a strip's first pixel that hold cells of its border


class Block(NamedTuple):
    """A box of the planes that is coded without a look outside it."""

    planes: int
    rows: int
    columns: int
    strip_rows: int
    first_sample: int  # flat index of its corner
    plane_pitch: int  # samples from one plane to the next


class Ring(NamedTuple):
    cells: np.ndarray  # float32 (slots of all channels, lanes)
    blank: np.ndarray  # float32 (channels,): what lies before a strip's first pixel
    slots: np.ndarray  # int32 (channels, 2): each channel's first slot, and their count less one
    origins: np.ndarray  # int32 (depths, 3, cells): the model's cells as fronts back, last slot and offset
    offsets: np.ndarray  # int32 (depths, cells): the same as flat offsets from a lane, in the current front


class Run(NamedTuple):
    """A strip's share of a front."""

    plane: int
    lane: int  # of its first pixel
    length: int
    row: int  # of its first pixel, within the strip
    column: int  # of its first pixel; each further one lies two to the left
    sample: int  # flat index of its first pixel


def cut_into_blocks(shape: tuple[int, ...], strip_rows: int) -> list[Block]:
    """Blocks of whole strips, in coding order, with few enough lanes to bound the ring's memory."""
    planes, rows, columns = shape
    most_strips = MOST_LANES // (strip_rows + SPARE_LANES)
    depth = min(planes, most_strips)
    height = most_strips // depth * strip_rows
    return [
        Block(
            min(depth, planes - z),
            min(height, rows - y),
            columns,
            strip_rows,
            (z * rows + y) * columns,
            rows * columns,
        )
        for z in range(0, planes, depth)
        for y in range(0, rows, height)
    ]


def lanes_for(block: Block) -> int:
    strips = block.planes * -(-block.rows // block.strip_rows)
    lanes = strips * (block.strip_rows + SPARE_LANES) + 2 * LANES
    return (lanes // LANES + 1 | 1) * LANES  # an odd number of cache lines spreads over the cache's sets


@inline
def strip_lane(block: Block, plane: int, strip: int) -> int:
    strips = (block.rows + block.strip_rows - 1) // block.strip_rows
    return (plane * strips + strip) * (block.strip_rows + SPARE_LANES) + LANES


@inline
def live_planes(block: Block, front: int) -> tuple[int, int]:
    """The range of planes that have a pixel, or a border, in this front."""
    span = block.columns + 2 * block.strip_rows + REACH
    return max(front - span, 0) // PLANE_LAG, min((front + LEAD) // PLANE_LAG + 1, block.planes)


@inline
def rows_between(time: int, rows: int, first_column: int, end_column: int) -> tuple[int, int]:
    """The range of a strip's rows whose column at `time`, its own count of fronts, is in a range."""
    return max((time - end_column + 2) >> 1, 0), min(((time - first_column) >> 1) + 1, rows)


@inline
def run_of(block: Block, front: int, plane: int, strip: int) -> Run:
    time, top_row = front - PLANE_LAG * plane, strip * block.strip_rows
    first, end = rows_between(time, min(block.strip_rows, block.rows - top_row), 0, block.columns)
    column = time - 2 * first
    sample = block.first_sample + plane * block.plane_pitch + (top_row + first) * block.columns + column
    return Run(plane, strip_lane(block, plane, strip) + first, max(end - first, 0), first, column, sample)


@inline
def slot_start(ring: Ring, front: int, channel: int) -> int:
    first, last = get(ring.slots, 2 * channel), get(ring.slots, 2 * channel + 1)
    return (first + (front & last)) * ring.cells.shape[1]


@inline
def aim_at_front(ring: Ring, front: int) -> None:
    depths, cells = ring.offsets.shape
    for depth in range(depths):
        for at in range(0, cells, LANES):
            origin = 3 * depth * cells + at
            slot = (front - load(ring.origins, origin)) & load(ring.origins, origin + cells)
            offset = slot * ring.cells.shape[1] + load(ring.origins, origin + 2 * cells)
            store(ring.offsets, depth * cells + at, offset)


@inline
def extend_borders(ring: Ring, block: Block, front: int, plane: int, strip: int) -> None:
    """Fill this front's cells around a strip, so that smooth data stays smooth there.

    Right of the image a cell repeats its left neighbour, and left of it its upper right one. Above and
    below, it repeats the edge row's cell of the same front.
    """
    cells, lane = ring.cells, strip_lane(block, plane, strip)
    time, rows = front - PLANE_LAG * plane, min(block.strip_rows, block.rows - strip * block.strip_rows)
    right = rows_between(time, rows, block.columns, block.columns + REACH)
    left = rows_between(time, rows, -REACH, 0)
    for channel in range(VALUE, len(ring.blank)):
        if DIRECT <= channel < FIRST_TRAIL:
            continue
        to, source = slot_start(ring, front, channel) + lane, slot_start(ring, front - 1, channel) + lane
        copies, blank = channel != UNKNOWN, get(ring.blank, channel)
        for k in range(REACH // 2):  # a row lags two columns, so a side holds no more cells than these
            row = right[0] + k
            if row < right[1]:
                put(cells, to + row, get(cells, source + row) if copies else blank)
            row = left[0] + k
            if row < left[1]:
                put(cells, to + row, get(cells, source + row - 1) if copies and row > 0 else blank)
        if time < 0:
            put(cells, to, blank)
        if time < block.columns + 2 * REACH:
            above = get(cells, to) if copies else blank
            for row in range(1, REACH + 1):
                put(cells, to - row, above)
        if block.planes > 1:
            put(cells, to + rows, get(cells, to + rows - 1) if copies else blank)


@inline
def recall(ring: Ring, front: int, channel: int, lane: int) -> Vec:
    return load(ring.cells, slot_start(ring, front, channel) + lane)


@inline
def note(ring: Ring, front: int, channel: int, lane: int, content: Vec) -> None:
    store(ring.cells, slot_start(ring, front, channel) + lane, content)


@inline
def cell(ring: Ring, number: int, lane: int) -> Vec:
    """One of the model's cells, for the sixteen pixels from `lane` on."""
    return load(ring.cells, get(ring.offsets, number) + lane)


@inline
def contrast(ring: Ring, number: int, lane: int) -> Vec:
    return cell(ring, number, lane) - cell(ring, number + 1, lane)
