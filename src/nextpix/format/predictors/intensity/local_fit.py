"""Least squares around each pixel, which corrects the direct path where the image departs from its average.

Each lane keeps weighted sums of its taps' products. A pixel inherits them, and the weights, from its left
and upper right neighbours, adds itself, and improves the weights by one Gauss-Seidel sweep.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.intensity import DEPTHS, DIRECT, MAGNITUDE, SCALE, UNKNOWN, VALUE
from nextpix.format.predictors.intensity.fronts import Ring, Run, contrast, slot_start
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime import simd
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, Vec, clamp, floats, get, lane_numbers, load, mask_bits, store, where

MEMORY, RIDGE, LEFT_SHARE = 0, 1, 2  # places in `LocalFit.rates`
_LARGEST_WEIGHT = 8.0
# Added to each tap. Without it, flat areas let the sums decay into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-30


class LocalFit(NamedTuple):
    first_cell: int  # in `Ring.offsets`
    rates: np.ndarray
    weights: np.ndarray  # float32 (taps, lanes)
    # For each tap: its sum with the target, then with each tap up to itself. A blank group comes first.
    sums: np.ndarray  # float32 (groups of 16 lanes, sums, 16)
    scratch: np.ndarray  # float32 (2, taps, 16)


def new_local_fit(formulas: Formulas, lanes: int) -> LocalFit:
    taps = (formulas.scale_cells - formulas.local_taps) // 2
    shapes = (taps, lanes), (lanes // LANES + 1, taps * (taps + 3) // 2, LANES), (2, taps, LANES)
    arrays = (aligned_zeros(shape, np.float32) for shape in shapes)
    return LocalFit(formulas.local_taps, formulas.local_rates, *arrays)


@inline
def _left_share(fit: LocalFit, run: Run, lane: int) -> Vec:
    """How much a pixel inherits from the left; the rest comes from the lane above."""
    k = lane_numbers() + (lane - run.lane)
    return where(run.row + k == 0, 1.0, where(run.column == 2 * k, 0.0, floats(get(fit.rates, LEFT_SHARE))))


@inline
def _inherited_weight(fit: LocalFit, tap: int, lane: int, left: Vec) -> Vec:
    at = tap * fit.weights.shape[1] + lane
    return load(fit.weights, at) * left + load(fit.weights, at - 1) * (1.0 - left)


@inline
def correction(fit: LocalFit, ring: Ring, run: Run, cells: int, lane: int) -> Vec:
    left, result = _left_share(fit, run, lane), floats(0.0)
    for tap in range(len(fit.weights)):
        weight = _inherited_weight(fit, tap, lane, left)
        result += weight * contrast(ring, cells + fit.first_cell + 2 * tap, lane)
    return result


@inline
def _add_to_sum(fit: LocalFit, at: int, left: Vec, above: Vec, changes: Vec, product: Vec) -> Vec:
    own = load(fit.sums, at)
    lane_above = simd.shifted_up(load(fit.sums, at - fit.sums.shape[1] * LANES), own)
    result = own * left + lane_above * above + product
    store(fit.sums, at, where(changes, result, own))
    return result


@inline
def _add_pixels(
    fit: LocalFit, ring: Ring, cells: int, lane: int, left: Vec, changes: Vec, target: Vec, gain: Vec
) -> None:
    """Update the sums. Leaves each tap's remainder: its sum with the target, less the later taps' part."""
    scratch, remainders = fit.scratch, len(fit.weights) * LANES
    kept_left, kept_above = left * get(fit.rates, MEMORY), (1.0 - left) * get(fit.rates, MEMORY)
    target = target * gain + _TRACE
    at = (lane + LANES) * fit.sums.shape[1]
    for i in range(len(fit.weights)):
        tap = contrast(ring, cells + fit.first_cell + 2 * i, lane) * gain + _TRACE
        weight = _inherited_weight(fit, i, lane, left)
        store(scratch, i * LANES, tap)
        with_target = _add_to_sum(fit, at, kept_left, kept_above, changes, tap * target)
        store(scratch, remainders + i * LANES, with_target)
        for j in range(0, i * LANES, LANES):
            both = _add_to_sum(fit, at + LANES + j, kept_left, kept_above, changes, tap * load(scratch, j))
            store(scratch, remainders + j, load(scratch, remainders + j) - both * weight)
        _add_to_sum(fit, at + (i + 1) * LANES, kept_left, kept_above, changes, tap * tap)
        at += (i + 2) * LANES


@inline
def _improve_weights(fit: LocalFit, lane: int, changes: Vec) -> None:
    taps, lanes = fit.weights.shape
    at = (lane + LANES) * fit.sums.shape[1]
    for i in range(taps):
        remainder = load(fit.scratch, (taps + i) * LANES)
        for j in range(0, i * LANES, LANES):
            remainder -= load(fit.sums, at + LANES + j) * load(fit.scratch, j)
        weight = remainder * (1.0 / (load(fit.sums, at + (i + 1) * LANES) + get(fit.rates, RIDGE)))
        weight = clamp(weight, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        store(fit.scratch, i * LANES, weight)
        store(fit.weights, i * lanes + lane, where(changes, weight, load(fit.weights, i * lanes + lane)))
        at += (i + 2) * LANES


@inline
def fit_run(fit: LocalFit, ring: Ring, front: int, run: Run) -> None:
    """Learn from a run's coded pixels. Backwards, since a lane inherits the old state of the lane above."""
    cells, lanes = ring.cells, ring.cells.shape[2]
    offsets = min(run.plane, DEPTHS - 1) * ring.offsets.shape[1]
    for lane in range((run.lane + run.length - 1) & -LANES, run.lane - LANES, -LANES):
        now, k = slot_start(ring, front) + lane, lane_numbers() + (lane - run.lane)
        changes = (load(cells, now + UNKNOWN * lanes) == 0.0) & (k >= 0) & (k < run.length)
        if not mask_bits(changes):
            continue
        # Next to a gap or a border the taps are made up, and teach nothing.
        before = slot_start(ring, front - 1) + UNKNOWN * lanes + lane
        two_up = slot_start(ring, front - 4) + UNKNOWN * lanes + lane - 2
        made_up = load(cells, before) + load(cells, before - 1) + load(cells, two_up)
        spread = load(cells, now + SCALE * lanes) + load(cells, now + MAGNITUDE * lanes) * 0.25 + 0.25
        gain = where(made_up == 0.0, 1.0 / spread, 0.0)
        target = load(cells, now + VALUE * lanes) - load(cells, now + DIRECT * lanes)
        _add_pixels(fit, ring, offsets, lane, _left_share(fit, run, lane), changes, target, gain)
        _improve_weights(fit, lane, changes)
