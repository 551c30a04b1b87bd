import h5py
import numpy as np
import pytest
import xarray as xr
from stores.kit import largest_error, picture, users_model

import nextpix
import nextpix.hdf5.storage
import nextpix.zarr.storage
from nextpix.convert import restore
from nextpix.stores import xarray_private
from nextpix.stores.named_chunks import choose_grid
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


def packed_file(path, centre, attributes=None, **packing):
    """Like a reanalysis, whose every file has its own packing."""
    field = (("time", "y", "x"), picture((2, 20, 30), "f4", centre=centre, swing=3), attributes)
    packing = packing or {"dtype": "i2", "scale_factor": 4e-4, "add_offset": centre, "_FillValue": -32767}
    xr.Dataset({"t": field}).to_netcdf(path, engine="h5netcdf", encoding={"t": packing})
    return xr.load_dataset(path, engine="h5netcdf")


@pytest.mark.parametrize("kind", ["zarr3", "zarr2"])
@pytest.mark.parametrize(
    "packing",
    [{}, {"dtype": "u2", "_FillValue": 0}, {"dtype": "i1", "add_offset": 260.0, "_FillValue": -128}],
    ids=str,
)
def test_later_data_cannot_overflow_inherited_packing(kind, packing, tmp_path):
    first, later = packed_file(tmp_path / "1.nc", 260.0, **packing), packed_file(tmp_path / "2.nc", -295.0)
    later["t"] = later["t"].astype(first["t"].dtype)
    save(first, tmp_path / "a", kind)
    later.to_zarr(tmp_path / "a", append_dim="time")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a"), xr.concat([first, later], "time"))
    later.to_zarr(tmp_path / "b", encoding=encoding(first))
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "b"), later)


@every_format
def test_packing_stays_if_a_valid_range_needs_it(kind, tmp_path):
    packing = {"dtype": "u2", "scale_factor": 0.002, "add_offset": 200.0, "_FillValue": 0}
    packed = packed_file(tmp_path / "a.nc", 260.0, {"valid_range": np.uint16([7500, 65535])}, **packing)
    got = save(packed, tmp_path / "a", kind, abs_error=0.1)
    assert got["t"].encoding["scale_factor"] == 0.002 and 0.09 < largest_error(got["t"], packed["t"]) <= 0.1

    packed["t"].values[1] *= 1000.001  # no longer fits its packing
    xr.testing.assert_equal(save(packed, tmp_path / "b", kind), packed)
    harmless = packed_file(tmp_path / "c.nc", 260.0, {"valid_range": np.uint16([1, 65535])}, **packing)
    assert "scale_factor" not in encoding(harmless)["t"]


@pytest.mark.parametrize("kind", ["zarr3", "zarr2"])
def test_packing_that_stays_cannot_overflow(kind, tmp_path):
    packing = {"dtype": "u2", "scale_factor": 0.002, "add_offset": 200.0, "_FillValue": 0}
    first = packed_file(tmp_path / "a.nc", 260.0, {"valid_range": np.uint16([7500, 65535])}, **packing)
    later = (first * 300 - 78_000).round()
    later["t"].values[0, 0, :2] = 200, np.nan  # packed, the first is the old fill value
    save(first, tmp_path / "a", kind)
    later.to_zarr(tmp_path / "a", append_dim="time")
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "a"), xr.concat([first, later], "time"), 0, 1e-9)


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (np.uint8([0, 37, 99, 100, 251, 254, 255]), {"valid_range": np.uint8([0, 100])}),  # sea ice and land
        (
            np.int16([0, 1000, 30_000, -20_000, -6, -1]),
            {"valid_range": np.int16([0, -6]), "_Unsigned": "true"},
        ),
    ],
)
def test_a_range_in_packed_units_masks_what_it_did(stored, attributes, tmp_path):
    netcdf4 = pytest.importorskip("netCDF4")
    attributes = attributes | {"scale_factor": np.float32(0.01), "_FillValue": stored[-1]}
    xr.Dataset({"t": (("y", "x"), np.resize(stored, (20, 30)), attributes)}).to_netcdf(tmp_path / "a.nc")
    original = xr.load_dataset(tmp_path / "a.nc")
    xr.testing.assert_identical(save(original, tmp_path / "exact.nc", "netcdf"), original)
    save(original, tmp_path / "b.nc", "netcdf", abs_error={"t": 0.035})
    restore(tmp_path / "b.nc", tmp_path / "c.nc")
    with netcdf4.Dataset(tmp_path / "a.nc") as before, netcdf4.Dataset(tmp_path / "c.nc") as after:
        assert (after["t"][:].mask == before["t"][:].mask).all()
        assert 0 < np.abs(after["t"][:] - before["t"][:]).max() <= 0.035


