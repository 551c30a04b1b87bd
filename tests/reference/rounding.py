"""Rounding one real number to a bound, written plainly from docs/format/rounding.md."""

import math
from fractions import Fraction

import numpy as np
from reference.chunk import lattice_word, logarithmic_word


def floor_log2(x):
    return math.frexp(x)[1] - 1


def leading_bits(r):
    return max(-floor_log2(r) - 1, 0)


def float_of(word, dtype):
    return float(np.array(word, f"i{dtype.itemsize}").view(dtype))


def integer_lattice_point(x, dtype, e):
    b = min(math.floor(e), 2 ** (8 * dtype.itemsize - 2) - 1)
    return min(max((x + b) // (2 * b + 1) * (2 * b + 1), np.iinfo(dtype).min), np.iinfo(dtype).max)


def integer_relative_point(x, dtype, r):
    size, r = abs(x), min(r, 0.5)
    if size >= 65536:
        dropped = max(size.bit_length() - 1 - leading_bits(r), 0)
        point = (size >> dropped << dropped) + 2**dropped // 2
    else:
        s = Fraction(math.nextafter(r, 0))
        first, point = math.ceil(1 / s), size
        while first <= size:
            point = min(math.floor(first * (1 + s)), 65535)
            first = math.floor(point / (1 - s)) + 1
    point = min(point, np.iinfo(dtype).max)
    return x if x == np.iinfo(dtype).min else -point if x < 0 else point


def float_lattice_point(x, dtype, e):
    limits, size = np.finfo(dtype), abs(x)
    mantissa, d = int(limits.nmant), 2 * min(e, float(limits.max) / 2, 2.0**900)
    q = max(floor_log2(d) - 7, limits.minexp - mantissa, -1000)
    width = math.floor(math.ldexp(d, -q))
    if width < 2:
        return x
    if floor_log2(size) <= q + mantissa:
        key = round(size / math.ldexp(width, q))
    else:
        binade = floor_log2(size) - (q + mantissa + 1)
        cells = [2 * (width >> j + 2) + 1 for j in range(binade + 1)]
        key = -(-(2 ** (mantissa + 1)) // width) + 1 + sum(-(-(2**mantissa) // cell) for cell in cells[:-1])
        key += (int(math.ldexp(size, mantissa - floor_log2(size))) - 2**mantissa) // cells[-1]
    point = float_of(lattice_word(-key if x < 0 else key, width, q, dtype), dtype)
    return point if abs(point - x) <= e else x


def float_relative_point(x, dtype, bound):
    mantissa, size, r = int(np.finfo(dtype).nmant), abs(x), min(bound, 0.5)
    if leading_bits(r) >= mantissa or size < np.finfo(dtype).tiny:
        return x
    room = r - (1 + r) * 2.0 ** -min(mantissa + 1, 48)
    count = math.ceil(0.7072 * (2 + room) / (4 * room)) if room > 0 else 2**40
    unit = 2 ** max(count.bit_length() - 8, 0)
    count = -(-count // unit) * unit
    if count < 2 ** min(leading_bits(r), mantissa - 2, 40):
        place = round((math.sqrt(3 * math.ldexp(size, -floor_log2(size)) - 2) - 1) * count)
        key = (floor_log2(size) + 1023) * count + place
        point = float_of(logarithmic_word(key, count, dtype), dtype) if key < 2047 * count else math.inf
    else:
        step, word = 2 ** (mantissa - leading_bits(r)), int(dtype.type(size).view(f"i{dtype.itemsize}"))
        point = float_of((word + step // 2) // step * step, dtype)
    return math.copysign(point, x) if abs(point - size) / size < bound else x


def rounded(x, dtype, abs_error=None, rel_error=None, cells=None, keep=()):
    """`x` is a Python number that `dtype` holds. `cells` are those of a `noise_error`."""
    is_float, kept = dtype.kind == "f", {-9999, -999, *keep}
    if is_float:
        kept = {float(dtype.type(each)) for value in kept for each in (value, np.float32(value))}
        rule = float_lattice_point if abs_error else float_relative_point
    else:
        rule = integer_lattice_point if abs_error else integer_relative_point
    point_of = cells.point_of if cells else lambda value: rule(value, dtype, abs_error or rel_error)
    if x == 0 or x in kept or not math.isfinite(x):
        return x
    point = point_of(x)
    if point not in kept:
        return point
    side = 1 if x > point else -1
    if cells:
        half = min(cells.k * math.sqrt(cells.variance(point)) / 2, 2.0**1000)
    else:
        half = (abs_error or min(rel_error, 0.5) * abs(point)) / 2
    if is_float:
        middle = float(dtype.type(point + side * half))
        closest = float(np.nextafter(dtype.type(point), dtype.type(side * math.inf)))
    else:
        middle = min(max(point + side * math.floor(half), np.iinfo(dtype).min), np.iinfo(dtype).max)
        closest = point + side
    goes_there = math.isfinite(middle) and middle and point_of(middle) == point
    stand_in = middle if goes_there and middle != point else closest
    return x if stand_in in kept else stand_in
