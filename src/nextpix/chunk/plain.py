"""The fallbacks that need no model: the array's own bytes, as they are or through Zstandard."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numcodecs import zstd

from nextpix.chunk.body import RAW, SHUFFLED, ZSTANDARD
from nextpix.chunk.prediction import Coded
from nextpix.machine.threads import thread_count
from nextpix.values.plan import Shape, damaged
from nextpix.varint import Reader

_LEVEL, _SHUFFLED_LEVEL = 1, 9
_SHUFFLE_BLOCK = 1 << 17  # samples
_SMALLEST_SAMPLED = 1 << 15  # bytes
_LARGE = 1 << 22  # bytes


def _bytes_of(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the byte order of `dtype`, which is what another codec would be handed."""
    return samples.astype(dtype, copy=False).reshape(-1).view(np.uint8)


def encode_plainly(samples: np.ndarray, dtype: np.dtype) -> Coded:
    raw = _bytes_of(samples, dtype)
    compressed = zstd.compress(raw, _LEVEL) if raw.size else b""
    return Coded([bytes([ZSTANDARD]), compressed] if len(compressed) < raw.size else [bytes([RAW]), raw.data])


@contextmanager
def encoding_plainly(samples: np.ndarray, dtype: np.dtype) -> Iterator[Callable[[], Coded]]:
    """Gives a function that returns `encode_plainly`'s result. For a large chunk it is made meanwhile.

    No sample can stand in for this: short repeats that lie far apart show only in the whole.
    """
    if samples.nbytes < _LARGE or thread_count() == 1:
        yield lambda: encode_plainly(samples, dtype)
    else:
        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(encode_plainly, samples, dtype).result


def encode_shuffled(samples: np.ndarray, dtype: np.dtype, size: int) -> Coded | None:
    """For samples that look like noise but have a pattern in their bytes. None unless it may beat `size`."""
    if dtype.itemsize == 1 or not _SMALLEST_SAMPLED <= samples.nbytes < 2 * size:
        return None
    sample = _shuffled(_bytes_of(_an_eighth(samples.reshape(-1)), dtype), dtype.itemsize)
    # Zstandard may find repeats between the parts, or do better with a table for each.
    apart = sum(len(zstd.compress(part, _LEVEL)) for part in np.split(sample, dtype.itemsize))
    if min(apart, len(zstd.compress(sample, _LEVEL))) * samples.nbytes > 1.03 * size * sample.size:
        return None
    shuffled = _shuffled(_bytes_of(samples, dtype), dtype.itemsize)
    return Coded([bytes([SHUFFLED]), zstd.compress(shuffled, _SHUFFLED_LEVEL)])


def _an_eighth(flat: np.ndarray) -> np.ndarray:
    pieces = min(flat.nbytes // _SMALLEST_SAMPLED, 16)
    length = len(flat) // pieces
    return flat[: pieces * length].reshape(pieces, length)[:, length * 7 // 16 : length * 9 // 16].ravel()


def _shuffled(raw: np.ndarray, itemsize: int, undo: bool = False) -> np.ndarray:
    """In each block, the first bytes of all samples, then the second bytes, and so on."""
    result, block = np.empty_like(raw), _SHUFFLE_BLOCK * itemsize
    for start in range(0, len(raw), block):
        turned = raw[start : start + block].reshape((itemsize, -1) if undo else (-1, itemsize)).T
        result[start : start + block].reshape(turned.shape)[...] = turned
    return result


def decode_plainly(form: int, stored: memoryview, shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if form == RAW:
        if len(stored) != size:
            raise damaged(f"it holds {len(stored)} bytes of samples, not {size}")
        raw = np.frombuffer(stored, np.uint8).copy()
    else:
        if _stated_size(stored) != size:
            raise damaged(f"its Zstandard frame does not hold {size} bytes")
        raw = np.zeros(size, np.uint8)
        try:
            zstd.decompress(stored, raw)
        except (OverflowError, RuntimeError, ValueError) as error:
            raise damaged(f"Zstandard cannot read it ({error})") from error
        raw = _shuffled(raw, dtype.itemsize, undo=True) if form == SHUFFLED else raw
    return raw.view(dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _stated_size(frame: memoryview) -> int | None:
    """From the frame's header, as RFC 8878 lays it out. numcodecs accepts a frame that is too short."""
    reader = Reader(frame)
    descriptor = reader.take(5)[4]
    is_single, size_code = descriptor >> 5 & 1, descriptor >> 6
    reader.take(1 - is_single + (0, 1, 2, 4)[descriptor & 3])
    field = reader.take((is_single, 2, 4, 8)[size_code])
    return int.from_bytes(field, "little") + 256 * (size_code == 1) if field else None
