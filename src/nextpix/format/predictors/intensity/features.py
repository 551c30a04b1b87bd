"""What is known of a pixel before it is coded, and what is remembered of it afterwards."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.entropy.mixture import PITCH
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
from nextpix.format.predictors.intensity.fronts import Ring, Run, cell, contrast, slot_start
from nextpix.format.predictors.intensity.local_fit import LocalFit
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime import simd
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, Vec, clamp, floats, get, ints, load, magnitude, put, store, where

GUESSES = 3
GUESS_MEAN, GUESS_SCALE, GUESS_GAP = (PITCH * field for field in range(GUESSES))
# Added to each trail, so that it cannot decay into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-40


class Image(NamedTuple):
    samples: np.ndarray  # int32 (planes, rows, columns), from 0 to top
    gaps: np.ndarray  # uint8 of the same shape, or empty
    top: int
    centre: int
    weights: np.ndarray  # see `Preamble.weights`


class Rows(NamedTuple):
    """The pixels that go through the network together."""

    inputs: np.ndarray  # uint8 (inputs, PITCH)
    guesses: np.ndarray  # float32 (GUESSES, PITCH)
    batch: np.ndarray  # see `mixture`


@inline
def _squashed(difference: Vec, softness: Vec) -> Vec:
    return ints(difference * 127.0 / (magnitude(difference) + softness) + 128.5)


@inline
def _byte(x: Vec) -> Vec:
    return ints(clamp(x, 0.0, 255.0))


@inline
def _all_gaps(unknown: Vec, count: int) -> bool:
    return simd.mask_bits((unknown == 0.0) & (simd.lane_numbers() < count)) == 0


@inline
def _mark_gaps(image: Image, ring: Ring, at: int, run: Run) -> None:
    if image.gaps.size:
        for k in range(run.length):
            put(ring.cells, at + k, get(image.gaps, run.sample + k * (image.samples.shape[2] - 2)))
    else:
        for k in range(0, run.length, LANES):
            store(ring.cells, at + k, floats(0.0))


@inline
def _direct_path(image: Image, ring: Ring, run: Run, cells: int, lane: int, left: Vec) -> Vec:
    sets, phases, width = image.weights.shape
    # A run's columns are all even or all odd, and its rows alternate.
    first = min(run.plane, sets - 1) * phases
    own = (first + ((2 * run.row + (run.column & 1)) & (phases - 1))) * width
    other = (first + ((2 * run.row + 2 + (run.column & 1)) & (phases - 1))) * width
    odd = simd.lane_numbers() & 1 == 1
    change = (image.centre - left) * where(odd, floats(get(image.weights, other)), get(image.weights, own))
    for tap in range(1, width):
        weight = where(odd, floats(get(image.weights, other + tap)), get(image.weights, own + tap))
        change += contrast(ring, cells + 2 * tap - 2, lane) * weight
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
    formulas: Formulas, image: Image, ring: Ring, fit: LocalFit, rows: Rows, front: int, run: Run, at: int
) -> int:
    """Append a run's pixels to the rows, and return the new count. Sixteen gaps together take no rows."""
    lanes, depth = ring.cells.shape[2], min(run.plane, DEPTHS - 1)
    now, before, cells = slot_start(ring, front), slot_start(ring, front - 1), depth * ring.offsets.shape[1]
    _mark_gaps(image, ring, now + UNKNOWN * lanes + run.lane, run)
    for k in range(0, run.length, LANES):
        lane = run.lane + k
        unknown = load(ring.cells, now + UNKNOWN * lanes + lane)
        if _all_gaps(unknown, run.length - k):
            continue
        direct = _direct_path(image, ring, run, cells, lane, load(ring.cells, before + VALUE * lanes + lane))
        store(ring.cells, now + DIRECT * lanes + lane, direct)
        mean = clamp(direct + local_fit.correction(fit, ring, run, cells, lane), 0.0, image.top)
        scale = _scale(formulas, ring, depth, cells, lane)
        store(ring.cells, now + PREDICTION * lanes + lane, mean)
        store(ring.cells, now + SCALE * lanes + lane, scale)
        store(rows.guesses, GUESS_MEAN + at, mean)
        store(rows.guesses, GUESS_SCALE + at, scale)
        store(rows.guesses, GUESS_GAP + at, unknown)
        _write_inputs(formulas, ring, depth, lane, mean, scale, image.top, rows.inputs, at)
        at += min(LANES, run.length - k)
    return at


@inline
def exchange_samples(
    decoding: bool, image: Image, ring: Ring, rows: Rows, front: int, run: Run, at: int
) -> int:
    """Copy a run's samples into its rows or, when decoding, out of them."""
    unknown = slot_start(ring, front) + UNKNOWN * ring.cells.shape[2] + run.lane
    step = image.samples.shape[2] - 2
    for k in range(0, run.length, LANES):
        if _all_gaps(load(ring.cells, unknown + k), run.length - k):
            continue
        sample, count = run.sample + k * step, min(LANES, run.length - k)
        if decoding:
            for n in range(count):
                put(image.samples, sample + n * step, get(rows.batch, mixture.VALUE + at + n))
        else:
            for n in range(count):
                put(rows.batch, mixture.VALUE + at + n, get(image.samples, sample + n * step))
        at += count
    return at


@inline
def _handed_down(ring: Ring, before: int) -> Vec:
    """The mean of a channel at the left and the upper right neighbour."""
    return (load(ring.cells, before) + load(ring.cells, before - 1)) * 0.5


@inline
def remember_run(formulas: Formulas, ring: Ring, rows: Rows, front: int, run: Run, at: int) -> int:
    """Enter a run's coded pixels, from row `at`, into the ring. Gaps take on their surroundings."""
    cells, lanes = ring.cells, ring.cells.shape[2]
    parents = min(run.plane, DEPTHS - 1) * ring.offsets.shape[1] + formulas.trail_parents
    for k in range(0, run.length, LANES):
        lane = run.lane + k
        now, before = slot_start(ring, front) + lane, slot_start(ring, front - 1) + lane
        unknown = load(cells, now + UNKNOWN * lanes)
        known = unknown == 0.0
        value = floats(load(rows.batch, mixture.VALUE + at))
        residual = value - load(cells, now + PREDICTION * lanes)
        inherited = _handed_down(ring, before + VALUE * lanes) + _TRACE
        store(cells, now + VALUE * lanes, where(known, value, inherited))
        store(cells, now + RESIDUAL * lanes, where(known, residual, 0.0))
        inherited = _handed_down(ring, before + MAGNITUDE * lanes) + _TRACE
        store(cells, now + MAGNITUDE * lanes, where(known, magnitude(residual), inherited))
        for trail in range(len(formulas.trail_rates)):
            old = (cell(ring, parents + 2 * trail, lane) + cell(ring, parents + 2 * trail + 1, lane)) * 0.5
            new = load(cells, now + get(formulas.trail_sources, trail) * lanes) + _TRACE
            rate = get(formulas.trail_rates, trail)
            store(cells, now + (FIRST_TRAIL + trail) * lanes, old + (new - old) * rate)
        if not _all_gaps(unknown, run.length - k):
            at += min(LANES, run.length - k)
    return at
