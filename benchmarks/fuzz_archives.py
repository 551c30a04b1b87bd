"""The targets of fuzz.py for what a conversion stores: records, recipes, skeletons and an archive's list.

An input is a stream of steps, as in a recipe. It is given fresh checksums, so that it reaches the parsers.
"""

import contextlib
import dataclasses
import io
import json
import os
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import atheris
import h5py
import numpy as np
import tifffile
import xxhash
import zarr
from PIL import Image

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from made_arrays import image

from nextpix import NextpixError
from nextpix.convert import convert, info, verify
from nextpix.convert.batch.contents import CONTENTS, _check
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.unarchiving import Unarchiving
from nextpix.convert.content import record
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats import open_source
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.rebuilding import Rebuilder
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.recipes.skeleton import Skeleton
from nextpix.convert.recipes.steps import Blocks, StepReader, StepWriter

Target = tuple[Callable[[bytes], None], dict[str, bytes]]  # with its seeds

ODD_VALUES = [
    *(None, True, 0, 1, 2, 3, -1, 1 << 20, 1 << 31, 1 << 63, 10**30, 0.5, float("nan")),
    *("", ".", "..", "../x", "a/b", "\0", "\ud800", "é", "x" * 300, ">u8", "O", "0:0:1x1", [], {}, [0], [[]]),
]
OPTIONS = Options.of(jobs=1)


