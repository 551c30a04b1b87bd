"""The fallbacks that need no model: the array's own bytes, as they are or through Zstandard."""

import math

import numpy as np
from numcodecs import zstd

from nextpix.chunk.body import RAW, SHUFFLED, ZSTANDARD
from nextpix.chunk.prediction import Coded
from nextpix.machine.jit import kernel
from nextpix.machine.simd import get, put
from nextpix.values.plan import Shape, damaged
from nextpix.varint import Reader

_LEVEL, _SHUFFLED_LEVEL = 1, 9
_SHUFFLE_BLOCK = 1 << 17  # samples
_SMALLEST_SAMPLED = 1 << 15  # bytes
_MARGIN = 1.25
_ANCHOR_BITS = 7


def may_be_smaller_plain(samples: np.ndarray, dtype: np.dtype, size: int) -> bool:
    """Whether Zstandard could come near `size`, from an eighth of the bytes and a search for far repeats."""
    raw = _bytes_of(samples, dtype)
    if raw.size < _SMALLEST_SAMPLED:
        return True
    sample = _an_eighth(raw)
    likely = len(zstd.compress(sample, _LEVEL)) * raw.size / sample.size
    if likely < _MARGIN * size:
        return True
    table = np.zeros(1 << (min(raw.size, 1 << 20).bit_length() - _ANCHOR_BITS), np.int64)
    repeated = _count_repeated_anchors(np.frombuffer(raw.data.toreadonly(), np.uint8), table) << _ANCHOR_BITS
    return likely * (1 - 2 * repeated / raw.size) < _MARGIN * size


def _an_eighth(flat: np.ndarray) -> np.ndarray:
    pieces = min(max(flat.nbytes // _SMALLEST_SAMPLED, 1), 16)
    length = len(flat) // pieces
    return flat[: pieces * length].reshape(pieces, length)[:, length * 7 // 16 : length * 9 // 16].ravel()


@kernel
def _count_repeated_anchors(raw: np.ndarray, table: np.ndarray) -> int:
    """Anchors are picked by a hash of the last 16 bytes, so a repeat has the same ones at any distance."""
    window, latest, count = np.int64(0), np.int64(0), 0
    for index in range(len(raw)):
        window = (window << 4) + (np.int64(get(raw, index)) + 1) * 0x2545F4914F6CDD1D
        if window >> (64 - _ANCHOR_BITS) == 0 and window != latest:
            place = window >> 32 & (len(table) - 1)
            count += get(table, place) == window
            put(table, place, window)
            latest = window
    return count


def _bytes_of(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the byte order of `dtype`, which is what another codec would be handed."""
    return samples.astype(dtype, copy=False).reshape(-1).view(np.uint8)


def encode_plainly(samples: np.ndarray, dtype: np.dtype) -> Coded:
    raw = _bytes_of(samples, dtype)
    compressed = zstd.compress(raw, _LEVEL) if raw.size else b""
    return Coded([bytes([ZSTANDARD]), compressed] if len(compressed) < raw.size else [bytes([RAW]), raw.data])


def encode_shuffled(samples: np.ndarray, dtype: np.dtype, size: int) -> Coded | None:
    """For samples that look like noise but have a pattern in their bytes. None unless it may beat `size`."""
    if dtype.itemsize == 1 or not _SMALLEST_SAMPLED <= samples.nbytes < 2 * size:
        return None
    sample = _shuffled(_bytes_of(_an_eighth(samples.reshape(-1)), dtype), dtype.itemsize)
    # One call for each byte of the samples, since in the whole chunk each gets Zstandard blocks of its own.
    likely = min(
        len(zstd.compress(sample, _LEVEL)),
        sum(len(zstd.compress(part, _LEVEL)) for part in np.split(sample, dtype.itemsize)),
    )
    if likely * samples.nbytes > 1.03 * size * sample.size:
        return None
    return Coded(
        [
            bytes([SHUFFLED]),
            zstd.compress(_shuffled(_bytes_of(samples, dtype), dtype.itemsize), _SHUFFLED_LEVEL),
        ]
    )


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
        except (MemoryError, OverflowError, RuntimeError, ValueError) as error:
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
