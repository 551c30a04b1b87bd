"""Samples as bits, and other small tools for whole arrays."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_BLOCK = 1 << 15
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


def blockwise(
    function: Callable[[np.ndarray], np.ndarray], array: np.ndarray, dtype: DTypeLike
) -> np.ndarray:
    """An elementwise function, in blocks whose temporaries stay in the cache. Overflow is its own affair."""
    flat = array.reshape(-1)
    result = np.empty(flat.size, dtype)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _BLOCK):
            result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(array.shape)


def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`table[indices]`. Indices out of range, from damage or under gaps, take the nearest end."""
    return blockwise(lambda block: table.take(block, mode="clip"), indices, table.dtype)


@functools.lru_cache(32)
def scattered(size: int, count: int) -> np.ndarray:
    """`count` different places below `size`, evenly spread but in step with no row length."""
    places = np.arange(min(size, count))
    if count < size:
        places = places * size // count + (places * 2654435761 >> 12) % (size // count)
    places.flags.writeable = False
    return places


def sample_of(array: np.ndarray, count: int = 4096) -> np.ndarray:
    return array.take(scattered(array.size, count))


def tally(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with counts, in a third of its time. The sample must hold no NaN."""
    ordered = np.sort(sample)
    is_edge = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return ordered[edges[:-1]], edges[1:] - edges[:-1]


def either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The union of two masks, where None is the empty one."""
    if second is None or not second.any():
        return first
    return second if first is None else first | second
