"""Samples as bits, and looking them up in tables."""

import numpy as np

from nextpix.runtime.bit_masks import SPAN, other_than
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import trailing_zeros
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get, put

_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def as_words(array: np.ndarray) -> np.ndarray:
    """A view as signed integers, in which NaN equals itself and -0.0 differs from 0.0."""
    return array.view(_SIGNED[array.itemsize])


def fold(keys: np.ndarray) -> np.ndarray:
    """Magnitudes, counting -1 as the mirror image of 0."""
    return keys ^ (keys >> (8 * keys.itemsize - 1))


def with_sign_of(words: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """The inverse of `fold`."""
    return magnitudes ^ (words >> (8 * words.itemsize - 1))


@inline
def wrapping_sum(key: int, other: int, factor: int) -> int:
    """`key + other * factor` in 64 bits. numba lets LLVM assume that signed numbers never overflow."""
    return int64(np.uint64(key) + np.uint64(other) * np.uint64(factor))


def key_type_for(size: int) -> np.dtype:
    """For keys up to this size, of either sign. Narrow ones halve the memory that a pass goes through."""
    return _SIGNED[4 if size < 1 << 31 else 8]


def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`table[indices]`. Indices out of range, from damage or under gaps, take the nearest end."""
    found = np.empty(indices.shape, table.dtype)
    _gather(read_only(as_words(table)), read_only(indices), as_words(found).reshape(-1))
    return found


@kernel
def _gather(table: np.ndarray, indices: np.ndarray, found: np.ndarray) -> None:
    for at in range(len(indices) if len(table) else 0):
        put(found, at, get(table, min(max(int64(get(indices, at)), 0), len(table) - 1)))


def with_stand_ins(keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """With the first key outside the gaps under all of them."""
    if gaps is None:
        return keys
    filled, first = keys.copy(), int(gaps.argmin())
    fill_gaps(filled, gaps, filled.reshape(-1)[first : first + 1])
    return filled


def fill_gaps(words: np.ndarray, gaps: np.ndarray, word: np.ndarray) -> None:
    """With the one item of `word`. `np.copyto` stumbles at each end of a gap."""
    if words.flags.c_contiguous:
        _fill(words.reshape(-1), read_only(gaps).view(np.uint8), read_only(word))
    else:
        np.copyto(words, word[0], where=gaps)


@kernel
def _fill(words: np.ndarray, gaps: np.ndarray, word: np.ndarray) -> None:
    filling = get(word, 0)
    for at in range(len(words)):
        # Bits, not a choice, which would become a masked store: AMD's are slow.
        put(words, at, get(words, at) ^ (get(words, at) ^ filling) & -int64(get(gaps, at) != 0))


def places_unlike(words: np.ndarray, gaps: np.ndarray, word: int, most: int) -> np.ndarray:
    """The flat places of the gaps, at `most` so many, that hold another word."""
    places = np.empty(most, np.intp)
    return places[: _find_unlike(read_only(words), read_only(gaps).view(np.uint8), word, places)]


@kernel
def _find_unlike(words: np.ndarray, gaps: np.ndarray, word: int, places: np.ndarray) -> int:
    count, whole = 0, len(words) // SPAN * SPAN
    for start in range(0, whole, SPAN):
        found = other_than(gaps, start, 0)
        found = found and found & other_than(words, start, word)
        while found and count < len(places):
            put(places, count, start + trailing_zeros(found))
            count, found = count + 1, found & found - 1
    for at in range(whole, len(words)):
        if get(gaps, at) and get(words, at) != word and count < len(places):
            put(places, count, at)
            count += 1
    return count
