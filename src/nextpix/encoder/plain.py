"""Whether the array's own bytes, as they are or through Zstandard, are the smallest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numcodecs import zstd

from nextpix.encoder.draft import Coded
from nextpix.format.codes import RAW, SHUFFLED, ZSTANDARD
from nextpix.format.plain import shuffle
from nextpix.runtime.threads import OrderedPool, thread_count

_EFFORT, _SHUFFLED_EFFORT = 1, 9  # Zstandard's levels
_SMALLEST_SAMPLED = 1 << 15  # bytes
_LARGE = 1 << 22  # bytes


def _bytes_of(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the byte order of `dtype`, which is what another codec would be handed."""
    return samples.astype(dtype, copy=False).reshape(-1).view(np.uint8)


def encode_plainly(samples: np.ndarray, dtype: np.dtype) -> Coded:
    raw = _bytes_of(samples, dtype)
    compressed = zstd.compress(raw, _EFFORT) if raw.size else b""
    return Coded([bytes([ZSTANDARD]), compressed] if len(compressed) < raw.size else [bytes([RAW]), raw.data])


@contextmanager
def encoding_plainly(samples: np.ndarray, dtype: np.dtype) -> Iterator[Callable[[], Coded]]:
    """Gives a function that returns `encode_plainly`'s result. For a large chunk it is made meanwhile.

    No sample can stand in for this: short repeats that lie far apart show only in the whole.
    """
    if samples.nbytes < _LARGE or thread_count() == 1:
        yield lambda: encode_plainly(samples, dtype)
    else:
        with OrderedPool(1) as pool:
            pool.submit(encode_plainly, samples, dtype)
            yield lambda: next(pool.results())


def encode_shuffled(samples: np.ndarray, dtype: np.dtype, size: int) -> Coded | None:
    """For samples that look like noise but have a pattern in their bytes. None unless it may beat `size`."""
    if dtype.itemsize == 1 or not _SMALLEST_SAMPLED <= samples.nbytes < 2 * size:
        return None
    sample = shuffle(_bytes_of(_an_eighth(samples.reshape(-1)), dtype), dtype.itemsize)
    # Zstandard may find repeats between the parts, or do better with a table for each.
    apart = sum(len(zstd.compress(part, _EFFORT)) for part in np.split(sample, dtype.itemsize))
    if min(apart, len(zstd.compress(sample, _EFFORT))) * samples.nbytes > 1.03 * size * sample.size:
        return None
    shuffled = shuffle(_bytes_of(samples, dtype), dtype.itemsize)
    return Coded([bytes([SHUFFLED]), zstd.compress(shuffled, _SHUFFLED_EFFORT)])


def _an_eighth(flat: np.ndarray) -> np.ndarray:
    pieces = min(flat.nbytes // _SMALLEST_SAMPLED, 16)
    length = len(flat) // pieces
    return flat[: pieces * length].reshape(pieces, length)[:, length * 7 // 16 : length * 9 // 16].ravel()
