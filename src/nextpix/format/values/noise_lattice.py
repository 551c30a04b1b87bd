"""The scale of `noise_error`: a key for each of its cells."""

import functools
import math

import numpy as np

from nextpix.format.codes import NOISE_LATTICE
from nextpix.format.fields import Reader, damaged
from nextpix.format.noise import Noise, read_decimal, read_noise, write_decimals
from nextpix.format.values.noise_cells import EDGE, WIDTH, WIDTH_BITS, least_bound, stretches
from nextpix.format.values.noise_points import (
    MOST_WIDTHS,
    Cells,
    Reach,
    Window,
    find_cells,
    find_points,
    put_back,
)
from nextpix.format.values.scales import Scale
from nextpix.format.values.words import as_words, look_up
from nextpix.runtime.buffers import read_only

_EXACT = 2.0**52  # whole numbers below this are the same as doubles
_PHOTON_READS = 8  # a gain of so many times the read noise shows single photons
_TABULATED, _DARK_READS = 1 << 16, 6  # words or grains, and how far below the offset; tuning only


class NoiseLattice(Scale):
    """Integers and half floats go by tables of their first words, which are worked out as doubles."""

    code = NOISE_LATTICE

    def __init__(self, dtype: np.dtype, error: float, noise: Noise) -> None:
        super().__init__(dtype)
        self.error, self.noise, self._key_type = error, noise, np.dtype("i8" if dtype.itemsize == 8 else "i4")
        self._is_tabulated = dtype.kind != "f" or dtype.itemsize == 2
        self._float = np.dtype(np.float64) if self._is_tabulated else dtype
        if dtype.kind == "f":
            kind = np.finfo(dtype)
            cast = float(kind.min), float(kind.max), 52 - kind.nmant, float(kind.tiny)
        else:
            cast = float(max(np.iinfo(dtype).min, -_EXACT)), float(min(np.iinfo(dtype).max, _EXACT)), 0, 0.0
        self._stretches = stretches(error, noise, dtype.kind != "f", cast[1])
        last_key = min(MOST_WIDTHS, float(np.iinfo(self._key_type).max - 1))
        self._cells = Cells(read_only(self._stretches), *cast, last_key)
        self.shows_photons = noise.gain >= _PHOTON_READS * noise.read
        moves = self._stretches[:, WIDTH] > (dtype.kind != "f" if noise.gain or noise.read else math.inf)
        self.exact_below = (
            -math.inf if moves[0] else float(self._stretches[moves, EDGE].min(initial=math.inf))
        )

    def values(self, keys: np.ndarray) -> np.ndarray:
        points = np.empty(keys.shape)
        find_points(self._cells, read_only(keys, np.int64), points.reshape(-1))
        return points.astype(self.dtype)

    def near_points(self, values: np.ndarray) -> np.ndarray:
        """Those that keep the bound. The other samples stay as they are."""
        if not self._is_tabulated:
            return self._rounded(values)
        points, others = _look_up(self._tables[0], values)
        if others is not None:
            points[others] = self._rounded(values[others])
        return points

    def keys(self, values: np.ndarray) -> np.ndarray:
        """The largest number of their type for samples that are no points."""
        if not self._is_tabulated:
            return self._keys_of_points(values)
        keys, others = _look_up(self._tables[1], values)
        if others is not None:
            keys[others] = self._keys_of_points(values[others])
        return keys

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A sample that is no point gets anything but itself."""
        keys = self.keys(values)
        if keys.max() < (no_point := np.iinfo(keys.dtype).max):
            return keys, values
        return keys, (as_words(values) ^ (keys == no_point)).view(self.dtype)

    def to_bytes(self) -> bytes:
        return write_decimals((self.error, *self.noise))

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            wide = read_only(values, self._float)
            points = self._find(wide, self._window)[1]
            put_back(self._reach, self._cells.highest, wide, points)
            if self._is_tabulated:
                points = np.where(np.abs(points - wide) > 0, points.astype(self.dtype), values.reshape(-1))
        return points.reshape(values.shape)

    def _keys_of_points(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            wide = read_only(values, self._float)
            keys, points = self._find(wide, self._window)
        is_point = (as_words(points) == as_words(wide)) & (points == points)
        if not is_point.all():
            keys[~is_point] = np.iinfo(keys.dtype).max
        return keys.reshape(values.shape)

    def _find(self, values: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
        keys, points = np.empty(len(values), self._key_type), np.empty_like(values)
        find_cells(self._cells, window, values, keys, points)
        return keys, points

    @functools.cached_property
    def _reach(self) -> Reach:
        noise, is_wide = self.noise, self._stretches[:, WIDTH] >= 1
        photons = np.array([noise.offset, noise.offset + noise.gain] if self.shows_photons else [np.nan] * 2)
        photons = photons.astype(self.dtype) if self.dtype.kind == "f" else np.rint(photons)
        narrow_until = -math.inf if is_wide[0] else self._stretches[is_wide, EDGE].min(initial=math.inf)
        of_sigma = (
            self.error,
            noise.gain,
            noise.offset,
            noise.read * noise.read,
            least_bound(self.error, noise),
        )
        return Reach(*of_sigma, float(narrow_until), *photons.tolist())

    @functools.cached_property
    def _window(self) -> Window:
        edge, width = self._stretches[0, EDGE], self._stretches[0, WIDTH]
        grain = 1.0 if width >= 1 else math.ldexp(1, math.frexp(width)[1] - WIDTH_BITS - 1)
        below = np.floor((self.noise.offset - _DARK_READS * self.noise.read - edge) / grain) - 64
        start = float(edge + below * grain)
        count = _TABULATED if abs(start) + abs(edge) < grain * MOST_WIDTHS else 0
        window = Window(2 / grain, start * (2 / grain), np.empty(0, self._key_type), np.empty(0))
        keys, points = self._find(read_only(start + grain * np.arange(count)), window)
        return window._replace(keys=keys, points=points)

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the first words: what it is rounded to, and its key."""
        size, narrow = self.dtype.itemsize, np.iinfo(np.int16)
        values = np.arange(min(1 << 8 * size, _TABULATED), dtype=f"u{size}").view(self.dtype)
        keys = self._keys_of_points(values)
        if size <= 2 and (np.abs(keys[keys < np.iinfo(keys.dtype).max]) < narrow.max).all():
            keys = np.minimum(keys, narrow.max).astype(np.int16)
        return self._rounded(values), keys


def _look_up(table: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """And where the table does not reach."""
    words = values.view(f"u{values.itemsize}")
    reaches = values.itemsize <= 2 or words.max() < _TABULATED
    return look_up(table, words), None if reaches else words >= _TABULATED


@functools.lru_cache(16)
def noise_lattice(dtype: np.dtype, error: float, noise: Noise) -> NoiseLattice:
    return NoiseLattice(dtype, error, noise)


def read_noise_lattice(reader: Reader, dtype: np.dtype) -> NoiseLattice:
    if not 0 < (error := read_decimal(reader)) < math.inf:
        raise damaged(f"its noise_error is {error}")
    return noise_lattice(dtype, error, read_noise(reader))
