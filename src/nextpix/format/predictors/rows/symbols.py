"""Sixteen pixels through the entropy coder at once, with a distribution in closed form.

Each lane is a rANS coder of 31 bits, and all share one stream of 16-bit words. A value is a bin, which is
a symbol, and raw bits beneath it. The first and the last bin within reach are escapes.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.predictors.rows.passes import (
    COLUMN,
    ITEM,
    MEAN,
    SIZE,
    SIZE_BASE,
    SPAN,
    VALUE,
    code_pass,
    finish_row,
)
from nextpix.runtime.intrinsics import bit_length, count_bits, trailing_zeros
from nextpix.runtime.jit import inline
from nextpix.runtime.packing import load_spread, store_interleaved
from nextpix.runtime.simd import (
    LANES,
    Vec,
    floats,
    get,
    ints,
    load,
    magnitude,
    mask_bits,
    maximum,
    minimum,
    put,
    reinterpret,
    store,
    where,
)

SLOT_BITS = 15
SLOTS = 1 << SLOT_BITS  # also the least state
REACH = 63  # bins to either side
LEAST_SCALE = 1 / 32
GAIN, FLOOR, SLOPE, OFFSET, CALIBRATION = 0, 1, 2, 3, 4  # places in a calibration, and its length
# Beyond x / UNIT scales lies 1 / (2 (1 + x (LINEAR + x))^4): near a Student's t with 8 degrees.
TAIL_UNIT, TAIL_LINEAR = 73 / 256, 21 / 32
_CODES = np.arange(256)
_EIGHTHS = np.ldexp(8.0 + _CODES % 8, _CODES // 8)
# What each byte of a calibration stands for. Row FLOOR also serves for the usual magnitude.
CALIBRATION_VALUES = np.array(
    [
        np.ldexp(16.0 + _CODES % 16, _CODES // 16 - 12),
        _EIGHTHS * 2.0**-11,
        _EIGHTHS * 2.0**-31,
        _CODES / 16 - 8,
    ],
    np.float32,
)
_CENTRE, _SCALE, _SHIFT, _MIDDLE, _LOW, _HIGH, _WITHIN, _WIDTH = range(COLUMN + LANES, ITEM, LANES)


@inline
def calibration_of(codes: np.ndarray, group: int) -> tuple:
    at = group * CALIBRATION
    return (
        CALIBRATION_VALUES[GAIN, get(codes, at + GAIN)],
        max(CALIBRATION_VALUES[FLOOR, get(codes, at + FLOOR)], np.float32(LEAST_SCALE)),
        CALIBRATION_VALUES[SLOPE, get(codes, at + SLOPE)],
        CALIBRATION_VALUES[OFFSET, get(codes, at + OFFSET)] + np.float32(0.5),
    )


@inline
def distribution(calibration: tuple[float, ...], mean: Vec, code: Vec, top: int) -> tuple[Vec, ...]:
    """(centre, scale, shift, middle, low, high), in bins of 2^shift values. Code 0 leaves only one bin."""
    gain, floor, slope, offset = calibration
    scale = minimum(reinterpret(code + SIZE_BASE << 20) * gain + floor + mean * slope, top)
    shift = where(code == 0, 0, maximum((reinterpret(scale) >> 23) - 128, 0))
    per_bin, last = reinterpret(127 - shift << 23), ints(top) >> shift
    centre = (mean + offset) * per_bin
    middle, reach = minimum(maximum(ints(centre), 0), last), where(code == 0, 0, ints(REACH))
    return centre, scale * per_bin, shift, middle, maximum(middle - reach, 0), minimum(middle + reach, last)


@inline
def _slot_at(edge: Vec, centre: Vec, per_scale: Vec, low: Vec, high: Vec) -> Vec:
    """Where the bin `edge` starts and the one before it ends. Each bin has at least one slot."""
    shared, distance = SLOTS - 1 + low - high, floats(edge) - centre
    x = magnitude(distance) * per_scale
    root = (x + TAIL_LINEAR) * x + 1.0
    root *= root
    tail = ints(floats(shared) * 0.5 / (root * root))
    return where(distance < 0.0, tail, shared - tail) + (edge - low)


@inline
def start_of(symbol: Vec, centre: Vec, per_scale: Vec, low: Vec, high: Vec) -> Vec:
    """The outermost bins take the tails."""
    return where(symbol > low, _slot_at(symbol, centre, per_scale, low, high), 0)


@inline
def end_of(symbol: Vec, centre: Vec, per_scale: Vec, low: Vec, high: Vec) -> Vec:
    return where(symbol < high, _slot_at(symbol + 1, centre, per_scale, low, high), SLOTS)


@inline
def is_escape(symbol: Vec, middle: Vec) -> Vec:
    return maximum(symbol - middle, middle - symbol) == REACH


@inline
def rounds_for(raw_bits: Vec) -> int:
    return (mask_bits(raw_bits > 0) != 0) + (mask_bits(raw_bits > SLOT_BITS) != 0)


class RowDecoder(NamedTuple):
    stream: np.ndarray  # uint8: the words, of which the last is read first, and then at least 32 bytes
    states: np.ndarray  # int32 (ways, LANES), then the position in the stream
    calibrations: np.ndarray  # uint8 (sets + 1, 2, CALIBRATION)
    samples: np.ndarray  # uint8, with room for a span behind the last row
    size: int  # of a sample
    columns: int
    top: int


@inline
def _refill(stream: np.ndarray, position: int, state: Vec) -> tuple[int, Vec]:
    is_low = state < SLOTS
    position = max(position - 2 * count_bits(mask_bits(is_low)), 0)
    return position, where(is_low, state << 16 | load_spread(stream, position, is_low), state)


@inline
def _set_distributions(decoder: RowDecoder, group: int, scratch: np.ndarray, count: int) -> None:
    calibration = calibration_of(decoder.calibrations, group)
    for item in range(0, count * ITEM, ITEM):
        mean, size = reinterpret(load(scratch, item + MEAN)), load(scratch, item + SIZE)
        centre, scale, shift, middle, low, high = distribution(calibration, mean, size, decoder.top)
        store(scratch, item + _CENTRE, reinterpret(centre))
        store(scratch, item + _SCALE, reinterpret(scale))
        store(scratch, item + _SHIFT, shift)
        store(scratch, item + _MIDDLE, middle)
        store(scratch, item + _LOW, low)
        store(scratch, item + _HIGH, high)


@inline
def _guess_edge(scratch: np.ndarray, item: int, slot: Vec) -> None:
    """The nearest edge between two bins, from the slot's logit. A wrong guess costs only time."""
    middle, lowest = load(scratch, item + _MIDDLE), load(scratch, item + _LOW) + slot
    highest = load(scratch, item + _HIGH) + slot - (SLOTS - 1)
    under, over = maximum(lowest - middle + 14, 1), maximum(middle - highest + 14, 1)
    logit = floats(reinterpret(floats(under)) - reinterpret(floats(over)))
    scale = reinterpret(load(scratch, item + _SCALE))
    bins = (logit * logit * (0.00084 * 2.0**-69) + 0.488 * 2.0**-23) * (logit * scale)
    edge = ints(bins + (reinterpret(load(scratch, item + _CENTRE)) + 0.5))
    store(scratch, item + VALUE, minimum(maximum(edge, highest), lowest))
    store(scratch, item + _SCALE, reinterpret(TAIL_UNIT / scale))


