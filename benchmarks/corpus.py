"""Lossless sizes and speeds on a corpus, beside the peers.

    python benchmarks/corpus.py CORPUS [--split eval] [--levels fast default max] [--plot FILE.png]

CORPUS holds `SPLIT/KIND/NAME.npz`, each with the array under "data". If it has a `peers.csv` (file, setting,
codec, bytes), sizes are compared with the smallest entry there; otherwise with the peers that run here.
"""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import imagecodecs
import numcodecs
import numpy as np
import tomoz
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads

INTENSITY_GROUPS = ["microscopy", "medical", "astro", "detector", "geo", "photo8", "photo_rgb"]
OTHER_GROUPS = ["float", "bilevel", "mask", "labels", "graphics"]
TIMED_GROUPS = ["microscopy", "medical"]
JPEG_XL = "JPEG XL, effort 7"

Codec = tuple[Callable, Callable, Callable]  # prepare (not timed), encode, decode


def tall_image(array: np.ndarray) -> np.ndarray:
    """What image codecs take: unsigned, with the slices stacked."""
    shifted = array.astype(np.int64) - min(int(array.min()), 0)
    shifted = shifted.astype(np.min_scalar_type(shifted.max()))
    return shifted if array.shape[-1] == 3 else shifted.reshape(-1, array.shape[-1])


def jpeg_xl(effort: int) -> Codec:
    return (
        tall_image,
        lambda image: imagecodecs.jpegxl_encode(image, lossless=True, effort=effort, numthreads=1),
        lambda blob: imagecodecs.jpegxl_decode(blob, numthreads=1),
    )


SHUFFLES = [numcodecs.Blosc("zstd", 5, shuffle) for shuffle in range(3)]  # none, bytes, bits
BLOSC, BLOSC_BY_BITS = "Blosc-Zstandard", "Blosc-Zstandard, bit shuffle"


class BestShuffle:
    """The shuffle that makes each array smallest. Finding it is not timed."""

    def __init__(self) -> None:
        self.by_array: dict[int, numcodecs.Blosc] = {}
        self.current = SHUFFLES[0]

    def prepare(self, array: np.ndarray) -> np.ndarray:
        given = np.ascontiguousarray(array)
        if id(array) not in self.by_array:
            self.by_array[id(array)] = min(SHUFFLES, key=lambda codec: len(codec.encode(given)))
        self.current = self.by_array[id(array)]
        return given

    def as_codec(self) -> Codec:
        return self.prepare, lambda array: self.current.encode(array), self.current.decode


PEERS: dict[str, Codec] = {
    JPEG_XL: jpeg_xl(7),
    "JPEG XL, effort 3": jpeg_xl(3),
    "JPEG XL, effort 1": jpeg_xl(1),
    "HTJ2K": (
        tall_image,
        lambda image: imagecodecs.htj2k_encode(image, reversible=True),
        imagecodecs.htj2k_decode,
    ),
    "Tomoz": (
        lambda array: np.ascontiguousarray(array.reshape(-1, *array.shape[-2:])),
        lambda volume: tomoz.encode(volume, threads=1),
        lambda blob: tomoz.decode(blob, threads=1),
    ),
    "JPEG-LS": (tall_image, imagecodecs.jpegls_encode, imagecodecs.jpegls_decode),
    BLOSC: BestShuffle().as_codec(),
    BLOSC_BY_BITS: (np.ascontiguousarray, SHUFFLES[2].encode, SHUFFLES[2].decode),
}


def nextpix_at(level: str) -> Codec:
    return np.asarray, lambda array: nextpix.encode(array, level=level), nextpix.decode


def round_trip(codec: Codec, array: np.ndarray) -> tuple[int, float, float]:
    """Bytes, and the seconds to encode and to decode."""
    prepare, encode, decode = codec
    given = prepare(array)
    start = time.perf_counter()
    blob = encode(given)
    middle = time.perf_counter()
    back = decode(blob)
    end = time.perf_counter()
    if np.asarray(memoryview(back)).tobytes() != given.tobytes():
        raise AssertionError("the round trip changed the array")
    return len(blob), middle - start, end - middle


