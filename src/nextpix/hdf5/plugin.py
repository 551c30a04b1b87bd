"""Finding the native plugin, through which programs other than h5py read and write nextpix data."""

import importlib.metadata
from pathlib import Path

from nextpix.errors import NextpixError

_LIBRARY = "libh5nextpix.so"
_WORKER = "nextpix-hdf5-worker"


def path() -> Path:
    """The folder to name in HDF5_PLUGIN_PATH. If there is none, the error says what is missing."""
    try:
        files = importlib.metadata.files("nextpix") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    installed = {file.name: Path(str(file.locate())) for file in files if file.name in (_LIBRARY, _WORKER)}
    if _LIBRARY not in installed:
        raise NextpixError(
            "the native HDF5 plugin was not built, because no C compiler was found when nextpix was "
            "installed. Install one (gcc or clang), then reinstall nextpix. h5py and zarr work without it."
        )
    for name in (_LIBRARY, _WORKER):
        if name not in installed or not installed[name].exists():
            raise NextpixError(f"the native HDF5 plugin lacks its file {name}; reinstall nextpix")
    return installed[_LIBRARY].resolve().parent
