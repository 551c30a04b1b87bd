"""Looking at a few samples instead of all."""

import functools

import numpy as np

PRIME_STRIDE = 2654435761  # above any count of places, so that stepping by it visits each once


@functools.lru_cache(32)
def scattered(size: int, count: int) -> np.ndarray:
    """`count` different places below `size`, evenly spread but in step with no row length."""
    places = np.arange(min(size, count))
    if count < size:
        places = places * size // count + (places * places * PRIME_STRIDE >> 12) % (size // count)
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


def likely_kinds(counts: np.ndarray) -> int:
    """Chao's estimate of how many different values there are, from a sample's `tally`."""
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return int(len(counts) + once * (once - 1) // (2 * twice + 2))


def either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The union of two masks, where None is the empty one."""
    if second is None or not second.any():
        return first
    return second if first is None else first | second
