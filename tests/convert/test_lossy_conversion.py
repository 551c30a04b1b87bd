"""Lossy settings by array, and the record of what was lost."""

import json

import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from convert.samples import hdf5_file, image, netcdf_file, run
from PIL import Image

import nextpix
import nextpix.hdf5
from nextpix import SettingsError
from nextpix.convert import convert, info, open_arrays, restore, verify
from nextpix.format import models


def read(location, name):
    with open_arrays(location) as arrays:
        return arrays[name][...]


def losses(location):
    return {array.path: array.loss for array in info(location)[0].arrays if array.loss}


@pytest.mark.parametrize("target", ["t.nc", "t.zarr"])
def test_bounds_hold_in_the_units_that_the_user_sees(tmp_path, target):
    source = netcdf_file(tmp_path / "a.nc")
    convert(source, tmp_path / target, abs_error={"temp*": 0.5, "packed": 2.0})
    assert verify(source, tmp_path / target).ok and verify(tmp_path / target).ok
    assert losses(tmp_path / target) == {"temperature": {"abs_error": 0.5}, "packed": {"abs_error": 2.0}}
    restore(tmp_path / target, tmp_path / "back.nc")
    with xarray.open_dataset(source) as original, xarray.open_dataset(tmp_path / "back.nc") as result:
        for name, bound in (("temperature", 0.5), ("packed", 2.0)):
            assert bound / 3 < abs(result[name].astype(float) - original[name]).max() <= bound
            assert result[name].isnull().equals(original[name].isnull())
    assert losses(tmp_path / "back.nc") == losses(tmp_path / target)


