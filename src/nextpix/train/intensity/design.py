"""How much a new intensity model of each level looks at, and how large it is."""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.intensity import DEPTHS, DIRECT, FIRST_TRAIL, FIXED_INPUTS
from nextpix.train.intensity import cells


class IntensityDesign(NamedTuple):
    inputs: int
    hidden: tuple[int, ...]
    direct_taps: int
    local_taps: int
    local_rates: tuple[float, float, float]
    learning_inputs: int  # how many of the network's inputs the output layer also learns from
    learning_rates: tuple[float, float, float]
    # The rest are the parameters of these names.
    learning_stride: int
    tails: int
    skews: int
    front_pixels: int
    least_strip_rows: int
    fit_stride: int  # the direct path is fitted to one pixel in so many
    phase_effort: int  # weights by phase are tried: 0 never, 1 for colour, 2 always


# For the same time, an output layer that learns from the inputs gains more than more inputs or hidden units.
DESIGNS = {
    "fast": IntensityDesign(32, (16,), 20, 0, (0.9, 4, 0.55), 0, (6e-6, 1.2, 1.2), 256, 5, 1, 300, 32, 48, 0),
    "default": IntensityDesign(
        32, (16, 32), 30, 5, (0.89, 2.5, 0.55), 32, (6e-6, 1.3, 1.3), 256, 6, 3, 120, 32, 40, 1
    ),
    "max": IntensityDesign(
        112, (160, 96, 128), 48, 20, (0.91, 6, 0.55), 112, (5e-6, 1.1, 1.0), 48, 8, 5, 24, 64, 6, 2
    ),
}
PARAMETERS = IntensityDesign._fields[7:]


def tensors_for(size: IntensityDesign) -> dict[str, np.ndarray]:
    """Everything that the predictor's features need."""
    flags = cells.FLAGS[: size.inputs // 16 - (size.inputs < 48)]
    contrasts = [pair for pair in cells.contrasts() if size.local_taps or pair[0][0] != DIRECT]
    contrasts = contrasts[: size.inputs - FIXED_INPUTS - len(flags)]
    trails = cells.TRAILS[: max(first[0] for first, _ in contrasts) + 1 - FIRST_TRAIL]
    depths, scale_weights = range(DEPTHS), np.array(list(cells.SCALE_TERMS.values()))
    places = {
        "direct_taps": [cells.direct_taps(depth)[: size.direct_taps] for depth in depths],
        "local_taps": np.reshape(
            [cells.local_taps(depth)[: size.local_taps] for depth in depths], (DEPTHS, -1, 2, 4)
        ),
        "scale_cells": [list(cells.SCALE_TERMS)] * DEPTHS,
        "contrasts": contrasts,
        "flags": flags,
        "trail_sources": [source for source, _, _ in trails],
        "trail_parents": [[(FIRST_TRAIL + k, *at) for at in trail[2]] for k, trail in enumerate(trails)],
    }
    numbers = {
        "direct_weights": np.zeros((DEPTHS, size.direct_taps)),
        "local_rates": size.local_rates,
        "scale_weights": [scale_weights / scale_weights.sum()] * DEPTHS,
        "scale_floor": [0.12],
        "trail_rates": [rate for _, rate, _ in trails],
        "learning_rates": size.learning_rates,
        "learning_priors": [2e-6] * size.hidden[-1] + [2.5e-7] * size.learning_inputs,
    }
    return {name: np.array(items, np.int8) for name, items in places.items()} | {
        name: np.array(items, np.float32) for name, items in numbers.items()
    }
