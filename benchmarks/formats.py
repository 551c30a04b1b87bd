"""Size and memory for instruments' files.

    python benchmarks/formats.py CORPUS [--memory]

A store may take 5% more than `nextpix.encode` of the samples plus Zstandard of the file's other bytes. The
files hold the largest 16-bit stack of CORPUS/train/microscopy; those in CORPUS/containers are added.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numcodecs import zstd
from tables import print_table

import nextpix
from nextpix.convert import convert, formats
from nextpix.convert.formats.plain import PLAIN_FORMATS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "convert"))
from instruments import WRITERS

SIDE = 1024
PEAK = "import nextpix.cli\ntry: nextpix.cli.main()\nfinally: print(open('/proc/self/status').read())"


def made_files(folder, stack, suffixes=WRITERS):
    for suffix in suffixes:
        WRITERS[suffix](path := folder / f"stack{suffix}", stack)
        yield path
        if suffix in (".mrc", ".nii"):
            with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", 1) as packed:
                shutil.copyfileobj(plain, packed)
            yield Path(f"{path}.gz")


def ideal_size(path):
    content = path.read_bytes()
    with formats.open_source(path) as source:
        coded = sum(len(nextpix.encode(array[...])) for array in source.arrays)
        extents = list(source.place().spans())
    if path.suffix == ".gz":
        content, extents = gzip.decompress(content), extents[0].extents
    starts, ends = [0, *(one.offset + one.size for one in extents)], [*(one.offset for one in extents), None]
    return coded + len(zstd.compress(b"".join(map(content.__getitem__, map(slice, starts, ends))), 3))


def sizes(corpus, folder):
    arrays = (np.load(path)["data"] for path in sorted(corpus.glob("train/microscopy/*.npz")))
    stack = max((one for one in arrays if one.ndim == 3 and one.dtype == np.uint16), key=np.size)
    vendors = [
        path for path in sorted(corpus.glob("containers/*")) if formats.detect(str(path)) in PLAIN_FORMATS
    ]
    print(f"The stack is {'x'.join(map(str, stack.shape))}.\n")
    for path in (*made_files(folder, stack), *vendors):
        report, ideal = convert(path, folder / "t.zarr", overwrite=True).files[0], ideal_size(path)
        numbers = report.bytes_before, report.bytes_after, ideal
        yield path.name, *(f"{one / 1e3:.1f}" for one in numbers), f"{report.bytes_after / ideal:.3f}"


def peak_memory(*arguments):
    """In a new process's own count, since `wait4` includes what this one held when it forked."""
    said = subprocess.check_output([sys.executable, "-c", PEAK, *arguments, "-j1", "--overwrite"], text=True)
    return f"{int(said.partition('VmHWM:')[2].split()[0]) * 1024 / 1e6:.0f}"


def memory(folder):
    plane, peaks = np.random.default_rng(0).poisson(0.01, (SIDE, SIDE)).astype("u2"), {}
    for count in (32, 256):
        stack = np.tile(plane, (count, 1, 1))
        for path in made_files(folder, stack):
            converting = peak_memory("convert", path, folder / "t.zarr", "--level", "fast")
            restoring = peak_memory("restore", folder / "t.zarr", back := path.with_stem("back"))
            peaks.setdefault(path.name, []).append(f"{converting} / {restoring}")
            os.remove(back)
        for path in folder.glob("stack.*"):
            os.remove(path)
    return ((name, *row) for name, row in peaks.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--memory", action="store_true", help="instead: peak MB to convert / restore (Linux)")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.memory:
            print_table(("file", "67 MB", "537 MB"), memory(Path(scratch)))
        else:
            heading = "file", "kB", "store", "encode + Zstandard", "ratio"
            print_table(heading, sizes(given.corpus, Path(scratch)))
