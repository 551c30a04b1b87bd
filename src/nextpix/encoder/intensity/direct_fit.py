"""The encoder's choice of weights for the direct path: robust least squares on a sample of pixels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nextpix.encoder.intensity.least_squares import fit_robustly, sample_taps
from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import DEPTHS
from nextpix.format.predictors.intensity.fronts import TALLEST_STRIP
from nextpix.format.predictors.intensity.preamble import LARGEST_CORRECTION, PHASES, Preamble
from nextpix.runtime.simd import LANES

_MOST_CHANNELS = 6  # up to this many planes may be unlike each other, and each gets its own weights
_SAMPLES_PER_TAP = 40
_MOST_SAMPLES = 400_000  # before `fit_stride` thins them
_BITS_PER_WEIGHT = 9
_PIXELS_PER_SQUARED_WEIGHT = 22
_DEPTH_WORTH = (1, 2, 3)  # the taps are shared among the planes in sight
_FEWEST_WEIGHTS = 6
_SMOOTH = 16  # neighbours that differ by this many residuals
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

    def affordable(self, plane: int) -> int:
        """How many weights are worth fitting: few pixels cannot pay for many."""
        pixels = self.pixels(plane) * _DEPTH_WORTH[min(plane, DEPTHS - 1)]
        return max(math.isqrt(pixels // _PIXELS_PER_SQUARED_WEIGHT), _FEWEST_WEIGHTS)

    def draw(self, plane: int, phase: int, salt: int = 0) -> tuple[np.ndarray, int]:
        """(weights + 1, samples): what the weights multiply, then the target; and the columns in use."""
        cells, stride = _pairs(self.model, min(plane, DEPTHS - 1)), self.model.params["fit_stride"]
        pixels, width = self.pixels(plane), 1 + len(cells) // 2
        own = pixels if phase < 0 else pixels // PHASES
        count = min(
            own,
            max(own // stride, _SAMPLES_PER_TAP * min(width, self.affordable(plane))),
            _MOST_SAMPLES // stride,
        )
        table = np.zeros((width + 1, (-(-count // LANES) | 1) * LANES), np.float32)
        first = plane * self.planes[0].size
        steps = np.array([cells @ [-self.planes[0].size, self.planes.shape[2], 1]] * 2)
        count = sample_taps(self.planes, self.gaps, cells, steps, first, pixels, count, phase, salt, table)
        left = table[0, :count]
        if self.centre < 0 and count:
            self.centre = int(left.mean(dtype=np.float64))  # float32 could round it past the top
        left[:] = self.centre - left
        return table, count

    def fit(self, plane: int, phase: int, prior: np.ndarray) -> _Fit:
        table, count = self.draw(plane, phase)
        width = min(self.affordable(plane), len(prior))
        if width < len(prior):  # the later weights stay as they are, so their part leaves the target
            table[width] = table[-1] - np.einsum("k,kn", prior[width:], table[width:-1])
        pixels = self.pixels(plane) // (1 if phase < 0 else PHASES)
        fit = _fit_set(table[: width + 1], count, prior[:width], pixels)
        return fit._replace(weights=np.concatenate([fit.weights, prior[width:]]))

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
    """(cells, 3): the taps' pairs, without the channel."""
    return np.ascontiguousarray(model.tensors["direct_taps"][depth].reshape(-1, 4)[:, 1:], np.int64)


def _fit_set(table: np.ndarray, count: int, prior: np.ndarray, pixels: int) -> _Fit:
    """Keeps the `prior` weights unless new ones pay for themselves."""
    width, count = len(prior), max(count, 1)
    weights, products = np.array([prior, prior]), np.empty((width + 1, width + 1))
    before, after = fit_robustly(table, count, 4 * count / pixels, weights, np.empty_like(table), products)
    slope = float(np.abs(table[1]).sum()) / count
    flattery = 0.7 * width / count  # a sample favours its own fit by half a nat a weight
    saved_bits = pixels * (1.3 * math.log2(before / after) - flattery) - _BITS_PER_WEIGHT * width
    if count < 2 * width or saved_bits <= 0:
        return _Fit(prior, 1.0, before, slope)
    # Rounding should cost about as much as a finer step would.
    curvature = sorted(products.diagonal().tolist())[width // 2] / count * pixels
    return _Fit(weights[0], math.sqrt(6 / (curvature + 1)), after, slope)
