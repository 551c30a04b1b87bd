"""The loops that fit the direct path: sampling pixels, and robust least squares."""

import numpy as np

from nextpix.encoder.least_squares import solve, sum_products
from nextpix.format.models.roles.intensity import REACH
from nextpix.runtime import simd
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import LANES, floats, get, lane_numbers, load, magnitude, put, store, total, where

_MOST_ROUNDS = 10
_ROUNDING = 0.5  # residuals below this are all about as cheap


@inline
def _clamped_sample(shape: tuple[int, int, int], z: int, y: int, x: int) -> int:
    return (z * shape[1] + max(min(y, shape[1] - 1), 0)) * shape[2] + max(min(x, shape[2] - 1), 0)


@kernel
def sample_taps(
    planes: np.ndarray,
    gaps: np.ndarray,
    cells: np.ndarray,
    first: int,
    pixels: int,
    count: int,
    phase: int,
    salt: int,
    table: np.ndarray,
) -> int:
    """Fill the columns of `table` with the left pixel, the taps, and the change from the left pixel."""
    _, rows, columns = planes.shape
    top, side = min(REACH - 1, rows // 4), min(REACH - 1, columns // 4)
    found = 0
    for number in range(count):
        # One pixel from each stretch, at a place that does not follow the image's columns.
        start, end = number * pixels // count, (number + 1) * pixels // count
        sample = first + start + ((number * 40503 >> 3) + salt * (end - start) // 2) % (end - start)
        z, y, x = sample // (rows * columns), sample // columns % rows, sample % columns
        if phase >= 0:
            y, x = y & -2 | phase >> 1, x & -2 | phase & 1
            sample = (z * rows + y) * columns + x
        if not (top <= y < rows and max(side, 1) <= x < columns - side):
            continue
        inside = REACH <= y < rows - 1 and REACH <= x < columns - REACH
        spoiled, left, previous = 0, 0, 0
        for k in range(len(cells)):
            back, down, right = get(cells, 3 * k), get(cells, 3 * k + 1), get(cells, 3 * k + 2)
            if inside:
                at = sample + (down - back * rows) * columns + right
            else:
                at = _clamped_sample(planes.shape, z - back, y + down, x + right)
                at = sample - 1 if at >= sample and k + 1 < len(cells) else at
            value = get(planes, at)
            spoiled |= get(gaps, at) if gaps.size else 0
            if k == 0:
                left = value
                put(table, found, value)
            elif k % 2 == 0:
                put(table, k // 2 * table.shape[1] + found, previous - value)
            previous = value
        put(table, (len(table) - 1) * table.shape[1] + found, previous - left)
        found += spoiled == 0
    for k in range(len(table) if found < table.shape[1] else 0):
        put(table, k * table.shape[1] + found, 0)
    return found


@inline
def _find_residuals(table: np.ndarray, count: int, weights: np.ndarray, residuals: np.ndarray) -> float:
    """Returns their geometric mean, which follows the code length and not the outliers."""
    width, samples = len(weights), table.shape[1]
    logs = floats(0.0)
    for at in range(0, samples, LANES):
        residual = load(table, width * samples + at)
        for k in range(width):
            residual -= load(table, k * samples + at) * get(weights, k)
        store(residuals, at, residual)
        logs += where(lane_numbers() < count - at, simd.rough_log2(magnitude(residual) + _ROUNDING), 0.0)
    return 1.2 * 2.0 ** (total(logs) / count)


@inline
def _reweigh(table: np.ndarray, spread: float, scaled: np.ndarray) -> None:
    """Scale each sample down by its residual, which is in the last row of `scaled`."""
    width, samples = len(table) - 1, table.shape[1]
    for at in range(0, samples, LANES):
        residual = load(scaled, width * samples + at)
        gain = 1.0 / (magnitude(residual) * 0.5 + spread)
        for k in range(width):
            store(scaled, k * samples + at, load(table, k * samples + at) * gain)
        store(scaled, width * samples + at, residual * gain)


@kernel
def fit_robustly(
    table: np.ndarray, count: int, ridge: float, weights: np.ndarray, scaled: np.ndarray, products: np.ndarray
) -> tuple[float, float]:
    """Improve `weights[0]` by reweighted least squares. Returns the spread before and after."""
    best, trial, damping = weights[0], weights[1], 1e-6
    before = spread = _find_residuals(table, count, best, scaled[-1])
    for attempt in range(_MOST_ROUNDS):
        _reweigh(table, spread, scaled)
        sum_products(scaled, len(scaled), scaled.shape[1], scaled.shape[1], products)
        solve(products, damping, ridge, best, trial)
        reached = _find_residuals(table, count, trial, scaled[-1])
        if not reached < 1.1 * spread:  # taps that repeat each other made the sums singular in float32
            damping *= 30
            _find_residuals(table, count, best, scaled[-1])
            continue
        for k in range(len(best)):
            put(best, k, get(trial, k))
        previous, spread = spread, reached
        if attempt and spread > 0.97 * previous:
            break
    return before, spread
