"""The fallbacks that need no model: the array's own bytes, as they are or through Zstandard."""

import math

import numpy as np

from nextpix.format.codes import RAW, SHUFFLED
from nextpix.format.fields import Reader, damaged
from nextpix.grid import Shape

_SHUFFLE_BLOCK = 1 << 17  # samples


def shuffle(raw: np.ndarray, itemsize: int, undo: bool = False) -> np.ndarray:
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
        from numcodecs import zstd  # here, since it is slow to import and few chunks need it

        raw = np.zeros(size, np.uint8)
        try:
            zstd.decompress(stored, raw)
        except (OverflowError, RuntimeError, ValueError) as error:
            raise damaged(f"Zstandard cannot read it ({error})") from error
        raw = shuffle(raw, dtype.itemsize, undo=True) if form == SHUFFLED else raw
    return raw.view(dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _stated_size(frame: memoryview) -> int | None:
    """From the frame's header, as RFC 8878 lays it out. numcodecs accepts a frame that is too short."""
    reader = Reader(frame)
    descriptor = reader.take(5)[4]
    is_single, size_code = descriptor >> 5 & 1, descriptor >> 6
    reader.take(1 - is_single + (0, 1, 2, 4)[descriptor & 3])
    field = reader.take((is_single, 2, 4, 8)[size_code])
    return int.from_bytes(field, "little") + 256 * (size_code == 1) if field else None
