"""The points to which the bounds round. They depend on the setting and the dtype alone.

A decoder does not need them, yet they may never move: a bound holds however often a chunk is rewritten, and
by whichever release, only because rounding twice changes nothing. A sample may always stay as it is.
"""

import functools
import math
from typing import Protocol

import numpy as np

from nextpix.format.noise import Noise
from nextpix.format.values import scales
from nextpix.format.values.lines import kernel_float
from nextpix.format.values.noise_lattice import noise_lattice
from nextpix.format.values.scales import Bits, FloatLattice, IntegerLattice, Logarithmic, Scale
from nextpix.format.values.words import look_up
from nextpix.runtime.buffers import blockwise, read_only
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get, put

ALWAYS_KEPT = (-9999, -999)
_STEP_BITS = 8  # more would pack the points closer to the bound, but make fewer multiples exact
_SMALL_INTEGERS = 1 << 16


class Bound(Protocol):
    """What rounding needs of the settings."""

    @property
    def abs_error(self) -> float | None: ...
    @property
    def rel_error(self) -> float | None: ...
    @property
    def noise_error(self) -> float | None: ...
    @property
    def noise(self) -> Noise | None: ...
    @property
    def keep(self) -> tuple[int | float, ...] | None: ...


@functools.lru_cache(64)
def _kept_values(dtype: np.dtype, keep: tuple[int | float, ...] | None) -> np.ndarray:
    """The no-data values as this dtype holds them. Zero is among them only if the user says so."""
    wanted = (*ALWAYS_KEPT, *(keep or ()))
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            # A float64 array often holds a marker that was once a float32.
            held = np.array([float(value) for value in wanted])
            held = np.concatenate([held, held.astype(np.float32)]).astype(dtype)
        return np.unique(held[np.isfinite(held)])
    limits = np.iinfo(dtype)
    whole = {int(value) for value in wanted if value == int(value) and limits.min <= value <= limits.max}
    return np.array(sorted(whole), dtype)


def find_no_data(values: np.ndarray, keep: tuple[int | float, ...] | None) -> np.ndarray:
    """Where samples are NaN, infinite or kept."""
    kept = _kept_values(values.dtype, keep)
    found = ~np.isfinite(values)
    for value in kept:
        found |= values == value
    return found


def rounding_scale(dtype: np.dtype, bound: Bound) -> Scale | None:
    """The scale on whose points `round_to_bound` puts samples. None if the bound lets nothing move."""
    if bound.noise_error and bound.noise:
        lattice = noise_lattice(dtype, bound.noise_error, bound.noise)
        return lattice if lattice.exact_below < math.inf else None
    return _scale_of(dtype, bound.abs_error, bound.rel_error)


@functools.lru_cache(64)
def _scale_of(dtype: np.dtype, abs_error: float | None, rel_error: float | None) -> Scale | None:
    if abs_error and dtype.kind == "f":
        step = 2 * min(abs_error, float(np.finfo(dtype).max) / 2, 2.0 ** scales.LATTICE_EXPONENTS[-1])
        exponent = max(math.frexp(step)[1] - _STEP_BITS, scales.lowest_lattice_exponent(dtype))
        width = int(math.ldexp(step, -exponent))
        return FloatLattice(dtype, width, exponent) if width > 1 else None
    if abs_error:
        bound = min(int(abs_error), scales.widest_integer_bound(dtype))
        return IntegerLattice(dtype, bound) if bound else None
    if rel_error and dtype.kind == "f":
        return _relative_scale(dtype, min(rel_error, 0.5))
    return Scale(dtype) if rel_error else None


def _relative_scale(dtype: np.dtype, bound: float) -> Scale | None:
    mantissa = int(np.finfo(dtype).nmant)
    kept_bits = _bits_to_keep(bound)
    if kept_bits >= mantissa:
        return None
    room = bound - (1 + bound) * 2.0 ** -min(mantissa + 1, 48)  # the cast to the dtype takes the rest
    # Neighbours differ by a factor of at most exp(0.7072 / count), and log(1 + r) >= 2 r / (2 + r).
    count = math.ceil(0.7072 * (2 + room) / (4 * room)) if room > 0 else scales.MOST_PER_BINADE
    spare = max(count.bit_length() - _STEP_BITS, 0)  # a round count lets low bits be split off
    count = -(-count >> spare) << spare
    if count < min(1 << kept_bits, 1 << (mantissa - 2), scales.MOST_PER_BINADE):
        return Logarithmic(dtype, count)
    return Bits(dtype, mantissa - kept_bits)


def _bits_to_keep(bound: float) -> int:
    """The fewest bits behind the leading one with 2^-(bits + 1) <= `bound`."""
    return max(-math.frexp(bound)[1], 0)


def round_to_bound(values: np.ndarray, bound: Bound) -> np.ndarray:
    """Integers or real floats in the machine's byte order, rounded as the bound allows."""
    kept = _kept_values(values.dtype, bound.keep)
    with np.errstate(all="ignore"):
        rounded = _nearest_points(values, bound)
        lowest = np.minimum(values.min(), rounded.min()) if len(kept) and values.size else np.inf
        for value in kept:
            if not value < lowest and np.count_nonzero((values == value) | (rounded == value)):
                _spare(value, values, rounded, kept, bound)
    return rounded


