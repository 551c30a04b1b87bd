"""Points on a line, `key * step + offset` in double precision, as grids and float lattices have them.

`lines` are float64 (1 or Z, 2): the offset and step of all planes, or of each.
"""

import numpy as np

from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import clamp_number, get, put


def kernel_float(dtype: np.dtype) -> np.dtype:
    """numba has no half precision. Doubles stand in for it, so that a point is still rounded only once."""
    return dtype if dtype.itemsize > 2 else np.dtype(np.float64)


def points_on(lines: np.ndarray, keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    points = np.empty(keys.shape, kernel_float(dtype))
    _points(read_only(lines), read_only(keys), points.reshape(-1))
    if points.dtype == dtype:
        return points
    with np.errstate(all="ignore"):
        return points.astype(dtype)


def nearest_on(
    lines: np.ndarray, values: np.ndarray, key_type: type, reach: float = np.inf
) -> tuple[np.ndarray, np.ndarray, bool]:
    """(keys, points, whether any value lies beyond `reach`). No point does, so such keys mean nothing."""
    keys: np.ndarray = np.empty(values.shape, key_type)
    points = np.empty(values.shape, kernel_float(values.dtype))
    most = float((1 << 31) - 1 if key_type is np.int32 else 1 << 62)
    with np.errstate(all="ignore"):
        flat = read_only(values, points.dtype)
        beyond = _nearest(read_only(lines), flat, keys.reshape(-1), points.reshape(-1), most, reach)
        return keys, points.astype(values.dtype, copy=False), beyond


@inline
def _line(lines: np.ndarray, number: int, size: int) -> tuple[float, float, int, int]:
    """Its offset and step, its first sample, and the count of them."""
    count = size // (len(lines) // 2)
    return get(lines, 2 * number), get(lines, 2 * number + 1), number * count, count


@kernel
def _points(lines: np.ndarray, keys: np.ndarray, points: np.ndarray) -> None:
    for number in range(len(lines) // 2):
        offset, step, first, count = _line(lines, number, len(keys))
        for index in range(count):
            put(points, first + index, np.float64(get(keys, first + index)) * step + offset)


@kernel
def _nearest(
    lines: np.ndarray, values: np.ndarray, keys: np.ndarray, points: np.ndarray, most: float, reach: float
) -> bool:
    beyond = 0
    for number in range(len(lines) // 2):
        offset, step, first, count = _line(lines, number, len(keys))
        for index in range(count):
            value = np.float64(get(values, first + index))
            beyond += int64(abs(value) > reach)
            key = clamp_number(np.rint((value - offset) / step), -most, most)
            put(keys, first + index, key)
            # Adding zero turns a key of -0.0 into the 0.0 that the stored key gives.
            put(points, first + index, clamp_number((key + 0.0) * step + offset, -reach, reach))
    return beyond > 0
