"""The scale of `noise_error`: a key for each of its cells."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nextpix.format.codes import NOISE_LATTICE
from nextpix.format.fields import Reader, damaged
from nextpix.format.noise import Noise, read_decimal, read_noise, write_decimals
from nextpix.format.values.noise_cells import EDGE, FIELDS, KEY, MARGIN, POINT, WIDTH, least_bound, stretches
from nextpix.format.values.scales import Scale
from nextpix.format.values.words import as_words, look_up
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import clamp_number, get, put

_EXACT = 2.0**52  # whole numbers below this are the same as doubles
_MOST_WIDTHS = 2.0**44  # further from zero, doubles are too coarse to tell a sample's cell
_PHOTON_READS = 8  # a gain of so many times the read noise shows single photons
_TABULATED = 1 << 16  # words; tuning only


class _Dtype(NamedTuple):
    """What a kernel needs to cast a double."""

    lowest: float
    highest: float
    spare_bits: int  # of a double's mantissa
    least_normal: float
    last_key: float


class _Bound(NamedTuple):
    error: float
    gain: float
    offset: float
    dark_variance: float
    least: float
    dark: float  # this value stays, and the next; NaN for none
    photon: float


class NoiseLattice(Scale):
    code = NOISE_LATTICE

    def __init__(self, dtype: np.dtype, error: float, noise: Noise) -> None:
        super().__init__(dtype)
        self.error, self.noise, self._key_type = error, noise, np.dtype("i8" if dtype.itemsize == 8 else "i4")
        last_key = min(_MOST_WIDTHS, float(np.iinfo(self._key_type).max - 1))
        if dtype.kind == "f":
            kind = np.finfo(dtype)
            self._dtype = _Dtype(
                float(kind.min), float(kind.max), 52 - kind.nmant, float(kind.tiny), last_key
            )
        else:
            ends = np.iinfo(dtype)
            self._dtype = _Dtype(
                float(max(ends.min, -_EXACT)), float(min(ends.max, _EXACT)), 0, 0.0, last_key
            )
        self._stretches = read_only(stretches(error, noise, dtype.kind != "f", self._dtype.highest))
        photons = np.array([noise.offset, noise.offset + noise.gain])
        with np.errstate(all="ignore"):
            photons = photons.astype(dtype) if dtype.kind == "f" else np.rint(photons)
        self.shows_photons = noise.gain >= _PHOTON_READS * noise.read
        kept = photons.tolist() if self.shows_photons else [math.nan] * 2
        least = least_bound(error, noise)
        self._bound = _Bound(error, noise.gain, noise.offset, noise.read * noise.read, least, *kept)

    @property
    def moves_nothing(self) -> bool:
        widest = self._stretches[WIDTH::FIELDS].max()
        return not (self.noise.gain or self.noise.read) or (self.dtype.kind != "f" and widest == 1)

    def keys(self, values: np.ndarray) -> np.ndarray:
        return self._compute(values, False)[0]

    def values(self, keys: np.ndarray) -> np.ndarray:
        points = np.empty(keys.shape)
        _points(self._stretches, self._dtype, read_only(keys, np.int64), points.reshape(-1))
        return points.astype(self.dtype)

    def near_points(self, values: np.ndarray) -> np.ndarray:
        """Those that keep the bound. The other samples stay as they are."""
        if not self._is_tabulated:
            return self._compute(values, True)[1]
        points, others = self._look_up(self._tables[0], values)
        if others is not None:
            points[others] = self._compute(values[others], True)[1]
        return points

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For a sample that is no point, both may be anything but itself."""
        if not self._is_tabulated:
            return self._compute(values, False)
        keys, others = self._look_up(self._tables[1], values)
        no_point = np.iinfo(keys.dtype).max
        if others is not None:
            keys[others] = self._keys_of_points(values[others], keys.dtype)
        if keys.max() < no_point:
            return keys, values
        return keys, (as_words(values) ^ (keys == no_point)).view(self.dtype)

    def to_bytes(self) -> bytes:
        return write_decimals([self.error, *self.noise])

    @property
    def _is_tabulated(self) -> bool:
        return self.dtype.kind != "f" or self.dtype.itemsize == 2

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the first words: what it is rounded to, and its key if it is a point."""
        size = self.dtype.itemsize
        values = np.arange(min(1 << 8 * size, _TABULATED), dtype=f"u{size}").view(self.dtype)
        is_narrow = size <= 2 and np.abs(self.keys(values)).max() < np.iinfo(np.int16).max
        key_type = np.dtype(np.int16) if is_narrow else self._key_type
        return self._compute(values, True)[1], self._keys_of_points(values, key_type)

    def _keys_of_points(self, values: np.ndarray, key_type: np.dtype) -> np.ndarray:
        keys, points = self._compute(values, False)
        return np.where(as_words(points) == as_words(values), keys, np.iinfo(key_type).max).astype(key_type)

    def _look_up(self, table: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """And where the table does not reach."""
        words = values.view(f"u{values.itemsize}")
        reaches = values.itemsize <= 2 or words.max() < _TABULATED
        return look_up(table, words), None if reaches else words >= _TABULATED

    def _compute(self, values: np.ndarray, is_rounding: bool) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            flat = read_only(values, np.float64 if self._is_tabulated else self.dtype)
            keys, points = np.empty(values.shape, self._key_type), np.empty(values.shape, flat.dtype)
            count = self._stretches[EDGE::FIELDS].searchsorted(flat.max(), "right")  # all, after a NaN
            table = self._stretches, max(count, 1), self._dtype
            _nearest(*table, self._bound, is_rounding, flat, keys.reshape(-1), points.reshape(-1))
            if not self._is_tabulated:
                return keys, points
            stays = (points.reshape(-1) == flat) | np.isnan(flat) if is_rounding else np.False_
            return keys, np.where(stays, values.reshape(-1), points.reshape(-1).astype(self.dtype)).reshape(
                values.shape
            )


@functools.lru_cache(16)
def noise_lattice(dtype: np.dtype, error: float, noise: Noise) -> NoiseLattice:
    return NoiseLattice(dtype, error, noise)


def read_noise_lattice(reader: Reader, dtype: np.dtype) -> NoiseLattice:
    if not 0 < (error := read_decimal(reader)) < math.inf:
        raise damaged(f"its noise_error is {error}")
    return noise_lattice(dtype, error, read_noise(reader))


@inline
def _stretch_of(table: np.ndarray, count: int, field: int, number: float) -> int:
    """The place of the last one whose field is at most `number`, or of the first."""
    row = 0
    while count > 1:
        half = count >> 1
        row, count = (
            row + (half & -np.int64(get(table, (row + half) * FIELDS + field) <= number)),
            count - half,
        )
    return row * FIELDS


@inline
def _exact_point(table: np.ndarray, at: int, key: float) -> float:
    return get(table, at + POINT) + (key - get(table, at + KEY)) * get(table, at + WIDTH)


@inline
def _cast(point: float, dtype: _Dtype) -> float:
    point = clamp_number(point, dtype.lowest, dtype.highest)
    if not dtype.spare_bits:
        return point
    exponent = np.float64(max(abs(point), dtype.least_normal)).view(np.int64) >> 52
    large = np.int64(exponent + dtype.spare_bits << 52 | 1 << 51).view(np.float64)
    return point + large - large


@kernel
def _points(table: np.ndarray, dtype: _Dtype, keys: np.ndarray, points: np.ndarray) -> None:
    for index in range(len(keys)):
        key = np.float64(get(keys, index))
        at = _stretch_of(table, len(table) // FIELDS, KEY, key)
        put(points, index, _cast(_exact_point(table, at, key), dtype))


@inline
def _may_move(value: float, point: float, width: float, bound: _Bound) -> bool:
    sigma = np.sqrt(bound.gain * max(value - bound.offset, 0.0) + bound.dark_variance)
    is_within = abs(point - value) <= max(bound.error * sigma * MARGIN, bound.least)
    is_count = (value == bound.dark) | (value == bound.photon) | (width < 1) & (value == np.floor(value))
    return is_within & (value != 0) & ~is_count


@kernel
def _nearest(
    table: np.ndarray,
    count: int,
    dtype: _Dtype,
    bound: _Bound,
    is_rounding: bool,
    values: np.ndarray,
    keys: np.ndarray,
    points: np.ndarray,
) -> None:
    """The first `count` stretches hold all the values."""
    for index in range(len(values)):
        value = np.float64(get(values, index))
        at = _stretch_of(table, count, EDGE, value)
        width = get(table, at + WIDTH)
        key = get(table, at + KEY) + np.floor((value - get(table, at + EDGE)) / width)
        key = min(key, get(table, at + FIELDS + KEY) - 1) if at + FIELDS < len(table) else key
        key = clamp_number(key, -dtype.last_key, dtype.last_key)
        exact = clamp_number(_exact_point(table, at, key), dtype.lowest, dtype.highest)
        point = _cast(exact, dtype)
        put(keys, index, key)
        put(points, index, point)
        # A point must be its own point, so the cast may not take it near the edge of its cell.
        is_sure = (abs(point - exact) <= width / 8) & (abs(value) < min(width * _MOST_WIDTHS, dtype.highest))
        if abs(key) == dtype.last_key:
            is_sure = False
            put(points, index, value == 0)  # anything but the value, which has no key
        if is_rounding and not (is_sure & _may_move(value, point, width, bound)):
            put(points, index, get(values, index))
