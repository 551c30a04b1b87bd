"""The entropy coder: rANS with 16-bit probabilities, beside a stream of raw bits.

A walk is written once, for both directions. Each `code_*` step takes the value, which the decoder
ignores, and returns it. The encoder only notes intervals, and `finish` codes them last to first.

Damaged bytes decode to wrong values, which the chunk's checksum catches, and never to a wild read.
"""

from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from nextpix.format.fields import Reader, damaged, varint
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get, put

PRECISION = 16
TOTAL = 1 << PRECISION
LOWEST_STATE = 1 << 31  # states stay below 2^63, so that int64 holds them

# Places in `Coder.registers`.
POSITION, RAW_POSITION, TURN, LAST_WAY, STATE = 0, 1, 2, 3, 4  # the other ways' states follow STATE

# For `model.bits`: where this is set, `finish` notes each stream's ideal length in it.
ideal_bits: ContextVar[dict[bytes, float] | None] = ContextVar("ideal_bits", default=None)


class Coder(NamedTuple):
    decoding: bool
    registers: np.ndarray  # int64
    words: np.ndarray  # uint32. Encoder: start << 16 | (size - 1). Decoder: the stream, from index 1.
    raw: np.ndarray  # uint32, filled from the lowest bit


def new_encoder(most_symbols: int, most_raw_bits: int = 0) -> Coder:
    """The bounds are not checked later. Generous ones are free, since untouched pages take no memory."""
    raw = np.zeros(most_raw_bits // 32 + 2, np.uint32)
    return Coder(False, np.zeros(STATE + 1, np.int64), np.empty(most_symbols + 1, np.uint32), raw)


def with_room(coder: Coder, symbols: int) -> Coder:
    """The same encoder, with room for `symbols` in all."""
    larger, used = np.empty(symbols, np.uint32), coder.registers[POSITION]
    larger[:used] = coder.words[:used]
    return coder._replace(words=larger)


def finish(coder: Coder, ways: int = 1) -> bytes:
    """The stream. Symbols are dealt in turn to `ways` states, a power of two, which decode side by side."""
    intervals = coder.words[: coder.registers[POSITION]]
    words = np.empty(len(intervals) // 2 + ways + 2, np.uint32)
    # A lone state starts at zero, which saves four bytes. Several cannot: one would take another's words.
    states = np.full(ways, LOWEST_STATE if ways > 1 else 0, np.int64)
    count = _code_backwards(intervals, words, states)
    state = int(states[0])
    raw_bits = int(coder.registers[RAW_POSITION])
    raw = coder.raw.view(np.uint8)[: (raw_bits + 7) // 8]
    # At least five bytes behind words, so that the stream's length tells where the state begins.
    state_bytes = max((state.bit_length() + 7) // 8, 5 if count else 0)
    rans: list = [states[1:].data, words[:count].data, state.to_bytes(state_bytes, "little")]
    stream = b"".join([varint(len(raw)), raw.data, *rans])
    if (ledger := ideal_bits.get()) is not None:
        # Without the first byte, which a predictor that has no raw bits may drop.
        ledger[stream[1:]] = raw_bits - float(np.log2(((intervals & 0xFFFF) + 1) / TOTAL).sum())
    return stream


def new_decoder(stream: bytes | memoryview, ways: int = 1) -> Coder:
    reader = Reader(stream)
    raw = reader.section()
    others = np.frombuffer(reader.take(8 * (ways - 1)), np.uint64).tolist()
    rest = reader.rest()
    count = max(len(rest) - 5, 0) // 4
    state = int.from_bytes(rest[4 * count :], "little")
    if max([state, *others]) >> 63:
        raise damaged("its entropy coder starts in an impossible state")
    registers = np.array([count, 0, 0, ways - 1, state, *others], np.int64)
    return Coder(True, registers, _padded_words(rest[: 4 * count], 1), _padded_words(raw, 0))


def _padded_words(data: memoryview, before: int) -> np.ndarray:
    words = np.zeros(before + len(data) // 4 + 3, np.uint32)
    words[before:].view(np.uint8)[: len(data)] = np.frombuffer(data, np.uint8)
    return words


@kernel
def _code_backwards(intervals: np.ndarray, words: np.ndarray, states: np.ndarray) -> int:
    count = 0
    for index in range(len(intervals) - 1, -1, -1):
        way = index & (len(states) - 1)
        state = get(states, way)
        interval = int64(get(intervals, index))
        size = (interval & 0xFFFF) + 1
        spills = int64(state >> (63 - PRECISION) >= size)
        put(words, count, state)
        count += spills
        state >>= 32 * spills
        quotient = int64(np.uint64(state) // np.uint64(size))
        put(states, way, state + quotient * (TOTAL - size) + (interval >> 16))
    return count


@inline
def pack_interval(start: int, size: int) -> int:
    return start << 16 | (size - 1)


@inline
def advance(words: np.ndarray, position: int, state: int, start: int, size: int) -> tuple[int, int]:
    """The decoder's step on plain numbers, for loops that keep them in registers: (position, state)."""
    state = size * (state >> PRECISION) + (state & (TOTAL - 1)) - start
    refills = int64((state < LOWEST_STATE) & (position > 0))
    return position - refills, state << 32 * refills | int64(get(words, position)) & -refills


@inline
def peek(coder: Coder) -> int:
    """In the decoder, a point inside the next symbol's interval."""
    return get(coder.registers, STATE) & (TOTAL - 1)


@inline
def code_interval(coder: Coder, start: int, size: int) -> None:
    """A symbol that owns `size` of the `TOTAL` points, from `start`. The decoder finds it with `peek`.

    For streams of one way.
    """
    registers = coder.registers
    position = get(registers, POSITION)
    if coder.decoding:
        position, state = advance(coder.words, position, get(registers, STATE), start, size)
        put(registers, STATE, state)
    else:
        put(coder.words, position, pack_interval(start, size))
        position += 1
    put(registers, POSITION, position)


@inline
def code_bit(coder: Coder, chance_of_one: int, bit: int) -> int:
    """`chance_of_one` is out of `TOTAL`, from 1 to `TOTAL - 1`."""
    zeros = TOTAL - chance_of_one
    one = peek(coder) >= zeros if coder.decoding else bit != 0
    code_interval(coder, zeros if one else 0, chance_of_one if one else zeros)
    return int64(one)


@inline
def raw_field(decoding: bool, raw: np.ndarray, position: int, count: int, value: int) -> int:
    """Read or write `count` bits, at most 31, at bit `position`."""
    word, offset, mask = min(position >> 5, len(raw) - 2), position & 31, (1 << count) - 1
    if decoding:
        return (int64(get(raw, word)) | int64(get(raw, word + 1)) << 32) >> offset & mask
    shifted = (value & mask) << offset
    put(raw, word, get(raw, word) | shifted)
    put(raw, word + 1, shifted >> 32)
    return value & mask


@inline
def code_raw(coder: Coder, count: int, value: int) -> int:
    """The low `count` bits of `value`, at most 31, as they are."""
    position = get(coder.registers, RAW_POSITION)
    put(coder.registers, RAW_POSITION, position + count)
    return raw_field(coder.decoding, coder.raw, position, count, value)


@inline
def code_long_raw(coder: Coder, count: int, value: int) -> int:
    """As `code_raw`, for up to 62 bits."""
    low = code_raw(coder, min(count, 31), value)
    if count > 31:
        low |= code_raw(coder, count - 31, value >> 31) << 31
    return low


@inline
def code_gamma(coder: Coder, value: int) -> int:
    """A number from 0 to 2^30 in raw bits: 2 * floor(log2(value + 1)) + 1 of them."""
    length = 0
    while length < 30 and code_raw(coder, 1, int64((value + 1) >> (length + 1) != 0)):
        length += 1
    return (1 << length | code_raw(coder, length, value + 1)) - 1
