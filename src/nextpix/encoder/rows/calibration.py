"""The calibration under which a sample of the walk's notes is likeliest, by Fisher's scoring.

It uses the bins and their folding at zero as the coder has them, which decides the size of sparse counts.
"""

import numpy as np

from nextpix.encoder.rows.stream import Notes, value_of
from nextpix.format.predictors.rows.passes import SIZE_BASE, RowFrame
from nextpix.format.predictors.rows.symbols import (
    CALIBRATION,
    CALIBRATION_VALUES,
    FLOOR,
    GAIN,
    LEAST_SCALE,
    OFFSET,
    SLOPE,
    SLOTS,
    TAIL_LINEAR,
    TAIL_UNIT,
)
from nextpix.runtime.buffers import aligned_empty
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import (
    LANES,
    Vec,
    floats,
    get,
    load,
    magnitude,
    maximum,
    minimum,
    put,
    reinterpret,
    store,
    total,
    where,
)

_FEWEST_VECTORS, _MOST_VECTORS = 32, 2048
_SHARE = 128  # one vector in so many is looked at
_FEWEST_SURPRISES = 400  # with fewer pixels off their mean, the sample grows
_ROUNDS = 5


def calibrate(notes: Notes, frame: RowFrame, sets: int) -> np.ndarray:
    """uint8 (2 * (sets + 1), CALIBRATION)"""
    codes = np.empty((2 * sets + 2, CALIBRATION), np.uint8)
    small = (
        np.empty(_MOST_VECTORS, np.int64),
        np.empty(2 * CALIBRATION),
        np.empty(CALIBRATION * (CALIBRATION + 1)),
    )
    _calibrate(
        notes,
        frame.top,
        *small,
        aligned_empty(CALIBRATION * _MOST_VECTORS * LANES, np.float32),
        codes,
    )
    return codes


