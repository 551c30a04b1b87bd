"""`measure_noise`: a sensor's noise from its pictures. Too much would license the loss of real signal."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix.errors import SettingsError
from nextpix.format.noise import Noise
from nextpix.measuring import flaws, noise_fit, variances, windows
from nextpix.measuring.noise_fit import NoiseLine
from nextpix.measuring.variances import Detail, VarianceCurve, curve_of
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.conventions import Variable

_SIDE = 256
_PIXELS = 1 << 20  # in all, each from two frames
_MOST_WINDOWS = 256
_SHORTEST_SIDE = 8
_MARGIN = 0.8  # on the variance from single images, whose finest texture and fixed pattern pass for noise
_ADVICE = "Give two or more exposures of one still scene with dark and bright parts, along the first axis."


class UnmeasurableError(SettingsError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"cannot measure the noise, as {reason}. {_ADVICE}")
        self.reason = reason


@dataclass(frozen=True)
class NoiseMeasurement:
    noise: Noise
    from_repeats: bool  # or else from single images, and on the low side
    levels: list[float]  # the mean of each bin of brightness that showed noise alone
    variances: list[float]


def measure_noise(frames: Any) -> Noise:
    """The noise in repeated exposures along axis 0, or on the low side that in one image.

    `frames` is an array, or anything that slices like one; only a sample is read. Where noise cannot be
    told from texture, a `SettingsError` gives the reason.
    """
    if not (hasattr(frames, "shape") and isinstance(getattr(frames, "dtype", None), np.dtype)):
        try:
            frames = np.asarray(frames)
        except ValueError as error:
            raise SettingsError(f"the frames must all have one shape ({error})") from None
    attributes = dict(getattr(frames, "attrs", {}))
    return measure(Variable("frames", frames.shape, frames.dtype, attributes, read=frames.__getitem__)).noise


def measure(variable: Variable, axis: int | None = None) -> NoiseMeasurement:
    """`axis` is the one along which exposures may repeat; by default the first that is longer than 1."""
    stacks = _stacks(variable, axis)
    found, saturation = flaws.marks(np.stack(stacks))
    for stack in stacks:
        stack[np.isin(stack, found)] = np.nan
        stack[:, flaws.stuck(stack.mean(0))] = np.nan
        if len(stack) == 2:
            stack[:, flaws.struck(stack[0], stack[1], least=4 * (not np.nansum(stack % 1)))] = np.nan
    planes = [variances.detail_of_plane(plane) for stack in stacks for plane in stack]
    pairs = [stack for stack in stacks if len(stack) == 2]
    if 4 * sum(variances.has_moved(*pair) for pair in pairs) > len(pairs):
        raise UnmeasurableError("its finest detail is texture that moves")
    differences = [variances.difference(*pair) for pair in pairs]
    changes = [variances.detail_of_difference(*one) for one in differences]
    # Channels, or parts of a sensor, may differ. The quietest decides.
    ceilings = _unsaturated(
        VarianceCurve(*np.hstack([curve_of([one]) for one in planes + changes])), saturation
    )
    fit = _line_of_pairs(differences, changes, saturation) if pairs else None
    line, curve = fit or _line_of(curve_of(planes), saturation, least_span=6)
    if not fit:
        pairs = [np.stack([plane[:, :-2:2], plane[:, 1:-1:2]]) for stack in stacks for plane in stack]
    dark = min(noise_fit.dark_level(pairs, line), curve.level[0]) if line.gain else -math.inf
    lowered = noise_fit.below(line, ceilings, curve.level)
    are_repeats = bool(fit and lowered.at(curve.level[-1]) > _MARGIN * line.at(curve.level[-1]))
    if not are_repeats:
        # Texture adds most, as a share, where the noise is least.
        variance = lowered.variance - max(float(lowered.at(curve.level[0])), 0) / 8
        lowered = lowered._replace(gain=lowered.gain * _MARGIN, variance=variance * _MARGIN)
    noise = noise_fit.rounded(lowered, dark)
    if not noise.sigma(curve.level[-1]):
        raise UnmeasurableError("parts of it have none")
    return NoiseMeasurement(noise, are_repeats, curve.level.tolist(), curve.variance.tolist())


def _stacks(variable: Variable, axis: int | None) -> list[np.ndarray]:
    """Windows as (1 or 2, H, W)."""
    shape, image = variable.shape, image_axes(variable.shape)
    if variable.dtype.kind not in "iuf":
        raise SettingsError(f"noise is measured in whole or real numbers, not in {variable.dtype}")
    if len(shape) < 2 or 0 in shape or min(shape[n] for n in image) < _SHORTEST_SIDE:
        raise UnmeasurableError(f"the shape {shape} holds no image of {_SHORTEST_SIDE} pixels a side or more")
    if axis is None:
        axis = next((n for n in range(image.start) if shape[n] > 1), None)
    cell = tuple(
        -(-length // -(-length // _SIDE)) if n in image else min(length, 1 + (n == axis))
        for n, length in enumerate(shape)
    )
    sides = [cell[n] for n in image]
    assert variable.read is not None
    stacks = [
        windows.measurements(variable, variable.read(region)).reshape(-1, *sides)
        for region in windows.spread(shape, cell, min(_PIXELS // math.prod(sides), _MOST_WINDOWS))
    ]
    for stack in stacks:
        stack[np.abs(stack) > 1e30] = np.nan  # fill values that no attribute declares
    return stacks


def _unsaturated(curve: VarianceCurve, saturation: float) -> VarianceCurve:
    return curve.where(curve.level + 3.5 * np.sqrt(curve.variance) < saturation)


def _line_of_pairs(
    differences: list[tuple[np.ndarray, np.ndarray]], changes: list[Detail], saturation: float
) -> tuple[NoiseLine, VarianceCurve] | None:
    def still(sigmas: float, by_surroundings: bool = False) -> VarianceCurve:
        return curve_of([variances.whole_difference(*one, by_surroundings) for one in differences], sigmas, 1)

    # The most exact first. The last finds the gain in one flat field, as far as photons make its noise.
    attempts: list[Callable[[], tuple[NoiseLine, VarianceCurve]]] = [
        lambda: _line_of(still(3), saturation, least_span=20, is_still=True),
        lambda: _line_of(still(0.3, by_surroundings=True), saturation, is_still=True),
        lambda: _line_of(curve_of(changes), saturation, least_span=6),
        lambda: _line_of(still(0.3), saturation, is_still=True),
    ]
    for attempt in attempts:
        with suppress(UnmeasurableError):
            return attempt()
    return None


def _line_of(
    every: VarianceCurve, saturation: float, least_span: float = 0, is_still: bool = False
) -> tuple[NoiseLine, VarianceCurve]:
    """`least_span` is in sigmas."""
    every = _unsaturated(every, saturation)
    curve = every.of_noise()
    if (every.error**-2).sum() < 200:
        raise UnmeasurableError("too few of its pixels are noisy and free of detail")
    has_changed = is_still and len(curve.level) < 0.9 * len(every.level)
    if has_changed or (curve.error**-2).sum() < (every.error**-2).sum() / 2:
        raise UnmeasurableError("its finest detail is texture, or noise that has been smoothed")
    line, share = noise_fit.fit_line(curve)
    if share < 0.7:
        raise UnmeasurableError("its variance does not follow brightness as a sensor's does")
    safe = noise_fit.safe_beyond(line, curve)
    if safe is None or np.ptp(curve.level) < least_span * math.sqrt(curve.variance[0]):
        raise UnmeasurableError("too narrow a range of brightness is free of detail to show the gain")
    return safe, curve
