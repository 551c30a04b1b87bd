"""Planes to bytes and back, and samples."""

import math
import struct

import numpy as np

from nextpix.entropy.coder import finish, new_decoder, new_encoder
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.models import Model
from nextpix.predictors.sweep.walk import walk
from nextpix.varint import Reader, section

_SCALE = struct.Struct("<dd")
_UNSCALED = (0.0, 1.0)


def accepts(top: int, model: Model) -> bool:
    """A Bernoulli model takes two levels, and a mixture more."""
    return top > 1 if model.params["components"] else top <= 1


def encode(
    planes: np.ndarray,
    top: int,
    model: Model,
    gaps: np.ndarray | None = None,
    origin: float = 0,
    step: float = 1,
) -> bytes:
    """Level n stands for about the value `origin + step * n`. A wrong scale costs only bytes."""
    scale, prefix = _UNSCALED, b""
    if model.params["components"]:
        scale = (float(origin), float(step))
        prefix = section(b"" if scale == _UNSCALED else _SCALE.pack(*scale))
    coder = new_encoder(planes.size * (int(top).bit_length() + 1))
    walk(coder, planes, gaps, top, *scale, model)
    return prefix + finish(coder)


def decode(
    payload: bytes | memoryview,
    shape: tuple[int, ...],
    top: int,
    model: Model,
    gaps: np.ndarray | None = None,
) -> np.ndarray:
    reader = Reader(payload)
    stored = reader.section() if model.params["components"] else b""
    if len(stored) not in (0, _SCALE.size):
        raise CorruptDataError("the chunk is damaged: the scale of its values has the wrong length")
    origin, step = _SCALE.unpack(stored) if stored else _UNSCALED
    planes = np.zeros(shape, np.int32)
    walk(new_decoder(reader.rest()), planes, gaps, top, origin, step, model)
    return planes


def sample(model: Model, n: int, seed: int) -> np.ndarray:
    """(n, height, width). Decoding random bits draws each pixel from the model's own distribution."""
    if not all(isinstance(number, (int, np.integer)) and number >= 0 for number in (n, seed)):
        raise SettingsError(f"n and seed must be whole numbers, zero or more, not {n!r} and {seed!r}")
    top, (lowest, step, _) = model.params["top"], model.tensors["units"].tolist()
    planes = np.zeros((n, model.params["height"], model.params["width"]), np.int32)
    # Far more words than the images can be expected to need, then a state with its top bit set.
    words = math.ceil(planes.size * (top.bit_length() + 1) / 32) + 64
    noise = section(b"") + np.random.default_rng(seed).bytes(4 * words + 4) + b"\xff"
    walk(new_decoder(noise), planes, None, top, lowest, step, model, drawing=True)
    if not model.params["components"]:
        return planes.astype(bool)
    values = lowest + step * planes
    if step == 1 and lowest.is_integer() and abs(lowest) < 1 << 52:
        return values.astype(np.result_type(*(np.min_scalar_type(int(lowest) + end) for end in (0, top))))
    return values
