"""`bottleneck`: the step to which the textbook's latents are rounded."""

import math

import numpy as np

from nextpix.encoder import intensity
from nextpix.encoder.autoencoder.samples import ends_of, fitted, to_samples
from nextpix.encoder.levels import Level
from nextpix.format import models
from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.scaling import Scaling
from nextpix.format.autoencoder.textbook import RADIUS_BITS, latents_of, run_layer, synthesise
from nextpix.format.fields import section, signed_varint, varint
from nextpix.format.models import Model
from nextpix.format.models.shipped_names import INDEX

_LEAST_STEP = 1 << 7  # so that a latent's indices stay below 2^24
_STEP = 0.5  # of the error that the bottleneck itself makes, to which rounding then adds little


def encode(
    array: np.ndarray, components: int, level: Level, exact: np.ndarray | None, model: Model
) -> tuple[bytes, np.ndarray]:
    scaling = fitted(Scaling(ends_of(array, exact)), RADIUS_BITS)
    result = np.empty(array.shape, array.dtype)
    parts = [scaling.to_bytes(), varint(components, INDEX[level.intensity]["id"])]
    # Integers gain nothing from a step much finer than one.
    least_step = max(_LEAST_STEP, 0 if array.dtype.kind == "f" else _STEP / math.ldexp(1, scaling.exponent))
    view = segments.arranged(array)
    for box in segments.boxes(view.shape):
        samples = to_samples(scaling, view[box], None if exact is None else segments.arranged(exact)[box])
        latents = _analyse(model, samples, components)
        error = math.sqrt(np.square(synthesise(model, latents, samples.shape) - samples, dtype="f8").mean())
        step = round(min(max(_STEP * error, least_step), 1 << RADIUS_BITS))
        indices = np.rint(latents / np.float32(step)).astype(np.int32)
        lowest, top = int(indices.min()), int(np.ptp(indices))
        stream = intensity.encode(indices - lowest, top, models.shipped(level.intensity))
        parts += [varint(step, top), signed_varint(lowest), section(stream)]
        restored = synthesise(model, latents_of(indices, step), samples.shape)
        scaling.write(restored, segments.arranged(result)[box])
    return b"".join(parts), result


def _analyse(model: Model, samples: np.ndarray, components: int) -> np.ndarray:
    """(planes, rows, columns) to (planes * components, rows of blocks, columns of blocks)."""
    block, (planes, height, width) = model.params["block"], samples.shape
    padded = np.pad(samples, [(0, 0), (0, -height % block), (0, -width % block)], "edge")
    grid = (padded.shape[1] // block, padded.shape[2] // block)
    pixels = padded.reshape(planes, grid[0], block, grid[1], block).transpose(0, 2, 4, 1, 3)
    return run_layer(model, "encoder", pixels.reshape(planes, block**2, -1), components).reshape(-1, *grid)
