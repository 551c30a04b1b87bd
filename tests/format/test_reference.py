"""The plain decoder, written from the specification, reads what the releases and today's code write."""

import re
import subprocess
import sys
from pathlib import Path

import chunk_modes
import numpy as np
import pytest
from frozen.chunk_files import chunks_in, expected_in, fingerprint
from frozen.release import FIRST, RELEASES, SECOND
from made_arrays import assert_exact, extremes
from reference.chunk import Chunk
from reference.models import Model
from reference.noise import Cells
from reference.rounding import rounded

import nextpix
from nextpix.format import codes
from nextpix.format.models.shipped_names import INDEX
from nextpix.format.values.points import round_to_bound
from nextpix.settings import Settings

TESTS = Path(__file__).parent.parent
SPECIFICATION = TESTS.parent / "docs" / "format"
OWN_MODEL = FIRST.small / "own-model.onnx"
FORMS = ("RAW", "ZSTANDARD", "PREDICTED", "TRANSFORMED")
NUMBERINGS = ("SAME", "LINEAR", "TABLE", "SPLIT", "CHANNEL_TABLES", "DIFFERENCES")
SCALES = {
    "integers": ("WHOLE", "LATTICE", "PLANE_RANKS", "NOISE_LATTICE"),
    "floats": ("BITS", "LATTICE", "LOGARITHMIC", "GRID", "NOISE_LATTICE"),
}
EXCEPTIONS, FLAGS = ("PLACES", "MAP", "REPEATED_MAP"), ("SHUFFLED", "CROPPED", "REPEATED", "CUT")
FEATURES = {
    *(f"form {getattr(codes, name)}" for name in FORMS),
    *(f"numbering {getattr(codes, name)}" for name in NUMBERINGS),
    *(f"scale {getattr(codes, name)} of {kind}" for kind in SCALES for name in SCALES[kind]),
    *(f"exceptions {getattr(codes, name)}" for name in EXCEPTIONS),
    *(f"arrangement {code}" for code in codes.ARRANGEMENT_CODES.values()),
    *(f"method {name}" for name in codes.METHOD_CODES),
    *codes.PREDICTOR_CODES,
    *map(str.lower, FLAGS),
    *("permuted", "folded", "swapped", "colours", "stray colours"),
    *("grid", "grid for each plane", "corrections", "other exceptions", "exceptions of a transform"),
    *(f"mirror {code}" for code in range(12)),
    *(f"list packed in {width}" for width in range(1, 9)),
    *("events: across", "events: clusters"),
    *("differences of floats", "differences of whole numbers", "differences: gap", "differences: far length"),
    *(f"rows: {name}" for name in ("turned", "flat spans", "escape", "two rounds of raw bits")),
    *(
        f"edges: {name}"
        for name in ("steady", "along", "plane before", "later candidate", "escape", "many ids")
    ),
}
SMALL_CHUNKS = chunks_in(*(release.small for release in RELEASES))


def assert_reads(plain, path):
    assert fingerprint(plain.decode(path.read_bytes())) == expected_in(path.parent)["chunks"][path.stem], path


@pytest.mark.slow
def test_the_small_frozen_chunks_use_every_code_of_the_body():
    plain = Chunk(*map(Model, FIRST.small.glob("*.onnx")))
    for path in SMALL_CHUNKS:
        assert_reads(plain, path)
    assert plain.features == FEATURES


def test_the_frozen_chunks_use_every_code_of_the_header():
    paths = [*SMALL_CHUNKS, *chunks_in(*(release.large for release in RELEASES))]
    headers = [nextpix.info(path.read_bytes()) for path in paths]
    assert {about["format"] for about in headers} == {*codes.FORMATS}
    assert {about["dtype"].str[1:] for about in headers} == {*codes.DTYPE_CODES}
    assert {about["settings"]["level"] for about in headers} == {*codes.LEVEL_CODES}
    assert {name for about in headers for name in about["settings"]} >= {*codes.LOSS_CODES}
    entries = [entry for about in headers for entry in about["models"]]
    assert {entry["role"] for entry in entries if not entry["name"]} == {*codes.ROLE_CODES}
    assert {entry["name"] for entry in entries} == {*INDEX, None}


def test_those_two_tests_know_every_code():
    tables = ("DTYPE", "LEVEL", "LOSS", "ROLE", "ARRANGEMENT", "PREDICTOR", "METHOD")
    known = {"FORMATS", *(f"{name}_CODES" for name in tables), *FORMS, *NUMBERINGS, *EXCEPTIONS, *FLAGS}
    known |= {*SCALES["integers"], *SCALES["floats"], "HAS_EXCEPTIONS", "LATER_NUMBERING"}
    no_codes = {"LARGEST_TOP", "FORM_BITS", "NUMBERING_SHIFT", "SCALE_SHIFT"}
    assert set(filter(str.isupper, vars(codes))) == known | no_codes


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        *(FIRST.large / f"{name}.bin" for name in ("intensity-fast-4096", "sweep-binary-batches")),
        *(FIRST.large / f"{name}.bin" for name in ("autoencoder-fast-four-ways", "shuffled-blocks")),
        *(SECOND.large / f"{name}.bin" for name in ("rows-two-ways", "edges-65536", "events-hot-pixels")),
    ],
    ids=lambda path: path.stem,
)
def test_large_frozen_chunks_that_take_seconds(path):
    assert_reads(Chunk(), path)


@pytest.mark.slow
def test_chunks_of_every_mode_that_are_written_today():
    plain, frozen = Chunk(Model(OWN_MODEL)), {path.read_bytes() for path in SMALL_CHUNKS}
    for blob in {blob for _, blob in chunk_modes.chunks().values()} - frozen:
        assert_exact(plain.decode(blob), nextpix.decode(blob, model=OWN_MODEL))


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
    subprocess.run(
        [sys.executable, "-c", code, *(FIRST.small / f"{n}.bin" for n in names)], cwd=TESTS, check=True
    )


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
