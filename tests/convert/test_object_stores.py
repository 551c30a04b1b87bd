"""Sources and targets in an object store: a moto server on loopback, with dummy keys."""

import argparse
import gc
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
import zipfile

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
import zarr.buffer.cpu
from convert import buckets
from convert.samples import content_of, hdf5_file, image, netcdf_file, run
from convert.trees import description, random_tree

from nextpix import NextpixError, SettingsError
from nextpix.convert import convert, estimate, info, open_arrays, restore, verify
from nextpix.convert.objects import reading, requests, writing
from nextpix.convert.write import object_workspace

FAST = {"level": "fast", "jobs": 2}
STACK = image((6, 64, 64))
ODD_NAMES = ["größe 1", "50%25 #1", "what?versionId=1", "[a]*", "a+b::c"]
SLOW = pytest.mark.slow
EXPIRED = (400, "ExpiredToken")  # from then on nothing reaches the store, as after a kill


@pytest.fixture(scope="module")
def server():
    server = buckets.Server()
    yield server
    server.close()


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    new_machine(tmp_path, monkeypatch)
    monkeypatch.setattr(requests, "_FIRST_WAIT", 0.0001)
    monkeypatch.setattr(object_workspace, "_SECONDS_BETWEEN_JOURNALS", -1)
    server.requests, server.fault, server.latency, server.most_at_once = [], lambda _: None, 0, 0
    return buckets.Bucket(server)


def new_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path, prefix=".machine"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    monkeypatch.chdir(tempfile.tempdir)
    monkeypatch.setattr(reading, "_by_process", {})


def group(path, zarr_format=3, seed=0, planes=6):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format, attributes={"seed": seed})
    for name in ("a", "deep/b"):
        root.create_array(name, data=image((planes, 64, 64), seed=seed), chunks=(1, 64, 64), compressors=None)
    return path


def as_zarr_reads(bucket, key, path=""):
    store = {name: zarr.buffer.cpu.Buffer.from_bytes(one) for name, one in bucket.contents(key + "/").items()}
    return zarr.open(zarr.storage.MemoryStore(store), path=path, mode="r")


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


@pytest.mark.parametrize(
    "options", [pytest.param({"zarr_format": 2}, marks=SLOW), {"shards": (2, 64, 64), "abs_error": {"a": 4}}]
)
def test_a_store_gets_the_same_bytes_in_every_direction(bucket, tmp_path, options):
    source, options = group(tmp_path / "a.zarr"), FAST | options | {"chunks": (1, 64, 64)}
    (source / "notes #1.txt").write_text("a side file")
    url = bucket.upload(source, "in/a.zarr")
    bucket.put("in/a.zarr/", b"")
    bucket.put("in/a.zarr2/zarr.json", b"another store")
    bucket.put("up.zarr2/zarr.json", b"another store")
    convert(source, tmp_path / "here.zarr", **options)
    convert(source, bucket / "up.zarr", **options)
    convert(url.replace("s3:", "s3a:") + "/", bucket / "across.zarr/", **options)
    convert(url, tmp_path / "down.zarr", **options)
    made = [tmp_path / "here.zarr", tmp_path / "down.zarr"]
    made += [bucket.download(name, tmp_path / name) for name in ("up.zarr", "across.zarr")]
    first, *others = ({k: v for k, v in content_of(one).items() if "record" not in k} for one in made)
    assert others == [first] * 3
    assert np.array_equal(as_zarr_reads(bucket, "across.zarr")["deep/b"], STACK)
    assert verify(url, bucket / "across.zarr").ok and verify(bucket / "up.zarr").ok and verify(made[2]).ok
    assert not [key for key in bucket.listed() if "nextpix-" in key and "record" not in key]
    assert bucket.get("up.zarr2/zarr.json") == b"another store" and not os.listdir(tempfile.tempdir)
    bucket.delete(
        next(key for key in bucket.listed("up.zarr/deep/b/") if key[-1].isdigit() and "-" not in key)
    )
    assert verify(bucket / "up.zarr").has_problems and verify(source, bucket / "up.zarr").has_problems


@pytest.mark.parametrize("suffix", [".tif", *(pytest.param(one, marks=SLOW) for one in (".npy", ".mrc"))])
def test_a_file_comes_back_byte_for_byte(bucket, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 10_000)
    write = {".tif": tifffile.imwrite, ".npy": np.save, ".mrc": mrcfile.write}[suffix]
    write(source := tmp_path / f"a{suffix}", STACK)
    url = bucket.upload(source, f"{ODD_NAMES[1]}/a{suffix}")
    assert convert(url, bucket / "a.zarr", **FAST).files[0].verdict == "exact"
    assert np.array_equal(as_zarr_reads(bucket, "a.zarr"), STACK) and verify(url, bucket / "a.zarr").ok
    restore(bucket / "a.zarr", bucket / f"back{suffix}")
    assert bucket.get(f"back{suffix}") == source.read_bytes()


