"""The cells that `noise_error` rounds to. They widen with the noise, in *stretches* of equal cells.

Equal cells leave a mean alone, but a step up in width lifts it, so the cell before each step rounds down.
Cells of width 1 or more end halfway between whole numbers, which counts then fill evenly.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from nextpix.format.noise import Noise

EDGE, WIDTH, POINT, KEY, FIELDS = 0, 1, 2, 3, 4  # of a stretch: those of its first cell
MARGIN = 1 - 2.0**-20  # the bound also holds for someone who works it out in single precision
WIDTH_BITS = 5
_MOST_TRIES, _MOST_GROWTH, _FINEST, _WIDEST = 1024, 2.0**24, 2.0**-500, 2.0**500
_BIAS_SHARE, _BIAS_SIGMAS = 1 / 24, 4  # what whole points leave of a lift: of the variance, within this reach


def least_bound(error: float, noise: Noise) -> float:
    """`error * noise.read`, rounded down."""
    product = min(error * noise.read, _WIDEST)
    return product if product <= Fraction(error) * Fraction(noise.read) else math.nextafter(product, 0)


def _cut(number: float) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.floor(math.ldexp(fraction, WIDTH_BITS)), exponent - WIDTH_BITS)


class _Ruler:
    def __init__(self, error: float, noise: Noise, are_whole: bool) -> None:
        self.error, self.noise, self.are_whole = error, noise, are_whole
        self.least = least_bound(error, noise)
        self.slack = 0.5 * are_whole  # from a cell's edge to its first sample

    def variance(self, value: float) -> float:
        return self.noise.gain * max(value - self.noise.offset, 0) + self.noise.read * self.noise.read

    def width_within(self, bound: float) -> float:
        if self.are_whole:
            return 2.0 * math.floor(_cut(bound)) + 1
        return _cut(2 * bound) if bound < 0.5 else float(math.floor(_cut(2 * bound)))

    def widest_from(self, edge: float) -> float:
        bound = min(self.error * math.sqrt(self.variance(edge + self.slack)) * MARGIN, _WIDEST)
        return self.width_within(max(bound, self.least))

    def start_of_wider(self, width: float) -> float:
        """No wider cell can start before this."""
        reach = width / 2 - self.slack
        step = max(math.ldexp(1, math.frexp(reach)[1] - WIDTH_BITS), (0.5 + self.slack) * (width >= 1))
        sigma = (reach + step) / self.error
        signal = (sigma * sigma - self.noise.read * self.noise.read) / self.noise.gain
        return self.noise.offset + max(signal - self.slack, width)

    def whole_step(self, end: float, width: float, lift: float) -> tuple[float, float, float] | None:
        """(the next width, values that join the last cell, the lift that remains), if that is small."""
        wider = min(self.widest_from(end), self.width_within(width))
        while wider > width:
            owed = lift + (wider * wider - width * width) / 12
            near = math.floor((math.sqrt(width * width + 8 * max(owed, 0)) - width) / 2)
            choices = (min(joined, (wider - width) / 2) for joined in (near, near + 1))
            left, joined = min(((owed - j * (width + j) / 2, j) for j in choices), key=lambda c: abs(c[0]))
            if abs(left) <= _BIAS_SHARE * self.variance(end - width):
                return wider, joined, left
            wider = self.width_within(wider / 2 - 1)
        return None


def _from_the_dark_up(ruler: _Ruler, edge: float, width: float, top: float) -> Iterator[tuple[float, ...]]:
    """(edge, width, point, count) of each stretch. The last goes on for ever."""
    widest, count, lift = width * _MOST_GROWTH, 0, 0.0
    for _ in range(_MOST_TRIES if ruler.noise.gain else 0):
        start = ruler.start_of_wider(width)
        if not start < min(top, edge + width * 2.0**44) or width > widest:
            break
        count = max(math.ceil((start - edge) / width), count + count // 8 + 1)
        last, end = edge + (count - 1) * width, edge + count * width
        if ruler.are_whole:
            sigma = math.sqrt(ruler.variance(end))
            faded = lift * max(1 - count * width / (_BIAS_SIGMAS * sigma), 0) if sigma else 0
            if not (step := ruler.whole_step(end, width, faded)):
                continue
            wider, joined, lift = step
            point, end = last + width / 2, end + joined
        elif (wider := min(ruler.widest_from(end), ruler.width_within(width))) <= width:
            continue
        elif width < 1 <= wider:
            end = math.ceil(end - 0.5) + 0.5
            count = math.ceil((end - edge) / width)
            last = edge + (count - 1) * width
            point = (last + end) / 2
        else:
            # Two thirds of the lift, as the whole would pull down dark regions, which lie before the steps.
            point = last + width / 2 - _cut((wider * wider - width * width) / (18 * width))
        if count > 1:
            yield edge, width, edge + width / 2, count - 1
        yield last, end - last, point, 1
        edge, width, count = end, wider, 0
    yield edge, width, edge + width / 2, math.inf


def stretches(error: float, noise: Noise, are_whole: bool, top: float) -> np.ndarray:
    """float64 (n, FIELDS), up to the value `top`. The first also goes on downwards."""
    ruler = _Ruler(error, noise, are_whole)
    # With no read noise the first cells are too wide, and their samples stay as they are.
    bound = max(ruler.least, error * error * noise.gain * (2.0**-20 if noise.read else 2.0**-4))
    width = ruler.width_within(min(max(ruler.least if are_whole else bound, _FINEST), _WIDEST))
    around_zero = width - 1 if width > 1 and width % 2 == 0 else width
    centre = 0.0 if noise.offset >= 0 else noise.offset - noise.offset % around_zero
    low, high = centre - around_zero / 2, centre + around_zero / 2
    rows = [(low - width, width, low - width / 2, 1), (low, around_zero, centre, 1)]
    edges, widths, points, counts = np.array([*rows, *_from_the_dark_up(ruler, high, width, top)]).T
    keys = np.cumsum([-1, *counts[:-1]])
    return np.stack([edges, widths, points, keys], 1)
