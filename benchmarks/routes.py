"""The ways to write and read a stack of frames. Each is a pair of jobs, for interfaces.py to time."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import xarray
import zarr

import nextpix.hdf5
import nextpix.numcodecs
import nextpix.zarr

SIDE = 1024
FRAME = (1, SIDE, SIDE)
BLOSC = {"cname": "zstd", "clevel": 1}  # with bytes shuffled
STORES = Path("stores")
DIRECT = "encode, decode"
Pair = tuple[Callable[[], object], Callable[[], object]]  # write, read


def direct(chunks: list[np.ndarray], encode: Callable, decode: Callable) -> tuple[Pair, int]:
    blobs = [encode(chunk) for chunk in chunks]
    for chunk, blob in zip(chunks, blobs, strict=True):
        assert np.array_equal(np.ravel(decode(blob)), chunk.ravel())
    # Results are dropped at once, so that the calls never wait for fresh memory.
    pair = lambda: deque(map(encode, chunks), 0), lambda: deque(map(decode, blobs), 0)
    return pair, sum(map(len, blobs))


def new_folder() -> str:
    STORES.mkdir(exist_ok=True)
    return tempfile.mkdtemp(dir=STORES)


def remove_chunks() -> None:
    """Replacing a file costs a file system more than writing a new one, and is not what users mostly do."""
    for path in [*STORES.glob("*/c"), *STORES.glob("*/x/c"), *STORES.glob("*/[0-9]*"), *STORES.rglob("*.h5")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def zarr_array(frames: np.ndarray, store: dict | None = None, **options: object) -> zarr.Array:
    layout = {"shape": frames.shape, "dtype": frames.dtype, "chunks": FRAME}
    return zarr.create_array(new_folder() if store is None else store, **layout, **options)


def through_zarr(frames: np.ndarray, **options: object) -> Pair:
    array = zarr_array(frames, **options)
    return lambda: array.__setitem__(..., frames), lambda: array[...]


def frame_by_frame(frames: np.ndarray, **options: object) -> Pair:
    """Live writing into an array that has its final length already."""
    array, numbers = zarr_array(frames, **options), range(len(frames))
    return (
        lambda: deque(map(array.__setitem__, numbers, frames), 0),
        lambda: deque(map(array.__getitem__, numbers), 1)[0],
    )


def through_h5py(frames: np.ndarray, create: Callable, **codec: object) -> Pair:
    path = Path(new_folder(), "frames.h5")

    def write() -> None:
        with h5py.File(path, "w") as file:
            create(file, "x", data=frames, chunks=FRAME, **codec)

    def read() -> np.ndarray:
        with h5py.File(path) as file:
            return file["x"][...]

    return write, read


def appending(frames: np.ndarray, **codec: object) -> Pair:
    """Frame by frame, flushing each for SWMR readers."""
    layout = {"shape": (0, SIDE, SIDE), "dtype": frames.dtype, "maxshape": (None, SIDE, SIDE)}
    path = Path(new_folder(), "live.h5")

    def write() -> None:
        with h5py.File(path, "w", libver="latest") as file:
            dataset = file.create_dataset("x", **layout, chunks=FRAME, **codec)
            file.swmr_mode = True
            for count, frame in enumerate(frames, 1):
                dataset.resize(count, axis=0)
                dataset[-1] = frame
                dataset.flush()

    def read() -> np.ndarray:
        with h5py.File(path, swmr=True) as file:
            dataset = file["x"]
            return deque((dataset.refresh() or dataset[n] for n in range(len(frames))), 1)[0]

    return write, read


def appending_to_zarr(frames: np.ndarray, create: Callable, **codec: object) -> Pair:
    layout = {"shape": (0, SIDE, SIDE), "dtype": frames.dtype, "overwrite": True}
    path = new_folder()

    def write() -> None:
        array = create(path, **layout, chunks=FRAME, **codec)
        for frame in frames:
            array.append(frame[None])

    def read() -> np.ndarray:
        array = zarr.open_array(path)
        return deque((array[n] for n in range(len(frames))), 1)[0]

    return write, read


_PLUGIN_CLIENT = """
import sys, h5py, numpy
frames = numpy.load("frames.npy")
codec = dict(compression=52824, compression_opts={})
for line in sys.stdin:
    with h5py.File("stores/plugin.h5", line[0]) as file:
        if line[0] == "w":
            file.create_dataset("x", data=frames, chunks=(1, *frames.shape[1:]), **codec)
        else:
            assert file["x"][...][-1, -1, -1] == frames[-1, -1, -1]
    print(flush=True)
