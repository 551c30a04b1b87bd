"""Coverage-guided fuzzing of the parsers that nextpix has of its own, with atheris.

    NUMBA_BOUNDSCHECK=1 python benchmarks/fuzz.py TARGET FOLDER [-max_total_time=60]

TARGET is chunk, model, bounds, netcdf3, gatan, record, recipe, skeleton or list.
FOLDER is seeded with valid inputs and keeps what the fuzzer finds. Other options go to libFuzzer. Anything
but a result or a NextpixError stops the run and is saved there.
"""

import contextlib
import functools
import inspect
import math
import sys
import tempfile
from pathlib import Path

import atheris
import fuzz_archives
import numpy as np
from faults import chunk_modes, resealed

import nextpix
from nextpix.convert import formats
from nextpix.format import models
from nextpix.format.models.shipped_names import INDEX
from nextpix.stores.bounds_file import line_of, parse_bounds, read_bounds
from nextpix.stores.conventions import Variable
from nextpix.stores.request import Request

MOST_SAMPLES = 1 << 15  # larger chunks are valid, but would leave time for few runs
LARGEST_SEED = 300_000
SUFFIXES = {"netcdf3": (".nc",), "gatan": (".dm3", ".dm4")}
BOUNDS = b"""# a comment
"raw/counts" = { noise_error = 0.5, noise = [2.2, 100, 3.5] }
"t[1]" = { abs_error = 1e-2, literal = true }
["te*"]
rel_error = 0.01
keep = [-1, 1e20]
"""


def fuzz_chunk(data: bytes, model: models.Model) -> None:
    blob = resealed(data)
    with contextlib.suppress(nextpix.NextpixError):
        if math.prod(nextpix.info(blob)["shape"]) <= MOST_SAMPLES:
            nextpix.decode(blob, model=model)


def fuzz_model(data: bytes) -> None:
    with contextlib.suppress(nextpix.NextpixError):
        models.from_onnx(data)


def fuzz_bounds(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    variables = [Variable(name, (8, 8), np.dtype("f4")) for name in ("temp", "raw/counts", "t[1]")]
    try:
        bounds = read_bounds(path)
    except nextpix.NextpixError:
        return
    assert parse_bounds("\n".join(map(line_of, bounds))) == bounds
    with contextlib.suppress(nextpix.NextpixError):
        request = Request.of(bounds=path)
        request.check_matches(variables)
        request.assign(variables)


def fuzz_file(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    with contextlib.suppress(nextpix.NextpixError), formats.open_source(path) as source:
        assert sum(array[...].nbytes for array in source.arrays) <= len(data)
        assert all(span.offset + span.size <= len(data) for span in source.place().spans())


def file_seeds(scratch: Path, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "convert"))
    from instruments import WRITERS

    for suffix in suffixes:
        WRITERS[suffix](scratch / f"seed{suffix}", np.arange(24, dtype="i2").reshape(2, 3, 4))
    return {path.name: path.read_bytes() for path in scratch.iterdir()}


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


def main(scratch: Path) -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in (
        "chunk",
        "model",
        "bounds",
        *SUFFIXES,
        *fuzz_archives.TARGETS,
    ):
        sys.exit(__doc__)
    target, folder, *options = sys.argv[1:]
    if target == "chunk":
        fuzz = functools.partial(fuzz_chunk, model=chunk_modes.own_model())
        seeds = {name: blob for name, (_, blob) in chunk_modes.chunks().items()}
    elif target == "model":
        fuzz, seeds = fuzz_model, {name: models.to_onnx(models.shipped(name)) for name in INDEX}
    elif target == "bounds":
        fuzz, seeds = functools.partial(fuzz_bounds, path=scratch / "file"), {"seed": BOUNDS}
    elif target in fuzz_archives.TARGETS:
        fuzz, seeds = fuzz_archives.TARGETS[target](scratch)
    else:
        fuzz, seeds = (
            functools.partial(fuzz_file, path=scratch / "file"),
            file_seeds(scratch, SUFFIXES[target]),
        )
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, seed in seeds.items():
        fuzz(seed)  # compiles the kernels, and imports what is to be instrumented
        if len(seed) <= LARGEST_SEED:
            Path(folder, name).write_bytes(seed)
    instrument_python_functions()
    arguments = [sys.argv[0], folder, f"-artifact_prefix={folder}/", "-timeout=60", *options]
    mutator = {"custom_mutator": fuzz_archives.mutate} if target in fuzz_archives.TARGETS else {}
    atheris.Setup(arguments, fuzz, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
