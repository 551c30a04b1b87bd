"""Finds the grid, if there is one, from a sample of the values."""

import math

import numpy as np

from nextpix.encoder.sampling import sample_of, tally
from nextpix.format.values.grids import Grid
from nextpix.format.values.lines import nearest_on
from nextpix.format.values.scales import Bits
from nextpix.runtime.jit import inline, kernel

_PLANE_SAMPLE = 2048
_FEWEST_DISTINCT = 24  # a table of fewer is as cheap as a grid
_SMALLEST_PLANE = 400
_LARGEST_KEY = 1 << 26
_LARGEST_DECIMAL, _MOST_DECIMALS = 1 << 46, 22  # larger keys save less than their corrections cost


class _Decimals(Grid):
    """Too fine for the usual keys of 32 bits."""

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        return nearest_on(self.lines, values, np.int64)[:2]


def find_grid(
    values: np.ndarray, gaps: np.ndarray | None, distinct: np.ndarray, bits: Bits, each_plane: bool
) -> Grid | None:
    """`distinct` are the sorted values of a sample. GRIB files, for one, pack each plane on its own grid."""
    line = _fit_line(distinct, bits)
    common = Grid(bits, np.array([line])) if line else _find_decimals(distinct, bits)
    if not each_plane or len(values) == 1 or values[0].size < _SMALLEST_PLANE:
        return common

    def fit_plane(index: int) -> tuple[float, float] | None:
        sample = sample_of(values[index], _PLANE_SAMPLE)
        return _fit_line(
            tally(sample if gaps is None else sample[~sample_of(gaps[index], _PLANE_SAMPLE)])[0], bits
        )

    middle = fit_plane(len(values) // 2)
    if not middle or (line and middle[1] < 1.9 * line[1]):
        return common
    lines = [fit_plane(index) or line or _finest_line(plane, bits) for index, plane in enumerate(values)]
    return Grid(bits, np.array(lines))


def _find_decimals(distinct: np.ndarray, bits: Bits) -> Grid | None:
    """Doubles that were rounded or printed to so many places that a sample shows no single step."""
    if bits.dtype.itemsize < 8 or bits.zeros or len(distinct) < _FEWEST_DISTINCT:
        return None
    size = max(-distinct.item(0), distinct.item(-1))
    most = min(math.floor(math.log10(_LARGEST_DECIMAL) - math.log10(size)), _MOST_DECIMALS)

    def have_more(places: int) -> bool:
        return int(np.count_nonzero(distinct.round(places) != distinct)) > len(distinct) // 256

    if most < 0 or have_more(most):
        return None
    while most and not have_more(most - 1):
        most -= 1
    return _Decimals(bits, np.array([[0, float(f"1e-{most}")]]))


def _finest_line(plane: np.ndarray, bits: Bits) -> tuple[float, float]:
    """For a plane that shows no grid of its own, often because it is constant."""
    middle = np.sort(plane, None)[plane.size // 2]
    step = _spacing(float(middle), bits.dtype) / 2
    return (float(middle), step) if math.isfinite(middle) and step else (0.0, 1.0)


def _spacing(size: float, dtype: np.dtype) -> float:
    return math.ldexp(1, math.frexp(size)[1] - 1 - int(np.finfo(dtype).nmant))


def _fit_line(distinct: np.ndarray, bits: Bits) -> tuple[float, float] | None:
    if len(distinct) < _FEWEST_DISTINCT:
        return None
    points = distinct.astype(np.float64)
    size = max(-points[0].item(), points[-1].item())
    if not 1e-100 < size < 1e100:
        return None
    spacing = _spacing(size, bits.dtype)
    coarse_spacing = spacing * 2.0**bits.zeros
    noise = max(min(coarse_spacing, size * 2.0**-23), size * 2.0**-46, spacing)
    finest = max(1.5 * spacing, 0.75 * coarse_spacing, (points[-1] - points[0]).item() / _LARGEST_KEY)
    distances = np.sort(points[1:] - points[:-1])
    # The smallest distances may be to values that lie off the grid, such as a marker.
    for guess in dict.fromkeys(distances[[2, 0, len(distances) // 8]].tolist()):
        offset, step = _fit(points, guess, min(noise, guess / 5)) if guess > 0.9 * finest else (0, 0)
        if step >= finest:
            return _tidied(distinct, offset, step)
    return None


def _tidied(distinct: np.ndarray, offset: float, step: float) -> tuple[float, float]:
    """People choose round numbers, and the very ones they chose need no corrections."""
    middle = distinct.item(len(distinct) // 2)
    lines = [(offset, step)]
    for tidy in {float(f"{step:.3g}"), 2.0 ** round(math.log2(step))}:
        if abs(tidy - step) < step / 1024:
            lines = [(middle - round((middle - offset) / step) * tidy, tidy), *lines]
            if abs(offset / tidy) < _LARGEST_KEY:
                lines = [(0.0, tidy), *lines]
    best, most = lines[0], -1
    for line in lines if len(lines) > 1 else ():
        hits = int(np.count_nonzero(nearest_on(np.array([line]), distinct, np.int32)[1] == distinct))
        best, most = (line, hits) if hits > most else (best, most)
        if hits == len(distinct):
            break
    return best


@inline
def _refined_step(points: np.ndarray, step: float, noise: float) -> tuple[float, float]:
    """From ever longer distances between neighbours: (step, its doubt). Zero if they do not fit."""
    doubt = 2 * noise
    for _ in range(3):
        length = multiples = runs = tested = fitting = 0.0
        running, inverse = False, 1 / step
        for index in range(1, len(points)):
            distance = points[index] - points[index - 1]
            multiple = np.rint(distance * inverse)
            slack = 2 * noise + multiple * doubt
            telling = (multiple <= 1) | (slack < step / 3)
            fits = telling & (multiple > 0) & (abs(distance - multiple * step) <= slack)
            length, multiples = length + distance * fits, multiples + multiple * fits
            tested, fitting, runs = tested + telling, fitting + fits, runs + (fits > running)
            running = fits
        if fitting <= 0.8 * tested:
            return 0.0, 0.0
        step, doubt = length / multiples, 2 * noise * np.sqrt(runs) / multiples
    return step, doubt


@inline
def _regress(
    points: np.ndarray, offset: float, step: float, noise: float, reach: float
) -> tuple[float, float, float]:
    """Least squares over the points near the line and within `reach` steps: (offset, step, their count)."""
    count = keys = squares = errors = products = 0.0
    inverse = 1 / step
    for point in points:
        key = np.rint((point - offset) * inverse)
        error = point - offset - key * step
        if abs(key) <= reach and abs(error) <= noise:
            count, keys, squares = count + 1, keys + key, squares + key * key
            errors, products = errors + error, products + key * error
    spread = count * squares - keys * keys
    if spread <= 0:
        return offset, step, count
    slope = (count * products - keys * errors) / spread
    return offset + (errors - slope * keys) / count, step + slope, count


@kernel
def _fit(points: np.ndarray, guess: float, noise: float) -> tuple[float, float]:
    """(offset, step), with a step of zero unless nearly all the points lie within `noise` of the grid."""
    step, doubt = _refined_step(points, guess, noise)
    if not step:
        return 0.0, 0.0
    anchor = len(points) // 2
    while anchor + 2 < len(points) and abs(points[anchor + 1] - points[anchor] - step) > 2 * noise:
        anchor += 1  # a point one step from its neighbour is surely on the grid
    offset = points[anchor if anchor + 2 < len(points) else len(points) // 2]
    reach = max(step / (8 * doubt), 4.0)
    allowed = len(points) // 64 + 1
    while True:
        offset, step, _ = _regress(points, offset, step, step / 3, reach)
        if not reach * step < points[-1] - points[0] or not step > 0:
            break
        reach *= 8
    offset, step, _ = _regress(points, offset, step, 2 * noise, np.inf)
    offset, step, count = _regress(points, offset, step, 1.25 * noise, np.inf)
    return offset, step if count >= len(points) - allowed else 0.0
