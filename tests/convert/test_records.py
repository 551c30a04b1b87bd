"""The record of a conversion: readers do not see it, copies carry it, and damage to it shows."""

import io
import json
import shutil
import subprocess
import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import xxhash
import zarr
from convert.samples import content_of, hdf5_file, image, netcdf_file

from nextpix import CorruptDataError, NextpixError
from nextpix.convert import convert, formats, verify
from nextpix.convert.content import record
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.content.translation import translate
from nextpix.convert.formats import open_source
from nextpix.convert.options import Options
from nextpix.convert.write.workspace import Workspace

RECIPE = np.random.default_rng(0).bytes(70_000)
TARGETS = ["t.h5", "t.zarr", "t.zarr.zip"]


def sealed(folder, name):
    """A small store whose record has an origin and two attachments."""
    folder.mkdir(exist_ok=True)
    attachments = {
        "recipe": SideFile(len(RECIPE), lambda: io.BytesIO(RECIPE)),
        "none": SideFile(0, io.BytesIO),
    }
    written = record.Record({"a": "1"}, {}, "id", {"name": "größe.tif"}, attachments)
    format = formats.by_suffix(name)
    with open_source(hdf5_file(folder / "s.h5", a=[1], b=[2])) as source:
        view = translate(source, format, format.zarr_format_for(source, Options.of()))
        with Workspace(folder / name, "id") as workspace:
            target = format.open_target(workspace, view, Options.of())
            for node in view.nodes.values():
                target.copy(node)
            target.finish()
            workspace.publish(target.seal(written), False)
    return folder / name, written


def change(path, old, new):
    for file in [path] if path.is_file() else filter(lambda file: file.is_file(), path.rglob("*")):
        file.write_bytes(file.read_bytes().replace(old, new))


@pytest.mark.parametrize("name", TARGETS)
def test_it_reads_back_and_is_the_same_each_time(tmp_path, name):
    path, written = sealed(tmp_path / "first", name)
    assert content_of(path) == content_of(sealed(tmp_path / "second", name)[0])
    with open_source(path) as store:
        found = record.read(store)
        assert (found.objects, found.origin, found.checksum) == ({"a": "1"}, written.origin, written.checksum)
        assert list(store.nodes) == ["", "a", "b"] and not store.side_files and not store.nodes[""].attrs
        with found.attachments["recipe"].open() as file:
            file.seek(-20_000, io.SEEK_END)
            assert file.read() == RECIPE[-20_000:]
            file.seek(0)
            assert file.read(9) == RECIPE[:9]
        assert not record.attachment_faults(store)


@pytest.mark.parametrize("name", TARGETS[:2])
def test_damage_and_newer_versions_are_told_apart(tmp_path, name):
    path, _ = sealed(tmp_path, name)
    change(path, RECIPE[100:120], bytes(20))
    with open_source(path) as store:
        assert [note.text for note in record.attachment_faults(store)] == [
            "its recipe has been lost or changed"
        ]
    change(path, b'"conversion":"id"', b'"conversion":"it"')
    with open_source(path) as store, pytest.raises(CorruptDataError, match="damaged"):
        record.read(store)
    change(path, b"nextpix record 2", b"nextpix record 3")
    with open_source(path) as store, pytest.raises(NextpixError, match="upgrade"):
        record.read(store)


@pytest.mark.parametrize(
    "changes",
    [
        {"objects": {"a": 1}},
        {"origin": []},
        {"attachments": [["x", "1", ""]]},
        {"attachments": [["x", -1, ""]]},
    ],
)
def test_a_sound_checksum_does_not_vouch_for_the_body(tmp_path, changes):
    path, _ = sealed(tmp_path, "t.zarr")
    content = {"conversion": "", "origin": {}, "attachments": [], "objects": {}, "files": {}}
    body = json.dumps(content | changes).encode()
    heading = f"nextpix record 2 {len(body)} {xxhash.xxh3_128_hexdigest(body)}\n"
    next(path.rglob("nextpix-record*")).write_bytes(heading.encode() + body)
    assert "is damaged" in verify(path).files[0].problems[0].text


