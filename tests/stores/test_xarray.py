import h5py
import numpy as np
import pytest
import xarray as xr
from stores.kit import largest_error, picture, users_model

import nextpix
import nextpix.hdf5.storage
import nextpix.zarr.storage
from nextpix.xarray import encoding

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:.*does not have a Zarr V3 spec"
)
every_format = pytest.mark.parametrize("kind", ["zarr3", "zarr2", "netcdf"])


def climate():
    sst = picture((6, 20, 30), "f4", centre=15, swing=10)
    sst[:, :3, :4] = np.nan
    dims = ("time", "y", "x")
    dataset = xr.Dataset(
        {
            "sst": (dims, sst, {"units": "degC"}),
            "rain": (dims, picture((6, 20, 30), "f8", 1), {"nodata": 120.5}),
            "land": (dims[1:], np.isnan(sst[0])),
            "station": ("time", list("abcdef")),
            "version": 3,
        },
        {
            "time": np.arange("2020-01-01", "2020-01-07", dtype="M8[D]").astype("M8[ns]"),
            "depth": (dims[1:], picture((20, 30), "f8", 2)),
        },
    )
    dataset["rain"][0, 0, 0] = 120.5
    dataset["sst"].encoding["_FillValue"] = np.float32(14)
    return dataset


def save(dataset, path, kind, **settings):
    """Returns the dataset as a reader sees it."""
    if kind == "netcdf":
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding(dataset, engine="h5netcdf", **settings))
        return xr.load_dataset(path, engine="h5netcdf")
    zarr_format = int(kind[-1])
    dataset.to_zarr(
        path, zarr_format=zarr_format, encoding=encoding(dataset, zarr_format=zarr_format, **settings)
    )
    return xr.load_dataset(path, engine="zarr")


def stored_settings(path, kind, name):
    if kind == "netcdf":
        with h5py.File(path) as file:
            assert file[name].id.get_chunk_info(0).filter_mask == 0
            return nextpix.hdf5.storage.settings_of(file[name])
    import zarr

    return nextpix.zarr.storage.settings_of(zarr.open_array(path / name))


@every_format
def test_lossless_unless_asked(kind, tmp_path):
    xr.testing.assert_identical(save(climate(), tmp_path / "a", kind, level="fast"), climate())
    for name in ("sst", "land", "depth"):
        settings = stored_settings(tmp_path / "a", kind, name)
        assert settings.level == "fast" and not settings.loss


@every_format
def test_a_bound_spares_coordinates_and_no_data(kind, tmp_path):
    original = climate()
    got = save(original, tmp_path / "a", kind, abs_error={"*": 1})
    for name in ("sst", "rain"):
        assert 0.5 < largest_error(got[name], original[name]) <= 1
    xr.testing.assert_equal(got["sst"].isnull(), original["sst"].isnull())
    xr.testing.assert_equal(got["rain"] == 120.5, original["rain"] == 120.5)


@every_format
@pytest.mark.parametrize("second_kind", ["zarr3", "zarr2", "netcdf"])
def test_saving_again_replaces_inherited_settings(kind, second_kind, tmp_path):
    reopened = save(climate(), tmp_path / "a", kind, abs_error={"rain": 1})
    reopened["rain"].values[1] += 0.123
    xr.testing.assert_identical(save(reopened, tmp_path / "b", second_kind), reopened)


@every_format
def test_a_packed_variable_has_its_bound_in_the_users_units(kind, tmp_path):
    dataset = climate()
    dataset["sst"].encoding = {"dtype": "i2", "scale_factor": -0.002, "add_offset": 15.0, "_FillValue": 500}
    dataset.to_netcdf(tmp_path / "packed.nc", engine="h5netcdf")
    packed = xr.load_dataset(tmp_path / "packed.nc", engine="h5netcdf")
    got = save(packed, tmp_path / "a", kind, abs_error={"sst": 0.1})
    assert got["sst"].encoding["dtype"] == "i2" and 0.09 < largest_error(got["sst"], packed["sst"]) <= 0.1
    xr.testing.assert_equal(got["sst"].isnull(), packed["sst"].isnull())

    packed["sst"].values[2] *= 1000.001  # no longer fits its packing
    xr.testing.assert_identical(save(packed, tmp_path / "b", kind), packed)


@pytest.mark.parametrize("blocks", [{"time": 4}, {"time": (1, 3, 2), "x": 16}, {"y": 7}], ids=str)
def test_chunks_fit_dasks_blocks(blocks, tmp_path):
    dataset = climate().drop_vars("station")
    xr.testing.assert_identical(save(dataset.chunk(blocks), tmp_path / "a", "zarr3"), dataset)


def test_appending_keeps_the_codec(tmp_path):
    dataset = climate()[["sst"]]
    save(dataset.isel(time=slice(4)), tmp_path / "a", "zarr3", abs_error={"sst": 0.5}, model=users_model())
    dataset.isel(time=slice(4, None)).to_zarr(tmp_path / "a", append_dim="time")
    assert (
        0.4
        < largest_error(xr.load_dataset(tmp_path / "a", engine="zarr")["sst"][4:], dataset["sst"][4:])
        <= 0.5
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"abs_error": {"depth": 1}}, "coordinate"),
        ({"abs_error": {"wind": 1}}, "matches no array"),
        ({"abs_error": 1}, "2 images"),
        ({"rms_error": {"sst": 1}}, "create_array"),
        ({"engine": "netcdf4"}, "h5netcdf"),
        ({"zarr_format": 4}, "2 or 3"),
        ({"engine": "h5netcdf", "model": users_model()}, "cannot store your model"),
    ],
)
def test_refusals(settings, cause):
    with pytest.raises(nextpix.SettingsError, match=cause):
        encoding(climate(), **settings)


def test_attributes_that_xarray_moved_into_the_encoding_are_saved(tmp_path):
    relations = {"grid_mapping": "crs", "cell_measures": "area: area"}
    field = np.ones((4, 5), "f4")
    plain = xr.Dataset({"sst": (("y", "x"), field, relations), "area": (("y", "x"), field), "crs": 0})
    dataset = xr.decode_cf(plain, decode_coords="all")
    dataset.to_zarr(tmp_path / "a.zarr", encoding=nextpix.xarray.encoding(dataset))
    assert xr.open_zarr(tmp_path / "a.zarr")["sst"].attrs == relations
