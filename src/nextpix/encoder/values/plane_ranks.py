"""Finds channels that each use their own few values, as after stretching the contrast of each."""

import numpy as np

from nextpix.encoder.values.histogram import find_histogram
from nextpix.format.values.scales import PlaneRanks

_MOST_PLANES = 8
_SMALLEST_PLANE = 1 << 14
_SAMPLE_ROWS = 24
_LEAST_GAIN = 0.04  # bits a sample


def rank_each_plane(values: np.ndarray) -> tuple[PlaneRanks, np.ndarray] | None:
    """The scale and the keys, if that gains more than one table for all planes would."""
    if not 1 < len(values) <= _MOST_PLANES or values.itemsize > 2 or values[0].size < _SMALLEST_PLANE:
        return None
    sample = values[:, :: values.shape[1] // _SAMPLE_ROWS or 1]
    apart = sum(map(_bits_saved, sample))
    if apart < _LEAST_GAIN * sample.size or apart - _bits_saved(sample) < _LEAST_GAIN * sample.size:
        return None
    keys, tables = np.empty(values.shape, np.int32), []
    for index, plane in enumerate(values):
        if not (histogram := find_histogram(plane, None)):
            return None
        keys[index] = histogram.relabel(np.arange(len(histogram.keys), dtype=np.int32))
        tables.append(histogram.keys)
    return PlaneRanks(values.dtype, tables), keys


def _bits_saved(sample: np.ndarray) -> float:
    """By closing the holes beside keys so common that the holes are no accident."""
    counts = np.bincount(np.subtract(sample, sample.min(), dtype=np.intp).reshape(-1))
    used = counts.nonzero()[0]
    common = np.minimum(counts[used[1:]], counts[used[:-1]])
    return float((np.log2(used[1:] - used[:-1]) * common)[common > 8].sum())
