"""Colours that were decoded from JPEG. Only a quarter of all colours come from whole Y, Cb and Cr."""

import numpy as np

from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get, put


@inline
def offsets_of(cb: int, cr: int) -> tuple[int, int, int]:
    """What red, green and blue have more than Y, as libjpeg rounds it."""
    cb, cr = cb - 128, cr - 128
    return 91881 * cr + 32768 >> 16, 32768 - 22554 * cb - 46802 * cr >> 16, 116130 * cb + 32768 >> 16


@inline
def as_byte(number: int) -> int:
    return min(max(number, 0), 255)


def colours_of(points: np.ndarray, blue_first: bool) -> np.ndarray:
    """uint8 (3 Z, H, W), from planes of Y, Cb and Cr in turn."""
    colours = np.empty_like(points)
    _convert(read_only(points), colours.reshape(-1), points[0].size, 2 * blue_first)
    return colours


@kernel
def _convert(points: np.ndarray, colours: np.ndarray, area: int, red_plane: int) -> None:
    for start in range(0, len(points), 3 * area):
        for at in range(start, start + area):
            luma = int64(get(points, at))
            red, green, blue = offsets_of(int64(get(points, at + area)), int64(get(points, at + 2 * area)))
            put(colours, at + red_plane * area, as_byte(luma + red))
            put(colours, at + area, as_byte(luma + green))
            put(colours, at + (2 - red_plane) * area, as_byte(luma + blue))
