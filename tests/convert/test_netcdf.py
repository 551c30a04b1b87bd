"""netCDF to zarr and back, as xarray, netCDF4 and ncdump see it."""

import itertools
import shutil
import subprocess
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from convert.samples import image, netcdf_file

import nextpix.hdf5  # noqa: F401
from nextpix import CorruptDataError, SettingsError
from nextpix.convert import convert, restore, verify
from nextpix.convert.content.distortion import Distortion
from nextpix.convert.write.chunk_job import ChunkJob
from nextpix.stores.chunk_grid import ChunkGrid

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning",
    "ignore::zarr.errors.UnstableSpecificationWarning",
    "ignore:variable .* has multiple fill values",
)
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def new_file(path, model="NETCDF4", **dimensions):
    file = netCDF4.Dataset(path, "w", format=model)
    for name, length in dimensions.items():
        file.createDimension(name, length)
    return file


def add(group, name, dtype, dimensions, values=None, fill=None, **attributes):
    variable = group.createVariable(name, dtype, dimensions, fill_value=fill)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    if values is not None:
        variable[tuple(map(slice, np.shape(values)))] = values
    return variable


def as_netcdf4_sees(group):
    group.set_auto_maskandscale(False)

    def attributes(owner):
        return [(name, repr(owner.getncattr(name))) for name in owner.ncattrs()]

    return {
        "model": group.data_model,
        "attributes": attributes(group),
        "dimensions": [(name, len(one), one.isunlimited()) for name, one in group.dimensions.items()],
        "variables": [
            (name, str(one.dtype), one.dimensions, attributes(one), repr(np.asarray(one[...]).tolist()))
            for name, one in group.variables.items()
        ],
        "groups": [(name, as_netcdf4_sees(one)) for name, one in group.groups.items()],
    }


def there_and_back(source, zarr_format, unlike=()):
    """Checks each step, and returns the zarr store."""
    store, coded, plain = (source.with_name(name) for name in ("t.zarr", "coded.nc", "plain.nc"))
    convert(source, store, zarr_format=zarr_format)
    convert(store, coded)
    restore(store, plain)
    for pair in ((source, store), (store,), (store, coded), (coded,), (store, plain)):
        assert (result := verify(*pair)).ok, result
    for path, engine, first_engine in ((store, "zarr", "netcdf4"), (coded, "h5netcdf", "h5netcdf")):
        original, result = (
            xr.load_datatree(source, engine=first_engine),
            xr.load_datatree(path, engine=engine),
        )
        for node in original.subtree:
            old, new = (
                tree[node.path].to_dataset().drop_vars(unlike, errors="ignore") for tree in (original, result)
            )
            xr.testing.assert_identical(new, old)
            assert all(new[name].dtype == old[name].dtype for name in old if old[name].dtype.kind in "iuf")
    with netCDF4.Dataset(source) as old, netCDF4.Dataset(plain) as new:
        assert as_netcdf4_sees(new) == as_netcdf4_sees(old)
    if shutil.which("ncdump"):
        old, new = (subprocess.check_output(["ncdump", "-h", "-n", "a", path]) for path in (source, plain))
        assert new == old
    return store


@both_formats
def test_an_ordinary_file(tmp_path, zarr_format):
    there_and_back(netcdf_file(tmp_path / "a.nc"), zarr_format, unlike=["letter"])
    with netCDF4.Dataset(tmp_path / "plain.nc", "a") as file:
        file["time"][3] = 3
        assert file["temperature"][3].mask.all()


@both_formats
def test_variables_with_fewer_records_than_their_dimension(tmp_path, zarr_format):
    with new_file(tmp_path / "a.nc", time=None, y=40, x=50) as file:
        add(file, "time", "f8", "time", [0, 1])
        add(file, "full", "f4", ("time", "y", "x"), image((3, 40, 50)), 1e20)
        add(file, "short", "f4", ("time", "y", "x"), image((2, 40, 50)), 1e20)
        add(file, "never", "i2", ("time", "y", "x"))
        add(file.createGroup("inner"), "count", "u1", "time", [7])
    store = zarr.open_group(there_and_back(tmp_path / "a.nc", zarr_format))
    assert store["short"].shape == (3, 40, 50) and store["short"].nchunks_initialized <= 2


