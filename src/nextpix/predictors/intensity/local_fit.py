"""Least squares fitted around each pixel, to correct the direct path where the image differs from its average.

Each lane keeps weighted sums of its taps' products. A pixel inherits them, and the weights, from its left
and upper right neighbours, adds itself, and improves the weights by one Gauss-Seidel sweep.
"""

from typing import NamedTuple

import numpy as np

from nextpix.machine.buffers import aligned_zeros
from nextpix.machine.jit import inline
from nextpix.machine.simd import LANES, Vec, floats, get, lane_numbers, load, maximum, minimum, store, where
from nextpix.predictors.intensity.fronts import Ring, Run, contrast

_LARGEST_WEIGHT = 8.0
# Added to each tap. Without it, flat areas let the sums decay into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-30


class LocalFit(NamedTuple):
    taps: int
    first_cell: int  # in `Ring.offsets`
    rates: np.ndarray  # memory, ridge, and the share of the left neighbour
    state: np.ndarray  # float32 (weights, sums with the target, lower triangle; lanes)
    scratch: np.ndarray  # float32 (taps, weights, remainders; taps; 16)


def new_local_fit(first_cell: int, end_cell: int, rates: np.ndarray, lanes: int) -> LocalFit:
    taps = (end_cell - first_cell) // 2
    state = np.zeros((2 * taps + taps * (taps + 1) // 2, lanes), np.float32)
    return LocalFit(taps, first_cell, rates, state, aligned_zeros((3, taps, LANES), np.float32))


@inline
def left_share(fit: LocalFit, run: Run, first: int) -> Vec:
    """How much a pixel inherits from the left; the rest comes from the lane above."""
    k = lane_numbers() + first
    row, column = run.row + k, run.column - 2 * k
    return where(row == 0, 1.0, where(column == 0, 0.0, floats(get(fit.rates, 2))))


@inline
def _inherit(fit: LocalFit, at: int, left: Vec, above: Vec) -> Vec:
    return load(fit.state, at) * left + load(fit.state, at - 1) * above


@inline
def _keep(fit: LocalFit, at: int, changes: Vec, value: Vec) -> None:
    store(fit.state, at, where(changes, value, load(fit.state, at)))


@inline
def correction(fit: LocalFit, ring: Ring, cells: int, lane: int, left: Vec) -> Vec:
    lanes, above, result = fit.state.shape[1], 1.0 - left, floats(0.0)
    for tap in range(fit.taps):
        weight = _inherit(fit, tap * lanes + lane, left, above)
        result += weight * contrast(ring, cells + fit.first_cell + 2 * tap, lane)
    return result


@inline
def learn(
    fit: LocalFit, ring: Ring, cells: int, lane: int, left: Vec, changes: Vec, target: Vec, gain: Vec
) -> None:
    """Add sixteen pixels, with taps and target multiplied by `gain`. Go through a run backwards."""
    taps, lanes, scratch = fit.taps, fit.state.shape[1], fit.scratch
    weights, remainders = taps * LANES, 2 * taps * LANES
    above = 1.0 - left
    kept_left, kept_above = left * get(fit.rates, 0), above * get(fit.rates, 0)
    target = target * gain + _TRACE

    at = 2 * taps * lanes + lane
    for i in range(taps):
        tap = contrast(ring, cells + fit.first_cell + 2 * i, lane) * gain + _TRACE
        weight = _inherit(fit, i * lanes + lane, left, above)
        with_target = _inherit(fit, (taps + i) * lanes + lane, kept_left, kept_above) + tap * target
        _keep(fit, (taps + i) * lanes + lane, changes, with_target)
        store(scratch, i * LANES, tap)
        store(scratch, remainders + i * LANES, with_target)
        for j in range(i):
            product = _inherit(fit, at, kept_left, kept_above) + tap * load(scratch, j * LANES)
            _keep(fit, at, changes, product)
            store(scratch, remainders + j * LANES, load(scratch, remainders + j * LANES) - product * weight)
            at += lanes
        _keep(fit, at, changes, _inherit(fit, at, kept_left, kept_above) + tap * tap)
        at += lanes

    at = 2 * taps * lanes + lane
    for i in range(taps):
        remainder = load(scratch, remainders + i * LANES)
        for j in range(i):
            remainder -= load(fit.state, at) * load(scratch, weights + j * LANES)
            at += lanes
        weight = remainder * (1.0 / (load(fit.state, at) + get(fit.rates, 1)))
        weight = minimum(maximum(weight, -_LARGEST_WEIGHT), _LARGEST_WEIGHT)
        store(scratch, weights + i * LANES, weight)
        _keep(fit, i * lanes + lane, changes, weight)
        at += lanes


@inline
def nudge(
    fit: LocalFit, ring: Ring, cells: int, lane: int, left: Vec, changes: Vec, error: Vec, gain: Vec
) -> None:
    energy, above, lanes = floats(get(fit.rates, 1)), 1.0 - left, fit.state.shape[1]
    for i in range(fit.taps):
        tap = contrast(ring, cells + fit.first_cell + 2 * i, lane) * gain
        store(fit.scratch, i * LANES, tap)
        energy += tap * tap
    step = error * gain * get(fit.rates, 0) / energy
    for i in range(fit.taps):
        weight = _inherit(fit, i * lanes + lane, left, above) * 0.999 + step * load(fit.scratch, i * LANES)
        _keep(fit, i * lanes + lane, changes, weight)
