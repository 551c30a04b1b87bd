import json
import shutil
import tracemalloc

import dask.array
import h5py
import numpy as np
import pytest
import zarr
from stores.kit import (
    HDF5,
    MAIN_ROUTES,
    WRITER_ROUTES,
    assert_exact,
    largest_error,
    name_of,
    picture,
    read,
)

import nextpix
import nextpix.hdf5.storage
import nextpix.zarr.storage
from nextpix.runtime.threads import limit_threads
from nextpix.stores.chunk_shape import choose_chunks

main_routes = pytest.mark.parametrize("route", MAIN_ROUTES, ids=name_of)


class Lazy:
    """Data that exists only piece by piece."""

    def __init__(self, shape, chunks=None, fails_from=None, dtype="u2"):
        self.shape, self.chunks, self.dtype = shape, chunks, np.dtype(dtype)
        self.fails_from, self.reads = fails_from, 0

    def __getitem__(self, region):
        self.reads += 1
        if region[0].start == self.fails_from:
            raise KeyboardInterrupt
        return np.full([span.stop - span.start for span in region], region[0].start + 1, "u2")


def codec_settings(route, stored):
    return (nextpix.hdf5 if route is HDF5 else nextpix.zarr).storage.settings_of(stored)


@pytest.mark.parametrize(
    ("shape", "access", "chunks"),
    [
        ((100, 512, 512), "frames", (4, 512, 512)),
        ((8, 2070, 2167), "frames", (1, 2070, 2167)),
        ((5, 4096, 4096), "frames", (1, 2048, 2048)),
        ((3, 1024, 1024), "frames", (3, 1024, 1024)),
        ((9, 600, 800, 3), "frames", (1, 600, 800, 3)),
        ((60000, 28, 28), "frames", (1334, 28, 28)),
        ((2, 3, 512, 512, 512), "volume", (1, 1, 128, 128, 128)),
        ((365, 180, 360), "timeseries", (365, 45, 60)),
        ((10**8,), "volume", (1041667,)),
        ((), "frames", ()),
    ],
)
def test_chunks_suit_the_access(shape, access, chunks):
    assert choose_chunks(shape, access) == chunks


def test_chunks_are_neither_huge_nor_tiny():
    random = np.random.default_rng(0)
    for _ in range(500):
        shape = tuple((10 ** random.uniform(0, 4, random.integers(1, 6))).astype(int).tolist())
        for access in ("frames", "volume", "timeseries"):
            chunks = choose_chunks(shape, access)
            assert all(1 <= length <= whole for length, whole in zip(chunks, shape, strict=True))
            assert min(np.prod(shape, dtype=float), 1 << 16) <= np.prod(chunks) <= 6 << 20, (shape, access)


@pytest.mark.parametrize("route", WRITER_ROUTES, ids=name_of)
@pytest.mark.parametrize("loss", [{"abs_error": 5.0}, {"rel_error": 0.05}, {"rms_error": 4.0}], ids=str)
def test_loss_happens_once_and_is_recorded(route, loss, tmp_path):
    image = picture((50, 70), "f4")
    image[7, 7] = 77.25
    route.write(tmp_path / "a", data=image, chunks=(48, 64), fill=77.25, maxshape=(None, None), **loss)
    first = read(route, tmp_path / "a")
    error = np.abs(first.astype("f8") - image)
    measured = {"abs_error": error.max(), "rel_error": (error / image).max()}
    measured["rms_error"] = np.sqrt((error[48:, 64:] ** 2).mean())  # a chunk that is mostly padding
    ((name, bound),) = loss.items()
    assert error.max() > 1 and measured[name] <= bound and first[7, 7] == 77.25
    with route.open(tmp_path / "a") as stored:
        assert json.loads(stored.attrs["nextpix_loss"]) == [loss]
        assert not codec_settings(route, stored).loss
        stored[3] = first[3] = image[3]
        stored.resize((60, 80))
    grown = read(route, tmp_path / "a")
    assert_exact(grown[:50, :70], first)
    assert (grown[50:] == 77.25).all() and (grown[:, 70:] == 77.25).all()


