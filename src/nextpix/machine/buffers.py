"""Arrays laid out for vector loads."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64

# Freeing one large block raises glibc's thresholds. Until then it hands a chunk's working arrays back to
# the system each time, and faulting them in again costs a fifth of the time. No page of it is touched.
np.empty(24 << 20, np.uint8)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line; numpy promises only 16 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
