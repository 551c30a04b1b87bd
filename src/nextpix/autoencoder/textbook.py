"""`bottleneck`: the textbook's network on blocks that do not overlap. The intensity predictor codes it."""

import math

import numpy as np

from nextpix import models
from nextpix.autoencoder import layout, transform
from nextpix.autoencoder.samples import Scaling, ends_of
from nextpix.autoencoder.transform import Wiring
from nextpix.errors import CorruptDataError, ModelError
from nextpix.models import Model
from nextpix.models.roles.autoencoder import LAYER_UNIT, WEIGHT_UNIT, part
from nextpix.models.shipped_names import INDEX, NAMES_BY_ID
from nextpix.predictors import intensity
from nextpix.varint import Reader, section, signed_varint, varint

_RADIUS_BITS = 22
_LEAST_STEP = 1 << 7  # so that a latent's indices stay below 2^24
_LARGEST_INDEX = 1 << 23
_STEP = 0.5  # of the error that the bottleneck itself makes, to which rounding then adds little


def encode(
    array: np.ndarray, components: int, level: str, exact: np.ndarray | None, model: Model
) -> tuple[bytes, np.ndarray]:
    scaling = Scaling(ends_of(array, exact)).fitted(_RADIUS_BITS)
    name, result = f"intensity-{level}", np.empty(array.shape, array.dtype)
    parts = [scaling.to_bytes(), varint(components, INDEX[name]["id"])]
    # Integers gain nothing from a step much finer than one.
    least_step = max(_LEAST_STEP, 0 if array.dtype.kind == "f" else _STEP / math.ldexp(1, scaling.exponent))
    view = layout.arranged(array)
    for box in layout.boxes(view.shape):
        samples = scaling.to_samples(view[box], None if exact is None else layout.arranged(exact)[box])
        latents = _analyse(model, samples, components)
        error = math.sqrt(np.square(_synthesise(model, latents, samples.shape) - samples, dtype="f8").mean())
        step = round(min(max(_STEP * error, least_step), 1 << _RADIUS_BITS))
        indices = np.rint(latents / np.float32(step)).astype(np.int32)
        lowest, top = int(indices.min()), int(np.ptp(indices))
        stream = intensity.encode(indices - lowest, top, models.shipped(name))
        parts += [varint(step, top), signed_varint(lowest), section(stream)]
        scaling.write(_synthesise(model, _values(indices, step), samples.shape), layout.arranged(result)[box])
    return b"".join(parts), result


def decode(reader: Reader, shape: tuple[int, ...], dtype: np.dtype, model: Model) -> np.ndarray:
    scaling, components, number = Scaling.read(reader, dtype), reader.varint(), reader.varint()
    if number not in NAMES_BY_ID:
        raise ModelError(
            f"the chunk needs shipped model number {number}, which this nextpix lacks; upgrade nextpix"
        )
    predictor, block = models.shipped(NAMES_BY_ID[number]), model.params["block"]
    if predictor.role != "intensity" or not 1 <= components <= len(model.tensors["encoder"]):
        raise CorruptDataError("the chunk is damaged: its bottleneck does not fit its models")
    result = np.empty(shape, dtype)
    view = layout.arranged(result)
    for box in layout.boxes(view.shape):
        step, top, lowest = reader.varint(), reader.varint(), reader.signed_varint()
        if step > 1 << _RADIUS_BITS or max(-lowest, lowest + top) >= _LARGEST_INDEX:
            raise CorruptDataError("the chunk is damaged: its latents have an impossible range")
        planes, height, width = box_shape = layout.plane_shape(view[box])
        latent_shape = (planes * components, -(-height // block), -(-width // block))
        indices = intensity.decode(reader.section(), latent_shape, top, predictor) + lowest
        scaling.write(_synthesise(model, _values(indices, step), box_shape), view[box])
    return result


def _values(indices: np.ndarray, step: int) -> np.ndarray:
    return indices.astype(np.float32) * np.float32(step)


def _layer(model: Model, name: str, source: np.ndarray, wanted: int) -> np.ndarray:
    """The first `wanted` outputs of a layer, whose inputs beyond those in `source` are zero."""
    outputs, inputs = (np.arange(count)[None] for count in model.tensors[name].shape)
    given = inputs < source.shape[1]
    wiring = Wiring(inputs * given, given.astype(np.float32), np.where(outputs < wanted, outputs, -1), wanted)
    outputs = transform.apply(part(model, name), wiring, np.ascontiguousarray(source), turn=False)
    return outputs * np.float32(WEIGHT_UNIT // LAYER_UNIT)


def _analyse(model: Model, samples: np.ndarray, components: int) -> np.ndarray:
    """(planes, rows, columns) to (planes * components, rows of blocks, columns of blocks)."""
    block, (planes, height, width) = model.params["block"], samples.shape
    padded = np.pad(samples, [(0, 0), (0, -height % block), (0, -width % block)], "edge")
    grid = (padded.shape[1] // block, padded.shape[2] // block)
    pixels = padded.reshape(planes, grid[0], block, grid[1], block).transpose(0, 2, 4, 1, 3)
    return _layer(model, "encoder", pixels.reshape(planes, block**2, -1), components).reshape(-1, *grid)


def _synthesise(model: Model, latents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    block, (planes, height, width), (_, rows, columns) = model.params["block"], shape, latents.shape
    pixels = _layer(model, "decoder", latents.reshape(planes, -1, rows * columns), block**2)
    padded = pixels.reshape(planes, block, block, rows, columns).transpose(0, 3, 1, 4, 2)
    return np.ascontiguousarray(padded.reshape(planes, rows * block, -1)[:, :height, :width])
