"""Whole numbers coded with a mixture of Gaussians, from ready tables.

A table is picked by the mixture's shape, its scale and the fraction of its mean. It holds the starts of
64 symbols: 62 bins around the mean, and an escape on either side. Beyond the largest scale a bin spans
2^shift numbers, and the bits below it are stored raw. The tails are folded into 0 and `top`.

A batch is an int32 array of shape (FIELDS, PITCH): `place` fills it, and `code_batch` codes it.
"""

import numpy as np

from nextpix.format.entropy import coder as rans
from nextpix.format.entropy.coder import TOTAL, Coder
from nextpix.runtime import simd
from nextpix.runtime.buffers import aligned_copy, aligned_zeros
from nextpix.runtime.intrinsics import count_at_most, count_at_most_of_32, get_pair
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import LANES, Vec, floats, get, ints, load, maximum, minimum, put, store, where

SYMBOLS = 64
CENTRE = 31  # the symbol whose bin holds the mean
FRACTIONS = 8
LEVELS_PER_OCTAVE = 8
NORMAL_REACH = 6  # `normal_cdf` samples the range from -6 to 6 evenly
LARGEST_SHIFT = 22
_FARTHEST_MEAN = 24  # bins outside 0..top; any farther, and no ordinary symbol would be in range
_PREFETCH_ROWS = 16  # tuning only
_FIRST_USUAL = 16  # tuning only: the 32 symbols from here are nearly all that occur, and fill a cache line

CAPACITY = 1024  # rows; part of the format, since a predictor learns after each batch
PITCH = CAPACITY + 80  # room for a vector's overrun; not a power of two, which would crowd the cache
FIELDS = 9
TABLE, FIRST_BIN, SHIFT, LOWEST, HIGHEST, SYMBOL, SIZE, BIN, EDGES = (
    PITCH * field for field in range(FIELDS)
)


def ways_for(symbols: int) -> int:
    """More ways decode faster, and each costs six bytes."""
    return 1 if symbols < 1 << 12 else 2 if symbols < 1 << 16 else 4 if symbols < 1 << 17 else 8


def new_batch() -> np.ndarray:
    return aligned_zeros((FIELDS, PITCH), np.int32)


