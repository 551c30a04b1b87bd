"""What has changed its format comes back in its own, with all that the other had no place for."""

import shutil
import subprocess
import tracemalloc

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from convert.samples import image, strict_json

from nextpix.convert import convert, restore, verify
from nextpix.errors import NextpixError

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
HEADER = b"MATLAB 7.3 MAT-file"


def matlab_file(path, user_block=512):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file["g/x"] = image()
        file["g/x"].attrs.update(MATLAB_class=np.bytes_("uint16"), gain=np.float32(0.1), dark=np.nan)
        file["soft"], file["hard"], file["big"] = h5py.SoftLink("/g/x"), file["g/x"], image(dtype=">f4")
        file.create_dataset("cells", data=[file["g"].ref, file["big"].ref], dtype=h5py.ref_dtype)
        file.create_dataset("state", data=image((80, 80)) % 2, dtype=h5py.enum_dtype({"off": 0, "on": 1}))
        file["pairs"] = image((40, 80), "f8").view([("real", "f8"), ("imag", "f8")])
        file.create_dataset("sparse", (4096, 4096), "u2", chunks=(64, 64), fillvalue=7)[:64, :64] = image()
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
    with open(path, "r+b") as file:
        file.write(HEADER)
    return path


def as_h5py_sees(path):
    def described(file, name):
        link, member = file.get(name, getlink=True), file[name]
        attrs = {key: (member.attrs.get_id(key).dtype, repr(value)) for key, value in member.attrs.items()}
        about = [type(link), attrs, member == file["g/x"]]
        if isinstance(member, h5py.Dataset):
            values = member[tuple(slice(128) for _ in member.shape)].tolist()
            values = [file[one].name for one in values] if name == "cells" else values
            about += [member.shape, member.dtype, member.dtype.metadata, repr(values)]
        return about

    with h5py.File(path) as file:
        members = {name: described(file, name) for name in [*file, "g/x"]}
        return members, dict(file.attrs), path.read_bytes()[: file.userblock_size]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_hdf5_comes_back_from_zarr(tmp_path, zarr_format):
    before = as_h5py_sees(source := matlab_file(tmp_path / "a.mat"))
    store, back = tmp_path / "a.zarr", tmp_path / "back.mat"
    report = convert(source, store, level="fast", zarr_format=zarr_format, remove_sources=True)
    assert report.files[0].source_removed
    restore(store, back)
    assert as_h5py_sees(back) == before and verify(store, back).ok
    assert back.stat().st_size < 200_000


def test_it_still_does_after_further_conversions(tmp_path):
    before = as_h5py_sees(source := matlab_file(tmp_path / "a.mat"))
    for name in ("b.zarr", "c.h5", "d.zarr.zip"):
        convert(source, source := tmp_path / name, level="fast")
    restore(source, tmp_path / "back.mat")
    assert as_h5py_sees(tmp_path / "back.mat") == before


def test_loss_comes_back_with_its_record(tmp_path):
    convert(matlab_file(tmp_path / "a.mat"), tmp_path / "a.zarr", level="fast", abs_error={"g/x": 4})
    restore(tmp_path / "a.zarr", tmp_path / "back.mat")
    with h5py.File(tmp_path / "back.mat") as file:
        assert 0 < abs(file["soft"][...].astype(int) - image()).max() <= 4
        assert strict_json(file["soft"].attrs["nextpix_loss"]) == [{"abs_error": 4}]


