"""HDF5 files as zarr."""

import os
import shutil
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import psutil
import pytest
import xarray
import zarr
from serve.serving import IMAGE, UNREADABLE, ask, document, fetched, flip_a_bit, opened, serving
from stores.kit import users_model

import nextpix.hdf5
from nextpix import convert
from nextpix.serve.files import MOST_OPEN_FILES
from nextpix.serve.site import Site

CHUNKS = (1, 32, 32)


def write(path, values=IMAGE, **options):
    with h5py.File(path, "w") as file:
        nextpix.hdf5.create_dataset(file, "x", data=values, chunks=CHUNKS, **options or {"level": "fast"})


def virtual(file, name, source, dataset="x"):
    layout = h5py.VirtualLayout(IMAGE.shape, IMAGE.dtype)
    layout[...] = h5py.VirtualSource(str(source), dataset, IMAGE.shape)
    file.create_virtual_dataset(name, layout)


def series(file, name, pattern):
    """A virtual dataset that takes a block from each numbered file that there is."""
    space = h5py.h5s.create_simple((0, 50, 70), (h5py.h5s.UNLIMITED, 50, 70))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (3, 1, 1), IMAGE.shape)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, pattern.encode(), b"x", h5py.h5s.create_simple(IMAGE.shape))
    h5py.h5d.create(file.id, name.encode(), h5py.h5t.STD_U16LE, space, creation)


def datasets_of_every_kind(path):
    hdf5plugin.register("blosc")  # if netCDF4 was imported first, h5py has its filter, which cannot create
    with h5py.File(path, "w", userblock_size=512) as file:
        fast = nextpix.hdf5.Nextpix(level="fast")
        file.create_dataset("ours", data=IMAGE, chunks=CHUNKS, **fast)
        file.create_dataset("swapped", data=IMAGE.astype(">u2"), chunks=CHUNKS, fletcher32=True, **fast)
        file.create_dataset("sparse", IMAGE.shape, "u2", chunks=CHUNKS, fillvalue=9, **fast)[1] = IMAGE[1]
        file.create_dataset("gzip", data=IMAGE / 3, compression="gzip", shuffle=True)
        file.create_dataset("blosc", data=IMAGE, **hdf5plugin.Blosc())
        file["group/contiguous"] = np.arange(1100 * 1001, dtype=">i4").reshape(1100, 1001)
        file.create_dataset("never written", (4, 5), "f4", fillvalue=np.nan)
        file.create_dataset("time", data=np.arange(500.0), chunks=(1,), maxshape=(None,))
        file.create_dataset("raw", data=IMAGE, external=[("x.raw", 0, IMAGE.nbytes)])
        file["scalar"], file["bool"], file["nothing"] = 1.5, IMAGE > 80, np.zeros((0, 3))
        file["text"] = np.array(["a", "é"], h5py.string_dtype())
        file["table"] = np.array([(1, 2.5)], [("n", "i2"), ("v", "f8")])
        file["ours"].attrs["limits"] = [np.nan, 2]


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_datasets_of_every_kind(folder, zarr_format):
    datasets_of_every_kind("a.h5")
    with serving(folder, "--zarr-format", str(zarr_format), cwd="..") as address, h5py.File("a.h5") as file:
        for name in [*file.keys() - {"group", "text", "table"}, "group/contiguous"]:
            back = fetched(f"{address}a.h5/{name.replace(' ', '%20')}", zarr_format)
            assert back.dtype == file[name].dtype.newbyteorder("="), name
            assert np.array_equal(back, file[name][()], equal_nan=True), name
        group = zarr.open_group(address + "a.h5", mode="r")
        assert group.metadata.zarr_format == zarr_format and set(group) == set(file)
        assert group["text"][...].tolist() == ["a", "é"] and group["table"][...].tolist() == [(1, 2.5)]
        assert group["ours"].attrs["limits"] == ["NaN", 2]
        assert group["ours"].chunks == CHUNKS and group["time"].chunks == (500,)
        assert group["group/contiguous"].nchunks > 1
        key = group["sparse"].metadata.encode_chunk_key((0, 0, 0))
        assert ask(f"{address}a.h5/sparse/{key}").status == 404


def test_xarray_reads_a_converted_netcdf_file(url):
    values = np.where(IMAGE > 60, IMAGE / 4, np.nan)
    dataset = xarray.Dataset(
        {"rain": (("time", "y", "x"), values, {"units": "mm"}), "packed": (("time", "y", "x"), values)},
        {"time": np.arange(3).astype("M8[D]").astype("M8[ns]"), "x": np.arange(70.0)},
    )
    packed = {"dtype": "i2", "scale_factor": np.float32(0.25), "_FillValue": -1}
    dataset.to_netcdf("plain.nc", engine="h5netcdf", unlimited_dims=["time"], encoding={"packed": packed})
    convert.convert("plain.nc", "a.nc", level="fast")
    document(url + "a.nc/zarr.json")
    with xarray.open_dataset("plain.nc", engine="h5netcdf") as direct:
        xarray.testing.assert_identical(xarray.open_zarr(url + "a.nc").load(), direct.load())