def build_starts(normal_cdf: np.ndarray, components: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """uint16 (shapes, scales, FRACTIONS, SYMBOLS), flat, with a spare item at the end.

    `components` is (shapes, Gaussians, 3): weight, offset and width, the last two in units of the scale.
    The last `LEVELS_PER_OCTAVE` scales are one octave.
    """
    shares = _mixture_cdf(normal_cdf, components, _standard_edges(scales))
    shares[..., 0] = 0
    return _centred_table(np.floor(np.minimum(shares, 1) * (TOTAL - SYMBOLS)) + np.arange(SYMBOLS))


def build_densities(normal_cdf: np.ndarray, components: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Like `build_starts`: the density at each symbol's lower edge, times the scale and TOTAL / 2."""
    edges = _standard_edges(scales)
    below, above = (_mixture_cdf(normal_cdf, components, edges + step) for step in (-1 / 16, 1 / 16))
    return _centred_table(np.minimum(np.floor((above - below) * (4 * TOTAL) + 0.5), TOTAL - 1))


def _standard_edges(scales: np.ndarray) -> np.ndarray:
    edges = np.arange(SYMBOLS) - CENTRE - np.arange(FRACTIONS)[:, None] / FRACTIONS
    return edges / scales.astype(np.float64)[:, None, None]


def _mixture_cdf(normal_cdf: np.ndarray, components: np.ndarray, points: np.ndarray) -> np.ndarray:
    # Only + - * /, one at a time: np.interp may fuse a multiplication and an addition on some CPUs.
    normal, last = normal_cdf.astype(np.float64), len(normal_cdf) - 1
    rises = np.diff(normal, append=normal[-1])
    shares = np.zeros((len(components), *points.shape))
    for share, gaussians in zip(shares, components.astype(np.float64), strict=True):
        for weight, offset, width in gaussians:
            at = np.clip(((points - offset) / width + NORMAL_REACH) * (last / (2 * NORMAL_REACH)), 0, last)
            below = at.astype(np.intp)
            share += weight * (normal[below] + rises[below] * (at - below))
    return shares


def flat_table(items: np.ndarray) -> np.ndarray:
    return aligned_copy(np.append(items, 0).astype(np.uint16))


def _centred_table(items: np.ndarray) -> np.ndarray:
    return flat_table(np.append(np.zeros(_FIRST_USUAL), items))[_FIRST_USUAL:]


@inline
def place(
    batch: np.ndarray, at: int, mean: Vec, level: Vec, shape: Vec, levels: int, top: int, skip: Vec
) -> Vec:
    """Set sixteen distributions. `level` counts scales from 0, and may pass the `levels` that have tables.

    Rows under the mask `skip` cost nothing, and get an arbitrary value. Returns the tables' own levels.
    """
    shift = minimum(maximum(level - levels + LEVELS_PER_OCTAVE, 0) >> 3, LARGEST_SHIFT)
    level = simd.clamp(level - shift * LEVELS_PER_OCTAVE, 0, levels - 1)
    top_bin = ints(top) >> shift
    bins = (mean + 0.5) * simd.reinterpret((127 - shift) << 23)  # times 2^-shift
    bins = simd.clamp(bins, -_FARTHEST_MEAN, floats(top_bin + _FARTHEST_MEAN))
    # Truncation rounds down only above zero.
    eighths = ints(bins * FRACTIONS + (FRACTIONS * _FARTHEST_MEAN + 0.5)) - FRACTIONS * _FARTHEST_MEAN
    first_bin = (eighths >> 3) - CENTRE
    store(batch, TABLE + at, ((shape * levels + level) * FRACTIONS + (eighths & 7)) * SYMBOLS)
    store(batch, FIRST_BIN + at, first_bin)
    store(batch, SHIFT + at, where(skip, 0, shift))
    store(batch, LOWEST + at, where(skip, CENTRE, maximum(0 - first_bin, 0)))
    store(batch, HIGHEST + at, where(skip, CENTRE, minimum(top_bin - first_bin, SYMBOLS - 1)))
    return level


@inline
def look_up_edges(table: np.ndarray, batch: np.ndarray, count: int) -> None:
    """Fetch a table's items for `edges`. The loop does nothing else, so that its cache misses overlap."""
    for row in range(count):
        put(batch, EDGES + row, get_pair(table, get(batch, TABLE + row) + get(batch, SYMBOL + row)))


@inline
def edges(batch: np.ndarray, at: int, last: int) -> tuple[Vec, Vec]:
    """The items below and above sixteen symbols. They are 0 and `last` at the ends of the range."""
    symbol, both = load(batch, SYMBOL + at), load(batch, EDGES + at)
    below = where(symbol == load(batch, LOWEST + at), 0, both & 0xFFFF)
    return below, where(symbol == load(batch, HIGHEST + at), last, both >> 16 & 0xFFFF)


@inline
def _encode_symbols(
    coder: Coder, starts: np.ndarray, batch: np.ndarray, values: np.ndarray, count: int
) -> None:
    for at in range(0, count, LANES):
        symbol = (load(values, at) >> load(batch, SHIFT + at)) - load(batch, FIRST_BIN + at)
        store(
            batch, SYMBOL + at, maximum(minimum(symbol, load(batch, HIGHEST + at)), load(batch, LOWEST + at))
        )
    look_up_edges(starts, batch, count)
    position = get(coder.registers, rans.POSITION)
    for at in range(0, count, LANES):
        start, end = edges(batch, at, TOTAL)
        store(batch, SIZE + at, end - start)
        store(coder.words, position + at, rans.pack_interval(start, end - start))
    put(coder.registers, rans.POSITION, position + count)


@inline
def _find_symbol(starts: np.ndarray, batch: np.ndarray, row: int, state: int) -> tuple[int, int]:
    """(start, size), once the symbols out of range have joined the nearest one within."""
    table, lowest, highest = get(batch, TABLE + row), get(batch, LOWEST + row), get(batch, HIGHEST + row)
    passed = _FIRST_USUAL + count_at_most_of_32(starts, table + _FIRST_USUAL, state)
    if passed % 32 == _FIRST_USUAL:  # none of them, or all
        passed = count_at_most(starts, table, state)
    symbol = max(min(passed - 1, highest), lowest)
    start, end = int64(get(starts, table + symbol)), int64(get(starts, table + symbol + 1))
    start = 0 if symbol == lowest else start
    end = TOTAL if symbol == highest else end
    put(batch, SYMBOL + row, symbol)
    put(batch, SIZE + row, end - start)
    return start, end - start


@inline
def _decode_symbols(coder: Coder, starts: np.ndarray, batch: np.ndarray, count: int) -> None:
    registers = coder.registers
    position, turn = get(registers, rans.POSITION), get(registers, rans.TURN)
    last_way = get(registers, rans.LAST_WAY)
    for row in range(count):
        simd.prefetch(starts, get(batch, TABLE + row + _PREFETCH_ROWS) + CENTRE)
        way = rans.STATE + (turn + row & last_way)
        state = get(registers, way)
        start, size = _find_symbol(starts, batch, row, state)
        position, state = rans.advance(coder.words, position, state, start, size)
        put(registers, way, state)
    put(registers, rans.POSITION, position)
    put(registers, rans.TURN, turn + count)


@inline
def _code_escapes(coder: Coder, batch: np.ndarray, values: np.ndarray, at: int, escapes: int) -> None:
    """Move the bins of the rows from `at` whose bit is set in `escapes` out to where their values lie."""
    for lane in range(LANES):
        if escapes >> lane & 1:
            row = at + lane
            outwards = 1 if get(batch, SYMBOL + row) else -1
            edge = get(batch, BIN + row)
            distance = ((get(values, row) >> get(batch, SHIFT + row)) - edge) * outwards
            put(batch, BIN + row, edge + rans.code_gamma(coder, distance) * outwards)


@inline
def _code_low_bits(coder: Coder, batch: np.ndarray, values: np.ndarray, at: int, count: int) -> None:
    position = get(coder.registers, rans.RAW_POSITION)
    for row in range(at, at + count):
        shift, value = int64(get(batch, SHIFT + row)), get(values, row)
        put(values, row, rans.raw_field(coder.decoding, coder.raw, position, shift, value))
        position += shift
    put(coder.registers, rans.RAW_POSITION, position)


@inline
def _code_remainders(coder: Coder, batch: np.ndarray, values: np.ndarray, count: int, top: int) -> None:
    """What the symbols leave open. Most groups of sixteen rows have no escape, and many no low bits."""
    for at in range(0, count, LANES):
        symbol, shift = load(batch, SYMBOL + at), load(batch, SHIFT + at)
        store(batch, BIN + at, load(batch, FIRST_BIN + at) + symbol)
        real = simd.lane_numbers() < count - at
        escapes = simd.mask_bits(((symbol == 0) | (symbol == SYMBOLS - 1)) & real)
        if escapes:
            _code_escapes(coder, batch, values, at, escapes)
        if simd.mask_bits((shift > 0) & real):
            _code_low_bits(coder, batch, values, at, min(count - at, LANES))
        value = load(batch, BIN + at) << shift | load(values, at) & ((1 << shift) - 1)
        store(values, at, simd.clamp(value, 0, top))


@inline
def code_batch(
    coder: Coder, starts: np.ndarray, batch: np.ndarray, values: np.ndarray, count: int, top: int
) -> None:
    """Code the int32 `values` of `count` rows. A stream of several ways must hold no other symbols.

    A row takes one symbol and at most 64 raw bits. `values` and the encoder need `LANES` spare places.
    """
    if coder.decoding:
        _decode_symbols(coder, starts, batch, count)
    else:
        _encode_symbols(coder, starts, batch, values, count)
    _code_remainders(coder, batch, values, count, top)
