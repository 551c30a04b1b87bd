"""Threads, fork, spawn, signals and exit."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from stores.kit import (
    HDF5,
    MAIN_ROUTES,
    SHARDS,
    ZARR2,
    assert_exact,
    name_of,
    picture,
    read,
    run_python,
    users_model,
)

import nextpix
from nextpix.format.models.shipped_names import FOLDER

FRAMES = picture((6, 96, 96))


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    for route in (SHARDS, ZARR2, HDF5):
        route.write(tmp_path / route.name, data=FRAMES, chunks=(1, 96, 96), model=users_model())
    return tmp_path


@pytest.mark.parametrize("route", MAIN_ROUTES, ids=name_of)
def test_threads_share_an_array(route, tmp_path):
    route.create(tmp_path / "a", FRAMES.shape, FRAMES.dtype, (1, 96, 96))
    with ThreadPoolExecutor(4) as pool:
        with route.open(tmp_path / "a") as stored:
            list(pool.map(stored.__setitem__, range(6), FRAMES))
        with route.open(tmp_path / "a") as stored:
            assert_exact(np.stack(list(pool.map(stored.__getitem__, range(6)))), FRAMES)


@pytest.mark.slow
def test_fork_during_a_decode(folder):
    script = """
        import gc, os, sys, threading, h5py, numpy, zarr, nextpix, nextpix.hdf5
        frames = numpy.load("frames.npy")
        blob = nextpix.encode(frames)

        def read_all():
            with h5py.File("h5py") as file:
                arrays = [file["x"][:], zarr.open_array("shards")[:], nextpix.decode(blob)]
            assert all((array == frames).all() for array in arrays)

        read_all()
        stop = threading.Event()
        decode = lambda: [nextpix.decode(blob) for _ in iter(stop.is_set, True)]
        threads = [threading.Thread(target=decode) for _ in range(2)]
        for thread in threads:
            thread.start()
        children = []
        for _ in range(3):
            children.append(os.fork())
            if not children[-1]:
                read_all()
                gc.collect()
                sys.exit(0)
        stop.set()
        assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
        read_all()
    """
    run_python(folder, script, NEXTPIX_THREADS=2)


@pytest.mark.slow
def test_spawned_workers_and_dasks_process_scheduler(folder):
    script = """
        import multiprocessing, operator, dask.array, numpy, zarr

        if __name__ == "__main__":
            frames = numpy.load("frames.npy")
            arrays = [zarr.open_array(name) for name in ("shards", "zarr2")]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert (pool.apply(zarr.load, ["zarr2"]) == frames).all()
                assert (pool.apply(operator.getitem, [arrays[0], 3]) == frames[3]).all()
            total = sum(dask.array.from_zarr(array) for array in arrays)
            assert (total.compute(scheduler="processes", num_workers=2) == 2 * frames).all()
    """
    run_python(folder, script)


@pytest.mark.slow
def test_ctrl_c_in_the_filter_and_exit_with_files_open(folder):
    script = """
        import signal, h5py, numpy, nextpix.hdf5
        from nextpix.hdf5 import filter
        frames = numpy.load("frames.npy")
        encode, decode, calls = filter.encode_chunk, filter.decode_chunk, []

        def interrupting(function):
            def call(*arguments, **options):
                calls.append(function)
                if calls.count(function) == 3:
                    signal.raise_signal(signal.SIGINT)
                return function(*arguments, **options)
            return call

        filter.encode_chunk, filter.decode_chunk = interrupting(encode), interrupting(decode)
        codec = dict(chunks=(1, 96, 96), **nextpix.hdf5.Nextpix())
        with h5py.File("interrupted", "w", rdcc_nbytes=0) as file:
            dataset = file.create_dataset("x", frames.shape, frames.dtype, **codec)
            for action in (lambda: dataset.__setitem__(..., frames), lambda: h5py.File("h5py")["x"][:]):
                try:
                    try:
                        action()
                    finally:
                        print("stopped")
                except KeyboardInterrupt:
                    print("interrupted")

        left_open = h5py.File("open", "w").create_dataset("x", data=frames, **codec)
    """
    assert run_python(folder, script).stdout.split().count("interrupted") == 2
    assert_exact(read(HDF5, folder / "interrupted"), FRAMES)
    assert_exact(read(HDF5, folder / "open"), FRAMES)
    assert len(HDF5.chunk_sizes(folder / "open")) == 6


@pytest.mark.slow
def test_no_folder_is_writable(folder):
    """Files stand where numba would make its folders, which stops even the superuser."""
    package = folder / "installation/nextpix"
    shutil.copytree(Path(nextpix.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(FOLDER, package / "exported_models", dirs_exist_ok=True)
    for subfolder, _, _ in list(os.walk(package)):
        Path(subfolder, "__pycache__").touch()
    script = """
        import numpy, zarr, nextpix
        assert "installation" in nextpix.__file__
        assert (zarr.open_array("zarr2")[:] == numpy.load("frames.npy")).all()
    """
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    run_python(folder, script, PYTHONPATH=package.parent, **nowhere)
    assert not list(package.rglob("*.nbc"))
