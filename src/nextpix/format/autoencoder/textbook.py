"""`bottleneck`: the textbook's network on blocks that do not overlap. The intensity predictor codes it."""

import numpy as np

from nextpix.format import models
from nextpix.format.autoencoder import segments, transform
from nextpix.format.autoencoder.scaling import Scaling
from nextpix.format.autoencoder.transform import Wiring
from nextpix.format.fields import Reader, damaged
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import LAYER_UNIT, WEIGHT_UNIT, part
from nextpix.format.predictors import intensity

RADIUS_BITS = 22
_LARGEST_INDEX = 1 << 23


def decode(reader: Reader, shape: tuple[int, ...], dtype: np.dtype, model: Model) -> np.ndarray:
    scaling, components, number = Scaling.read(reader, dtype), reader.varint(), reader.varint()
    predictor, block = models.shipped_by_id(number), model.params["block"]
    if predictor.role != "intensity" or not 1 <= components <= len(model.tensors["encoder"]):
        raise damaged("its bottleneck does not fit its models")
    result = np.empty(shape, dtype)
    view = segments.arranged(result)
    for box in segments.boxes(view.shape):
        step, top, lowest = reader.varint(), reader.varint(), reader.signed_varint()
        if step > 1 << RADIUS_BITS or max(-lowest, lowest + top) >= _LARGEST_INDEX:
            raise damaged("its latents have an impossible range")
        planes, height, width = box_shape = segments.plane_shape(view[box])
        latent_shape = (planes * components, -(-height // block), -(-width // block))
        indices = intensity.decode(reader.section(), latent_shape, top, predictor) + lowest
        scaling.write(synthesise(model, latents_of(indices, step), box_shape), view[box])
    return result


def latents_of(indices: np.ndarray, step: int) -> np.ndarray:
    return indices.astype(np.float32) * np.float32(step)


def run_layer(model: Model, name: str, source: np.ndarray, wanted: int) -> np.ndarray:
    """The first `wanted` outputs of a layer, whose inputs beyond those in `source` are zero."""
    outputs, inputs = (np.arange(count)[None] for count in model.tensors[name].shape)
    given = inputs < source.shape[1]
    wiring = Wiring(inputs * given, given.astype(np.float32), np.where(outputs < wanted, outputs, -1), wanted)
    outputs = transform.apply(part(model, name), wiring, np.ascontiguousarray(source), turn=False)
    return outputs * np.float32(WEIGHT_UNIT // LAYER_UNIT)


def synthesise(model: Model, latents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    block, (planes, height, width), (_, rows, columns) = model.params["block"], shape, latents.shape
    pixels = run_layer(model, "decoder", latents.reshape(planes, -1, rows * columns), block**2)
    padded = pixels.reshape(planes, block, block, rows, columns).transpose(0, 3, 1, 4, 2)
    return np.ascontiguousarray(padded.reshape(planes, rows * block, -1)[:, :height, :width])