def test_a_wildcard_reaches_no_coordinates_or_labels(tmp_path):
    convert(netcdf_file(tmp_path / "a.nc"), tmp_path / "t.nc", abs_error={"*": 3})
    assert set(losses(tmp_path / "t.nc")) <= {"temperature", "packed", "counts"}
    for name in ("lat", "lon", "depth"):
        assert np.array_equal(read(tmp_path / "t.nc", name), read(tmp_path / "a.nc", name))

    hdf5_file(
        tmp_path / "a.nxs",
        **{"entry/data/signal": image(), "entry/stage/x": image(seed=1), "cells/0": image(seed=2)},
    )
    with h5py.File(tmp_path / "a.nxs", "a") as file:
        file["entry/data/position"] = file["entry/stage/x"]
        file["entry/data"].attrs["axes"] = ["position", "."]
        file["cells"].attrs["image-label"] = "{}"
    convert(tmp_path / "a.nxs", tmp_path / "t.nxs", abs_error=5)
    assert list(losses(tmp_path / "t.nxs")) == ["entry/data/signal"]

    indexed = Image.fromarray(image((80, 80), "u1"))
    indexed.putpalette(list(range(256)) * 3)
    indexed.save(tmp_path / "indexed.png")
    with pytest.raises(SettingsError, match="matches no array"):
        convert(tmp_path / "indexed.png", tmp_path / "indexed.zarr", abs_error={"*": 2})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--abs-error", "0.1"], "there are 2 images"),
        (["--psnr", "40"], "which of them psnr is for"),
        (["--abs-error", "c*=0.1"], "matches no array"),
        (["--abs-error", "a=0.1", "--psnr", "a=40"], "at most one lossy setting"),
        (["--abs-error", "a=-1"], "zero or more"),
        (["--abs-error", "a=0,1"], "decimal point"),
        (["--chunks", "4,4,4"], "none has 3 axes"),
        (["--shards"], "only to a zarr target"),
        (["--level", "best"], "level must be"),
        (["--max-memory", "800"], "give a unit"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    source = hdf5_file(tmp_path / "a.h5", a=image(), b=image(seed=1))
    status, output = run(capsys, "convert", *arguments, source, tmp_path / "t.h5")
    assert status == 1 and message in output and len(output.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [source]


def test_no_data_tags_fill_values_and_keep_stay_exact(tmp_path):
    array = image(dtype="f4")
    array[:8], array[9, 9], array[10, 10] = 701.3, np.nan, 650.7
    tifffile.imwrite(tmp_path / "a.tif", array, extratags=[(42113, "s", 0, "701.3", False)])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=array, fillvalue=701.3)
    for name, path in (("a.tif", ""), ("a.h5", "x")):
        convert(tmp_path / name, tmp_path / f"{name}.zarr", abs_error=4, keep=[650.7])
        result = read(tmp_path / f"{name}.zarr", path)
        assert np.array_equal(result == np.float32(701.3), array == np.float32(701.3))
        assert (
            np.isnan(result[9, 9])
            and result[10, 10] == array[10, 10]
            and 1 < np.nanmax(abs(result - array)) <= 4
        )
        assert verify(tmp_path / name, tmp_path / f"{name}.zarr").ok


@pytest.mark.parametrize("restored", ["back.h5", "back.zarr", "back.ome.tif"])
def test_a_second_loss_needs_a_flag_and_is_summed(tmp_path, capsys, restored):
    convert(hdf5_file(tmp_path / "a.h5", x=image(dtype="f4")), tmp_path / "t.h5", abs_error=0.25)
    restore(tmp_path / "t.h5", tmp_path / restored)
    second = "convert", tmp_path / restored, tmp_path / "again.h5", "--abs-error", "0.5"
    status, output = run(capsys, *second)
    assert status == 1 and "--allow-more-loss" in output
    status, output = run(capsys, *second, "--allow-more-loss")
    assert status == 0 and "loss in all: abs_error 0.75" in output
    assert verify(tmp_path / restored, tmp_path / "again.h5").ok


def test_the_stored_codec_is_lossless_and_a_lossy_codecs_bound_is_recorded(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "x", data=image(dtype="f4"), chunks=(64, 64), **nextpix.hdf5.Nextpix(abs_error=0.5)
        )
    convert(tmp_path / "a.h5", tmp_path / "t.zarr")
    assert losses(tmp_path / "t.zarr") == {"x": {"abs_error": 0.5}}
    with pytest.raises(SettingsError, match="already lost"):
        convert(tmp_path / "a.h5", tmp_path / "again.zarr", abs_error=1)
    stored = zarr.open_array(tmp_path / "t.zarr/x", mode="r+")
    stored[...] = image(dtype="f4", seed=3)
    assert np.array_equal(stored[...], image(dtype="f4", seed=3))


def test_psnr_and_the_report_of_verify(tmp_path, capsys):
    array = image((96, 128), "u1", noise=6)
    np.save(tmp_path / "a.npy", array)
    assert run(capsys, "convert", tmp_path / "a.npy", tmp_path / "t.zarr", "--psnr", "34")[0] == 0
    status, output = run(
        capsys, "verify", tmp_path / "a.npy", tmp_path / "t.zarr", "--json", "--plot", tmp_path / "p.png"
    )
    (check,) = json.loads(output)["files"][0]["arrays"]
    error = read(tmp_path / "t.zarr", "").astype(float) - array
    assert status == 0 and check["status"] == "within bound"
    assert (check["max_error"], check["mse"]) == pytest.approx((abs(error).max(), np.mean(error**2)))
    assert check["psnr"] == pytest.approx(10 * np.log10(255**2 / check["mse"])) and 34 <= check["psnr"] < 35
    stored = (tmp_path / "t.zarr/c/0/0").stat().st_size
    assert check["ratio"] == array.nbytes / stored
    assert check["model_bytes"] > 0 and check["ratio_with_model"] == array.nbytes / (
        stored + check["model_bytes"]
    )
    assert Image.open(tmp_path / "p.png").width > 1000


@pytest.mark.parametrize("setting", [{"rms_error": 4.0}, {"psnr": 50}, {"bottleneck": 5}])
def test_the_autoencoder_with_gaps_and_edge_chunks(tmp_path, setting):
    array = image((2, 100, 90), "f4")
    array[0, :9, :20], array[1, 70, 70] = np.nan, -9999
    source = hdf5_file(tmp_path / "a.h5", x=array)
    convert(source, tmp_path / "t.h5", chunks=(1, 64, 64), **setting)
    result = verify(source, tmp_path / "t.h5")
    (check,) = result.files[0].arrays
    assert result.ok and check.status == "within bound"
    assert check.mse <= setting.get("rms_error", np.inf) ** 2 and check.psnr >= setting.get("psnr", 0)
    assert read(tmp_path / "t.h5", "x")[1, 70, 70] == -9999


@pytest.mark.parametrize("change", [3.0, np.nan])
def test_verify_notices_a_broken_bound(tmp_path, change):
    source = hdf5_file(tmp_path / "a.h5", x=image(dtype="f4"))
    convert(source, tmp_path / "t.h5", rel_error=0.001)
    assert verify(source, tmp_path / "t.h5").ok
    with h5py.File(source, "a") as file:
        file["x"][5, 5] += change
    assert verify(source, tmp_path / "t.h5").has_problems


def test_a_users_model_travels_with_the_array(tmp_path):
    shipped = nextpix.load_model("intensity-fast")
    name = next(name for name, tensor in shipped.tensors.items() if "bias" in name)
    mine = models.Model(shipped.role, shipped.params, {**shipped.tensors, name: shipped.tensors[name] + 1})
    (tmp_path / "mine.onnx").write_bytes(models.to_onnx(mine))
    source = hdf5_file(tmp_path / "a.h5", x=image((4, 64, 64)))
    convert(source, tmp_path / "t.zarr", model=tmp_path / "mine.onnx", chunks=(1, 64, 64))
    layout = h5py.VirtualLayout((4, 64, 64), "u2")
    layout[...] = h5py.VirtualSource("t.h5", "x", (4, 64, 64))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("all", layout)
    convert(source, tmp_path / "t.h5", model=tmp_path / "mine.onnx", chunks=(1, 64, 64))
    convert(tmp_path / "master.h5", tmp_path / "new_master.h5", model=tmp_path / "mine.onnx")
    (tmp_path / "mine.onnx").unlink()
    nextpix.hdf5.filter._users_models.clear()
    with h5py.File(tmp_path / "new_master.h5") as file:
        assert np.array_equal(file["all"], image((4, 64, 64)))
    for target in ("t.h5", "t.zarr"):
        assert f"intensity {mine.sha256[:16]}" in info(tmp_path / target)[0].arrays[0].models
        assert verify(source, tmp_path / target, jobs=2).ok
    restore(tmp_path / "t.h5", tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as file:
        assert not file["x"].attrs