def test_text_with_fewer_records(tmp_path):
    with new_file(tmp_path / "a.nc", time=None) as file:
        add(file, "time", "f8", "time", [0, 1])
        add(file, "words", str, "time", np.array(["one"], object))
        add(file, "letters", "S1", "time", [b"a"], b"-")
    convert(tmp_path / "a.nc", tmp_path / "t.zarr")
    store = zarr.open_group(tmp_path / "t.zarr")
    assert (store["words"][:].tolist(), store["letters"][:].tolist()) == (["one", ""], [b"a", b"-"])


@both_formats
@pytest.mark.parametrize("model", ["NETCDF4", "NETCDF4_CLASSIC"])
def test_attributes_keep_their_types(tmp_path, zarr_format, model):
    attributes = {
        **{kind: np.array(5, kind) for kind in ("i1", "i2", "i4", "f8")},
        "single": np.float32(0.1),
        "limits": np.array([-np.inf, 0.1], "f4"),
        "text": "°C",
        "blank": "",
        "nothing": np.zeros(0, "i2"),
    }
    with new_file(tmp_path / "a.nc", model, y=40, x=50, unused=7) as file:
        file.setncatts(attributes)
        nan = np.float32("nan")
        add(file, "v", "f4", ("y", "x"), image((40, 50)), nan, missing_value=nan, **attributes)
        if model == "NETCDF4":
            file.setncatts({"names": ["a", "b"], "large": np.uint64(2**64 - 1)})
            file.setncattr_string("string", "one")
    xr.open_zarr(there_and_back(tmp_path / "a.nc", zarr_format)).to_netcdf(tmp_path / "saved.nc")


PACKING = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}


@both_formats
def test_packing_in_float32(tmp_path, zarr_format):
    values = image((64, 64), "i2") - 700
    values[0, :2] = -32767, -9999
    with new_file(tmp_path / "a.nc", time=None, y=64, x=64) as file:
        add(file, "time", "i2", "time", [1, 2], **PACKING)
        add(file, "masked", "i2", ("y", "x"), values, -32767, missing_value=np.int16(-9999), **PACKING)
        add(file, "short", "i2", ("time", "y", "x"), values[None], -32767, **PACKING)
        add(file, "scaled", "u2", ("y", "x"), image(), scale_factor=np.float32(0.3))
        add(file, "unsigned", "i1", ("y", "x"), image().astype("i1"), -1, _Unsigned="true", **PACKING)
        add(file, "wide", "i4", ("y", "x"), values, **PACKING)
        add(file, "scalar", "i2", (), 5, **PACKING)
        add(file, "ranged", "i2", ("y", "x"), values, valid_range=np.array([-900, 900], "i2"), **PACKING)
        add(file, "float", "f4", ("y", "x"), values, scale_factor=np.float32(1), add_offset=np.float32(0))
    there_and_back(tmp_path / "a.nc", zarr_format)


def test_packing_is_not_undone_or_redone_at_a_loss(tmp_path):
    with new_file(tmp_path / "a.nc", y=64, x=64) as file:
        add(file, "v", "i2", ("y", "x"), image(), **PACKING)
        add(file, "fine", "i2", ("y", "x"), image(), **PACKING | {"scale_factor": np.float32(1e-6)})
        add(file, "ranged", "i2", ("y", "x"), image(), valid_min=np.int16(500), **PACKING)
    convert(tmp_path / "a.nc", tmp_path / "lossy.zarr", abs_error={"v": 0.05})
    assert verify(tmp_path / "a.nc", tmp_path / "lossy.zarr").ok
    assert abs(xr.open_zarr(tmp_path / "lossy.zarr").v - xr.load_dataset(tmp_path / "a.nc").v).max() <= 0.05
    report = convert(tmp_path / "a.nc", tmp_path / "t.zarr").files[0]
    assert {note.path for note in report.notes if "stays packed" in note.text} == {"fine", "ranged"}
    zarr.open_array(tmp_path / "t.zarr/v")[0, 0] = 281.005
    restore(tmp_path / "t.zarr", tmp_path / "edited.nc", as_is=True)
    xr.testing.assert_identical(
        xr.load_dataset(tmp_path / "edited.nc").v, xr.open_zarr(tmp_path / "t.zarr").v
    )


