"""A last layer that keeps learning while it codes.

It adds to the network's mean and log scale two corrections, linear in the last hidden layer. A Kalman
filter sets the size of each step; its covariance is updated from a sample of the rows, which is enough.
"""

from typing import NamedTuple

import numpy as np

from nextpix.entropy import mixture
from nextpix.entropy.coder import TOTAL
from nextpix.entropy.mixture import PITCH
from nextpix.machine.buffers import aligned_zeros
from nextpix.machine.jit import inline
from nextpix.machine.simd import (
    LANES,
    Vec,
    floats,
    get,
    load,
    maximum,
    minimum,
    put,
    store,
    total,
)
from nextpix.predictors.intensity.plan import Head

_LARGEST_SLOPE = 4.0
_LARGEST_WEIGHT = 1.0
PRIOR, DRIFT, MEAN_GAIN, SCALE_GAIN = range(4)  # places in `Head.learning_rates`
BELOW, ABOVE, SIZE, PER_SCALE = (PITCH * field for field in range(4))


class Learner(NamedTuple):
    hidden: np.ndarray  # uint8 (rows, width), from the network; of width 0 if nothing is learned
    weights: np.ndarray  # float32 (2, width)
    covariance: np.ndarray  # float32 (width, width)
    scratch: np.ndarray  # float32 (2, width)
    per_row: np.ndarray  # float32 (2, PITCH): the corrections, and later the likelihood's slopes
    edges: np.ndarray  # float32 (4, PITCH): of each row's bin, the two densities, the size, and 1 / scale


def new_learner(head: Head, hidden: np.ndarray) -> Learner:
    width = hidden.shape[1]
    square, rows = aligned_zeros((4 + width, width), np.float32), aligned_zeros((6, PITCH), np.float32)
    if width:
        np.fill_diagonal(square[4:], head.learning_rates[PRIOR])
    return Learner(hidden, square[:2], square[4:], square[2:4], rows[:2], rows[2:])


@inline
def clamped(x: Vec, limit: float) -> Vec:
    return minimum(maximum(x, -limit), limit)


@inline
def correct(learner: Learner, count: int) -> None:
    width, weights = learner.hidden.shape[1], learner.weights
    for row in range(count):
        mean, scale = floats(0.0), floats(0.0)
        for k in range(0, width, LANES):
            hidden = floats(load(learner.hidden, row * width + k))
            mean += hidden * load(weights, k)
            scale += hidden * load(weights, width + k)
        put(learner.per_row, row, total(mean))
        put(learner.per_row, PITCH + row, total(scale))


@inline
def _look_up_edges(head: Head, learner: Learner, batch: np.ndarray, count: int) -> None:
    for row in range(count):
        symbol = get(batch, mixture.SYMBOL + row)
        at = get(batch, mixture.TABLE + row) + symbol
        first, last = symbol == get(batch, mixture.LOWEST + row), symbol == get(batch, mixture.HIGHEST + row)
        start, end = np.int64(get(head.starts, at)), np.int64(get(head.starts, at + 1))
        below, above = np.int64(get(head.densities, at)), np.int64(get(head.densities, at + 1))
        put(learner.edges, BELOW + row, 0 if first else below)
        put(learner.edges, ABOVE + row, 0 if last else above)
        put(learner.edges, SIZE + row, (TOTAL if last else end) - (0 if first else start))


@inline
def _find_slopes(learner: Learner, batch: np.ndarray, count: int) -> None:
    """How each coded symbol's log likelihood changes with the mean, in units of the scale, and the log scale."""
    for at in range(0, count, LANES):
        below, above = load(learner.edges, BELOW + at), load(learner.edges, ABOVE + at)
        per_size = 2.0 / load(learner.edges, SIZE + at)
        fraction = load(batch, mixture.TABLE + at) >> 6 & 7
        edge = floats(load(batch, mixture.SYMBOL + at) - mixture.CENTRE) - floats(fraction) * 0.125
        by_scale = (below * edge - above * (edge + 1.0)) * per_size * load(learner.edges, PER_SCALE + at)
        store(learner.per_row, at, clamped((below - above) * per_size, _LARGEST_SLOPE))
        store(learner.per_row, PITCH + at, clamped(by_scale, _LARGEST_SLOPE))


@inline
def _observe(learner: Learner, row: int, rows: int) -> None:
    """Shrink the covariance as if this row had been seen `rows` times."""
    width, covariance = learner.hidden.shape[1], learner.covariance
    spread = floats(0.0)
    for k in range(0, width, LANES):
        even, odd = floats(0.0), floats(0.0)
        for j in range(width):
            even, odd = odd, even + load(covariance, j * width + k) * get(learner.hidden, row * width + j)
        store(learner.scratch, k, even + odd)
        spread += (even + odd) * floats(load(learner.hidden, row * width + k))
    gain = 1.0 / (maximum(floats(total(spread)), 0.0) + 1.0 / floats(rows))
    for j in range(width):
        for k in range(0, width, LANES):
            shrink = load(learner.scratch, k) * get(learner.scratch, j) * gain
            store(covariance, j * width + k, load(covariance, j * width + k) - shrink)


@inline
def _sum_gradients(learner: Learner, count: int) -> None:
    width = learner.hidden.shape[1]
    for k in range(0, width, LANES):
        mean, scale = floats(0.0), floats(0.0)
        for row in range(count):
            hidden = floats(load(learner.hidden, row * width + k))
            mean += hidden * get(learner.per_row, row)
            scale += hidden * get(learner.per_row, PITCH + row)
        store(learner.scratch, k, mean)
        store(learner.scratch, width + k, scale)


@inline
def learn(head: Head, learner: Learner, batch: np.ndarray, count: int, front: int) -> None:
    width, covariance = learner.hidden.shape[1], learner.covariance
    drift = get(head.learning_rates, DRIFT) * np.float32(count)
    for j in range(width):
        put(covariance, j * width + j, get(covariance, j * width + j) + drift)
    for first in range(0, count, head.learning_stride):
        rows = min(head.learning_stride, count - first)
        _observe(learner, first + front * 37 % rows, rows)

    _look_up_edges(head, learner, batch, count)
    _find_slopes(learner, batch, count)
    _sum_gradients(learner, count)
    for output in range(2):
        for k in range(0, width, LANES):
            step = floats(0.0)
            for j in range(width):
                step += load(covariance, j * width + k) * get(learner.scratch, output * width + j)
            weights = load(learner.weights, output * width + k) + step * get(
                head.learning_rates, MEAN_GAIN + output
            )
            store(learner.weights, output * width + k, clamped(weights, _LARGEST_WEIGHT))
