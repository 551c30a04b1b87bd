"""All that nextpix uses of xarray's private side."""

import warnings
from typing import Any

import numpy as np
import xarray
from xarray import conventions


def relations(variable: xarray.Variable) -> dict[str, Any]:
    """With `decode_coords="all"`, attributes such as grid_mapping and bounds live in the encoding."""
    return {key: variable.encoding[key] for key in conventions.CF_RELATED_DATA if key in variable.encoding}


def survives(variable: xarray.Variable, encoding: dict[str, Any]) -> bool:
    """Whether every value comes back when xarray packs the variable so. This reads it."""
    trial = xarray.Variable(variable.dims, variable.data, encoding=encoding)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        stored = conventions.encode_cf_variable(trial)
        return conventions.decode_cf_variable("", stored).equals(variable)
