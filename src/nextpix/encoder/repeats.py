"""How much of a chunk is a copy of something far away, which Zstandard sees and a predictor does not.

A plain sample would catch a piece without its copy. So the content chooses the places to look at: those
where two neighbouring words have a certain hash.
"""

import numpy as np

from nextpix.encoder.sampling import scattered
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import bit_length, trailing_zeros
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import LANES, get, ints, load, mask_bits, put

_PIECE_BITS = 32  # Zstandard spends some 20 bits on a match, so a cheaper piece gains it little
_LONGEST_PIECE = 256  # words
_BINS, _SAMPLE = 256, 2048
_WORDS_PER_PIECE, _FEWEST_PIECES, _SLOTS = 512, 24, 1 << 14
_FIRST, _SECOND = 0x2C9277B5, 0x5F356495


def repeated_share(samples: np.ndarray, size: int) -> float:
    """Of the pieces that cost a predictor a few bytes, if all cost it `size`. NaN when in doubt."""
    words = read_only(samples.reshape(-1).view(("u1", "u2", "i4")[min(samples.itemsize // 2, 2)]))
    places = scattered(len(words) - 1, _SAMPLE)
    return _repeated_share(words, places, 8 * size / len(words), np.zeros(_BINS + _SLOTS, np.int32))


@inline
def _cost(words: np.ndarray, at: int) -> int:
    """Of the step to the next word. Only the proportions count."""
    return 2 * bit_length(abs(np.int64(get(words, at + 1)) - np.int64(get(words, at)))) + 1


@inline
def _choose_bin(words: np.ndarray, places: np.ndarray, counts: np.ndarray) -> tuple[int, float]:
    """The hash that is about as rare as wanted, and the mean cost of a word."""
    cost = 0
    for at in places:
        here, after = np.int64(get(words, at)), np.int64(get(words, at + 1))
        own = here * _FIRST + after * _SECOND >> 24 & _BINS - 1
        put(counts, own, get(counts, own) + (here != after))
        cost += _cost(words, at)
    wanted = len(places) * max(1 / _WORDS_PER_PIECE, 8 * _FEWEST_PIECES / len(words))
    best, least = 0, np.inf
    for own in range(_BINS):
        distance = get(counts, own) / wanted + wanted / (get(counts, own) + 1e-9)
        best, least = (own, distance) if distance < least else (best, least)
    return best, cost / len(places)


@inline
def _hash_piece(words: np.ndarray, start: int, cost: float) -> int:
    digest, end = np.int64(get(words, start)), min(start + _LONGEST_PIECE, len(words) - 1)
    cost -= _cost(words, start)  # stands in for the first word's
    for at in range(start, end):
        digest = (digest ^ digest >> 29) * 0x3C79AC492BA7B653 + np.int64(get(words, at + 1))
        cost -= _cost(words, at)
        if cost <= 0:
            break
    return digest * 0x1C69B3F74AC4AE35


@kernel
def _repeated_share(words: np.ndarray, places: np.ndarray, bits_per_word: float, table: np.ndarray) -> float:
    chosen, mean_cost = _choose_bin(words, places, table)
    piece_cost, pieces, repeats = _PIECE_BITS / bits_per_word * mean_cost, 0, 0
    for at in range(0, len(words) - LANES, LANES):
        here, after = load(words, at), load(words, at + 1)
        found = mask_bits(here * _FIRST + after * _SECOND >> 24 & _BINS - 1 == ints(chosen))
        found = found and found & mask_bits(here != after)
        while found:
            digest = _hash_piece(words, at + trailing_zeros(found), piece_cost)
            slot, check = _BINS + (digest >> 50 & _SLOTS - 1), digest >> 18 & 0x3FFFFFFF | 1
            pieces, repeats = pieces + 1, repeats + (get(table, slot) == check)
            put(table, slot, check)
            found &= found - 1
        if pieces > len(words) // 16:
            return np.nan
    return repeats / pieces if pieces >= _FEWEST_PIECES else np.nan
