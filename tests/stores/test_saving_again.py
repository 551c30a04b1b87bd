"""Data that xarray derives from a lossy store is saved exactly, and the store itself keeps its bound."""

import copy
import pickle

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from stores.kit import largest_error, picture

import nextpix.zarr
from nextpix.xarray import encoding

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
BOUND = 0.5
RAIN = xr.Dataset({"pr": (("time", "y", "x"), picture((4, 12, 16), "f4"))})


@pytest.fixture(params=["2", "3", "3-shards", "2-writer", "3-writer"])
def store(request, tmp_path):
    """The path of a lossy store, and its format as an argument."""
    path, own = tmp_path / "lossy", {"zarr_format": int(request.param[0])}
    if request.param.endswith("writer"):
        names = RAIN["pr"].dims
        dims = (
            {"dimension_names": names}
            if own["zarr_format"] == 3
            else {"attributes": {"_ARRAY_DIMENSIONS": names}}
        )
        layout = {"shape": RAIN["pr"].shape, "dtype": "f4", "chunks": (1, 12, 16), "fill_value": np.nan}
        nextpix.zarr.create_array(path, name="pr", **layout, **own, **dims, abs_error=BOUND)[...] = RAIN[
            "pr"
        ].values
        zarr.consolidate_metadata(path)
    else:
        shards = {"time": 2} if request.param.endswith("shards") else None
        RAIN.to_zarr(
            path, **own, encoding=encoding(RAIN, **own, abs_error=BOUND, chunks={"time": 1}, shards=shards)
        )
    return path, own


def per_second(dataset):
    dataset = dataset.compute()
    dataset["pr"] /= 86400
    return dataset


def assert_rounded(path, wanted):
    got = xr.open_zarr(path)["pr"]
    assert all(BOUND / 2 < largest_error(*frames) <= BOUND for frames in zip(got, wanted["pr"], strict=True))


def test_derived_data_is_saved_exactly(store, tmp_path):
    path, own = store
    lazy = xr.open_zarr(path, chunks={"time": 2})
    for n, derived in enumerate(
        [
            per_second(lazy),
            per_second(xr.open_zarr(path, chunks=None, consolidated=False)),
            per_second(pickle.loads(pickle.dumps(lazy))),
            per_second(copy.deepcopy(lazy)),
            lazy.copy(data={"pr": lazy["pr"].data / 86400}),
        ]
    ):
        derived.to_zarr(tmp_path / str(n), **own)
        derived.to_zarr(tmp_path / str(n), append_dim="time")
        assert xr.open_zarr(tmp_path / str(n)).equals(xr.concat([derived, derived], "time"))


def test_a_new_variable_and_a_replaced_store_are_exact(store):
    path, own = store
    derived = per_second(xr.open_zarr(path))
    derived.rename(pr="flux").to_zarr(path, mode="a")
    assert xr.open_zarr(path)["flux"].equals(derived["pr"])
    (RAIN + 1).to_zarr(path, mode="a")
    assert_rounded(path, RAIN + 1)
    derived.to_zarr(path, mode="w", **own)
    assert xr.open_zarr(path).equals(derived)


def test_appends_and_regions_keep_the_bound(store, tmp_path):
    path, own = store
    opened = xr.load_dataset(path, engine="zarr")
    later = opened.copy(data={"pr": RAIN["pr"].values / 3})
    later.to_zarr(tmp_path / "elsewhere", **own)
    later.to_zarr(path, append_dim="time")
    later.chunk(time=2).assign_attrs(step=2).to_zarr(path, append_dim="time", write_empty_chunks=True)
    later.to_zarr(path, region={"time": slice(0, 4)})
    assert_rounded(path, xr.concat([later] * 3, "time"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_encoding_serves_several_stores_and_does_not_stick_to_the_dataset(zarr_format, tmp_path):
    dataset, own = RAIN.copy(deep=True), {"zarr_format": zarr_format}
    lossy = encoding(dataset, **own, abs_error=BOUND)
    for name in "ab":
        dataset.to_zarr(tmp_path / name, **own, encoding=lossy)
        assert_rounded(tmp_path / name, RAIN)
        dataset.to_zarr(tmp_path / f"plain {name}", **own)
        assert xr.open_zarr(tmp_path / f"plain {name}").equals(RAIN)


@pytest.mark.slow
def test_other_processes_follow_the_same_rules(tmp_path):
    from distributed import Client

    lazy, writes, derived = RAIN.chunk(time=2), [], {}
    for n, own in enumerate([{"zarr_format": 2}, {"zarr_format": 3}, {"zarr_format": 3}]):
        lossy = encoding(lazy, **own, abs_error=BOUND, shards={"time": 2} if n == 2 else None)
        lazy.to_zarr(tmp_path / f"{n}", **own, encoding=lossy)
        opened = xr.open_zarr(tmp_path / f"{n}", chunks={"time": 2})
        derived[n] = opened.copy(data={"pr": opened["pr"].data / 86400})
        writes.append(derived[n].to_zarr(tmp_path / f"derived {n}", **own, compute=False))
        writes.append(lazy.to_zarr(tmp_path / f"new {n}", **own, encoding=lossy, compute=False))
        writes.append(lazy.to_zarr(tmp_path / f"{n}", append_dim="time", compute=False))
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"):
        dask.compute(*writes)
    for n in derived:
        assert xr.open_zarr(tmp_path / f"derived {n}").equals(derived[n])
        assert_rounded(tmp_path / f"new {n}", RAIN)
        assert_rounded(tmp_path / f"{n}", xr.concat([RAIN, RAIN], "time"))
