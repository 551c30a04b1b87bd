"""An array as a chunk: the smallest of the candidates that may win."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpix.encoder.bounded import may_be_smaller_exact, round_chunk, scales_to_try
from nextpix.encoder.draft import Coded, Judge, Pending, join
from nextpix.encoder.levels import LEVELS
from nextpix.encoder.plain import encode_plainly, encode_thoroughly, encoding_plainly, may_be_smaller_plainly
from nextpix.encoder.reductions import reduce
from nextpix.encoder.segments import draft_segment, encode_predicted, segment_shape
from nextpix.format import header
from nextpix.format.body import real_view
from nextpix.format.chunk import is_predictable, without_ones
from nextpix.grid import tiles, whole
from nextpix.runtime.forks import delays_forks
from nextpix.runtime.imports import on_demand
from nextpix.runtime.subnormals import with_subnormals
from nextpix.settings import Settings


class _Candidate(NamedTuple):
    """One way to store a chunk."""

    description: bytes
    body: Coded
    samples: np.ndarray  # what it decodes to

    def size(self) -> int:
        return len(self.description) + self.body.size

    def to_chunk(self) -> bytes:
        return header.assemble(self.body.format, self.description, self.samples, self.body.pieces)


@delays_forks
@with_subnormals
def encode(array: np.ndarray, settings: Settings, order: str = "C") -> bytes:
    samples, exact = _samples_of(array), settings.lossless()

    def candidate(coded: Coded, decoded: np.ndarray = samples, applied: Settings = exact) -> _Candidate:
        description = header.describe(
            array.shape, array.dtype, order, applied.level, applied.loss, applied.keep, coded.models
        )
        return _Candidate(description, coded, decoded)

    def predicted() -> _Candidate:
        return min((candidate(*body) for body in _predicted_bodies(samples, settings)), key=_Candidate.size)

    if not is_predictable(samples):
        best = plain = candidate(encode_plainly(samples, array.dtype))
    elif LEVELS[settings.level].is_hurried:
        best = predicted()
        if not may_be_smaller_plainly(samples, best.size()):
            return best.to_chunk()
        plain = candidate(encode_plainly(samples, array.dtype))
    else:
        with encoding_plainly(samples, array.dtype) as plainly:
            best, plain = predicted(), candidate(plainly())
    best = min(best, plain, key=_Candidate.size)
    thorough = map(candidate, encode_thoroughly(samples, array.dtype, best.size(), plain.size()))
    return min([best, *thorough], key=_Candidate.size).to_chunk()


def _samples_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, array.dtype.newbyteorder("="), "C").reshape(without_ones(array.shape))


def _predicted_bodies(
    samples: np.ndarray, settings: Settings
) -> Iterator[tuple[Coded, np.ndarray, Settings]]:
    """Each with the samples that it decodes to and the settings that it stands for."""
    exact_may_win = True
    if samples.dtype.kind == "b" or not settings.loss:
        rounded = None
    elif not (settings.rms_error or settings.bottleneck):
        rounded = round_chunk(samples, settings)
    else:
        # Only these chunks need the autoencoder.
        chunk = on_demand("encoder.transformed").Transformable(samples, settings)
        if chunk.can_move and (transformed := chunk.transform()):
            yield transformed[0], transformed[1], settings
            exact_may_win = not settings.bottleneck
        rounded = chunk.round_evenly() if chunk.can_move else None
    if rounded:
        for scale in scales_to_try(rounded, settings):
            coded = encode_predicted(rounded.samples, settings, scale, samples)
            # Format 1 has no noise in its header.
            yield join([Coded([], format=2), coded]) if settings.noise else coded, rounded.samples, settings
        exact_may_win = may_be_smaller_exact(samples, rounded, LEVELS[settings.level].is_hurried)
    if exact_may_win:
        yield encode_predicted(samples, settings.lossless()), samples, settings.lossless()


def predictor_inputs(array: np.ndarray, settings: Settings) -> Iterator[Pending]:
    """What the encoder would hand to the predictors, for training."""
    header.check_array(array.shape, array.dtype)
    samples = _samples_of(array)
    if not is_predictable(samples):
        return
    rounded = samples.dtype.kind != "b" and round_chunk(samples, settings)
    samples, scale = (rounded.samples, rounded.scale) if rounded else (samples, None)
    core = reduce(samples, settings)[2]
    values = real_view(core)
    for box in tiles(whole(values.shape), segment_shape(core, settings)):
        draft = draft_segment(values[box], settings, scale, Judge())
        yield from (step for step in draft if isinstance(step, Pending))
