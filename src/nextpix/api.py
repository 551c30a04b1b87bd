"""The functions at the top of the package."""

import contextvars
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nextpix.errors import ModelError, SettingsError
from nextpix.format import models
from nextpix.format.chunk import Buffer, decode_chunk, describe_chunk
from nextpix.format.entropy.coder import ideal_bits
from nextpix.format.header import check_array
from nextpix.format.noise import Noise as Noise
from nextpix.grid import Shape
from nextpix.runtime.forks import delays_forks
from nextpix.runtime.imports import on_demand
from nextpix.settings import Settings


@delays_forks
def encode(array: ArrayLike, **settings: Any) -> bytes:
    """Compress an array to bytes that describe themselves. Lossless unless a setting says otherwise."""
    return encode_chunk(_plain_array(array), Settings.of(**settings))


def encode_chunk(array: np.ndarray, settings: Settings, order: str = "C") -> bytes:
    """`encode`, for the stores. `order` is the memory order that decoding is to return."""
    check_chunk(array.shape, array.dtype, settings)
    return on_demand("encoder.chunk").encode(
        array, settings, order
    )  # a process that only reads never loads it


def check_chunk(shape: Shape, dtype: np.dtype, settings: Settings) -> None:
    """Refuse, before anything is written, chunks that `encode` would refuse."""
    check_array(shape, dtype)
    if settings.rms_error or settings.bottleneck:
        from nextpix.encoder.levels import autoencoder_for

        autoencoder_for(settings)


def _plain_array(array: ArrayLike) -> np.ndarray:
    try:
        converted = np.asanyarray(array)
    except ValueError as error:
        raise SettingsError(f"nextpix takes rectangular arrays of numbers ({error})") from error
    if type(converted) is not np.ndarray and np.ma.is_masked(converted):
        raise SettingsError("the array's mask would be lost; pass `array.filled(no_data_value)`")
    return np.asarray(converted)


def decode(blob: Buffer, out: Any = None, model: models.ModelSource | None = None) -> np.ndarray:
    """Restore the array that `encode` was given.

    `out` is any writable buffer of the right size. `model` is needed if the bytes were made with a
    model that nextpix does not ship.
    """
    return decode_chunk(blob, out, None if model is None else models.load(model))


def info(blob: Buffer) -> dict[str, Any]:
    """The shape, dtype, settings and models of an encoded array. No pixels are decoded."""
    return describe_chunk(blob)


class LoadedModel(models.Model):
    """A model, with what users can ask of it."""

    def bits(self, array: ArrayLike, **settings: Any) -> float:
        """The exact code length of `array`, without the chunk's header and the coder's rounding."""
        streams: dict[bytes, float] = {}
        context = contextvars.copy_context()
        context.run(ideal_bits.set, streams)
        blob = context.run(encode, array, model=self, **settings)
        # Discarded trials are not in the chunk. A stream of a few bytes could be there by chance.
        slack = sum(blob.count(own) * (8 * len(own) - bits) for own, bits in streams.items() if len(own) >= 4)
        return 8 * (len(blob) - info(blob)["header_bytes"]) - slack

    @delays_forks
    def sample(self, n: int, seed: int = 0) -> np.ndarray:
        """Draw `n` images from a sweep model, each in one sweep."""
        if self.role != "sweep":
            raise ModelError(f"only sweep models can draw samples; {self} has the role {self.role!r}")
        return on_demand("inspection").sample(self, n, seed)


def load_model(name_or_path: models.ModelSource) -> LoadedModel:
    """Load a shipped model by its name, or an `.onnx` file from `nextpix train`."""
    model = models.load(name_or_path)
    return LoadedModel(model.role, model.params, model.tensors)
