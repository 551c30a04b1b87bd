"""Sources and targets in an object store give what files give."""

import itertools
import os
import sys
import tempfile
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
from convert.objects.jobs import FAST, ODD_NAMES, SLOW, STACK, as_zarr_reads, group, new_machine
from convert.samples import content_of, hdf5_file, image, netcdf_file
from convert.trees import description, random_tree

from nextpix import SettingsError
from nextpix.convert import convert, estimate, info, restore, verify
from nextpix.convert.objects import reading, writing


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


@pytest.mark.parametrize(
    "layout", ["each", *(pytest.param(one, marks=SLOW) for one in ("master", "companion"))]
)
def test_an_ome_tiff_set_is_one_image(bucket, tmp_path, layout):
    from convert.series.folders import STACK, ome_set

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
