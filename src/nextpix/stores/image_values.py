"""Tells measured images from labels, masks, quality bits and coordinates by a sample of their values."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.conventions import Variable, no_data_values, packing

_WINDOW = 512  # samples along a side
_MOST_WINDOWS = 32
_MOST_CHANNELS = 8
_PLANES_AT_ONCE = 32
_ENOUGH_EDGES = 20_000  # between unequal neighbours
_FEW_VALUES = 64
_FEW_CLASSES = 16
_FLAT = 0.45  # more equal neighbours than noise leaves
_PHYSICAL_UNITS = re.compile(
    r"(K|kelvin|deg\w*|celsius|°C|[mck]?m|met(er|re)s?|k?g|h?Pa|W|J|s|dBZ?|%|percent|psu|mol|Jy|HU"
    r"|counts?|photons?|electrons?|ADU)(?![a-z])",
    re.IGNORECASE,
)
_UNITS_OF_PLACE = re.compile(r"|1|[a-zµ]?m|met(er|re)s?|deg|degrees?|rad|radians?|pixels?", re.IGNORECASE)


def windows_of(image: Variable) -> list[np.ndarray]:
    """Windows from all over the array, until they show enough. They are float64, with NaN for no-data."""
    if image.read is None or 0 in image.shape:
        return []
    counts = grid.counts(image.shape, _cell(image))
    spread = (int((0.5 + 0.618034 * turn) % 1 * math.prod(counts)) for turn in range(4 * _MOST_WINDOWS))
    windows, edges = [], 0
    for place in list(dict.fromkeys(spread))[:_MOST_WINDOWS]:
        windows.append(_window(image, np.unravel_index(place, counts)))
        edges += int(np.count_nonzero(np.not_equal(*_neighbours(windows[-1:]))))
        if edges >= _ENOUGH_EDGES:
            break
    return windows


def _cell(image: Variable) -> grid.Shape:
    return tuple(_WINDOW if axis in image_axes(image.shape) else 1 for axis in range(len(image.shape)))


def _window(image: Variable, index: Iterable[Any]) -> np.ndarray:
    assert image.read is not None
    region = grid.region_of(tuple(map(int, index)), _cell(image), image.shape)
    stored = np.asarray(image.read(region)).reshape([grid.extent(region)[n] for n in image_axes(image.shape)])
    return _without_marks(image, stored)


def _without_marks(image: Variable, stored: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        marks = np.array(
            no_data_values(image.attributes), stored.dtype if stored.dtype.kind == "f" else float
        )
        return np.where(np.isin(stored, marks) | ~np.isfinite(stored), np.nan, stored.astype(np.float64))


def has_channel_of_labels(image: Variable) -> bool:
    """Microscopists save a segmentation as one more channel of its image."""
    counts = grid.counts(image.shape, _cell(image))
    for axis, length in enumerate(image.shape):
        for channel in range(length) if 1 < length <= _MOST_CHANNELS and _cell(image)[axis] == 1 else ():
            middle = (channel if n == axis else count // 2 for n, count in enumerate(counts))
            if _is_of_labels(image, _window(image, middle)):
                return True
    return False


def plane_of_labels(image: Variable) -> int | None:
    """The number of the first such plane, by the middle of each. Several are read at once, as in a chunk."""
    assert image.read is not None
    inner = image_axes(image.shape)
    outer = [axis for axis in range(len(image.shape)) if axis not in inner]
    if not outer:
        return None
    longest = max(outer, key=image.shape.__getitem__)
    cell = tuple(_PLANES_AT_ONCE if axis == longest else side for axis, side in enumerate(_cell(image)))
    middle = tuple(
        slice(max(length - _WINDOW, 0) // 2, min((length + _WINDOW) // 2, length))
        if axis in inner
        else slice(0, length)
        for axis, length in enumerate(image.shape)
    )
    for region in grid.tiles(middle, cell):
        planes = np.moveaxis(np.asarray(image.read(region)), longest, 0)
        for number, plane in enumerate(planes.reshape(-1, *(grid.extent(region)[axis] for axis in inner))):
            if _has_flat_objects(plane) and _is_of_labels(image, _without_marks(image, plane)):
                index = [region[axis].start + number * (axis == longest) for axis in outer]
                return int(np.ravel_multi_index(index, [image.shape[axis] for axis in outer]))
    return None


def _has_flat_objects(plane: np.ndarray) -> bool:
    """A quick first look, which noise fails even on a flat background."""
    is_object = plane[:, 1:] != plane.min()
    return bool(
        2 * np.count_nonzero(is_object & (plane[:, 1:] == plane[:, :-1])) > np.count_nonzero(is_object)
    )


def _is_of_labels(image: Variable, window: np.ndarray) -> bool:
    distinct = np.unique(window[window >= 0])  # without a detector's flags
    if len(distinct) < 2 or (distinct % 1).any():
        return False
    ranks = np.unique(_neighbours([window]), return_inverse=True)[1].reshape(2, -1)
    return _flatness(ranks[0], ranks[1]) > 0.7 and doubt_about(image, [window]) is not None


def could_be_codes(image: Variable, sample: list[np.ndarray]) -> bool:
    """Whole numbers, or the few other numbers that packing makes of them."""
    values = np.concatenate([np.zeros(0), *(window[window == window] for window in sample)])
    are_whole = packing(image.attributes) == (1, 0) and not (values % 1).any()
    return are_whole or len(np.unique(values)) <= _FEW_VALUES


def has_physical_units(image: Variable) -> bool:
    return bool(_PHYSICAL_UNITS.match(image.text("units")))


def doubt_about(image: Variable, sample: list[np.ndarray]) -> str | None:
    values = np.concatenate([window[window == window] for window in sample])
    distinct, counts = np.unique(values, return_counts=True)
    if not values.any():
        return None if image.may_be_filled_later and image.dtype.kind == "f" else "it is blank where sampled"
    if _are_coordinates(image, sample):
        return "its values look like coordinates"
    has_units, are_many = has_physical_units(image), len(distinct) > _FEW_VALUES
    are_whole = not (distinct % 1).any()
    if len(image.shape) == 2 and are_many and not has_units and _are_gains(values):
        return "its values look like a flat field"
    if are_many and are_whole and not has_units and _are_bit_fields(sample):
        return "its values look like quality bits"
    if are_many and (not are_whole or len(distinct) > len(values) // 2):
        return None
    first, second = (distinct.searchsorted(side) for side in _neighbours(sample))
    flatness = _flatness(first, second)
    steps = np.abs(first - second)[first != second]
    counted = counts[(distinct != -1) & (distinct != -2)]  # without a detector's flags
    if len(counted) <= 2:
        is_rare = len(counted) == 2 and counted[1] < counted[0] / 16 and distinct[-1] == 1
        is_movie = len(image.shape) > 2 and image.dtype.itemsize > 1
        touching = np.count_nonzero(np.minimum(first, second) == len(distinct) - 1)
        are_photons = is_rare and is_movie and touching < counts[-1] / 2
        return None if are_photons else "its values look like a mask"
    is_gradual = len(steps) > 0 and np.mean(steps <= min(1 + len(distinct) // _FEW_VALUES, 4)) > 0.8
    could_be_classes = len(distinct) <= _FEW_CLASSES and not _are_counts(distinct, counts)
    if has_units:
        is_measured = flatness <= _FLAT or is_gradual or are_many or not are_whole
    elif _are_numbered_objects(distinct, sample):
        is_measured = False
    elif flatness > _FLAT:
        is_measured = is_gradual and (are_many or (flatness < 0.7 and not could_be_classes))
    else:
        is_measured = (
            are_many
            or _are_counts(distinct, counts)
            or (not could_be_classes and steps.mean() < _mean_step_at_random(counts) / 2)
        )
    if is_measured:
        return None
    is_sparse = counts.max() > 0.9 * len(values) and np.median(counts) == 1
    return "it is nearly blank where sampled" if is_sparse else "its values look like labels or quality bits"


def _are_gains(values: np.ndarray) -> bool:
    low, middle, high = np.percentile(values, [10, 50, 90])
    return bool(abs(middle - 1) < 0.03 and high - low < 0.5)


def _are_bit_fields(sample: list[np.ndarray]) -> bool:
    """Neighbours differ by a power of two far more often than by a quarter less, as no noise makes them."""
    steps = np.abs(np.subtract(*_neighbours(sample)))
    fractions, exponents = np.frexp(steps[steps >= 4])
    powers, others = (np.bincount(exponents[fractions == part], minlength=1025) for part in (0.5, 0.75))
    # Values in coarse steps show that at one and at two steps.
    return bool(np.count_nonzero(powers[1:] > 2 * others[:-1] + 16) >= 4)


def _are_numbered_objects(distinct: np.ndarray, sample: list[np.ndarray]) -> bool:
    """Hardly a number is left out, yet each is in one place only. Chance does not do both."""
    starts = sum(
        np.count_nonzero((here > 0) & (here != window[:-1, 1:]) & (here != window[1:, :-1]))
        for window in sample
        for here in [window[1:, 1:]]
    )
    is_dense = len(distinct) > _FEW_CLASSES and len(distinct) > 0.9 * (distinct[-1] - distinct[1])
    return bool(is_dense and 0 < starts < 2 * len(distinct))


def _neighbours(windows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Both samples of each pair that lies side by side or one above the other."""
    views = [view for window in windows for view in (window, window.T)]
    first = np.concatenate([view[:-1].ravel() for view in views])
    second = np.concatenate([view[1:].ravel() for view in views])
    both = (first == first) & (second == second)
    return first[both], second[both]


