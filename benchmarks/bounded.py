"""Sizes and speeds with `abs_error` and `rel_error`, beside the peers.

    python benchmarks/bounded.py CORPUS [--split eval] [--level default] [--parts floats integers growth]

CORPUS is laid out as for corpus.py. SZ3's and SPERR's sizes come from its `peers.csv`; the others run here.
Every result is decoded and its bound checked.
"""

import argparse
import csv
import math
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import imagecodecs
import numcodecs
import numpy as np
from corpus import INTENSITY_GROUPS, tall_image
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads

SHARES_OF_RANGE = (1e-2, 1e-3, 1e-4)
RELATIVE_BOUNDS = (1e-2, 1e-3, 1e-4)
INTEGER_BOUNDS = (1, 4)


class Comparison:
    """Our size against a peer's, and our speed against lossless, for each row of the table."""

    def __init__(self, level: str) -> None:
        self.level = level
        self.rows: dict[tuple[str, str], list[tuple[float, float, float]]] = defaultdict(list)
        self.lossless: dict[str, tuple[int, float, float]] = {}
        self.grown: list[str] = []
        self.tried = 0

    def run(self, array: np.ndarray, abs_error: float = 0, rel_error: float = 0) -> tuple[int, float, float]:
        """Bytes, and the seconds to encode and to decode."""
        bound = {"abs_error": abs_error} if abs_error else {"rel_error": rel_error}
        start = time.process_time()
        blob = nextpix.encode(array, level=self.level, **bound)
        middle = time.process_time()
        result = nextpix.decode(blob)
        end = time.process_time()
        finite = np.isfinite(array)
        before, after = (each[finite].astype(np.longdouble) for each in (array, result))
        if not (np.abs(after - before) <= abs_error + rel_error * np.abs(before)).all():
            raise AssertionError(f"{bound} was broken")
        return len(blob), middle - start, end - middle

    def add(
        self, name: str, array: np.ndarray, row: tuple[str, str] | None, peer: int, **bound: float
    ) -> None:
        if name not in self.lossless:
            self.lossless[name] = self.run(array)
        exact, lossy = self.lossless[name], self.run(array, **bound)
        self.tried += 1
        if lossy[0] > exact[0]:
            self.grown.append(f"{name} with {bound}: {exact[0]} to {lossy[0]} bytes")
        if row:
            self.rows[row].append((lossy[0] / peer, exact[1] / lossy[1], exact[2] / lossy[2]))

    def print(self) -> None:
        rows = [
            [*case, len(results), *(f"{geometric_mean(column):.3f}" for column in zip(*results, strict=True))]
            for case, results in self.rows.items()
        ]
        print_table(
            ["bound", "peer", "arrays", "size against the peer", "encoding speed", "decoding speed"], rows
        )
        print("Speeds are against lossless nextpix on the same arrays. All are geometric means.")
        print(
            f"{len(self.grown)} of {self.tried} results are larger than the lossless one.",
            *self.grown,
            sep="\n",
        )


def stored_peers(corpus: Path) -> dict[tuple[str, float], int]:
    sizes: dict[tuple[str, float], int] = {}
    if (corpus / "peers.csv").exists():
        with open(corpus / "peers.csv", newline="") as file:
            for row in csv.DictReader(file):
                if row["setting"].startswith("abs "):
                    key = row["file"], float(row["setting"].split()[1])
                    sizes[key] = min(sizes.get(key, math.inf), int(row["bytes"]))
    return sizes


def bit_round_and_pcodec(array: np.ndarray, bound: float) -> int:
    """With the fewest bits that keep the bound."""
    rounded = numcodecs.BitRound(math.ceil(-math.log2(bound)) - 1).encode(array.copy()).view(array.dtype)
    return len(numcodecs.PCodec().encode(rounded))


def is_measured(array: np.ndarray) -> np.ndarray:
    """Neither NaN nor a no-data marker."""
    return (np.abs(array.astype(np.float64)) < 1e9) & (array.astype(np.float64) != -9999)


def range_of(array: np.ndarray) -> float:
    return float(np.ptp(array[is_measured(array)].astype(np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="eval")
    parser.add_argument("--level", default="default")
    parser.add_argument(
        "--parts", nargs="+", default=["floats", "integers"], choices=["floats", "integers", "growth"]
    )
    options = parser.parse_args()
    peers, comparison = stored_peers(options.corpus), Comparison(options.level)
    for bound in ({}, {"abs_error": 0.01}, {"rel_error": 0.01}):  # load the kernels before any timing
        comparison.run(np.random.default_rng(0).normal(size=(256, 256)), **bound)
    for path in sorted((options.corpus / options.split).glob("*/*.npz")):
        name, array = f"{path.parent.name}/{path.name}", np.load(path)["data"]
        if array.dtype.kind == "f" and "floats" in options.parts:
            for share in SHARES_OF_RANGE:
                peer = peers.get((name, share), 0)
                row = (f"floats, {share:g} of the range", "the better of SZ3 and SPERR") if peer else None
                comparison.add(name, array, row, peer, abs_error=share * range_of(array))
            for bound in RELATIVE_BOUNDS:
                row = f"floats, rel_error {bound:g}", "BitRound, then pcodec"
                comparison.add(name, array, row, bit_round_and_pcodec(array, bound), rel_error=bound)
        elif array.dtype.kind != "f" and path.parent.name in INTENSITY_GROUPS and "integers" in options.parts:
            image = tall_image(array)
            for bound in INTEGER_BOUNDS:
                peer = len(imagecodecs.jpegls_encode(image, level=bound)) if image.itemsize <= 2 else 0
                row = (f"integers, abs_error {bound}", "JPEG-LS") if peer else None
                comparison.add(name, array, row, peer, abs_error=bound)
        if array.dtype.kind != "b" and "growth" in options.parts:
            for bound in (
                {"abs_error": max(1e-5 * range_of(array), int(array.dtype.kind != "f"))},
                {"rel_error": 0.003},
            ):
                comparison.add(name, array, None, 0, **bound)
    comparison.print()


if __name__ == "__main__":
    with limit_threads(1):
        main()