def test_earlier_loss_stays_on_record():
    first = nextpix.zarr.create_array({}, picture((8, 8)), abs_error=1)
    second = nextpix.zarr.create_array({}, first, abs_error=2)
    assert json.loads(second.attrs["nextpix_loss"]) == [{"abs_error": 1}, {"abs_error": 2}]
    copied = nextpix.zarr.create_array({}, first[...], attributes=dict(first.attrs), abs_error=2)
    assert copied.attrs["nextpix_loss"] == second.attrs["nextpix_loss"]
    assert not nextpix.zarr.create_array({}, picture((8, 8))).attrs


@main_routes
def test_acquisition_has_a_frame_per_chunk_and_keeps_its_bound(route, tmp_path):
    frames = picture((3, 40, 40))
    frames[:, 0, 0] = 101
    route.write(tmp_path / "a", shape=(0, 40, 40), dtype="u2", maxshape=(None, 40, 40), fill=101, abs_error=3)
    for count, frame in enumerate(frames, 1):
        with route.open(tmp_path / "a") as stored:
            assert stored.chunks == (1, 40, 40)
            stored.resize((count, 40, 40))
            stored[-1] = frame
    got = read(route, tmp_path / "a")
    assert largest_error(got, frames) == 3 and np.array_equal(got == 101, frames == 101)


@main_routes
def test_data_is_read_a_piece_at_a_time(route, tmp_path):
    route.write(tmp_path / "warm", data=Lazy((1, 8, 8)))
    tracemalloc.start()
    with limit_threads(2):
        route.write(tmp_path / "a", data=Lazy((100, 512, 512)), chunks=(1, 512, 512))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 512 * 512 * 2 / 3
    with route.open(tmp_path / "a") as stored:
        assert stored[::33, 9, 9].tolist() == [1, 34, 67, 100]


def test_each_of_the_sources_chunks_is_read_once():
    source = Lazy((8, 64, 64), chunks=(4, 64, 64))
    nextpix.zarr.create_array({}, source, chunks=(1, 32, 32))
    assert source.reads == 2


@pytest.mark.parametrize("route", WRITER_ROUTES, ids=name_of)
def test_bytes_do_not_depend_on_threads(route, tmp_path):
    def stored_bytes(path):
        files = [path] if path.is_file() else sorted(path.rglob("*"))
        return [file.read_bytes() for file in files if file.is_file()]

    for threads in (1, 3):
        with limit_threads(threads):
            route.write(tmp_path / str(threads), data=picture((5, 50, 50)), chunks=(1, 32, 32))
    assert stored_bytes(tmp_path / "1") == stored_bytes(tmp_path / "3")


