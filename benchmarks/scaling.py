"""How time and memory grow when a job is ten times as large.

    python benchmarks/scaling.py [WORD...]

Each job runs in a process of its own, on one thread, once it is warm. Time is CPU time, and memory is the
rise of the peak. Words choose the jobs whose names hold them. It needs Linux.
"""

import ctypes
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tifffile
import zarr

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import made_structures as made
from peaks import extra_bytes
from tables import print_table

import nextpix.hdf5
import nextpix.zarr
from nextpix.convert import convert, estimate, restore, verify

NOISE = nextpix.Noise(2.2, 100, 3.5)


def exposures(*shape):
    random = np.random.default_rng(0)
    photons = random.poisson(np.exp(3 * made.smooth(shape[-2:]).clip(-1, 1) + 3), shape)
    return random.normal(100 + 2.2 * photons, 3.5).round().astype("u2")


def plane(times):
    return exposures(1024 * times, 1024)


def floats(times):
    return (made.smooth((1024 * times, 1024)) + plane(times) / 1e4).astype("f4")


def regions(times):
    return np.digitize(made.smooth((1024 * times, 1024)), np.linspace(-1, 1, 40)).astype("u4")


def chunk(make, **settings):
    def job(times):
        array = make(times)
        return lambda: nextpix.decode(nextpix.encode(array, **settings))

    return job


def zarr_appends(times):
    frame = exposures(1, 256, 256)
    sizes = {"shape": (0, 256, 256), "maxshape": (None, 256, 256), "dtype": "u2"}
    live = nextpix.zarr.create_array("live.zarr", level="fast", **sizes)
    return lambda: [live.append(frame) is None for _ in range(500 * times)]


def zarr_codec(times):
    frames, codec = exposures(100 * times, 256, 256), nextpix.zarr.Nextpix(level="fast")
    options = {"chunks": (1, 256, 256), "serializer": codec, "compressors": None}
    return lambda: zarr.create_array("frames.zarr", data=frames, **options)[...]


def hdf5_writer(times):
    frames = exposures(100 * times, 256, 256)

    def work():
        with h5py.File("frames.h5", "w") as file:
            nextpix.hdf5.create_dataset(file, "frames", data=frames, level="fast")[...]

    return work


def archive(write):
    def job(times):
        Path("in").mkdir()
        write(times)

        def work():
            estimate("in")
            assert convert("in", "archive", level="fast", jobs=1).ok
            assert verify("in", "archive", jobs=1).ok
            assert restore("archive", "again", jobs=1).ok

        return work

    return job


def one_stack(times):
    tifffile.imwrite("in/stack.tif", np.tile(exposures(16, 1024, 1024), (times, 1, 1)))


def tiffs(name, count, times):
    for number, frame in enumerate(exposures(count * times, 64, 64)):
        path = Path("in", name.format(number))
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, frame)


def datasets(times):
    with h5py.File("in/many.h5", "w") as file:
        for number, frame in enumerate(exposures(100 * times, 64, 64)):
            file[f"scan{number}/data"] = frame


def ome_images(times):
    with tifffile.TiffWriter("in/wells.ome.tif") as file:
        for frame in exposures(30 * times, 64, 64):
            file.write(frame)


def other_files(times):
    np.save("in/frame.npy", exposures(256, 256))
    for number in range(500 * times):
        Path(f"in/{number}.log").write_text(str(number))


JOBS = {
    "a plane, `fast`": chunk(plane, level="fast"),
    "a plane": chunk(plane),
    "a plane, `max`": chunk(lambda times: exposures(512 * times, 512), level="max"),
    "a wide plane": chunk(lambda times: exposures(64, 16384 * times)),
    "a volume": chunk(lambda times: exposures(16 * times, 256, 256)),
    "floats": chunk(floats),
    "smooth float64": chunk(lambda times: made.smooth((512 * times, 1024))),
    "labels": chunk(regions),
    "a mask, `fast`": chunk(lambda times: regions(times) % 2 == 0, level="fast"),
    "events": chunk(lambda times: made.events((8 * times, 1024, 1024), 1e-3).astype("u1")),
    "text": chunk(lambda times: made.text(60 * times, 100)),
    "colours from JPEG": chunk(lambda times: made.decoded_jpeg((512 * times, 1024))),
    "`abs_error`": chunk(floats, abs_error=0.001),
    "`rel_error`": chunk(floats, rel_error=0.001),
    "`noise_error`": chunk(plane, noise_error=0.5, noise=NOISE),
    "`rms_error`": chunk(floats, rms_error=0.01),
    "zarr's codec": zarr_codec,
    "appending to zarr": zarr_appends,
    "the HDF5 writer": hdf5_writer,
    "archive: a TIFF stack": archive(one_stack),
    "archive: a series": archive(partial(tiffs, "plane_{:05}.tif", 200)),
    "archive: a folder for each TIFF": archive(partial(tiffs, "{}/image.tif", 50)),
    "archive: HDF5 datasets": archive(datasets),
    "archive: images of an OME-TIFF": archive(ome_images),
    "archive: other files": archive(other_files),
}


def measure(name, times):
    """(seconds, MB)"""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        work = JOBS[name](times)
        ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed would hide the job's own
        started = time.process_time()
        extra = extra_bytes(work)
        return time.process_time() - started, extra / 1e6


def row(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        _, usual, large = (process.submit(measure, name, times).result() for times in (1, 1, 10))
    return name, f"{usual[0]:.3f}", f"{large[0] / usual[0]:.1f}", f"{usual[1]:.0f} / {large[1]:.0f}"


if __name__ == "__main__":
    os.environ["NEXTPIX_THREADS"] = "1"
    names = [name for name in JOBS if any(word in name for word in sys.argv[1:] or [""])]
    print_table(
        ["job", "seconds", "times as long at ten times the size", "MB, usual / large"], map(row, names)
    )
