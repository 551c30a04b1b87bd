"""Where training starts without a model, and how fast each output is to learn."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.train.sweep.design import SweepDesign, mean_image

_REGRESSION_WINDOW = 24
_WEIGHT_SCATTER = 0.1  # expected distance of a pixel's own regression weights from the common ones


class Guess(NamedTuple):
    bias: np.ndarray  # (pixels, outputs)
    R: np.ndarray  # (pixels, outputs, window)
    gain: np.ndarray  # (outputs,): multiplies all that is learned


def first_guess(design: SweepDesign, images: np.ndarray, spikes: tuple[bool, bool]) -> Guess:
    """`images` is a normalised sample, (images, pixels) in the order of the steps."""
    (pixels, window), count = design.neighbours.shape, design.components
    if not count:
        return Guess(_logit(design.means[0])[:, None], np.zeros((pixels, 1, window)), np.ones(1))
    # The first axis is (logit, mean, log precision).
    bias, R = np.zeros((3, count, pixels)), np.zeros((3, count, pixels, window))
    gain = np.repeat([[1], [0.3], [0.3]], count, 1)
    spacing, highest, free = design.spacing, design.top * design.spacing, max(count - sum(spikes), 1)
    if any(spikes):
        bias[1, :free] = highest * (np.arange(free)[:, None] + 0.5) / free
        bias[2, :free] = math.log(2 * free / highest)
    else:
        R[1, :, :, :_REGRESSION_WINDOW], errors = _regression(design, images)
        bias[1], bias[2] = design.means[0], (np.arange(count)[:, None] - count / 2) / 3 - np.log(errors)
        gain[1] *= np.median(errors)
    # A spike's mean must hold still, or the optimiser's jitter would keep it wide.
    if spikes[0] and free < count:
        bias[0, free] = _logit(mean_image(np.where(np.isnan(images), np.nan, images < spacing / 2))) + 1
        bias[1, free], bias[2, free], gain[1:, free] = -highest, math.log(24 / highest), 0.001
    if spikes[1] and free + spikes[0] < count:
        bias[1, -1], bias[2, -1], gain[1, -1] = highest - 2 * spacing, -math.log(1.5 * spacing), spacing
    return Guess(bias.reshape(-1, pixels).T, R.reshape(-1, pixels, window).swapaxes(0, 1), gain.ravel())


def _regression(design: SweepDesign, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's least-squares weights for its neighbours, and its error.

    The neighbours of a smooth field are nearly collinear, so gradient steps would take very long.
    """
    z = np.nan_to_num(images[:512] - design.means[0]).T.astype(np.float64)  # (pixels, images)
    neighbours = design.neighbours[:, :_REGRESSION_WINDOW] % len(z)
    seen = z[neighbours] * (neighbours < np.arange(len(z))[:, None])[:, :, None]
    gram, moments, eye = seen @ seen.swapaxes(1, 2), seen @ z[:, :, None], np.eye(neighbours.shape[1])

    def variances(weights: np.ndarray) -> np.ndarray:
        return np.square(z - (weights * seen).sum(1)).mean(1) + design.spacing**2 / 12

    common = np.linalg.solve(gram.sum(0) + 1e-3 * eye, moments.sum(0))
    pull = np.median(variances(common)) / _WEIGHT_SCATTER**2
    weights = np.linalg.solve(gram + pull * eye, moments + pull * common)
    return weights[:, :, 0], np.sqrt(variances(weights) + np.median(variances(weights)) / 4)


def _logit(share: np.ndarray) -> np.ndarray:
    share = share.clip(1e-4, 1 - 1e-4)
    return np.log(share / (1 - share))
