"""The plain decoder, written from the specification, reads what release 0.1.0 and today's code write."""

import re
import subprocess
import sys
from pathlib import Path

import chunk_modes
import numpy as np
import pytest
from frozen.chunk_files import LARGE, SMALL, expected_in, fingerprint
from made_arrays import assert_exact, extremes
from reference.chunk import METHODS, Chunk
from reference.models import Model
from reference.noise import Cells
from reference.rounding import rounded

import nextpix
from nextpix.format.models.shipped_names import INDEX
from nextpix.format.values.points import round_to_bound
from nextpix.settings import Settings

TESTS = Path(__file__).parent.parent
SPECIFICATION = TESTS.parent / "docs" / "format"
OWN_MODEL = SMALL / "own-model.onnx"
FEATURES = {
    *(f"form {form}" for form in range(4)),
    *(f"numbering {code}" for code in range(4)),
    *(f"exceptions {form}" for form in range(3)),
    *(f"scale {code} of integers" for code in (0, 2, 5)),
    *(f"scale {code} of floats" for code in (1, 2, 3, 4)),
    *("shuffled", "cropped", "repeated", "cut", "permuted", "folded", "swapped", "colours"),
    *("grid", "grid for each plane", "corrections", "other exceptions", "exceptions of a transform"),
    *("intensity", "category", "sweep"),
}
METHOD_FEATURES = {
    *("packed list", "scale 6 of integers", "scale 6 of floats"),
    *(f"arrangement {code}" for code in range(4)),
    *("stray colours", "numbering 4", "numbering 5", "events: across", "events: clusters"),
    *("differences of floats", "differences of whole numbers", "differences: gap", "differences: far length"),
    *(f"method {name}" for name in METHODS),
    *(f"rows: {name}" for name in ("turned", "flat spans", "escape", "two rounds of raw bits")),
    *(
        f"edges: {name}"
        for name in ("steady", "along", "plane before", "later candidate", "escape", "many ids")
    ),
}


def assert_reads(plain, folder, name):
    array = plain.decode((folder / f"{name}.bin").read_bytes())
    assert fingerprint(array) == expected_in(folder)["chunks"][name], name


@pytest.mark.slow
def test_every_small_frozen_chunk():
    plain = Chunk(*map(Model, SMALL.glob("*.onnx")))
    for name in expected_in(SMALL)["chunks"]:
        assert_reads(plain, SMALL, name)
    assert plain.features == FEATURES


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["intensity-fast-4096", "sweep-binary-batches", "autoencoder-fast-four-ways", "shuffled-blocks"],
)
def test_large_frozen_chunks_that_take_seconds(name):
    assert_reads(Chunk(), LARGE, name)


@pytest.mark.slow
def test_chunks_of_every_mode_that_are_written_today():
    plain = Chunk(Model(OWN_MODEL))
    frozen = {path.read_bytes() for path in SMALL.glob("*.bin")}
    for _, blob in chunk_modes.chunks().values():
        if blob not in frozen:
            assert_exact(plain.decode(blob), nextpix.decode(blob, model=OWN_MODEL))
    assert plain.features >= METHOD_FEATURES


def test_the_modes_use_every_shipped_model_and_lose_only_if_asked():
    used = set()
    for array, blob in chunk_modes.chunks().values():
        about = nextpix.info(blob)
        used |= {entry["name"] for entry in about["models"]}
        if set(about["settings"]) == {"level"}:
            assert_exact(nextpix.decode(blob, model=OWN_MODEL), array)
    assert used == {*INDEX, None}


def test_the_reference_works_without_nextpix():
    sources = sorted((TESTS / "reference").glob("*.py"))
    assert not any(re.search(r"(from|import) nextpix", path.read_text()) for path in sources)
    names = ["no-data", "drawing", "rms-no-data", "bottleneck", "sweep-mnist-grey"]
    code = f"""
import sys
sys.modules["nextpix"] = sys.modules["onnxruntime"] = sys.modules["numba"] = None  # importing them now fails
from reference import {", ".join(path.stem for path in sources)}
for path in sys.argv[1:]:
    chunk.Chunk().decode(open(path, "rb").read())  # which checks the samples' checksum
"""
    subprocess.run([sys.executable, "-c", code, *(SMALL / f"{n}.bin" for n in names)], cwd=TESTS, check=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("name", ["abs_error", "rel_error"])
def test_rounding(dtype, name):
    anywhere = np.frombuffer(np.random.default_rng(0).bytes(200 * int(dtype[1])), dtype)
    near = (np.arange(-60, 60) * 0.37).astype("f8" if dtype[0] == "f" else "i8").astype(dtype)
    array, keep = np.concatenate([anywhere, near, extremes(dtype)]), (0, 9, 10, -4.5)
    for amount in (3e-13, 1e-6, 1e-3, 0.05, 0.3, 4.5, 1e300):
        with np.errstate(all="ignore"):
            plain = [rounded(x, array.dtype, keep=keep, **{name: amount}) for x in array.tolist()]
        fast = round_to_bound(array, Settings.of(keep=keep, **{name: amount}))
        np.testing.assert_array_equal(np.array(plain, dtype), fast)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "noise", [(2.2, 100, 3.5), (1, 0, 0), (0, 0, 4.2), (40, -70.5, 4), (1e-3, 0.5, 2e-3), (1, 3, 0.3)]
)
def test_rounding_to_the_noise(dtype, noise):
    anywhere = np.frombuffer(np.random.default_rng(0).bytes(100 * int(dtype[1])), dtype)
    near = (np.arange(-50, 250) * np.geomspace(0.1, 9, 300)).astype("f8" if dtype[0] == "f" else "i8")
    array, keep = np.concatenate([anywhere, near.astype(dtype), extremes(dtype)]), (0, 9, 123, -4.5)
    for k in (0.03, 0.5, 7):
        with np.errstate(all="ignore"):
            cells = Cells(array.dtype, k, *noise)
            plain = [rounded(x, array.dtype, keep=keep, cells=cells) for x in array.tolist()]
        fast = round_to_bound(array, Settings.of(keep=keep, noise_error=k, noise=noise))
        np.testing.assert_array_equal(np.array(plain, dtype), fast)


def test_the_worked_examples():
    _, *examples = (SPECIFICATION / "example.md").read_text(encoding="utf-8").split("\n## ")
    for example, dtype in zip(examples, (">u2", "<u2"), strict=True):
        blob = bytes.fromhex(" ".join(re.findall(r"^\| `([0-9a-f ]+)` \|", example, re.M)))
        samples = np.loadtxt(example.split("```")[1].splitlines()[1:], dtype, ndmin=2)
        assert_exact(Chunk().decode(blob), samples)
        assert_exact(nextpix.decode(blob), samples)


def test_the_specification_lists_the_models_and_names_no_source():
    text = "".join(page.read_text(encoding="utf-8") for page in SPECIFICATION.glob("*.md"))
    for name, entry in INDEX.items():
        assert f"| {entry['id']} | `{name}` | `{entry['sha256']}` |" in text
    assert not re.findall(r"\w+\.py\b|\bnextpix[./]\w+", text)
