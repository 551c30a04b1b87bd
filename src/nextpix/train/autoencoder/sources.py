"""Training arrays as the codec would see them, each at an error that a user might ask for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpix.encoder.autoencoder.samples import ends_of, fitted, to_samples
from nextpix.errors import SettingsError
from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.scaling import Scaling
from nextpix.format.values.points import find_no_data
from nextpix.train.data import random_region

STEP = 64.0  # in samples
_HUGE = 1e9  # beyond it, the commonest extreme value is taken for a fill value
_BLUR_REACH = 4


class Scaled(NamedTuple):
    values: np.ndarray  # arranged
    gaps: np.ndarray | None
    scaling: Scaling


def sources_of(arrays: list[np.ndarray]) -> list[Scaled]:
    sources = []
    for array in arrays:
        if array.dtype.kind in "iuf":
            values = segments.arranged(array.astype(array.dtype.newbyteorder("="), copy=False))
            gaps = find_no_data(values, None)
            for end in ends_of(values, gaps) if not gaps.all() else ():
                if abs(float(end)) > _HUGE and (values == end).mean() > 0.001:
                    gaps |= values == end
            if not gaps.all() and (scaling := Scaling(ends_of(values, gaps))).radius:
                sources.append(Scaled(values, gaps if gaps.any() else None, scaling))
    if not sources:
        raise SettingsError("an autoencoder needs integer or float arrays that are not constant to train on")
    return sources


def crops(
    sources: list[Scaled], random: np.random.Generator, most: int = 1 << 17, magnified_share: float = 0.15
) -> Iterator[np.ndarray]:
    """Endless (planes, rows, columns) of samples, flipped and turned at random, to be coded with `STEP`."""
    while True:
        for number in random.permutation(len(sources)):
            values, gaps, scaling = sources[number]
            is_magnified = random.random() < magnified_share
            zoom = 2 ** random.uniform(1, 5) if is_magnified else 1
            sides = (1,) * (values.ndim - 3) + values.shape[-3:]
            box = random_region(values.shape, random, sides, max(most / zoom**2, 8 * _BLUR_REACH**2))
            unit = fitted(scaling, 0)
            samples = to_samples(unit, values[box], None if gaps is None else gaps[box])
            samples = _magnified(samples, zoom, most) if is_magnified else samples
            finest = 2.1 if values.dtype.itemsize == 1 and not is_magnified else 4  # decades below the range
            step = float(np.ptp(samples) or 1) * 10 ** -random.uniform(1.2, finest)
            if values.dtype.kind != "f" and not is_magnified:
                step = max(step, math.ldexp(1.5, -unit.exponent))
            samples = np.flip(samples - samples.mean(), tuple(k for k in (1, 2) if random.random() < 0.5))
            samples = samples.swapaxes(1, 2) if random.random() < 0.5 else samples
            yield np.ascontiguousarray(samples * (STEP / step), np.float32)


def _magnified(samples: np.ndarray, zoom: float, most: int) -> np.ndarray:
    """A very smooth field, as simulations give and few collections hold."""
    for _ in range(2):
        length = samples.shape[1]
        edge = min(_BLUR_REACH, (length - 1) / 3)
        places = np.arange(edge, length - edge, 1 / zoom)[: max(math.isqrt(most // len(samples)), 16)]
        weights = np.exp(-0.5 * np.subtract.outer(places, np.arange(length)) ** 2)
        samples = (weights / weights.sum(1, keepdims=True) @ samples).swapaxes(1, 2)
    return samples