def _flatness(first: np.ndarray, second: np.ndarray) -> float:
    """How often a sample equals its neighbour. Common values count alike, so a background does not decide."""
    pairs = np.bincount(first)
    equal = np.bincount(first[first == second], minlength=len(pairs))
    weights = np.minimum(pairs, 64)
    return float((weights * equal / np.maximum(pairs, 1)).sum() / weights.sum()) if len(first) else 1.0


def _mean_step_at_random(counts: np.ndarray) -> float:
    """Between the ranks of two unequal samples from anywhere."""
    ranks = np.arange(len(counts))
    chances = np.outer(counts, counts).astype(np.float64)
    np.fill_diagonal(chances, 0)
    return float(np.average(np.abs(ranks[:, None] - ranks), weights=chances))


def _are_counts(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Counts and noise have one hump, without holes, and thin out. Flags and a dry floor stand apart."""
    kept = (distinct != -1) & (distinct != -2) if distinct[0] >= -2 else distinct == distinct
    gaps = np.diff(distinct[kept])
    is_saturated = len(distinct) > _FEW_CLASSES and distinct[-1] >= 63 and np.log2(distinct[-1] + 1) % 1 == 0
    is_saturated = is_saturated and gaps[-1] == 1 and counts[-2] < counts[:-1].max() / 2
    kept[-1] &= gaps[-1] < 16 * np.median(gaps) and not is_saturated
    distinct, counts, gaps = distinct[kept], counts[kept], np.diff(distinct[kept])
    has_holes = (gaps[np.minimum(counts[1:], counts[:-1]) > 32] > 1.5 * gaps.min()).any()
    above_floor = counts[1:]
    rim = np.minimum(np.maximum.accumulate(above_floor), np.maximum.accumulate(above_floor[::-1])[::-1])
    has_dips = (above_floor < rim / 2 - 4 * np.sqrt(rim)).any()
    return bool((is_saturated or counts[-1] <= counts.sum() / 256 + 4) and not has_holes and not has_dips)


def _are_coordinates(image: Variable, sample: list[np.ndarray]) -> bool:
    """They rise or fall all the way along one axis."""
    if len(image.shape) != 2 or not _UNITS_OF_PLACE.fullmatch(image.text("units")):
        return False
    return any(
        all(min(window.shape) > 1 and (sign * np.diff(window, axis=axis) > 0).all() for window in sample)
        for axis in (0, 1)
        for sign in (1, -1)
    )
