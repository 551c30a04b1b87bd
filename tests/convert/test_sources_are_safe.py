"""A source is never written to, and damage in a nextpix source is never passed on as good data."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run

from nextpix import CorruptDataError, NextpixError, SettingsError
from nextpix.convert import convert, open_arrays, restore, verify

STACK = image((4, 64, 64))


@pytest.mark.parametrize(
    "spelling",
    [
        "file://{}",
        "FILE://localhost{}",
        "local://{}",
        "file:{}",
        "~/a b.h5",
        "simplecache::file://{}",
        "simplecache::{}",
        "{uri}",
        "file://a b.h5",
        "./sub/../a b.h5",
        "link/a b.h5",
    ],
)
def test_a_source_is_protected_however_it_is_spelled(tmp_path, monkeypatch, spelling):
    source = hdf5_file(tmp_path / "a b.h5", x=image())
    (tmp_path / "sub").mkdir()
    (tmp_path / "link").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    before = source.read_bytes()
    for target in (source, "a b.h5", source.as_uri(), f"file:{source}", "~/a b.h5"):
        with pytest.raises(SettingsError, match="never changed"):
            convert(spelling.format(source, uri=source.as_uri()), target, abs_error=3, overwrite=True)
    assert source.read_bytes() == before


def test_a_store_inside_a_zip_file_or_a_store_is_protected(tmp_path):
    zarr.open_group(tmp_path / "s.zarr").create_array("raw", data=image())
    zipped = shutil.make_archive(tmp_path / "s", "zip", tmp_path / "s.zarr")
    for source, target in ((f"zip://::file://{zipped}", zipped), (f"file://{tmp_path}/s.zarr/raw", "s.zarr")):
        with pytest.raises(SettingsError, match="never changed"):
            convert(source, tmp_path / target, overwrite=True)


def test_files_that_a_source_reaches_are_protected(tmp_path):
    hdf5_file(tmp_path / "end.h5", x=image())
    hdf5_file(tmp_path / "middle.h5", x=h5py.ExternalLink("end.h5", "/x"))
    layout = h5py.VirtualLayout((64, 64), "u2")
    layout[:] = h5py.VirtualSource("middle.h5", "x", (64, 64))
    image().tofile(tmp_path / "raw.h5")
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (64, 64), "u2", external=[("raw.h5", 0, 8192)])
    zarr.create_array(tmp_path / "s.zarr", data=STACK, chunks=(1, 64, 64))
    (tmp_path / "s.zarr/c/1").rename(tmp_path / "disk.zarr")
    (tmp_path / "s.zarr/c/1").symlink_to(tmp_path / "disk.zarr")
    before = content_of(tmp_path)
    pairs = [("master.h5", name) for name in ("middle.h5", "end.h5", "raw.h5", "missing/../end.h5")]
    for source, target in [*pairs, ("s.zarr", "disk.zarr"), ("s.zarr", "disk.zarr/inside.h5")]:
        with pytest.raises(SettingsError, match="never changed"):
            convert(tmp_path / source, tmp_path / target, overwrite=True)
    assert content_of(tmp_path) == before
    convert((tmp_path / "s.zarr").as_uri(), tmp_path / "t.zarr")
    assert np.array_equal(zarr.open_array(tmp_path / "t.zarr"), STACK)


@pytest.fixture
def store(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    convert(tmp_path / "a.npy", tmp_path / "a.zarr", chunks=(1, 64, 64), level="fast")
    return tmp_path / "a.zarr"


@pytest.mark.parametrize("damage", [os.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[:-9])])
@pytest.mark.parametrize(
    ("command", "name"), [("restore", "r.h5"), ("restore", "r.ome.tif"), ("convert", "new.zarr")]
)
def test_a_damaged_store_is_written_only_as_it_is(store, capsys, damage, command, name):
    damage(store / "c/1/0/0")
    target = store.with_name(name)
    status, output = run(capsys, command, store, target)
    assert status == 1 and "--as-is" in output and not list(store.parent.glob(name + "*"))
    status, output = run(capsys, command, store, target, "--as-is")
    assert status == 3 and "does not match its digest" in output
    with open_arrays(target) as arrays:
        (array,) = arrays.values()
        assert np.array_equal(array[...], STACK * np.array([1, 0, 1, 1])[:, None, None])


def test_an_edited_attribute_is_a_difference(store):
    zarr.open_array(store, mode="r+").attrs["units"] = "mm"
    with pytest.raises(NextpixError, match="other metadata"):
        restore(store, store.with_name("r.h5"))
    report = restore(store, store.with_name("r.h5"), as_is=True)
    assert not report.ok and len(report.files[0].differences) == 1
    assert h5py.File(store.with_name("r.h5"))["data"].attrs["units"] == "mm"


@pytest.mark.parametrize("command", [convert, restore])
def test_a_lost_or_bad_store_fails_a_tree_and_the_rest_goes_on(tmp_path, command):
    (tmp_path / "in").mkdir()
    for name in "abc":
        tifffile.imwrite(tmp_path / f"in/{name}.tif", image((128, 128)))
    convert(tmp_path / "in", tmp_path / "out", level="fast")
    shutil.rmtree(tmp_path / "out/a.zarr")
    (tmp_path / "out/b.zarr/c/0/0").unlink()
    report = command(tmp_path / "out", tmp_path / "next")
    assert not report.ok and sum(file.status == "failed" for file in report.files) == 2
    assert [path.stem for path in (tmp_path / "next").glob("[abc].*")] == ["c"]
    assert not verify(tmp_path / "out", tmp_path / "next").ok


@pytest.mark.parametrize("bug", [TypeError, ValueError, KeyError])
def test_a_bug_is_not_called_corrupt_data(store, monkeypatch, bug):
    def broken(*_, **__):
        raise bug("ours")

    with open_arrays(store) as arrays:
        monkeypatch.setattr("nextpix.zarr.codec.decode_chunk", broken)
        with pytest.raises(bug) as raised:
            arrays[""][...]
    assert not isinstance(raised.value, CorruptDataError)
