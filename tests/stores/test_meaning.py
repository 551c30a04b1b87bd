"""Packed zero, valid ranges and disguised signs survive loss in every kind of store."""

import h5py
import numpy as np
import pytest
import xarray
import zarr
from made_arrays import field

import nextpix.hdf5
import nextpix.xarray
import nextpix.zarr
from nextpix.convert import convert, open_arrays, verify
from nextpix.hdf5.parameters import Parameters, from_words
from nextpix.settings import Settings
from nextpix.stores.conventions import Variable, in_stored_units

WAVES = field((2, 48, 48), noise=0.05)
LOSSES = [{"abs_error": 0.3}, {"rms_error": 0.3}, {"psnr": 30}, {"bottleneck": 4}]


def converted(tmp_path, stored, attributes, loss, name="v"):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(name, data=stored).attrs.update(attributes)
    convert(tmp_path / "a.h5", tmp_path / "t.h5", level="fast", **loss)
    assert verify(tmp_path / "a.h5", tmp_path / "t.h5").ok
    with open_arrays(tmp_path / "t.h5") as arrays:
        result = arrays[name][...]
    assert (result != stored).mean() > 0.2
    return result


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("scale", "offset"), [(0.01, 3.0), (-0.01, 3.004), (2**-7, -100.0), (0.01, 0)])
def test_zero_stays_and_nothing_crosses_it(tmp_path, scale, offset, loss):
    physical = np.where(np.abs(WAVES) < 0.2, 0, WAVES - 0.2 * np.sign(WAVES)) * 5
    stored = np.rint((physical - offset) / scale).astype("i2")
    result = converted(tmp_path, stored, {"scale_factor": scale, "add_offset": offset}, loss)
    assert (result == stored)[physical == 0].all()
    assert ((result * scale + offset) * (stored * scale + offset) >= 0).all()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "attributes",
    [
        {"valid_range": np.int16([-407, 413])},
        {"valid_min": np.int16(-407), "valid_max": np.int16(413)},
        {"valid_range": np.float32([-4.07, 4.13])},
        {"valid_range": np.float64([-4.13, 4.07]), "scale_factor": -0.01},
    ],
)
def test_a_valid_range_in_packed_or_unpacked_units(tmp_path, attributes, loss):
    stored = (WAVES * 500).clip(-407, 413).astype("i2")
    stored[0, 0, :4] = 420, 421, 30_000, -410
    result = converted(tmp_path, stored, {"scale_factor": 0.01} | attributes, loss)
    assert result[1].min() >= -407 and result[1].max() <= 413 and result[0, 0, 2] == 30_000
    assert (result[0, 0, :2] > 413).all() and result[0, 0, 3] < -407


def test_whole_numbers_may_be_a_range_in_either_unit(tmp_path):
    stored = (WAVES * 600 + 500).clip(0, 1000).astype("i2")
    attributes = {"scale_factor": 0.01, "valid_range": [0, 10]}
    result = converted(tmp_path, stored, attributes, {"abs_error": 0.3})
    assert result.max() == 1000 and ((result <= 10) == (stored <= 10)).all()


@pytest.mark.parametrize("loss", [{"abs_error": 40}, {"rel_error": 0.01}, {"rms_error": 400}])
@pytest.mark.parametrize(("name", "attributes"), [("t00000/s00/0/cells", {}), ("v", {"_Unsigned": "true"})])
def test_unsigned_values_in_a_signed_type_do_not_wrap(tmp_path, name, attributes, loss):
    unsigned = (WAVES * 3000).astype("i2").view("u2")  # it looks like any signed field
    result = converted(tmp_path, unsigned.view("i2"), attributes, loss, name).view("u2")
    assert np.abs(result.astype(int) - unsigned).max() <= loss.get("abs_error", 5000)


def test_a_range_that_wraps_with_its_values():
    attributes = {"_Unsigned": "true", "valid_range": np.int16([0, -6]), "_FillValue": 65535}
    settings = in_stored_units(Settings(abs_error=9), Variable("v", (9, 9), np.dtype("i2"), attributes))
    assert settings.valid_range is None and {-6, -5, -1, 0} <= set(settings.limits) and -1 in settings.keep


