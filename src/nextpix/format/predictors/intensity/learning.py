"""The output layer's weights for the mean and the scale go on learning while a chunk is coded.

A Kalman filter sets the size of each step. Its covariance is updated from a sample of the rows.
"""

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.predictors.intensity.features import PITCH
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
    mixture.look_up_edges(head.densities, batch, count)
    for at in range(0, count, LANES):
        symbol, densities = load(batch, mixture.SYMBOL + at), mixture.edges(batch, at, 0)
        below, above = floats(densities[0]), floats(densities[1])
        per_size = 2.0 / floats(load(batch, mixture.SIZE + at))
        per_scale = simd.reinterpret(((head.unit_level - load(layer.levels, at)) << 20) + _ROUGH_ONE)
        edge = floats(symbol - mixture.CENTRE) - floats(load(batch, mixture.TABLE + at) >> 6 & 7) * 0.125
        by_mean = (below - above) * per_size
        by_scale = (below * edge - above * (edge + 1.0)) * per_size * per_scale
        real = simd.lane_numbers() < count - at
        store(layer.per_row, at, where(real, clamp(by_mean, -_LARGEST_SLOPE, _LARGEST_SLOPE), 0.0))
        store(layer.per_row, PITCH + at, where(real, clamp(by_scale, -_LARGEST_SLOPE, _LARGEST_SLOPE), 0.0))


@inline
def _observe(layer: LastLayer, columns: np.ndarray, row: int, rows: int) -> None:
    """Shrink the covariance as if this row had been seen `rows` times."""
    width, covariance = layer.weights.shape[1], layer.covariance
    for j in range(width):
        put(layer.scratch, width + j, get(columns, j * PITCH + row))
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
def _sum_gradients(layer: LastLayer, columns: np.ndarray, count: int) -> None:
    """For the mean and for the scale, into the two rows of the scratch."""
    width = layer.weights.shape[1]
    for unit in range(0, width, 2):  # two at a time, to hide the additions' latency
        by_mean = by_scale = next_by_mean = next_by_scale = floats(0.0)
        for at in range(0, count, LANES):
            mean_slope, scale_slope = load(layer.per_row, at), load(layer.per_row, PITCH + at)
            hidden = floats(load(columns, unit * PITCH + at))
            by_mean += hidden * mean_slope
            by_scale += hidden * scale_slope
            hidden = floats(load(columns, (unit + 1) * PITCH + at))
            next_by_mean += hidden * mean_slope
            next_by_scale += hidden * scale_slope
        put(layer.scratch, unit, total(by_mean))
        put(layer.scratch, unit + 1, total(next_by_mean))
        put(layer.scratch, width + unit, total(by_scale))
        put(layer.scratch, width + unit + 1, total(next_by_scale))


@inline
def learn(layer: LastLayer, columns: np.ndarray, batch: np.ndarray, count: int, front: int) -> None:
    head, width, covariance = layer.head, layer.weights.shape[1], layer.covariance
    drift = get(head.learning_rates, DRIFT) * np.float32(count)
    for j in range(width):
        put(covariance, j * width + j, get(covariance, j * width + j) + drift * get(head.learning_priors, j))
    for first in range(0, count, head.learning_stride):
        rows = min(head.learning_stride, count - first)
        _observe(layer, columns, first + front * 37 % rows, rows)

    _find_slopes(head, layer, batch, count)
    _sum_gradients(layer, columns, count)
    for output in range(LEARNING_OUTPUTS):
        for k in range(0, width, LANES):
            step = floats(0.0)
            for j in range(width):
                step += load(covariance, j * width + k) * get(layer.scratch, output * width + j)
            step *= get(head.learning_rates, GAINS + output)
            weights = load(layer.weights, output * width + k) + step
            store(layer.weights, output * width + k, clamp(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT))
