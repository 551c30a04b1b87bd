"""Variance against brightness, from the finest detail of planes or of their differences.

A sensor's noise is as strong between next neighbours as between pixels two or three apart, while a scene's
detail grows with distance. That tells where the variance is noise, and where it is only a ceiling for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CURVATURE = np.array([1, -2, 1]) / np.sqrt(6)  # its squares sum to 1, so it keeps the variance of noise
_BLOCK = 8
_BUSY = 2.5  # a block with this much more variance three pixels apart shows the scene
_OVERLAP = 3.8  # neighbouring residuals overlap, so this many count as one
_LEAST_IN_A_BIN = 80
_DRIFT_BINS = np.geomspace(0.01, 0.7, 12)  # their edges, as shares of the pixels
_MOST_TEXTURE = 0.15  # excess of variance two pixels apart


class Detail(NamedTuple):
    """An entry for each pixel of the blocks that are not busy."""

    key: np.ndarray  # what it is sorted into bins by
    level: np.ndarray
    square: np.ndarray
    near: np.ndarray  # its block's variance between next neighbours
    far: np.ndarray  # and two pixels apart


class VarianceCurve(NamedTuple):
    """An entry for each bin of brightness."""

    level: np.ndarray
    variance: np.ndarray
    error: np.ndarray  # of the variance, as a share of it
    texture: np.ndarray  # the excess of variance two pixels apart, as far as it is beyond chance

    def where(self, chosen: np.ndarray) -> "VarianceCurve":
        return VarianceCurve(*(column[chosen] for column in self))

    def of_noise(self) -> "VarianceCurve":
        """The bins with next to no texture, less that. Detail at least doubles from one pixel to two."""
        kept = self.where(np.abs(self.texture) < _MOST_TEXTURE)
        return kept._replace(variance=kept.variance * (1 - np.abs(kept.texture)))


def filtered(plane: np.ndarray, taps: np.ndarray, apart: int = 1) -> np.ndarray:
    """Three taps along both axes. NaN where they reach a gap or the edge."""
    result = np.pad(plane, apart, constant_values=np.nan)
    for _ in range(2):
        length = len(result) - 2 * apart
        result = np.transpose(sum(tap * result[k * apart :][:length] for k, tap in enumerate(taps)))
    return result


def detail_of_plane(plane: np.ndarray) -> Detail:
    return _detail(plane, filtered(plane, np.full(3, 1 / 3)))


def difference(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted so that the scene cancels in spite of flicker or bleaching, and the level of its variance."""
    change, total = (np.nan_to_num(filtered(one, _CURVATURE)) for one in (second - first, second + first))
    growth = np.clip(np.vdot(change, total) / (np.vdot(total, total) or 1), -0.5, 0.5)
    a, b = np.array([1 + growth, 1 - growth]) / np.hypot(1 + growth, 1 - growth)
    return b * second - a * first, a * a * first + b * b * second


def detail_of_difference(change: np.ndarray, level: np.ndarray) -> Detail:
    """For a scene that may have changed. Variance is linear in brightness, so levels mix as variances do."""
    return _detail(change, filtered(level, _CURVATURE**2))


def whole_difference(change: np.ndarray, level: np.ndarray, key: np.ndarray) -> Detail:
    """For a still scene, where every pixel counts by itself. `far` is then the whole variance."""
    is_valid = change == change
    rest = np.full_like(change, np.nan)
    rest[is_valid] = _without_drift(change[is_valid], level[is_valid])
    fine = filtered(rest, _CURVATURE) ** 2
    near, far = _block_means(fine), _block_means(np.where(fine == fine, rest**2, np.nan))
    is_valid &= _block_means(np.abs(change)) > 1e-13 * np.abs(level)
    is_valid &= key == key
    return Detail(*(np.nan_to_num(column[is_valid]) for column in (key, level, rest**2, near, far)))


