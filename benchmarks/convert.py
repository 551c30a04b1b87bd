"""The converter's speed, memory, estimates and scaling.

    python benchmarks/convert.py CORPUS [SECTION...]

The sections are memory, threads, overhead, tiffs, series, small, estimate and cluster; each takes minutes.
Run the timed ones on an idle machine with at least two cores. `small` needs h5repack.
"""

import argparse
import contextlib
import filecmp
import functools
import os
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import tifffile
from tables import print_table

import nextpix
from nextpix import grid
from nextpix.convert import convert, estimate, restore, verify
from nextpix.runtime.threads import limit_threads

COMMAND = [sys.executable, "-m", "nextpix"]
SIDE = 1024


def table(title, heading, rows):
    print(f"### {title}\n")
    print_table(heading, rows)


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


@functools.cache
def planes(corpus):
    """The middle plane of each 16-bit microscopy and medical array, mirrored out to SIDE x SIDE."""
    found = []
    for path in sorted([*corpus.glob("microscopy/*.npz"), *corpus.glob("medical/*.npz")]):
        array = np.load(path)["data"]
        if array.dtype == np.uint16 and min(array.shape[-2:]) >= 128:
            stack = array.reshape(-1, *array.shape[-2:])
            plane = stack[len(stack) // 2, :SIDE, :SIDE]
            found.append(np.pad(plane, [(0, SIDE - length) for length in plane.shape], "symmetric"))
    if not found:
        sys.exit(f"{corpus} has no 16-bit arrays in microscopy/ or medical/")
    return found


def stack_file(path, corpus, frames):
    """Uncompressed, so that the time is the converter's and not gzip's."""
    with h5py.File(path, "w") as file:
        stack = file.create_dataset("frames", (frames, SIDE, SIDE), "u2", chunks=(1, SIDE, SIDE))
        for number in range(frames):
            stack[number] = np.roll(planes(corpus)[number % len(planes(corpus))], number, 0)
    return path


def warm_up(corpus, folder, **options):
    warm = stack_file(folder / "warm.h5", corpus, min(len(planes(corpus)), 8))
    for name in ("warm_copy.h5", "warm.zarr"):
        convert(warm, folder / name, overwrite=True, **options)


def memory(corpus, folder, frames):
    shape, chunks = (600, 2048, 2048), (8, 256, 256)
    with h5py.File(folder / "large.h5", "w") as file:
        stack = file.create_dataset("frames", shape, "u2", chunks=chunks, compression="gzip")
        flat = zlib.compress(np.full(chunks, 100, "u2").tobytes(), 1)
        for index in grid.indices(shape, chunks):
            stack.id.write_direct_chunk(tuple(np.multiply(index, chunks).tolist()), flat)
        stack[296:304] = np.tile(planes(corpus)[0], (2, 2))

    def rows():
        for name, *options in (["large_copy.h5"], ["large.zarr", "--shards"]):
            arguments = [*COMMAND, "convert", folder / "large.h5", folder / name, "-j", "2", *options]
            _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            yield " ".join([Path(name).suffix[1:], *options]), f"{peak / 1e6:.0f} MB"

    title = (
        "Peak memory for 5.0 GB with -j 2 (600 frames of 2048x2048: 8 real, the rest constant, to save time)"
    )
    table(title, ("target", "peak resident memory"), rows())


def threads(corpus, folder, frames):
    source = stack_file(folder / "stack.h5", corpus, frames)
    warm_up(corpus, folder)

    def rows():
        for name in ("threads.h5", "threads.zarr"):
            one, two = (seconds(convert, source, folder / name, jobs=jobs, overwrite=True) for jobs in (1, 2))
            yield Path(name).suffix[1:], f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}"

    table(
        f"Two threads against one, warm ({frames} frames of {SIDE}x{SIDE})",
        ("target", "-j 1", "-j 2", "speed-up"),
        rows(),
    )


