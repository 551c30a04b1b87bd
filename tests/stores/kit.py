"""One way to write and reopen an array through each adapter, and other things that these tests share."""

import contextlib
import functools
import os
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import zarr
from zarr.codecs import TransposeCodec

import nextpix.hdf5
import nextpix.numcodecs
import nextpix.zarr
from nextpix.format import models


class ZarrRoute:
    def __init__(self, name, zarr_format=3, order=None, sharded=False, transposed=False):
        self.name, self.zarr_format, self.order = name, zarr_format, order
        self.sharded, self.transposed = sharded, transposed
        self.keeps_byte_order = zarr_format == 2

    def create(self, path, shape, dtype, chunks, fill=0, **settings):
        if self.zarr_format == 2:
            if settings.keys() & {"abs_error", "rel_error"}:
                settings["keep"] = (*settings.get("keep", ()), *([fill] if fill else []))
            codec = {"compressors": nextpix.numcodecs.Nextpix(**settings), "order": self.order}
        else:
            codec = {"serializer": nextpix.zarr.Nextpix(**settings), "compressors": None}
        if self.sharded:
            codec["shards"] = tuple(2 * length for length in chunks)
        if self.transposed:
            codec["filters"] = [TransposeCodec(order=tuple(reversed(range(len(shape)))))]
        layout = {"shape": shape, "dtype": dtype, "chunks": chunks, "fill_value": fill}
        zarr.create_array(path, **layout, zarr_format=self.zarr_format, **codec)

    def write(self, path, **arguments):
        if "fill" in arguments:
            arguments["fill_value"] = arguments.pop("fill")
        if self.sharded:
            arguments["shards"] = tuple(2 * length for length in arguments["chunks"])
        nextpix.zarr.create_array(path, zarr_format=self.zarr_format, order=self.order, **arguments)

    def open(self, path):
        return contextlib.nullcontext(zarr.open_array(path, mode="r+"))

    def chunk_sizes(self, path):
        files = (file for file in path.rglob("*") if file.is_file())
        return [file.stat().st_size for file in files if file.name[0].isdigit()]


class Hdf5Route:
    name = "h5py"
    keeps_byte_order = True

    def create(self, path, shape, dtype, chunks, fill=0, **settings):
        with h5py.File(path, "w") as file:
            layout = {"chunks": chunks, "fillvalue": fill or None, "maxshape": (None,) * len(shape)}
            file.create_dataset("x", shape, dtype, **layout, **nextpix.hdf5.Nextpix(**settings))

    def write(self, path, **arguments):
        if "fill" in arguments:
            arguments["fillvalue"] = arguments.pop("fill")
        with h5py.File(path, "w") as file:
            nextpix.hdf5.create_dataset(file, "x", **arguments)

    @contextlib.contextmanager
    def open(self, path):
        with h5py.File(path, "r+") as file:
            yield file["x"]

    def chunk_sizes(self, path):
        with self.open(path) as dataset:
            chunks = [dataset.id.get_chunk_info(n) for n in range(dataset.id.get_num_chunks())]
        assert not any(chunk.filter_mask for chunk in chunks), "the filter failed, and HDF5 hid it"
        return [chunk.size for chunk in chunks]


ZARR3, SHARDS = ZarrRoute("zarr3"), ZarrRoute("shards", sharded=True)
ZARR2, ZARR2_F = ZarrRoute("zarr2", 2, "C"), ZarrRoute("zarr2-F", 2, "F")
HDF5 = Hdf5Route()
MAIN_ROUTES = [ZARR3, ZARR2, HDF5]
WRITER_ROUTES = [*MAIN_ROUTES, SHARDS, ZARR2_F]
ROUTES = [*WRITER_ROUTES, ZarrRoute("transposed", transposed=True)]


def name_of(route):
    return route.name


def store(route, path, array, chunks=None, fill=0, **settings):
    """Write through the codec, and return what a reader gets."""
    route.create(path, array.shape, array.dtype, chunks or array.shape, fill, **settings)
    with route.open(path) as stored:
        stored[...] = array
    route.chunk_sizes(path)
    return read(route, path)


def read(route, path):
    with route.open(path) as stored:
        return stored[...]


def assert_exact(got, wanted, byte_order=True):
    if not byte_order:
        got, wanted = (array.astype(array.dtype.newbyteorder("=")) for array in (got, wanted))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert got.tobytes() == wanted.tobytes()


def largest_error(got, wanted):
    return np.nanmax(np.abs(np.asarray(got, np.longdouble) - np.asarray(wanted, np.longdouble)))


def picture(shape, dtype="u2", seed=0, centre=120, swing=80):
    """Waves with a little noise."""
    waves = sum(np.sin(axis / (5 + 2 * n) + seed) for n, axis in enumerate(np.indices(shape))) / len(shape)
    return (centre + swing * waves + np.random.default_rng(seed).normal(0, 2, shape)).astype(dtype)


@functools.cache
def users_model():
    """A model that nextpix does not ship, and too large for an ordinary HDF5 attribute."""
    shipped = models.shipped("intensity-fast")
    ballast = (np.arange(100_000) % 251).astype(np.uint8)
    return models.Model(shipped.role, shipped.params, {**shipped.tensors, "ballast": ballast})


def run(*command, cwd=None, check=True, **environment):
    """In a new process, which finds the native plugin only if it is told."""
    inherited = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
    environment = inherited | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def run_python(folder, script, **options):
    (folder / "script.py").write_text(textwrap.dedent(script))
    return run(sys.executable, "script.py", cwd=folder, **options)
