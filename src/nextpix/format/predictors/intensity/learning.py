"""The output layer's weights for the mean and the scale go on learning while a chunk is coded.

A Kalman filter sets the size of each step. Its covariance is updated from a sample of the rows.
"""

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.entropy.mixture import PITCH
from nextpix.format.predictors.intensity.last_layer import LEARNING_OUTPUTS, LastLayer
from nextpix.format.predictors.intensity.tables import Head
from nextpix.runtime import simd
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, clamp, floats, get, load, maximum, put, store, total, where

_LARGEST_SLOPE = 4.0
_LARGEST_WEIGHT = 64.0
DRIFT, GAINS = 0, 1  # places in `Head.learning_rates`
# The bits of a float just under 1. Adding n << 20 to them gives 2^(n/8), within 4%.
_ROUGH_ONE = (127 << 23) - (3 << 17)


@inline
def _find_slopes(head: Head, layer: LastLayer, batch: np.ndarray, count: int) -> None:
    """How each coded symbol's log likelihood changes with the mean and with the log scale."""
    for row in range(count):
        at = get(batch, mixture.TABLE + row) + get(batch, mixture.SYMBOL + row)
        put(layer.per_row, row, get(head.densities, at))
        put(layer.per_row, PITCH + row, get(head.densities, at + 1))
    for at in range(0, count, LANES):
        symbol = load(batch, mixture.SYMBOL + at)
        below = where(symbol == load(batch, mixture.LOWEST + at), 0.0, load(layer.per_row, at))
        above = where(symbol == load(batch, mixture.HIGHEST + at), 0.0, load(layer.per_row, PITCH + at))
        per_size = 2.0 / floats(load(batch, mixture.SIZE + at))
        per_scale = simd.reinterpret(((head.unit_level - load(layer.levels, at)) << 20) + _ROUGH_ONE)
        edge = floats(symbol - mixture.CENTRE) - floats(load(batch, mixture.TABLE + at) >> 6 & 7) * 0.125
        by_mean = (below - above) * per_size
        by_scale = (below * edge - above * (edge + 1.0)) * per_size * per_scale
        real = simd.lane_numbers() < count - at
        store(layer.per_row, at, where(real, clamp(by_mean, -_LARGEST_SLOPE, _LARGEST_SLOPE), 0.0))
        store(layer.per_row, PITCH + at, where(real, clamp(by_scale, -_LARGEST_SLOPE, _LARGEST_SLOPE), 0.0))


@inline
def _observe(layer: LastLayer, row: int, rows: int) -> None:
    """Shrink the covariance as if this row had been seen `rows` times."""
    width, covariance = layer.weights.shape[1], layer.covariance
    for j in range(width):
        put(layer.scratch, width + j, get(layer.columns, j * PITCH + row))
    spread = floats(0.0)
    for k in range(0, width, LANES):
        even, odd = floats(0.0), floats(0.0)
        for j in range(width):
            even, odd = odd, even + load(covariance, j * width + k) * get(layer.scratch, width + j)
        store(layer.scratch, k, even + odd)
        spread += (even + odd) * load(layer.scratch, width + k)
    gain = 1.0 / (maximum(floats(total(spread)), 0.0) + 1.0 / floats(rows))
    for j in range(width):
        for k in range(0, width, LANES):
            shrink = load(layer.scratch, k) * get(layer.scratch, j) * gain
            store(covariance, j * width + k, load(covariance, j * width + k) - shrink)


@inline
def _sum_gradient(layer: LastLayer, count: int, output: int) -> None:
    for unit in range(0, layer.weights.shape[1], 2):  # two at a time, to hide the additions' latency
        first, second = floats(0.0), floats(0.0)
        for at in range(0, count, LANES):
            slope = load(layer.per_row, output * PITCH + at)
            first += floats(load(layer.columns, unit * PITCH + at)) * slope
            second += floats(load(layer.columns, (unit + 1) * PITCH + at)) * slope
        put(layer.scratch, unit, total(first))
        put(layer.scratch, unit + 1, total(second))


@inline
def learn(layer: LastLayer, batch: np.ndarray, count: int, front: int) -> None:
    head, width, covariance = layer.head, layer.weights.shape[1], layer.covariance
    drift = get(head.learning_rates, DRIFT) * np.float32(count)
    for j in range(width):
        put(covariance, j * width + j, get(covariance, j * width + j) + drift * get(head.learning_priors, j))
    for first in range(0, count, head.learning_stride):
        rows = min(head.learning_stride, count - first)
        _observe(layer, first + front * 37 % rows, rows)

    _find_slopes(head, layer, batch, count)
    for output in range(LEARNING_OUTPUTS):
        _sum_gradient(layer, count, output)
        for k in range(0, width, LANES):
            step = floats(0.0)
            for j in range(width):
                step += load(covariance, j * width + k) * get(layer.scratch, j)
            step *= get(head.learning_rates, GAINS + output)
            weights = load(layer.weights, output * width + k) + step
            store(layer.weights, output * width + k, clamp(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT))