@pytest.mark.parametrize("user_block", [0, 512, 16384])
def test_hdf5_readers_see_nothing_and_writers_leave_it_alone(tmp_path, user_block):
    with h5py.File(tmp_path / "s.mat", "w", userblock_size=user_block) as file:
        file["x"] = image()
    convert(tmp_path / "s.mat", tmp_path / "t.mat")
    assert verify(tmp_path / "t.mat").ok
    with h5py.File(tmp_path / "t.mat", "r+") as file:
        assert (list(file), dict(file.attrs), file.userblock_size) == (["x"], {}, user_block)
        file["later"] = image((200, 200))
    (checked,) = verify(tmp_path / "t.mat").files
    assert not checked.problems and [note.path for note in checked.unverified] == ["later"]


@pytest.mark.skipif(not shutil.which("h5repack"), reason="needs HDF5's tools")
def test_a_repacked_file_is_a_new_file_without_a_record(tmp_path):
    convert(hdf5_file(tmp_path / "s.h5", x=[1, 2]), tmp_path / "t.h5")
    subprocess.run(["h5diff", tmp_path / "s.h5", tmp_path / "t.h5"], check=True)
    subprocess.run(["h5repack", tmp_path / "t.h5", tmp_path / "r.h5"], check=True)
    alone = verify(tmp_path / "r.h5")
    assert not alone.ok and not alone.has_problems and verify(tmp_path / "s.h5", tmp_path / "r.h5").ok


@pytest.mark.skipif(not shutil.which("ncdump"), reason="needs netCDF's tools")
def test_ncdump_reads_the_classic_model(tmp_path):
    with netCDF4.Dataset(tmp_path / "s.nc", "w", format="NETCDF4_CLASSIC") as file:
        file.createDimension("x", 4096)
        file.createVariable("v", "f4", "x")[:] = image().ravel()
    convert(tmp_path / "s.nc", tmp_path / "t.nc")
    before, after = (
        subprocess.check_output(["ncdump", "-h", "-n", "a", tmp_path / name]) for name in ("s.nc", "t.nc")
    )
    assert before == after


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_readers_see_nothing_and_derived_stores_inherit_nothing(tmp_path, zarr_format):
    convert(netcdf_file(tmp_path / "s.nc"), tmp_path / "t.zarr", zarr_format=zarr_format)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Object at")
        assert len(dict(zarr.open_group(tmp_path / "t.zarr", use_consolidated=False).members())) == 11
    dataset = xr.open_zarr(tmp_path / "t.zarr")
    assert dataset.attrs == {"title": "Température"}
    dataset[["lat"]].drop_encoding().to_zarr(tmp_path / "part.zarr", consolidated=False)
    assert not verify(tmp_path / "part.zarr").has_problems


def test_a_zarr_record_outlives_any_one_array_and_describes_only_its_own_root(tmp_path):
    convert(hdf5_file(tmp_path / "s.h5", a=[1], b=[2], d=[3]), tmp_path / "t.zarr")
    for name in "abd":
        shutil.copytree(tmp_path / "t.zarr", tmp_path / f"{name}.zarr", ignore=lambda *_, n=name: [n])
        problems = verify(tmp_path / f"{name}.zarr").files[0].problems
        assert [note.path for note in problems if "skeleton" not in note.text] == [name]
    zarr.create_group(tmp_path / "outer.zarr")
    shutil.copytree(tmp_path / "t.zarr", tmp_path / "outer.zarr/inner")
    with open_source(tmp_path / "t.zarr/a") as part, open_source(tmp_path / "outer.zarr") as outer:
        assert record.read(part) is record.read(outer) is None
        assert not part.side_files and len(outer.side_files) == 2
