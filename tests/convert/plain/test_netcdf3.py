"""netCDF-3, as xarray and netCDF's own library see it."""

import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from convert.samples import image

import nextpix.hdf5  # noqa: F401
from nextpix.convert import convert, restore, verify
from nextpix.errors import NextpixError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
MODELS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FAST = {"level": "fast", "jobs": 1}


def weather(path, model=MODELS[0], records=3):
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.setncatts({"title": "Température", "empty": "", "levels": np.array([1.1, 2], "f4")})
        for name, length in {"time": None, "lat": 41, "lon": 61, "letters": 5, "unused": 2}.items():
            file.createDimension(name, length)

        def add(name, dtype, dimensions, values, fill=None, **attributes):
            variable = file.createVariable(name, dtype, dimensions, fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            if np.size(values):
                variable[...] = values

        idle = {} if model == MODELS[2] else {"missing_value": np.nan}
        grid, field = ("time", "lat", "lon"), image((records, 41, 61), "i2")
        holed = np.where(np.arange(61) % 9, field, 1001)
        add("time", "f8", "time", np.arange(records), units="days since 2000-01-01")
        add("lat", "f4", "lat", np.linspace(-60.1, 60.2, 41), np.float32("nan"), units="degrees_north")
        add("crs", "i4", (), 7)
        add("stamp", "S1", ("time", "letters"), np.full((records, 5), b"a"), b"x")
        add("single", "i2", grid, holed, 1001, scale_factor=np.float32(0.1), add_offset=np.float32(273.15))
        add("double", "i2", grid, holed, 1001, scale_factor=0.1)
        add("bytes", "i1", grid, field // 20, _Unsigned="true")
        add("gaps", "f4", grid, np.where(holed == 1001, netCDF4.default_fillvals["f4"], field))
        add("height", "u8" if model == MODELS[2] else "f8", grid[1:], image((41, 61)), **idle)
    return path


def assert_restores(store, source):
    assert verify(source, store, jobs=1).ok
    restore(store, back := source.with_stem("back"), overwrite=True)
    assert back.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(("model", "zarr_format"), [*zip(MODELS, (3, 3, 3), strict=True), (MODELS[0], 2)])
def test_xarray_sees_the_same_dataset(tmp_path, model, zarr_format):
    source = weather(tmp_path / "a.nc", model)
    convert(source, tmp_path / "t.zarr", zarr_format=zarr_format, **FAST)
    with xr.open_dataset(source) as before, xr.open_zarr(tmp_path / "t.zarr", chunks=None) as after:
        after.attrs["levels"] = np.array(after.attrs["levels"], "f4")
        xr.testing.assert_identical(after, before)
        assert after.drop_vars("stamp").dtypes == before.drop_vars("stamp").dtypes
    assert_restores(tmp_path / "t.zarr", source)


def test_it_becomes_netcdf_4_and_keeps_its_recipe_through_further_conversions(tmp_path):
    source = weather(tmp_path / "a.nc")
    convert(source, tmp_path / "t.nc", **FAST)
    with (
        xr.open_dataset(source) as before,
        xr.open_dataset(tmp_path / "t.nc", engine="h5netcdf") as after,
    ):
        xr.testing.assert_equal(after, before)
        assert after.encoding["unlimited_dims"] == {"time"}
    convert(tmp_path / "t.nc", tmp_path / "t.zarr", **FAST)
    convert(tmp_path / "t.zarr", tmp_path / "u.h5", **FAST)
    for store in ("t.zarr", "u.h5"):
        restore(tmp_path / store, tmp_path / "back.nc", overwrite=True)
        assert (tmp_path / "back.nc").read_bytes() == source.read_bytes()
    restore(tmp_path / "t.zarr", tmp_path / "four.nc", to="hdf5")
    with netCDF4.Dataset(tmp_path / "four.nc") as file:
        assert file.data_model == "NETCDF4" and file["single"].dtype == "i2"


def test_loss_keeps_what_netcdf_masks(tmp_path):
    source = weather(tmp_path / "a.nc")
    convert(source, tmp_path / "t.zarr", abs_error=dict.fromkeys(("single", "double", "gaps"), 0.7), **FAST)
    assert verify(source, tmp_path / "t.zarr", jobs=1).ok
    restore(tmp_path / "t.zarr", tmp_path / "back.nc")
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(tmp_path / "back.nc") as after:
        for name in ("single", "double", "gaps"):
            assert 0 < np.abs(after[name][:] - before[name][:]).max() <= 0.7
            np.testing.assert_array_equal(after[name][:].mask, before[name][:].mask)


def test_unpacked_values_are_not_rounded_off_their_integers(tmp_path):
    convert(weather(tmp_path / "a.nc"), tmp_path / "t.zarr", **FAST)
    with pytest.raises(NextpixError, match="restore that file"):
        convert(tmp_path / "t.zarr", tmp_path / "u.zarr", abs_error={"single": 0.33}, **FAST)


@pytest.mark.parametrize("kind", ["none", "streamed", "large"])
def test_records(tmp_path, monkeypatch, kind):
    source = weather(tmp_path / "a.nc", records=0 if kind == "none" else 3)
    if kind == "streamed":
        source.write_bytes(b"CDF\1\xff\xff\xff\xff" + source.read_bytes()[8:])
    monkeypatch.setattr("nextpix.convert.formats.plain.netcdf3.PIECE_BYTES", 100 if kind == "large" else 1e9)
    (report,) = convert(source, tmp_path / "t.zarr", **FAST).files
    assert not any("recipe holds them too" in note.text for note in report.notes)
    assert xr.open_zarr(tmp_path / "t.zarr").sizes["time"] == (0 if kind == "none" else 3)
    assert_restores(tmp_path / "t.zarr", source)


def test_the_only_record_variable_has_no_padding(tmp_path):
    with netCDF4.Dataset(source := tmp_path / "a.nc", "w", format=MODELS[0]) as file:
        file.createDimension("time", None)
        file.createVariable("level", "i2", "time")[:] = values = image((5001,), "i2")
    convert(source, tmp_path / "t.zarr", **FAST)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "t.zarr")["level"], values)
    assert_restores(tmp_path / "t.zarr", source)


def test_names_in_latin_1_as_scipy_writes_them(tmp_path):
    with scipy.io.netcdf_file(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("côte", 70)
        file.createVariable("température", "i2", ("côte",))[:] = np.arange(70)
    convert(path, tmp_path / "t.zarr", jobs=1)
    with xr.open_dataset(path, engine="scipy") as wanted:
        xr.testing.assert_identical(xr.open_zarr(tmp_path / "t.zarr"), wanted)
