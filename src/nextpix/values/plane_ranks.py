"""Channels that each use their own few levels, as after stretching the contrast of each."""

import numpy as np

from nextpix.values.levels import find_levels
from nextpix.values.lists import read_steps, write_steps
from nextpix.values.plan import Shape, read_number
from nextpix.values.scales import PLANE_RANKS, Scale
from nextpix.values.words import look_up
from nextpix.varint import Reader, varint

_MOST_PLANES = 8
_SMALLEST_PLANE = 1 << 14
_SAMPLE_ROWS = 24
_LEAST_GAIN = 0.04  # bits a sample


class PlaneRanks(Scale):
    """A sample's key is its rank among the levels of its own plane."""

    code = PLANE_RANKS

    def __init__(self, dtype: np.dtype, tables: list[np.ndarray]) -> None:
        super().__init__(dtype)
        self.tables = tables

    def values(self, keys: np.ndarray) -> np.ndarray:
        return np.stack(
            [look_up(table.astype(self.dtype), plane) for table, plane in zip(self.tables, keys, strict=True)]
        )

    def to_bytes(self) -> bytes:
        return b"".join(varint(len(table)) + write_steps(table) for table in self.tables)


def read_plane_ranks(reader: Reader, shape: Shape, dtype: np.dtype) -> PlaneRanks:
    counts = (read_number(reader, 1, shape[1] * shape[2], "count of levels") for _ in range(shape[0]))
    return PlaneRanks(dtype, [read_steps(reader, count) for count in counts])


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
        if not (levels := find_levels(plane, None)):
            return None
        keys[index] = levels.relabel(np.arange(len(levels.keys), dtype=np.int32))
        tables.append(levels.keys)
    return PlaneRanks(values.dtype, tables), keys


def _bits_saved(sample: np.ndarray) -> float:
    """By closing the holes beside levels so common that the holes are no accident."""
    counts = np.bincount(np.subtract(sample, sample.min(), dtype=np.intp).reshape(-1))
    used = counts.nonzero()[0]
    common = np.minimum(counts[used[1:]], counts[used[:-1]])
    return float((np.log2(used[1:] - used[:-1]) * common)[common > 8].sum())
