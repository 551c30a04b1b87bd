"""A batch of latents: from the network's outputs to tables, through the entropy coder, and to values.

Quantisation is trellis-coded. An index k stands for 2k steps in an even state of the trellis, and for one
step less, towards zero, in an odd state. The parity of k picks the next state.
"""

from typing import NamedTuple

import numpy as np

from nextpix.entropy import coder as rans
from nextpix.entropy.coder import TOTAL, Coder
from nextpix.machine.jit import inline
from nextpix.machine.simd import count_at_most, get, put
from nextpix.models.graphs.transform import LARGEST_INPUT
from nextpix.models.roles.autoencoder import LEVELS, LEVELS_PER_OCTAVE, OUTPUTS, POINTS, SYMBOLS

CAPACITY = 1024
CENTRE = 31  # the symbol of index 0
ESCAPE = SYMBOLS - 1
LARGEST_SHIFT = 22
WOKEN = -(1 << 31)  # in place of a scale's bits


class Tables(NamedTuple):
    shapes: int
    starts: np.ndarray  # uint16 (tables, 2, SYMBOLS), flat, with a zero after the last
    points: np.ndarray
    transitions: np.ndarray
    output_scale: np.ndarray
    output_bias: np.ndarray


class Batch(NamedTuple):
    """Each is an array with an item for each row of the network."""

    places: np.ndarray
    scale_bits: np.ndarray
    means: np.ndarray
    tables: np.ndarray  # twice the table's number; once the row is coded, plus its state's parity
    shifts: np.ndarray
    indices: np.ndarray


def new_batch() -> Batch:
    return Batch(*(np.zeros(CAPACITY, "f4" if name == "means" else "i4") for name in Batch._fields))


@inline
def _clamped(value: float, lowest: float, highest: float) -> float:
    value = value if value > np.float32(lowest) else np.float32(lowest)
    return value if value < np.float32(highest) else np.float32(highest)


@inline
def pick_tables(tables: Tables, batch: Batch, sums: np.ndarray, count: int) -> None:
    scales, biases = tables.output_scale, tables.output_bias
    (a, b, c), (d, e, f) = (scales[0], scales[1], scales[2]), (biases[0], biases[1], biases[2])
    last_level = LEVELS - 1 + LARGEST_SHIFT * LEVELS_PER_OCTAVE
    for row in range(count):
        bits = get(batch.scale_bits, row)
        own_level = np.float32(bits) * np.float32(LEVELS_PER_OCTAVE / (1 << 23))
        level = np.int32(_clamped(np.float32(get(sums, OUTPUTS * row)) * a + d + own_level, 0, last_level))
        shape = np.int32(_clamped(np.float32(get(sums, OUTPUTS * row + 1)) * b + e, 0, tables.shapes - 1))
        gain = np.float32(get(sums, OUTPUTS * row + 2)) * c + f
        shift = max(level - (LEVELS - LEVELS_PER_OCTAVE), 0) >> 2
        table = (level - shift * LEVELS_PER_OCTAVE) * tables.shapes + shape
        put(batch.tables, row, 2 * (LEVELS * tables.shapes if bits == WOKEN else table))
        put(batch.shifts, row, shift)
        put(batch.means, row, get(batch.means, row) * gain)


@inline
def bin_of(index: int, shift: int) -> int:
    return (index + (1 << shift >> 1)) >> shift


@inline
def symbol_of(number: int) -> int:
    return number + CENTRE if abs(number) <= CENTRE else ESCAPE


@inline
def _code_rest(coder: Coder, symbol: int, shift: int, index: int) -> int:
    """The index, from what its symbol leaves open."""
    number = symbol - CENTRE
    if symbol == ESCAPE:
        number = bin_of(index, shift)
        beyond = rans.code_gamma(coder, 2 * (abs(number) - CENTRE - 1) + (number < 0))
        number = ((beyond >> 1) + CENTRE + 1) * (1 - 2 * (beyond & 1))
    half = 1 << shift >> 1
    index = (number << shift) + rans.code_raw(coder, shift, index + half) - half
    return min(max(index, -LARGEST_INPUT), LARGEST_INPUT)


@inline
def code_indices(coder: Coder, tables: Tables, batch: Batch, count: int, state: int) -> int:
    """Returns the trellis's state afterwards."""
    position, rans_state = get(coder.registers, rans.POSITION), get(coder.registers, rans.STATE)
    for row in range(count):
        table, shift = get(batch.tables, row) + (state & 1), np.int64(get(batch.shifts, row))
        if coder.decoding:
            symbol = count_at_most(tables.starts, table * SYMBOLS, rans_state) - 1
        else:
            symbol = symbol_of(bin_of(get(batch.indices, row), shift))
        start = np.int64(get(tables.starts, table * SYMBOLS + symbol))
        size = (np.int64(get(tables.starts, table * SYMBOLS + symbol + 1)) - start) & (TOTAL - 1)
        if coder.decoding:
            position, rans_state = rans.advance(coder.words, position, rans_state, start, size)
        else:
            put(coder.words, position, rans.pack_interval(start, size))
            position += 1
        index = symbol - CENTRE
        if shift or symbol == ESCAPE:
            index = _code_rest(coder, symbol, shift, np.int64(get(batch.indices, row)))
        put(batch.tables, row, table)
        put(batch.indices, row, index)
        state = np.int64(get(tables.transitions, 2 * state + (index & 1)))
    put(coder.registers, rans.POSITION, position)
    put(coder.registers, rans.STATE, rans_state)
    return state


@inline
def point_of(tables: Tables, table: int, size: int) -> float:
    """How many steps an index of this magnitude stands for."""
    steps = np.float32(max(2 * size - (table & 1), 0))
    return steps + get(tables.points, table * POINTS + min(size, POINTS - 1))


@inline
def store_values(tables: Tables, batch: Batch, count: int, step: float, latents: np.ndarray) -> None:
    for row in range(count):
        index = np.int64(get(batch.indices, row))
        distance = point_of(tables, get(batch.tables, row), abs(index)) * step
        value = get(batch.means, row) + np.copysign(distance, np.float32(index))
        put(latents, get(batch.places, row), _clamped(value, -LARGEST_INPUT, LARGEST_INPUT))
