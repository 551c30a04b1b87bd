"""What each interface, chunk size, thread count and fresh process costs.

    python benchmarks/interfaces.py [CORPUS] [--sections interfaces chunks ...] [--level default]
    python benchmarks/interfaces.py --level fast --sections interfaces threads command startup

With CORPUS, the data is its largest microscopy or medical plane and volume, mirrored and dithered where
more is needed. Without, it is a photograph from scikit-image with shot noise.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import h5py
import numpy as np
import psutil
import tifffile
import zarr
from corpus import JPEG_XL, PEERS, TIMED_GROUPS, round_trip
from routes import (
    DIRECT,
    FRAME,
    SIDE,
    Pair,
    direct,
    new_folder,
    remove_chunks,
    routes_of_blosc,
    routes_of_nextpix,
    routes_of_raw_samples,
    through_plugin,
)
from tables import print_table
from timing import best_seconds, one_core, use_cpu_clock
from typer.testing import CliRunner

import nextpix.hdf5
import nextpix.numcodecs
import nextpix.zarr
from nextpix.cli import app
from nextpix.runtime.threads import limit_threads, thread_count

HERE = Path(__file__).resolve().parent
COMMAND = str(Path(sys.executable).with_name("nextpix"))
FRAMES = 16
# h5py holds one lock around each call, and an append brings one chunk, so those have nothing to share.
THREADED = ("zarr, format 2", "zarr, format 3", "zarr, shards", "zarr writer", "HDF5 writer")
UNIT = "`import numpy, numba, onnxruntime`"


class Data:
    def __init__(self, corpus: Path | None) -> None:
        if corpus:
            paths = [path for kind in TIMED_GROUPS for path in sorted(corpus.glob(f"eval/{kind}/*.npz"))]
            arrays = [array for path in paths if (array := np.load(path)["data"]).dtype.kind in "iu"]
            grey = [array.reshape(-1, *array.shape[-2:]) for array in arrays if array.shape[-1] > 4]
            self.plane = max(grey, key=lambda array: min(array.shape[1:]))[0]
            self.volume = max(grey, key=lambda array: min(array.shape))
        else:
            from skimage.data import camera

            light, random = 20.0 * camera() + 100, np.random.default_rng(0)
            self.plane = random.poisson(light).astype("u2")
            self.volume = random.poisson([np.roll(light, z, 1)[:256, :256] for z in range(32)]).astype("u2")

    def of_shape(self, shape: tuple[int, ...]) -> np.ndarray:
        source = self.plane if len(shape) == 2 else self.volume
        padding = [(0, max(wanted - length, 0)) for wanted, length in zip(shape, source.shape, strict=True)]
        array = np.ascontiguousarray(np.pad(source, padding, "symmetric")[tuple(map(slice, shape))])
        if any(after for _, after in padding):  # or a codec could win by finding the repeats
            array ^= np.random.default_rng(0).integers(0, 2, shape, array.dtype)
        return array

    def frames(self, count: int) -> np.ndarray:
        return self.of_shape((SIDE * count, SIDE)).reshape(count, SIDE, SIDE)


def pieces(array: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    parts = [array]
    for axis, length in enumerate(shape):
        parts = [part for whole in parts for part in np.split(whole, whole.shape[axis] // length, axis)]
    return [np.ascontiguousarray(part) for part in parts]


def run(*command: str, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    )
    return done.stdout


def python(script: str, **environment: str) -> str:
    return run(sys.executable, "-c", script, **environment)


def interfaces(data: Data, level: str) -> None:
    frames = data.frames(FRAMES)
    np.save("frames.npy", frames)
    with through_plugin(level) as plugin, dask.config.set(scheduler="synchronous"), limit_threads(1):
        ours = routes_of_nextpix(frames, level) | {"native plugin": plugin}
        with one_core():
            blosc, raw = (milliseconds_a_frame(of(frames)) for of in (routes_of_blosc, routes_of_raw_samples))
            times = milliseconds_a_frame(ours)
        for name, (write, read) in ours.items():
            if name not in (DIRECT, "numcodecs", "native plugin"):
                write()
                values = read()  # the last frame, where they are read one by one
                assert np.array_equal(values, frames if values.ndim == 3 else frames[-1]), name

    def added(name: str, times: dict[str, np.ndarray]) -> str:
        return " / ".join(f"{more:.2f}" for more in times[name] - times[DIRECT]) if name in times else ""

    rows = [
        [
            name,
            *(f"{own:.2f} ({best / own:.0%})" for own, best in zip(times[name], times[DIRECT], strict=True)),
            *(added(name, codec) for codec in (times, blosc, raw)),
        ]
        for name in times
    ]
    print(
        f"Level {level}, {SIDE}x{SIDE}, one core: milliseconds a frame (share of the direct call's speed).\n"
    )
    print_table(
        ["interface", "writing", "reading", "added, writing / reading", "added to Blosc", "with no codec"],
        rows,
    )


def milliseconds_a_frame(pairs: dict[str, Pair], rounds: int = 5) -> dict[str, np.ndarray]:
    """Each write reuses the page cache of the one before: a virtual machine is slow to find new pages."""
    seconds = best_seconds(*(job for pair in pairs.values() for job in (remove_chunks, *pair)), rounds=rounds)
    return dict(zip(pairs, np.reshape(seconds, (-1, 3))[:, 1:] * 1000 / FRAMES, strict=True))


def command(data: Data, level: str) -> None:
    """The converter checks what it writes, so its peer is encoding plus decoding."""
    frames = data.frames(2 * FRAMES)
    np.save("in.npy", frames)
    tifffile.imwrite("in.tif", frames)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=frames, chunks=FRAME)

    def convert(source: str, target: str) -> None:
        options = ["--level", level, "-j", "1"]
        result = CliRunner().invoke(app, ["convert", source, f"{new_folder()}/{target}", *options])
        assert result.exit_code == 0, result.output

    def round_trips() -> None:
        for frame in frames:
            nextpix.decode(nextpix.encode(frame, level=level))

    pairs = [("in.npy", "out.zarr"), ("in.tif", "out.zarr"), ("in.h5", "out.zarr"), ("in.h5", "out.h5")]
    with one_core(), limit_threads(1):
        peer, *seconds = best_seconds(round_trips, *(functools.partial(convert, *pair) for pair in pairs))
    rows = [
        [f"{source[3:]} to {target[4:]}", f"{own / len(frames) * 1000:.1f}", f"{peer / own:.0%}"]
        for (source, target), own in zip(pairs, seconds, strict=True)
    ]
    print_table(["nextpix convert, once started", "milliseconds a frame", "speed, of encode + decode"], rows)


def chunks(data: Data, level: str) -> None:
    ours = functools.partial(nextpix.encode, level=level), nextpix.decode
    rows = []
    shapes = [(side,) * 2 for side in (64, 128, 256, 512, 1024, 4096)] + [
        (side,) * 3 for side in (16, 64, 256)
    ]
    for shape in shapes:
        region = tuple(max(length, 1024 if len(shape) == 2 else 64) for length in shape)
        parts = pieces(data.of_shape(region), shape)
        row, samples = ["x".join(map(str, shape))], math.prod(region)
        with limit_threads(1):
            pair, size = direct(parts, *ours)
            seconds = best_seconds(*pair, rounds=1 if samples > 1 << 22 else 3)
        row.append(" / ".join(f"{samples / s / 1e6:.1f}" for s in seconds))
        peer_size, *seconds = np.sum([round_trip(PEERS[JPEG_XL], part) for part in parts], axis=0)
        rows.append(
            [*row, " / ".join(f"{samples / s / 1e6:.1f}" for s in seconds), f"{size / peer_size:.3f}"]
        )
    print(f"Level {level}, one core: million samples a second, encoding / decoding.\n")
    print_table(["chunk", "nextpix", JPEG_XL, "size against JPEG XL"], rows)


def threaded_jobs(level: str, on_one_core: bool) -> None:
    """Prints the seconds that each job takes on NEXTPIX_THREADS threads, in a process of its own."""
    count, frames = thread_count(), np.load("frames.npy")
    zarr.config.set({"threading.max_workers": count})
    encode, large = functools.partial(nextpix.encode, level=level), frames.reshape(-1, 4 * SIDE)
    blobs, blob, pool = list(map(encode, frames)), encode(large), ThreadPoolExecutor(count)
    pairs = {
        "the caller's own threads": (
            lambda: deque(pool.map(encode, frames), 0),
            lambda: deque(pool.map(nextpix.decode, blobs), 0),
        ),
        "one large chunk": (lambda: encode(large), lambda: nextpix.decode(blob)),
    }
    pairs |= {name: pair for name, pair in routes_of_nextpix(frames, level).items() if name in THREADED}
    with one_core() if on_one_core else contextlib.nullcontext():
        times = {name: list(pair) for name, pair in milliseconds_a_frame(pairs).items()}
    print(json.dumps([times, hashlib.sha256(blob).hexdigest()]))


def threads(data: Data, level: str) -> None:
    """Beside one coding thread, the caller's and zarr's own still use a second core, if they may."""
    np.save("frames.npy", data.frames(4 * FRAMES))  # at fast, fewer would time the threads' start and end

    def measure(count: str, on_one_core: bool) -> list:
        script = f"import interfaces; interfaces.threaded_jobs({level!r}, {on_one_core})"
        return json.loads(python(script, NEXTPIX_THREADS=count, PYTHONPATH=str(HERE)))

    (one, pinned, two), hashes = zip(
        measure("1", False), measure("1", True), measure("2", False), strict=True
    )
    assert len(set(hashes)) == 1
    rows = [
        [
            name,
            *(
                " / ".join(f"{gain:.2f}" for gain in np.divide(base[name], two[name]))
                for base in (one, pinned)
            ),
        ]
        for name in one
    ]
    print_table(["two threads, writing / reading", "against one thread", "against one core"], rows)


_PEAK = f"""
import pathlib, runpy, numpy, nextpix
extra_bytes = runpy.run_path({str(Path(__file__).resolve().with_name("peaks.py"))!r})["extra_bytes"]
array, blob = numpy.load("chunk.npy"), pathlib.Path("chunk").read_bytes()
nextpix.decode(nextpix.encode(array[..., :64, :64], level=LEVEL))
print(extra_bytes(lambda: JOB))
"""


def memory(data: Data, level: str) -> None:
    rows = []
    for shape in [(512, 512), (4096, 4096), (256, 256, 256)]:
        array = data.of_shape(shape).astype("u2")
        np.save("chunk.npy", array)
        Path("chunk").write_bytes(nextpix.encode(array, level=level))
        jobs = ["nextpix.encode(array, level=LEVEL)", "nextpix.decode(blob)"]
        peaks = [int(python(_PEAK.replace("JOB", job).replace("LEVEL", repr(level)))) for job in jobs]
        rows.append(["x".join(map(str, shape)), *(f"{size / 1e6:.0f}" for size in [array.nbytes, *peaks])])
    print_table(["uint16 chunk", "its MB", "extra MB to encode", "extra MB to decode"], rows)


def startup(data: Data, level: str) -> None:
    frame = data.frames(1)
    Path("chunk").write_bytes(nextpix.encode(frame, level=level))
    nextpix.zarr.create_array("first.zarr", frame, level=level)
    with h5py.File("first.h5", "w") as file:
        nextpix.hdf5.create_dataset(file, "x", frame, level=level)
    decode, read = (
        "import nextpix; nextpix.decode(open('chunk', 'rb').read())",
        "h5py.File('first.h5')['x'][:]",
    )
    python(decode)
    plugin = {"HDF5_PLUGIN_PATH": str(nextpix.hdf5.plugin.path())}
    jobs = {
        UNIT: lambda: python(UNIT.strip("`")),
        "`nextpix --help`": lambda: run(COMMAND, "--help"),
        "first decode": lambda: python(decode),
        "first read with zarr": lambda: python("import zarr; zarr.open_array('first.zarr')[:]"),
        "first read with h5py": lambda: python(f"import h5py, nextpix.hdf5; {read}"),
        "first read through the plugin": lambda: python(f"import h5py; {read}", **plugin),
    }
    seconds = dict(zip(jobs, best_seconds(*jobs.values()), strict=True))
    (seconds["first decode, numba's cache cold"],) = best_seconds(
        lambda: python(decode, NUMBA_CACHE_DIR=os.path.abspath("empty")), rounds=1
    )
    rows = [[name, f"{value:.2f}", f"{value / seconds[UNIT]:.1f}"] for name, value in seconds.items()]
    print_table(["a new process", "seconds", "against those imports"], rows)


def leaks(data: Data, level: str, count: int) -> None:
    """A quarter of the chunks through each route, each written and read."""
    block = data.of_shape((16 * 20, 16 * 25))
    tiny, codec = pieces(block, (16, 16)), nextpix.numcodecs.Nextpix(level=level)
    layout = {"shape": block.shape, "dtype": block.dtype, "chunks": (16, 16)}
    array = zarr.create_array({}, **layout, serializer=nextpix.zarr.Nextpix(level=level), compressors=None)
    file = h5py.File("tiny.h5", "w", rdcc_nbytes=0)
    dataset = file.create_dataset("x", **layout, **nextpix.hdf5.Nextpix(level=level))
    routes = {
        "encode, decode": lambda: [nextpix.decode(nextpix.encode(chunk, level=level)) for chunk in tiny],
        "numcodecs": lambda: [codec.decode(codec.encode(chunk)) for chunk in tiny],
        "zarr 3": lambda: (array.__setitem__(..., block), array[...]),
        "h5py": lambda: (dataset.__setitem__(..., block), dataset[...]),
    }
    rows, rounds = [], max(count // len(routes) // len(tiny), 1)
    for name, job in routes.items():
        best_seconds(job)
        before = psutil.Process().memory_info().rss
        (seconds,) = best_seconds(job, rounds=rounds)
        growth = psutil.Process().memory_info().rss - before
        rows.append(
            [name, f"{rounds * len(tiny):,}", f"{growth / 1e6:.1f}", f"{seconds / len(tiny) * 1e6:.0f}"]
        )
    file.close()
    print_table(["route", "16x16 chunks", "growth in MB", "microseconds to write and read one"], rows)


def main() -> None:
    sections = {f.__name__: f for f in (interfaces, command, chunks, threads, memory, startup, leaks)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections)[:-1])
    parser.add_argument("--level", default="default")
    parser.add_argument(
        "--tiny-chunks", type=int, default=1_000_000, help="for leaks, which runs only if named"
    )
    parser.add_argument("--cpu-clock", action="store_true", help="for a busy machine; not for threads")
    arguments = parser.parse_args()
    if arguments.cpu_clock:
        use_cpu_clock()
    sections["leaks"] = functools.partial(leaks, count=arguments.tiny_chunks)
    data = Data(arguments.corpus)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in arguments.sections:
            print(f"### {name}\n", flush=True)
            sections[name](data, arguments.level)


if __name__ == "__main__":
    main()
