"""Stores from the day the format was frozen decode to the same bits, with zarr-python 2 as well."""

import contextlib
import functools
import json
import shutil

import h5py
import pytest
import zarr
from frozen.store_digest import STORES, digest

import nextpix.hdf5

ARRAYS_IN_EACH = 13


def assert_unchanged(file, group):
    wanted = json.loads((STORES / "digests.json").read_text())[file]
    assert len(wanted) == ARRAYS_IN_EACH
    assert {name: digest(group[name][...]) for name in wanted} == wanted


@pytest.mark.parametrize("file", ["zarr2.zip", "zarr2-f-order.zip", "zarr3.zip", "zarr3-shards.zip"])
def test_zarr(file, tmp_path):
    if file.startswith("zarr3") and zarr.__version__.startswith("2."):
        pytest.skip("zarr-python 2 reads only format 2")
    shutil.unpack_archive(STORES / file, tmp_path)
    assert_unchanged(file, zarr.open_group(str(tmp_path), mode="r"))


def test_hdf5():
    with h5py.File(STORES / "datasets.h5") as file:
        assert_unchanged("datasets.h5", file)


@pytest.mark.parametrize("file", ["zarr2.zip", "zarr3.zip", "zarr3-shards.zip", "datasets.h5"])
def test_a_fast_array_takes_chunks_of_format_2_beside_its_own(file, tmp_path):
    if file.startswith("zarr3") and zarr.__version__.startswith("2."):
        pytest.skip("zarr-python 2 reads only format 2")
    if file.endswith(".h5"):
        open_group = functools.partial(h5py.File, shutil.copy(STORES / file, tmp_path), "r+")
    else:
        shutil.unpack_archive(STORES / file, tmp_path)
        open_group = lambda: contextlib.nullcontext(zarr.open_group(str(tmp_path), mode="r+"))  # noqa: E731
    with open_group() as group:
        wanted = group["fast"][...]
        group["fast"][1, 5:] = wanted[1, 5:] = wanted[0, 5:] + 1
    with open_group() as group:
        assert (group["fast"][...] == wanted).all()
        if file.endswith(".h5"):
            blobs = [group["fast"].id.read_direct_chunk((plane, 0, 0))[1] for plane in (0, 1)]
            assert [nextpix.info(blob)["format"] for blob in blobs] == [1, 2]
