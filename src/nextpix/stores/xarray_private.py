"""All that nextpix uses of xarray's private side."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray
from xarray import conventions
from xarray.backends.h5netcdf_ import H5NetCDFArrayWrapper as H5NetCDFArrayWrapper
from xarray.backends.netCDF4_ import NetCDF4ArrayWrapper as NetCDF4ArrayWrapper
from xarray.core.indexing import LazilyIndexedArray


def relations(variable: xarray.Variable) -> dict[str, Any]:
    """With `decode_coords="all"`, attributes such as grid_mapping and bounds live in the encoding."""
    return {key: variable.encoding[key] for key in conventions.CF_RELATED_DATA if key in variable.encoding}


def survives(variable: xarray.Variable, encoding: dict[str, Any]) -> bool:
    """Whether every value comes back when xarray packs the variable so. This reads it."""
    trial = xarray.Variable(variable.dims, variable.data, encoding=encoding)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        stored = conventions.encode_cf_variable(trial)
        return conventions.decode_cf_variable("", stored).equals(variable)


def amend_opening(
    store: Any, reader: type, applies: Callable[[Any], bool], amend: Callable[[xarray.Variable], None]
) -> None:
    """Where `applies` to a variable of the engine's own library, xarray's is amended and read by `reader`."""
    usual = store.open_store_variable

    @functools.wraps(usual)
    def open_store_variable(self: Any, name: str, var: Any) -> xarray.Variable:
        variable = usual(self, name, var)
        if applies(var):
            variable._data = LazilyIndexedArray(reader(name, self))
            amend(variable)
        return variable

    store.open_store_variable = open_store_variable


def h5py_dataset(h5netcdf_variable: Any) -> Any:
    return h5netcdf_variable._h5ds
