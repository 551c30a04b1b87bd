"""Scales: ways to read samples as whole numbers, called keys, that rise with the value.

`keys` gives the nearest point of the scale and `values` the point itself. The points are part of the
format, and those of a bound must never move: a chunk that is rewritten is rounded again.
"""

import math
from functools import cached_property

import numpy as np

from nextpix.format.codes import BITS, LATTICE, LOGARITHMIC, PLANE_RANKS, WHOLE
from nextpix.format.fields import Reader, read_number, signed_varint, unknown, varint
from nextpix.format.values.lines import kernel_float, nearest_on, points_on
from nextpix.format.values.lists import read_steps, write_steps
from nextpix.format.values.words import as_words, fold, look_up, with_sign_of
from nextpix.grid import Shape
from nextpix.runtime.buffers import blockwise, read_only
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get, put

LATTICE_EXPONENTS = range(-1000, 901)
MOST_PER_BINADE = 1 << 40


class Scale:
    """The plain scale of integers, on which each is its own key."""

    code = WHOLE
    per_binade: int | None = None  # keys from one power of two to the next, if the scale is like a float's

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def keys(self, values: np.ndarray) -> np.ndarray:
        return values.view(np.int64) if values.dtype == np.uint64 else values

    def values(self, keys: np.ndarray) -> np.ndarray:
        return keys.astype(self.dtype, copy=False)

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The keys and their points. Under `gaps` they may be anything."""
        keys = self.keys(values)
        return keys, self.values(keys)

    def near_points(self, values: np.ndarray) -> np.ndarray:
        """The nearest points. One that is the value itself may be given as any that is far from it."""
        return self.nearest(values)[1]

    def restore(self, keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """The values of a whole segment."""
        return self.values(keys)

    def to_bytes(self) -> bytes:
        return b""


class Bits(Scale):
    """Floats whose last `zeros` bits are zero, counted outwards from 0.0 and -0.0."""

    code = BITS

    def __init__(self, dtype: np.dtype, zeros: int = 0) -> None:
        super().__init__(dtype)
        self.zeros = zeros
        self.per_binade = 1 << (np.finfo(dtype).nmant - zeros)
        self._magnitude_mask = (1 << (8 * dtype.itemsize - 1)) - 1

    def keys(self, values: np.ndarray) -> np.ndarray:
        keys: np.ndarray = np.empty(values.shape, _key_type(self.dtype))
        _to_bit_keys(read_only(as_words(values)), keys.reshape(-1), self.zeros, self._magnitude_mask)
        return keys

    def values(self, keys: np.ndarray) -> np.ndarray:
        values = np.empty(keys.shape, self.dtype)
        _from_bit_keys(read_only(keys), as_words(values).reshape(-1), self.zeros, self._magnitude_mask)
        return values

    def to_bytes(self) -> bytes:
        return varint(self.zeros)


def _key_type(dtype: np.dtype) -> type:
    return np.int64 if dtype.itemsize == 8 else np.int32


@kernel
def _to_bit_keys(words: np.ndarray, keys: np.ndarray, zeros: int, mask: int) -> None:
    half = (1 << zeros) >> 1
    for index in range(len(words)):
        word = int64(get(words, index))
        magnitude = ((word & mask) >> zeros) + (word & half != 0)
        put(keys, index, magnitude ^ word >> 63)


@kernel
def _from_bit_keys(keys: np.ndarray, words: np.ndarray, zeros: int, mask: int) -> None:
    for index in range(len(keys)):
        key = int64(get(keys, index))
        put(words, index, (key ^ key >> 63) << zeros & mask | key >> 63 & ~mask)


class IntegerLattice(Scale):
    """The multiples of 2 * `bound` + 1, and the ends of the dtype's range for those beyond it."""

    code = LATTICE

    def __init__(self, dtype: np.dtype, bound: int) -> None:
        super().__init__(dtype)
        self.bound, self.step = bound, 2 * bound + 1
        self._limits = np.iinfo(dtype)

    def keys(self, values: np.ndarray) -> np.ndarray:
        return blockwise(self._keys, values, f"i{self.dtype.itemsize}")

    def values(self, keys: np.ndarray) -> np.ndarray:
        return blockwise(self._values, keys, self.dtype)

    def _keys(self, values: np.ndarray) -> np.ndarray:
        quotients = values // self.step
        return quotients + (values - quotients * self.step > self.bound)

    def _values(self, keys: np.ndarray) -> np.ndarray:
        values = keys.astype(self.dtype) * self.step
        highest, lowest = self._limits.max // self.step, -(-self._limits.min // self.step)
        if keys.max() > highest or keys.min() < lowest:
            values[keys > highest], values[keys < lowest] = self._limits.max, self._limits.min
        return values

    def to_bytes(self) -> bytes:
        return varint(self.bound)