@pytest.mark.parametrize(
    "attributes",
    [{}, {"scale_factor": 0.5}, {"scale_factor": 0.5, "add_offset": 1e6}, {"valid_range": [-32768, 32767]}],
)
def test_a_codec_holds_no_limits_that_change_nothing(attributes):
    """Release 0.1.0 refuses a codec with settings that it does not know."""
    settings = in_stored_units(Settings(abs_error=9), Variable("v", (9, 9), np.dtype("i2"), attributes))
    assert settings.to_config().keys() <= {"level", "abs_error", "keep"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_appends_and_region_writes_keep_the_limits(tmp_path, zarr_format):
    ice = (WAVES * 80 + 50).clip(0, 100).astype("f4")
    rain = (WAVES.clip(0) * 2000).round() / 128
    dataset = xarray.Dataset({"ice": (tuple("tyx"), ice, {"valid_max": 100.0}), "rain": (tuple("tyx"), rain)})
    dataset.rain.encoding = {"dtype": "i2", "scale_factor": 1 / 128, "add_offset": 250, "_FillValue": -32767}
    options = {"zarr_format": zarr_format, "consolidated": False}
    encoding = nextpix.xarray.encoding(dataset, zarr_format=zarr_format, abs_error={"*": 0.3})
    dataset.to_zarr(tmp_path / "a.zarr", encoding=encoding, **options)
    plain = dataset.drop_encoding()
    plain.to_zarr(tmp_path / "a.zarr", append_dim="t", **options)
    plain.isel(y=slice(5, 20)).to_zarr(
        tmp_path / "a.zarr", region={"t": slice(2), "y": slice(5, 20)}, **options
    )
    result = xarray.open_zarr(tmp_path / "a.zarr", consolidated=False).load()
    for half in (result.isel(t=slice(2)), result.isel(t=slice(2, 4))):
        assert half.ice.max() == 100 and 0.1 < abs(half.ice - ice).max() <= 0.3
        assert (half.rain.values[rain == 0] == 0).all() and half.rain.min() == 0
        assert 0.1 < abs(half.rain - rain).max() <= 0.3


@pytest.mark.parametrize("is_filled_later", [True, False])
@pytest.mark.parametrize("kind", ["hdf5", 2, 3])
def test_the_writers_read_the_attributes(tmp_path, kind, is_filled_later):
    stored = (WAVES * 500).clip(-301, 413).astype("i2")
    stored[0, 0] = 77
    attributes = {"valid_max": 413, "scale_factor": 0.5, "add_offset": 150.5, "missing_value": 77}
    arguments = {"shape": stored.shape, "dtype": "i2"} if is_filled_later else {"data": stored}
    arguments |= {"abs_error": 20, "attributes": attributes}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if kind == "hdf5":
            nextpix.hdf5.create_dataset(file, "v", **arguments)
        else:
            nextpix.zarr.create_array(tmp_path / "a.zarr", zarr_format=kind, **arguments)
    with h5py.File(tmp_path / "a.h5", "r+", rdcc_nbytes=0) as file:
        array = file["v"] if kind == "hdf5" else zarr.open_array(tmp_path / "a.zarr", mode="r+")
        if is_filled_later:
            array[:, :9], array[:, 9:] = stored[:, :9], stored[:, 9:]
        result = array[...]
        assert array.attrs["valid_max"] == 413
    assert (result.min(), result.max()) == (-301, 413) and (result[stored == -301] == -301).all()
    assert ((result == 77) == (stored == 77)).all() and np.abs(result - stored).max() == 20


@pytest.mark.parametrize("source", ["netCDF4", "h5py", "zarr", "masked"])
def test_a_writer_keeps_the_no_data_value_of_its_source(tmp_path, source):
    stored = (WAVES[0] * 500).astype("i2")
    stored[:5] = 77
    if source == "zarr":
        data = zarr.create_array({}, data=stored, fill_value=77)
    elif source == "masked":
        data = np.ma.masked_equal(stored, 77)
    elif source == "h5py":
        data = h5py.File(tmp_path / "a.h5", "w").create_dataset("v", data=stored, fillvalue=77)
    else:
        file = pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w")
        data = file.createVariable(
            "v", "i2", [file.createDimension(name, 48) for name in "yx"], fill_value=77
        )
        data[:] = stored
    result = nextpix.zarr.create_array({}, data=data, abs_error=20)[...]
    assert ((result == 77) == (stored == 77)).all() and np.abs(result - stored).max() == 20


def test_a_writer_does_not_drop_a_mask():
    with pytest.raises(nextpix.SettingsError, match="mask would be lost"):
        nextpix.zarr.create_array({}, data=np.ma.masked_less(WAVES, 0))


@pytest.mark.parametrize(
    "fences", [{"valid_range": (None, 2.1)}, {"valid_range": (-3, 9), "limits": [0.1, 7]}]
)
def test_the_filter_stores_the_limits(fences):
    settings = Settings.of(rel_error=0.1, keep=[], **fences)
    assert from_words(Parameters.of(settings).to_words()).settings == settings