"""


@contextlib.contextmanager
def through_plugin(level: str) -> Iterator[Pair]:
    """An h5py that has not imported nextpix, and works when told to."""
    script = _PLUGIN_CLIENT.format(nextpix.hdf5.Nextpix(level=level).filter_options)
    environment = os.environ | {"HDF5_PLUGIN_PATH": str(nextpix.hdf5.plugin.path()), "NEXTPIX_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as client:

        def tell(mode: str) -> None:
            print(mode, file=client.stdin, flush=True)
            assert client.stdout.readline()

        yield functools.partial(tell, "w"), functools.partial(tell, "r")


def through_xarray(frames: np.ndarray, **codec: object) -> Pair:
    dataset = xarray.Dataset({"x": (("t", "row", "column"), frames)}).chunk(t=8)
    encoding, path = {"x": {"chunks": FRAME, **codec}}, new_folder()
    return (
        lambda: dataset.to_zarr(path, mode="w", encoding=encoding, consolidated=False),
        lambda: xarray.open_zarr(path, consolidated=False, chunks={"t": 8})["x"].values,
    )


def shared_routes(frames: np.ndarray, old: object, new: dict, for_h5py: Mapping) -> dict[str, Pair]:
    """For any codec, as zarr's format 2, its format 3 and h5py take it."""
    create = h5py.Group.create_dataset
    return {
        "zarr, format 2": through_zarr(frames, compressors=old, zarr_format=2),
        "zarr, format 3": through_zarr(frames, **new),
        "zarr, in memory": through_zarr(frames, store={}, **new),
        "zarr, shards": through_zarr(frames, **new, shards=(8, SIDE, SIDE)),
        "zarr, appending": appending_to_zarr(frames, zarr.create_array, **new),
        "zarr, frame by frame": frame_by_frame(frames, **new),
        "xarray with dask": through_xarray(frames, **new),
        "h5py": through_h5py(frames, create, **for_h5py),
        "h5py, appending with SWMR": appending(frames, **for_h5py),
    }


def routes_of_nextpix(frames: np.ndarray, level: str) -> dict[str, Pair]:
    old = nextpix.numcodecs.Nextpix(level=level)
    new = {"serializer": nextpix.zarr.Nextpix(level=level), "compressors": None}
    folders: list[str] = []
    write_zarr = functools.partial(nextpix.zarr.create_array, level=level)
    return {
        DIRECT: direct(list(frames), functools.partial(nextpix.encode, level=level), nextpix.decode)[0],
        "numcodecs": direct(list(frames), old.encode, old.decode)[0],
        **shared_routes(frames, old, new, nextpix.hdf5.Nextpix(level=level)),
        "zarr writer": (
            lambda: folders.append(new_folder()) or write_zarr(folders[-1], frames),
            lambda: zarr.open_array(folders[-1])[...],
        ),
        "zarr writer, appending": appending_to_zarr(frames, write_zarr, maxshape=(None, SIDE, SIDE)),
        "HDF5 writer": through_h5py(frames, nextpix.hdf5.create_dataset, level=level),
    }


def routes_of_blosc(frames: np.ndarray) -> dict[str, Pair]:
    numcodecs.blosc.use_threads = False
    old, new = numcodecs.Blosc(**BLOSC), {"compressors": zarr.codecs.BloscCodec(**BLOSC, shuffle="shuffle")}
    pair, _ = direct(list(frames), old.encode, lambda blob: np.frombuffer(old.decode(blob), frames.dtype))
    return {DIRECT: pair, **shared_routes(frames, old, new, hdf5plugin.Blosc(**BLOSC))}


def routes_of_raw_samples(frames: np.ndarray) -> dict[str, Pair]:
    return {DIRECT: (tuple, tuple), **shared_routes(frames, None, {"compressors": None}, {})}
