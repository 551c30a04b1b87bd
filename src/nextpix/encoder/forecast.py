"""What Zstandard would make of a chunk, in a fiftieth of its time: the bytes' entropy, and the far repeats.

A plain sample would catch a piece without its copy. So the content chooses where to look for repeats: at two
neighbouring words with a certain hash. A few pieces that recur very often may lack that hash, but a plain
sample does catch those.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nextpix.encoder.sampling import scattered
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import bit_length, trailing_zeros
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import LANES, get, ints, load, mask_bits, put

_PIECE_BITS = 28  # Zstandard spends some 20 bits on a match, so a cheaper piece gains it little
_SHORTEST_PIECE, _LONGEST_PIECE = 7, 256  # bytes, as its shortest match; and words
_BINS, _BLOCK_BITS = 256, 17  # Zstandard has a table of bytes for each block
_FEWEST_PLACES, _BYTES_PER_SAMPLED = 1024, 256
_WORDS_PER_PIECE, _FEWEST_PIECES, _SLOTS = 768, 24, 1 << 12
_PLAIN_SAMPLE, _FREQUENT_WEIGHT = 512, 4
_FIRST, _SECOND = 0x2C9277B5, 0x5F356495


class Forecast(NamedTuple):
    literals: float  # bytes, if it found no repeats but runs of one sample
    repeats: float  # the share of pieces that came before; NaN when in doubt


def forecast(samples: np.ndarray, size: int) -> Forecast:
    """A piece is as long as costs a few bytes, if the whole costs `size`."""
    words = read_only(samples).view(("u1", "u2", "i4")[min(samples.itemsize // 2, 2)])
    step = samples.itemsize // words.itemsize
    places = scattered(len(words) - step, max(_FEWEST_PLACES, len(words) // _BYTES_PER_SAMPLED))
    return Forecast(*_forecast(words, step, places, size, np.zeros(_BINS + _SLOTS, np.int32)))


@kernel
def _forecast(
    words: np.ndarray, step: int, places: np.ndarray, size: int, table: np.ndarray
) -> tuple[float, float]:
    literals = _literal_bits(words, step, places, table) / 8 * len(words) / len(places)
    return literals, _repeated_share(words, places, 8 * size / len(words), table)


@inline
def _literal_bits(words: np.ndarray, step: int, places: np.ndarray, counts: np.ndarray) -> float:
    """The bytes of each word that ends a run, and half of what it takes to say which those are."""
    bits, block, changes, bursts = 0.0, 0, 0, 0
    for at in places:
        if at * words.itemsize >> _BLOCK_BITS != block:
            bits, block = bits + _take_entropy(counts), at * words.itemsize >> _BLOCK_BITS
        word = np.int64(get(words, at + step))
        is_change = word != get(words, at)
        changes += is_change
        bursts += is_change and get(words, at) != get(words, max(at - step, 0))
        for shift in range(0, 8 * words.itemsize, 8):
            put(counts, word >> shift & 255, get(counts, word >> shift & 255) + is_change)
    bits += _take_entropy(counts)
    # Changes come in bursts, so each is told given whether the word before was one.
    counts[0], counts[1] = bursts, changes - bursts
    bits += _take_entropy(counts) / 2
    counts[0], counts[1] = changes - bursts, max(len(places) - 2 * changes + bursts, 0)
    return bits + _take_entropy(counts) / 2


@inline
def _take_entropy(counts: np.ndarray) -> float:
    """Of all that was counted. The counts go back to zero."""
    bits, total = 0.0, 0
    for byte in range(_BINS):
        count = get(counts, byte)
        bits, total = bits - (count * math.log2(count) if count > 1 else 0), total + count
        put(counts, byte, 0)
    return bits + total * math.log2(max(total, 1))


@inline
def _cost(words: np.ndarray, at: int) -> int:
    """Of the step to the next word. Only the proportions count."""
    return 2 * bit_length(abs(np.int64(get(words, at + 1)) - np.int64(get(words, at)))) + 1


@inline
def _choose_hash(words: np.ndarray, places: np.ndarray, table: np.ndarray) -> tuple[int, int, float]:
    """The bits of a hash that is about as rare as wanted, their values, and the mean cost of a word."""
    cost = 0
    for at in places:
        here, after = np.int64(get(words, at)), np.int64(get(words, at + 1))
        hashed = here * _FIRST + after * _SECOND
        at_bin = hashed >> 24 & _BINS - 1
        put(table, at_bin, get(table, at_bin) + (here != after))
        put(table, _BINS + at_bin, hashed if here != after else get(table, _BINS + at_bin))
        cost += _cost(words, at)
    share = max(1 / _WORDS_PER_PIECE, 8 * _FEWEST_PIECES / len(words))
    best, least, empty, wanted = 0, np.inf, 0, share * len(places)
    for own in range(_BINS):
        distance = get(table, own) / wanted + wanted / (get(table, own) + 1e-9)
        best, least = (own, distance) if distance < least else (best, least)
        empty += get(table, own) == 0
    # In noise every bin is commoner than wanted, so one more bit counts, as a member of the bin has it.
    mask = -1 << 24 - (empty < _BINS // 16 and 2 * _BINS * share <= 1)
    return mask, get(table, _BINS + best) & mask, cost / len(places)


@inline
def _came_before(words: np.ndarray, start: int, cost: float, table: np.ndarray) -> bool:
    """Whether the piece of this cost is in the table, which it then enters."""
    digest: Any = np.int64(get(words, start))
    end = min(start + _LONGEST_PIECE, len(words) - 1)
    cost -= _cost(words, start)  # stands in for the first word's
    for at in range(start, end):
        digest = (digest ^ digest >> 29) * 0x3C79AC492BA7B653 + get(words, at + 1)
        cost -= _cost(words, at)
        if cost <= 0 and (at + 2 - start) * words.itemsize >= _SHORTEST_PIECE:
            break
    digest *= 0x1C69B3F74AC4AE35
    slot, check = _BINS + (digest >> 50 & _SLOTS - 1), digest >> 18 & 0x3FFFFFFF | 1
    is_known = get(table, slot) == check
    put(table, slot, check)
    return is_known


@inline
def _clear_slots(table: np.ndarray) -> None:
    for slot in range(_BINS, len(table)):
        put(table, slot, 0)


@inline
def _repeated_share(words: np.ndarray, places: np.ndarray, bits_per_word: float, table: np.ndarray) -> float:
    mask, chosen, mean_cost = _choose_hash(words, places, table)
    piece_cost, pieces, repeats = (_PIECE_BITS / bits_per_word - 0.5) * mean_cost, 0, 0
    _clear_slots(table)
    for at in range(0, len(words) - LANES, LANES):
        here, after = load(words, at), load(words, at + 1)
        found = mask_bits(here * _FIRST + after * _SECOND & mask == ints(chosen))
        found = found and found & mask_bits(here != after)
        while found:
            repeats += _came_before(words, at + trailing_zeros(found), piece_cost, table)
            pieces += 1
            found &= found - 1
        if pieces > len(words) // 16:
            return np.nan
    frequent = 0
    _clear_slots(table)
    for at in places[:: len(places) // _PLAIN_SAMPLE]:
        if get(words, at) != get(words, at + 1):
            frequent += _came_before(words, at, piece_cost, table)
    return (
        repeats / pieces + _FREQUENT_WEIGHT * frequent / _PLAIN_SAMPLE if pieces >= _FEWEST_PIECES else np.nan
    )
