"""Sizes and speeds with `rms_error` and `bottleneck`, beside JPEG 2000 and SPERR at equal error.

    python benchmarks/rate_distortion.py CORPUS [--split eval] [--level default] [--every 1] [--plot FILE.png]

CORPUS is laid out as for corpus.py. Its `photo_rgb` pictures run in colour and as luma, its floats without
gaps against SPERR, and `papers/baboon.npz` as in the textbook. The peer runs first, and nextpix is then asked
for the error that the peer reached. Every result is decoded, and its error checked.
"""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import imagecodecs
import numpy as np
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads

LUMA = np.array([0.299, 0.587, 0.114])
BABOON_RATIO = 12.8


class Peer(NamedTuple):
    name: str
    decibels: tuple[int, ...]
    encode: Callable[[np.ndarray, int], bytes]
    decode: Callable[[bytes], np.ndarray]


JPEG_2000 = Peer(
    "JPEG 2000",
    (30, 36, 42),
    lambda array, psnr: imagecodecs.jpeg2k_encode(
        array, psnr, codecformat="j2k", reversible=False, numthreads=1
    ),
    lambda blob: imagecodecs.jpeg2k_decode(blob, numthreads=1),
)
SPERR = Peer(
    "SPERR",
    (40, 60, 80),
    lambda array, psnr: imagecodecs.sperr_encode(array, psnr, mode="psnr"),
    imagecodecs.sperr_decode,
)


class Result(NamedTuple):
    bits: float  # for each sample
    error: float
    encoding: float  # nanoseconds a sample
    decoding: float


def run(array: np.ndarray, encode: Callable[[], bytes], decode: Callable[[bytes], np.ndarray]) -> Result:
    clock = [time.process_time()]
    blob = encode()
    for _ in range(3):
        clock.append(time.process_time())
        result = decode(blob)
    encoding, *decodings = np.diff([*clock, time.process_time()]) * 1e9 / array.size
    error = math.sqrt(np.mean((result.reshape(array.shape) - array.astype(np.float64)) ** 2))
    return Result(8 * len(blob) / array.size, error, encoding, min(decodings))


def ours(array: np.ndarray, **settings: object) -> Result:
    return run(array, lambda: nextpix.encode(array, **settings), nextpix.decode)


def theirs(array: np.ndarray, peer: Peer, psnr: int) -> Result:
    return run(array, lambda: peer.encode(array, psnr), peer.decode)


def arrays_of(folder: Path, every: int) -> Iterator[tuple[str, Peer, np.ndarray]]:
    for path in sorted(folder.glob("photo_rgb/*.npz"))[::every]:
        picture = np.load(path)["data"]
        yield "grey pictures", JPEG_2000, np.rint(picture @ LUMA).astype(np.uint8)
        yield "colour pictures", JPEG_2000, picture
    for path in sorted(folder.glob("*/*.npz")):
        array = np.load(path)["data"]
        is_float = array.dtype.kind == "f" and array.ndim <= 3
        if is_float and (np.abs(array) < 1e9).all() and not np.isin(array, (-9999, -999)).any():
            yield "floats without gaps", SPERR, np.ascontiguousarray(array)


Rows = dict[tuple[str, str, int], list[tuple[Result, Result]]]


def compare(folder: Path, level: str, every: int) -> Rows:
    rows: Rows = defaultdict(list)
    for group, peer, array in arrays_of(folder, every):
        for psnr in peer.decibels:
            other = theirs(array, peer, psnr)
            own = ours(array, rms_error=other.error, level=level)
            if own.error > other.error:
                raise AssertionError(f"rms_error={other.error} was broken")
            rows[group, peer.name, psnr].append((own, other))
    return rows


def print_results(rows: Rows) -> None:
    def cells(group: str, peer: str, psnr: int) -> list:
        pairs = rows[group, peer, psnr]
        ratios = [own.bits / other.bits for own, other in pairs]
        own, other = (Result(*map(fmean, zip(*results, strict=True))) for results in zip(*pairs, strict=True))
        sizes = (f"{number:.3f}" for number in (own.bits, geometric_mean(ratios), max(ratios)))
        times = f"{own.encoding:.0f} ({other.encoding:.0f})", f"{own.decoding:.1f} ({other.decoding:.1f})"
        return [group, peer, f"{psnr} dB", len(pairs), *sizes, *times]

    heading = ["data", "peer", "PSNR", "arrays", "bits a sample", "size against the peer", "worst"]
    heading += ["encoding, ns a sample (peer)", "decoding, ns a sample (peer)"]
    print_table(heading, (cells(*case) for case in rows))
    print("Sizes against the peer are geometric means; the other columns are plain means.\n")


def print_baboon(baboon: np.ndarray, level: str) -> None:
    low, high = 5.0, 20.0
    for _ in range(10):
        middle = (low + high) / 2
        fits = ours(baboon, rms_error=middle, level=level).bits <= 8 / BABOON_RATIO
        low, high = (low, middle) if fits else (middle, high)
    rows = []
    for name, value in (("bottleneck", 5), ("rms_error", high)):
        result = ours(baboon, level=level, **{name: value})
        psnr = 20 * math.log10(255 / result.error)
        rows.append([f"`{name}={value:.4g}`", f"{8 / result.bits:.2f}", f"{psnr:.2f} dB"])
    print_table(["Baboon", "compression ratio", "PSNR"], rows)


def plot(rows: Rows, target: Path) -> None:
    from matplotlib.figure import Figure

    groups = list(dict.fromkeys((group, peer) for group, peer, _ in rows))
    figure = Figure(figsize=(3.7 * len(groups), 3.4), layout="constrained")
    for axes, (group, peer) in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        points = {psnr: pairs for (own, _, psnr), pairs in rows.items() if own == group}
        for side, name in enumerate(("nextpix", peer)):
            bits = [fmean(pair[side].bits for pair in pairs) for pairs in points.values()]
            axes.plot(bits, list(points), "os"[side] + "-", label=name)
        axes.set(title=group, xlabel="bits a sample", ylabel="PSNR, dB", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(target, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="eval")
    parser.add_argument("--level", default="default")
    parser.add_argument("--every", type=int, default=1, help="take only one picture in so many")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    noise = np.random.default_rng(0).normal(size=(64, 64, 3))
    ours(noise, rms_error=0.3, level=options.level)  # load the kernels before any timing
    rows = compare(options.corpus / options.split, options.level, options.every)
    print_results(rows)
    if (baboon := options.corpus / "papers" / "baboon.npz").exists():
        print_baboon(np.load(baboon)["data"], options.level)
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    with limit_threads(1):
        main()
