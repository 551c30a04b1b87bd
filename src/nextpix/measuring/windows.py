"""A bounded sample of an array of any size: windows from all over it."""

import math
from collections.abc import Iterator

import numpy as np

from nextpix import grid
from nextpix.grid import Region, Shape
from nextpix.stores.conventions import Variable, no_data_values

_LARGEST = 1e100  # so that squares stay finite
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this spread evenly, and miss any period in the data


def spread(shape: Shape, cell: Shape, most: int) -> Iterator[Region]:
    """Up to `most` regions, all of one size: the last along an axis overlaps the one before."""
    counts = grid.counts(shape, cell)
    total = math.prod(counts)
    for turn in range(min(total, most)):
        place = turn if total <= most else int((turn + (0.5 + turn * _GOLDEN) % 1) * total / most)
        ends = (
            min((int(at) + 1) * step, length)
            for at, step, length in zip(np.unravel_index(place, counts), cell, shape, strict=True)
        )
        yield tuple(slice(max(end - step, 0), end) for end, step in zip(ends, cell, strict=True))


def measurements(variable: Variable, stored: np.ndarray) -> np.ndarray:
    """As float64, with NaN for all that is masked, no-data or absurdly large."""
    values = np.asarray(stored)
    with np.errstate(all="ignore"):
        kind = values.dtype if values.dtype.kind == "f" else float
        marks = np.array([*no_data_values(variable.attributes), -999, -9999], kind)
        is_missing = (
            np.isin(values, marks) | ~(np.abs(values.astype(np.float64)) < _LARGEST) | np.ma.getmask(stored)
        )
        return np.where(is_missing, np.nan, values.astype(np.float64))
