"""What is known of a pixel before it is coded, and what is remembered of it afterwards."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.models.roles.intensity import (
    DEPTHS,
    DIRECT,
    FIRST_TRAIL,
    FIXED_INPUTS,
    MAGNITUDE,
    PREDICTION,
    RESIDUAL,
    SCALE,
    UNKNOWN,
    VALUE,
)
from nextpix.format.predictors.intensity import local_fit
from nextpix.format.predictors.intensity.fronts import Ring, Run, cell, contrast, note, recall, slot_start
from nextpix.format.predictors.intensity.local_fit import LocalFit
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime import simd
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.intrinsics import load_alternating
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, Vec, clamp, floats, get, ints, load, magnitude, put, store, where

MOST_ROWS = 2 * mixture.CAPACITY  # that wait for the network; tuning only
PITCH = MOST_ROWS + 80  # as `mixture.PITCH`
GUESSES = 3
GUESS_MEAN, GUESS_SCALE, GUESS_GAP = (PITCH * field for field in range(GUESSES))
# Added to each trail, so that it cannot decay into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-40


class Raster(NamedTuple):
    samples: np.ndarray  # int32 (planes, rows, columns), from 0 to top
    gaps: np.ndarray  # uint8 of the same shape, or empty
    top: int
    centre: int
    weights: np.ndarray  # see `paired_weights`


class Rows(NamedTuple):
    """The pixels that go through the network together."""

    columns: np.ndarray  # uint8 (hidden units + inputs) * PITCH, flat: the network's output, then `inputs`
    inputs: np.ndarray  # uint8 (inputs, PITCH)
    values: np.ndarray  # int32 (PITCH,)
    guesses: np.ndarray  # float32 (GUESSES, PITCH)
    batch: np.ndarray  # see `mixture`
    batches: np.ndarray  # int64 (MOST_ROWS // LANES, 3): the first row, count and front of those that wait


def new_rows(inputs: int, hidden: int) -> Rows:
    columns = aligned_zeros((hidden + inputs, PITCH), np.uint8)
    values, guesses = aligned_zeros((PITCH,), np.int32), aligned_zeros((GUESSES, PITCH), np.float32)
    batches = np.zeros((MOST_ROWS // LANES, 3), np.int64)
    return Rows(columns.ravel(), columns[hidden:], values, guesses, mixture.new_batch(), batches)


def paired_weights(weights: np.ndarray) -> np.ndarray:
    """(sets, phases, weights, 2): each of `Preamble.weights` beside that of the next pixel of a run.

    A run's columns are all even or all odd, and its rows alternate.
    """
    return np.stack([weights, weights[:, [2, 3, 0, 1]] if weights.shape[1] > 1 else weights], axis=-1)


@inline
def _squashed(difference: Vec, softness: Vec) -> Vec:
    # The limits are never passed, but with them the bytes are packed in fewer steps.
    return clamp(ints(difference * 127.0 / (magnitude(difference) + softness) + 128.5), 0, 255)


@inline
def _byte(x: Vec) -> Vec:
    return ints(clamp(x, 0.0, 255.0))


@inline
def _all_gaps(unknown: Vec, count: int) -> bool:
    return simd.mask_bits((unknown == 0.0) & (simd.lane_numbers() < count)) == 0


@inline
def _mark_gaps(image: Raster, ring: Ring, at: int, run: Run) -> None:
    if image.gaps.size:
        for k in range(run.length):
            put(ring.cells, at + k, get(image.gaps, run.sample + k * (image.samples.shape[2] - 2)))
    else:
        for k in range(0, run.length, LANES):
            store(ring.cells, at + k, floats(0.0))


@inline
def _direct_path(image: Raster, ring: Ring, run: Run, cells: int, lane: int, left: Vec) -> Vec:
    sets, phases, width, _ = image.weights.shape
    phase = (2 * run.row + (run.column & 1)) & (phases - 1)
    first = (min(run.plane, sets - 1) * phases + phase) * 2 * width
    change = (image.centre - left) * load_alternating(image.weights, first)
    for tap in range(0, 2 * width - 2, 2):
        change += contrast(ring, cells + tap, lane) * load_alternating(image.weights, first + 2 + tap)
    return left + change


@inline
def _scale(formulas: Formulas, ring: Ring, depth: int, cells: int, lane: int) -> Vec:
    terms, scale = formulas.scale_weights.shape[1], floats(0.0)
    for term in range(terms):
        weight = get(formulas.scale_weights, depth * terms + term)
        scale += cell(ring, cells + formulas.scale_cells + term, lane) * weight
    return magnitude(scale) + formulas.scale_floor


@inline
def _write_inputs(
    formulas: Formulas,
    ring: Ring,
    depth: int,
    lane: int,
    mean: Vec,
    scale: Vec,
    top: int,
    inputs: np.ndarray,
    at: int,
) -> None:
    cells, softness = depth * ring.offsets.shape[1], scale * 3.0
    store(inputs, at, _byte(simd.rough_log2(scale) * 16.0 + 96.0))
    store(inputs, at + PITCH, _byte(simd.rough_log2(mean + 1.0) * 8.0 + 64.0))
    store(inputs, at + 2 * PITCH, _squashed(mean, softness))
    store(inputs, at + 3 * PITCH, _squashed(top - mean, softness))
    store(inputs, at + 4 * PITCH, _squashed(mean - floats(ints(mean + 0.5)), scale))
    store(inputs, at + 5 * PITCH, ints(64 + 64 * depth))
    at += FIXED_INPUTS * PITCH
    for number in range(cells + formulas.contrasts, cells + formulas.flags, 2):
        store(inputs, at, _squashed(contrast(ring, number, lane), softness))
        at += PITCH
    for number in range(cells + formulas.flags, cells + formulas.trail_parents):
        store(inputs, at, _byte(cell(ring, number, lane) * 127.0 + 128.0))
        at += PITCH


@inline
def predict_run(
    formulas: Formulas, image: Raster, ring: Ring, fit: LocalFit, rows: Rows, front: int, run: Run, at: int
) -> int:
    """Append a run's pixels to the rows, and return the new count. Sixteen gaps together take no rows."""
    depth = min(run.plane, DEPTHS - 1)
    cells = depth * ring.offsets.shape[1]
    _mark_gaps(image, ring, slot_start(ring, front, UNKNOWN) + run.lane, run)
    for k in range(0, run.length, LANES):
        lane = run.lane + k
        unknown = recall(ring, front, UNKNOWN, lane)
        if _all_gaps(unknown, run.length - k):
            continue
        direct = _direct_path(image, ring, run, cells, lane, recall(ring, front - 1, VALUE, lane))
        note(ring, front, DIRECT, lane, direct)
        mean = clamp(direct + local_fit.correction(fit, ring, run, cells, lane), 0.0, image.top)
        scale = _scale(formulas, ring, depth, cells, lane)
        note(ring, front, PREDICTION, lane, mean)
        note(ring, front, SCALE, lane, scale)
        store(rows.guesses, GUESS_MEAN + at, mean)
        store(rows.guesses, GUESS_SCALE + at, scale)
        store(rows.guesses, GUESS_GAP + at, unknown)
        _write_inputs(formulas, ring, depth, lane, mean, scale, image.top, rows.inputs, at)
        at += min(LANES, run.length - k)
    return at


