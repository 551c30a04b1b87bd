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
def _aim_near_edge(shape: tuple[int, int, int], cells: np.ndarray, y: int, x: int, steps: np.ndarray) -> None:
    """The flat steps from a pixel to its cells, kept within the plane and before the pixel."""
    _, rows, columns = shape
    for k in range(len(cells)):
        down = max(min(y + get(cells, 3 * k + 1), rows - 1), 0) - y
        right = max(min(x + get(cells, 3 * k + 2), columns - 1), 0) - x
        put(steps, k, min((down - get(cells, 3 * k) * rows) * columns + right, -1))


@inline
def _touches_gap(gaps: np.ndarray, sample: int, steps: np.ndarray) -> bool:
    spoiled = get(gaps, sample) | get(gaps, sample - 1)
    for k in range(len(steps)):
        spoiled |= get(gaps, sample + get(steps, k))
    return spoiled != 0


@inline
def _copy_taps(planes: np.ndarray, sample: int, steps: np.ndarray, table: np.ndarray, column: int) -> None:
    taps, left = len(steps) // 2, get(planes, sample - 1)
    put(table, column, left)
    for tap in range(taps):
        first, second = sample + get(steps, 2 * tap), sample + get(steps, 2 * tap + 1)
        put(table, (tap + 1) * table.shape[1] + column, get(planes, first) - get(planes, second))
    put(table, (taps + 1) * table.shape[1] + column, get(planes, sample) - left)


@kernel
def sample_taps(
    planes: np.ndarray,
    gaps: np.ndarray,
    cells: np.ndarray,
    steps: np.ndarray,
    first: int,
    pixels: int,
    count: int,
    phase: int,
    salt: int,
    table: np.ndarray,
) -> int:
    """Fill the columns of `table` with the left pixel, the taps, and the change from the left pixel.

    `steps` is (2, cells): the flat steps from a pixel to its cells, then room for those of one near an edge.
    """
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
        near_edge = not (REACH <= y < rows - 1 and REACH <= x < columns - REACH)
        own = steps[int(near_edge)]
        if near_edge:
            _aim_near_edge(planes.shape, cells, y, x, own)
        if not (gaps.size and _touches_gap(gaps, sample, own)):
            _copy_taps(planes, sample, own, table, found)
            found += 1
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