def test_a_range_in_packed_units_still_holds_for_unpacked_values(tmp_path):
    packing = {
        "dtype": "i2",
        "scale_factor": np.float32(0.01),
        "add_offset": np.float32(20.03),
        "_FillValue": -999,
    }
    packed_file(tmp_path / "a.nc", 20.0, {"valid_range": np.int16([-107, 113])}, **packing)
    raw = xr.load_dataset(tmp_path / "a.nc", engine="h5netcdf", mask_and_scale=False)
    original = xr.decode_cf(raw.copy(data={"t": raw["t"].values.clip(-107, 113)}))
    for bound in (0.1, 0.3, 0.45):
        got = save(original, tmp_path / str(bound), "zarr3", abs_error={"t": bound})["t"]
        assert got.encoding["dtype"].kind == "f" and largest_error(got, original["t"]) > bound / 2
        assert (got.min(), got.max()) == (original["t"].min(), original["t"].max())


@every_format
def test_a_variable_that_was_read_packed_has_its_bound_in_the_users_units(kind, tmp_path):
    original = packed_file(tmp_path / "a.nc", 260.0)
    raw = xr.load_dataset(tmp_path / "a.nc", engine="h5netcdf", mask_and_scale=False)
    got = save(raw, tmp_path / "a", kind, abs_error=0.1)
    assert got["t"].encoding["dtype"] == "i2" and 0.09 < largest_error(got["t"], original["t"]) <= 0.1


def test_a_wildcard_spares_labels_that_xarray_turned_into_floats(tmp_path):
    dataset = packed_file(
        tmp_path / "a.nc", 50.0, {"long_name": "land cover class"}, dtype="u1", _FillValue=0
    )
    dataset["sst"] = dataset["t"].dims, picture((2, 20, 30), "f4")
    got = save(dataset, tmp_path / "a", "zarr3", abs_error={"*": 3})
    assert got["t"].equals(dataset["t"]) and not got["sst"].equals(dataset["sst"])


@every_format
def test_a_tree_takes_bounds_by_name_or_path(kind, tmp_path):
    field = climate()[["sst"]]
    tree = xr.DataTree.from_dict({"/": field.coords.to_dataset(), "/a": field, "/a/b": field, "/c": field})
    bounds = {"abs_error": {"sst": 0.5, "/c/sst": 0}}
    if kind == "netcdf":
        tree.to_netcdf(
            tmp_path / "t", engine="h5netcdf", encoding=encoding(tree, engine="h5netcdf", **bounds)
        )
    else:
        own = {"zarr_format": int(kind[-1])}
        tree.to_zarr(tmp_path / "t", **own, encoding=encoding(tree, **own, **bounds))
    with xr.open_datatree(tmp_path / "t", engine="h5netcdf" if kind == "netcdf" else "zarr") as got:
        assert got["c/sst"].equals(field["sst"])
        assert all(0.4 < largest_error(got[path], field["sst"]) <= 0.5 for path in ("a/sst", "a/b/sst"))
    assert stored_settings(tmp_path / "t", kind, "c/sst") is not None


