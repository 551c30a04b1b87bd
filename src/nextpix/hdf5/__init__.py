"""nextpix in HDF5. Importing this registers the filter with h5py, and with netCDF4 if that is loaded."""

import sys

from nextpix.hdf5 import library, plugin
from nextpix.hdf5.callbacks import register
from nextpix.hdf5.parameters import FILTER_ID
from nextpix.hdf5.storage import Nextpix
from nextpix.hdf5.writer import create_dataset

__all__ = ["FILTER_ID", "Nextpix", "create_dataset", "plugin"]

register(library.hdf5)
if netcdf4 := sys.modules.get("netCDF4._netCDF4"):
    register(*library.hdf5_behind(netcdf4))
if "xarray" in sys.modules:  # or it could not save what it reads through h5py
    from nextpix.hdf5 import in_xarray  # noqa: F401
