"""Which numbered planes become one array."""

import os
import stat

import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, run
from convert.series.folders import FAST, STACK, comes_back, planes, stores_in
from convert.trees import description
from PIL import Image

import nextpix
from nextpix.convert import convert, open_arrays, restore, verify


@pytest.mark.parametrize("writing", [{}, {"byteorder": ">", "tile": (32, 32)}, {"compression": "zlib"}])
def test_numbered_planes_become_one_array(tmp_path, writing):
    name = "img_{}" + ".same" * ("compression" in writing) + ".tif"
    tree, out = planes(tmp_path / "in/run", name=name, **writing).parent, tmp_path / "out"
    report = convert(tree, out, **FAST)
    (store,) = (out / "run").iterdir()
    array = zarr.open_array(store)
    assert np.array_equal(array, STACK) and array.metadata.dimension_names == ("plane", "y", "x")
    assert array.attrs["series_files"] == report.files[0].members == [name.format(k) for k in range(1, 13)]
    assert "Software" in array.attrs["tiff_tags"] and "DateTime" not in array.attrs["tiff_tags"]
    assert stat.S_IMODE((store / "zarr.json").stat().st_mode) == 0o640
    assert sum(total.files for total in report.totals.values()) == 12 and comes_back(tree, out)
    assert [file.status for file in convert(tree, out, **FAST).files] == ["already done"]
    assert [file.status for file in restore(out, tmp_path / "back").files] == ["already done"]


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".npy", lambda path, plane: np.save(path, np.asfortranarray(plane[None]))),
        (".npz", lambda path, plane: np.savez(path, frame=plane)),
        (".bmp", lambda path, plane: Image.fromarray(np.dstack([plane.astype("u1")] * 3)).save(path)),
    ],
)
@pytest.mark.parametrize("target", ["s.zarr", "s.h5", "s.zarr.zip"])
def test_a_folder_of_any_planes_is_one_array(tmp_path, suffix, write, target):
    (folder := tmp_path / "in").mkdir()
    for number, plane in enumerate(STACK):
        write(folder / f"t{number}{suffix}", plane)
    (folder / "notes.txt").write_text("mine")
    convert(folder, tmp_path / target, **FAST)
    with open_arrays(tmp_path / target) as arrays:
        values = arrays["data" if target == "s.h5" else ""][...]
    assert np.array_equal(values, np.stack([STACK.astype("u1")] * 3, -1) if suffix == ".bmp" else STACK)
    assert verify(folder, tmp_path / target).ok and restore(tmp_path / target, tmp_path / "back").ok
    assert description(tmp_path / "back/in") == description(folder)
    restore(tmp_path / target, tmp_path / f"one{suffix}", only=f"t7{suffix}")
    assert (tmp_path / f"one{suffix}").read_bytes() == (folder / f"t7{suffix}").read_bytes()


def test_without_series_each_file_is_an_array(tmp_path, capsys):
    folder = planes(tmp_path / "in", range(1, 5))
    for target in ("out", "s.zarr", "s.ome.zarr"):
        assert run(capsys, "convert", folder, tmp_path / target, "--no-series", "--level", "fast")[0] == 0
        assert verify(folder, tmp_path / target).ok
    assert len(stores_in(tmp_path / "out")) == len(zarr.open_group(tmp_path / "s.zarr")) == 4
    assert {file.status for file in convert(folder, tmp_path / "out", **FAST).files} == {"already done"}
    convert(folder, tmp_path / "out", overwrite=True, **FAST)
    assert stores_in(tmp_path / "out") == {"img_1-4.zarr": (4, 64, 72)} and comes_back(
        folder, tmp_path / "out"
    )
    convert(folder, tmp_path / "out", overwrite=True, series=False, **FAST)
    assert len(stores_in(tmp_path / "out")) == 4 and comes_back(folder, tmp_path / "out")


def test_which_files_belong_together(tmp_path):
    tree = tmp_path / "in"
    for scan in (1, 2):
        planes(tree, range(1, 6), f"scan{scan}_z{{:03}}.tif")
    for second in (0, 1):
        planes(tree, range(4 * second, 4 * second + 4), f"at {second} s, frame {{}}.TIF")
    planes(tree, range(1, 4), "few{}.tif")
    planes(tree, range(1, 5), "stack{}.tif", np.stack([STACK[:2]] * 4))
    convert(tree, tmp_path / "out", **FAST)
    found = stores_in(tmp_path / "out")
    assert {name: shape[0] for name, shape in found.items() if "-" in name} == {
        "scan1_z001-005.zarr": 5,
        "scan2_z001-005.zarr": 5,
        "at 0 s, frame 0-1 s, frame 7.zarr": 8,
    }
    assert len(found) == 10 and comes_back(tree, tmp_path / "out")


def test_odd_and_damaged_files_leave_the_others_a_series(tmp_path):
    tree, out = planes(tmp_path / "in", compression="zlib", name="{}.same.tif"), tmp_path / "out"
    tifffile.imwrite(tree / "2.same.tif", STACK[1, :60], compression="zlib")
    planes(tree, [3], "{}.same.tif", compression="zlib", resolution=(5, 5))
    (tree / "4.same.tif").unlink()
    content = bytearray((tree / "6.same.tif").read_bytes())
    content[-300:-200] = bytes(100)  # only decoding shows this
    (tree / "6.same.tif").write_bytes(content)
    (tree / "7.same.tif").write_bytes(b"II*\0 cut")
    (tree / "latest.tif").symlink_to("6.same.tif")
    report = convert(tree, out, exclude="9.*", to="zarr", **FAST)
    series = next(file for file in report.files if file.members)
    assert report.ok and "gaps" in series.notes[0].text
    assert np.array_equal(zarr.open_array(series.target), STACK[[0, 4, 7, 9, 10, 11]])
    assert {os.path.basename(file.source)[0] for file in report.files if file.verdict == "copied"} == {
        *"679l"
    }
    assert verify(tree, out).ok and verify(out).ok and restore(out, tmp_path / "back").ok
    assert content_of(tmp_path / "back").keys() == content_of(tree).keys()
    assert (tmp_path / "back/6.same.tif").read_bytes() == content
    assert {file.status for file in convert(tree, out, to="zarr", **FAST).files} <= {"already done", "failed"}


def test_a_series_that_would_grow_is_copied(tmp_path):
    tree = planes(tmp_path / "in", range(1, 5), stack=STACK[:, :2, :2])
    assert {file.verdict for file in convert(tree, tmp_path / "out", **FAST).files} == {"copied"}
    assert comes_back(tree, tmp_path / "out")


def test_damaged_files_in_a_folder_that_becomes_one_store(tmp_path):
    tree = planes(tmp_path / "in", compression="zlib")
    content = (tree / "img_2.tif").read_bytes()
    (tree / "img_2.tif").write_bytes(content[:1000] + bytes(100) + content[1100:])
    with pytest.raises(nextpix.CorruptDataError, match=r"img_2\.tif"):
        convert(tree, tmp_path / "s.zarr", **FAST)
    (tree / "img_2.tif").write_bytes(content[:-1000])
    (report,) = convert(tree, tmp_path / "s.zarr", **FAST).files
    assert any(note.path == "img_2.tif" and "cut short" in note.text for note in report.notes)
    assert verify(tree, tmp_path / "s.zarr").ok and restore(tmp_path / "s.zarr", tmp_path / "back").ok
    assert (tmp_path / "back/in/img_2.tif").read_bytes() == content[:-1000]
