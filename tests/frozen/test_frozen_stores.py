"""The releases' stores decode to the same bits and keep their settings, with zarr-python 2 as well."""

import contextlib
import functools
import json
import shutil

import h5py
import pytest
import zarr
from frozen.make_stores import CASES, FILL
from frozen.promises import LOSSES, pinned
from frozen.release import FIRST, RELEASES
from frozen.store_digest import digest

import nextpix.hdf5
from nextpix.stores.loss import loss_steps

FILES = ["zarr2.zip", "zarr2-f-order.zip", "zarr3.zip", "zarr3-shards.zip", "datasets.h5"]
each_release = pytest.mark.parametrize("release", RELEASES, ids=str)


@pytest.fixture(params=FILES)
def file(request):
    if request.param.startswith("zarr3") and zarr.__version__.startswith("2."):
        pytest.skip("zarr-python 2 reads only format 2")
    return request.param


@pytest.fixture
def open_group(release, file, tmp_path):
    """Opens a copy."""
    if file.endswith(".h5"):
        return functools.partial(h5py.File, shutil.copy(release.stores / file, tmp_path), "r+")
    shutil.unpack_archive(release.stores / file, tmp_path)
    return lambda: contextlib.nullcontext(zarr.open_group(str(tmp_path), mode="r+"))


@pytest.fixture
def digests(release, file):
    return json.loads((release.stores / "digests.json").read_bytes())[file]


@each_release
def test_the_values_and_the_records_of_loss(release, open_group, digests):
    with open_group() as group:
        assert {name: digest(group[name][...]) for name in group} == digests
        for name, _, settings in CASES[release]():
            loss = {key: settings[key] for key in settings.keys() & {*LOSSES, "noise"}}
            assert loss_steps(group[name].attrs) == [loss] * name.endswith("written-once")


@each_release
def test_a_bound_that_stays_with_the_codec_is_still_the_same(release, open_group, digests):
    cases = [case for case in CASES[release]() if case[0].endswith("with-codec")]
    with open_group() as group:
        for name, _, _ in cases:  # other settings would have other points
            group[name][...] = group[name][...]
    with open_group() as group:
        for name, array, _ in cases:
            assert digest(group[name][...]) == digests[name]
            group[name][...] = array[::-1]
    with open_group() as group:
        for name, array, settings in cases:
            stored, kept = group[name][...][::-1], (FILL, *settings.get("keep", ()))
            assert digest(pinned(array, settings | {"keep": kept}, stored.copy)) != digest(array)


@pytest.mark.parametrize("release", [FIRST], ids=str)
def test_a_fast_array_takes_chunks_of_format_2_beside_its_own(file, open_group):
    with open_group() as group:
        wanted = group["fast"][...]
        group["fast"][1, 5:] = wanted[1, 5:] = wanted[0, 5:] + 1
    with open_group() as group:
        assert (group["fast"][...] == wanted).all()
        if file.endswith(".h5"):
            blobs = [group["fast"].id.read_direct_chunk((plane, 0, 0))[1] for plane in (0, 1)]
            assert [nextpix.info(blob)["format"] for blob in blobs] == [1, 2]