def load_groups(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path in sorted(folder.glob("*/*.npz")):
        array = np.load(path)["data"]
        groups["float" if array.dtype.kind == "f" else path.parent.name][
            f"{path.parent.name}/{path.name}"
        ] = array
    return groups


def peer_sizes(corpus: Path, groups: dict[str, dict[str, np.ndarray]]) -> dict[str, dict[str, int]]:
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    if (corpus / "peers.csv").exists():
        with open(corpus / "peers.csv", newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                if row["setting"] == "lossless":
                    sizes[row["file"]][row["codec"]] = int(row["bytes"])
    for arrays in groups.values():
        for name, array in arrays.items():
            if name not in sizes:
                sizes[name]["blosc-zstd"] = round_trip(PEERS[BLOSC], array)[0]
                if array.dtype.kind != "f" and tall_image(array).itemsize <= 2:
                    sizes[name]["jpegxl-7"] = round_trip(PEERS[JPEG_XL], array)[0]
    return sizes


def report_sizes(groups: dict, peers: dict[str, dict[str, int]], levels: list[str], each_array: bool) -> None:
    best = {
        name: min(n for codec, n in sizes.items() if codec != "jpegxl-9") for name, sizes in peers.items()
    }
    results = {
        level: {
            name: round_trip(nextpix_at(level), a) for arrays in groups.values() for name, a in arrays.items()
        }
        for level in levels
    }

    def ratio(level: str, names: list[str], against: dict[str, int]) -> float:
        return geometric_mean(results[level][name][0] / against[name] for name in names)

    def speeds(level: str, arrays: dict[str, np.ndarray]) -> str:
        samples = sum(array.size for array in arrays.values()) / 1e6
        return " / ".join(f"{samples / sum(results[level][name][k] for name in arrays):.1f}" for k in (1, 2))

    effort9 = {name: sizes["jpegxl-9"] for name, sizes in peers.items() if "jpegxl-9" in sizes}
    rows = []
    for group in sorted(groups, key=lambda g: (g not in INTENSITY_GROUPS, g)):
        with_effort9 = [name for name in groups[group] if name in effort9]
        row = [group, *(f"{ratio(level, groups[group], best):.3f}" for level in levels)]
        row.append(f"{ratio(levels[-1], with_effort9, effort9):.3f}" if with_effort9 else "")
        rows.append(row + [speeds(level, groups[group]) for level in levels])
        for name in groups[group] if each_array else []:
            sizes = (f"{ratio(level, [name], best):.3f}" for level in levels)
            rows.append(
                [f"- {name}", *sizes, "", *(speeds(level, {name: groups[group][name]}) for level in levels)]
            )
    if intensity := [groups[group] for group in INTENSITY_GROUPS if group in groups]:
        means = [geometric_mean(ratio(level, arrays, best) for arrays in intensity) for level in levels]
        rows.append(
            ["**intensity groups**", *(f"**{mean:.4f}**" for mean in means), *[""] * (1 + len(levels))]
        )
    print("Size against the best peer; million samples a second, encoding / decoding.\n")
    print_table(["group", *levels, f"{levels[-1]} against JPEG XL 9", *(f"speed, {v}" for v in levels)], rows)
    for level in levels:
        larger = [n for n, result in results[level].items() if result[0] > peers[n].get("blosc-zstd", np.inf)]
        print(f"Larger than Blosc-Zstandard at {level}: {', '.join(larger) or 'none'}.")
    print()


def best_round_trips(arrays: list[np.ndarray], codecs: list[Codec], repeats: int) -> np.ndarray:
    """(arrays, codecs, 3). The codecs take turns, so that a slow moment of the machine falls on all alike."""
    return np.min([[[round_trip(codec, a) for codec in codecs] for a in arrays] for _ in range(repeats)], 0)


def report_detectors(arrays: dict[str, np.ndarray], repeats: int) -> None:
    """Frames of 32 bits with gaps, beside what detectors write."""
    frames = {name: a for name, a in arrays.items() if a.itemsize == 4 and (a.view("i4") < 0).any()}
    peer = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.BITSHUFFLE)
    codecs = [nextpix_at("fast"), (np.ascontiguousarray, peer.encode, peer.decode)]
    rows = [
        [name, *(f"{ratio:.2f}" for ratio in own / other)]
        for name, (own, other) in zip(
            frames, best_round_trips(list(frames.values()), codecs, repeats), strict=True
        )
    ]
    print_table(["fast against bitshuffle-LZ4", "size", "time to encode", "time to decode"], rows)


def report_speeds(arrays: list[np.ndarray], levels: list[str], repeats: int) -> dict[str, tuple[float, ...]]:
    codecs = {f"nextpix {level}": nextpix_at(level) for level in levels} | PEERS
    best = best_round_trips(arrays, list(codecs.values()), repeats)
    samples, base = sum(array.size for array in arrays) / 1e6, list(codecs).index(JPEG_XL)
    sizes = np.exp(np.log(best[..., 0] / best[:, [base], 0]).mean(0))
    speeds = samples / best[..., 1:].sum(0)
    rows = [
        [
            name,
            f"{sizes[k]:.3f}",
            *(f"{speed:.1f}" for speed in speeds[k]),
            *(f"{x:.2f}" for x in speeds[k] / speeds[base]),
            f"{speeds[k, 0] / speeds[list(codecs).index(BLOSC), 0]:.2f}",
        ]
        for k, name in enumerate(codecs)
    ]
    print(f"One core, warm, best of {repeats}, on the {' and '.join(TIMED_GROUPS)} arrays.\n")
    header = [
        "size against JPEG XL 7",
        "encode, Mpx/s",
        "decode, Mpx/s",
        "encode against JPEG XL 7",
        "decode against JPEG XL 7",
        "encode against Blosc",
    ]
    print_table(["codec", *header], rows)
    return {name: (sizes[k], *speeds[k]) for k, name in enumerate(codecs)}


def plot(points: dict[str, tuple[float, ...]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    for k, (axes, verb) in enumerate(
        zip(figure.subplots(1, 2, sharey=True), ["encoding", "decoding"], strict=True)
    ):
        for name, (size, *speeds) in points.items():
            if name == BLOSC_BY_BITS:
                continue
            axes.plot(speeds[k], size, "o", color="C3" if name.startswith("nextpix") else "C0")
            offset = (
                0,
                -12 if name in ("nextpix default", "Tomoz", "JPEG XL, effort 3", "HTJ2K") else 6,
            )  # close points get opposite sides
            axes.annotate(
                name, (speeds[k], size), offset, textcoords="offset points", fontsize=8, ha="center"
            )
        axes.set(xscale="log", xlabel=f"{verb}, million pixels a second", xmargin=0.2, ymargin=0.1)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("size against JPEG XL, effort 7")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="eval")
    parser.add_argument("--levels", nargs="+", default=["fast", "default", "max"])
    parser.add_argument("--groups", nargs="+", default=INTENSITY_GROUPS + OTHER_GROUPS)
    parser.add_argument("--repeats", type=int, default=3, help="of the timing; 0 skips it")
    parser.add_argument("--each-array", action="store_true")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    folder = args.corpus / args.split if (args.corpus / args.split).is_dir() else args.corpus
    groups = {group: arrays for group, arrays in load_groups(folder).items() if group in args.groups}
    if not groups:
        parser.error(f"found no KIND/NAME.npz under {folder}")
    numcodecs.blosc.use_threads = False
    with limit_threads(1):
        for level in args.levels:  # compiles, and loads the models
            for arrays in groups.values():
                for array in arrays.values() if level == "fast" else [min(arrays.values(), key=np.size)]:
                    round_trip(nextpix_at(level), array)
        report_sizes(groups, peer_sizes(folder.parent, groups), args.levels, args.each_array)
        timed = [array for group in TIMED_GROUPS for array in groups.get(group, {}).values()]
        if "detector" in groups and "fast" in args.levels and args.repeats:
            report_detectors(groups["detector"], args.repeats)
        if timed and args.repeats:
            points = report_speeds(timed, args.levels, args.repeats)
            if args.plot:
                plot(points, args.plot)


if __name__ == "__main__":
    main()