@inline
def _try_edge(scratch: np.ndarray, item: int, slot: Vec) -> bool:
    """The bins on both sides of the edge. Returns whether any lane's slot is in neither."""
    centre, per_scale = reinterpret(load(scratch, item + _CENTRE)), reinterpret(load(scratch, item + _SCALE))
    low, high = load(scratch, item + _LOW), load(scratch, item + _HIGH)
    edge = maximum(minimum(load(scratch, item + VALUE), high), low + 1)
    before = start_of(edge - 1, centre, per_scale, low, high)
    between = end_of(edge - 1, centre, per_scale, low, high)
    after, is_before = end_of(edge, centre, per_scale, low, high), slot < between
    start, end = where(is_before, before, between), where(is_before, between, after)
    store(scratch, item + VALUE, where(is_before, edge - 1, edge))
    store(scratch, item + _WITHIN, slot - start)
    store(scratch, item + _WIDTH, end - start)
    return mask_bits(slot - start | end - 1 - slot < 0) != 0


@inline
def _move_edge(scratch: np.ndarray, item: int) -> None:
    """On to the next two bins, in the lanes that missed."""
    within = load(scratch, item + _WITHIN)
    step = where(within < 0, -1, where(within < load(scratch, item + _WIDTH), ints(0), 2))
    store(scratch, item + VALUE, load(scratch, item + VALUE) + step)


