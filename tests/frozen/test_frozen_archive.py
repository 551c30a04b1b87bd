"""A tree that release 0.1.0 converted still verifies, holds the same values, and shows damage."""

import json
import shutil
import sys

import h5py
import pytest
import zarr
from frozen.store_digest import ARCHIVE, ARCHIVE_VALUES, digests_in_archive
from reference import digest as plain

from nextpix.convert import info, restore, verify

pytestmark = pytest.mark.skipif(zarr.__version__.startswith("2."), reason="verifying needs zarr-python 3")

STORES = {"scan.h5", "climate/model.nc", "format2.zarr", "format3.zarr", "stack.zarr", "größe 1.zarr"}


@pytest.fixture
def archive(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    return tmp_path


def test_it_verifies(archive):
    result = verify(archive)
    assert result.ok, result
    assert {file.target for file in result.files} == {
        str(archive / name) for name in (*STORES, ".nextpix-contents")
    }


def test_it_holds_the_same_values(archive):
    assert digests_in_archive(archive) == json.loads(ARCHIVE_VALUES.read_bytes())


def lose_a_chunk(store):
    max(path for path in store.rglob("[0-9]*") if path.is_file()).unlink()


def change_a_sample(path):
    with h5py.File(path, "r+") as file:
        file["entry/frames"][2, 49, 59] += 1


def change_an_attribute(path):
    with h5py.File(path, "r+") as file:
        file["temperature"].attrs["units"] = "K"


def lead_elsewhere(link):
    link.unlink()
    link.symlink_to("climate/model.nc")


@pytest.mark.parametrize(
    ("name", "damage", "blamed"),
    [
        ("format2.zarr/sparse", lose_a_chunk, "sparse"),
        ("format3.zarr/cells/0", lose_a_chunk, "cells/0"),
        ("format3.zarr/rain", lose_a_chunk, "rain"),
        ("stack.zarr", lose_a_chunk, ""),
        ("format3.zarr/small", shutil.rmtree, "small"),
        ("format2.zarr/METADATA.xml", lambda path: path.write_bytes(b"<notes/>"), "METADATA.xml"),
        ("scan.h5", change_a_sample, "entry/frames"),
        ("climate/model.nc", change_an_attribute, "temperature"),
        ("größe 1.zarr", shutil.rmtree, "größe 1.zarr"),
        ("notes.txt", lambda path: path.write_bytes(b"a side fire\n"), "notes.txt"),
        ("latest.h5", lead_elsewhere, "latest.h5"),
    ],
)
def test_damage_is_noticed(archive, name, damage, blamed):
    damage(archive / name)
    assert {note.path for file in verify(archive).files for note in file.problems} == {blamed}


@pytest.mark.filterwarnings("ignore:Object at METADATA.xml")
def test_the_specification_gives_its_digests_and_its_list(archive):
    listed = dict(plain.lines_of_list(archive))
    assert listed == dict.fromkeys(STORES, "store") | {
        name: plain.state_of(archive / name) for name in ("latest.h5", "notes.txt")
    }
    for name in STORES:
        stored, computed = (plain.of_zarr if name.endswith(".zarr") else plain.of_hdf5)(archive / name)
        assert computed == {"objects": stored["objects"], "files": stored["files"]}


def test_it_restores(archive, tmp_path_factory):
    back = tmp_path_factory.mktemp("back")
    assert restore(archive, back).ok and verify(archive, back).ok
    assert not any(store.needs_nextpix for store in info(back))
    assert digests_in_archive(back) == json.loads(ARCHIVE_VALUES.read_bytes())


@pytest.mark.skipif(sys.platform != "win32", reason="is about what Windows lacks")
def test_on_windows_only_its_link_and_its_long_doubles_are_in_doubt(archive, tmp_path_factory):
    problems = [note for file in verify(archive, jobs=1).files for note in file.problems]
    assert {note.path for note in problems} - {"latest.h5"} == {"long"}
    assert any("long doubles" in note.text for note in problems)
    restore(archive, back := tmp_path_factory.mktemp("back"), as_is=True, jobs=1)
    assert digests_in_archive(back) == json.loads(ARCHIVE_VALUES.read_bytes())
