"""nextpix in zarr: the codec for format 3, and a writer for both formats."""

import zarr

if zarr.__version__.startswith("2."):
    raise ImportError(
        f"nextpix.zarr needs zarr-python 3.1 or newer; with {zarr.__version__}, "
        "pass compressor=nextpix.numcodecs.Nextpix()"
    )

from nextpix.zarr.codec import Nextpix
from nextpix.zarr.writer import create_array

__all__ = ["Nextpix", "create_array"]
