"""Finds each sample's cell among the stretches of `noise_cells`, and decides whether it goes to the point."""

from typing import NamedTuple

import numpy as np

from nextpix.format.values.noise_cells import EDGE, FIELDS, KEY, MARGIN, POINT, WIDTH
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import clamp_number, get, put

MOST_WIDTHS = 2.0**44  # further from zero, doubles are too coarse to tell a sample's cell


class Cells(NamedTuple):
    """The stretches, and what is needed to cast a double to the dtype."""

    stretches: np.ndarray  # flat
    lowest: float
    highest: float
    spare_bits: int  # of a double's mantissa
    least_normal: float
    last_key: float


class Window(NamedTuple):
    """The cells of the usual values, ready for each *grain*. No edge lies inside a grain."""

    per_half: float  # half grains to the unit
    first_half: float
    keys: np.ndarray
    points: np.ndarray


class Reach(NamedTuple):
    """How far a sample may move."""

    error: float
    gain: float
    offset: float
    dark_variance: float
    least: float
    narrow_until: float  # whole numbers below this stay
    dark: float  # this value stays, and the next; NaN for none
    photon: float


@inline
def _stretch_of(stretches: np.ndarray, field: int, number: float) -> int:
    """The place of the last one whose field is at most `number`, or of the first."""
    row, count = 0, len(stretches) // FIELDS
    while count > 1:
        half = count >> 1
        row, count = row + half * (get(stretches, (row + half) * FIELDS + field) <= number), count - half
    return row * FIELDS


@inline
def _exact_point(cells: Cells, at: int, key: float) -> float:
    first, width = get(cells.stretches, at + KEY), get(cells.stretches, at + WIDTH)
    return clamp_number(get(cells.stretches, at + POINT) + (key - first) * width, cells.lowest, cells.highest)


@inline
def _cast(cells: Cells, point: float) -> float:
    if not cells.spare_bits:
        return point
    exponent = np.float64(max(abs(point), cells.least_normal)).view(np.int64) >> 52
    large = np.int64(exponent + cells.spare_bits << 52 | 1 << 51).view(np.float64)
    return point + large - large


@kernel
def find_points(cells: Cells, keys: np.ndarray, points: np.ndarray) -> None:
    for index in range(len(keys)):
        key = np.float64(get(keys, index))
        put(points, index, _cast(cells, _exact_point(cells, _stretch_of(cells.stretches, KEY, key), key)))


@inline
def _cell_of(cells: Cells, value: float) -> tuple[float, float]:
    """Its key and point. NaN if the point might not be its own point, or has no key."""
    stretches = cells.stretches
    at = _stretch_of(stretches, EDGE, value)
    edge, width = get(stretches, at + EDGE), get(stretches, at + WIDTH)
    number = np.floor((value - edge) / width)
    key = get(stretches, at + KEY) + (number - (value < edge + number * width))  # it may have rounded up
    exact = _exact_point(cells, at, key)
    point = _cast(cells, exact)
    is_sure = (
        abs(key) < cells.last_key and abs(exact) < width * MOST_WIDTHS and abs(point - exact) <= width / 8
    )
    return (key, point) if is_sure else (0.0, np.nan)


@kernel
def find_cells(
    cells: Cells, window: Window, values: np.ndarray, keys: np.ndarray, points: np.ndarray
) -> None:
    for index in range(len(values)):
        value = np.float64(get(values, index))
        half = np.floor(value * window.per_half) - window.first_half
        if 0 <= half < 2 * len(window.keys):
            put(keys, index, get(window.keys, int64(half) >> 1))
            put(points, index, get(window.points, int64(half) >> 1))
        else:
            key, point = _cell_of(cells, value)
            put(keys, index, key)
            put(points, index, point)


@kernel
def put_back(reach: Reach, highest: float, values: np.ndarray, points: np.ndarray) -> None:
    """The samples that may not go to their points."""
    for index in range(len(values)):
        value, point = np.float64(get(values, index)), get(points, index)
        sigma = np.sqrt(reach.gain * max(value - reach.offset, 0.0) + reach.dark_variance)
        is_within = abs(point - value) <= max(reach.error * sigma * MARGIN, reach.least)
        is_count = (value == reach.dark) | (value == reach.photon) | (value == 0)
        is_count |= (value < reach.narrow_until) & (value == np.floor(value))
        put(points, index, point if is_within & (abs(value) < highest) & ~is_count else get(values, index))
