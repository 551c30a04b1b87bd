"""The fallbacks that need no model: the array's own bytes, as they are or through Zstandard."""

import math

import numpy as np
from numcodecs import zstd

from nextpix.chunk.body import RAW, ZSTANDARD
from nextpix.chunk.prediction import Coded
from nextpix.values.plan import Shape, damaged

_LEVEL = 1


def encode_plainly(samples: np.ndarray, dtype: np.dtype) -> Coded:
    """In the byte order of `dtype`, which is what another codec would be handed."""
    raw = samples.astype(dtype, copy=False).reshape(-1).view(np.uint8)
    compressed = zstd.compress(raw, _LEVEL) if raw.size else b""
    return Coded([bytes([ZSTANDARD]), compressed] if len(compressed) < raw.size else [bytes([RAW]), raw.data])


def decode_plainly(form: int, stored: memoryview, shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if form == RAW:
        if len(stored) != size:
            raise damaged(f"it holds {len(stored)} bytes of samples, not {size}")
        raw = np.frombuffer(stored, np.uint8).copy()
    else:
        raw = np.zeros(size, np.uint8)  # Zstandard may not write beyond it, whatever its frame says
        try:
            zstd.decompress(stored, raw)
        except (MemoryError, OverflowError, RuntimeError, ValueError) as error:
            raise damaged(f"Zstandard cannot read it ({error})") from error
    return raw.view(dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)
