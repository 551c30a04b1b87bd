"""Importing this lets both of xarray's netCDF engines read nextpix variables, and save what they read."""

import contextlib
import functools
from typing import Any

import h5py
import xarray

from nextpix.hdf5 import callbacks, h5py_private, library
from nextpix.hdf5.filter import MODEL_ATTRIBUTE_PREFIX
from nextpix.hdf5.parameters import FILTER_ID
from nextpix.stores import xarray_private


# A worker of dask's imports this module as it unpickles one of these two, and so has the filter.
class ReadByNetCDF4(xarray_private.NetCDF4ArrayWrapper):
    __slots__ = ()


class ReadByH5netcdf(xarray_private.H5NetCDFArrayWrapper):
    __slots__ = ()


def _forget_the_filter(variable: xarray.Variable) -> None:
    """What is saved from it has no bound and no model. h5py calls the filter "unknown", and refuses that."""
    if variable.encoding.get("compression") == "unknown":
        del variable.encoding["compression"], variable.encoding["compression_opts"]
    for name in [name for name in variable.attrs if name.startswith(MODEL_ATTRIBUTE_PREFIX)]:
        del variable.attrs[name]


def _is_ours_in_h5netcdf(variable: Any) -> bool:
    if not isinstance(dataset := xarray_private.h5py_dataset(variable), h5py.Dataset):
        return False  # h5netcdf can stand on other libraries too
    creation_list = dataset.id.get_create_plist()
    with h5py_private.lock:
        return FILTER_ID in library.hdf5.filter_ids(creation_list.id)


def _is_ours_in_netcdf4(libraries: list[Any], variable: Any) -> bool:
    query = variable._grpid, variable._varid, FILTER_ID, library.ffi.NULL, library.ffi.NULL
    return any(netcdf.nc_inq_var_filter_info(*query) == 0 for netcdf in libraries)


def _serve_netcdf4() -> None:
    from netCDF4 import _netCDF4

    callbacks.register(*library.hdf5_behind(_netCDF4))
    libraries = library.opened_behind(_netCDF4, "netcdf", "nc_inq_var_filter_info")
    is_ours = functools.partial(_is_ours_in_netcdf4, libraries)
    xarray_private.amend_opening(xarray.backends.NetCDF4DataStore, ReadByNetCDF4, is_ours, _forget_the_filter)


xarray_private.amend_opening(
    xarray.backends.H5NetCDFStore, ReadByH5netcdf, _is_ours_in_h5netcdf, _forget_the_filter
)
with contextlib.suppress(ImportError):  # netCDF4 is optional
    _serve_netcdf4()
