"""Sources and other objects stay safe, whatever their keys."""

import os

import numpy as np
import pytest
from convert.objects.jobs import FAST, STACK, as_zarr_reads, group
from convert.samples import content_of

from nextpix import NextpixError, SettingsError
from nextpix.convert import convert, restore, verify


def test_a_key_that_is_no_path_fails_and_leads_nowhere(bucket, tmp_path):
    odd = ["in/../evil", "in/a/../../../evil", "in//evil", "in/./evil", "in/both"]
    for key in [*odd, "in/both/fine.txt"]:
        bucket.put(key, b"content")
    assert set(odd) < set(bucket.listed())
    report = convert(bucket / "in", tmp_path / "deep/out")
    assert sorted(one.status for one in report.files) == ["copied"] + ["failed"] * len(odd)
    assert not list(tmp_path.rglob("evil")) and not verify(tmp_path / "deep/out").ok
    url = bucket.upload(group(tmp_path / "a.zarr"), "a.zarr")
    bucket.put("a.zarr/../../evil", b"content")
    with pytest.raises(NextpixError, match="outside"):
        convert(url, tmp_path / "b.zarr")


def test_a_source_is_safe_however_it_is_spelled(bucket, tmp_path):
    url = bucket.upload(group(tmp_path / "a.zarr"), "x.zarr/a.zarr")
    bucket.server.requests.clear()
    for target in (url, url.replace("s3:", "S3A:") + "//", url + "/deep/c.zarr", bucket / "x.zarr"):
        with pytest.raises(SettingsError, match="never changed"):
            convert(url + "/", target, overwrite=True)
    for target in (bucket / "x.zarr/out/", bucket / "x.zarr/"):
        with pytest.raises(SettingsError, match="never changed"):
            convert(bucket / "x.zarr", target, overwrite=True)
    for target in (bucket / "y/../x.zarr/a.zarr", bucket / "/x.zarr"):
        with pytest.raises(SettingsError, match="no part that is empty"):
            convert(url, target, overwrite=True)
    with pytest.raises(SettingsError, match="deletes nothing in an object store"):
        convert(url, tmp_path / "b.zarr", remove_sources=True)
    assert not [one for one in bucket.server.requests if one.writes]


def test_sources_are_removed_only_once_their_objects_have_been_read_back(bucket, tmp_path):
    (source := tmp_path / "in").mkdir()
    np.save(source / "a.npy", STACK)
    (source / "b.txt").write_text("text")
    before = content_of(source)
    bucket.server.fault = lambda one: (
        (403, "AccessDenied") if (one.method, one.key) == ("GET", "out/b.txt") else None
    )
    convert(source, bucket / "out", remove_sources=True, **FAST)
    assert os.listdir(source) == ["b.txt"]
    bucket.server.fault = lambda _: None
    assert convert(source, bucket / "out", remove_sources=True, **FAST).ok and not os.listdir(source)
    np.save(source / "a.npy", STACK + 1)
    assert not convert(source, bucket / "out", overwrite=True, **FAST).ok
    assert restore(bucket / "out", tmp_path / "back").ok and content_of(tmp_path / "back") == before


def test_an_object_is_not_replaced_along_with_a_prefix_of_its_name(bucket, tmp_path):
    np.save(source := tmp_path / "a.npy", STACK)
    for key in ("run", "run/notes.txt"):
        bucket.put(key, b"the user's own")
    with pytest.raises(SettingsError, match="both an object and a prefix"):
        convert(source, bucket / "run", to="zarr", overwrite=True, **FAST)
    assert bucket.listed() == ["run", "run/notes.txt"]


def test_a_source_that_changes_meanwhile_is_an_error(bucket, tmp_path):
    url = bucket.upload(group(tmp_path / "a.zarr"), "a.zarr")

    def change(request):
        if request.key == "t.zarr/deep/b/c/0/0/0":
            bucket.put("a.zarr/a/c/0/0/0", STACK[5].tobytes())

    bucket.server.fault = change
    with pytest.raises(NextpixError, match="changed"):
        convert(url, bucket / "t.zarr", **FAST)
    assert "t.zarr/zarr.json" not in bucket.listed()
    convert(url, bucket / "t.zarr", **FAST)
    assert np.array_equal(as_zarr_reads(bucket, "t.zarr")["a"][0], STACK[5])
