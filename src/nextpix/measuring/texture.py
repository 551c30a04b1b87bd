"""In one image, texture as fine as a pixel looks like noise, except in how it follows brightness."""

import numpy as np

from nextpix.measuring.noise_fit import NoiseLine
from nextpix.measuring.variances import VarianceCurve

_BEYOND_CHANCE = 3  # standard errors
_LEAST_SPAN = 15  # of brightness, in sigmas of the darkest part


def sign_of_texture(line: NoiseLine, curve: VarianceCurve) -> str | None:
    """How the finest detail differs from photon noise."""
    if len(curve.level) < 3 or np.ptp(curve.level) < _LEAST_SPAN * np.sqrt(curve.variance[0]):
        return "is seen over too little contrast"
    if line.gain < _BEYOND_CHANCE * line.gain_error or line.level <= 0:
        return "does not grow with brightness"
    return "grows too fast with brightness" if _bends_upwards(curve) else None


def _bends_upwards(curve: VarianceCurve) -> bool:
    """A pattern's variance goes with the square of brightness."""
    x, weights = (curve.level - curve.level[0]) / np.ptp(curve.level), 1 / np.hypot(curve.error, 0.02)
    relative = curve.variance / curve.variance.max()
    solver = np.linalg.pinv(np.vander(x, 3) * (weights / relative)[:, None])[0]
    return bool(solver @ weights > max(_BEYOND_CHANCE * np.linalg.norm(solver), 0.2))
