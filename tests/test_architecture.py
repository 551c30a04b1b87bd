"""Imports follow the table in docs/architecture.md."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
PACKAGE = CHECKOUT / "src" / "nextpix"


def rows_by_part():
    page = (CHECKOUT / "docs" / "architecture.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.M)
    return {part: row for row, cell in enumerate(first_cells) for part in re.findall(r"`(\w+)", cell)}


def imports():
    """(file, its part, the imported name's pieces)"""
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not part.startswith("__"):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, part, (prefix + alias.name).split(".")) for alias in node.names)


def test_the_table_lists_every_part():
    assert set(rows_by_part()) == {part for _, part, _ in imports()} | {"errors"}


def test_a_part_imports_only_parts_below_it():
    rows = rows_by_part()
    upwards = [
        (path, name)
        for path, part, name in imports()
        if name[0] == "nextpix" and name[1:2] != [part] and rows[[*name, "api"][1]] <= rows[part]
    ]
    assert upwards == []


def test_every_imported_library_is_a_requirement_or_an_extra():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [texts for name, texts in project["optional-dependencies"].items() if name != "test"]
    declared = {
        re.match(r"[\w-]+", text)[0].lower() for texts in (project["dependencies"], *extras) for text in texts
    }
    declared |= {"nextpix", "llvmlite", "distributed", "protobuf"}  # numba, dask and onnx bring these
    providers = packages_distributions()
    for library in {name[0] for _, _, name in imports()} & providers.keys():
        assert declared & {name.lower().replace("_", "-") for name in providers[library]}, library


def test_only_training_imports_torch():
    assert {part for _, part, name in imports() if name[0] == "torch"} == {"train"}


READ_EVERYTHING = """
import pathlib, shutil, sys
import h5py, nextpix, nextpix.hdf5, zarr

frozen, scratch = map(pathlib.Path, sys.argv[1:])
for path in frozen.glob("chunks*/*.bin"):
    nextpix.info(path.read_bytes())
    own_model = path.with_suffix(".onnx")
    nextpix.decode(path.read_bytes(), model=own_model if own_model.exists() else None)
for stores in frozen.glob("stores-*"):
    for name in ("zarr2", "zarr3-shards"):
        shutil.unpack_archive(stores / f"{name}.zip", folder := scratch / stores.name / name)
        for _, array in zarr.open_group(folder, mode="r").arrays():
            array[...]
    for dataset in h5py.File(stores / "datasets.h5").values():
        dataset[...]
print(*sys.modules)
"""


def test_decoding_loads_nothing_of_the_encoder(tmp_path):
    command = [sys.executable, "-c", READ_EVERYTHING, CHECKOUT / "tests" / "frozen", tmp_path]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert {"nextpix.format.autoencoder.walk", "nextpix.zarr.codec", "nextpix.numcodecs"} <= set(loaded)
    assert [name for name in loaded if name.startswith("nextpix.encoder")] == []


def test_a_class_name_means_one_thing():
    trees = (ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py"))
    names = Counter(
        node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == ["Nextpix"]  # each store's codec
