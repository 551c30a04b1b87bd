"""Finding the native plugin, through which programs other than h5py read and write nextpix data."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from nextpix.errors import NextpixError

_LIBRARY = "libh5nextpix.so"
_WORKER = "nextpix-hdf5-worker"
# It imports nothing of nextpix, so that only the plugin can supply the filter.
_ROUND_TRIP = """
import h5py, numpy
image = numpy.zeros((8, 8), "u2") + 7
with h5py.File("check.h5", "w") as file:
    file.create_dataset("x", data=image, chunks=image.shape, compression=52824)
with h5py.File("check.h5") as file:
    assert file["x"].id.get_chunk_info(0).filter_mask == 0 and (file["x"][:] == image).all()
"""


def path() -> Path:
    """The folder to name in HDF5_PLUGIN_PATH. If there is none, the error says what is missing."""
    try:
        files = importlib.metadata.files("nextpix") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    installed = {file.name: Path(str(file.locate())) for file in files if file.name in (_LIBRARY, _WORKER)}
    if _LIBRARY not in installed:
        raise NextpixError(
            "the native HDF5 plugin was not built: that takes Linux and a C compiler (cc, or $CC) when "
            "nextpix is installed. There, install gcc or clang, then reinstall nextpix without pip's cache. "
            "h5py, xarray and zarr work without the plugin."
        )
    for name in (_LIBRARY, _WORKER):
        if name not in installed or not installed[name].exists():
            raise NextpixError(f"the native HDF5 plugin lacks its file {name}; reinstall nextpix")
    return installed[_LIBRARY].resolve().parent


def check() -> Path:
    """`path`, after a chunk has been written and read through the plugin in another process."""
    folder = path()
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"HDF5_PLUGIN_PATH": str(folder)}
        command = [sys.executable, "-c", _ROUND_TRIP]
        run = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if run.returncode:
        cause = run.stderr.strip().rpartition("\n")[2]
        raise NextpixError(f"the native HDF5 plugin in {folder} does not work: {cause}")
    return folder
