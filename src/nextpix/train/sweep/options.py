"""The options of a sweep model: their limits, and whether they suit a model to start from."""

import math
from typing import Any

import numpy as np

from nextpix.errors import SettingsError
from nextpix.format import models
from nextpix.format.models.file import LARGEST_FILE
from nextpix.format.models.graphs.sweep import MOST_HIDDEN, MOST_PIXELS
from nextpix.format.models.roles.sweep import MOST_COMPONENTS
from nextpix.train.sweep.design import SweepDesign

_MOST_DIRECT = 1000  # the graph's window must also hold the other views


def shape_of(model: models.Model) -> dict[str, Any]:
    order, last = model.tensors["order"], model.tensors["neighbours"][-1]
    return {
        "tile": (model.params["height"], model.params["width"]),
        "hidden": len(model.tensors["b"]) if model.tensors["V"].any() else 0,
        "direct": int((last < len(order) - 1).sum()),
        "order": "raster" if np.array_equal(order, np.arange(len(order))) else "random",
        "components": model.params["components"],
    }


def conflicts(model: models.Model, options: dict[str, Any]) -> list[str]:
    own = shape_of(model)
    return [name for name in own if options.get(name) not in (None, own[name])]


def check_options(order: Any, tile: Any, **numbers: Any) -> None:
    if order not in (None, "raster", "random"):
        raise SettingsError(f"order must be 'raster' or 'random', not {order!r}")
    if tile is not None and not (
        isinstance(tile, tuple)
        and len(tile) == 2
        and all(isinstance(side, int) and side > 0 for side in tile)
        and math.prod(tile) <= MOST_PIXELS
    ):
        raise SettingsError(f"tile must be (height, width), of at most {MOST_PIXELS} pixels, not {tile!r}")
    whole = {"hidden": MOST_HIDDEN, "direct": _MOST_DIRECT, "components": MOST_COMPONENTS}
    real = {"decay": 1e9, "dropout": 0.9, "shifted": 1, "rate": 1, "abs_error": 1e300}
    for name, value in numbers.items():
        kinds, highest = ((int,), whole[name]) if name in whole else ((int, float), real[name])
        lowest = 1e-6 if name == "rate" else 0
        if value is not None and not (isinstance(value, kinds) and lowest <= value <= highest):
            raise SettingsError(f"{name} must be a number from {lowest} to {highest:g}, not {value!r}")


def check_size(design: SweepDesign, hidden: int) -> None:
    (pixels, window), outputs = design.neighbours.shape, 3 * design.components or 1
    if pixels * (hidden * (2 + outputs) + (window + 8) * (2 + 2 * outputs)) > 0.95 * LARGEST_FILE:
        raise SettingsError(
            f"the model would pass {LARGEST_FILE >> 20} MiB; use a smaller tile or fewer units"
        )
