"""Finds the Y, Cb and Cr from which a JPEG decoder made the colours."""

import math

import numpy as np

from nextpix.encoder.sampling import scattered
from nextpix.encoder.structure.probe import place_of
from nextpix.format.values.ycbcr import as_byte, offsets_of
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import count_bits
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get, put

Triple = tuple[int, int, int]

_SAMPLE, _FEWEST_COLOURS = 1024, 24
_IMAGES, _UNSURE = 4, 3  # a blank image says nothing, so a stack's next is tried
_MOST_CLIPPED = 4  # for each other colour; nearly any clipped colour has a point, wherever it came from
_STRAYS_IN = 16  # one colour in so many may have no point; each costs several times what a point saves
_REACH = 2  # from the neighbours' Cb and Cr, for a clipped colour


def find_arrangement(pixels: np.ndarray) -> str:
    """For uint8 (..., 3, H, W) of any strides. Empty unless nearly all colours have a point."""
    counts = pixels.shape[:-3]
    for number in scattered(math.prod(counts), _IMAGES):
        image = pixels[np.unravel_index(number, counts) if counts else ()]
        image.flags.writeable = False  # of the view, so that it is one type to numba
        if (found := _test(image)) != _UNSURE:
            return ("", "ycbcr", "ycbcr, blue first")[found]
    return ""


def points_of(planes: np.ndarray, blue_first: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Planes of Y, Cb and Cr in turn, and the samples that they do not give."""
    points, strays = np.empty_like(planes), np.zeros(planes.shape, bool)
    area, width = planes[0].size, planes.shape[2]
    count = _find(read_only(planes), points.reshape(-1), strays.reshape(-1), area, width, 2 * blue_first)
    return points, strays if count else None


@inline
def _nearest(red: int, green: int, blue: int) -> Triple:
    return (
        as_byte(19595 * red + 38470 * green + 7471 * blue + 32768 >> 16),
        as_byte((32768 * blue - 11059 * red - 21709 * green + 32768 >> 16) + 128),
        as_byte((32768 * red - 27439 * green - 5329 * blue + 32768 >> 16) + 128),
    )


@inline
def _colour_of(point: Triple) -> Triple:
    red, green, blue = offsets_of(point[1], point[2])
    return as_byte(point[0] + red), as_byte(point[0] + green), as_byte(point[0] + blue)


@inline
def _is_clipped(colour: Triple) -> bool:
    return min(colour) == 0 or max(colour) == 255


@kernel
def _test(image: np.ndarray) -> int:
    """1 or 2 for the order that fits. Greys always do, and a drawing's few colours may by luck."""
    found = 0
    for order in range(2):
        seen = misses = hits = clipped = 0
        for turn in range(_SAMPLE):
            y, x = divmod(place_of(turn, image[0].size), image.shape[2])
            red, blue = int64(image[2 * order, y, x]), int64(image[2 - 2 * order, y, x])
            colour = red, int64(image[1, y, x]), blue
            if min(colour) == max(colour):
                continue
            if _is_clipped(colour):
                clipped += 1
            elif _colour_of(_nearest(*colour)) == colour:
                hits, seen = hits + 1, seen | 1 << (red + 7 * colour[1] + 19 * blue) % 63
            else:
                misses += 1
            if misses > 6 + hits // 4 or hits == _SAMPLE // 4:
                break
        if _STRAYS_IN * misses <= hits:
            if count_bits(seen) >= _FEWEST_COLOURS and clipped <= _MOST_CLIPPED * hits:
                return 1 + order
            found = _UNSURE
    return found


@inline
def _with_chroma(colour: Triple, luma: int, cb: int, cr: int) -> int:
    """The Y nearest to `luma` that gives the colour, or -1."""
    lowest, highest, offsets = 0, 255, offsets_of(cb, cr)
    for channel in range(3):
        own = colour[channel] - offsets[channel]
        lowest = max(lowest, own) if colour[channel] > 0 else lowest
        highest = min(highest, own) if colour[channel] < 255 else highest
    return min(max(luma, lowest), highest) if lowest <= highest else -1


@inline
def _unclipped(colour: Triple, likely: Triple) -> Triple:
    """Many points give a clipped colour. One near the `likely` costs least."""
    for distance in range(2 * _REACH + 1):
        for down in range(-distance, distance + 1):
            for side in (-1, 1):
                cb, cr = as_byte(likely[1] + down), as_byte(likely[2] + side * (distance - abs(down)))
                luma = _with_chroma(colour, likely[0], cb, cr)
                if luma >= 0:
                    return luma, cb, cr
    for beyond in range(64):
        point = _nearest(_pushed(colour[0], beyond), _pushed(colour[1], beyond), _pushed(colour[2], beyond))
        luma = _with_chroma(colour, point[0], point[1], point[2])
        if luma >= 0:
            return luma, point[1], point[2]
    return _nearest(*colour)


@inline
def _pushed(value: int, beyond: int) -> int:
    return value + beyond * ((value == 255) - (value == 0))


@inline
def _likely(points: np.ndarray, at: int, width: int) -> int:
    west, north = int64(get(points, at - 1)), int64(get(points, at - width))
    return min(max(west + north - get(points, at - width - 1), min(west, north)), max(west, north))


@kernel
def _find(
    colours: np.ndarray, points: np.ndarray, strays: np.ndarray, area: int, width: int, red: int
) -> int:
    count, offsets = 0, (red * area, area, (2 - red) * area)
    for start in range(0, len(colours), 3 * area):
        for at in range(start, start + area):
            colour = (
                int64(get(colours, at + offsets[0])),
                int64(get(colours, at + area)),
                int64(get(colours, at + offsets[2])),
            )
            point = _nearest(*colour)
            if _is_clipped(colour):
                if at > start + width:
                    point = (
                        _likely(points, at, width),
                        _likely(points, at + area, width),
                        _likely(points, at + 2 * area, width),
                    )
                point = _unclipped(colour, point)
            made = _colour_of(point)
            for channel in range(3):
                put(points, at + channel * area, point[channel])
                if made[channel] != colour[channel]:
                    strays[at + offsets[channel]] = True
                    count += 1
    return count
