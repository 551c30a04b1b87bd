"""Reading parts of an array that lies in a file. Mapping the file would count all of it as used memory."""

import math
import threading
from collections.abc import Callable
from typing import IO

import numpy as np

from nextpix import grid
from nextpix.errors import CorruptDataError
from nextpix.grid import Region, Shape

_LONGEST_READ = 1 << 22


def raw_reader(
    file: IO[bytes], offset: int, shape: Shape, dtype: np.dtype, strides: Shape = ()
) -> Callable[[Region], np.ndarray]:
    """Reads regions of an array that starts at `offset`. Its `strides` fall, and are by default C order's."""
    strides = strides or tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    lock = threading.Lock()

    def fill(out: np.ndarray, start: int) -> None:
        span = dtype.itemsize + sum((n - 1) * step for n, step in zip(out.shape, strides, strict=True))
        if span > _LONGEST_READ or span > max(8 * out.nbytes, 1 << 16):
            axis = next((k for k, length in enumerate(out.shape) if length > 1), None)
            if axis is not None:
                first, second = np.array_split(out, 2, axis)
                fill(first, start)
                fill(second, start + first.shape[axis] * strides[axis])
                return
        file.seek(start)
        content = file.read(span)
        if len(content) < span:
            raise CorruptDataError("the file is cut short")
        out[...] = np.ndarray(out.shape, dtype, content, strides=strides)

    def read(region: Region) -> np.ndarray:
        out = np.zeros(grid.extent(region), dtype)
        if out.nbytes:
            with lock:
                fill(out, offset + sum(part.start * step for part, step in zip(region, strides, strict=True)))
        return out

    return read
