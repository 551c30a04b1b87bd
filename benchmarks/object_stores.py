"""Requests and time of the converter on a moto server on loopback, which adds a delay to each request.

python benchmarks/object_stores.py [--latency 0.05]
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
import zarr
from tables import print_table

from nextpix.convert import convert, verify

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "convert"))
import buckets
from samples import hdf5_file, image

CHUNKS, SIDE, FILES = 512, 256, 64


def jobs(bucket, folder):
    stack = np.stack([image((SIDE, SIDE), seed=seed % 8) + seed for seed in range(CHUNKS)])
    zarr.create_array(folder / "a.zarr", data=stack, chunks=(1, SIDE, SIDE), compressors=None)
    hdf5_file(folder / "a.h5", x=stack)
    tifffile.imwrite(folder / "a.tif", stack)
    for name in ("notes", "pictures", "planes"):
        (folder / name).mkdir()
    for number in range(FILES):
        (folder / f"notes/{number}.txt").write_text(str(number))
        tifffile.imwrite(folder / f"planes/{number}.tif", stack[number])
        np.save(folder / f"pictures/{chr(97 + number // 8)}{chr(97 + number % 8)}.npy", stack[number])
    for path in folder.iterdir():
        bucket.upload(path, path.name)

    def converting(source, target, **options):
        return lambda: convert(bucket / source, bucket / target, level="fast", **options)

    convert(folder / "a.tif", folder / "warm.zarr", level="fast", abs_error=2)  # loads the codec
    by_plane = {"chunks": (1, SIDE, SIDE)}
    return {
        "zarr to zarr": converting("a.zarr", "t.zarr", **by_plane),
        "lossy, with `--overwrite`": converting("a.zarr", "t.zarr", overwrite=True, abs_error=2, **by_plane),
        "`verify` of that target": lambda: verify(bucket / "t.zarr"),
        "HDF5 to zarr": converting("a.h5", "h.zarr", **by_plane),
        "TIFF to zarr": converting("a.tif", "i.zarr", **by_plane),
        f"a series of {FILES} planes": converting("planes", "out/planes"),
        f"{FILES} small copies": converting("notes", "out/notes"),
        f"{FILES} small `.npy` files": converting("pictures", "out/pictures"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds")
    latency, server, rows = parser.parse_args().latency, buckets.Server(), []
    os.environ.update(server.environment)
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(buckets.Bucket(server), Path(folder)).items():
            server.requests, server.latency, started = [], latency, time.monotonic()
            assert job().ok
            seconds, counts = time.monotonic() - started, Counter(one.method for one in server.requests)
            gets, puts, copies = (counts.pop(method, 0) for method in ("GET", "PUT", "COPY"))
            one_by_one = len(server.requests) * latency
            rows.append([name, gets, puts, copies, counts.total(), f"{seconds:.1f}", f"{one_by_one:.0f}"])
    server.close()
    print_table(["job", "GET", "PUT", "COPY", "others", "seconds", "the delays one by one"], rows)


if __name__ == "__main__":
    main()