@pytest.mark.parametrize(
    ("asked", "chunks", "shards"),
    [
        ({"chunks": (2, 10, 30)}, (2, 10, 30), None),
        ({"chunks": {"time": 1, "x": -1}, "shards": {"time": 4}}, (1, 20, 30), (4, 20, 30)),
        ({"chunks": {"sst": {"time": 3}, "time": 1, "y": 5}}, (3, 5, 30), None),
        ({"shards": {"sst": (4, 20, 16)}}, (4, 20, 16), (4, 20, 16)),
    ],
    ids=str,
)
def test_chunks_and_shards_as_asked(asked, chunks, shards, tmp_path):
    got = save(climate(), tmp_path / "a", "zarr3", **asked)
    xr.testing.assert_identical(got, climate())
    assert (got["sst"].encoding["chunks"], got["sst"].encoding["shards"]) == (chunks, shards)


def test_sharded_variables_stay_sharded(tmp_path):
    save(climate()[["sst"]], tmp_path / "a", "zarr3", chunks={"time": 1}, shards={"time": 3})
    lazy = xr.open_zarr(tmp_path / "a")
    cases = [
        (lazy.compute(), (3, 20, 30)),
        (lazy.chunk(time=3), (3, 20, 30)),
        (lazy.chunk(time=2), (2, 20, 30)),
        (lazy.compute().transpose("x", "y", "time"), (30, 20, 3)),
        (lazy.compute().isel(y=0), (3, 30)),
    ]
    for n, (dataset, shards) in enumerate(cases):
        got = save(dataset, tmp_path / str(n), "zarr3")
        assert got.identical(dataset) and got["sst"].encoding["shards"] == shards
    assert "shards" not in encoding(lazy, shards={})["sst"] | encoding(lazy, zarr_format=2)["sst"]


def test_thin_blocks_do_not_flatten_chunks_for_a_time_series(tmp_path):
    daily = climate()[["sst"]].chunk(time=1)
    own = encoding(daily, access="timeseries")
    assert own["sst"]["chunks"][0] == 6
    with pytest.raises(ValueError, match="align_chunks"):
        daily.to_zarr(tmp_path / "refused", encoding=own)
    daily.to_zarr(tmp_path / "a", encoding=own, align_chunks=True)
    assert xr.open_zarr(tmp_path / "a").identical(daily)


def test_chosen_chunks_and_shards_never_straddle_blocks():
    random = np.random.default_rng(0)
    for _ in range(200):
        shape, blocks, old = (10 ** random.uniform([0, 1, 1], [2.5, 3.7, 3.7], (3, 3))).astype(int).tolist()
        sizes = [
            (*[step] * ((n - 1) // step), (n - 1) % step + 1) for n, step in zip(shape, blocks, strict=True)
        ]
        chunks, shards = choose_grid(tuple(shape), sizes, "frames", "fast", {}, {}, dict(enumerate(old)))
        for axis in range(3):
            assert shards[axis] % chunks[axis] == 0
            assert len(sizes[axis]) == 1 or blocks[axis] % shards[axis] == 0


def test_xarrays_private_names_still_do_what_is_expected():
    variable = xr.Variable("x", [0.5, 1.0], encoding={"grid_mapping": "crs", "zlib": True})
    assert xarray_private.relations(variable) == {"grid_mapping": "crs"}
    assert xarray_private.survives(variable, {"dtype": "i1", "scale_factor": 0.5})
    assert not xarray_private.survives(variable, {"dtype": "i1", "scale_factor": 0.001})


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
        ({"chunks": {"month": 1}}, "fits no compressed variable"),
        ({"chunks": (1, 1, 1, 1)}, "fits no compressed variable"),
        ({"chunks": {"sst": (1, 20)}}, "must fit its dimensions"),
        ({"chunks": {"time": 0}}, "1 or more"),
        ({"chunks": "auto"}, "must be a shape"),
        ({"chunks": {"time": 2}, "shards": {"time": 3}}, "whole multiples"),
        ({"shards": {"time": 3}, "zarr_format": 2}, "format 3"),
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


def test_a_data_array_is_refused_with_the_way_out():
    with pytest.raises(nextpix.SettingsError, match="to_dataset"):
        encoding(climate()["sst"])