@SLOW
def test_hdf5_and_zip_files_as_sources_and_targets(bucket, tmp_path):
    source = netcdf_file(tmp_path / "a.nc")
    url = bucket.upload(source, "a.nc")
    for name in ("small.nc", "small.zarr.zip", "small.zarr"):
        convert(url, bucket / name, **FAST)
        assert verify(url, bucket / name).ok and verify(bucket / name).ok
        restore(bucket / name, bucket / "back.nc", overwrite=True)
        (tmp_path / "back.nc").write_bytes(bucket.get("back.nc"))
        with xr.open_dataset(source) as original, xr.open_dataset(tmp_path / "back.nc") as back:
            xr.testing.assert_identical(original, back)
    (tmp_path / "zip").write_bytes(bucket.get("small.zarr.zip"))
    assert zipfile.ZipFile(tmp_path / "zip").testzip() is None
    assert info(bucket / "small.nc")[0].needs_nextpix
    assert estimate(url).bytes_now == source.stat().st_size


def test_a_prefix_becomes_an_archive_and_comes_back(bucket, tmp_path):
    (source := tmp_path / "in/run").mkdir(parents=True)
    for number, name in enumerate(ODD_NAMES):
        (source / f"{name}.txt").write_text(name)
        tifffile.imwrite(source / f"plane{number}.tif", STACK[number])
    np.save(source / f"{ODD_NAMES[3]}.npy", STACK)
    bucket.upload(tmp_path / "in", "in")
    for key, content in {"in/": b"", "in/run/": b"", "in/empty/": b"", "in2/other.txt": b"x"}.items():
        bucket.put(key, content)
    assert convert(bucket / "in", bucket / "out", dry_run=True, **FAST).ok and not bucket.listed("out")
    report = convert(bucket / "in", bucket / "out", **FAST)
    assert {name: total.files for name, total in report.totals.items()} == {"exact": 6, "copied": 5}
    assert verify(bucket / "out").ok and verify(tmp_path / "in", bucket / "out").ok
    bucket.server.requests.clear()
    assert {one.status for one in convert(bucket / "in", bucket / "out", **FAST).files} == {"already done"}
    assert not [one for one in bucket.server.requests if one.writes]
    assert restore(bucket / "out", bucket / "back").ok
    assert bucket.contents("back/") == {
        key: one for key, one in bucket.contents("in/").items() if key not in ("", "run/")
    }
    restore(bucket / "out", tmp_path / "one.tif", only="run/plane3.tif")
    assert (tmp_path / "one.tif").read_bytes() == (source / "plane3.tif").read_bytes()
    assert verify(bucket.download("out", tmp_path / "downloaded")).ok
    everything = b"".join(bucket.contents().values())
    assert buckets.SECRET.encode() not in everything and buckets.KEY_ID.encode() not in everything
    bucket.put(f"out/run/{ODD_NAMES[0]}.txt", ODD_NAMES[0].upper().encode())
    bucket.delete(f"out/run/{ODD_NAMES[1]}.txt")
    assert sum(len(one.problems) for one in verify(bucket / "out").files) == 2


@SLOW
@pytest.mark.parametrize("seed", [0, 1])
def test_an_awkward_tree_comes_back_with_its_links_and_modes(bucket, tmp_path, seed, monkeypatch):
    monkeypatch.setattr("convert.trees.STEMS", ["a", "a.tif", "A", "._a", *ODD_NAMES])
    source = random_tree(tmp_path / "in", seed)
    assert [one.error for one in convert(source, bucket / "out", **FAST).files if one.error] == []
    assert verify(source, bucket / "out").ok and verify(bucket / "out").ok
    assert {one.status for one in convert(source, bucket / "out", **FAST).files} == {"already done"}
    assert (
        convert(bucket / "out", bucket / "again", **FAST).ok and verify(bucket / "out", bucket / "again").ok
    )
    assert restore(bucket / "again", tmp_path / "back").ok
    back, original = description(tmp_path / "back"), description(source)
    for name in (name for name in original if name.endswith(".zarr/0.0")):  # in a folder that was copied
        assert back[name][2] == original[name][2] and set(back[name][0]) <= set(original[name][0])
        back[name] = original[name]
    assert back == original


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


def test_no_other_thread_collects_garbage_while_h5py_waits(bucket, tmp_path):
    with open_arrays(bucket.upload(hdf5_file(tmp_path / "a.h5", x=STACK), "a.h5")) as arrays:
        assert not gc.isenabled() and np.array_equal(arrays["x"][...], STACK)
    assert gc.isenabled()


def test_garbage_is_collected_while_an_open_file_is_not_read(bucket, tmp_path):
    with open_arrays(bucket.upload(hdf5_file(tmp_path / "a.h5", x=STACK), "a.h5")):
        is_collected = threading.Event()
        for _ in range(100):  # one that a collection finds alive grows old, and stays for long
            for _ in range(10_000):
                cycle = argparse.Namespace()
                cycle.itself = cycle
            weakref.finalize(cycle, is_collected.set)
            del cycle
            if is_collected.wait(0.2):
                break
        assert is_collected.is_set()