def cpu_seconds():
    """Of this process, and of the workers that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def timed(function, *arguments, **options):
    started = cpu_seconds()
    return seconds(function, *arguments, **options), cpu_seconds() - started


def encode_and_check(arrays, level="default"):
    with limit_threads(1):
        for array in arrays:
            assert np.array_equal(nextpix.decode(nextpix.encode(array, level=level)), array)


def overhead(corpus, folder, frames):
    source = stack_file(folder / "stack.h5", corpus, frames)
    with h5py.File(source) as file:
        stack = file["frames"][...]
    tifffile.imwrite(folder / "stack.tif", stack)

    def rows():
        for level in ("default", "fast"):
            warm_up(corpus, folder, level=level)
            encode_and_check(stack[:, None], level)  # some frames need kernels that others do not
            direct, direct_cpu = timed(encode_and_check, stack[:, None], level)
            for first, second in (("h5", "h5"), ("h5", "zarr"), ("tif", "zarr")):
                pair = folder / f"stack.{first}", folder / f"overhead-{level}-{first}.{second}"
                wall, cpu = timed(convert, *pair, level=level, jobs=1)
                times = f"{direct:.2f} s", f"{wall:.2f} s", f"{direct / wall:.0%}", f"{direct_cpu / cpu:.0%}"
                yield level, f"{first} to {second}", *times

    heading = (
        "level",
        "conversion",
        "encode and check in memory",
        "convert -j 1",
        "speed kept",
        "by CPU time",
    )
    table(f"The converter against the codec alone, warm ({frames} frames of {SIDE}x{SIDE})", heading, rows())


def tiffs(corpus, folder, frames, count=5000):
    crops = [
        planes(corpus)[k % len(planes(corpus))][k % 800 :, k * 7 % 800 :][:128, :128] for k in range(count)
    ]
    for number, crop in enumerate(crops):
        (folder / f"tree/{number // 500}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"tree/{number // 500}/{number}.tif", crop)
    warm_up(corpus, folder)
    encode_and_check(crops[:50])
    steps = {
        "encode and check in memory": lambda: encode_and_check(crops),
        "convert -j 1": lambda: convert(folder / "tree", folder / "one", jobs=1, series=False),
        "convert -j 2": lambda: convert(folder / "tree", folder / "two", jobs=2, series=False),
        "verify -j 2, by itself": lambda: verify(folder / "two", jobs=2),
        "restore -j 2": lambda: restore(folder / "two", folder / "back", jobs=2),
    }
    rows = (
        (name, *(f"{1000 * part / count:.1f} ms" for part in timed(step))) for name, step in steps.items()
    )
    table(f"For each of {count:,} TIFFs of 128x128, warm", ("step", "time", "CPU time"), rows)
    assert filecmp.cmp(folder / "tree/0/0.tif", folder / "back/0/0.tif", shallow=False)


def series(corpus, folder, frames):
    def files_of(stack, name):
        (folder / name).mkdir()
        for number, plane in enumerate(stack):
            tifffile.imwrite(folder / name / f"z{number:05}.tif", plane)
        return folder / name

    def stored(archive):
        return [path.stat().st_size for path in archive.rglob("*") if path.is_file()]

    def gains():
        for kind in ("medical", "microscopy"):
            arrays = (np.load(path)["data"] for path in sorted(corpus.glob(f"{kind}/*.npz")))
            stacks = [one for one in arrays if one.ndim == 3 and min(one.shape) >= 8]
            sizes = np.zeros(4)
            for number, stack in enumerate(stacks):
                archive = folder / f"{kind}{number}.out"
                convert(tree := files_of(stack, f"{kind}{number}"), archive, jobs=1)
                convert(tree, singly := archive.with_suffix(".singly"), jobs=1, series=False)
                apart = sum(len(nextpix.encode(plane)) for plane in stack)
                sizes += sum(stored(archive)), len(nextpix.encode(stack)), apart, sum(stored(singly))
            yield kind, len(stacks), *(f"{ratio:.2f}" for ratio in sizes[0] / sizes[1:])

    heading = ("kind", "stacks", "`encode` of the stack", "`encode` of each plane", "`--no-series`")
    table("The size of an archive of numbered TIFFs, against", heading, gains())

    def costs():
        for count in (1000, 10_000):
            crops = (planes(corpus)[0][k % 800 :, k // 800 * 60 :][:128, :128] for k in range(count))
            tree, archive = files_of(crops, str(count)), folder / f"{count}.out"
            row = [f"{count:,}"]
            for arguments in (
                ["convert", tree, archive, "--level", "fast"],
                ["restore", archive, folder / f"{count}.back"],
                ["restore", archive, folder / f"{count}.tif", "--only", "z00500.tif"],
            ):
                process = subprocess.Popen([*COMMAND, *arguments, "-j", "1"], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                row.append(f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1000:.0f} MB")
            assert filecmp.cmp(tree / "z00500.tif", folder / f"{count}.tif", shallow=False)
            chunks = sum(stored(next(archive.glob("*.zarr")) / "c"))
            yield *row, len(stored(archive)), (sum(stored(archive)) - chunks) // count

    heading = ("files", "convert", "restore", "restore one", "files stored", "bytes beside chunks, for each")
    table("CPU time and peak memory for a series of 128x128 at level fast, on Linux", heading, costs())


def small(corpus, folder, frames):
    def best_of_three(command):
        runs = []
        for _ in range(3):
            command[-1].unlink(missing_ok=True)
            before = os.times()
            wall = seconds(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
            runs.append((wall, sum(os.times()[2:4]) - sum(before[2:4])))
        return np.min(runs, 0)

    def rows():
        for attributes in ({}, {"units": "mm"}):
            with h5py.File(folder / "many.h5", "w") as file:
                for k in range(10_000):
                    values = planes(corpus)[0][k % 1000 :, k // 1000 * 16 :][:16, :16]
                    file.create_dataset(f"group{k // 100}/data{k}", data=values).attrs.update(attributes)
            theirs = best_of_three(["h5repack", folder / "many.h5", folder / "repacked.h5"])
            ours = best_of_three([*COMMAND, "convert", folder / "many.h5", folder / "converted.h5"])
            yield (
                len(attributes),
                f"{theirs[0]:.2f} s",
                f"{ours[0]:.2f} s",
                *(f"{x:.2f}" for x in ours / theirs),
            )

    heading = ("attributes each", "h5repack", "nextpix convert", "ratio", "by CPU time")
    table("10,000 datasets of 16x16, whole commands, best of three", heading, rows())


def estimates(corpus, folder, frames):
    sources = {"stack of unlike frames": stack_file(folder / "stack.h5", corpus, frames)}
    with h5py.File(folder / "mixed.h5", "w") as file:
        for path in sorted(corpus.glob("*/*.npz")):
            file.create_dataset(f"{path.parent.name}/{path.stem}", data=np.load(path)["data"], compression=1)
    sources["every array of the corpus in one file"] = folder / "mixed.h5"
    with h5py.File(folder / "stack.h5") as file:
        plane = next(iter(file.values()))[0]
    (tiles := folder / "tiles").mkdir()
    for number, tile in enumerate(plane.reshape(16, 64, 16, 64).swapaxes(1, 2).reshape(-1, 64, 64)):
        tifffile.imwrite(tiles / f"z{number:03}.tif", tile)
    cases = [(name, source, "estimated.h5", {}) for name, source in sources.items()]
    cases += [
        ("256 TIFFs of 64x64", tiles, "out", {}),
        ("the same, `--no-series`", tiles, "out", {"series": False}),
    ]
    warm_up(corpus, folder)

    def with_cpu_time(function, *arguments, **options):
        before = sum(os.times()[:4])
        return function(*arguments, jobs=1, **options), sum(os.times()[:4]) - before

    def rows():
        for name, source, target, options in cases:
            predicted, took = with_cpu_time(estimate, source, **options)
            for level in ("fast", "default"):
                with tempfile.TemporaryDirectory(dir=folder) as out:
                    report, real = with_cpu_time(convert, source, Path(out, target), level=level, **options)
                size = sum(file.bytes_after for file in report.files) + report.list_bytes
                guess = predicted.levels[level]
                times = (f"{spent:.1f} s" for spent in (guess.seconds, real, took))
                yield name, level, f"{size / 1e6:.2f} MB", f"{guess.bytes / size - 1:+.1%}", *times

    heading = (
        "source",
        "level",
        "real size",
        "estimate's error",
        "time predicted",
        "real time",
        "estimate took",
    )
    table("Estimates", heading, rows())


@contextlib.contextmanager
def local_cluster(workers):
    from distributed import Client, LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as local, Client(local) as client:
        yield client


def cluster(corpus, folder, frames):
    source = stack_file(folder / "stack.h5", corpus, frames)
    taken = {}
    for workers in (1, 2):
        with local_cluster(workers) as client:
            warm_up(corpus, folder, scheduler=client)
            for name in ("cluster.h5", "cluster.zarr"):
                taken[name, workers] = seconds(
                    convert, source, folder / name, scheduler=client, overwrite=True
                )
            if workers == 2:
                cost = scheduler_cost(client, folder)
    assert verify(folder / "cluster.zarr").ok
    rows = (
        (
            Path(name).suffix[1:],
            f"{taken[name, 1]:.2f} s",
            f"{taken[name, 2]:.2f} s",
            f"{taken[name, 1] / taken[name, 2]:.2f}",
        )
        for name in ("cluster.h5", "cluster.zarr")
    )
    title = f"Two dask workers against one, warm ({frames} frames of {SIDE}x{SIDE})"
    table(title, ("target", "one worker", "two workers", "speed-up"), rows)
    rows = (
        (name, f"{1e15 / size:.1e}", f"{1e15 / size * cost / 3600:.1f} h", f"{size / cost / 1e9:.0f} GB/s")
        for name, size in (("64 MiB", 64 << 20), ("128 MiB, a usual shard", 128 << 20), ("1 GiB", 1 << 30))
    )
    title = f"Scheduler and client together spend {cost * 1000:.2f} ms of CPU on a task; for a petabyte"
    table(title, ("task", "tasks", "time spent scheduling", "most that one scheduler can feed"), rows)


def scheduler_cost(client, folder, tasks=500):
    """Real tasks with nearly nothing to code. A local cluster's scheduler runs in this process."""
    with h5py.File(folder / "tasks.h5", "w") as file:
        sparse = file.create_dataset("x", (2 * tasks, 64, 64), "u2", chunks=(1, 64, 64))
        sparse[::2] = 7  # each written chunk of a sparse array is a task of its own
    started = time.process_time()
    convert(folder / "tasks.h5", folder / "tasks.zarr", scheduler=client)
    return (time.process_time() - started) / tasks


SECTIONS = {
    "memory": memory,
    "threads": threads,
    "overhead": overhead,
    "tiffs": tiffs,
    "series": series,
    "small": small,
    "estimate": estimates,
    "cluster": cluster,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of KIND/*.npz, or one with such a folder eval/")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--frames", type=int, default=96, help="in the stack that is timed")
    given = parser.parse_args()
    if unknown := set(given.sections) - SECTIONS.keys():
        parser.error(f"no section {', '.join(unknown)}")
    corpus = given.corpus / "eval" if (given.corpus / "eval").is_dir() else given.corpus
    for section in given.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[section](corpus, Path(scratch), given.frames)
