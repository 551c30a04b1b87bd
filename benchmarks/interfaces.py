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
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import h5py
import hdf5plugin
import numcodecs
import numpy as np
import psutil
import tifffile
import xarray
import zarr
from corpus import JPEG_XL, PEERS, TIMED_GROUPS, round_trip
from tables import print_table
from typer.testing import CliRunner

import nextpix.hdf5
import nextpix.numcodecs
import nextpix.xarray
import nextpix.zarr
from nextpix.cli import app
from nextpix.runtime.threads import limit_threads, thread_count

HERE = Path(__file__).resolve().parent
COMMAND = str(Path(sys.executable).with_name("nextpix"))
SIDE = 1024
FRAME, FRAMES = (1, SIDE, SIDE), 16
BLOSC = {
    "cname": "zstd",
    "clevel": 1,
}  # with bytes shuffled; its time through an interface shows what that costs
# h5py holds one lock around each call, and an append brings one chunk, so those have nothing to share.
THREADED = ("zarr, format 2", "zarr, format 3", "zarr, shards", "zarr writer", "HDF5 writer")
STORES = Path("stores")
UNIT = "`import numpy, numba, onnxruntime`"
DIRECT = "encode, decode"
Pair = tuple[Callable[[], object], Callable[[], object]]  # write, read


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


def best_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """The jobs take turns, so that a busy spell of the machine falls on all alike."""
    best = [math.inf] * len(jobs)
    for _ in range(rounds):
        for n, job in enumerate(jobs):
            start = CLOCK()
            job()
            best[n] = min(best[n], CLOCK() - start)
    return best


def cpu_seconds() -> float:
    """Of this process and its children, living or not."""
    global _clock_cost
    start = time.process_time()
    tasks = [
        task
        for child in psutil.Process().children(True)
        for task in Path(f"/proc/{child.pid}/task").iterdir()
    ]
    living = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    own = start - _clock_cost
    _clock_cost += time.process_time() - start  # listing the children takes milliseconds
    return own + living + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


CLOCK, _clock_cost = time.perf_counter, 0.0


def run(*command: str, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    )
    return done.stdout


