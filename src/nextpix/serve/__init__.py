"""`nextpix serve`: stores, HDF5 files and archives as plain zarr over HTTP.

`web` answers requests with what `site` finds in a tree of `branches`. Only `files` and `hdf5_links` turn a
name into a path, so only they must keep inside the served one.
"""

from nextpix.convert.formats.zarr.installed import require_zarr_3
from nextpix.errors import MissingLibraryError

try:
    import aiohttp  # noqa: F401

    require_zarr_3("serving")
except (ImportError, MissingLibraryError) as error:
    raise MissingLibraryError(
        "serving needs aiohttp and zarr-python 3: pip install 'nextpix[serve]'"
    ) from error
