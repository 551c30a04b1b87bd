"""With no rename to lean on, an unfinished target never looks finished, and it resumes."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr
import zarr.buffer.cpu
from convert import buckets
from convert.objects.jobs import FAST, SLOW, STACK, as_zarr_reads, group, new_machine
from convert.samples import hdf5_file, image

from nextpix import NextpixError, SettingsError
from nextpix.convert import convert, restore, verify
from nextpix.convert.objects import writing

EXPIRED = (400, "ExpiredToken")  # from then on nothing reaches the store, as after a kill


def chunks_sent(server):
    return [one.key for one in server.requests if one.method == "PUT" and "/c/" in one.key]


def fails_from(server, is_counted, number):
    counter, failed = itertools.count(), []

    def fault(request):
        if not failed and is_counted(request) and next(counter) >= number:
            failed.append(request)
        return EXPIRED if failed else None

    server.fault = fault
    return failed


def test_an_unfinished_store_does_not_open_and_resumes_elsewhere(bucket, tmp_path, monkeypatch):
    source, server, options = group(tmp_path / "a.zarr"), bucket.server, FAST | {"chunks": (1, 64, 64)}
    fails_from(server, lambda one: "/c/" in one.key, 9)
    with pytest.raises(NextpixError, match="refuses the credentials"):
        convert(source, bucket / "t.zarr", **options)
    server.fault, there = lambda _: None, [key for key in bucket.listed() if "/c/" in key]
    assert len(there) == 9
    for path in ("", "a", "deep"):
        with pytest.raises(FileNotFoundError):
            as_zarr_reads(bucket, "t.zarr", path)
    for arguments in ([], [source]):
        with pytest.raises(SettingsError, match="unfinished"):
            verify(*arguments, bucket / "t.zarr")
    new_machine(tmp_path, monkeypatch)
    server.requests.clear()
    assert convert(source, bucket / "t.zarr", **options).files[0].bytes_resumed >= STACK.nbytes
    assert len(chunks_sent(server)) == 3 and not set(there) & set(chunks_sent(server))
    assert verify(source, bucket / "t.zarr").ok and not bucket.listed("t.zarr.")


@pytest.mark.parametrize(
    ("zarr_format", "overwrite", "step"),
    [
        (2, True, 11),
        *(pytest.param(*both, 1, marks=SLOW) for both in itertools.product((2, 3), (0, 1))),
    ],
)
def test_whatever_opens_after_a_stop_at_any_write_is_whole(bucket, tmp_path, zarr_format, overwrite, step):
    old, new = (group(tmp_path / f"{seed}.zarr", zarr_format, seed, 3 - seed) for seed in (0, 1))
    zarr.consolidate_metadata(new) if zarr_format == 2 else None
    options, server = FAST | {"chunks": (1, 64, 64), "overwrite": bool(overwrite)}, bucket.server
    for number in itertools.count(0, step):
        key = f"{number}.zarr"
        if overwrite:
            bucket.upload(old, key)
        failed = fails_from(server, lambda one: one.writes, number)
        try:
            convert(new, bucket / key, **options)
        except NextpixError:
            assert failed
        server.fault = lambda _: None
        if not failed:
            break
        seeds = set()
        for path in ("", "a", "deep", "deep/b"):
            try:
                opened = as_zarr_reads(bucket, key, path)
            except FileNotFoundError:
                continue
            for array in [opened[name] for name in {"": ("a", "deep/b"), "deep": "b"}.get(path, ())] or [
                opened
            ]:
                seeds.add(seed := 3 - array.shape[0])
                assert np.array_equal(array, image((3 - seed, 64, 64), seed=seed))
        assert len(seeds) < 2
        is_swapping = any("unfinished" in name for name in bucket.listed(key + "/"))
        assert seeds or is_swapping or not overwrite
        if bucket.listed(key + ".nextpix") or 1 not in seeds:
            convert(new, bucket / key, **options)
        assert verify(new, bucket / key).ok and not [
            one for one in bucket.listed(key) if "nextpix-" in one and "record" not in one
        ]
    assert number > 10


def test_other_settings_start_afresh_and_take_over(bucket, tmp_path):
    source, server = group(tmp_path / "a.zarr"), bucket.server
    fails_from(server, lambda one: "/c/" in one.key, 9)
    with pytest.raises(NextpixError):
        convert(source, bucket / "t.zarr", chunks=(1, 64, 64), abs_error={"*": 50}, **FAST)

    def another_run_starts(request):
        if request.key.endswith("deep/b/c/0/0/0"):
            bucket.put("t.zarr.nextpix-partial/heading", b'{"is_staged": false, "run": "another"}')

    server.fault = another_run_starts
    with pytest.raises(NextpixError, match="another nextpix"):
        convert(source, bucket / "t.zarr", chunks=(3, 64, 64), **FAST)
    server.fault = lambda _: None
    convert(source, bucket / "t.zarr", chunks=(3, 64, 64), **FAST)
    assert verify(source, bucket / "t.zarr").ok and len([key for key in bucket.listed() if "/c/" in key]) == 4


def test_a_large_file_goes_up_in_parts_and_resumes(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "PART_BYTES", 20_000)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    source, server = hdf5_file(tmp_path / "a.h5", x=image((40, 64, 64), noise=50)), bucket.server
    fails_from(server, lambda one: "partNumber" in one.query, 4)
    with pytest.raises(NextpixError):
        convert(source, bucket / "t.h5", **FAST)
    assert not bucket.listed()
    new_machine(tmp_path, monkeypatch)
    server.fault, server.requests = lambda _: None, []
    convert(source, bucket / "t.h5", **FAST)
    (tmp_path / "t.h5").write_bytes(content := bucket.get("t.h5"))
    assert sum("partNumber=" in one.query for one in server.requests) == -(-len(content) // 20_000) - 4
    assert verify(source, tmp_path / "t.h5").ok
    assert "Uploads" not in server.client.list_multipart_uploads(Bucket=bucket.name)


def test_an_unfinished_store_is_no_folder(bucket, tmp_path):
    source, other = group(tmp_path / "a.zarr", planes=1), hdf5_file(tmp_path / "b.h5", x=STACK)
    fails_from(bucket.server, lambda one: one.writes and one.key == "t/deep/b/zarr.json", 0)
    with pytest.raises(NextpixError):
        convert(source, bucket / "t", to="zarr", **FAST)
    bucket.server.fault, before = lambda _: None, bucket.listed()
    for target in (bucket / "t/", bucket / "t/deep/b.zarr"):
        with pytest.raises(SettingsError, match="nothing else can be put in it"):
            convert(other, target, remove_sources=True, **FAST)
        with pytest.raises(SettingsError, match="nothing else can be put in it"):
            restore(other, target)
    assert bucket.listed() == before
    for key in bucket.listed("t.nextpix-partial"):
        bucket.delete(key)
    for location in (bucket / "t", bucket.download("t", tmp_path / "downloaded")):
        assert "unfinished" in verify(location).files[0].problems[0].text
        for command in (convert, restore):
            assert "unfinished" in command(location, tmp_path / "out").files[0].error


@SLOW
def test_one_store_of_an_archive_resumes(bucket, tmp_path):
    convert(group(tmp_path / "in/a.zarr").parent, tmp_path / "out", **FAST)
    fails_from(bucket.server, lambda one: one.key.endswith("zarr.json"), 0)
    with pytest.raises(NextpixError, match="credentials"):
        restore(tmp_path / "out", bucket / "a.zarr", only="a.zarr")
    bucket.server.fault = lambda _: None
    assert "a.zarr/.nextpix-unfinished" in bucket.listed()
    assert restore(tmp_path / "out", bucket / "a.zarr", only="a.zarr").ok
    assert np.array_equal(as_zarr_reads(bucket, "a.zarr")["deep/b"], STACK)


@SLOW
def test_a_killed_command_resumes(bucket, tmp_path, monkeypatch):
    (source := tmp_path / "in").mkdir()
    group(source / "a.zarr", planes=40)
    (source / "b.txt").write_text("text")
    url, server, counter = bucket.upload(source, "in"), bucket.server, itertools.count()
    words = ["convert", url, bucket / "out", "--level", "fast", "--chunks", "1,64,64"]
    process = subprocess.Popen([sys.executable, "-m", "nextpix", *words], start_new_session=True)

    def kill(request):
        if request.method == "PUT" and "/c/" in request.key and (number := next(counter)) >= 50:
            os.killpg(process.pid, signal.SIGKILL) if number == 50 else None
            return buckets.DROP

    server.fault = kill
    assert process.wait() == -signal.SIGKILL
    assert not verify(bucket / "out").ok and not [key for key in bucket.listed("out") if "zarr.json" in key]
    shutil.rmtree(source)
    new_machine(tmp_path, monkeypatch)
    server.fault, server.requests = lambda _: None, []
    subprocess.run([sys.executable, "-m", "nextpix", *words], check=True)
    assert len(chunks_sent(server)) == 30 and verify(url, bucket / "out").ok
    assert np.array_equal(as_zarr_reads(bucket, "out/a.zarr")["a"], image((40, 64, 64)))