def test_an_object_is_not_replaced_along_with_a_prefix_of_its_name(bucket, tmp_path):
    np.save(source := tmp_path / "a.npy", STACK)
    for key in ("run", "run/notes.txt"):
        bucket.put(key, b"the user's own")
    with pytest.raises(SettingsError, match="both an object and a prefix"):
        convert(source, bucket / "run", to="zarr", overwrite=True, **FAST)
    assert bucket.listed() == ["run", "run/notes.txt"]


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


@pytest.mark.parametrize(
    "layout", ["each", *(pytest.param(one, marks=SLOW) for one in ("master", "companion"))]
)
def test_an_ome_tiff_set_is_one_image(bucket, tmp_path, layout):
    from convert.test_series import STACK, ome_set

    url = bucket.upload(ome_set(tmp_path / "in", layout), "in")
    (report,) = convert(url, bucket / "out", **FAST).files
    store = as_zarr_reads(bucket, report.target.removeprefix(bucket / ""))
    assert np.array_equal(store["0"], STACK[:6].reshape(2, 3, 64, 72)) and verify(url, bucket / "out").ok
    assert restore(bucket / "out", bucket / "back").ok and bucket.contents("back") == bucket.contents("in")


def test_files_that_link_to_each_other_verify_in_the_store(bucket, tmp_path):
    (source := tmp_path / "in").mkdir()
    hdf5_file(source / "data.h5", x=STACK)
    hdf5_file(source / "master.h5", x=h5py.ExternalLink("data.h5", "x"), y=STACK)
    assert convert(source, bucket / "out", **FAST).ok and verify(source, bucket / "out").ok
    with pytest.raises(SettingsError, match="never changed"):
        convert(bucket / "out/master.h5", bucket / "out/data.h5", overwrite=True)
    bucket.delete("out/data.h5")
    assert not verify(bucket / "out/master.h5").ok


@SLOW
def test_over_a_thousand_keys_take_one_request_each_and_many_at_once(bucket, tmp_path):
    values = image((1100, 48, 48))
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(1, 48, 48), compressors=None)
    url, server = bucket.upload(tmp_path / "a.zarr", "a.zarr"), bucket.server
    server.latency = 0.03
    convert(url, bucket / "t.zarr", chunks="keep", **FAST)
    for method, store in (("GET", "a.zarr"), ("PUT", "t.zarr")):
        assert (
            1100 <= sum(one.method == method and f"{store}/c/" in one.key for one in server.requests) < 1110
        )
    assert server.most_at_once > 8 and np.array_equal(as_zarr_reads(bucket, "t.zarr"), values)
    server.latency = 0
    convert(url, bucket / "t.zarr", shards=True, overwrite=True, **FAST)
    assert len(bucket.listed("t.zarr")) < 10 and verify(url, bucket / "t.zarr").ok
    for number in range(1100):
        bucket.put(f"many/{number}.txt", b"%d" % number)
    assert convert(bucket / "many", tmp_path / "out").ok
    assert all((tmp_path / f"out/{number}.txt").read_text() == str(number) for number in range(1100))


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


@SLOW
def test_a_cluster_needs_no_shared_disk(bucket, tmp_path, monkeypatch):
    from convert.test_cluster import LOOPBACK
    from distributed import Client, LocalCluster

    sources = [bucket.upload(group(tmp_path / "a.zarr"), "a.zarr")]
    sources += [bucket.upload(hdf5_file(tmp_path / "a.h5", a=STACK), "a.h5")]
    convert(sources[0], bucket / "sharded.zarr", shards=(2, 64, 64), chunks=(1, 64, 64), **FAST)
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        new_machine(tmp_path, monkeypatch)
        client.run(_refuse_the_folder, tempfile.tempdir)
        for number, (source, name) in enumerate(
            itertools.product([*sources, bucket / "sharded.zarr"], ["zarr", "h5", "zip"])
        ):
            with monkeypatch.context() as here:
                upload = writing.upload
                here.setattr(
                    writing,
                    "upload",
                    lambda url, *rest, own=upload, **more: 1 / 0 if "/c/" in url else own(url, *rest, **more),
                )
                convert(source, bucket / f"{number}.{name}", scheduler=client, chunks=(1, 64, 64), **FAST)
            assert verify(source, bucket / f"{number}.{name}").ok
    assert np.array_equal(as_zarr_reads(bucket, "3.zarr")["a"], STACK)


def _refuse_the_folder(folder):
    def hook(event, arguments):
        if event == "open" and str(arguments[0]).startswith(folder):
            raise PermissionError("another machine's disk")

    sys.addaudithook(hook)
