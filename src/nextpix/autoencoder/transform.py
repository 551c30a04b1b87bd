"""Running a linear transform along one axis of an array, through onnxruntime."""

from typing import NamedTuple

import numpy as np

from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import get, put
from nextpix.models import Model
from nextpix.models.call import run_network
from nextpix.models.graphs.transform import COLUMNS, LARGEST_INPUT
from nextpix.models.roles.autoencoder import WEIGHT_UNIT, part
from nextpix.models.session import borrow_session


class Wiring(NamedTuple):
    """Where along the axis each vector's inputs come from, and where its outputs go."""

    sources: np.ndarray  # int64 (vectors, inputs)
    signs: np.ndarray  # float32 (vectors, inputs)
    targets: np.ndarray  # int64 (vectors, outputs); -1 drops the output
    length: int  # of the axis afterwards


def apply(model: Model, name: str, wiring: Wiring, source: np.ndarray, turn: bool) -> np.ndarray:
    """Transform the middle axis of `source`, float32 (a, n, b). With `turn`, that axis becomes the last."""
    count, _, lines = source.shape
    shape = (count, lines, wiring.length) if turn else (count, wiring.length, lines)
    is_full = np.count_nonzero(wiring.targets >= 0) == wiring.length
    target = (np.empty if is_full else np.zeros)(shape, np.float32)
    with borrow_session(part(model, name), 1, 1) as session:
        _apply(session.handles, session.inputs[0], session.outputs[0], wiring, source, target, turn)
    return target


@inline
def _load(
    inputs: np.ndarray, column: int, wiring: Wiring, source: np.ndarray, run: int, line: int, count: int
) -> None:
    _, length, lines = source.shape
    vectors, width = wiring.sources.shape
    item, vector = divmod(run, vectors)
    largest = np.float32(LARGEST_INPUT)
    for k in range(width):
        first = (item * length + wiring.sources[vector, k]) * lines + line
        sign = wiring.signs[vector, k]
        for at in range(count):
            value = get(source, first + at) * sign
            value = value if value < largest else largest
            put(inputs, k * COLUMNS + column + at, np.rint(value if value > -largest else -largest))


@inline
def _store(
    outputs: np.ndarray,
    column: int,
    wiring: Wiring,
    target: np.ndarray,
    turn: bool,
    run: int,
    line: int,
    count: int,
) -> None:
    vectors, width = wiring.targets.shape
    item, vector = divmod(run, vectors)
    origin, pitch = item * target.shape[1] * target.shape[2], target.shape[2]
    if turn:
        for at in range(count):
            first = origin + (line + at) * pitch
            for k in range(width):
                place = get(wiring.targets, vector * width + k)
                if place >= 0:
                    put(target, first + place, get(outputs, k * COLUMNS + column + at) * (1 / WEIGHT_UNIT))
        return
    for k in range(width):
        first = origin + wiring.targets[vector, k] * pitch + line
        for at in range(count if wiring.targets[vector, k] >= 0 else 0):
            put(target, first + at, get(outputs, k * COLUMNS + column + at) * (1 / WEIGHT_UNIT))


@kernel
def _apply(
    handles: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    wiring: Wiring,
    source: np.ndarray,
    target: np.ndarray,
    turn: bool,
) -> None:
    # A run is one vector of the wiring on all the lines of one item. Runs are laid end to end in the columns.
    lines = source.shape[2]
    total = len(source) * len(wiring.sources) * lines
    for start in range(0, total, COLUMNS):
        end = min(start + COLUMNS, total)
        for storing in range(2):
            if storing:
                run_network(handles, 1)
            for run in range(start // lines, (end - 1) // lines + 1):
                first = max(start, run * lines)
                line, count = first - run * lines, min(end, (run + 1) * lines) - first
                if storing:
                    _store(outputs, first - start, wiring, target, turn, run, line, count)
                else:
                    _load(inputs, first - start, wiring, source, run, line, count)