@inline
def exchange_samples(
    decoding: bool, image: Raster, ring: Ring, rows: Rows, front: int, run: Run, at: int
) -> int:
    """Copy a run's samples into its rows or, when decoding, out of them."""
    unknown = slot_start(ring, front, UNKNOWN) + run.lane
    step = image.samples.shape[2] - 2
    for k in range(0, run.length, LANES):
        if _all_gaps(load(ring.cells, unknown + k), run.length - k):
            continue
        sample, count = run.sample + k * step, min(LANES, run.length - k)
        if decoding:
            for n in range(count):
                put(image.samples, sample + n * step, get(rows.values, at + n))
        else:
            for n in range(count):
                put(rows.values, at + n, get(image.samples, sample + n * step))
        at += count
    return at


@inline
def _handed_down(ring: Ring, front: int, channel: int, lane: int) -> Vec:
    """The mean of a channel at the left and the upper right neighbour."""
    return (
        recall(ring, front - 1, channel, lane) + recall(ring, front - 1, channel, lane - 1)
    ) * 0.5 + _TRACE


@inline
def _extend_trail(formulas: Formulas, ring: Ring, front: int, run: Run, trail: int) -> None:
    parents = min(run.plane, DEPTHS - 1) * ring.offsets.shape[1] + formulas.trail_parents + 2 * trail
    first, second = get(ring.offsets, parents), get(ring.offsets, parents + 1)
    source = slot_start(ring, front, get(formulas.trail_sources, trail))
    target, rate = slot_start(ring, front, FIRST_TRAIL + trail), get(formulas.trail_rates, trail)
    for lane in range(run.lane, run.lane + run.length, LANES):
        old = (load(ring.cells, first + lane) + load(ring.cells, second + lane)) * 0.5
        store(ring.cells, target + lane, old + (load(ring.cells, source + lane) + _TRACE - old) * rate)


@inline
def remember_run(formulas: Formulas, ring: Ring, rows: Rows, front: int, run: Run, at: int) -> int:
    """Enter a run's coded pixels, from row `at`, into the ring. Gaps take on their surroundings."""
    for k in range(0, run.length, LANES):
        lane = run.lane + k
        unknown = recall(ring, front, UNKNOWN, lane)
        known = unknown == 0.0
        value = floats(load(rows.values, at))
        residual = value - recall(ring, front, PREDICTION, lane)
        size = where(known, magnitude(residual), _handed_down(ring, front, MAGNITUDE, lane))
        note(ring, front, VALUE, lane, where(known, value, _handed_down(ring, front, VALUE, lane)))
        note(ring, front, RESIDUAL, lane, where(known, residual, 0.0))
        note(ring, front, MAGNITUDE, lane, size)
        if not _all_gaps(unknown, run.length - k):
            at += min(LANES, run.length - k)
    for trail in range(len(formulas.trail_rates)):
        _extend_trail(formulas, ring, front, run, trail)
    return at
