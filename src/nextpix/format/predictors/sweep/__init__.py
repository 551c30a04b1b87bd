"""The sweep model of Gregor and LeCun, for stacks of aligned images."""

import struct

import numpy as np

from nextpix.format.entropy.coder import finish, new_decoder, new_encoder
from nextpix.format.fields import Reader, damaged, section
from nextpix.format.models import Model
from nextpix.format.predictors.sweep.walk import walk_tiles
from nextpix.grid import Shape

_SCALE = struct.Struct("<dd")
_UNSCALED = (0.0, 1.0)


def accepts(top: int, model: Model) -> bool:
    """A Bernoulli model takes two values, and a mixture more."""
    return top > 1 if model.params["components"] else top <= 1


def encode(
    planes: np.ndarray,
    top: int,
    model: Model,
    gaps: np.ndarray | None = None,
    origin: float = 0,
    step: float = 1,
) -> bytes:
    """Index n stands for about the value `origin + step * n`. A wrong scale costs only bytes."""
    scale, prefix = _UNSCALED, b""
    if model.params["components"]:
        scale = (float(origin), float(step))
        prefix = section(b"" if scale == _UNSCALED else _SCALE.pack(*scale))
    coder = new_encoder(planes.size * (int(top).bit_length() + 1))
    walk_tiles(coder, planes, gaps, top, *scale, model)
    return prefix + finish(coder)


def decode(
    payload: bytes | memoryview, shape: Shape, top: int, model: Model, gaps: np.ndarray | None = None
) -> np.ndarray:
    if not accepts(top, model):
        raise damaged(f"its sweep model cannot code {top + 1} levels")
    reader = Reader(payload)
    stored = reader.section() if model.params["components"] else b""
    if len(stored) not in (0, _SCALE.size):
        raise damaged("the scale of its values has the wrong length")
    origin, step = _SCALE.unpack(stored) if stored else _UNSCALED
    planes = np.zeros(shape, np.int32)
    walk_tiles(new_decoder(reader.rest()), planes, gaps, top, origin, step, model)
    return planes
