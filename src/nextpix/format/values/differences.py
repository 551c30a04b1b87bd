"""A numbering for keys so smooth that more of their bits can be foreseen than a predictor takes.

A polynomial through the samples before gives each key, along every axis in turn. Only the error is coded.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.adaptive import Contexts, code_learned, fresh_contexts
from nextpix.format.entropy.coder import Coder, code_long_raw, code_raw, finish, new_decoder, new_encoder
from nextpix.format.fields import Reader, damaged, read_number, varint
from nextpix.format.values.words import wrapping_sum
from nextpix.grid import Shape
from nextpix.runtime.buffers import for_kernels, read_only
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get, put

HIGHEST_ORDER, MOST_AXES = 16, 4
_MOST_STEPS = 10  # away from the expected length, before the length itself is given
_STEP_CONTEXTS, _SIGNS = 2 * _MOST_STEPS + 1, 27
_SLOWEST_RATE = 256
_ALL_BUT_SIGN = (1 << 63) - 1
_LARGEST_WHOLE = 2.0**62


class Differences(NamedTuple):
    """The axes are the last of an array in C order, and the first of them wraps around."""

    lengths: Shape
    orders: Shape
    mantissa: int  # keys in a binade, as a power of two; or 0 if they are linear in the values

    def encode(self, keys: np.ndarray, gaps: np.ndarray | None) -> bytes:
        coder = new_encoder((_MOST_STEPS + 2) * keys.size, 70 * keys.size)
        self._walk(coder, for_kernels(keys, np.int64).reshape(-1), gaps)
        return varint(self.mantissa, len(self.orders), *self.lengths, *self.orders) + finish(coder)

    def _walk(self, coder: Coder, keys: np.ndarray, gaps: np.ndarray | None) -> None:
        strides = strides_of(self.lengths)
        ends = np.cumsum(np.multiply(strides, self.orders))
        axes = np.zeros((len(strides), _AXIS_FIELDS), np.int64)
        axes[:, :_INDEX] = np.transpose([self.lengths, self.orders, strides, [0, *ends[:-1]]])
        skipped = read_only(np.zeros(0, bool) if gaps is None else gaps)
        width = self.lengths[-1] if len(self.lengths) > 1 else 2
        notes, contexts = np.zeros((2, width + 2), np.int64), fresh_contexts(_CONTEXTS, _SLOWEST_RATE)
        _walk(coder, contexts, keys, skipped, axes, np.zeros(ends[-1]), notes, self.mantissa)


def strides_of(lengths: Shape) -> list[int]:
    return [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]


def read_differences(reader: Reader, shape: Shape, gaps: np.ndarray | None) -> np.ndarray:
    """The keys, from all that is left in `reader`."""
    mantissa = read_number(reader, 0, 52, "count of mantissa bits")
    count, keys = read_number(reader, 1, MOST_AXES, "count of axes"), np.zeros(shape, np.int64)
    lengths = tuple(read_number(reader, 2, keys.size, "length of an axis") for _ in range(count))
    orders = tuple(read_number(reader, 0, min(HIGHEST_ORDER, length - 1), "order") for length in lengths)
    if math.prod(lengths) > keys.size:
        raise damaged("the axes of its differences do not fit its shape")
    Differences(lengths, orders, mantissa)._walk(new_decoder(reader.rest()), keys.reshape(-1), gaps)
    return keys


# The columns of `axes`. An axis holds `order` differences for each of `stride` lines, from `start` on.
_LENGTH, _ORDER, _STRIDE, _START, _INDEX, _LINE, _AXIS_FIELDS = range(7)
_SIGN_CONTEXTS = 16 * _STEP_CONTEXTS
_CONTEXTS = _SIGN_CONTEXTS + _SIGNS


@inline
def real_of(key: int, mantissa: int) -> float:
    """A float key is read as the bits of a binary64, which scales all values alike."""
    if not mantissa:
        return np.float64(key)
    word = (key ^ key >> 63) << 52 - mantissa & _ALL_BUT_SIGN | key >> 63 << 63
    return np.int64(word).view(np.float64)


@inline
def _key_of(real: float, mantissa: int) -> int:
    """NaN counts as 0, so that its bits never matter."""
    if not mantissa:
        return int64(np.rint(real)) if abs(real) < _LARGEST_WHOLE else 0
    word = int64(np.float64(real if abs(real) < np.inf else 0.0).view(np.int64))
    return (word & _ALL_BUT_SIGN) >> 52 - mantissa ^ word >> 63


@inline
def _extrapolate(axes: np.ndarray, held: np.ndarray) -> float:
    """From the smallest differences to the largest, which rounds least."""
    real = 0.0
    for axis in range(len(axes) - 1, -1, -1):
        first = axes[axis, _START] + axes[axis, _LINE] * axes[axis, _ORDER]
        for order in range(min(axes[axis, _ORDER], axes[axis, _INDEX]) - 1, -1, -1):
            real += get(held, first + order)
    return real


@inline
def _take_in(axes: np.ndarray, held: np.ndarray, real: float) -> None:
    """Updates the differences, and moves on by one sample."""
    for axis in range(len(axes)):
        length, most, index = axes[axis, _LENGTH], axes[axis, _ORDER], axes[axis, _INDEX]
        first = axes[axis, _START] + axes[axis, _LINE] * most
        for at in range(first, first + min(most, index)):
            before = get(held, at)
            put(held, at, real)
            real -= before
        if index < most:
            put(held, first + index, real)
        axes[axis, _LINE] += 1
        if axes[axis, _LINE] == axes[axis, _STRIDE]:
            axes[axis, _LINE], axes[axis, _INDEX] = 0, index + 1 if index + 1 < length else 0


@inline
def _code_length(coder: Coder, contexts: Contexts, quarters: int, length: int) -> int:
    """`quarters` is four times the expected length."""
    at = quarters >> 2
    first = _STEP_CONTEXTS * (4 * min(at, 3) + (quarters & 3))
    is_longer = code_learned(coder, contexts, first, length > at)
    at += is_longer
    for step in range(_MOST_STEPS):
        if at == 0 or code_learned(coder, contexts, first + 1 + 2 * step + is_longer, length == at):
            return min(at, 64)
        at += 2 * is_longer - 1
    return min(code_raw(coder, 7, length), 64)


@inline
def _code_error(
    coder: Coder, contexts: Contexts, quarters: int, pattern: int, error: int
) -> tuple[int, int, int]:
    """Its length, sign and magnitude. That of -2^63 stays negative, and so has a length of 64."""
    magnitude = wrapping_sum(0, error, error >> 63 | 1)
    length = _code_length(coder, contexts, quarters, bit_length(magnitude))
    if not length:
        return 0, 0, 0
    magnitude = 1 << length - 1 | code_long_raw(coder, (length - 1) % 63, magnitude)
    return length, 1 - 2 * code_learned(coder, contexts, _SIGN_CONTEXTS + pattern, error < 0), magnitude


@kernel
def _walk(
    coder: Coder,
    contexts: Contexts,
    keys: np.ndarray,
    gaps: np.ndarray,
    axes: np.ndarray,
    held: np.ndarray,
    notes: np.ndarray,
    mantissa: int,
) -> None:
    """`notes` are rings of the latest errors' sizes and signs, a row and two samples long."""
    sizes, signs, ring = notes[0], notes[1], notes.shape[1]
    here, west, north_west, north, north_east = 0, ring - 1, 1, 2, 3
    for at in range(len(keys)):
        key = _key_of(_extrapolate(axes, held), mantissa)
        size, sign = get(sizes, west), 0
        if not len(gaps) or not gaps[at]:
            binade = (key ^ key >> 63) >> mantissa if mantissa else 0
            around = 3 * (size + get(sizes, north)) + get(sizes, north_west) + get(sizes, north_east)
            pattern = 13 + 9 * get(signs, west) + 3 * get(signs, north) + get(signs, north_west)
            quarters = min(max((around >> 1) - 4 * binade, 0), 251)
            error = wrapping_sum(get(keys, at), key, -1)
            length, sign, magnitude = _code_error(coder, contexts, quarters, pattern, error)
            key, size = wrapping_sum(key, magnitude, sign), length + binade
        if coder.decoding:
            put(keys, at, key)
        _take_in(axes, held, real_of(key, mantissa))
        put(sizes, here, size)
        put(signs, here, sign)
        west, here, north_west, north = here, north_west, north, north_east
        north_east = north_east + 1 if north_east + 1 < ring else 0
