"""Damages chunks of every mode, and checks that each gives the right data or a NextpixError.

    NUMBA_BOUNDSCHECK=1 python benchmarks/faults.py [--count 100000] [--seed 0]

Every other damaged chunk gets a fresh seal, so that it passes the header's check and reaches the decoders.
A crash ends the run, and so does a decode that takes over a minute.
"""

import argparse
import faulthandler
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import chunk_modes
from tables import print_table

import nextpix
from nextpix.format import models
from nextpix.format.header import seal

OUTCOMES = ("refused", "right data", "wrong data", "other exception")
PATIENCE = 60  # seconds


def truncate(blob: bytes, other: bytes, rng: np.random.Generator) -> bytes:
    return blob[: rng.integers(len(blob))]


def flip_bits(blob: bytes, other: bytes, rng: np.random.Generator) -> bytes:
    damaged = bytearray(blob)
    for _ in range(rng.choice([1, 1, 2, 8])):
        damaged[_place(blob, rng)] ^= 1 << int(rng.integers(8))
    return bytes(damaged)


def splice(blob: bytes, other: bytes, rng: np.random.Generator) -> bytes:
    """A stretch is replaced by one of another chunk, by noise, by ones, or by nothing."""
    start, length, source = _place(blob, rng), int(rng.choice([1, 2, 9, 64, 4096])), _place(other, rng)
    patch = [other[source : source + length], rng.bytes(length), b"\xff" * min(length, 8), b""][
        rng.integers(4)
    ]
    return blob[:start] + patch + blob[start + rng.choice([0, length, length]) :]


def _place(blob: bytes, rng: np.random.Generator) -> int:
    """Half the time near the front, where the fields are."""
    return int(rng.integers(min(len(blob), rng.choice([48, len(blob)]))))


def resealed(blob: bytes) -> bytes:
    return blob[:1] + seal([blob[3:]]) + blob[3:] if len(blob) > 3 else blob


def outcome_of(damaged: bytes, rightful: list[np.ndarray], model: models.Model) -> str:
    try:
        result = nextpix.decode(damaged, model=model)
    except nextpix.NextpixError:
        return "refused"
    except Exception as error:
        print(f"{error!r} from {damaged.hex()}", file=sys.stderr)
        return "other exception"
    found = result.shape, result.dtype, result.tobytes()
    return "right data" if any(found == (a.shape, a.dtype, a.tobytes()) for a in rightful) else "wrong data"


def campaign(count: int, seed: int) -> tuple[Counter, float]:
    """Outcomes by (fault, whether resealed, outcome), and the CPU seconds of the slowest decode."""
    rng, model = np.random.default_rng(seed), chunk_modes.own_model()
    blobs = [blob for _, blob in chunk_modes.chunks().values()]
    arrays = [nextpix.decode(blob, model=model) for blob in blobs]
    outcomes: Counter = Counter()
    slowest = 0.0
    for trial in range(count):
        fault, is_resealed = (truncate, flip_bits, splice)[trial % 3], trial % 2 == 1
        first, second = rng.integers(len(blobs), size=2)
        while (damaged := fault(blobs[first], blobs[second], rng)) == blobs[first]:
            pass
        faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
        start = time.process_time()
        outcome = outcome_of(
            resealed(damaged) if is_resealed else damaged, [arrays[first], arrays[second]], model
        )
        slowest = max(slowest, time.process_time() - start)
        outcomes[fault.__name__, is_resealed, outcome] += 1
    faulthandler.cancel_dump_traceback_later()
    return outcomes, slowest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    faulthandler.enable()
    outcomes, slowest = campaign(options.count, options.seed)
    rows = [
        [fault.replace("_", " "), "yes" if is_resealed else "no"]
        + [f"{outcomes[fault, is_resealed, outcome]:,}" for outcome in OUTCOMES]
        for fault, is_resealed in sorted({key[:2] for key in outcomes})
    ]
    print_table(["fault", "resealed", *OUTCOMES], rows)
    checks = "on" if os.environ.get("NUMBA_BOUNDSCHECK") == "1" else "off"
    print(f"{len(chunk_modes.chunks())} modes; bounds checks {checks}; slowest decode {slowest:.2f} s.")
    return any(outcome in OUTCOMES[2:] for _, _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
