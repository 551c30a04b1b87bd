"""`measure_noise`: a sensor's noise from its pictures. Too much would license the loss of real signal."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.errors import SettingsError
from nextpix.format.noise import Noise
from nextpix.grid import Region
from nextpix.measuring import flaws, noise_fit, steps, texture, variances, windows
from nextpix.measuring.noise_fit import NoiseLine
from nextpix.measuring.variances import Detail, VarianceCurve, curve_of
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.conventions import Variable, attributes_of, sliceable

_SIDE = 256
_PIXELS = 1 << 20  # in all, each from two frames
_MOST_WINDOWS = 256
_MOST_OTHERS = 16  # exposures that tell how bright the pixels of a pair are
_SHORTEST_SIDE = 8
_FINE_STEPS = 20  # in a sigma; with fewer, rounding can move a mean by over 0.02 sigma
_GOOD_GUIDE = 2  # see `_doubt`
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
    coarse_step: float | None  # between the values, if `noise_error` would move the means of regions


def measure_noise(frames: Any) -> Noise:
    """The noise in repeated exposures along axis 0, or on the low side that in one image.

    `frames` is an array, or anything that slices like one; only a sample is read. Where noise cannot be
    told from texture, a `SettingsError` gives the reason.
    """
    frames = sliceable(frames)
    attributes = dict(attributes_of(frames))
    return measure(Variable("frames", frames.shape, frames.dtype, attributes, read=frames.__getitem__)).noise


def measure(variable: Variable, axis: int | None = None) -> NoiseMeasurement:
    """`axis` is the one along which exposures may repeat; by default the first that is longer than 1."""
    regions, axis = _regions(variable, axis)
    stacks = [_stack(variable, region) for region in regions]
    found, saturation = flaws.marks(np.stack(stacks))
    for stack in stacks:
        stack[np.isin(stack, found)] = np.nan
        stack[:, flaws.stuck(stack.mean(0))] = np.nan
        if len(stack) == 2:
            stack[:, flaws.struck(stack[0], stack[1], least=4 * (not np.nansum(stack % 1)))] = np.nan
    images = [image for stack in stacks for image in stack]
    planes = [variances.detail_of_plane(image) for image in images]
    pairs = [stack for stack in stacks if len(stack) == 2]
    if 4 * sum(variances.has_moved(*pair) for pair in pairs) > len(pairs):
        raise UnmeasurableError("its finest detail is texture that moves")
    differences = [variances.difference(*pair) for pair in pairs]
    changes = [variances.detail_of_difference(*one) for one in differences]
    # Channels, or parts of a sensor, may differ. The quietest decides.
    ceilings = _unsaturated(
        VarianceCurve(*np.hstack([curve_of([one]) for one in planes + changes])), saturation
    )
    guides = _guides(pairs, regions, axis) if pairs else []
    fit = _line_of_pairs(differences, changes, guides, saturation) if pairs else None
    line, curve = fit or _line_of(curve_of(planes), saturation, least_span=6)
    if not fit:
        if sign := texture.sign_of_texture(line, curve):
            raise UnmeasurableError(f"its finest detail {sign}, and so may be texture")
        # A camera's offset outweighs its read noise, so any variance left at zero counts is in doubt.
        line = line._replace(variance=min(line.variance, line.gain * line.level))
        pairs = [np.stack([image[:, :-2:2], image[:, 1:-1:2]]) for image in images]
        guides = [variances.surroundings(pair.mean(0)) for pair in pairs]
    dark = min(noise_fit.dark_level(pairs, guides, line), curve.level[0]) if line.gain else -math.inf
    lowered = noise_fit.below(line, ceilings, curve.level)
    are_repeats = bool(fit and lowered.at(curve.level[-1]) > _MARGIN * line.at(curve.level[-1]))
    if not are_repeats:
        # Texture adds most, as a share, where the noise is least.
        variance = lowered.variance - max(float(lowered.at(curve.level[0])), 0) / 8
        lowered = lowered._replace(gain=lowered.gain * _MARGIN, variance=variance * _MARGIN)
    noise = noise_fit.rounded(lowered, dark)
    if not noise.sigma(curve.level[-1]):
        raise UnmeasurableError("parts of it have none")
    step = steps.step_of(np.stack([stack[0] for stack in stacks]), line.gain)
    coarse = step if step and noise.sigma(curve.level[0]) < _FINE_STEPS * step else None
    return NoiseMeasurement(noise, are_repeats, curve.level.tolist(), curve.variance.tolist(), coarse)


def _regions(variable: Variable, axis: int | None) -> tuple[list[Region], int]:
    """Windows of two exposures each if there are two, and the axis of those."""
    shape, image = variable.shape, image_axes(variable.shape)
    if variable.dtype.kind not in "iuf":
        raise SettingsError(f"noise is measured in whole or real numbers, not in {variable.dtype}")
    if len(shape) < 2 or 0 in shape or min(shape[n] for n in image) < _SHORTEST_SIDE:
        raise UnmeasurableError(f"the shape {shape} holds no image of {_SHORTEST_SIDE} pixels a side or more")
    if axis is None:
        axis = next((n for n in range(image.start) if shape[n] > 1), -1)
    cell = tuple(
        -(-length // -(-length // _SIDE)) if n in image else min(length, 1 + (n == axis))
        for n, length in enumerate(shape)
    )
    most = min(_PIXELS // math.prod(cell[n] for n in image), _MOST_WINDOWS)
    return list(windows.spread(shape, cell, most)), axis


def _stack(variable: Variable, region: Region) -> np.ndarray:
    """As (1 or 2, H, W)."""
    assert variable.read is not None
    sides = [grid.extent(region)[n] for n in image_axes(variable.shape)]
    stack = windows.measurements(variable, variable.read(region)).reshape(-1, *sides)
    stack[np.abs(stack) > 1e30] = np.nan  # fill values that no attribute declares
    return stack


def _guides(pairs: list[np.ndarray], regions: list[Region], axis: int) -> list[np.ndarray]:
    """How bright each pair's pixels are, by their neighbours and the sample's other exposures of them."""
    places = [tuple(part.start for n, part in enumerate(region) if n != axis) for region in regions]
    exposures: dict[tuple[int, ...], dict[int, np.ndarray]] = {}
    for place, region, pair in zip(places, regions, pairs, strict=True):
        exposures.setdefault(place, {}).update(enumerate(pair, region[axis].start))
    guides = []
    for place, region, pair in zip(places, regions, pairs, strict=True):
        own = region[axis].start
        nearest = sorted(exposures[place].keys() - {own, own + 1}, key=lambda time: abs(time - own))
        others = [exposures[place][time] for time in nearest[:_MOST_OTHERS]]
        guides.append(variances.expected_level(pair.mean(0), others))
    return guides


def _unsaturated(curve: VarianceCurve, saturation: float) -> VarianceCurve:
    return curve.where(curve.level + 3.5 * np.sqrt(curve.variance) < saturation)


def _line_of_pairs(
    differences: list[tuple[np.ndarray, np.ndarray]],
    changes: list[Detail],
    guides: list[np.ndarray],
    saturation: float,
) -> tuple[NoiseLine, VarianceCurve] | None:
    wholes = [variances.whole_difference(*one, guide) for one, guide in zip(differences, guides, strict=True)]
    # A pixel's own level spans the most, but sorts it by its noise too, which flattens the line in the dark.
    is_guided = np.median([_doubt(one) for one in wholes]) < _GOOD_GUIDE

    def still(sigmas: float, by_guide: bool = False) -> VarianceCurve:
        return curve_of([one if by_guide else one._replace(key=one.level) for one in wholes], sigmas, 1)

    # The most exact first. The last finds the gain in one flat field, as far as photons make its noise.
    attempts: list[Callable[[], tuple[NoiseLine, VarianceCurve]]] = [
        lambda: _line_of(still(3), saturation, least_span=20, is_still=True),
        lambda: _line_of(still(0.3, by_guide=True), saturation, is_still=True),
        lambda: _line_of(curve_of(changes), saturation, least_span=6),
        lambda: _line_of(still(0.3), saturation, is_still=True),
    ]
    for attempt in attempts[int(is_guided) :]:
        with suppress(UnmeasurableError):
            return attempt()
    return None


def _doubt(one: Detail) -> float:
    """How far the guide misses, against the noise of one exposure. A perfect one has 0.5."""
    return float(np.mean((one.key - one.level) ** 2) / one.square.mean()) if one.square.any() else math.inf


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
