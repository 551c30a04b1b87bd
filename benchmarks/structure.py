"""Structure that the encoder finds by itself, beside each kind's peer, on one core.

    python benchmarks/structure.py CORPUS [--levels fast default]

CORPUS is laid out as for corpus.py, with more arrays in `wide/KIND/`. DjVu's sizes are in its `peers.csv`.
"The predictor alone" is the same level with a named model, which turns the search off.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import imagecodecs
import numcodecs
import numpy as np
import skimage.data

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import made_structures as made
from corpus import peer_sizes
from floats import round_trip
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads

Peer = Callable[[np.ndarray, str], float]


def order_0(array: np.ndarray, level: str) -> float:
    counts = np.unique(array, return_counts=True)[1]
    return -(counts * np.log2(counts / array.size)).sum() / 8


def pcodec(array: np.ndarray, level: str) -> float:
    return len(numcodecs.PCodec().encode(array))


def blosc(array: np.ndarray, level: str) -> float:
    return min(len(numcodecs.Blosc("zstd", 5, shuffle).encode(array)) for shuffle in range(3))


def alone(array: np.ndarray, level: str) -> float:
    return len(nextpix.encode(array, level=level, model=f"category-{level}"))


def split_jpeg_xl(array: np.ndarray, level: str) -> float:
    planes = np.concatenate([array[y::2, x::2] for y in (0, 1) for x in (0, 1)])
    return len(imagecodecs.jpegxl_encode(planes, lossless=True, effort=7))


def kinds(corpus: Path) -> Iterator[tuple[str, list[np.ndarray], str, Peer]]:
    def load(*patterns: str) -> list[np.ndarray]:
        return [
            np.load(path)["data"] for pattern in patterns for path in sorted(corpus.glob(f"{pattern}.npz"))
        ]

    yield "X-ray and photon counts", load("wide/sparse/*"), "order-0 entropy", order_0
    frames = made.events((8, 1024, 1024), 1e-3).astype("u1")
    yield "made events, density 0.001", [frames], "order-0 entropy", order_0
    yield "smooth float64", load("wide/simulation/*_f64"), "pcodec", pcodec
    yield (
        "made symmetric fields",
        [made.mirrored((47, 47, 47), each) for each in ("f4", "f8")],
        "Blosc",
        blosc,
    )
    recording = np.rint(made.recording(3000, 384)).astype("i2")
    yield "made channels on lattices", [recording], "the predictor alone", alone
    slide, ways = skimage.data.immunohistochemistry(), [(50, "420"), (80, "422"), (95, "444")]
    jpegs = [imagecodecs.jpeg8_encode(slide, level=quality, subsampling=chroma) for quality, chroma in ways]
    yield (
        "a slide from JPEG",
        [imagecodecs.jpeg8_decode(each) for each in jpegs],
        "the predictor alone",
        alone,
    )
    yield "Bayer mosaics", load("wide/bayer/*"), "JPEG XL 7, on four planes", split_jpeg_xl
    sizes = peer_sizes(corpus, {})
    for page in ("ccitt4", "ccitt7"):
        size = sizes[f"bilevel/{page}.npz"]["djvu"]
        yield (
            f"dense text, {page}",
            load(f"eval/bilevel/{page}"),
            "DjVu",
            lambda array, level, size=size: size,
        )


def measure(arrays: list[np.ndarray], peer: Peer, level: str) -> list[str]:
    ratios, seconds = [], np.zeros(2)
    for array in arrays:
        codec = (lambda array=array: nextpix.encode(array, level=level)), nextpix.decode
        size, *times = np.min([round_trip(codec, array, 0) for _ in range(3)], 0)
        ratios.append(size / peer(array, level))
        seconds += times
    speeds = sum(array.size for array in arrays) / seconds / 1e6
    worst = f" ({max(ratios):.3f})" if len(ratios) > 1 else ""
    return [f"{np.exp(np.log(ratios).mean()):.3f}{worst}", f"{speeds[0]:.0f} / {speeds[1]:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--levels", nargs="+", default=["fast", "default"])
    options = parser.parse_args()
    heading = [cell for level in options.levels for cell in (level, f"speed, {level}")]
    with limit_threads(1):
        print_table(
            ["data", "arrays", "peer", *heading],
            (
                [name, len(arrays), peer_name]
                + [cell for level in options.levels for cell in measure(arrays, peer, level)]
                for name, arrays, peer_name, peer in kinds(options.corpus)
            ),
        )


if __name__ == "__main__":
    main()
