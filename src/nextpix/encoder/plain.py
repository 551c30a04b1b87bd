"""Whether the array's own bytes, as they are or through Zstandard, are the smallest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numcodecs import zstd

from nextpix.encoder.draft import Coded
from nextpix.encoder.forecast import forecast
from nextpix.format.codes import RAW, SHUFFLED, ZSTANDARD
from nextpix.format.plain import shuffle
from nextpix.runtime.threads import OrderedPool, thread_count

_EFFORT, _HIGH_EFFORT = 1, 9  # Zstandard's levels
_SMALLEST_SAMPLED, _SMALLEST_FORECAST = 1 << 15, 1 << 16  # bytes
_FLAT = 32  # samples to a coded byte; on such masks Zstandard is quicker than a forecast
_MARGIN = 1.05  # for what a sample misjudges
_PAIRED_MARGIN = 1.18  # short matches also gain where the two bytes of a sample depend on each other
_REPEATS_PER_SEEN = 4  # a short copy is seen only if it starts at a place that is looked at
_NOTABLE_REPEATS, _MANY_REPEATS = 0.04, 0.075
_NEAR = 1.3  # a higher level, or shuffling, gains about so much where there are repeats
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
    """Gives a function that returns `encode_plainly`'s result. For a large chunk it is made meanwhile."""
    if samples.nbytes < _LARGE or thread_count() == 1:
        yield lambda: encode_plainly(samples, dtype)
    else:
        with OrderedPool(1) as pool:
            pool.submit(encode_plainly, samples, dtype)
            yield lambda: next(pool.results())


def may_be_smaller_plainly(samples: np.ndarray, size: int) -> bool:
    """Than a predictor's `size`. Zstandard is slower than the row coder, so it runs only if this is so."""
    if samples.nbytes < _SMALLEST_FORECAST or samples.size >= _FLAT * size:
        return True
    literals, repeats = forecast(samples, size)
    margin = _PAIRED_MARGIN if samples.itemsize == 2 and 2 * size < samples.nbytes else _MARGIN
    return not (repeats < _MANY_REPEATS and literals * (1 - _REPEATS_PER_SEEN * repeats) > margin * size)


def encode_thoroughly(samples: np.ndarray, dtype: np.dtype, size: int, plain_size: int) -> Iterator[Coded]:
    """Slow ways to beat `size`, for samples that look like noise, or on which `encode_plainly` came near."""
    is_noisy, is_near = samples.nbytes < 2 * size, dtype.itemsize > 2 and plain_size < _NEAR * size
    if samples.nbytes < _SMALLEST_SAMPLED or not (is_noisy or is_near):
        return
    raw, has_repeats = _bytes_of(samples, dtype), forecast(samples, size).repeats > _NOTABLE_REPEATS
    if has_repeats:
        yield Coded([bytes([ZSTANDARD]), zstd.compress(raw, _HIGH_EFFORT)])
    if dtype.itemsize > 1 and (
        has_repeats or (is_noisy and _shuffled_estimate(samples, dtype) <= 1.03 * size)
    ):
        yield Coded([bytes([SHUFFLED]), zstd.compress(shuffle(raw, dtype.itemsize), _HIGH_EFFORT)])


def _shuffled_estimate(samples: np.ndarray, dtype: np.dtype) -> float:
    sample = shuffle(_bytes_of(_an_eighth(samples.reshape(-1)), dtype), dtype.itemsize)
    # Zstandard may find repeats between the parts, or do better with a table for each.
    apart = sum(len(zstd.compress(part, _EFFORT)) for part in np.split(sample, dtype.itemsize))
    return min(apart, len(zstd.compress(sample, _EFFORT))) / sample.size * samples.nbytes


def _an_eighth(flat: np.ndarray) -> np.ndarray:
    pieces = min(flat.nbytes // _SMALLEST_SAMPLED, 16)
    length = len(flat) // pieces
    return flat[: pieces * length].reshape(pieces, length)[:, length * 7 // 16 : length * 9 // 16].ravel()
