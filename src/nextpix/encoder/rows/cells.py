"""Planes in the order of the passes, and the spans that are not worth coding."""

import numpy as np

from nextpix.format.predictors.rows.passes import SPAN
from nextpix.runtime.buffers import aligned_empty, read_only
from nextpix.runtime.intrinsics import count_bits
from nextpix.runtime.jit import kernel
from nextpix.runtime.packing import deinterleave
from nextpix.runtime.simd import LANES, get, ints, lane_numbers, load, mask_bits, put, store, where

_SHORTEST_RUN, _LONG_RUN = 6, 48  # rows; a long run always pays
_CHANGES_PER_RUN = 400  # a run costs some 20 bits, and a changed pixel at least 3


def to_cells(planes: np.ndarray, base: int, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int32 (rows, 2, spans * LANES): value << 8 | 1, or 0 for no pixel. And how each span changed."""
    if planes.itemsize > 4:
        planes, base = np.subtract(planes, planes.dtype.type(base), dtype=np.int32, casting="unsafe"), 0
    flat = read_only(planes)
    cells = aligned_empty(live.size * SPAN, np.int32).reshape(len(live), 2, -1)
    changes = np.empty(live.shape[::-1], np.uint8)
    _spread(flat, *planes.shape[1:], base, live, cells, changes, np.zeros(SPAN, flat.dtype))
    return cells, changes


@kernel
def _spread(
    flat: np.ndarray,
    rows: int,
    columns: int,
    base: int,
    live: np.ndarray,
    cells: np.ndarray,
    changes: np.ndarray,
    tail: np.ndarray,
) -> None:
    spans, half = live.shape[1], cells.shape[2]
    for row in range(len(live)):
        has_north = row % rows > 0
        for span in range(spans):
            first, at = row * columns + span * SPAN, 2 * row * half + span * LANES
            if first + SPAN <= len(flat):
                even, odd = deinterleave(load(flat, first), load(flat, first + LANES))
            else:
                for k in range(len(flat) - first):
                    put(tail, k, get(flat, first + k))
                even, odd = deinterleave(load(tail, 0), load(tail, LANES))
            bits = ints(get(live, row * spans + span)) >> 2 * lane_numbers()
            even = where(bits & 1 == 0, 0, even - base << 8 | 1)
            odd = where(bits & 2 == 0, 0, odd - base << 8 | 1)
            store(cells, at, even)
            store(cells, at + half, odd)
            changed = 1
            if has_north:
                changed = count_bits(
                    mask_bits((even ^ load(cells, at - 2 * half) | odd ^ load(cells, at - half)) != 0)
                )
            put(changes, span * len(live) + row, changed)


def flat_runs(changes: np.ndarray, live: np.ndarray) -> np.ndarray:
    """For `leave_out`: the longest runs of spans that equal the row above, while they cost little."""
    found = np.empty((changes.size // _SHORTEST_RUN + 1, 2), np.int64)
    count, changed = _find_runs(changes, live, found)
    found, most = found[:count], changed // _CHANGES_PER_RUN + 4
    if count > most:
        lengths = found[:, 1] - found[:, 0]
        found = found[lengths > min(np.partition(lengths, -most - 1)[-most - 1], _LONG_RUN)]
    runs = found.reshape(-1)
    runs[1:] -= runs[:-1].copy()
    return runs


@kernel
def _find_runs(changes: np.ndarray, live: np.ndarray, found: np.ndarray) -> tuple[int, int]:
    """Their starts and ends. Spans that are all gaps are left out anyway."""
    count = changed = 0
    spans, rows = changes.shape
    for span in range(spans):
        start = 0
        for row in range(rows + 1):
            change = get(changes, span * rows + row) if row < rows else 1
            changed += change
            if change:
                if row - start >= _SHORTEST_RUN and get(live, start * spans + span):
                    found[count, 0], found[count, 1] = span * rows + start, span * rows + row
                    count += 1
                start = row + 1
    return count, changed
