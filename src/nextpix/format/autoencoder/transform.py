"""Running a linear transform along one axis of an array, through onnxruntime.

The unit of work is a cell: one vector of the wiring, on sixteen neighbouring lines. Cells fill the columns
of the session's input. Those that hold only zeros, which are many at low rates, skip it.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.graphs.transform import COLUMNS, LARGEST_INPUT
from nextpix.format.models.roles.autoencoder import WEIGHT_UNIT
from nextpix.runtime import simd
from nextpix.runtime.intrinsics import load_narrowed, store_rounded, transpose_square
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.network import Network
from nextpix.runtime.network_call import run_network
from nextpix.runtime.session import borrow_session
from nextpix.runtime.simd import LANES, floats, get, load, magnitude, mask_bits, maximum, minimum, put, store

_CELLS = COLUMNS // LANES

Origin = tuple[int, int, int]  # of a cell: its item, its vector and its first line


class Wiring(NamedTuple):
    """Where along the axis each vector's inputs come from, and where its outputs go."""

    sources: np.ndarray  # int64 (vectors, inputs)
    signs: np.ndarray  # float32 (vectors, inputs)
    targets: np.ndarray  # int64 (vectors, outputs); -1 drops the output
    length: int  # of the axis afterwards


def apply(part: Network, wiring: Wiring, source: np.ndarray, turn: bool) -> np.ndarray:
    """Transform the middle axis of `source`, float32 (a, n, b). With `turn`, that axis becomes the last.

    Turning needs a transform of sixteen outputs. Places that no output goes to are zero.
    """
    count, _, lines = source.shape
    target = np.zeros((count, lines, wiring.length) if turn else (count, wiring.length, lines), np.float32)
    cells, square = np.empty((_CELLS, 3), np.int64), np.zeros(LANES * LANES, np.float32)
    with borrow_session(part, 1, 1) as session:
        _apply(
            session.handles, *session.inputs, *session.outputs, wiring, source, target, turn, cells, square
        )
    return target


@inline
def _load(
    inputs: np.ndarray, cell: int, wiring: Wiring, source: np.ndarray, origin: Origin, square: np.ndarray
) -> int:
    """Returns whether the cell holds anything but zeros."""
    (item, vector, line), (_, length, lines) = origin, source.shape
    width, count, largest = wiring.sources.shape[1], min(lines - line, LANES), floats(0)
    ahead = min(vector + 2, len(wiring.sources) - 1)
    for k in range(width):
        first = (item * length + get(wiring.sources, vector * width + k)) * lines + line
        simd.prefetch(
            source, (item * length + get(wiring.sources, ahead * width + k)) * lines + line + LANES - 1
        )
        if first + LANES <= source.size:  # lanes beyond the last line are never stored
            values = load(source, first)
        else:
            for lane in range(count):
                put(square, lane, get(source, first + lane))
            values = load(square, 0)
        values = maximum(
            minimum(values * get(wiring.signs, vector * width + k), LARGEST_INPUT), -LARGEST_INPUT
        )
        store_rounded(inputs, k * COLUMNS + cell * LANES, values)
        largest = maximum(largest, magnitude(values))
    return mask_bits(largest > 0.5) & ((1 << count) - 1) != 0


@inline
def _store_rows(
    outputs: np.ndarray, cell: int, wiring: Wiring, target: np.ndarray, origin: Origin, square: np.ndarray
) -> None:
    (item, vector, line), (_, length, lines) = origin, target.shape
    for k in range(wiring.targets.shape[1]):
        place = wiring.targets[vector, k]
        if place >= 0:
            values = load_narrowed(outputs, k * COLUMNS + cell * LANES) * (1 / WEIGHT_UNIT)
            first = (item * length + place) * lines + line
            if line + LANES <= lines:
                store(target, first, values)
            else:
                store(square, 0, values)
                for lane in range(lines - line):
                    put(target, first + lane, get(square, lane))


@inline
def _store_turned(
    outputs: np.ndarray, cell: int, wiring: Wiring, target: np.ndarray, origin: Origin, square: np.ndarray
) -> None:
    (item, vector, line), (_, lines, length) = origin, target.shape
    place, in_order = wiring.targets[vector, 0], True
    for k in range(LANES):
        store(square, k * LANES, load_narrowed(outputs, k * COLUMNS + cell * LANES) * (1 / WEIGHT_UNIT))
        in_order &= get(wiring.targets, vector * LANES + k) == place + k
    transpose_square(square, 0)
    for lane in range(min(lines - line, LANES)):
        first = (item * lines + line + lane) * length
        if in_order:
            store(target, first + place, load(square, lane * LANES))
        else:
            for k in range(LANES):
                own = get(wiring.targets, vector * LANES + k)
                if own >= 0:
                    put(target, first + own, get(square, lane * LANES + k))


@kernel
def _apply(
    handles: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    wiring: Wiring,
    source: np.ndarray,
    target: np.ndarray,
    turn: bool,
    cells: np.ndarray,
    square: np.ndarray,
) -> None:
    vectors, lines = len(wiring.sources), source.shape[2]
    left, filled = len(source) * vectors * -(-lines // LANES), 0
    for item in range(len(source)):
        # A band of lines at a time: a whole turned row of cells would touch too many pages.
        for start in range(0, lines, 4 * LANES):
            for vector in range(vectors):
                for line in range(start, min(start + 4 * LANES, lines), LANES):
                    cells[filled, 0], cells[filled, 1], cells[filled, 2] = item, vector, line
                    filled += _load(inputs, filled, wiring, source, (item, vector, line), square)
                    left -= 1
                    if filled == _CELLS or (filled and not left):
                        run_network(handles, 1)
                        for cell in range(filled):
                            origin = cells[cell, 0], cells[cell, 1], cells[cell, 2]
                            if turn:
                                _store_turned(outputs, cell, wiring, target, origin, square)
                            else:
                                _store_rows(outputs, cell, wiring, target, origin, square)
                        filled = 0
