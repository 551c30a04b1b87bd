"""Training arrays as the codec would see them, each at an error that a user might ask for."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpix.autoencoder import layout
from nextpix.autoencoder.samples import Scaling, ends_of
from nextpix.errors import SettingsError

STEP = 64.0  # in samples
_NO_DATA = (-9999, -999)
_HUGE = 1e9  # beyond it, the commonest extreme value is taken for a fill value
_LARGEST_CROP = 1 << 18


class Source(NamedTuple):
    values: np.ndarray  # arranged
    gaps: np.ndarray | None
    scaling: Scaling


def sources_of(arrays: list[np.ndarray]) -> list[Source]:
    sources = []
    for array in arrays:
        if array.dtype.kind in "iuf":
            values = layout.arranged(array.astype(array.dtype.newbyteorder("="), copy=False))
            gaps = ~np.isfinite(values) | np.isin(values, _NO_DATA)
            for end in ends_of(values, gaps) if not gaps.all() else ():
                if abs(float(end)) > _HUGE and (values == end).mean() > 0.001:
                    gaps |= values == end
            if not gaps.all() and (scaling := Scaling(ends_of(values, gaps))).radius:
                sources.append(Source(values, gaps if gaps.any() else None, scaling))
    if not sources:
        raise SettingsError("an autoencoder needs integer or float arrays that are not constant to train on")
    return sources


def crops(
    sources: list[Source], random: np.random.Generator, most: int = _LARGEST_CROP
) -> Iterator[np.ndarray]:
    """Endless (planes, rows, columns) of samples, flipped and turned at random, to be coded with `STEP`."""
    while True:
        for number in random.permutation(len(sources)):
            values, gaps, scaling = sources[number]
            box = _random_box(values.shape, most, random)
            finest = 2.4 if values.dtype.itemsize == 1 else 4.2  # decades below the range
            step = 2 * scaling.radius * 10 ** -random.uniform(1.2, finest - 0.3)
            step = max(step, 0 if values.dtype.kind == "f" else 1.5)
            fraction, exponent = math.frexp(step / STEP)
            samples = replace(scaling, exponent=exponent).to_samples(
                values[box], None if gaps is None else gaps[box]
            )
            samples = np.flip(samples, [axis for axis in (1, 2) if random.random() < 0.5]) / fraction
            yield np.ascontiguousarray(samples.swapaxes(1, 2) if random.random() < 0.5 else samples)


def _random_box(shape: tuple[int, ...], most: int, random: np.random.Generator) -> tuple[slice, ...]:
    extents = [1] * (len(shape) - 3) + list(shape[-3:])
    while math.prod(extents) > most:
        longest = int(np.argmax(extents))
        extents[longest] = extents[longest] * 3 // 4
    starts = random.integers(0, np.subtract(shape, extents), endpoint=True)
    return tuple(slice(start, start + extent) for start, extent in zip(starts, extents, strict=True))
