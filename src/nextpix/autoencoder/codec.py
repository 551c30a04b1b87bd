"""The autoencoder's entry points. The model says which of its two forms is meant."""

import numpy as np

from nextpix.autoencoder import overlapping, textbook
from nextpix.errors import SettingsError
from nextpix.models import Model
from nextpix.models.roles.autoencoder import is_textbook
from nextpix.settings import Settings
from nextpix.varint import Reader


def check(settings: Settings, model: Model) -> None:
    """Refuse a model that cannot serve the lossy setting."""
    if settings.rms_error and is_textbook(model):
        raise SettingsError(f"{model} was trained with a bottleneck, so give `bottleneck`, not `rms_error`")
    if settings.bottleneck and not is_textbook(model):
        raise SettingsError(
            f"{model} was trained without a bottleneck, so give `rms_error`, not `bottleneck`"
        )
    if settings.bottleneck and settings.bottleneck > (most := len(model.tensors["encoder"])):
        raise SettingsError(f"bottleneck must be at most {most} with {model}, not {settings.bottleneck}")


def encode(
    array: np.ndarray, settings: Settings, exact: np.ndarray | None, model: Model
) -> tuple[bytes, np.ndarray] | None:
    """The payload and what it decodes to, or None if `rms_error` is too fine for the transform.

    `array` holds native integers or floats. Samples under `exact`, which must leave at least one, may hold
    anything: they do not count in the error. Every decoded value lies within the range of the others.
    """
    check(settings, model)
    if settings.bottleneck:
        return textbook.encode(array, settings.bottleneck, settings.level, exact, model)
    assert settings.rms_error
    return overlapping.encode(array, settings.rms_error, settings.level, exact, model)


def decode(payload: bytes | memoryview, shape: tuple[int, ...], dtype: np.dtype, model: Model) -> np.ndarray:
    form = textbook if is_textbook(model) else overlapping
    return form.decode(Reader(payload), shape, np.dtype(dtype), model)