def _without_drift(change: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Less its line against the level. Unweighted, that line would carry the bright noise into the dark."""
    if not change.any():
        return change
    basis = np.c_[np.ones(len(level)), level - level.mean()]
    bins = np.quantile(level, _DRIFT_BINS).searchsorted(level)
    squares = (change - basis @ np.linalg.lstsq(basis, change)[0]) ** 2
    variance = np.bincount(bins, squares)[bins] / np.bincount(bins)[bins]
    weights = (variance + np.mean(change**2) / 1e4) ** -0.5
    return change - basis @ np.linalg.lstsq(basis * weights[:, None], change * weights)[0]


def surroundings(plane: np.ndarray) -> np.ndarray:
    """The mean of each pixel's neighbours."""
    padded = np.pad(plane, 1, constant_values=np.nan)
    sums, counts = (
        (filtered(one, np.ones(3)) - one)[1:-1, 1:-1]
        for one in (np.nan_to_num(padded), 1.0 * (padded == padded))
    )
    return sums / np.where(counts > 2, counts, np.nan)


def expected_level(level: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    """What each pixel's neighbours and its `others` exposures predict for it, free of its own noise."""
    around = surroundings(level)
    if not others:
        return around
    surprise, hint = np.nan_to_num(level - around), np.nan_to_num(np.mean(others, 0) - around)
    return around + hint * np.clip(np.vdot(surprise, hint) / (np.vdot(hint, hint) or 1), 0, 1)


def has_moved(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether much of the finest detail turns up in another place. Then that detail is no noise."""
    a, b = (np.nan_to_num(filtered(one, _CURVATURE)) for one in (first, second))
    a, b = np.sign(a), np.sign(b)  # so that no single bright spot decides
    matches = np.fft.irfft2(np.fft.rfft2(a) * np.fft.rfft2(b).conj(), a.shape) / a.size
    return bool(matches.max() > max(matches[0, 0], 0) + 0.12 + 10 / np.sqrt(a.size))


def _detail(field: np.ndarray, level: np.ndarray) -> Detail:
    squares = [filtered(field, _CURVATURE, apart) ** 2 for apart in (1, 2, 3)]
    near, far, farther = map(_block_means, squares)
    # What is left of a constant or a ramp is rounding in this arithmetic.
    is_quiet = (farther < _BUSY * near) & (far == far) & (near > 1e-26 * level**2) & (level == level)
    return Detail(*(column[is_quiet] for column in (level, level, squares[0], near, far)))


def _block_means(plane: np.ndarray) -> np.ndarray:
    """At each pixel of the block."""
    rows, columns = (np.arange(length) // _BLOCK for length in plane.shape)
    blocks = rows[:, None] * len(columns) + columns
    sums, counts = (
        np.bincount(blocks.ravel(), one.ravel()) for one in (np.nan_to_num(plane), plane == plane)
    )
    return (sums / np.where(counts, counts, np.nan))[blocks]


def curve_of(details: Sequence[Detail], sigmas: float = 2, overlap: float = _OVERLAP) -> VarianceCurve:
    """Bins at least `sigmas` wide. Narrower ones would sort a flat background by its own noise."""
    columns = np.concatenate(details, 1)
    columns = columns[:, np.argsort(columns[0])]
    key, columns = columns[0], columns[1:]
    total, sums = len(key), np.r_[0, columns[1].cumsum()]
    edges, least = [0], int(_LEAST_IN_A_BIN * overlap)
    while total - (start := edges[-1]) >= least:
        end = start + least
        low = key[start if start else total // 500]
        for _ in range(3):
            sigma = np.sqrt(max(sums[end] - sums[start], 0) / (end - start))
            width = max(sigmas * sigma, (low - key[0]) / 6)
            end = max(int(key.searchsorted(max(low + width, key[end - 1]), "right")), end)
        end = _in_a_valley(key, end, sigma) if sigmas > 1 else end
        edges.append(end if total - end >= least else total)
    counts = np.diff(edges)
    means = np.add.reduceat(columns, edges[:-1], 1) / counts if len(counts) else np.zeros((4, 0))
    excess = means[3] / np.where(means[2], means[2], np.nan) - 1
    texture = np.sign(excess) * np.maximum(np.abs(excess) - 1.5 * np.sqrt(2 * _OVERLAP / counts) - 0.03, 0)
    curve = VarianceCurve(means[0], means[1], np.sqrt(2 * overlap / counts), texture)
    return curve.where(curve.variance > 0)


def least_noise(planes: Sequence[np.ndarray]) -> float | None:
    """Sigma where it is lowest, whatever law it follows. None unless most of the finest detail is noise."""
    curve = curve_of([detail_of_plane(plane) for plane in planes]).of_noise()
    pixels = sum(np.count_nonzero(plane == plane) for plane in planes)
    is_noisy = 2 * _OVERLAP * (curve.error**-2).sum() > pixels / 2
    return float(np.sqrt(curve.variance.min())) if is_noisy else None


def _in_a_valley(key: np.ndarray, end: int, sigma: float) -> int:
    """An edge at `end` or a little later that does not cut through the peak of a background."""
    places = key.searchsorted(key[end - 1] + sigma / 2 * np.arange(9), "right")
    counts = np.diff(places)
    return int(places[np.argmax(counts <= 2 * counts.min() + 10)])