class FloatLattice(Scale):
    """Points `width` * 2^`exponent` apart, all of which the dtype holds exactly.

    Near zero they are the multiples of that step. Further out floats are too coarse for those, so each
    binade is cut into cells of an odd number of floats, whose middle one is the point.
    """

    code = LATTICE

    def __init__(self, dtype: np.dtype, width: int, exponent: int) -> None:
        super().__init__(dtype)
        self.width, self.exponent = width, exponent
        limits = np.finfo(dtype)
        self._mantissa = int(limits.nmant)
        self._unit = math.ldexp(1, exponent)
        self.last_inner_value = min(((2 << self._mantissa) - 1) * self._unit, float(limits.max))
        self._first_outer_key = -(-(2 << self._mantissa) // width) + 1
        self._first_outer_binade = exponent + self._mantissa + limits.maxexp  # as the float's exponent field
        self._bits = Bits(dtype)
        self._line = np.array([[0, width * self._unit]])

    @cached_property
    def _outer(self) -> tuple[np.ndarray, np.ndarray]:
        """For each outer binade: how many floats a cell reaches to each side, and the first key."""
        count = max((1 << np.finfo(self.dtype).nexp) - self._first_outer_binade, 1)
        reaches = self.width >> np.minimum(np.arange(count) + 2, 8)
        cells = -(-(1 << self._mantissa) // (2 * reaches + 1))
        return reaches, self._first_outer_key + cells.cumsum() - cells

    def keys(self, values: np.ndarray) -> np.ndarray:
        return self.nearest(values)[0]

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self._nearest(values, gaps, np.inf)

    def near_points(self, values: np.ndarray) -> np.ndarray:
        # From the seventh outer binade on, each float is a point. Huge no-data values are common.
        return self._nearest(values, None, 128 * self.last_inner_value)[1]

    def _nearest(
        self, values: np.ndarray, gaps: np.ndarray | None, most: float
    ) -> tuple[np.ndarray, np.ndarray]:
        last = self.last_inner_value  # the dtype holds that value exactly
        keys, points, beyond = nearest_on(self._line, values, _key_type(self.dtype), last)
        if beyond:
            sizes = np.abs(values)
            np.copyto(points, values, where=sizes > most)
            outer = (sizes > last) & (sizes <= most)
            outer = outer if gaps is None else outer > gaps
            if outer.any():
                keys[outer] = found = self._outer_keys(values[outer])
                points[outer] = self._outer_values(found)
        return keys, points

    def _outer_keys(self, values: np.ndarray) -> np.ndarray:
        reaches, firsts = self._outer
        ordinals = self._bits.keys(values).astype(np.int64)
        magnitudes = fold(ordinals)
        binades = np.maximum((magnitudes >> self._mantissa) - self._first_outer_binade, 0)
        cells = (magnitudes & ((1 << self._mantissa) - 1)) // (2 * reaches[binades] + 1)
        return (firsts[binades] + cells) * (ordinals >> 63 | 1)

    def values(self, keys: np.ndarray) -> np.ndarray:
        values, last = points_on(self._line, keys, self.dtype), self.last_inner_value
        if max(-int(keys.min()), int(keys.max())) * self._line.item(1) > last:
            np.clip(values, -last, last, values)
            outer = np.abs(keys) >= self._first_outer_key
            values[outer] = self._outer_values(keys[outer].astype(np.int64))
        return values

    def _outer_values(self, keys: np.ndarray) -> np.ndarray:
        reaches, firsts = self._outer
        magnitudes = np.abs(keys)
        binades = firsts.searchsorted(magnitudes, "right") - 1
        places = (magnitudes - firsts[binades]) * (2 * reaches[binades] + 1) + reaches[binades]
        places = np.minimum(places, (1 << self._mantissa) - 1)
        ordinals = (binades + self._first_outer_binade) << self._mantissa | places
        return self._bits.values(with_sign_of(keys, ordinals))

    def to_bytes(self) -> bytes:
        return varint(self.width) + signed_varint(self.exponent)


class Logarithmic(Scale):
    """`per_binade` points between powers of two, at 1 + t (2 + t) / 3, which is within 2% as even as 2^t."""

    code = LOGARITHMIC
    per_binade: int

    def __init__(self, dtype: np.dtype, per_binade: int) -> None:
        super().__init__(dtype)
        self.per_binade = per_binade

    def keys(self, values: np.ndarray) -> np.ndarray:
        is_narrow = self.per_binade < 1 << 20  # 2048 binades then fit 31 bits
        keys = np.empty(values.shape, np.int32 if is_narrow else np.int64)
        with np.errstate(invalid="ignore"):
            _to_logarithmic_keys(
                read_only(values, kernel_float(self.dtype)), keys.reshape(-1), self.per_binade
            )
        return keys

    def values(self, keys: np.ndarray) -> np.ndarray:
        values = np.empty(keys.shape, kernel_float(self.dtype))
        _from_logarithmic_keys(read_only(keys), values.reshape(-1), self.per_binade)
        with np.errstate(all="ignore"):
            return values.astype(self.dtype, copy=False)

    def to_bytes(self) -> bytes:
        return varint(self.per_binade)


@kernel
def _to_logarithmic_keys(values: np.ndarray, keys: np.ndarray, per_binade: int) -> None:
    for index in range(len(values)):
        word = np.float64(get(values, index)).view(np.int64)
        mantissa = np.int64(word & ((1 << 52) - 1) | 1023 << 52).view(np.float64)
        place = np.int64(np.rint((np.sqrt(3 * mantissa - 2) - 1) * per_binade))
        put(keys, index, ((word >> 52 & 2047) * per_binade + place) ^ word >> 63)


@kernel
def _from_logarithmic_keys(keys: np.ndarray, values: np.ndarray, per_binade: int) -> None:
    for index in range(len(keys)):
        key = int64(get(keys, index))
        magnitude = np.float64(min(key ^ key >> 63, 2047 * per_binade))
        binade = np.floor(magnitude / per_binade)  # exact, as the numbers are below 2^52
        t = (magnitude - binade * per_binade) / per_binade
        power = np.int64(np.int64(binade) << 52 | key >> 63 << 63).view(np.float64)
        put(values, index, power * (1 + t * (2 + t) / 3))


class PlaneRanks(Scale):
    """A sample's key is its rank among the values of its own plane."""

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


def lowest_lattice_exponent(dtype: np.dtype) -> int:
    limits = np.finfo(dtype)
    return max(limits.minexp - limits.nmant, LATTICE_EXPONENTS[0])


def widest_integer_bound(dtype: np.dtype) -> int:
    """The step must fit the signed type of this size."""
    return (1 << (8 * dtype.itemsize - 2)) - 1


def read_bits_scale(reader: Reader, dtype: np.dtype) -> Bits:
    return Bits(dtype, read_number(reader, 0, np.finfo(dtype).nmant, "count of zero bits"))


def read_scale(reader: Reader, code: int, shape: Shape, dtype: np.dtype) -> Scale:
    if dtype.kind != "f":
        if code == WHOLE:
            return Scale(dtype)
        if code == PLANE_RANKS:
            counts = (read_number(reader, 1, shape[1] * shape[2], "count of values") for _ in range(shape[0]))
            return PlaneRanks(dtype, [read_steps(reader, count) for count in counts])
        if code == LATTICE:
            return IntegerLattice(dtype, read_number(reader, 1, widest_integer_bound(dtype), "bound"))
    elif code == BITS:
        return read_bits_scale(reader, dtype)
    elif code == LATTICE:
        width = read_number(reader, 1, 255, "lattice width")
        exponent = read_number(
            reader, lowest_lattice_exponent(dtype), LATTICE_EXPONENTS[-1], "lattice exponent"
        )
        return FloatLattice(dtype, width, exponent)
    elif code == LOGARITHMIC:
        return Logarithmic(dtype, read_number(reader, 1, MOST_PER_BINADE, "count of points"))
    raise unknown(f"scale {code} for {dtype}")
