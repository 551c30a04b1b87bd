"""`rms_error`: the search for the step whose error lands just under the target."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpix.encoder.autoencoder.decomposition import choose_decomposition
from nextpix.encoder.autoencoder.pyramid import Pyramid, analyse, encode_pyramid
from nextpix.encoder.autoencoder.samples import ends_of, rms_of, to_samples
from nextpix.encoder.levels import Level
from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.decomposition import Decomposition
from nextpix.format.autoencoder.overlapping import GREATEST_STEP, LEAST_STEP, STEP_UNIT
from nextpix.format.autoencoder.scaling import LEAST_EXPONENT, Scaling
from nextpix.format.fields import section, varint
from nextpix.format.models import Model
from nextpix.format.models.graphs.transform import LARGEST_INPUT
from nextpix.grid import Region
from nextpix.runtime.threads import parallel_map

_ERROR_BITS = 6  # the target is 32 to 64 units, so that rounding to whole units adds nothing to it
_NEAR = 0.03  # among trials that land this near, the smallest wins
_USUAL_TRIALS, _MOST_TRIALS = 6, 24  # the second applies until a trial has landed near
_GOLDEN = 0.618  # its multiples spread evenly
_USUAL_STEP = 2.3  # times the target
_SAMPLE = 1 << 15  # latents that the first guess looks at


class _Trial(NamedTuple):
    step: float
    error: float  # as a share of the target


def encode(
    array: np.ndarray, target: float, level: Level, exact: np.ndarray | None, model: Model
) -> tuple[bytes, np.ndarray] | None:
    scaling = Scaling(ends_of(array, exact))
    aim = min(target, scaling.radius) or 1.0  # the middle of the range is never farther than the radius
    scaling = replace(scaling, exponent=math.frexp(aim)[1] - _ERROR_BITS)
    unit = math.ldexp(1, scaling.exponent)
    if scaling.exponent < LEAST_EXPONENT or scaling.radius / unit > LARGEST_INPUT / 16:
        return None
    aim_in_units = aim / unit
    encoder = _Encoder(array, exact, model, scaling, _USUAL_STEP * aim_in_units)
    tolerance, step = level.rms_tolerance, _step_for(encoder.latents, aim_in_units)
    trials: list[_Trial] = []
    best, best_rank = None, (math.inf, 0)
    while all(step != trial.step for trial in trials):
        result = encoder.encode(step)
        error = rms_of(array, result[1], exact)
        trials.append(_Trial(step, error / aim))
        rank = max(1 - error / aim, _NEAR), len(result[0])
        if error <= target and rank < best_rank:
            best, best_rank = result, rank
        most = _USUAL_TRIALS if best_rank[0] == _NEAR else _MOST_TRIALS
        if aim * (1 - tolerance) <= error <= target or len(trials) >= most:
            break
        step = _next_step(trials, encoder.latents, 1 - tolerance / 2)
    return best


class _Encoder:
    """Chooses each segment's decomposition once, and then codes the array with any step."""

    def __init__(
        self, array: np.ndarray, exact: np.ndarray | None, model: Model, scaling: Scaling, step: float
    ) -> None:
        self._array, self._scaling = array, scaling
        self._view = segments.arranged(array)
        self._exact = None if exact is None else segments.arranged(exact)
        self._boxes = list(segments.boxes(self._view.shape))
        self._only: Pyramid | None = None  # several would take too much memory to keep
        prepared = parallel_map(functools.partial(self._prepare, model, step), self._boxes)
        self._decompositions = [decomposition for decomposition, _ in prepared]
        self.latents = np.concatenate([sample for _, sample in prepared])

    def _samples(self, box: Region) -> np.ndarray:
        return to_samples(self._scaling, self._view[box], None if self._exact is None else self._exact[box])

    def _prepare(self, model: Model, step: float, box: Region) -> tuple[Decomposition, np.ndarray]:
        samples = self._samples(box)
        decomposition = choose_decomposition(model, samples, self._view[box].shape[-3], step)
        pyramid = analyse(decomposition, samples)
        self._only = pyramid if len(self._boxes) == 1 else None
        return decomposition, _sample_of(pyramid, self._view.size // _SAMPLE | 1)

    def encode(self, step: float) -> tuple[bytes, np.ndarray]:
        result = np.empty(self._array.shape, self._array.dtype)

        def encode_box(number: int) -> bytes:
            box = self._boxes[number]
            pyramid = self._only or analyse(self._decompositions[number], self._samples(box))
            payload, samples = encode_pyramid(pyramid, step)
            self._scaling.write(samples, segments.arranged(result)[box])
            return payload

        *others, last = parallel_map(encode_box, range(len(self._boxes)))
        head = self._scaling.to_bytes() + varint(round(step / STEP_UNIT))
        return b"".join([head, *map(section, others), last]), result


def _sample_of(pyramid: Pyramid, every: int) -> np.ndarray:
    """Squares of some latents. The zeros between the bands are left out, and real zeros put back."""
    picked = np.concatenate([latents.reshape(-1)[::every] for latents in (*pyramid.targets, pyramid.top)])
    squares = np.square(picked[picked != 0], dtype=np.float64)
    return np.pad(squares, (0, max(math.prod(pyramid.decomposition.shape) // every - len(squares), 0)))


def _expected_error(squares: np.ndarray, step: float) -> float:
    """Small latents become zero, and the others keep a fixed share of the step."""
    return math.sqrt(np.where(squares < 1.1 * step**2, squares, 0.33 * step**2).mean())


def _step_for(squares: np.ndarray, error: float) -> float:
    low, high = float(LEAST_STEP), float(GREATEST_STEP)
    for _ in range(16):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _expected_error(squares, middle) < error else (low, middle)
    return _storable(high)


def _next_step(trials: list[_Trial], squares: np.ndarray, aim: float) -> float:
    last = trials[-1]
    under = max((trial for trial in trials if trial.error <= aim), default=None)
    over = min((trial for trial in trials if trial.error > aim), default=None)
    if under and over:
        share = (aim - under.error) / (over.error - under.error)
        step = under.step + (over.step - under.step) * min(max(share, 0.05), 0.95)
        # With few latents the error jumps about, and then steps near the jump are as good a guess as any.
        rise = over.error - under.error
        if rise > 4 * (over.step / under.step - 1):
            step *= 1 + rise * (2 * (len(trials) * _GOLDEN % 1) - 1)
        return _storable(step)
    ratio = min(max(aim / max(last.error, 1e-9), 0.25), 2)
    here = _expected_error(squares, last.step)
    # Overshoot more with each trial, so that the target is soon enclosed.
    boldness = 1.4 ** (len(trials) - 1)
    guess, least = _step_for(squares, here * ratio**boldness), last.step * ratio**boldness
    return _storable(max(guess, least) if ratio > 1 else min(guess, least))


def _storable(step: float) -> float:
    return float(np.float32(round(min(max(step, LEAST_STEP), GREATEST_STEP) / STEP_UNIT) * STEP_UNIT))
