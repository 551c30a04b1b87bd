"""Stands in for the entropy coder in the codec's own walk, and notes what the network is shown."""

from typing import Any, NamedTuple

import numpy as np

from nextpix.encoder.intensity import prepare
from nextpix.format.models import Model
from nextpix.format.predictors.intensity import walk_blocks
from nextpix.format.predictors.intensity.features import GUESS_GAP, GUESS_MEAN, GUESS_SCALE, PITCH, Rows
from nextpix.format.predictors.intensity.last_layer import LastLayer
from nextpix.format.predictors.intensity.walk import Connection, code_batches
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import get, put


class Recorder(NamedTuple):
    decoding: bool
    every: int  # one pixel in so many is noted
    counts: np.ndarray  # int64: examples noted, and pixels passed
    inputs: np.ndarray  # uint8 (examples, inputs)
    targets: np.ndarray  # float32 (examples, 4): value, top, prediction, scale


@inline
def _note_examples(recorder: Recorder, rows: Rows, first: int, count: int, top: int) -> None:
    width = len(rows.inputs)
    for row in range(first, first + count):
        noted, passed = get(recorder.counts, 0), get(recorder.counts, 1)
        put(recorder.counts, 1, passed + 1)
        if passed % recorder.every or get(rows.guesses, GUESS_GAP + row) or noted == len(recorder.inputs):
            continue
        for k in range(width):
            put(recorder.inputs, noted * width + k, get(rows.inputs, k * PITCH + row))
        put(recorder.targets, 4 * noted, get(rows.values, row))
        put(recorder.targets, 4 * noted + 1, top)
        put(recorder.targets, 4 * noted + 2, get(rows.guesses, GUESS_MEAN + row))
        put(recorder.targets, 4 * noted + 3, get(rows.guesses, GUESS_SCALE + row))
        put(recorder.counts, 0, noted + 1)


@code_batches.register
def _note_batches(
    recorder: Recorder, network: Connection, layer: LastLayer, rows: Rows, batches: int, top: int
) -> None:
    for number in range(batches):
        _note_examples(recorder, rows, rows.batches[number, 0], rows.batches[number, 1], top)


def record(
    planes: np.ndarray, top: int, model: Model, gaps: np.ndarray | None, every: int
) -> tuple[np.ndarray, np.ndarray]:
    """For one pixel in `every`: the network's inputs, and (value, top, prediction, scale)."""
    planes, gap_bytes, preamble = prepare(planes, model, gaps)
    most, width = planes.size // every + 1, model.tensors["weights0"].shape[1]
    inputs, targets = np.empty((most, width), np.uint8), np.empty((most, 4), np.float32)
    recorder: Any = Recorder(False, every, np.zeros(2, np.int64), inputs, targets)
    walk_blocks(recorder, planes, gap_bytes, top, model, preamble)
    return inputs[: recorder.counts[0]], targets[: recorder.counts[0]]
