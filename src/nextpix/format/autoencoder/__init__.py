"""The lossy transform behind `rms_error` and `bottleneck`. The model says which of its two forms is meant."""

import numpy as np

from nextpix.format.autoencoder import overlapping, textbook
from nextpix.format.fields import Reader
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import is_textbook


def decode(payload: bytes | memoryview, shape: tuple[int, ...], dtype: np.dtype, model: Model) -> np.ndarray:
    form = textbook if is_textbook(model) else overlapping
    return form.decode(Reader(payload), shape, np.dtype(dtype), model)
