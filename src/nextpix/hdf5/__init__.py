"""nextpix in HDF5. Importing this registers the filter with h5py."""

from nextpix.hdf5 import plugin
from nextpix.hdf5.callbacks import register
from nextpix.hdf5.parameters import FILTER_ID
from nextpix.hdf5.storage import Nextpix
from nextpix.hdf5.writer import create_dataset

__all__ = ["FILTER_ID", "Nextpix", "create_dataset", "plugin"]

register()