def _nearest_points(block: np.ndarray, bound: Bound) -> np.ndarray:
    scale = rounding_scale(block.dtype, bound)
    if scale is None or not block.size:
        return block.copy()
    if block.dtype.kind == "f" and not bound.noise_error:
        return _where_allowed(block, scale.near_points(block), bound)
    if not bound.rel_error:
        return scale.near_points(block)
    share = min(bound.rel_error, 0.5)
    if block.itemsize <= 2:
        return look_up(_points_of_all(block.dtype, share), block.view(f"u{block.itemsize}"))
    return blockwise(lambda part: _round_integers_relatively(part, share), block, block.dtype)


def _where_allowed(block: np.ndarray, points: np.ndarray, bound: Bound) -> np.ndarray:
    """The points that keep the bound. The other samples stay as they are."""
    wide, limits = kernel_float(block.dtype), np.finfo(block.dtype)
    smallest = float(limits.tiny if bound.rel_error else limits.smallest_subnormal)
    flat, error = points.astype(wide, copy=False).reshape(-1), float(bound.rel_error or bound.abs_error or 0)
    _put_back(read_only(block, wide), flat, error, bool(bound.rel_error), smallest)
    if wide == block.dtype:
        return points
    return np.where(np.isnan(block), block, flat.astype(block.dtype).reshape(block.shape))  # with their bits


@kernel
def _put_back(
    values: np.ndarray, points: np.ndarray, most: float, is_relative: bool, smallest: float
) -> None:
    for index in range(len(values)):
        value, point = get(values, index), get(points, index)
        error = abs(np.float64(point) - np.float64(value))  # exact, as the two are close
        is_within = error / abs(value) < most if is_relative else error <= most
        put(points, index, point if is_within & (abs(value) >= smallest) else value)


def _spare(value: np.ndarray, block: np.ndarray, rounded: np.ndarray, kept: np.ndarray, bound: Bound) -> None:
    """Put a kept value back. If it is a point, each half of its cell gets a point of its own."""
    landed = rounded == value
    for direction, side in ((-1, landed & (block < value)), (1, landed & (block > value))):
        if side.any():
            stand_in = _point_of_half(value, direction, bound)
            rounded[side] = block[side] if stand_in in kept else stand_in
    np.copyto(rounded, block, where=block == value)


def _point_of_half(value: np.ndarray, direction: int, bound: Bound) -> np.ndarray:
    """Any number in the half would keep the bound. The middle cannot be mistaken for the kept value."""
    dtype, centre = value.dtype, value.item()
    half = (bound.abs_error or min(bound.rel_error or 0, 0.5) * abs(centre)) / 2
    if bound.noise_error and bound.noise:
        half = min(bound.noise_error * float(bound.noise.sigma(centre)) / 2, 2.0**1000)
    if dtype.kind == "f":
        middle = np.array([centre + direction * half]).astype(dtype)
        closest = np.nextafter(value, dtype.type(direction * np.inf))
    else:
        limits = np.iinfo(dtype)
        middle = np.array([min(max(centre + direction * int(half), limits.min), limits.max)], dtype)
        closest = np.array(centre + direction, dtype)
    return middle[0] if middle[0] != value and _nearest_points(middle, bound)[0] == value else closest


@functools.lru_cache(16)
def _points_of_all(dtype: np.dtype, bound: float) -> np.ndarray:
    """For each word of a narrow type."""
    return _round_integers_relatively(np.arange(1 << 8 * dtype.itemsize).astype(dtype), bound)


def _round_integers_relatively(block: np.ndarray, bound: float) -> np.ndarray:
    negative = block < 0
    magnitudes = np.abs(block).view(f"u{block.itemsize}").astype(np.uint64)
    points = _small_integer_points(bound).take(np.minimum(magnitudes, _SMALL_INTEGERS - 1).astype(np.intp))
    large = magnitudes >= _SMALL_INTEGERS
    if large.any():
        # Keep the leading bits, and go to the middle of the numbers that share them.
        dropped = magnitudes[large]
        for shift in (1, 2, 4, 8, 16, 32):
            dropped |= dropped >> shift
        dropped >>= min(_bits_to_keep(bound) + 1, 64)
        points[large] = magnitudes[large] & ~dropped | (dropped + 1) >> 1
    limits = np.iinfo(block.dtype)
    points = np.minimum(points, limits.max).astype(block.dtype)
    return np.where(block == limits.min, block, np.where(negative, -points, points))


@functools.lru_cache(16)
def _small_integer_points(bound: float) -> np.ndarray:
    """The point of each small magnitude. Each cell starts where the last ended and is as wide as allowed."""
    above, below = math.nextafter(bound, 0).as_integer_ratio()
    points = np.arange(_SMALL_INTEGERS, dtype=np.uint64)
    first = -(-below // above) if above else _SMALL_INTEGERS  # smaller magnitudes cannot move
    while first < _SMALL_INTEGERS:
        point = min(first * (below + above) // below, _SMALL_INTEGERS - 1)
        end = point * below // (below - above) + 1
        points[first:end] = point
        first = end
    return points
