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
    lock, is_number = threading.Lock(), dtype.kind in "biufc"  # a record may have gaps, which stay zero

    def fill(out: np.ndarray, start: int) -> None:
        span = dtype.itemsize + sum((n - 1) * step for n, step in zip(out.shape, strides, strict=True))
        lies_alike = all(
            n == 1 or own == step for n, own, step in zip(out.shape, out.strides, strides, strict=True)
        )
        if is_number and lies_alike and out.flags.c_contiguous and span <= _LONGEST_READ:  # so needs no copy
            file.seek(start)
            if file.readinto(out.reshape(-1).view(np.uint8)) < span:  # type: ignore[attr-defined]
                raise CorruptDataError("the file is cut short")
            return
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
        out = (np.empty if is_number else np.zeros)(grid.extent(region), dtype)
        if out.nbytes:
            with lock:
                fill(out, offset + sum(part.start * step for part, step in zip(region, strides, strict=True)))
        return out

    return read
