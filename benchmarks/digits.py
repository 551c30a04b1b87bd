"""The sweep model and its variants on digits, beside the peers. Sizes are real bytes of whole test sets.

    python benchmarks/digits.py CORPUS CACHE [--time-scale 1] [--only TEXT]

Variants that nextpix does not ship are trained on the training images alone, and kept in CACHE. With an empty
cache that takes about twelve minutes on one core. DjVu and JBIG need `cjb2` and `pbmtojbg`.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from tables import print_table

import nextpix
from nextpix.runtime.threads import limit_threads


class Variant(NamedTuple):
    label: str
    shipped: str | None = None
    seconds: float = 0
    options: dict = {}  # noqa: RUF012


def sweep(label: str, seconds: float, **options: object) -> Variant:
    return Variant(f"sweep, {label}", None, seconds, options)


TABLE = {
    "MNIST, threshold 128": [
        Variant("sweep, 200 hidden", "sweep-mnist-binary"),
        sweep("1000 hidden", 240, hidden=1000),
        sweep("200 hidden, random order", 100, hidden=200, order="random"),
        sweep("hidden path alone", 60, hidden=200, direct=0),
        sweep("direct path alone", 25, hidden=0, direct=300),
        Variant("category", "mnist-binary-best"),
    ],
    "USPS, threshold 50": [sweep("200 hidden", 20, hidden=200), sweep("1000 hidden", 60, hidden=1000)],
    "binarised MNIST": [sweep("200 hidden", 60, hidden=200)],
    "MNIST, 256 levels": [Variant("sweep, 200 hidden", "sweep-mnist-grey")],
    "Fashion-MNIST": [sweep("200 hidden", 70, hidden=200)],
}


def load(papers: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Training and test images."""
    if name.startswith("USPS"):  # sorted by class: 700 of each to train, and the other 400 to test
        by_class = np.load(papers / "usps.npz")["images"].reshape(10, -1, 16, 16) >= 50
        return by_class[:, :700].reshape(-1, 16, 16), by_class[:, 700:].reshape(-1, 16, 16)
    if name.startswith("binarised"):
        packed = np.load(papers / "binarized_mnist.npz")
        training, test = (
            np.unpackbits(packed[key], axis=1).reshape(-1, 28, 28) > 0 for key in ("train", "test")
        )
        return training, test
    stored = np.load(papers / ("fashion_mnist.npz" if name.startswith("Fashion") else "mnist.npz"))
    training, test = stored["train_images"], stored["test_images"]
    return (training >= 128, test >= 128) if "threshold" in name else (training, test)


def model_for(variant: Variant, data: str, training: np.ndarray, cache: Path, time_scale: float):
    if variant.shipped:
        return nextpix.load_model(variant.shipped)
    seconds = variant.seconds * time_scale
    path = cache / f"{data} {variant.label} {seconds:g}s.onnx".replace(",", "").replace(" ", "-")
    if not path.exists():
        from nextpix.train import train

        settings = {"from_scratch": True, "cpu_clock": True, "held_back": 0}
        train(training, "sweep", seconds=seconds, **settings, **variant.options).save(path)
    return nextpix.load_model(path)


def round_trip(test: np.ndarray, model) -> tuple[int, float]:
    """The size in bits, and the images decoded in a second."""
    with limit_threads(1):
        blob = nextpix.encode(test, model=model)
        started = time.process_time()
        restored = nextpix.decode(blob, model=model)
        seconds = time.process_time() - started
    if not np.array_equal(restored, test):
        raise SystemExit("the round trip changed the images")
    return 8 * len(blob), len(test) / seconds


def peers(test: np.ndarray) -> dict[str, int]:
    """Bytes for one sheet of all the images, a hundred to a row."""
    sheet = np.block([list(row) for row in test.reshape(-1, 100, *test.shape[1:])])
    if test.dtype != bool:
        return {
            "JPEG XL, effort 7": len(imagecodecs.jpegxl_encode(sheet, lossless=True, effort=7, numthreads=1)),
            "PNG": len(imagecodecs.png_encode(sheet, level=6)),
        }
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "sheet.pbm"), Path(folder, "coded")
        source.write_bytes(b"P4 %d %d\n" % sheet.shape[::-1] + np.packbits(sheet, axis=1).tobytes())

        def size(*command: str) -> int:
            subprocess.run([*command, source, target], check=True)
            return target.stat().st_size

        return {"JBIG": size("pbmtojbg", "-q"), "DjVu": size("cjb2", "-lossless")}


def rows_for(data: str, arguments: argparse.Namespace) -> Iterator[list[str]]:
    training, test = load(arguments.corpus / "papers", data)

    def row(label: str, bits: int, excess: str = "", speed: str = "") -> list[str]:
        return [data, label, f"{bits / len(test):.2f}", f"{bits / test.size:.4f}", excess, speed]

    for variant in TABLE[data]:
        model = model_for(variant, data, training, arguments.cache, arguments.time_scale)
        bits, speed = round_trip(test, model)
        label = variant.label + (f" (`{variant.shipped}`)" if variant.shipped else "")
        yield row(label, bits, f"{bits / model.bits(test) - 1:.3%}", f"{speed:,.0f}")
    bits, speed = round_trip(test, None)
    yield row("nextpix with no settings", bits, "", f"{speed:,.0f}")
    yield from (row(peer, 8 * size) for peer, size in peers(test).items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--time-scale", type=float, default=1, help="multiplies every training time")
    parser.add_argument("--only", default="", help="only the data whose name holds this text")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    heading = [
        "data",
        "codec",
        "bits an image",
        "bits a pixel",
        "over `model.bits`",
        "images decoded a second",
    ]
    print_table(
        heading, (row for data in TABLE if arguments.only in data for row in rows_for(data, arguments))
    )


if __name__ == "__main__":
    main()
