"""Samples that say nothing about the noise: gaps, saturation, hot and dead pixels, and cosmic rays."""

import math

import numpy as np

_LEAST_IN_A_BIN = 200


def marks(values: np.ndarray) -> tuple[list[float], float]:
    """The flags that pile up at either end of the values, and the lowest of them at the top."""
    distinct, counts = np.unique(values[values == values], return_counts=True)
    found, saturation = [], math.inf
    while len(distinct) > 2:
        steps = np.diff(distinct)
        is_apart = counts[0] > 8 and steps[0] > 8 * np.median(steps[1:9]) and counts[0] > 4 * counts[1]
        is_flag = distinct[0] in (-1, -2) and (counts[0] > counts[1] / 2 or _are_counts(distinct, counts))
        if is_apart or (is_flag and not (distinct % 1).any()):
            found.append(float(distinct[0]))
            distinct, counts = distinct[1:], counts[1:]
        elif counts[-1] > 2 * counts[-2] + 4 or (counts[-1] > 4 and steps[-1] > 64 * np.median(steps)):
            found.append(saturation := float(distinct[-1]))
            distinct, counts = distinct[:-1], counts[:-1]
        else:
            break
        if len(found) == 6:
            break
    return found, saturation


def _are_counts(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Noise around zero would have about as many values of 1 and 2 as of -1 and -2."""
    below, above = (counts[np.isin(distinct, (sign, 2 * sign))].sum() for sign in (-1, 1))
    return bool(abs(below - above) > (below + above) / 4)


def stuck(plane: np.ndarray) -> np.ndarray:
    """Pixels, or two together, that stand out far more than a focused spot does."""
    padded = np.pad(plane, 1, "reflect")
    height, width = plane.shape
    ring = [padded[y : y + height, x : x + width] for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    ordered = np.sort(np.stack(ring, -1))
    low, high = ordered[..., 1], ordered[..., -2]
    spreads = (high - low)[high > low]
    if 2 * len(spreads) < np.count_nonzero(high == high):  # among sparse photons, only far more than one
        spreads = 8 * (plane - high)[plane > high]
    margin = 4 * (high - low) + (2 * np.median(spreads) if len(spreads) else 0)
    return (plane > high + margin) | (plane < low - margin)


def struck(first: np.ndarray, second: np.ndarray, least: float) -> np.ndarray:
    """Pixels whose two exposures differ far more than others as bright do, and by more than `least`."""
    result = np.zeros(first.size, bool)
    darker, change = np.minimum(first, second).ravel(), (second - first).ravel()
    order = np.argsort(darker, kind="stable")[: np.count_nonzero(darker == darker)]
    if len(order):
        # Bins narrow towards the bright end, where few pixels span much of the range.
        from_top = np.unique(np.geomspace(_LEAST_IN_A_BIN, max(len(order), _LEAST_IN_A_BIN), 16).astype(int))
        edges = np.r_[len(order) - from_top, np.arange(0, len(order) // 2, max(len(order) // 16, 1000))]
        starts = np.unique(darker[order].searchsorted(darker[order[edges[edges >= 0]]]))
        for members in np.split(order, starts[starts > 0]):
            away = np.abs(change[members] - np.median(change[members]))
            result[members] = away > max(2.5 * np.quantile(away, 0.95), least)
    return result.reshape(first.shape)