@inline
def _pick(notes: Notes, group: int, share: int, picked: np.ndarray) -> int:
    """Evenly spread places among the passes of a group."""
    ends, passes, available, count = notes.ends, len(notes.ends) - 1, 0, 0
    for number in range(group & 1, passes, 2):
        available += (get(ends, number + 1) - get(ends, number)) * (get(notes.groups, number) == group)
    available //= LANES
    step = max(min(share, available // _FEWEST_VECTORS), available // (_MOST_VECTORS - 1) + 1) * LANES
    at = step // (2 * LANES) * LANES
    for number in range(group & 1, passes, 2):
        if get(notes.groups, number) == group:
            while get(ends, number) + at < get(ends, number + 1):
                put(picked, count, get(ends, number) + at)
                count += 1
                at += step + (count * 7 & 3) * LANES * (step > 4 * LANES)  # in step with no row's length
            at -= get(ends, number + 1) - get(ends, number)
    return count


@inline
def _first_guess(notes: Notes, picked: np.ndarray, count: int, fitted: np.ndarray) -> float:
    """Returns how many of the pixels are off their mean."""
    known = surprises = errors = sizes = means = floats(0)
    for k in range(count):
        cell, mean = load(notes.cells, get(picked, k)), load(notes.means, get(picked, k))
        is_live, size = floats(minimum(cell & 255, 1)), reinterpret((cell & 255) + SIZE_BASE << 20)
        error, weight = magnitude(floats(value_of(cell)) - mean), is_live / (size + 0.25)
        known, sizes, means = known + weight, sizes + size * weight, means + mean * weight
        errors += minimum(error, size * 64.0 + 2.0) * weight
        surprises += where(error > 0.5, is_live, 0.0)
    error = total(errors) / (total(known) + 1e-9)
    put(fitted, GAIN, 0.8 * total(errors) / (total(sizes) + 1e-9))
    put(fitted, FLOOR, 0.1 * error + 0.08)
    put(fitted, SLOPE, 0.1 * total(errors) / (total(means) + total(known) + 1e-9))
    put(fitted, OFFSET, 0)
    return total(surprises)


@inline
def _tail(x: Vec) -> tuple[Vec, Vec]:
    """The share beyond |x| scales, and the density there."""
    x = minimum(magnitude(x), 100.0) * TAIL_UNIT
    root = 1.0 / ((x + TAIL_LINEAR) * x + 1.0)
    tail = root * root * (root * root)
    return tail * 0.5, tail * root * (x * (4 * TAIL_UNIT) + 2 * TAIL_UNIT * TAIL_LINEAR)


@inline
def _find_slopes(
    notes: Notes, picked: np.ndarray, count: int, top: int, fitted: np.ndarray, slopes: np.ndarray
) -> None:
    """Of each pixel's log likelihood, by each number of the calibration."""
    for k in range(count):
        cell, mean = load(notes.cells, get(picked, k)), load(notes.means, get(picked, k))
        value, size = value_of(cell), reinterpret((cell & 255) + SIZE_BASE << 20)
        scale = size * get(fitted, GAIN) + mean * get(fitted, SLOPE) + max(get(fitted, FLOOR), LEAST_SCALE)
        per_scale, half = 1.0 / scale, maximum(scale * 0.125, 0.5)  # a narrower bin would vanish in float32
        error = floats(value) - mean - get(fitted, OFFSET)
        low = where(value == 0, -100.0, (error - half) * per_scale)
        high = where(value == top, 100.0, (error + half) * per_scale)
        (low_tail, low_density), (high_tail, high_density) = _tail(low), _tail(high)
        chance = where(low * high < 0.0, 1.0 - low_tail - high_tail, magnitude(low_tail - high_tail))
        gain = where(cell & 255 == 0, 0.0, per_scale / (chance + 1 / SLOTS))
        by_scale, at = (low_density * low - high_density * high) * gain, k * CALIBRATION * LANES
        store(slopes, at + GAIN * LANES, by_scale * size)
        store(slopes, at + FLOOR * LANES, by_scale)
        store(slopes, at + SLOPE * LANES, by_scale * mean)
        store(slopes, at + OFFSET * LANES, (low_density - high_density) * gain)


@inline
def _step(slopes: np.ndarray, count: int, sums: np.ndarray, fitted: np.ndarray) -> None:
    """The slopes' products stand in for the curvature. The scale's terms stay positive."""
    for i in range(CALIBRATION):
        plain = a = b = c = d = floats(0)
        for at in range(0, count * CALIBRATION * LANES, CALIBRATION * LANES):
            own = load(slopes, at + i * LANES)
            plain, a, b = plain + own, a + own * load(slopes, at), b + own * load(slopes, at + LANES)
            c, d = c + own * load(slopes, at + 2 * LANES), d + own * load(slopes, at + 3 * LANES)
        for j, vector in enumerate((total(a), total(b), total(c), total(d), total(plain))):
            put(sums, i * (CALIBRATION + 1) + j, vector)
        put(fitted, CALIBRATION + i, 0)
    for turn in range(8 * CALIBRATION):
        i = turn % CALIBRATION
        at = i * (CALIBRATION + 1)
        rest = get(sums, at + CALIBRATION)
        for j in range(CALIBRATION):
            rest -= get(sums, at + j) * get(fitted, CALIBRATION + j)
        change = get(fitted, CALIBRATION + i) + rest / (1.02 * get(sums, at + i) + 1e-12)
        change = min(max(change, -0.3), 0.3) if i == OFFSET else max(change, -0.8 * get(fitted, i))
        put(fitted, CALIBRATION + i, change)
    for i in range(CALIBRATION):
        put(fitted, i, get(fitted, i) + get(fitted, CALIBRATION + i))


@kernel
def _calibrate(
    notes: Notes,
    top: int,
    picked: np.ndarray,
    fitted: np.ndarray,
    sums: np.ndarray,
    slopes: np.ndarray,
    codes: np.ndarray,
) -> None:
    for group in range(len(codes)):
        share = _SHARE
        while True:
            count = _pick(notes, group, share, picked)
            surprises = _first_guess(notes, picked, count, fitted)
            if surprises >= min(_FEWEST_SURPRISES, 2 * count) or share == 2:
                break
            share //= 4
        for _ in range(_ROUNDS):
            _find_slopes(notes, picked, count, top, fitted, slopes)
            _step(slopes, count, sums, fitted)
        for i in range(CALIBRATION):
            put(codes, group * CALIBRATION + i, nearest_code(i, get(fitted, i)))


@inline
def nearest_code(place: int, value: float) -> int:
    code = 0
    for bit in range(7, -1, -1):
        at = 256 * place + (code | 1 << bit)
        code |= (get(CALIBRATION_VALUES, at - 1) + get(CALIBRATION_VALUES, at) < 2 * value) << bit
    return code
