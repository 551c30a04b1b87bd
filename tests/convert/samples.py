"""Files for the converter's tests."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

from nextpix.cli import main


def image(shape=(64, 64), dtype="u2", seed=0, noise=3):
    rng = np.random.default_rng(seed)
    waves = sum(np.sin(axis / (7 + k) + seed) for k, axis in enumerate(np.indices(shape, sparse=True)))
    scale = 20 if np.dtype(dtype).itemsize == 1 else 300
    return (scale * (len(shape) + 0.5 + waves) + rng.normal(0, noise, shape)).astype(dtype)


def hdf5_file(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def netcdf_file(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.title = "Température"
        for name, length in (("time", None), ("lat", 40), ("lon", 60), ("edge", 2)):
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = [0, 1, 2]
        file["time"].units = "days since 2000-01-01"
        file.createVariable("lat", "f4", "lat")[:] = np.linspace(-60.1, 60.2, 40)
        file.createVariable("lon", "f4", "lon")[:] = np.linspace(0.1, 300.3, 60)
        file.createVariable("lat_bounds", "f4", ("lat", "edge"))[:] = 1
        file.createVariable("depth", "f4", ("lat", "lon"))[:] = image((40, 60), "f4", 5)
        file.createVariable("letter", "S1", ("lat", "edge"), fill_value=b"-")[:] = b"a"
        file.createVariable("height", "f8")[...] = 2.0
        file.createVariable("names", str, "edge")[:] = np.array(["süd", "nord"], object)
        values = np.ma.masked_greater(image((3, 40, 60), "f4", 1), 1600)
        temperature = file.createVariable(
            "temperature", "f4", ("time", "lat", "lon"), fill_value=1e20, zlib=True
        )
        temperature[:] = values
        temperature.setncatts(
            {"coordinates": "depth height"} | {f"note{9 - k}": f"text {k}" for k in range(10)}
        )
        packed = file.createVariable("packed", "i2", ("time", "lat", "lon"), fill_value=-32000)
        packed.setncatts({"scale_factor": -0.25, "add_offset": 900.0})
        packed[:] = values
        counts = file.createVariable("counts", "i2", ("lat", "lon"))
        counts[:] = image((40, 60), "i2", 2) // 400
    return path


def uses_nextpix(dataset):
    creation = dataset.id.get_create_plist()
    return creation.get_nfilters() == 1 and creation.get_filter(0)[0] == 52824


def content_of(path):
    """A hash for each file at or under `path`."""
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    return {str(file.relative_to(path)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def run(capsys, *arguments):
    """The command's exit status and output, without the cost of a new process."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as end:
        captured = capsys.readouterr()
        return end.code, captured.out + captured.err
    raise AssertionError("the command did not exit")


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.read_text() if isinstance(text, Path) else text, parse_constant=refuse)
