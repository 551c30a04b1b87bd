"""Floats on one core: lossless beside pcodec, and within 0.001 of the range beside SZ3.

    python benchmarks/floats.py CORPUS [--split eval] [--level fast] [--repeats 5] [--in-turn] [--each-array]

CORPUS is laid out as for corpus.py. The peers run here. SZ3 gets no array with gaps, which it would not keep.
Every result is decoded and checked. Each codec repeats an array while it is warm. With --in-turn the two
alternate, so each finds its code pushed out of the caches, which matters for calls of a millisecond.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numcodecs
import numpy as np
from bounded import is_measured, range_of
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads

SHARE_OF_RANGE = 1e-3
Codec = tuple[Callable[[], bytes], Callable[[bytes], np.ndarray]]


def with_pcodec(array: np.ndarray) -> Codec:
    codec = numcodecs.PCodec()
    return lambda: codec.encode(array), codec.decode


def with_sz3(array: np.ndarray, bound: float) -> Codec:
    return (
        lambda: imagecodecs.sz3_encode(array, mode="abs", abs=bound),
        lambda blob: imagecodecs.sz3_decode(blob, array.shape, array.dtype),
    )


def round_trip(codec: Codec, array: np.ndarray, bound: float) -> tuple[int, float, float]:
    """Bytes, and the seconds to encode and to decode."""
    start = time.process_time()
    blob = codec[0]()
    middle = time.process_time()
    back = codec[1](blob)
    end = time.process_time()
    if not (np.abs(back.astype("f8") - array).max() <= bound if bound else back.tobytes() == array.tobytes()):
        raise AssertionError(f"the round trip moved a value by more than {bound}")
    return len(blob), middle - start, end - middle


def compare(array: np.ndarray, bound: float, level: str, repeats: int, in_turn: bool) -> np.ndarray:
    """The best of `round_trip`, for nextpix and then the peer."""
    ours = lambda: nextpix.encode(array, level=level, abs_error=bound), nextpix.decode
    peer = with_sz3(array, bound) if bound else with_pcodec(array)
    slack = 1.001  # SZ3 holds its bound only up to the rounding of the array's own type
    turns = [(ours, bound), (peer, slack * bound)]
    order = [0, 1] * repeats if in_turn else [0] * repeats + [1] * repeats
    best = np.full((2, 3), np.inf)
    for side in [0, 1, *order]:  # two more, so that loading the kernels is never the best
        best[side] = np.minimum(best[side], round_trip(turns[side][0], array, turns[side][1]))
    return best


def row(name: str, results: np.ndarray, samples: int) -> list[str]:
    ours, peer = results[:, 0], results[:, 1]
    size, *slowness = np.exp(np.log(ours / peer).mean(0))
    return [
        name,
        f"{size:.3f}",
        *(f"{peer[:, k].sum() / ours[:, k].sum():.2f} ({1 / slowness[k - 1]:.2f})" for k in (1, 2)),
        " / ".join(f"{samples / 1e6 / ours[:, k].sum():.0f}" for k in (1, 2)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="eval")
    parser.add_argument("--level", default="fast")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--in-turn", action="store_true")
    parser.add_argument("--each-array", action="store_true")
    options = parser.parse_args()
    loaded = (
        (path.stem, np.load(path)["data"])
        for path in sorted((options.corpus / options.split).glob("*/*.npz"))
    )
    floats = {name: np.ascontiguousarray(array) for name, array in loaded if array.dtype.kind == "f"}
    if not floats:
        parser.error(f"found no KIND/NAME.npz of floats under {options.corpus / options.split}")
    bounds = {
        name: SHARE_OF_RANGE * range_of(array) for name, array in floats.items() if is_measured(array).all()
    }
    cases = {
        "lossless, against pcodec": dict.fromkeys(floats, 0.0),
        f"{SHARE_OF_RANGE} of the range, against SZ3": bounds,
    }
    rows = []
    for case, chosen in cases.items():
        results = {
            name: compare(floats[name], chosen[name], options.level, options.repeats, options.in_turn)
            for name in chosen
        }
        if results:
            samples = sum(floats[name].size for name in results)
            rows.append(row(f"{case}, {len(results)} arrays", np.array(list(results.values())), samples))
        for name in results if options.each_array else ():
            rows.append(row(f"- {name}", results[name][None], floats[name].size))
    print_table(["floats", "size", "encoding speed", "decoding speed", "nextpix, Mpx/s"], rows)
    print("Sizes are geometric means. Speeds are from the total times, with geometric means in brackets.")


if __name__ == "__main__":
    with limit_threads(1):
        main()