def test_links_and_virtual_datasets_inside_the_path_are_followed(url):
    Path("raw").mkdir()
    write("raw/part0.h5", model=users_model())
    write("raw/part1.h5", IMAGE + 1)
    with h5py.File("master.h5", "w") as file:
        file["entry/own"] = IMAGE
        file["hard"] = file["entry/own"]
        file["entry/soft"] = h5py.SoftLink("own")
        file["entry/up"] = h5py.SoftLink("/")
        file["alias"] = h5py.SoftLink("/entry")
        file["external"] = h5py.ExternalLink("raw/part0.h5", "/x")
        file["other"] = h5py.ExternalLink("raw/part0.h5", "/")
        file["through"] = h5py.SoftLink("/other/x")
        file["dangling"], file["circle"] = h5py.ExternalLink("gone.h5", "x"), h5py.SoftLink("circle")
        virtual(file, "virtual", "raw/part0.h5")
        virtual(file, "nested", ".", "virtual")
        series(file, "series", "raw/part%b.h5")
    names = {"entry/own", "hard", "entry/soft", "alias/own", "alias/soft", "external", "other/x", "through"}
    for name in ["virtual", "nested", *names, "entry/up/hard"]:
        assert np.array_equal(fetched(f"{url}master.h5/{name}"), IMAGE), name
    assert np.array_equal(fetched(url + "master.h5/series"), np.concatenate([IMAGE, IMAGE + 1]))
    listed = dict(zarr.open_consolidated(url + "master.h5", mode="r").members(max_depth=None))
    assert listed.keys() == names | {"entry", "alias", "other", "virtual", "nested", "series"}
    assert listed["virtual"].chunks == CHUNKS
    assert listed["external"].attrs.asdict() == {}  # without its model


@pytest.mark.parametrize("name", ["a.h5/x", "virtual.h5/x"])
def test_a_damaged_chunk_is_an_error(url, name):
    write("a.h5")
    with h5py.File("a.h5") as file, h5py.File("virtual.h5", "w") as other:
        chunk = file["x"].id.get_chunk_info(0)
        virtual(other, "x", "a.h5")
    served = opened(url + name)
    flip_a_bit("a.h5", chunk.byte_offset + chunk.size // 2)
    with pytest.raises(ValueError, match=str(UNREADABLE)):
        served.read().result(60)
    assert np.array_equal(served[1:].read().result(), IMAGE[1:])


def test_a_virtual_dataset_whose_source_has_gone_is_not_fill(url):
    write("a.h5")
    with h5py.File("virtual.h5", "w") as file:
        virtual(file, "x", "a.h5")
        file["own"] = IMAGE
    assert ask(url + "virtual.h5/x/c/0/0/0").status == 200
    os.remove("a.h5")
    response = ask(url + "virtual.h5/x/c/0/0/0")
    assert response.status == UNREADABLE and b"a.h5 is missing" in response.body
    assert np.array_equal(fetched(url + "virtual.h5/own"), IMAGE)
    assert set(zarr.open_consolidated(url + "virtual.h5", mode="r")) == {"own", "x"}


@pytest.mark.parametrize("length", [0, 2000])
def test_a_file_that_is_cut_short_under_a_reader_is_not_fill(url, length):
    write("a.h5")
    served = opened(url + "a.h5/x")
    os.truncate("a.h5", length)
    with pytest.raises(ValueError, match=str(UNREADABLE)):
        served.read().result(60)


def test_a_replaced_file_is_read_anew(url):
    for values in (IMAGE, IMAGE + 1):
        write("new.h5", values)
        os.replace("new.h5", "a.h5")
        assert np.array_equal(fetched(url + "a.h5/x"), values)


def test_nothing_in_a_file_leads_outside(server, url):
    outside = server[0].parent  # which is also the server's working directory, where HDF5 looks too
    write(outside / "private0.h5")
    (outside / "private.raw").write_bytes(IMAGE.tobytes())
    Path("symbolic.h5").symlink_to(outside / "private0.h5")
    shutil.copy(outside / "private0.h5", outside / "twin.h5")
    write("twin.h5")
    places = [outside / "private0.h5", "../../private0.h5", "private0.h5", "/gone/private0.h5", "symbolic.h5"]
    with h5py.File("a.h5", "w") as file:
        for number, place in enumerate([*places, outside / "twin.h5"]):
            file[f"link{number}"] = h5py.ExternalLink(str(place), "x")
            virtual(file, f"virtual{number}", place)
        file["group"] = h5py.ExternalLink("../../private0.h5", "/")
        file["soft"] = h5py.SoftLink("/group/x")
        file.create_dataset("raw", IMAGE.shape, "u2", external=[("../../private.raw", 0, IMAGE.nbytes)])
        for name in ("link0", "virtual0", "soft", "group/x", "raw"):
            virtual(file, "over-" + name.replace("/", "-"), ".", name)
        series(file, "series", "../../private%b.h5")
        names = [*file, "group/x"]
        file["own"] = IMAGE
    for name in names:
        for key in ("zarr.json", "c/0/0/0"):
            assert ask(f"{url}a.h5/{name}/{key}").status == 403, name
    assert list(zarr.open_group(url + "a.h5", mode="r")) == ["own"]


def test_a_file_that_is_served_alone_gives_no_way_to_its_neighbours(folder):
    Path("prefix").mkdir()
    write("neighbour.h5")
    write("prefix/a.h5", IMAGE + 1)
    with h5py.File("a.h5", "w") as file:
        file["x"] = IMAGE
        virtual(file, "own", "./a.h5")
        virtual(file, "virtual", "neighbour.h5")
    with serving("a.h5", env=os.environ | {"HDF5_VDS_PREFIX": str(folder / "prefix")}) as address:
        assert np.array_equal(fetched(address + "own"), IMAGE)
        assert ask(address + "virtual/zarr.json").status == 403
        assert ask(address + "../neighbour.h5").status == 404


def test_few_files_stay_open(folder):
    site = Site(str(folder), 3)
    for number in range(3 * MOST_OPEN_FILES):
        with h5py.File(f"{number}.h5", "w") as file:
            virtual(file, "x", "gone.h5")
        assert site.find((f"{number}.h5", "x", "zarr.json"), False)
    held = [file for file in psutil.Process().open_files() if Path(file.path).parent == folder]
    assert len(held) == MOST_OPEN_FILES
