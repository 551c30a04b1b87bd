"""What is settled before training: the tile, its order, the units and the reach of the direct path."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix.format.codes import LARGEST_TOP
from nextpix.format.models import Model
from nextpix.format.models.roles.sweep import CDF_POINTS, CDF_REACH

INPUT_UNIT = 1024  # a whole-number input n stands for n / 1024
_STEPS_PER_SPREAD = 1024  # at which real values are scored and sampled
_SPIKE_SHARE = 0.01
_SPIKE_WIDTH = 4  # saturated pixels often scatter over the last few indices
_SPIKE_WINDOW = 12
_UNBOUNDED = 1e30


@dataclass(frozen=True)
class SweepDesign:
    """The fields are the model's parameters and tensors of these names."""

    height: int
    width: int
    components: int
    top: int
    order: np.ndarray  # (pixels,): each step's place in the tile
    units: np.ndarray  # lowest value, step between indices, spread
    views: np.ndarray  # (views, 3): lowest, highest, gain
    means: np.ndarray  # (views, pixels)
    neighbours: np.ndarray  # (pixels, window): view * pixels + step; a pixel's own step means none

    @classmethod
    def of_model(cls, model: Model) -> "SweepDesign":
        stored: dict[str, Any] = model.params | model.tensors
        return cls(**{name: stored[name] for name in cls.__annotations__})

    def stored(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        params = {name: int(value) for name, value in vars(self).items() if name not in tensors}
        sigmas = np.linspace(-CDF_REACH, CDF_REACH, CDF_POINTS if self.components else 0)
        return params, tensors | {"normal_cdf": np.array([math.erfc(-x / 2**0.5) / 2 for x in sigmas])}

    @property
    def spacing(self) -> float:
        """The distance between two indices, in the model's units."""
        return float(self.units[1] / self.units[2])

    def normalised(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.units[0]) / self.units[2]).astype(np.float32)

    def spikes(self, images: np.ndarray) -> tuple[bool, bool]:
        """Whether normalised images pile up at the lowest and at the highest index."""
        return _spikes(images / self.spacing, self.top) if self.components else (False, False)

    def offsets(self) -> np.ndarray:
        """A number for each neighbour, the same wherever it lies the same way from its pixel."""
        view, step = np.divmod(self.neighbours.astype(np.int64), len(self.order))
        rows, columns = np.divmod(self.order.astype(np.int64), self.width)
        down, across = rows[step] - rows[:, None], columns[step] - columns[:, None]
        keys = (view * 2 * self.height + down) * 2 * self.width + across
        return np.unique(keys.ravel(), return_inverse=True)[1]


def choose_design(
    tiles: np.ndarray, ends: tuple[float, float], components: int, direct: int, order: np.ndarray
) -> SweepDesign:
    """`tiles` is a float64 sample (tiles, height, width) with NaN in the gaps; `ends` is the data's range."""
    height, width = tiles.shape[1:]
    values = tiles.reshape(len(tiles), -1)[:, order]
    top, units = _top_and_units(values, *ends) if components else (1, np.array([0.0, 1, 1]))
    spacing, images = units[1] / units[2], (values - units[0]) / units[2]

    # Besides the value, the direct path sees whether a pixel is background, and just how saturated it is.
    views = [(-_UNBOUNDED, _UNBOUNDED, INPUT_UNIT)]
    at_lowest, at_highest = _spikes(images / spacing, top) if components else (False, False)
    if at_lowest:
        views.append((0, spacing, INPUT_UNIT / spacing))
    if at_highest:
        gain = 2 * INPUT_UNIT / (_SPIKE_WIDTH * spacing)
        views.append(((top - _SPIKE_WIDTH) * spacing, top * spacing, gain))
    means = [mean_image(images.clip(lowest, highest)) for lowest, highest, _ in views]

    nearest = _nearest_earlier(order, width, direct)
    windows = [nearest, *(view * len(order) + nearest[:, :_SPIKE_WINDOW] for view in range(1, len(views)))]
    tensors = (np.array(views, "f4"), np.array(means, "f4"), np.hstack(windows).astype(np.uint16))
    return SweepDesign(height, width, components, top, order.astype(np.uint16), units, *tensors)


def mean_image(images: np.ndarray) -> np.ndarray:
    """Over the first axis, leaving out NaN. A pixel that is never there gets the overall mean."""
    counts, sums = np.isfinite(images).sum(0), np.nansum(images, 0, np.float64)
    return np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))


def _top_and_units(values: np.ndarray, lowest: float, highest: float) -> tuple[int, np.ndarray]:
    span = (highest - lowest) or 1.0
    spread = max(span * float(np.nanstd((values - mean_image(values)) / span)), span / 4096)
    is_whole = not np.nansum(values % 1)
    step = max(spread / _STEPS_PER_SPREAD, 1.0 if is_whole else 0.0)
    return min(math.ceil(span / step), LARGEST_TOP), np.array([lowest, step, spread])


def _spikes(indices: np.ndarray, top: int) -> tuple[bool, bool]:
    if top < 8 * _SPIKE_WIDTH:
        return False, False
    least = _SPIKE_SHARE * np.isfinite(indices).sum()
    return bool((indices < 0.5).sum() > least), bool((indices > top - _SPIKE_WIDTH + 0.5).sum() > least)


def _nearest_earlier(order: np.ndarray, width: int, count: int) -> np.ndarray:
    rows, columns = np.divmod(order, width)
    nearest = np.repeat(np.arange(len(order))[:, None], max(count, 1), 1)
    for k in range(len(order)):
        distances = (rows[:k] - rows[k]) ** 2 + (columns[:k] - columns[k]) ** 2
        nearest[k, : min(k, count)] = np.argsort(distances, kind="stable")[:count]
    return nearest
