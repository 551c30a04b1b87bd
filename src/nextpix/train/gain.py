"""How a new model compares with the shipped one, by real round trips of the data held back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import nextpix
from nextpix.encoder.levels import LEVELS
from nextpix.format.models import Model

_AUTOENCODER_PSNR = 40  # decibels


class Gain(NamedTuple):
    measure: str  # smaller is better
    shipped: float
    trained: float
    without_network: float | None = None  # where the level uses none unless it is given one

    @property
    def saving(self) -> float:
        """The share by which the trained model is better; negative if it is worse."""
        return 1 - self.trained / self.shipped if self.shipped else 0.0

    def __str__(self) -> str:
        verdict = f"{abs(self.saving):.1%} {'better' if self.saving >= 0 else 'worse'}"
        text = f"{self.measure}: {self.trained:,.7g} against {self.shipped:,.7g} as shipped, {verdict}"
        if self.without_network is None:
            return text
        return f"{text}; {self.without_network:,.7g} with no model, which at this level is much faster"


def measure(
    arrays: Sequence[np.ndarray], model: Model, shipped: Model | None, settings: dict[str, Any]
) -> Gain:
    """Without a `shipped` model, the comparison is with what nextpix does when it is given none."""
    if "bottleneck" in settings:
        rivals = (shipped, model)
        errors = [sum(_squared_error(a, model=rival, **settings) for a in arrays) for rival in rivals]
        count = sum(array.size for array in arrays)
        return Gain("mean squared error", errors[0] / count, errors[1] / count)
    is_lossy = model.role == "autoencoder"
    each = [settings | ({"rms_error": _rms_error(array)} if is_lossy else {}) for array in arrays]

    def size(rival: Model | None) -> int:
        return sum(len(nextpix.encode(a, model=rival, **own)) for a, own in zip(arrays, each, strict=True))

    if is_lossy:
        return Gain(f"bytes at {_AUTOENCODER_PSNR} dB", size(shipped), size(model))
    needs_no_network = shipped is not None and LEVELS[settings["level"]].format > 1
    return Gain("bytes", size(shipped), size(model), size(None) if needs_no_network else None)


def _squared_error(array: np.ndarray, model: Model | None, **settings: Any) -> float:
    restored = nextpix.decode(nextpix.encode(array, model=model, **settings), model=model)
    finite = np.isfinite(array)
    return float(np.square(restored[finite].astype(float) - array[finite]).sum())


def _rms_error(array: np.ndarray) -> float:
    finite = array[np.isfinite(array)].astype(float)
    return float(np.ptp(finite)) / math.sqrt(10 ** (_AUTOENCODER_PSNR / 10)) if finite.size else 0.0