def as_step(content: Any) -> bytes:
    text = json.dumps(content).encode()
    return len(text).to_bytes(4, "little") + text


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Mostly one value of one step, since few changes of bytes leave valid JSON."""
    chance = random.Random(seed)
    starts = [found.start() for found in re.finditer(rb'(?s)..\0\0\["', data)]
    if starts and chance.random() < 0.8:
        start = chance.choice(starts)
        reader = StepReader([data[start:]])
        with contextlib.suppress(NextpixError):
            step = reader.step()
            places = list(_places(step))
            (holder, key), (other, its_key) = chance.choice(places), chance.choice(places)
            old, way = holder[key], chance.randrange(6)
            if way == 0:
                del holder[key]
            elif way == 1:
                holder[key] = json.loads(json.dumps(other[its_key]))
            elif way == 2 and isinstance(old, int):
                holder[key] = chance.choice([old + 1, old - 1, 2 * old, -old])
            else:
                holder[key] = chance.choice(ODD_VALUES)
            return (data[:start] + as_step(step) + data[start + reader.position :])[:most]
    return atheris.Mutate(data, most)


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])


def _lies_in(folder: Path, name: str) -> bool:
    return Path(os.path.normpath(folder / name)).is_relative_to(folder)


def _sources(folder: Path) -> list[Path]:
    """A file for each kind of step."""
    (tree := folder / "tree").mkdir(parents=True)
    array = image((2, 48, 48))
    tifffile.imwrite(folder / "tiles.tif", array, tile=(32, 32), photometric="minisblack")
    tifffile.imwrite(folder / "bits.tif", array[0] > array.mean())
    for packing in ("zlib", "packbits"):
        tifffile.imwrite(
            folder / f"{packing}.tif", array[0], compression=packing, predictor=packing == "zlib"
        )
    Image.fromarray(array[0]).save(folder / "picture.png")
    np.savez_compressed(folder / "zipped.npz", a=array)
    np.save(tree / "a.npy", array)
    (tree / "inner").mkdir()
    (tree / "inner/link.npy").symlink_to("../a.npy")
    (tree / "same.npy").hardlink_to(tree / "a.npy")
    return sorted(folder.iterdir())


def _stores(scratch: Path, sources: list[Path], suffix: str) -> Iterator[Path]:
    for source in sources:
        convert(source, store := scratch / f"{source.stem}{suffix}", level="fast")
        yield store


def _fuzzing(fuzz: Callable[[str, Any, bytes], None], seeds: dict[str, tuple[Any, bytes]]) -> Target:
    """The first step names a seed, and has the JSON. Any other bytes follow it."""

    def fuzz_steps(data: bytes) -> None:
        reader = StepReader([data])
        with contextlib.suppress(NextpixError):
            match reader.step():
                case [str(name), content] if name in seeds:
                    fuzz(name, content, data[reader.position :])

    return fuzz_steps, {name: as_step([name, content]) + rest for name, (content, rest) in seeds.items()}


def records(scratch: Path) -> Target:
    paths, seeds = {}, {}
    for store in _stores(scratch, _sources(scratch / "sources")[:2], ".zarr"):
        paths[store.name] = store / "nextpix-record"
        _, body, attachments = paths[store.name].read_bytes().split(b"\n", 2)
        seeds[store.name] = json.loads(body), attachments

    def fuzz(name: str, content: Any, attachments: bytes) -> None:
        body = json.dumps(content).encode() + b"\n"
        heading = f"nextpix record 2 {len(body)} {xxhash.xxh3_128_hexdigest(body)}\n"
        paths[name].write_bytes(heading.encode() + body + attachments)
        assert "a fault in nextpix" not in repr(result := verify(scratch / name, jobs=1)), result
        info(scratch / name)

    return _fuzzing(fuzz, seeds)


def recipes(scratch: Path) -> Target:
    opened, seeds = {}, {}
    for path in _stores(scratch, _sources(scratch / "sources"), ".zarr"):
        store = open_source(path)
        opened[path.name] = store, (stored := record.read(store))
        recipe = Recipe.of(stored)
        steps = b"".join(Blocks(recipe.steps.open()).between(0, recipe.steps.size))
        files = [dataclasses.asdict(file) for file in recipe.files]
        seeds[path.name] = stored.origin["recipe"] | {"files": files}, steps

    def fuzz(name: str, content: Any, steps: bytes) -> None:
        store, stored = opened[name]
        writer = StepWriter(buffer := io.BytesIO())
        writer.raw(steps)
        writer.flush()
        blocks = SideFile.of(buffer.getvalue().ljust(Recipe.of(stored).steps.size))
        recipe = Recipe.of(
            dataclasses.replace(stored, origin={"recipe": content}, attachments={"recipe": blocks})
        )
        for one in (*recipe.files, *recipe.members):
            assert _lies_in(scratch, one.name)
        with Rebuilder(recipe, store, OPTIONS.resources, Watch()) as rebuilder:
            for file in recipe.files:
                with tempfile.TemporaryFile(dir=scratch) as output:
                    rebuilder.rebuild(file, output)
                    assert output.seek(0, 2) < 2 << 20

    return _fuzzing(fuzz, seeds)


def skeletons(scratch: Path) -> Target:
    array = image((48, 48))
    zarr.open_group(scratch / "b.zarr").create_array("x", data=array)
    with h5py.File(scratch / "a.h5", "w") as file:
        file["x"], file["y"] = array, array[:, :45].astype("f4")
    paths = [
        *_stores(scratch, [scratch / "a.h5"], ".zarr"),
        *_stores(scratch, [scratch / "b.zarr"], ".h5"),
    ]
    stored, seeds = {}, {}
    for path in paths:
        with open_source(path) as store:
            own = stored[path.name] = record.read(store)
            seeds[path.name] = own.origin["skeleton"], b"".join(own.attachments["skeleton"].parts())

    def fuzz(name: str, content: Any, blocks: bytes) -> None:
        changes = {"origin": {"skeleton": content}, "attachments": {"skeleton": SideFile.of(blocks)}}
        skeleton = Skeleton.of(dataclasses.replace(stored[name], **changes))
        with open_source(scratch / name) as store:
            for array in skeleton.filled(store).arrays:
                array.read(tuple(slice(0, min(length, 64)) for length in array.shape))

    return _fuzzing(fuzz, seeds)


def lists(scratch: Path) -> Target:
    _sources(scratch / "sources")
    convert(scratch / "sources/tree", f"{(archive := scratch / 'archive')}/", level="fast")
    lines = [json.loads(line)[:2] for line in (archive / CONTENTS).read_text().split("\n") if line]

    def fuzz(_: str, content: Any, raw: bytes) -> None:
        pairs = (
            [one for one in content if isinstance(one, list) and len(one) == 2]
            if isinstance(content, list)
            else []
        )
        text = "".join(json.dumps([*pair, _check(*pair)]) + "\n" for pair in pairs)
        (archive / CONTENTS).write_bytes(text.encode() + raw)
        workers = Workers(OPTIONS, Watch(), in_this_process=True)
        plan = Unarchiving([str(archive)], scratch / "back", OPTIONS, workers)
        for errand in plan.errands.values():
            for name in (errand.name, *dict(errand.files).values()):
                assert _lies_in(scratch / "back", name)

    return _fuzzing(fuzz, {"list": (list(dict(lines).items()), b'["old.txt", "file 0123456789abcdef"]')})


TARGETS = {"record": records, "recipe": recipes, "skeleton": skeletons, "list": lists}
