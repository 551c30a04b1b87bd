"""What the tests of object stores convert, and how they look at the result."""

import tempfile

import pytest
import zarr
import zarr.buffer.cpu
from convert.samples import image

from nextpix.convert.objects import reading

FAST = {"level": "fast", "jobs": 2}
STACK = image((6, 64, 64))
ODD_NAMES = ["größe 1", "50%25 #1", "what?versionId=1", "[a]*", "a+b::c"]
SLOW = pytest.mark.slow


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
