"""The choices behind `rms_error` and `bottleneck`."""

import numpy as np

from nextpix.encoder.autoencoder import step_search, textbook
from nextpix.encoder.levels import LEVELS
from nextpix.format.models import Model
from nextpix.settings import Settings


def encode(
    array: np.ndarray, settings: Settings, exact: np.ndarray | None, model: Model
) -> tuple[bytes, np.ndarray] | None:
    """The payload and what it decodes to, or None if `rms_error` is too fine for the transform.

    `array` holds native integers or floats. Samples under `exact`, which must leave at least one, may hold
    anything: they do not count in the error. Every decoded value lies within the range of the others.
    """
    if settings.bottleneck:
        return textbook.encode(array, settings.bottleneck, LEVELS[settings.level], exact, model)
    assert settings.rms_error
    return step_search.encode(array, settings.rms_error, LEVELS[settings.level], exact, model)