@main_routes
def test_an_interrupted_write_leaves_no_array(route, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        route.write(tmp_path / "a", data=Lazy((20, 8, 8), fails_from=15), chunks=(1, 8, 8))
    with pytest.raises((KeyError, FileNotFoundError, ValueError)):
        read(route, tmp_path / "a")
    route.write(tmp_path / "a", shape=(20, 8, 8), dtype="u2", chunks=(1, 8, 8))
    assert not read(route, tmp_path / "a").any()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_killed_writer_leaves_no_array_and_its_chunks_enter_no_other(zarr_format, tmp_path):
    class Killed(Lazy):
        def __getitem__(self, region):
            if region[0].start == 30:
                shutil.copytree(tmp_path / "a", tmp_path / "left")
            return super().__getitem__(region)

    options = {"chunks": (1, 8, 8), "zarr_format": zarr_format}
    with limit_threads(1):
        nextpix.zarr.create_array(tmp_path / "a", Killed((31, 8, 8)), **options)
    with pytest.raises(FileNotFoundError):
        zarr.open_array(tmp_path / "left", mode="r")
    options |= {"shape": (31, 8, 8), "dtype": "u2"}
    with pytest.raises(nextpix.SettingsError, match="unfinished"):
        nextpix.zarr.create_array(tmp_path / "left", **options)
    assert not nextpix.zarr.create_array(tmp_path / "left", **options, overwrite=True)[...].any()


def test_a_failed_write_leaves_no_array_in_a_store_that_cannot_delete(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        nextpix.zarr.create_array(store, Lazy((3, 8, 8)), name="whole")
        with pytest.raises(KeyboardInterrupt):
            nextpix.zarr.create_array(store, Lazy((40, 8, 8), fails_from=39), name="x", chunks=(1, 8, 8))
        assert "whole" in zarr.open_group(store) and "x" not in zarr.open_group(store)


def test_a_dataset_has_its_name_only_once_it_is_complete(tmp_path):
    class Watched(Lazy):
        def __getitem__(self, region):
            assert "in/x" not in file
            return super().__getitem__(region)

    with h5py.File(tmp_path / "a.h5", "w") as file:
        assert nextpix.hdf5.create_dataset(file, "in/x", Watched((2, 8, 8))).name == "/in/x"
        with pytest.raises(ValueError, match="already exists"):
            nextpix.hdf5.create_dataset(file, "in/x", Watched((2, 8, 8)))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_nothing_is_written_over_an_array_or_a_group(zarr_format):
    group = zarr.create_group(store := {}, zarr_format=zarr_format)
    group.create_array("x", data=picture((8, 8)))
    before = dict(store)
    for name, error in [("x", zarr.errors.ContainsArrayError), (None, zarr.errors.ContainsGroupError)]:
        with pytest.raises(error):
            nextpix.zarr.create_array(store, np.ones((8, 8), "u2"), name=name)
    assert store == before


@main_routes
@pytest.mark.parametrize(("value", "dtype", "fill"), [(0, "f4", np.nan), (255, "i2", -1)])
def test_data_of_another_dtype_is_not_taken_for_fill(route, value, dtype, fill, tmp_path):
    route.write(tmp_path / "a", data=np.full((4, 4), value, "u1"), dtype=dtype, fill=fill)
    assert_exact(read(route, tmp_path / "a"), np.full((4, 4), value, dtype))


def test_chunks_of_fill_are_left_out_only_if_every_bit_agrees(tmp_path):
    array = np.zeros((3, 4, 4), "f4")
    array[1] = -0.0
    stored = nextpix.zarr.create_array(tmp_path / "a", array, chunks=(1, 4, 4))
    assert stored.nchunks_initialized == 1
    assert_exact(stored[:], array)
    with zarr.config.set({"array.write_empty_chunks": True}):
        assert nextpix.zarr.create_array({}, array, chunks=(1, 4, 4)).nchunks_initialized == 3


@main_routes
@pytest.mark.parametrize(
    "array", [np.array(7, "u2"), np.zeros((0, 4), "f4"), np.ones((3, 0, 5), "u1")], ids=repr
)
def test_scalars_and_empty_arrays(route, array, tmp_path):
    route.write(tmp_path / "a", data=array)
    assert_exact(np.asarray(read(route, tmp_path / "a")), array)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"abs_eror": 1}, "unknown setting"),
        ({"access": "rows"}, "access"),
        ({"chunks": (4,)}, "chunks must be 2"),
        ({"chunks": (4, 0)}, "chunks must be 2"),
        ({"shape": (9, 9)}, "the data has shape"),
        ({"maxshape": (4, None)}, "smaller than the shape"),
        ({"data": np.zeros((4, 4), "M8[s]")}, "datetime64"),
        ({"data": [[1], [1, 2]]}, "one shape"),
        ({"data": np.array([[300, 5]]), "dtype": "u1"}, "from 5 to 300"),
        ({"data": np.array(300), "dtype": "u1"}, "uint8 cannot hold"),
        ({"data": np.array([[np.nan, 5]]), "dtype": "i4"}, "int32 cannot hold"),
        ({"data": np.array([[1e300, np.inf]]), "dtype": "f4"}, "float32 cannot hold"),
        ({"data": dask.array.ma.masked_greater(dask.array.eye(4), 0)}, "mask would be lost"),
        ({"data": None}, "give data"),
        ({"data": None, "shape": (4, 4), "dtype": "u1", "rms_error": 1}, "data=array"),
        ({"data": np.broadcast_to(np.uint8(1), 2**31), "chunks": 2**31}, "smaller chunks"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_replaced(arguments, cause, tmp_path):
    image = picture((8, 8))
    nextpix.zarr.create_array(tmp_path / "a", image)
    with pytest.raises(nextpix.SettingsError, match=cause):
        nextpix.zarr.create_array(tmp_path / "a", **{"data": image, **arguments}, overwrite=True)
    assert_exact(zarr.open_array(tmp_path / "a")[:], image)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        with pytest.raises(nextpix.SettingsError, match=cause):
            nextpix.hdf5.create_dataset(file, "x", **{"data": image, **arguments})
        assert not list(file)


def test_data_that_reads_as_another_dtype_is_not_cast():
    with pytest.raises(nextpix.SettingsError, match="reads as uint16"):
        nextpix.zarr.create_array({}, Lazy((4, 4), dtype="u1"))
