"""A batch of latents: from the network's outputs to tables, through the entropy coder, and to values.

Quantisation is trellis-coded. An index k stands for 2k steps in an even state of the trellis, and for one
step less, towards zero, in an odd state. The parity of k picks the next state.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import coder as rans
from nextpix.format.entropy.coder import TOTAL, Coder
from nextpix.format.models.graphs.transform import LARGEST_INPUT
from nextpix.format.models.roles.autoencoder import LEVELS_PER_OCTAVE, OUTPUTS, POINTS, SCALE_LEVELS, SYMBOLS
from nextpix.runtime.intrinsics import count_at_most, load_triples
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import (
    LANES,
    clamp,
    clamp_number,
    floats,
    get,
    ints,
    load,
    maximum,
    put,
    store,
    where,
)

CAPACITY = 1024  # tuning only
CENTRE = 31  # the symbol of index 0
ESCAPE = SYMBOLS - 1
LARGEST_SHIFT = 22
_LARGEST_LATENT = np.float32(LARGEST_INPUT)  # only damage goes beyond it, or to NaN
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
def pick_tables(tables: Tables, batch: Batch, sums: np.ndarray, count: int) -> None:
    scales, biases = tables.output_scale, tables.output_bias
    last_level = SCALE_LEVELS - 1 + LARGEST_SHIFT * LEVELS_PER_OCTAVE
    for row in range(0, count, LANES):
        bits, (first, second, third) = load(batch.scale_bits, row), load_triples(sums, OUTPUTS * row)
        own_level = floats(bits) * (LEVELS_PER_OCTAVE / (1 << 23))
        level = ints(clamp(first * scales[0] + biases[0] + own_level, 0, last_level))
        shape = ints(clamp(second * scales[1] + biases[1], 0, tables.shapes - 1))
        shift = maximum(level - (SCALE_LEVELS - LEVELS_PER_OCTAVE), 0) >> 2
        table = (level - shift * LEVELS_PER_OCTAVE) * tables.shapes + shape
        store(batch.tables, row, 2 * where(bits == WOKEN, SCALE_LEVELS * tables.shapes, table))
        store(batch.shifts, row, shift)
        store(batch.means, row, load(batch.means, row) * (third * scales[2] + biases[2]))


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
def code_indices(
    coder: Coder, tables: Tables, batch: Batch, count: int, states: np.ndarray, turn: int
) -> None:
    """Rows are dealt in turn to the ways, from way `turn`. Each way has its own state in the trellis."""
    registers = coder.registers
    position = get(registers, rans.POSITION)
    for row in range(count):
        way = (turn + row) & (len(states) - 1)
        state = get(states, way)
        table, shift = get(batch.tables, row) + (state & 1), np.int64(get(batch.shifts, row))
        if coder.decoding:
            symbol = count_at_most(tables.starts, table * SYMBOLS, get(registers, rans.STATE + way)) - 1
        else:
            symbol = symbol_of(bin_of(get(batch.indices, row), shift))
        start = np.int64(get(tables.starts, table * SYMBOLS + symbol))
        size = (np.int64(get(tables.starts, table * SYMBOLS + symbol + 1)) - start) & (TOTAL - 1)
        if coder.decoding:
            position, advanced = rans.advance(
                coder.words, position, get(registers, rans.STATE + way), start, size
            )
            put(registers, rans.STATE + way, advanced)
        else:
            put(coder.words, position, rans.pack_interval(start, size))
            position += 1
        index = symbol - CENTRE
        if shift or symbol == ESCAPE:
            index = _code_rest(coder, symbol, shift, np.int64(get(batch.indices, row)))
        put(batch.tables, row, table)
        put(batch.indices, row, index)
        put(states, way, get(tables.transitions, 2 * state + (index & 1)))
    put(registers, rans.POSITION, position)


@inline
def point_of(tables: Tables, table: int, size: int) -> np.float32:
    """How many steps an index of this magnitude stands for."""
    steps = np.float32(max(2 * size - (table & 1), 0))
    return steps + get(tables.points, table * POINTS + min(size, POINTS - 1))


@inline
def store_values(tables: Tables, batch: Batch, count: int, step: float, latents: np.ndarray) -> None:
    for row in range(count):
        index = np.int64(get(batch.indices, row))
        distance = point_of(tables, get(batch.tables, row), abs(index)) * step
        value = get(batch.means, row) + np.copysign(distance, np.float32(index))
        put(latents, get(batch.places, row), clamp_number(value, -_LARGEST_LATENT, _LARGEST_LATENT))
