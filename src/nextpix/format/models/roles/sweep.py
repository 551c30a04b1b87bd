"""A sweep model: separate weights for every pixel of a tile of fixed size. See docs/format/sweep.md."""

import numpy as np

from nextpix.format.codes import LARGEST_TOP
from nextpix.format.models.graphs import sweep
from nextpix.format.models.model import Model

GRAPH = sweep
MOST_COMPONENTS = 16
MOST_VIEWS = 4
LARGEST_LOG = 16.0  # logits and log precisions are clamped to this
CDF_REACH, CDF_PER_SIGMA = 6.0, 64  # `normal_cdf` covers this many sigmas each way, in steps this fine
CDF_POINTS = round(2 * CDF_REACH * CDF_PER_SIGMA) + 1
_FINITE = 1e300


def check(model: Model) -> None:
    pixels = model.param("height", 1, sweep.MOST_PIXELS) * model.param("width", 1, sweep.MOST_PIXELS)
    if pixels > sweep.MOST_PIXELS:
        raise model.malformed(f"its tile has more than {sweep.MOST_PIXELS} pixels")
    components = model.param("components", 0, MOST_COMPONENTS)  # 0 is Bernoulli
    outputs = 3 * components or 1
    model.param("top", 1, LARGEST_TOP if components else 1)
    sweep.check(model, pixels, outputs)

    if len(np.unique(model.tensor("order", np.uint16, (pixels,), 0, pixels - 1))) < pixels:
        raise model.malformed("its order must visit every pixel once")
    if model.tensor("units", np.float64, (3,), -_FINITE, _FINITE)[1:].min() <= 0:
        raise model.malformed("its step and spread must be above zero")
    views = len(model.tensor("views", np.float32, (range(1, MOST_VIEWS + 1), 3), -_FINITE, _FINITE))
    model.tensor("means", np.float32, (views, pixels), -_FINITE, _FINITE)
    model.tensor("neighbours", np.uint16, model.tensors["R"].shape[:2], 0, views * pixels - 1)
    model.tensor("output_scale", np.float32, (pixels, outputs), -_FINITE, _FINITE)
    model.tensor("output_bias", np.float32, (pixels, outputs), -_FINITE, _FINITE)
    model.tensor("normal_cdf", np.float64, (CDF_POINTS if components else 0,), 0, 1)
