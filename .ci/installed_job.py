"""What .ci/packaging runs in each installation: `installed_job.py JOB [ARGUMENT...]`."""

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import zarr

import nextpix
import nextpix.hdf5
import nextpix.numcodecs
from nextpix.format.models.shipped_names import INDEX

ROWS, COLUMNS = np.indices((96, 128))
IMAGE = (3000 + 900 * np.sin(ROWS / 9) * np.cos(COLUMNS / 13) + (ROWS * COLUMNS) % 5).astype("u2")


def command(*arguments):
    program = Path(sys.executable).with_name("nextpix")
    return subprocess.run([program, *arguments], capture_output=True, text=True)


def main():
    assert Path(nextpix.__file__).is_relative_to(sys.prefix)
    assert importlib.util.find_spec("torch") is None
    assert len([nextpix.load_model(name) for name in INDEX]) >= 3
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.save("image.npy", IMAGE)
        for target in ("image.zarr", "image.h5"):
            done = command("convert", "image.npy", target)
            assert done.returncode == 0, done.stdout + done.stderr
        stored = zarr.open("image.zarr", mode="r")
        array = stored if isinstance(stored, zarr.Array) else next(stored.array_values())
        assert np.array_equal(array[...], IMAGE)
        with h5py.File("image.h5") as file:
            (dataset,) = file.values()
            assert np.array_equal(dataset[...], IMAGE)
            assert dataset.id.get_storage_size() < IMAGE.nbytes / 3
    assert command("plugin-path").stdout.strip() == str(nextpix.hdf5.plugin.check())


def without_plugin():
    assert np.array_equal(nextpix.decode(nextpix.encode(IMAGE)), IMAGE)
    done = command("doctor")
    assert "compiler" in done.stdout + done.stderr
    assert command("plugin-path").returncode != 0


def exchange(action, folder, zarr_version="3."):
    assert zarr.__version__.startswith(zarr_version), zarr.__version__
    for order in "CF":
        path = f"{folder}/{order}"
        if action == "write":
            layout = {"shape": IMAGE.shape, "chunks": (64, 128), "dtype": ">u2", "order": order}
            layout |= {"zarr_format": 2} if zarr_version == "3." else {}
            zarr.create(store=path, compressor=nextpix.numcodecs.Nextpix(), **layout)[...] = IMAGE
        array = zarr.open_array(path, mode="r")
        assert np.array_equal(array[...], IMAGE) and np.array_equal(array[:64], IMAGE[:64])
        assert nextpix.info(Path(path, "0.0").read_bytes())["order"] == order


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
