"""A request that fails is tried again or gives a clear error, and never other data."""

import itertools
import os
import socket
import sys

import numpy as np
import pytest
import tifffile
from convert import buckets
from convert.objects.jobs import FAST, STACK, as_zarr_reads, group
from convert.samples import hdf5_file, run

from nextpix import NextpixError
from nextpix.convert import convert, info, restore, verify
from nextpix.convert.objects import reading, writing


def test_throttling_and_dropped_connections_change_nothing(bucket, tmp_path):
    url = bucket.upload(group(tmp_path / "a.zarr"), "in/a.zarr")
    bucket.upload(hdf5_file(tmp_path / "b.h5", x=STACK), "in/b.h5")
    faults = [
        (503, "SlowDown"),
        (500, "InternalError"),
        (429, "Busy"),
        buckets.DROP,
        buckets.CUT,
        buckets.LOSE_ANSWER,
    ]
    turns = itertools.cycle(one for fault in faults for one in (fault, None, None, None))
    bucket.server.fault = lambda _: next(turns)
    assert {one.status for one in convert(bucket / "in", bucket / "out", **FAST).files} == {"converted"}
    assert verify(url, bucket / "out/a.zarr").ok and verify(bucket / "out").ok
    assert np.array_equal(as_zarr_reads(bucket, "out/a.zarr")["a"], STACK)


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (403, "AccessDenied"), (404, "NoSuchKey"), buckets.CUT])
def test_a_chunk_that_cannot_be_read_is_never_fill(bucket, tmp_path, fault):
    convert(group(tmp_path / "a.zarr"), bucket / "in/a.zarr", chunks=(1, 64, 64), **FAST)
    bucket.server.fault = lambda one: fault if one.key.endswith("a/c/3/0/0") else None
    with pytest.raises(NextpixError, match=r"cannot read s3://.*/a/c/3/0/0"):
        restore(bucket / "in/a.zarr", tmp_path / "back.zarr", as_is=True)
    assert not (tmp_path / "back.zarr").exists()


@pytest.mark.parametrize("name", ["a.h5", "a.tif"])
def test_a_failed_read_of_a_file_is_not_damage(bucket, tmp_path, monkeypatch, name):
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 5000)
    hdf5_file(tmp_path / "a.h5", x=STACK)
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression="lzw")
    bucket.upload(tmp_path / name, f"in/{name}")
    bucket.server.fault = lambda one: (403, "AccessDenied") if "=25000-" in one.part else None
    (report,) = convert(bucket / "in", tmp_path / "out", **FAST).files
    assert report.status == "failed" and "access is denied" in report.error
    assert os.listdir(tmp_path / "out") == [".nextpix-contents"]


def test_an_empty_answer_is_not_an_empty_listing(bucket, tmp_path):
    url = bucket.upload(group(tmp_path / "a.zarr"), "a.zarr")
    turns = itertools.cycle([buckets.NO_BODY, None])
    bucket.server.fault = lambda one: next(turns) if one.method == "LIST" else None
    assert [array.stored_bytes for array in info(url)[0].arrays] == [STACK.nbytes] * 2
    bucket.server.fault = lambda _: next(turns)
    writing.put(bucket / "new", b"content")
    assert bucket.get("new") == b"content"


def test_each_failure_is_one_clear_error(bucket, tmp_path, monkeypatch, capsys):
    np.save(source := tmp_path / "a.npy", STACK)

    def fails_with(text, url=bucket / "t"):
        for words in (
            ["convert", source, url + ".zarr"],
            ["convert", url, tmp_path / "out"],
            ["verify", url],
        ):
            status, output = run(capsys, *words)
            assert status == 1 and text in output and output.count("nextpix: ") == 1
            assert buckets.SECRET not in output and buckets.KEY_ID not in output

    fails_with("no such bucket", "s3://no-such-bucket/t")
    fails_with("takes no keys", f"s3://{buckets.KEY_ID}:{buckets.SECRET}@{bucket.name}/t")
    bucket.server.fault = lambda _: (403, "InvalidAccessKeyId")
    fails_with("refuses the credentials")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ours.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        fails_with("the connection to http://127.0.0.1")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        fails_with("there are no credentials")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setitem(sys.modules, "s3fs", None)
        fails_with("pip install 'nextpix[s3]'")
    assert not (tmp_path / "out").exists() and not bucket.listed()
