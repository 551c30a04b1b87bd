"""What a zarr store holds besides its values, and whether readers see the same as `verify`."""

import json
import os
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import zarr
from convert.samples import image

from nextpix import NextpixError
from nextpix.convert import convert, restore, verify
from nextpix.convert.formats import open_source

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def store(path, zarr_format=3, consolidated=False):
    root = zarr.create_group(path, zarr_format=zarr_format)
    root.create_group("g").create_array("x", data=image((4, 40, 40)), chunks=(1, 40, 40)).attrs["gain"] = 2.5
    if consolidated:
        zarr.consolidate_metadata(path)
    return path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def summary(path):
    return path / "zarr.json" if (path / "zarr.json").exists() else path / ".zmetadata"


def fails_both_ways(source, target):
    return verify(target).has_problems and verify(source, target).has_problems


@both_formats
@pytest.mark.parametrize(("old", "new"), [("2.5", "3.5"), ("40", "20"), ('"g/x', '"g/y')])
def test_damage_to_consolidated_metadata_shows(tmp_path, zarr_format, old, new):
    source, target = store(tmp_path / "a.zarr", zarr_format, True), tmp_path / "t.zarr"
    convert(source, target)
    assert verify(source, target).ok and verify(target).ok
    edit(summary(target), old, new)
    assert fails_both_ways(source, target)


@both_formats
def test_a_group_that_readers_no_longer_list_shows(tmp_path, zarr_format):
    convert(store(tmp_path / "a.zarr", zarr_format), tmp_path / "t.zarr")
    (tmp_path / "t.zarr/g" / ("zarr.json" if zarr_format == 3 else ".zgroup")).unlink()
    assert not list(zarr.open_group(tmp_path / "t.zarr", mode="r"))
    assert fails_both_ways(tmp_path / "a.zarr", tmp_path / "t.zarr")


@both_formats
def test_only_what_the_consolidated_metadata_alone_says_is_left_out(tmp_path, zarr_format):
    source = store(tmp_path / "a.zarr", zarr_format, True)
    zarr.create_array(source / "later", data=np.arange(3), zarr_format=zarr_format)
    zarr.open_array(source / "g/x").attrs["later"] = 1
    assert not convert(source, tmp_path / "whole.zarr").files[0].left_out
    assert verify(source, tmp_path / "whole.zarr").ok
    edit(summary(source), "gain", "scale_factor")
    (note,) = convert(source, tmp_path / "t.zarr").files[0].left_out
    assert note.path == "g/x" and "scale_factor" in note.text and not verify(source, tmp_path / "t.zarr").ok


def test_defaults_that_consolidating_spells_out_are_no_difference(tmp_path):
    source = store(tmp_path / "a.zarr", 2)
    document = json.loads((source / "g/x/.zarray").read_text())
    del document["dimension_separator"]
    (source / "g/x/.zarray").write_text(json.dumps(document | {"compressor": {"id": "blosc"}}))
    zarr.consolidate_metadata(source)
    with open_source(source) as opened:
        assert not opened.faults and not opened.left_out


def test_chunks_beyond_the_shape_and_stale_metadata_are_left_out(tmp_path):
    source = store(tmp_path / "a.zarr")
    document = json.loads((source / "g/x/zarr.json").read_text())
    (source / "g/x/zarr.json").write_text(json.dumps(document | {"shape": [2, 40, 40]}))
    (source / ".zgroup").write_text('{"zarr_format": 2}')
    assert {note.path for note in convert(source, tmp_path / "t.zarr").files[0].left_out} == {
        "g/x",
        ".zgroup",
    }
    assert not verify(source, tmp_path / "t.zarr").ok and not (tmp_path / "t.zarr/.zgroup").exists()


def add_a_member(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("thesis.txt", "the only copy")


def add_a_comment(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"plate 7"


def add_a_trailer(path):
    path.write_bytes(path.read_bytes() + b"signature")


def put_another_first(path):
    path.write_bytes(path.read_bytes() * 2)


@pytest.mark.parametrize("change", [add_a_member, add_a_comment, add_a_trailer, put_another_first])
def test_the_rest_of_a_zip_file_is_left_out(tmp_path, change):
    store(tmp_path / "a.zarr")
    shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.zarr")
    assert not convert(tmp_path / "a.zip", tmp_path / "out/a.zip").files[0].left_out
    with zarr.storage.ZipStore(tmp_path / "out/a.zip") as copy:
        assert np.array_equal(zarr.open_array(copy, path="a.zarr/g/x", mode="r"), image((4, 40, 40)))
    change(tmp_path / "a.zip")
    assert len(convert(tmp_path / "a.zip", tmp_path / "t.zarr").files[0].left_out) == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_unread(tmp_path):
    os.mkfifo(store(tmp_path / "a.zarr") / "pipe")
    with pytest.raises(NextpixError, match="not a regular file"):
        convert(tmp_path / "a.zarr", tmp_path / "t.zarr")


@both_formats
def test_values_that_only_equal_the_fill_value_are_written(tmp_path, zarr_format):
    arrays = {
        "complex": np.full(4, complex(0, -0.0)),
        "records": np.array([(-0.0,)], [("x", "f4")]),
        "payload": np.array([0x7FC00001], "u4").view("f4"),
    }
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, fillvalue=np.nan if name == "payload" else None)
    convert(tmp_path / "a.h5", tmp_path / "t.zarr", zarr_format=zarr_format)
    for name, values in arrays.items():
        assert zarr.open_array(tmp_path / "t.zarr" / name)[...].tobytes() == values.tobytes()


@both_formats
def test_restore_gives_the_same_store(tmp_path, zarr_format):
    source = store(tmp_path / "a.zarr", zarr_format, True)
    (source / "g/notes.txt").write_text("about")
    convert(source, tmp_path / "t.zarr", chunks="keep")
    restore(tmp_path / "t.zarr", tmp_path / "back.zarr")
    files = [
        {file.relative_to(root) for file in root.rglob("*")} for root in (source, tmp_path / "back.zarr")
    ]
    assert files[0] == files[1] and verify(source, tmp_path / "back.zarr").ok
    back = zarr.open_consolidated(tmp_path / "back.zarr")["g/x"]
    assert np.array_equal(back, image((4, 40, 40))) and back.attrs["gain"] == 2.5
