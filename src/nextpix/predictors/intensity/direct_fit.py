"""The encoder's choice of weights for the direct path: robust least squares on a sample of pixels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import LANES, floats, get, lane_numbers, load, magnitude, put, store, total, where
from nextpix.models import Model
from nextpix.models.roles.intensity import DEPTHS, REACH, VALUE
from nextpix.predictors.intensity.features import rough_log2
from nextpix.predictors.intensity.fronts import TALLEST_STRIP
from nextpix.predictors.intensity.preamble import LARGEST_CORRECTION, PHASES, Preamble

_MOST_CHANNELS = 6  # up to this many planes may be unlike each other, and each gets its own weights
_SAMPLES_PER_TAP = 40
_MOST_SAMPLES = 400_000  # before `fit_stride` thins them
_BITS_PER_WEIGHT = 9
_MOST_ROUNDS = 10
_ROUNDING = 0.5  # residuals below this are all about as cheap
_SMOOTH = 16
_LEAST_PHASED_AREA = 1 << 14
_PHASES_MUST_SAVE = 0.01  # bits a pixel


class _Fit(NamedTuple):
    weights: np.ndarray
    step: float  # to round them to
    spread: float  # the typical residual
    slope: float  # the mean absolute difference between two nearest neighbours


class _Sampler:
    """Draws pixels for a set of weights, and fits to them. A `phase` of -1 stands for all phases."""

    def __init__(self, planes: np.ndarray, gaps: np.ndarray, model: Model) -> None:
        self.planes, self.gaps, self.model = planes, gaps, model
        self.sets = len(planes) if len(planes) <= _MOST_CHANNELS else DEPTHS
        self.centre = -1

    def pixels(self, plane: int) -> int:
        return self.planes[0].size * (len(self.planes) - plane if plane == self.sets - 1 else 1)

    def draw(self, plane: int, phase: int, salt: int = 0) -> tuple[np.ndarray, int]:
        """(weights + 1, samples): what the weights multiply, then the target; and the columns in use."""
        cells, stride = _pairs(self.model, min(plane, DEPTHS - 1)), self.model.params["fit_stride"]
        pixels, width = self.pixels(plane), len(cells) // 2
        own = pixels if phase < 0 else pixels // PHASES
        count = min(own, max(own // stride, _SAMPLES_PER_TAP * width), _MOST_SAMPLES // stride)
        table = np.zeros((width + 1, (-(-count // LANES) | 1) * LANES), np.float32)
        first = plane * self.planes[0].size
        count = _sample_taps(self.planes, self.gaps, cells, first, pixels, count, phase, salt, table)
        left = table[0, :count]
        if self.centre < 0 and count:
            self.centre = int(left.mean(dtype=np.float64))  # float32 could round it past the top
        left[:] = self.centre - left
        return table, count

    def fit(self, plane: int, phase: int, prior: np.ndarray) -> _Fit:
        table, count = self.draw(plane, phase)
        return _fit_set(table, count, prior, self.pixels(plane) // (1 if phase < 0 else PHASES))

    def bits_saved(self, plane: int, phase: int, old: _Fit, new: _Fit) -> float:
        """On other pixels than those that were fitted."""
        table, count = self.draw(plane, phase, salt=1)
        before, after = (np.abs(table[-1] - np.einsum("k,kn", f.weights, table[:-1])) for f in (old, new))
        floor = old.spread + 0.25
        per_pixel = 2 * np.log2((before + floor) / (after + floor)).sum() / max(count, 1)
        return per_pixel * self.pixels(plane) / PHASES - 2 * _BITS_PER_WEIGHT * len(new.weights)


def fit_direct_path(planes: np.ndarray, gaps: np.ndarray, model: Model, strip_rows: int) -> Preamble:
    sampler, built_in = _Sampler(planes, gaps, model), model.tensors["direct_weights"]
    priors = np.zeros((sampler.sets, 1, 1 + built_in.shape[1]), np.float32)
    priors[:, 0, 1:] = built_in[[min(plane, DEPTHS - 1) for plane in range(sampler.sets)]]
    fits = [[sampler.fit(plane, -1, prior[0])] for plane, prior in enumerate(priors)]
    effort = 1 if sampler.sets == len(planes) > 2 else 2  # colour is the likeliest to have phases
    if fits[0][0].slope > _SMOOTH * fits[0][0].spread:
        # Borders then cost far more than the rest, and spoil the scale for many rows.
        strip_rows = min(planes.shape[1], TALLEST_STRIP, max(strip_rows, 4 * planes.shape[2]))
    elif planes[0].size >= _LEAST_PHASED_AREA and model.params["phase_effort"] >= effort:
        fits = _by_phase(sampler, [pooled for (pooled,) in fits]) or fits
    precision = min(max(math.ceil(-math.log2(min(fit.step for some in fits for fit in some))), 0), 15)
    corrections = np.array([[fit.weights for fit in some] for some in fits]) - priors
    quantised = (
        np.rint(corrections * 2**precision).clip(-LARGEST_CORRECTION, LARGEST_CORRECTION).astype(np.int64)
    )
    used = np.flatnonzero(quantised.any((0, 1)))
    quantised = quantised[..., : used[-1] + 1] if len(used) else quantised[:0, :1, :0]
    spread = min(max(round(2 * math.log2(fits[0][0].spread) + 4), 0), 63)
    return Preamble(strip_rows, max(sampler.centre, 0), spread, precision, quantised)


def _by_phase(sampler: _Sampler, pooled: list[_Fit]) -> list[list[_Fit]] | None:
    """Four fits for each set, if that is clearly better than one."""
    fits, saved = [], 0.0
    for plane, one in enumerate(pooled):
        four = [sampler.fit(plane, phase, one.weights) for phase in range(PHASES)]
        gain = sum(sampler.bits_saved(plane, phase, one, fit) for phase, fit in enumerate(four))
        pays = gain > _PHASES_MUST_SAVE * sampler.pixels(plane)
        fits.append(four if pays else [one] * PHASES)
        saved += gain if pays else -_BITS_PER_WEIGHT * len(one.weights) * (PHASES - 1)
    return fits if saved > 0 else None


@functools.lru_cache(maxsize=16)
def _pairs(model: Model, depth: int) -> np.ndarray:
    """(cells, 3): the left pixel, the taps' pairs, and the pixel itself."""
    cells = np.vstack(
        [[VALUE, 0, 0, -1], model.tensors["direct_taps"][depth].reshape(-1, 4), [VALUE, 0, 0, 0]]
    )
    return np.ascontiguousarray(cells[:, 1:], np.int64)