@both_formats
def test_variables_that_share_a_name_with_a_dimension(tmp_path, zarr_format):
    with new_file(tmp_path / "a.nc", t=40, gate=50) as file:
        add(file, "gate", "f4", ("t", "gate"), image((40, 50)))
        add(file, "t", "f4", ("t", "gate"), image((40, 50), seed=1))
    assert sorted(zarr.open_group(there_and_back(tmp_path / "a.nc", zarr_format))) == ["gate", "t"]


@both_formats
def test_xarrays_own_zarr_keeps_its_dimensions_without_coordinates(tmp_path, zarr_format):
    dataset = xr.Dataset({"T2": (("Time", "north", "east"), image((2, 40, 40), "f4")), "n": ("Time", [1, 2])})
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format)
    convert(tmp_path / "a.zarr", tmp_path / "a.nc")
    restore(tmp_path / "a.nc", tmp_path / "plain.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "a.nc", engine="h5netcdf"), dataset)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "plain.nc", engine="netcdf4"), dataset)
    assert verify(tmp_path / "a.zarr", tmp_path / "a.nc").ok


@pytest.mark.parametrize("name", ["t.nc", "t.zarr"])
def test_a_chosen_variable_brings_all_that_it_names(tmp_path, name):
    with new_file(tmp_path / "a.nc", y=4, x=5, nv=2, time=2) as file:
        add(file, "time", "f8", "time", [0, 1], bounds="time_bnds")
        add(file, "time_bnds", "f8", ("time", "nv"), np.eye(2))
        add(file, "crs", "i4", ())
        for other in ("lon", "area", "other"):
            add(file, other, "f4", ("y", "x"), image((4, 5)))
        add(file.createGroup("geo"), "lat", "f4", ("y", "x"), image((4, 5)))
        add(file["geo"], "error", "f4", ("y", "x"), image((4, 5)))
        names = {"coordinates": "/geo/lat lon", "grid_mapping": "crs: lon", "cell_measures": "area: area"}
        names["ancillary_variables"] = "../geo/error"
        add(file.createGroup("product"), "v", "f4", ("time", "y", "x"), image((2, 4, 5)), **names)
    convert(tmp_path / "a.nc", tmp_path / name)
    restore(tmp_path / name, tmp_path / "part.nc", only=["product/v"])
    with netCDF4.Dataset(tmp_path / "part.nc") as file:
        assert set(file.variables) == {"time", "time_bnds", "crs", "lon", "area"}
        assert set(file["geo"].variables) == {"lat", "error"}


def test_what_hdf5_says_of_axes_beyond_their_names_is_kept(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", data=image((3, 4)))
        for name in ("energy", "wavelength"):
            file.create_dataset(name, data=[1, 2, 3]).make_scale(name.title())
            data.dims[0].attach_scale(file[name])
        data.dims[1].label = "channel"
    convert(tmp_path / "a.h5", tmp_path / "t.zarr")
    variables = zarr.open_group(tmp_path / "t.zarr").attrs["_nc_details"]["variables"]
    assert variables["x"] == {"scales": [["/energy", "/wavelength"], []], "labels": ["", "channel"]}
    assert variables["energy"] == {"scale name": "Energy"}


@pytest.mark.parametrize("store", ["small.nc", "small.zarr"])
def test_a_lossy_classic_file_has_only_classic_types(tmp_path, store):
    with new_file(tmp_path / "a.nc", "NETCDF4_CLASSIC", y=70) as file:
        add(file, "t", "f4", ("y", "y"), image((70, 70), "f4") / 7)
    convert(tmp_path / "a.nc", tmp_path / store, abs_error=2, level="fast")
    restore(tmp_path / store, back := tmp_path / "back.nc")
    assert verify(tmp_path / "a.nc", tmp_path / store).ok and verify(tmp_path / store, back).ok
    for path in {back, tmp_path / store} - {tmp_path / "small.zarr"}:
        with h5py.File(path) as file:
            assert file["t"].attrs.get_id("nextpix_loss").dtype.kind == "S"
        if shutil.which("ncdump"):
            assert b"t:nextpix_loss" in subprocess.check_output(["ncdump", "-h", path])
    with pytest.raises(SettingsError, match="allow-more-loss"):
        convert(back, tmp_path / "again.zarr", abs_error=2)


def test_a_value_that_leaves_its_valid_range_is_noticed(tmp_path, monkeypatch):
    with new_file(source := tmp_path / "a.nc", y=70) as file:
        ice = np.random.default_rng(0).uniform(60, 120, (70, 70)).clip(0, 99.9).astype("f4")
        add(file, "ice", "f4", ("y", "y"), ice, valid_range=np.float32([0, 99.9]))
    lossy = {"abs_error": {"ice": 2}, "level": "fast"}
    convert(source, tmp_path / "good.zarr", **lossy)
    assert verify(source, tmp_path / "good.zarr").ok
    with monkeypatch.context() as faulty:  # an encoder that forgets the range
        encode = ChunkGrid.encode
        faulty.setattr(ChunkGrid, "encode", lambda *a: encode(*a[:2], replace(a[2], valid_range=None)))
        with pytest.raises(CorruptDataError, match="valid range"):
            convert(source, tmp_path / "refused.zarr", **lossy)
        faulty.setattr(ChunkJob, "_fault", lambda *_: None)
        convert(source, tmp_path / "bad.zarr", **lossy)
    assert zarr.open_array(tmp_path / "bad.zarr/ice")[...].max() > ice.max()
    assert "valid range" in verify(source, tmp_path / "bad.zarr").files[0].problems[0].text


@pytest.mark.parametrize(
    "attributes, forgotten, message",
    [
        ({"scale_factor": 0.5, "add_offset": -501.0}, "limits", "a limit"),
        ({"saturation_value": np.int16(1002)}, "keep", "no-data"),
    ],
)
def test_a_value_that_passes_a_limit_is_noticed(tmp_path, monkeypatch, attributes, forgotten, message):
    with new_file(source := tmp_path / "a.nc", y=70) as file:
        add(file, "rain", "i2", ("y", "y"), image((70, 70), "i2"), **attributes)
    lossy = {"abs_error": {"rain": 20}, "level": "fast"}
    convert(source, tmp_path / "good.nc", **lossy)
    assert verify(source, tmp_path / "good.nc").ok
    with monkeypatch.context() as faulty:
        encode = ChunkGrid.encode
        faulty.setattr(ChunkGrid, "encode", lambda *a: encode(*a[:2], replace(a[2], **{forgotten: None})))
        with pytest.raises(CorruptDataError, match=message):
            convert(source, tmp_path / "refused.nc", **lossy)
        faulty.setattr(ChunkJob, "_fault", lambda *_: None)
        convert(source, tmp_path / "bad.nc", **lossy)
    assert message in verify(source, tmp_path / "bad.nc").files[0].problems[0].text


@pytest.mark.parametrize("dtype, base", [("f4", 0), ("i2", 0), ("u8", 2**63)])
def test_a_value_may_stop_on_a_limit_but_not_cross_or_leave_it(dtype, base):
    for before, after in itertools.product(range(5), repeat=2):
        values = [np.array([base + one], dtype) for one in (before, after)]
        seen = Distortion(limits=[base + 2]).add(*values, ())
        assert seen.limits_passed == (before < 2 < after or after < 2 < before or before == 2 != after)


def test_one_bound_is_not_for_files_in_different_units(tmp_path):
    (tree := tmp_path / "in").mkdir()
    for name, units, scale in (("tas", "K", 7), ("tos", "K", 7), ("pr", "kg m-2 s-1", 1e9)):
        with new_file(tree / f"{name}.nc", y=70) as file:
            add(file, name, "f4", ("y", "y"), image((70, 70), "f4") / scale, units=units)
    with pytest.raises(SettingsError, match="different units"):
        convert(tree, tmp_path / "out", abs_error=0.1)
    assert not (tmp_path / "out").exists()
    report = convert(tree, tmp_path / "out", abs_error=0.1, exclude="pr.nc", level="fast", jobs=1)
    assert [file.verdict for file in report.files] == ["copied", "lossy", "lossy"]