@inline
def _find_bins(scratch: np.ndarray, items: int, ways: int, states: np.ndarray) -> None:
    """A way that missed waits for the next round, since a branch on each would hold up those behind it."""
    waiting = (1 << ways) - 1
    for _ in range(REACH + 1):
        missed = 0
        while waiting:
            way, waiting = trailing_zeros(waiting), waiting & waiting - 1
            missed |= _try_edge(scratch, items + way * ITEM, load(states, way * LANES) & SLOTS - 1) << way
        if not missed:
            break
        waiting = missed
        while missed:
            _move_edge(scratch, items + trailing_zeros(missed) * ITEM)
            missed &= missed - 1


@inline
def _advance(decoder: RowDecoder, scratch: np.ndarray, item: int, way: int, position: int) -> int:
    state = load(scratch, item + _WIDTH) * (load(decoder.states, way) >> SLOT_BITS) + load(
        scratch, item + _WITHIN
    )
    position, state = _refill(decoder.stream, position, state)
    store(decoder.states, way, state)
    return position


@inline
def _count_raw_bits(scratch: np.ndarray, count: int, top: int) -> int:
    """An escape has the whole value in raw bits. Returns in how many rounds the pass reads them."""
    most = ints(0)
    for item in range(0, count * ITEM, ITEM):
        value = load(scratch, item + VALUE)
        escapes = is_escape(value, load(scratch, item + _MIDDLE))
        # A `where` on the old content would become a masked store, which is very slow on Zen 3.
        raw = maximum(load(scratch, item + _SHIFT), where(escapes, ints(bit_length(top)), 0))
        store(scratch, item + VALUE, minimum(value, where(escapes, 0, ints(top))))
        store(scratch, item + _SHIFT, raw)
        most = maximum(most, raw)
    return rounds_for(most)


@inline
def _read_raw_bits(decoder: RowDecoder, scratch: np.ndarray, item: int, way: int, position: int) -> int:
    """The highest of those that are left."""
    left, state = load(scratch, item + _SHIFT), load(decoder.states, way)
    count = minimum(left, SLOT_BITS)
    value = load(scratch, item + VALUE) << count | state & (1 << count) - 1
    store(scratch, item + VALUE, minimum(value, decoder.top))
    store(scratch, item + _SHIFT, left - count)
    position, state = _refill(decoder.stream, position, state >> count)
    store(decoder.states, way, state)
    return position


@code_pass.register
def _decode_pass(decoder: RowDecoder, scratch: np.ndarray, count: int, number: int, group: int) -> None:
    states, lanes = decoder.states, len(decoder.states) - 1
    position = np.int64(get(states, lanes))
    _set_distributions(decoder, group, scratch, count)
    for first in range(0, count, lanes // LANES):  # a span for each way
        ways, items = min(lanes // LANES, count - first), first * ITEM
        for way in range(ways):
            _guess_edge(scratch, items + way * ITEM, load(states, way * LANES) & SLOTS - 1)
        _find_bins(scratch, items, ways, states)
        for way in range(ways):
            position = _advance(decoder, scratch, items + way * ITEM, way * LANES, position)
    for _ in range(_count_raw_bits(scratch, count, decoder.top)):
        for k in range(count):
            position = _read_raw_bits(decoder, scratch, k * ITEM, k * LANES & lanes - 1, position)
    put(states, lanes, position)


@finish_row.register
def _write_row(decoder: RowDecoder, ring: np.ndarray, at: int, row: int) -> None:
    for x in range(0, decoder.columns, SPAN):
        even, odd = ints(load(ring, at + (x >> 1))), ints(load(ring, at + ring.shape[2] + (x >> 1)))
        store_interleaved(
            decoder.samples, (row * decoder.columns + x) * decoder.size, decoder.size, even, odd
        )
