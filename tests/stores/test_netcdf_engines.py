"""After `import nextpix.xarray`, xarray's netCDF engines read and save with no arguments and no plugin."""

import pickle

import h5py
import numpy as np
import pytest
import xarray as xr
from stores.kit import picture, run_python, users_model

import nextpix.xarray  # noqa: F401
from nextpix.convert import convert

netCDF4 = pytest.importorskip("netCDF4")
ENGINES = ["netcdf4", "h5netcdf"]
VALUES = picture((2, 96, 128))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("netcdf")
    xr.Dataset({"v": (tuple("tyx"), VALUES, {"units": "K"})}).to_netcdf(path / "plain.nc")
    convert(path / "plain.nc", path / "fast.nc", level="fast")
    convert(path / "plain.nc", path / "lossy.nc", level="fast", abs_error={"v": 4})
    convert(path / "plain.nc", path / "model.nc", model=users_model())
    return path


@pytest.mark.parametrize(
    "order",
    ["nextpix.xarray, h5py, netCDF4", "netCDF4, h5py, nextpix.xarray", "nextpix.hdf5, nextpix.xarray"],
)
def test_the_default_engine_reads_whatever_was_imported_first(folder, order):
    script = f"""
        import {order}, xarray
        plain = xarray.load_dataset("plain.nc")
        for name in ("fast.nc", "model.nc"):
            assert xarray.load_dataset(name).identical(plain)
            assert xarray.load_dataset(name, engine="h5netcdf").identical(plain)
    """
    run_python(folder, script)


@pytest.mark.parametrize("name", ["lossy.nc", "model.nc"])
@pytest.mark.parametrize("writer", ENGINES)
@pytest.mark.parametrize("reader", ENGINES)
def test_what_is_saved_loses_no_more_and_needs_no_filter(folder, tmp_path, reader, writer, name):
    edited = xr.load_dataset(folder / name, engine=reader)
    edited["v"].values += VALUES % 3
    edited.to_netcdf(tmp_path / "saved.nc", engine=writer)
    with h5py.File(tmp_path / "saved.nc") as file:
        assert file["v"].id.get_create_plist().get_nfilters() == 0
        assert np.array_equal(file["v"], edited["v"])
        ours = [name for name in file["v"].attrs if name.startswith("nextpix")]
    assert ours == ["nextpix_loss"] * (name == "lossy.nc")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_worker_of_dasks_needs_no_import(folder, engine):
    pytest.importorskip("dask")
    with xr.open_dataset(folder / "model.nc", engine=engine, chunks={}) as dataset:
        (folder / "task").write_bytes(pickle.dumps(dataset["v"].data.sum()))
    done = run_python(folder, "import pickle; print(pickle.load(open('task', 'rb')).compute())")
    assert int(done.stdout) == VALUES.sum()
    with xr.open_dataset(folder / "plain.nc", engine=engine) as dataset:
        assert b"nextpix.hdf5" not in pickle.dumps(dataset)


def test_netcdf4_writes_through_the_filter_even_if_the_file_is_left_open(folder, tmp_path):
    (tmp_path / "a.nc").write_bytes((folder / "fast.nc").read_bytes())
    script = """
        import ctypes, netCDF4, nextpix.hdf5
        file = netCDF4.Dataset("a.nc", "a")
        file["v"][0] = file["v"][1]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(file))
    """
    run_python(tmp_path, script)
    with h5py.File(tmp_path / "a.nc") as file:
        assert np.array_equal(file["v"], VALUES[[1, 1]])
        assert file["v"].id.get_chunk_info(0).filter_mask == 0


def test_netcdf4_finds_the_model_of_a_virtual_datasets_source(folder):
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[...] = h5py.VirtualSource("model.nc", "v", VALUES.shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    done = run_python(
        folder, "import netCDF4, nextpix.xarray; print(netCDF4.Dataset('virtual.h5')['v'][:].sum())"
    )
    assert int(done.stdout) == VALUES.sum()


def test_damage_is_an_error_with_its_cause(folder, tmp_path):
    content = bytearray((folder / "fast.nc").read_bytes())
    with h5py.File(folder / "fast.nc") as file:
        content[file["v"].id.get_chunk_info(0).byte_offset + 100] ^= 1
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.warns(RuntimeWarning, match="CorruptDataError"), pytest.raises(RuntimeError, match="HDF"):
        xr.load_dataset(tmp_path / "a.nc")
