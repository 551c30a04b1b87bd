"""The archives of release 0.2.0 verify, give their originals back with any libraries, and show damage."""

import dataclasses
import hashlib
import json
import shutil
import sys
import tarfile

import h5py
import pytest
import xxhash
import zarr
from frozen.originals import ARCHIVES, ORIGINALS, description
from frozen.test_frozen_archive import lead_elsewhere, lose_a_chunk
from reference.archive import Store
from reference.digest import lines_of_list

from nextpix.convert import restore, verify
from nextpix.convert.batch.contents import Entry, State
from nextpix.convert.content.arrangement import Arrangement
from nextpix.convert.content.origin import Origin, Verdict
from nextpix.convert.recipes.members import Member
from nextpix.convert.recipes.packing import PACKINGS
from nextpix.convert.recipes.recipe import FileRecipe
from nextpix.convert.recipes.spans import Extent, Packed

pytestmark = [
    pytest.mark.skipif(zarr.__version__.startswith("2."), reason="converting needs zarr-python 3"),
    pytest.mark.filterwarnings("ignore:Object at METADATA.xml"),
]

WANTED = json.loads(ORIGINALS.read_bytes())
IS_WINDOWS = sys.platform == "win32"
NAMES = [name for name in WANTED if not (IS_WINDOWS and name in ("links", "alone"))]  # wine has no links


def unpacked(folder, name):
    with tarfile.open(ARCHIVES) as file:
        file.extractall(
            folder, [one for one in file if f"{one.name}/".startswith(f"./{name}/")], filter="data"
        )
    return folder / name


def notes(result, kind):
    return {note.path for file in result.files for note in getattr(file, kind)}


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_and_gives_the_originals_back(tmp_path, name):
    archive, back = unpacked(tmp_path, name), tmp_path / "back"
    result = verify(archive, jobs=1)
    assert not notes(result, "problems")
    assert notes(result, "unverified") == ({"", "notes.txt"} if name == "edited" else set())
    assert restore(archive, back, jobs=1).ok
    found, most = description(back), 1 if IS_WINDOWS else None  # which has other modes and coarser times
    assert found.keys() == WANTED[name].keys()
    for path, wanted in WANTED[name].items():
        assert found[path][: len(wanted)][:most] == wanted[:most], path


def change_the_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def change_a_sample(path):
    with h5py.File(path, "r+") as file:
        file["data"][2, 39, 47] += 1


def swap_with_another(store):
    shutil.rmtree(store)
    shutil.copytree(store.with_name("colours.zarr"), store)


def change_a_verdict(path):
    path.write_bytes(path.read_bytes().replace(b'"lossy"', b'"exact"'))


@pytest.mark.parametrize(
    ("name", "path", "damage"),
    [
        ("to-zarr", "colours.zarr", lose_a_chunk),
        ("to-zarr", "colours.same.zarr/nextpix-record", change_the_last_byte),
        ("to-zarr", "cells.same.zarr/cells/0/nextpix-record-2", change_the_last_byte),
        ("to-zarr", "deep.same.zarr", swap_with_another),
        ("to-zarr", "refused.h5", change_the_last_byte),
        ("to-ome-zarr", "six axes.ome.zarr/1", shutil.rmtree),
        ("to-hdf5", "stack.h5", change_a_sample),
        ("to-hdf5", "series/slice_z00-03.h5", lambda path: path.unlink()),
        ("to-hdf5", ".nextpix-contents", change_a_verdict),
        *[("links", "latest.zarr", lead_elsewhere)] * (not IS_WINDOWS),
    ],
)
def test_damage_is_noticed_and_not_restored(tmp_path, name, path, damage):
    damage((archive := unpacked(tmp_path, name)) / path)
    assert verify(archive, jobs=1).has_problems and not restore(archive, tmp_path / "back", jobs=1).ok


def every_feature():
    keys = {"entry": Entry, "origin": Origin, "file": FileRecipe, "member": Member, "extent": Extent}
    keys |= {"part": Packed, "arrangement": Arrangement}
    words = {kind: [field.name for field in dataclasses.fields(one)] for kind, one in keys.items()}
    words["entry"].append("version")
    words["origin"] += ["recipe", "skeleton"]
    words["part"].remove("extents")  # these are stored as steps
    words["file"].remove("start")  # it takes 4 MiB of steps
    words |= {"state": State, "verdict": Verdict, "method": PACKINGS, "predictor": (1, 2, 3)}
    words |= {"step": ("bytes", "samples", "packed"), "field": ("offset", "size", "crc", "tail", "position")}
    words |= {"recipe": ("version", "files", "members", "has_series"), "skeleton": ("version", "held")}
    words |= {"attachment": ("recipe", "recipe-files", "skeleton"), "array": ("side file", "unpacked")}
    return {f"{kind} {word}" for kind in words for word in words[kind]}


@pytest.mark.skipif(IS_WINDOWS, reason="wine has no links")
def test_the_specification_gives_each_file_and_the_archives_use_all_of_it(tmp_path):
    features, hashes = set(), {wanted[0] for name in NAMES for wanted in WANTED[name].values()}
    for archive in (unpacked(tmp_path, name) for name in NAMES):
        listed = dict.fromkeys(archive.iterdir()) if archive.name == "alone" else {}
        for path, entry, check in [] if listed else lines_of_list(archive):
            assert check == xxhash.xxh32_hexdigest(json.dumps([path, entry], separators=(",", ":")).encode())
            features |= {f"entry {key}" for key in entry} | {f"state {entry['state']}"}
            features |= {f"verdict {entry.get('verdict', 'exact')}"}
            listed |= {archive / path: entry["checksum"]} if entry["state"] == "store" else {}
        for path, checksum in listed.items():
            store = Store(path, features)
            assert checksum in (None, store.checksum)
            for file in store.files():
                given = hashlib.sha256(store.given(file)).hexdigest()
                assert given == file.get("rebuilt_sha256", file["sha256"]), path
                assert given in hashes or not file["is_exact"]
    assert features == every_feature()
