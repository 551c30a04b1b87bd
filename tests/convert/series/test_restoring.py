"""Each file of a series comes back by itself."""

import os

import numpy as np
import zarr
from convert.samples import content_of
from convert.series.folders import FAST, STACK, STORE, comes_back, planes
from convert.test_removing_sources import files_in
from convert.trees import description

from nextpix.convert import convert, restore, verify


def test_one_file_of_a_private_folder_stays_private(tmp_path):
    planes(tmp_path / "in/run").chmod(0o700)
    convert(tmp_path / "in", tmp_path / "s.zarr", **FAST)
    assert restore(tmp_path / "s.zarr", tmp_path / "back", only="img_2.tif").ok
    source = description(tmp_path / "in")
    assert description(tmp_path / "back/in") == {name: source[name] for name in (".", "run", "run/img_2.tif")}


def test_each_file_comes_back_by_itself(tmp_path):
    tree, out = planes(tmp_path / "in/run").parent, tmp_path / "out"
    (tree / "latest.tif").symlink_to("run/img_12.tif")
    (tree / "twin.tif").hardlink_to(tree / "run/img_3.tif")
    convert(tree, out, chunks=(2, 64, 72), **FAST)
    assert np.array_equal(zarr.open_array(out / "latest.zarr"), np.delete(STACK, 2, 0))
    assert comes_back(tree, out)
    before = description(tree)
    for number, (source, only, expected) in enumerate(
        [
            (out, "run/img_5.tif", ["run/img_5.tif"]),
            (out, "img_1*", [f"run/img_{k}.tif" for k in (1, 10, 11, 12)]),
            (out / "run" / STORE, "img_5.tif", ["img_5.tif"]),
        ]
    ):
        assert restore(source, back := tmp_path / str(number), only=only).ok and files_in(back) == expected
        for name in expected:
            assert description(back)[name][:3] == before["run/" + os.path.basename(name)][:3]
    for source, only, name in [(out, "latest.tif", 12), (out / "run" / STORE, "img_2.tif", 2)]:
        restore(source, tmp_path / "one.tif", only=only, overwrite=True)
        assert (tmp_path / "one.tif").read_bytes() == (tree / f"run/img_{name}.tif").read_bytes()
    (out / ".nextpix-contents").unlink()
    assert any("has no list" in note.text for file in verify(out).files for note in file.notes)
    assert restore(out / "run", tmp_path / "unlisted").ok and len(files_in(tmp_path / "unlisted")) == 12


def test_restoring_replaces_no_other_file(tmp_path):
    convert(planes(tmp_path / "in"), tmp_path / "out", **FAST)
    back = planes(tmp_path / "back", [7], stack=STACK + 1)
    before = content_of(back)
    assert "exists" in restore(tmp_path / "out", back).files[0].error and content_of(back) == before
    assert restore(tmp_path / "out", back, overwrite=True).ok
    assert content_of(back) == content_of(tmp_path / "in")


def test_an_archive_is_converted_again(tmp_path):
    tree = planes(tmp_path / "in")
    convert(tree, tmp_path / "one", **FAST)
    assert convert(tmp_path / "one", tmp_path / "two", to="hdf5", **FAST).ok
    assert verify(tmp_path / "one", tmp_path / "two").ok and restore(tmp_path / "two", tmp_path / "back").ok
    assert description(tmp_path / "back") == description(tree)
    assert restore(tmp_path / "two", tmp_path / "plain", to="zarr").ok
    assert np.array_equal(zarr.open(tmp_path / "plain" / STORE)["data"], STACK)