def _fit_set(table: np.ndarray, count: int, prior: np.ndarray, pixels: int) -> _Fit:
    """Keeps the `prior` weights unless new ones pay for themselves."""
    width, count = len(prior), max(count, 1)
    weights, products = np.array([prior, prior]), np.empty((width + 1, width + 1))
    before, after = _fit_robustly(table, count, 4 * count / pixels, weights, np.empty_like(table), products)
    slope = float(np.abs(table[1]).sum()) / count
    flattery = 0.7 * width / count  # a sample favours its own fit by half a nat a weight
    saved_bits = pixels * (1.3 * math.log2(before / after) - flattery) - _BITS_PER_WEIGHT * width
    if count < 2 * width or saved_bits <= 0:
        return _Fit(prior, 1.0, before, slope)
    # Rounding should cost about as much as a finer step would.
    curvature = sorted(products.diagonal().tolist())[width // 2] / count * pixels
    return _Fit(weights[0], math.sqrt(6 / (curvature + 1)), after, slope)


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
        logs += where(lane_numbers() < count - at, rough_log2(magnitude(residual) + _ROUNDING), 0.0)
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
def _solve(
    products: np.ndarray, damping: float, ridge: float, weights: np.ndarray, stepped: np.ndarray
) -> None:
    """Take the least-squares step from `weights`, by Cholesky's method in the upper triangle of `products`."""
    width = len(weights)
    size = width + 1
    for i in range(width):
        pivot = get(products, i * size + i) * (1 + damping) + ridge + 1e-3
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
        put(stepped, i, get(weights, i) + get(products, i * size + width))


@kernel
def _fit_robustly(
    table: np.ndarray, count: int, ridge: float, weights: np.ndarray, scaled: np.ndarray, products: np.ndarray
) -> tuple[float, float]:
    """Improve `weights[0]` by reweighted least squares. Returns the typical residual before and after."""
    best, trial, damping = weights[0], weights[1], 1e-6
    before = spread = _find_residuals(table, count, best, scaled[-1])
    for attempt in range(_MOST_ROUNDS):
        _reweigh(table, spread, scaled)
        _sum_products(scaled, products)
        _solve(products, damping, ridge, best, trial)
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
