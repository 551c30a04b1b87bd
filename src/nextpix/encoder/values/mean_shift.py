"""Whether rounding under the noise would move the mean of a region.

Its cells have no bias for data that fills them evenly. Counts in coarse steps, such as 12 bits shifted
into 16, can all lie to one side of their points.
"""

import numpy as np

from nextpix.format.noise import Noise
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import int64, kernel

_RUN, _LEAST_RUNS, _WIDEST_STRIDE = 64, 256, 31  # runs of neighbours are sampled
_LEVELS = 256  # of brightness, two sigmas apart; brighter ones start again
_COUNT, _MOVES, _SQUARES, _VARIANCE, _NOISY, _SUMS = range(6)
_UP_TO_ERROR, _ALLOWED = 0.5, 0.02  # sigmas. Noise does not fill wider cells evenly
_STANDARD_ERRORS = 4.5
_LEAST_NOISY = 0.4  # share of neighbours that differ by half a sigma; noise gives 0.7


def shifts_means(values: np.ndarray, points: np.ndarray, error: float, noise: Noise) -> bool:
    """Both are flat. A region without noise moves as a whole under any bound, and does not count."""
    if error > _UP_TO_ERROR:
        return False
    length = min(_RUN, values.size)
    rows = values.size // length
    stride = min(max(rows // _LEAST_RUNS, 1), _WIDEST_STRIDE) | 1  # odd, to fall in step with few widths
    with np.errstate(invalid="ignore"):  # signalling NaN
        before, after = (
            read_only(each[: rows * length].reshape(rows, length)[::stride], np.float64)
            for each in (values, points)
        )
    sums = np.zeros((_SUMS, _LEVELS))
    _sum_by_level(before, after, *noise, sums)
    allowed = _ALLOWED * np.sqrt(sums[_VARIANCE] * sums[_COUNT])
    is_shifted = np.abs(sums[_MOVES]) > allowed + _STANDARD_ERRORS * np.sqrt(sums[_SQUARES])
    return bool((is_shifted & (sums[_NOISY] > _LEAST_NOISY * sums[_COUNT])).any())


@kernel
def _sum_by_level(
    values: np.ndarray, points: np.ndarray, gain: float, offset: float, read: float, sums: np.ndarray
) -> None:
    """A sample counts at its neighbour's level, since its own would sort it by its own noise."""
    for index in range(1, len(values)):
        value, neighbour = values[index], values[index - 1]
        move, variance = points[index] - value, gain * max(value - offset, 0.0) + read * read
        sigma = np.sqrt(gain * max(neighbour - offset, 0.0) + read * read)
        level = (neighbour - offset) / (sigma + read) if sigma else 0.0
        if abs(level) < 2.0**50 and move * move + variance < 2.0**400:  # and so none is NaN
            at = int64(np.floor(level)) % _LEVELS
            sums[_COUNT, at] += 1
            sums[_MOVES, at] += move
            sums[_SQUARES, at] += move * move
            sums[_VARIANCE, at] += variance
            sums[_NOISY, at] += abs(value - neighbour) > sigma / 2
