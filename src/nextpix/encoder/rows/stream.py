"""The walk's notes, and the coder that runs over them from the last to the first."""

from typing import NamedTuple

import numpy as np

from nextpix.format.predictors.rows.passes import COLUMN, ITEM, MEAN, SIZE, VALUE, RowFrame, code_pass
from nextpix.format.predictors.rows.symbols import (
    SLOT_BITS,
    SLOTS,
    TAIL_UNIT,
    calibration_of,
    distribution,
    end_of,
    is_escape,
    rounds_for,
    start_of,
)
from nextpix.runtime.buffers import aligned_empty
from nextpix.runtime.intrinsics import bit_length, count_bits
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.packing import store_packed
from nextpix.runtime.simd import (
    LANES,
    Vec,
    floats,
    get,
    ints,
    load,
    mask_bits,
    maximum,
    minimum,
    prefetch,
    put,
    reinterpret,
    store,
    where,
)

_BATCH, _FIELDS = 32 * LANES, 6  # so many notes and their fields stay in the first cache
_CENTRE, _SCALE, _LOW, _HIGH, _SYMBOL, _RAW = range(0, _FIELDS * LANES, LANES)
_START, _WIDTH = _LOW, _HIGH
_MOST_BYTES = 6  # of a pixel: a word for its symbol, and one for each round of raw bits


class Notes(NamedTuple):
    """The live spans, pass after pass."""

    cells: np.ndarray  # at first all spans; the live ones move up, with their size in the low byte
    means: np.ndarray
    ends: np.ndarray  # 0, and then where each pass ends
    groups: np.ndarray  # of each pass


@inline
def value_of(cell: Vec) -> Vec:
    return cell >> 8 & 0xFFFFFF


@code_pass.register
def _note_pass(notes: Notes, scratch: np.ndarray, count: int, number: int, group: int) -> None:
    first, end = number * notes.cells.shape[2], get(notes.ends, number)
    for item in range(0, count * ITEM, ITEM):
        cell = load(notes.cells, first + get(scratch, item + COLUMN))
        store(scratch, item + VALUE, value_of(cell))
        store(notes.cells, end, cell & -256 | load(scratch, item + SIZE))
        store(notes.means, end, reinterpret(load(scratch, item + MEAN)))
        end += LANES
    put(notes.ends, number + 1, end)
    put(notes.groups, number, group)


def write_stream(notes: Notes, frame: RowFrame, calibrations: np.ndarray, ways: int) -> list[memoryview]:
    stream = np.empty(_MOST_BYTES * int(notes.ends[-1]) + 2 * LANES, np.uint8)
    batch = aligned_empty((_BATCH + notes.cells.shape[2]) * _FIELDS, np.int32)
    states = np.full(ways * LANES, SLOTS, np.int32)
    size = _write(notes, frame.top, calibrations, batch, states, stream)
    return [
        stream[:size].data,
        states[: notes.cells.shape[2]].data.cast("B"),
    ]  # a narrow row leaves ways unused


@inline
def _set_distributions(
    notes: Notes, number: int, first: int, calibrations: np.ndarray, group: int, top: int, batch: np.ndarray
) -> None:
    """Of one pass. The batch starts with note `first`."""
    calibration = calibration_of(calibrations, group)
    for at in range(get(notes.ends, number), get(notes.ends, number + 1), LANES):
        cell, item = load(notes.cells, at), (at - first) * _FIELDS
        prefetch(notes.cells, at - 2 * _BATCH)  # the CPU does not foresee that the batches go backwards
        prefetch(notes.means, at - 2 * _BATCH)
        centre, scale, shift, middle, low, high = distribution(
            calibration, load(notes.means, at), cell & 255, top
        )
        store(batch, item + _CENTRE, reinterpret(centre))
        store(batch, item + _SCALE, reinterpret(TAIL_UNIT / scale))
        store(batch, item + _LOW, low)
        store(batch, item + _HIGH, high)
        symbol = minimum(maximum(value_of(cell) >> shift, low), high)
        store(batch, item + _SYMBOL, symbol)
        store(batch, item + _RAW, where(is_escape(symbol, middle), bit_length(top), shift))


@inline
def _find_intervals(batch: np.ndarray, count: int) -> None:
    for item in range(0, count * _FIELDS, LANES * _FIELDS):
        centre, per_scale = reinterpret(load(batch, item + _CENTRE)), reinterpret(load(batch, item + _SCALE))
        symbol, low, high = load(batch, item + _SYMBOL), load(batch, item + _LOW), load(batch, item + _HIGH)
        start = start_of(symbol, centre, per_scale, low, high)
        store(batch, item + _WIDTH, end_of(symbol, centre, per_scale, low, high) - start)
        store(batch, item + _START, start)


@inline
def _make_room(stream: np.ndarray, size: int, state: Vec, is_full: Vec) -> tuple[int, Vec]:
    store_packed(stream, size, is_full, state)
    return size + 2 * count_bits(mask_bits(is_full)), where(is_full, state >> 16, state)


@inline
def _push_raw_bits(
    cells: np.ndarray,
    first: int,
    count: int,
    batch: np.ndarray,
    item: int,
    states: np.ndarray,
    stream: np.ndarray,
    size: int,
) -> int:
    most = ints(0)
    for at in range(0, count, LANES):
        most = maximum(most, load(batch, item + at * _FIELDS + _RAW))
    for turn in range(rounds_for(most) - 1, -1, -1):
        for at in range(count - LANES, -1, -LANES):
            left = maximum(load(batch, item + at * _FIELDS + _RAW) - turn * SLOT_BITS, 0)
            length, state = minimum(left, SLOT_BITS), load(states, at & len(states) - 1)
            size, state = _make_room(stream, size, state, state >> 31 - length > 0)
            bits = value_of(load(cells, first + at)) >> left - length & (1 << length) - 1
            store(states, at & len(states) - 1, state << length | bits)
    return size


@inline
def _push_symbols(
    count: int, batch: np.ndarray, item: int, states: np.ndarray, stream: np.ndarray, size: int
) -> int:
    for at in range(count - LANES, -1, -LANES):
        width, state = load(batch, item + at * _FIELDS + _WIDTH), load(states, at & len(states) - 1)
        size, state = _make_room(stream, size, state, state >> 16 >= width)
        quotient = ints(floats(state) * (1.0 / floats(width)) - 0.03)  # right, or one too small
        rest = state - quotient * width
        state = (quotient << SLOT_BITS) + load(batch, item + at * _FIELDS + _START) + rest
        store(states, at & len(states) - 1, where(rest >= width, state + (SLOTS - width), state))
    return size


@kernel
def _write(
    notes: Notes,
    top: int,
    calibrations: np.ndarray,
    batch: np.ndarray,
    states: np.ndarray,
    stream: np.ndarray,
) -> int:
    ends, size, end = notes.ends, 0, len(notes.ends) - 1
    while end:
        begin = end - 1
        while begin and get(ends, end) - get(ends, begin) < _BATCH:
            begin -= 1
        first = get(ends, begin)
        for number in range(begin, end):
            _set_distributions(notes, number, first, calibrations, get(notes.groups, number), top, batch)
        _find_intervals(batch, get(ends, end) - first)
        for number in range(end - 1, begin - 1, -1):
            at, count = get(ends, number), get(ends, number + 1) - get(ends, number)
            size = _push_raw_bits(notes.cells, at, count, batch, (at - first) * _FIELDS, states, stream, size)
            size = _push_symbols(count, batch, (at - first) * _FIELDS, states, stream, size)
        end = begin
    return size
