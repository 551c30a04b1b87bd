"""Coding one pixel: a Bernoulli bit, or a mixture of free Gaussians by halving the range of indices.

Halving needs no table of frequencies, and no escape: whatever the numbers, NaN included, each decision
gets a chance that the coder can take, no less than `least` out of `TOTAL`.
"""

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit
from nextpix.format.models.roles.sweep import CDF_PER_SIGMA, CDF_REACH, LARGEST_LOG
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import clamp_number

_UNIFORM_SHARE = 2.0**-20  # bounds the cost of a value that the mixture rules out


@inline
def _exp(x: float) -> float:
    """Close to e^x, from operations that every CPU rounds alike."""
    small = clamp_number(x, -LARGEST_LOG, LARGEST_LOG) / 256
    power = 1 + small + small * small / 2
    for _ in range(8):
        power *= power
    return power


@inline
def _code_decision(coder: Coder, least: float, share_of_one: float, bit: int) -> int:
    return code_bit(coder, np.int64(clamp_number(share_of_one * TOTAL + 0.5, least, TOTAL - least)), bit)


@inline
def code_bernoulli(coder: Coder, least: float, logit: float, bit: int) -> int:
    return _code_decision(coder, least, 1 / (1 + _exp(-logit)), bit)


@inline
def _activate(mixture: np.ndarray) -> None:
    """(logits, means, log precisions) become (weights, means, precisions), in place."""
    count, peak, total = len(mixture) // 3, mixture[0], 0.0
    for c in range(count):
        peak = max(peak, mixture[c])
    for c in range(count):
        mixture[c] = _exp(mixture[c] - peak)
        total += mixture[c]
    for c in range(count):
        mixture[c] /= total
        mixture[2 * count + c] = _exp(mixture[2 * count + c])


@inline
def _mass_below(mixture: np.ndarray, normal_cdf: np.ndarray, edge: float) -> float:
    count, mass = len(mixture) // 3, 0.0
    for c in range(count):
        sigmas = clamp_number((edge - mixture[count + c]) * mixture[2 * count + c], -CDF_REACH, CDF_REACH)
        place = (sigmas + CDF_REACH) * CDF_PER_SIGMA
        point = min(int(place), len(normal_cdf) - 2)
        mass += mixture[c] * (
            normal_cdf[point] + (place - point) * (normal_cdf[point + 1] - normal_cdf[point])
        )
    return mass


@inline
def code_mixture(
    coder: Coder,
    least: float,
    mixture: np.ndarray,
    normal_cdf: np.ndarray,
    origin: float,
    step: float,
    top: int,
    index: int,
) -> int:
    """An index from 0 to `top`, which lies at `origin + step * index`. The ends take the tails."""
    _activate(mixture)
    low, high, below, through = 0, top, 0.0, 1 + _UNIFORM_SHARE
    split = 1  # the lowest index first, since it is often the background
    while low < high:
        mass = _mass_below(mixture, normal_cdf, origin + step * (split - 0.5))
        mass += _UNIFORM_SHARE * split / (top + 1)
        if _code_decision(coder, least, (through - mass) / (through - below), np.int64(index >= split)):
            low, below = split, mass
        else:
            high, through = split - 1, mass
        split = (low + high + 1) >> 1
    return low
