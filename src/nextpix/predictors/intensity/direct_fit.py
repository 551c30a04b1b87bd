"""The encoder's choice of weights for the direct path: robust least squares on a sample of pixels."""

import functools
import math

import numpy as np

from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import LANES, floats, get, load, magnitude, put, store, total
from nextpix.models import Model
from nextpix.models.roles.intensity import DEPTHS, REACH, VALUE
from nextpix.predictors.intensity.preamble import Preamble

_MOST_CHANNELS = 6  # up to this many planes may be unlike each other, and each gets its own weights
_SAMPLES_PER_TAP = 40
_BITS_PER_WEIGHT = 9


def fit_direct_path(planes: np.ndarray, gaps: np.ndarray, model: Model, strip_rows: int) -> Preamble:
    depth, area = len(planes), planes[0].size
    sets = depth if depth <= _MOST_CHANNELS else DEPTHS
    built_in = model.tensors["direct_weights"]
    width = 1 + built_in.shape[1]
    corrections = np.zeros((sets, width))
    centre, steps = -1, []
    for plane in range(sets):
        pixels = area * (depth - plane if plane == sets - 1 else 1)
        count = min(pixels, max(pixels // 48, _SAMPLES_PER_TAP * width), 8192)
        table = np.zeros((width + 1, (-(-count // LANES) | 1) * LANES), np.float32)
        cells = _pairs(model, min(plane, DEPTHS - 1))
        count = _sample_taps(planes, gaps, cells, plane * area, pixels, count, table)
        if centre < 0 and count:
            centre = int(table[0, :count].mean())
        table[0, :count] = centre - table[0, :count]
        prior = np.zeros(width, np.float32)
        prior[1:] = built_in[min(plane, DEPTHS - 1)]
        corrections[plane], step, spread = _fit_set(table, count, prior, pixels)
        steps.append((step, spread))
    precision = min(max(math.ceil(-math.log2(min(steps)[0])), 0), 15)
    quantised = np.clip(np.rint(corrections * 2**precision), -(2**20), 2**20).astype(np.int64)
    used = np.flatnonzero(quantised.any(0))
    quantised = quantised[:, : used[-1] + 1] if len(used) else quantised[:0, :0]
    spread = min(max(round(2 * math.log2(steps[0][1]) + 4), 0), 63)
    return Preamble(strip_rows, max(centre, 0), spread, precision, quantised)


@functools.lru_cache(maxsize=16)
def _pairs(model: Model, depth: int) -> np.ndarray:
    """(cells, 3): the left pixel, the taps' pairs, and the pixel itself."""
    cells = np.vstack(
        [[VALUE, 0, 0, -1], model.tensors["direct_taps"][depth].reshape(-1, 4), [VALUE, 0, 0, 0]]
    )
    return np.ascontiguousarray(cells[:, 1:], np.int64)


def _fit_set(
    table: np.ndarray, count: int, prior: np.ndarray, pixels: int
) -> tuple[np.ndarray, float, float]:
    """Corrections to the `prior` weights, the step to round them to, and the typical residual."""
    width = len(prior)
    weights, products = prior.copy(), np.empty((width + 1, width + 1))
    before, after = _fit_robustly(
        table, max(count, 1), 4 * count / pixels, weights, np.empty_like(table), products
    )
    # The sample flatters its own fit by about half a nat a weight.
    if (
        count < 2 * width
        or not pixels * (math.log2(before / after) - 0.7 * width / count) > _BITS_PER_WEIGHT * width
    ):
        return np.zeros(width), 1.0, before
    # Rounding should cost about as much as a finer step would.
    curvature = sorted(products.diagonal().tolist())[width // 2] / count * pixels
    return weights - prior, math.sqrt(6 / (curvature + 1)), after


@inline
def _clamped_sample(shape: tuple[int, int, int], z: int, y: int, x: int) -> int:
    return (z * shape[1] + max(min(y, shape[1] - 1), 0)) * shape[2] + max(min(x, shape[2] - 1), 0)


@kernel
def _sample_taps(
    planes: np.ndarray,
    gaps: np.ndarray,
    cells: np.ndarray,
    first: int,
    pixels: int,
    count: int,
    table: np.ndarray,
) -> int:
    """Fill the columns of `table` with the left pixel, the taps, and the change from the left pixel."""
    _, rows, columns = planes.shape
    top, side = min(REACH - 1, rows // 4), min(REACH - 1, columns // 4)
    found = 0
    for number in range(count):
        # One pixel from each stretch, at a place that does not follow the image's columns.
        start, end = number * pixels // count, (number + 1) * pixels // count
        sample = first + start + (number * 40503 >> 3) % (end - start)
        z, y, x = sample // (rows * columns), sample // columns % rows, sample % columns
        if y < top or x < max(side, 1) or x >= columns - side:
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
def _reweigh(table: np.ndarray, weights: np.ndarray, spread: float, scaled: np.ndarray) -> float:
    """The sum of the absolute residuals. Also scales each sample down by its residual."""
    width, samples = len(weights), table.shape[1]
    sums = floats(0.0)
    for at in range(0, samples, LANES):
        residual = load(table, width * samples + at)
        for k in range(width):
            residual -= load(table, k * samples + at) * get(weights, k)
        sums += magnitude(residual)
        gain = 1.0 / (magnitude(residual) * 0.5 + spread)
        for k in range(width + 1):
            store(scaled, k * samples + at, load(table, k * samples + at) * gain)
        store(scaled, width * samples + at, residual * gain)
    return total(sums)


@inline
def _sum_products(table: np.ndarray, products: np.ndarray) -> None:
    # Not BLAS, whose threads would make the encoded bytes depend on their count.
    width, samples = table.shape
    for i in range(width):
        for j in range(i + 1):
            even, odd = floats(0.0), floats(0.0)
            for at in range(0, samples, LANES):
                even, odd = odd, even + load(table, i * samples + at) * load(table, j * samples + at)
            put(products, i * width + j, total(even + odd))


@inline
def _solve(products: np.ndarray, ridge: float, weights: np.ndarray) -> None:
    """Add the least-squares step to `weights`, by Cholesky's method in the upper triangle of `products`."""
    width = len(weights)
    size = width + 1
    for i in range(width):
        pivot = get(products, i * size + i) * (1 + 1e-6) + ridge + 1e-3
        for k in range(i):
            pivot -= get(products, k * size + i) ** 2
        inverse = 1 / np.sqrt(max(pivot, 1e-3))
        for j in range(i + 1, size):
            rest = get(products, j * size + i)
            for k in range(i):
                rest -= get(products, k * size + i) * get(products, k * size + j)
            put(products, i * size + j, rest * inverse)
        put(products, width * size + i, inverse)  # the sum that was here is used up
    for i in range(width - 1, -1, -1):
        step = get(products, i * size + width)
        for j in range(i + 1, width):
            step -= get(products, i * size + j) * get(products, j * size + width)
        put(products, i * size + width, step * get(products, width * size + i))
        put(weights, i, get(weights, i) + get(products, i * size + width))


@kernel
def _fit_robustly(
    table: np.ndarray, count: int, ridge: float, weights: np.ndarray, scaled: np.ndarray, products: np.ndarray
) -> tuple[float, float]:
    """Improve `weights` by reweighted least squares. Returns the mean absolute residual before and after."""
    before = spread = _reweigh(table, weights, 1.0, scaled) / count + 0.05
    for _ in range(2):
        _reweigh(table, weights, spread, scaled)
        _sum_products(scaled, products)
        _solve(products, ridge, weights)
        spread = _reweigh(table, weights, 1.0, scaled) / count + 0.05
    return before, spread
