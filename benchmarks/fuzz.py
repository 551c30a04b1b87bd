"""Coverage-guided fuzzing of the chunk and model parsers, with atheris.

    NUMBA_BOUNDSCHECK=1 python benchmarks/fuzz.py chunk|model FOLDER [-max_total_time=60]

FOLDER is seeded with valid inputs and keeps what the fuzzer finds. Other options go to libFuzzer. Anything
but a result or a NextpixError stops the run and is saved there.
"""

import contextlib
import inspect
import math
import sys
from pathlib import Path

import atheris
from faults import chunk_modes, resealed

import nextpix
from nextpix.format import models
from nextpix.format.models.shipped_names import INDEX

MOST_SAMPLES = 1 << 15  # larger chunks are valid, but would leave time for few runs
LARGEST_SEED = 300_000


def fuzz_chunk(data: bytes, model: models.Model) -> None:
    blob = resealed(data)
    with contextlib.suppress(nextpix.NextpixError):
        if math.prod(nextpix.info(blob)["shape"]) <= MOST_SAMPLES:
            nextpix.decode(blob, model=model)


def fuzz_model(data: bytes, model: models.Model) -> None:
    with contextlib.suppress(nextpix.NextpixError):
        models.from_onnx(data)


def instrument_python_functions() -> None:
    """Not on import, as is usual: numba could not compile the changed bytecode of the kernels."""
    modules = [module for name, module in sys.modules.items() if name.startswith("nextpix.")]
    owners = [
        *modules,
        *(item for module in modules for item in vars(module).values() if inspect.isclass(item)),
    ]
    for function in {item for owner in owners for item in vars(owner).values() if inspect.isfunction(item)}:
        if function.__module__.startswith("nextpix.") and not function.__module__.startswith(
            "nextpix.runtime"
        ):
            atheris.instrument_func(function)


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("chunk", "model"):
        sys.exit(__doc__)
    target, folder, *options = sys.argv[1:]
    if target == "chunk":
        fuzz, seeds = fuzz_chunk, {name: blob for name, (_, blob) in chunk_modes.chunks().items()}
    else:
        fuzz, seeds = fuzz_model, {name: models.to_onnx(models.shipped(name)) for name in INDEX}
    model = chunk_modes.own_model()
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, seed in seeds.items():
        fuzz(seed, model)  # compiles the kernels
        if len(seed) <= LARGEST_SEED:
            Path(folder, name).write_bytes(seed)
    instrument_python_functions()
    arguments = [sys.argv[0], folder, f"-artifact_prefix={folder}/", "-timeout=60", *options]
    atheris.Setup(arguments, lambda data: fuzz(data, model))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
