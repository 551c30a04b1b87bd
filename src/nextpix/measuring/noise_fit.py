"""From variances to gain, offset and read noise, none of which may overstate sigma."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.noise import Noise
from nextpix.measuring.variances import VarianceCurve

_MODEL_ERROR = 0.02  # no sensor is more linear, so no bin counts for more
_MOST_PHOTONS = 50  # that a dark level may be uncertain by
_FAR_OFF = 0.25  # as a share of the variance


class NoiseLine(NamedTuple):
    """Variance against brightness, through the place where it is known best."""

    gain: float
    gain_error: float
    level: float
    variance: float

    def at(self, level: np.ndarray | float) -> np.ndarray:
        return self.variance + self.gain * (np.asarray(level) - self.level)


def fit_line(curve: VarianceCurve) -> tuple[NoiseLine, float]:
    """The line that most bins lie on, and the share of them that do."""
    x, y = curve.level, curve.variance
    error = np.hypot(curve.error, _MODEL_ERROR)
    reach = np.maximum(3 * error, _FAR_OFF)
    votes = 1 / np.hypot(curve.error, 0.05)
    first, second = np.triu_indices(len(x), 1)
    slopes = np.maximum(
        (y[second] - y[first]) / np.where(x[second] == x[first], np.inf, x[second] - x[first]), 0
    )
    guesses = np.vstack([y[first, None] + slopes[:, None] * (x - x[first, None]), np.full(len(x), y.min())])
    expected = guesses[(np.minimum(np.abs(guesses / y - 1) / reach, 1) @ votes).argmin()]
    is_on = np.abs(expected / y - 1) < reach
    for _ in range(4):
        weights = is_on / (error * np.where(is_on, expected, y)) ** 2
        level, variance = (float(np.average(one, weights=weights)) for one in (x, y))
        leverage = weights @ (x - level) ** 2 if is_on.sum() > 1 else 0
        if not leverage:
            line = NoiseLine(0, math.inf, level, variance)
            break
        line = NoiseLine(float(weights @ ((x - level) * y) / leverage), leverage**-0.5, level, variance)
        expected = line.at(x)
        if (near := np.abs(expected / y - 1) < reach).any():
            is_on = near
    return line, float(votes[is_on].sum() / votes.sum())


def safe_beyond(line: NoiseLine, curve: VarianceCurve) -> NoiseLine | None:
    """The line, tilted so that its error overstates little beyond the levels seen; None if it cannot be."""
    if line.gain > 3 * line.gain_error:
        # The more photons the darkest bin holds, the more an error grows on the way down to none.
        far = min(max(float(line.at(curve.level[0])) / line.gain**2 / 100, 0), 1)
        if line.gain > 15 * far * line.gain_error:
            gain = line.gain + (3 * far - 1) * line.gain_error
            return line._replace(gain=gain, variance=line.variance * (1 - _MODEL_ERROR * far))
    gain, span = max(line.gain - 2 * line.gain_error, 0), np.ptp(curve.level)
    unknown = (abs(line.gain) + 2 * line.gain_error - gain) * max(abs(line.level), span)
    is_wide = span > 6 * math.sqrt(line.variance)
    return line._replace(gain=gain) if is_wide and unknown < line.variance / 3 else None


def below(line: NoiseLine, ceilings: VarianceCurve, seen: np.ndarray) -> NoiseLine:
    """The nearest line that passes under each ceiling. `seen` are the levels that matter."""
    limits = ceilings.variance * np.exp(0.03 + 4.5 * ceilings.error)  # of hundreds, none is so low by chance
    levels = ceilings.level - np.sqrt(ceilings.variance)  # a bin may hold only a background's upper tail
    if (line.at(levels) <= limits).all():
        return line
    levels, limits = np.r_[levels, seen[-1]], np.r_[limits, line.at(seen[-1])]
    options = [
        line._replace(gain=gain, variance=min((limits - gain * (levels - line.level)).min(), line.variance))
        for gain in line.gain * np.r_[np.geomspace(1, 1e-3, 200), 0]
    ]
    wanted = np.maximum(line.at(seen), line.variance / 100)
    return max(options, key=lambda option: np.sqrt(np.clip(option.at(seen) / wanted, 0, 1)).sum())


def dark_level(pairs: list[np.ndarray], guides: list[np.ndarray], line: NoiseLine) -> float:
    """A level that the offset is not below, from pairs of exposures, each (2, H, W).

    Variance cannot tell read noise from the shot noise of a faint background, but skew can: the third
    cumulant is gain^2 (x - offset). Pixels are chosen by `guides`, which their own noise is no part of.
    """
    columns = [np.stack([guide, *pair]).reshape(3, -1) for guide, pair in zip(guides, pairs, strict=True)]
    around, first, second = (table := np.hstack(columns))[:, np.isfinite(table).all(0)]
    best, darkest, gain = -math.inf, math.inf, line.gain
    for limit in np.quantile(around, [0.002, 0.005, 0.02, 0.08, 0.3, 0.7]) if len(around) > 1000 else ():
        a, b = first[around <= limit], second[around <= limit]
        level = float(np.mean(a + b) / 2)
        darkest = min(darkest, level)
        # What differences in brightness among these pixels add to the skew.
        uneven = 2 * gain * (a - level) * (b - level)
        terms = (a - b) ** 2 * ((a + b) / 2 - level) - uneven
        error, photons = terms.std() / math.sqrt(len(a)), float(line.at(level)) / gain**2
        bias = abs(uneven.mean()) * (0.05 + 3 * line.gain_error / gain)
        if len(a) > 50 and 2 * error + bias < gain**3 * min(photons, _MOST_PHOTONS):
            # A mistake matters less where there are few photons to mistake.
            doubt = np.clip(photons / 5, 0.5, 2.5) * error + bias
            best = max(best, level - (terms.mean() + doubt) / gain**2)
    return min(best, darkest)


def rounded(line: NoiseLine, dark: float) -> Noise:
    """Without evidence of darkness the line goes on down to zero, which no true noise is below."""
    if not line.gain:
        return Noise(0, 0, _digits(math.sqrt(max(line.variance, 0))))
    offset = max(line.level - line.variance / line.gain, dark)
    # In steps that change the variance by next to nothing, however large the offset is.
    places = 2 - math.floor(math.log10(max(float(line.at(offset)) / line.gain, line.gain)))
    read = math.sqrt(max(float(line.at(offset)), 0)) if offset == dark else 0
    return Noise(_digits(line.gain), round(offset, places), _digits(read))


def _digits(number: float) -> float:
    return float(f"{number:.4g}")
