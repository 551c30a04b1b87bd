"""nextpix can be installed beside zarr-python 2, with which the converter cannot do everything."""

import functools
import importlib.metadata

from nextpix.errors import MissingLibraryError

version = functools.cache(importlib.metadata.version)
_REMEDY = "pip install 'nextpix[zarr3]'"
_TIFFFILE_FOR_ZARR_3 = [2025, 5, 21]  # earlier ones work only with zarr-python 2, and later ones only with 3


def require_zarr_3(job: str) -> None:
    if (found := version("zarr")).startswith("2."):
        raise MissingLibraryError(f"{job} needs zarr-python 3, not {found}: {_REMEDY}")


def require_zarr_for_tifffile() -> None:
    zarr, tifffile = version("zarr"), version("tifffile")
    if zarr.startswith("2.") == ([*map(int, tifffile.split(".")[:3])] >= _TIFFFILE_FOR_ZARR_3):
        raise MissingLibraryError(
            f"tifffile {tifffile} cannot read in pieces with zarr-python {zarr}: {_REMEDY}"
        )