def python(script: str, **environment: str) -> str:
    return run(sys.executable, "-c", script, **environment)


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
    for path in [*STORES.glob("*/c"), *STORES.glob("*/[0-9]*"), *STORES.rglob("*.h5")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def through_zarr(frames: np.ndarray, **options: object) -> Pair:
    layout = {"shape": frames.shape, "dtype": frames.dtype, "chunks": FRAME}
    array = zarr.create_array(new_folder(), **layout, **options)
    return lambda: array.__setitem__(..., frames), lambda: array[...]


def through_h5py(frames: np.ndarray, create: Callable, **codec: object) -> Pair:
    path = Path(new_folder(), "frames.h5")

    def write() -> None:
        with h5py.File(path, "w") as file:
            create(file, "x", data=frames, chunks=FRAME, **codec)

    def read() -> np.ndarray:
        with h5py.File(path) as file:
            return file["x"][...]

    return write, read


def appending(frames: np.ndarray, create: Callable, **codec: object) -> Pair:
    """Frame by frame, flushing each for SWMR readers."""
    layout = {"shape": (0, SIDE, SIDE), "dtype": frames.dtype, "maxshape": (None, SIDE, SIDE)}
    path = Path(new_folder(), "live.h5")

    def write() -> None:
        with h5py.File(path, "w", libver="latest") as file:
            dataset = create(file, "x", **layout, **codec)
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
        array = create(path, **layout, **codec)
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


def through_xarray(frames: np.ndarray, level: str) -> Pair:
    dataset = xarray.Dataset({"x": (("t", "row", "column"), frames)}).chunk(t=8)
    encoding = nextpix.xarray.encoding(dataset, level=level)
    encoding["x"]["chunks"] = FRAME
    return (
        lambda: dataset.to_zarr("xarray.zarr", mode="w", encoding=encoding, consolidated=False),
        lambda: xarray.open_zarr("xarray.zarr", consolidated=False, chunks={"t": 8})["x"].values,
    )


def routes(frames: np.ndarray, level: str) -> dict[str, Pair]:
    old = nextpix.numcodecs.Nextpix(level=level)
    new = {"serializer": nextpix.zarr.Nextpix(level=level), "compressors": None}
    folders: list[str] = []
    write_zarr = functools.partial(nextpix.zarr.create_array, level=level)
    return {
        DIRECT: direct(list(frames), functools.partial(nextpix.encode, level=level), nextpix.decode)[0],
        "numcodecs": direct(list(frames), old.encode, old.decode)[0],
        "zarr, format 2": through_zarr(frames, compressors=old, zarr_format=2),
        "the same, write_empty_chunks": through_zarr(
            frames, compressors=old, zarr_format=2, config={"write_empty_chunks": True}
        ),
        "zarr, format 3": through_zarr(frames, **new),
        "zarr, shards": through_zarr(frames, **new, shards=(8, SIDE, SIDE)),
        "zarr, appending": appending_to_zarr(frames, write_zarr, maxshape=(None, SIDE, SIDE)),
        "zarr writer": (
            lambda: folders.append(new_folder()) or write_zarr(folders[-1], frames),
            lambda: zarr.open_array(folders[-1])[...],
        ),
        "h5py": through_h5py(frames, h5py.Group.create_dataset, **nextpix.hdf5.Nextpix(level=level)),
        "h5py, appending with SWMR": appending(frames, nextpix.hdf5.create_dataset, level=level),
        "HDF5 writer": through_h5py(frames, nextpix.hdf5.create_dataset, level=level),
        "xarray with dask": through_xarray(frames, level),
    }


def routes_of_blosc(frames: np.ndarray) -> dict[str, Pair]:
    numcodecs.blosc.use_threads = False
    old, new = numcodecs.Blosc(**BLOSC), {"compressors": zarr.codecs.BloscCodec(**BLOSC, shuffle="shuffle")}
    create, for_h5py = h5py.Group.create_dataset, hdf5plugin.Blosc(**BLOSC)
    return {
        DIRECT: direct(list(frames), old.encode, lambda blob: np.frombuffer(old.decode(blob), frames.dtype))[
            0
        ],
        "zarr, format 2": through_zarr(frames, compressors=old, zarr_format=2),
        "zarr, format 3": through_zarr(frames, **new),
        "zarr, shards": through_zarr(frames, **new, shards=(8, SIDE, SIDE)),
        "zarr, appending": appending_to_zarr(frames, zarr.create_array, chunks=FRAME, **new),
        "h5py": through_h5py(frames, create, **for_h5py),
        "h5py, appending with SWMR": appending(frames, create, chunks=FRAME, **for_h5py),
    }


def interfaces(data: Data, level: str) -> None:
    frames = data.frames(FRAMES)
    np.save("frames.npy", frames)
    with through_plugin(level) as plugin, dask.config.set(scheduler="synchronous"), limit_threads(1):
        ours, peers = routes(frames, level) | {"native plugin": plugin}, routes_of_blosc(frames)
        with one_core():
            peer_times, times = milliseconds_a_frame(peers), milliseconds_a_frame(ours)
        for name, (write, read) in ours.items():
            if name not in (DIRECT, "numcodecs", "native plugin"):
                write()
                assert np.array_equal(read(), frames[-1] if "appending" in name else frames), name
    rows = [
        [
            name,
            *(f"{own:.2f} ({best / own:.0%})" for own, best in zip(times[name], times[DIRECT], strict=True)),
            " / ".join(f"{added:.2f}" for added in times[name] - times[DIRECT]),
            " / ".join(f"{added:.2f}" for added in peer_times[name] - peer_times[DIRECT])
            if name in peers
            else "",
        ]
        for name in times
    ]
    print(
        f"Level {level}, {SIDE}x{SIDE}, one core: milliseconds a frame (share of the direct call's speed).\n"
    )
    print_table(["interface", "writing", "reading", "added, writing / reading", "added to Blosc"], rows)


def milliseconds_a_frame(pairs: dict[str, Pair], rounds: int = 5) -> dict[str, np.ndarray]:
    """Each write reuses the page cache of the one before: a virtual machine is slow to find new pages."""
    seconds = best_seconds(*(job for pair in pairs.values() for job in (remove_chunks, *pair)), rounds=rounds)
    return dict(zip(pairs, np.reshape(seconds, (-1, 3))[:, 1:] * 1000 / FRAMES, strict=True))


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Every thread of this process and of its children, so that no overhead hides on another core."""

    def pin(cores: set[int]) -> None:
        for process in [psutil.Process(), *psutil.Process().children(True)]:
            for thread in process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    allowed = os.sched_getaffinity(0)
    pin({max(allowed)})
    try:
        yield
    finally:
        pin(allowed)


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


def threaded_jobs(level: str) -> None:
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
    pairs |= {name: pair for name, pair in routes(frames, level).items() if name in THREADED}
    times = {name: list(pair) for name, pair in milliseconds_a_frame(pairs, rounds=3).items()}
    print(json.dumps([times, hashlib.sha256(blob).hexdigest()]))


def threads(data: Data, level: str) -> None:
    np.save("frames.npy", data.frames(FRAMES))
    script = f"import interfaces; interfaces.threaded_jobs({level!r})"
    runs = [python(script, NEXTPIX_THREADS=count, PYTHONPATH=str(HERE)) for count in "12"]
    (one, first_bytes), (two, second_bytes) = map(json.loads, runs)
    assert first_bytes == second_bytes
    rows = [[name, *(f"{gain:.2f}" for gain in np.divide(one[name], two[name]))] for name in one]
    print_table(["two threads against one", "writing", "reading"], rows)


_PEAK = """
import pathlib, re, numpy, nextpix
def kibibytes(field):
    return int(re.search(field + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
array, blob = numpy.load("chunk.npy"), pathlib.Path("chunk").read_bytes()
nextpix.decode(nextpix.encode(array[..., :64, :64], level=LEVEL))
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = kibibytes("VmRSS")
JOB
print((kibibytes("VmHWM") - before) * 1024)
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
    global CLOCK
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
    CLOCK = cpu_seconds if arguments.cpu_clock else time.perf_counter
    sections["leaks"] = functools.partial(leaks, count=arguments.tiny_chunks)
    data = Data(arguments.corpus)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in arguments.sections:
            print(f"### {name}\n", flush=True)
            sections[name](data, arguments.level)


if __name__ == "__main__":
    main()