def test_an_edit_is_refused_or_written_but_never_undone(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["tiny"] = [1, 2, 3]
    convert(tmp_path / "a.h5", tmp_path / "a.zarr")
    zarr.open_array(tmp_path / "a.zarr/tiny")[0] = 9
    with pytest.raises(NextpixError, match="edited"):
        restore(tmp_path / "a.zarr", tmp_path / "back.h5")
    restore(tmp_path / "a.zarr", tmp_path / "back.h5", as_is=True)
    with h5py.File(tmp_path / "back.h5") as file:
        assert file["tiny"][...].tolist() == [9, 2, 3]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_comes_back_from_hdf5(tmp_path, zarr_format):
    (tmp_path / "tree").mkdir()
    attributes = {"nested": {"a": [1, "b", None]}, "flag": True}
    group = zarr.create_group(tmp_path / "tree/a.zarr", zarr_format=zarr_format, attributes=attributes)
    group.create_array("x", data=image(), fill_value=3)
    group.create_array("when", data=np.array(["2020-01-01"], "M8[D]"))
    (tmp_path / "tree/a.zarr/notes.xml").write_text("<a/>")
    convert(tmp_path / "tree", tmp_path / "archive", to="hdf5", level="fast", remove_sources=True)
    assert not (tmp_path / "tree/a.zarr").exists()
    assert restore(tmp_path / "archive", tmp_path / "back").ok
    back = zarr.open_group(tmp_path / "back/a.zarr", mode="r")
    assert (back.metadata.zarr_format, dict(back.attrs)) == (zarr_format, attributes)
    assert np.array_equal(back["x"][...], image()) and back["x"].fill_value == 3
    assert back["when"][0] == np.datetime64("2020-01-01")
    assert (tmp_path / "back/a.zarr/notes.xml").read_text() == "<a/>"
    assert verify(tmp_path / "archive", tmp_path / "back").ok


@pytest.mark.skipif(not shutil.which("ncdump"), reason="needs ncdump")
def test_netcdfs_own_types_come_back(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 70)
        cloud = file.createEnumType("u1", "cloud_t", {"clear": 0, "cumulus": 1, "missing": 255})
        file.createVariable("cloud", cloud, ("y", "y"), fill_value=255)[:] = image((70, 70), "u1") % 2
        file.createVariable("ragged", file.createVLType("i4", "list_t"), "y")[0] = np.arange(3, dtype="i4")
        pair = file.createCompoundType(np.dtype([("a", "f4"), ("b", "i2")]), "pair_t")
        file.createVariable("pairs", pair, "y")[:] = np.ones(70, pair.dtype)
    convert(tmp_path / "a.nc", tmp_path / "a.zarr", level="fast")
    restore(tmp_path / "a.zarr", tmp_path / "back.nc")
    old, new = (subprocess.check_output(["ncdump", "-n", "a", tmp_path / one]) for one in ("a.nc", "back.nc"))
    assert new == old


def test_an_enumeration_and_nan_as_missing_value_suit_xarray_and_strict_json(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 4)
        kind = file.createEnumType("u1", "cloud_t", {"clear": 0, "cumulus": 1})
        file.createVariable("cloud", kind, "y")[:] = np.array([0, 1, 1, 0], "u1")
        file.createVariable("t", "f4", "y", fill_value=np.nan).missing_value = np.float32("nan")
    convert(tmp_path / "a.nc", tmp_path / "a.zarr")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "a.zarr"), xr.load_dataset(tmp_path / "a.nc"))
    assert len([strict_json(path) for path in (tmp_path / "a.zarr").rglob("zarr.json")]) == 3
    convert(tmp_path / "a.zarr", tmp_path / "b.nc")
    with h5py.File(tmp_path / "b.nc") as file:
        assert np.isnan(file["t"].attrs["missing_value"]).all()


@pytest.mark.parametrize("name", ["t.h5", "t.zarr"])
def test_a_user_block_is_never_in_memory_whole(tmp_path, name):
    size = 1 << 26
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=size) as file:
        file["x"] = [1, 2]
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(size - len(HEADER))
        file.write(HEADER)
    tracemalloc.start()
    try:
        convert(tmp_path / "a.h5", tmp_path / name)
        restore(tmp_path / name, tmp_path / "back.h5")
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()
    with open(tmp_path / "back.h5", "rb") as file:
        assert file.read(size) == HEADER.rjust(size, b"\0")
