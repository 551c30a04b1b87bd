"""One look at a few samples, for the structure that even a hurried level takes."""

import numpy as np

from nextpix.encoder.sampling import PRIME_STRIDE
from nextpix.format.mirrors import SHORTEST_MIRRORED
from nextpix.format.stacking import SMALLEST_MOSAIC
from nextpix.format.values.words import wrapping_sum
from nextpix.runtime.bit_masks import SPAN, other_than
from nextpix.runtime.intrinsics import bit_length, trailing_zeros
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get

NOTHING, EVENTS, EVENTS_AND_FLAGS, MIRROR, MOSAIC = range(5)
_STRETCHES, _RUNS_IN_A_STRETCH = 16, 6
_UNEVEN = 0.1  # what a run weighs that joins other values, as in a bright spot of counts
_REACH = 3  # from a pixel of a cluster to the square
_MIRROR_PLACES, _MIRROR_BITS = 64, 8  # what the image must be nearer by than the neighbour
_MOSAIC_PLACES, _MOSAIC_BITS = 256, 0.4  # what the second neighbour must be nearer by than the first
_STILL_BITS = 0.25  # what the plane before must be nearer by than the second neighbour


@kernel
def probe(words: np.ndarray, height: int, width: int, lowest_flag: int, may_mirror: bool) -> tuple[int, int]:
    """What the words seem to be; and the background or a mirror's code. Negative words may be flags too."""
    background, lead, alike = 0, 0, 0
    for turn in range(_STRETCHES):
        word = int64(get(words, place_of(turn, len(words))))
        background = word if lead == 0 else background
        lead += 1 if word == background else -1
    for turn in range(_STRETCHES if lead else 0):
        alike += get(words, place_of(turn, len(words))) == background
    area = height * width
    if 2 * alike > _STRETCHES:
        found = _look_for_events(words, area, width, background, lowest_flag)
        if found != NOTHING:
            return found, background
    axes = (len(words) // area, area), (height, width), (width, 1)
    for code in range(0, 12 if may_mirror else 0, 2):
        length, stride = axes[code // 4]
        sign = _mirror_sign(words, length, stride, code // 2 % 2) if length >= SHORTEST_MIRRORED else 0
        if sign:
            return MIRROR, code + (sign < 0)
    is_mosaic = min(height, width) >= SMALLEST_MOSAIC and _is_mosaic(words, area, width)
    return MOSAIC if is_mosaic else NOTHING, background


@inline
def place_of(turn: int, size: int) -> int:
    """Each of the first few hundred turns is far from all before it."""
    return (turn * PRIME_STRIDE + (1 << 31) & 0xFFFFFFFF) * size >> 32


@inline
def next_other(words: np.ndarray, at: int, end: int, word: int) -> int:
    """The first place from `at` on that does not hold `word`, or `end`."""
    while at + SPAN <= end:
        others = other_than(words, at, word)
        if others:
            return at + trailing_zeros(others)
        at += SPAN
    while at < end and get(words, at) == word:
        at += 1
    return at


@inline
def touches(words: np.ndarray, at: int, width: int, background: int) -> bool:
    """Whether anything lies to the east, or among the three words below."""
    found = get(words, min(at + 1, len(words) - 1)) != background
    if at + width + 1 < len(words):
        for below in range(at + width - 1, at + width + 2):
            found |= (get(words, below) != background) & (below > at)
    return found


@inline
def _stands_alone(words: np.ndarray, at: int, width: int, background: int) -> bool:
    """By itself, or as a cluster with nothing on a square around it."""
    reach = _REACH * (width + 1)
    if not touches(words, at, width, background):
        return True
    for along in range(2 * _REACH if reach <= at < len(words) - reach else 0):
        if not (
            get(words, at - reach + along) == get(words, at + reach - along) == background
            and get(words, at - reach + (along + 1) * width) == background
            and get(words, at + reach - (along + 1) * width) == background
        ):
            return False
    return reach <= at < len(words) - reach


@inline
def _look_for_events(words: np.ndarray, area: int, width: int, background: int, lowest_flag: int) -> int:
    """Events stand alone, where masks and labels have regions. Gaps and dead pixels do not count."""
    lone, joined, flags, dead, passing = 0, 0.0, 0, 0, 0
    for stretch in range(_STRETCHES):
        at, end = stretch * len(words) // _STRETCHES, (stretch + 1) * len(words) // _STRETCHES
        for _ in range(_RUNS_IN_A_STRETCH):
            at = next_other(words, at, end, background)
            if at == end:
                break
            word, after = int64(get(words, at)), at + 1
            is_flag = word < 0 or word >= lowest_flag
            if _stands_alone(words, at, width, background):
                lasts = area < len(words) and get(words, (at + area) % len(words)) == word
                lone, dead, passing = lone + 1, dead + (is_flag and lasts), passing + (is_flag and not lasts)
            elif is_flag:
                flags += 1
            else:
                is_solid = (
                    get(words, after % len(words)) == word or get(words, (at + width) % len(words)) == word
                )
                joined += 1 if is_solid else _UNEVEN
            at = next_other(words, after, end, word)
        if joined > 4 * lone + 16:
            return NOTHING
    if 2 * lone <= joined or 16 * lone < flags:
        return NOTHING
    # Words that look like flags but come and go are events, and those that last are then hot pixels.
    return EVENTS_AND_FLAGS if flags > 2 or (dead > 2 and not passing) else EVENTS


@inline
def _mirror_sign(words: np.ndarray, length: int, stride: int, skipped: int) -> int:
    """1 or -1 if floats are far nearer to their images than to their neighbours, and else 0."""
    signs = strays = 0
    size = ~(-1 << 8 * words.itemsize - 1)
    for turn in range(_MIRROR_PLACES):
        at = place_of(turn, len(words))
        index = at // stride % length
        image = length - 1 + skipped - index
        if index == 0 or abs(image - index) < 2:
            continue
        here, there = int64(get(words, at)), int64(get(words, at + (image - index) * stride))
        miss, step = (
            abs((here & size) - (there & size)),
            abs((here & size) - (get(words, at - stride) & size)),
        )
        if miss > step >> _MIRROR_BITS:
            strays += 1
        elif step >> _MIRROR_BITS:
            signs += 1 if here ^ there >= 0 else -1
        if strays > 1 + abs(signs) // 8:
            return 0
    return 0 if 3 * abs(signs) < _MIRROR_PLACES else 1 if signs > 0 else -1


@inline
def _length(here: int, there: int) -> int:
    return bit_length(wrapping_sum(max(here, there), min(here, there), -1))


@inline
def _is_mosaic(words: np.ndarray, area: int, width: int) -> bool:
    """Not if the scene stands still, since the plane before then shows the pattern, and more."""
    across = down = changes = stillness = 0
    for turn in range(_MOSAIC_PLACES):
        at = place_of(turn, len(words) - 2 * width)
        here = int64(get(words, at))
        near, far = int64(get(words, at + 1)), int64(get(words, at + 2))
        below, further = int64(get(words, at + width)), int64(get(words, at + 2 * width))
        across += _length(here, near) - _length(here, far)
        down += _length(here, below) - _length(here, further)
        changes += near != here and far != here and far != near
        stillness += _length(here, far) - _length(here, int64(get(words, at - area))) if at >= area else 0
        if min(across, down) < _MOSAIC_BITS * turn - 16:
            return False
    if stillness > _STILL_BITS * _MOSAIC_PLACES * (1 - area / len(words)):
        return False
    # Patterns and dithering have few values, and are left to the category predictor.
    return min(across, down) > _MOSAIC_BITS * _MOSAIC_PLACES and changes > _MOSAIC_PLACES // 3
