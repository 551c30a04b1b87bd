"""nextpix can be installed beside zarr-python 2, with which the converter cannot do everything."""

import functools
import importlib.metadata

from nextpix.errors import MissingLibraryError

version = functools.cache(importlib.metadata.version)


def require_zarr_3(job: str) -> None:
    if (found := version("zarr")).startswith("2."):
        raise MissingLibraryError(f"{job} needs zarr-python 3, not {found}: pip install 'nextpix[zarr3]'")
