"""Reading through `nextpix serve` beside reading directly, and the server's memory.

    python benchmarks/serve.py CORPUS [--cpu] [--only speed|memory]

Four tensorstore clients should keep 70% of the speed of zarr-python or h5py on the store itself.
`--cpu` counts the CPU time of the clients and the server together, for a machine that is not idle.
"""

import argparse
import contextlib
import functools
import http.client
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import h5py
import numpy as np
import psutil
import timing
import zarr
from peaks import status_bytes
from tables import print_table

import nextpix.hdf5
import nextpix.zarr

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "serve"))
from serving import ask, opened, serving

CLIENTS, CROWD = 4, 64
SIDE = 1024
PLANES = {"default": 8, "fast": 48}


def stack_from(corpus, planes):
    """Four 16-bit micrographs side by side, shifted from plane to plane."""
    names = [["cherry", "coloc"], ["worms_bf", "worms_fl"]]
    folder = Path(corpus, "train", "microscopy")
    image = np.block(
        [[next(iter(np.load(folder / f"cellprofiler_{name}.npz").values())) for name in row] for row in names]
    )
    return np.stack([np.roll(image, 37 * plane, 1) for plane in range(planes)])


def write(path, kind, stack, **options):
    if kind == "HDF5":
        with h5py.File(path, "w") as file:
            nextpix.hdf5.create_dataset(file, "x", data=stack, **options)
        return
    options |= {"zarr 2": {"zarr_format": 2}, "shards": {"shards": (4, SIDE, SIDE)}}.get(kind, {})
    nextpix.zarr.create_array(path, data=stack, **options)


def read_directly(path, kind):
    if kind != "HDF5":
        return zarr.open_array(path, mode="r")[...]
    with h5py.File(path) as file:
        return file["x"][...]


def read_served(address, kind):
    """Each client reads its own share of the planes."""

    def client(number):
        array = opened(address + "/x" * (kind == "HDF5"), 2 if kind == "zarr 2" else 3)
        share = array.shape[0] // CLIENTS
        return array[number * share : (number + 1) * share].read().result()

    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(client, range(CLIENTS)))


def speed_rows(corpus, folder, address):
    for level, planes in PLANES.items():
        stack = stack_from(corpus, planes)
        for kind, side in [
            ("zarr 3", SIDE),
            ("zarr 3", 256),
            ("zarr 2", SIDE),
            ("shards", 256),
            ("HDF5", SIDE),
        ]:
            name = f"{level}-{kind.replace(' ', '')}-{side}"
            write(folder / name, kind, stack, level=level, chunks=(1, side, side))
            direct = functools.partial(read_directly, folder / name, kind)
            served = functools.partial(read_served, address + name, kind)
            assert np.array_equal(np.concatenate(served()), stack)
            seconds = timing.best_seconds(direct, served)
            rates = (f"{stack.size / one / 1e6:.1f}" for one in seconds)
            yield level, kind, f"{side}x{side}", *rates, f"{seconds[0] / seconds[1]:.0%}"


def peak_megabytes(process):
    return round(status_bytes("VmHWM", process.pid) / 1e6)


def memory_rows(corpus, folder):
    """The array's 4,096 chunks are hard links to one."""
    array = nextpix.zarr.create_array(path := folder / "long", data=stack_from(corpus, 1), level="fast")
    array.resize((4096, SIDE, SIDE))
    for plane in range(1, 4096):
        (path / f"c/{plane}/0").mkdir(parents=True)
        os.link(path / "c/0/0/0", path / f"c/{plane}/0/0")
    with serving(path) as address, contextlib.ExitStack() as stalled:
        (server,) = psutil.Process().children()

        def read(plane):
            assert len(ask(f"{address}c/{plane}/0/0").body) == 2 * SIDE * SIDE

        for planes, clients in [(1, 1), (256, CLIENTS), (1024, CROWD)]:
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(read, range(planes)))
            yield f"{clients} read {planes * 2 * SIDE * SIDE / 1e6:,.0f} MB", peak_megabytes(server)
        for plane in range(8 * CROWD):
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            stalled.callback(connection.close)
            connection.request("GET", f"{urlsplit(address).path}c/{plane}/0/0")
        time.sleep(10)
        yield f"{8 * CROWD} ask for a chunk each, and do not take it", peak_megabytes(server)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    if arguments.cpu:
        timing.use_cpu_clock()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "memory":
            with serving(folder) as address:
                heading = ["level", "store", "chunks", "direct", "served", "kept"]
                print_table(heading, speed_rows(arguments.corpus, Path(folder), address))
        if arguments.only != "speed":
            print_table(["clients", "peak, MB"], memory_rows(arguments.corpus, Path(folder)))


if __name__ == "__main__":
    main()
