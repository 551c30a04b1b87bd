"""Finds channels that each use their own few values, as after stretching the contrast of each."""

import math

import numpy as np

from nextpix.encoder.values.histogram import find_histogram
from nextpix.format.values.scales import PlaneRanks
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get, put

_MOST_PLANES = 8
_SMALLEST_PLANE = 1 << 14
_SAMPLE_ROWS = 24
_LEAST_GAIN = 0.04  # bits a sample


def rank_each_plane(values: np.ndarray) -> tuple[PlaneRanks, np.ndarray] | None:
    """The scale and the keys, if that gains more than one table for all planes would."""
    if not 1 < len(values) <= _MOST_PLANES or values.itemsize > 2 or values[0].size < _SMALLEST_PLANE:
        return None
    sample = values[:, :: values.shape[1] // _SAMPLE_ROWS or 1].astype(np.int32)
    counts, least = np.zeros(1 << 8 * values.itemsize, np.int32), _LEAST_GAIN * sample.size
    apart = sum(_bits_saved(plane.ravel(), counts) for plane in sample)
    if apart < least or apart - _bits_saved(sample.ravel(), counts) < least:
        return None
    keys, tables = np.empty(values.shape, np.int32), []
    for index, plane in enumerate(values):
        if not (histogram := find_histogram(plane, None)):
            return None
        keys[index] = histogram.relabel(np.arange(len(histogram.keys), dtype=np.int32))
        tables.append(histogram.keys)
    return PlaneRanks(values.dtype, tables), keys


@kernel
def _bits_saved(sample: np.ndarray, counts: np.ndarray) -> float:
    """By closing the holes beside keys so common that the holes are no accident. `counts` stay zero."""
    lowest = highest = get(sample, 0)
    for index in range(len(sample)):
        lowest, highest = min(lowest, get(sample, index)), max(highest, get(sample, index))
    for index in range(len(sample)):
        put(counts, get(sample, index) - lowest, get(counts, get(sample, index) - lowest) + 1)
    bits, before, before_count = 0.0, 0, 0
    for key in range(highest - lowest + 1):
        count = get(counts, key)
        if count:
            common = min(count, before_count)
            bits += math.log2(key - before) * common if common > 8 and key - before > 1 else 0
            before, before_count = key, count
            put(counts, key, 0)
    return bits
