"""Arrays as loops want them: aligned, of one type, and in blocks that stay in the cache."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
_BLOCK = 1 << 15

# Freeing one large block raises glibc's thresholds. Until then it hands a chunk's working arrays back to
# the system each time, and faulting them in again costs a fifth of the time. No page of it is touched.
np.empty(24 << 20, np.uint8)


def aligned_empty(count: int, dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """It starts on a cache line; numpy promises only 16 bytes."""
    memory = allocate(count * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(count, dtype, memory, -address % _CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return aligned_empty(math.prod(shape), dtype, np.zeros).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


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


def for_kernels(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A strided or read-only array would be another type to numba, and compile a kernel again."""
    return np.require(array, dtype, ["C", "A", "W"])


def read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Flat, and of one type to numba whether or not the user's array may be written."""
    flat = np.ascontiguousarray(array, dtype).reshape(-1)
    flat.setflags(write=False)
    return flat
