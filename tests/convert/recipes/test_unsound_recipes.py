"""An unsound recipe or skeleton is refused before anything is written."""

import dataclasses
import io
import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from convert.samples import content_of, hdf5_file, image

from nextpix import NextpixError
from nextpix.convert import convert, restore, verify
from nextpix.convert.content import record
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats import open_source
from nextpix.convert.recipes import spans, steps


def rewritten(store, change, new_steps=None):
    """With a sound checksum, so that only the recipe's own checks can refuse it."""
    with open_source(store) as opened:
        stored = record.read(opened)
        content = b"".join(stored.tail())
    file = stored.origin["recipe"]["files"][0]
    if new_steps:
        writer = steps.StepWriter(buffer := io.BytesIO())
        for step in new_steps:
            writer.step(*step)
        writer.flush()
        content = buffer.getvalue()
        file["length"] = len(content)
    stored.attachments["recipe"] = dataclasses.replace(
        stored.attachments["recipe"], size=len(content), open=lambda: io.BytesIO(content)
    )
    change(stored.origin, file)
    (store / "nextpix-record").write_bytes(stored.head() + content)


EXTENT = {"offset": 0, "array": "", "dtype": "<u2", "corner": [0, 0], "lengths": [64, 64]}
STATUS = {"mode": 0o777, "mtime_ns": 0, "owner": 0, "group": 0}


def with_members(*members):
    return lambda origin, _: origin["recipe"].update(members=[one | {"status": STATUS} for one in members])


def with_files(*names):
    return lambda origin, file: origin["recipe"].update(files=[file | {"name": name} for name in names])


def packed(method, **settings):
    return [("packed", {"offset": 0, "size": 9, "method": method, "settings": settings}), ("end",), ("end",)]


@pytest.mark.parametrize(
    ("change", "new_steps", "message"),
    [
        (lambda origin, file: origin.update(name="../outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="../../outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="/outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="a\0.npy"), None, "outside"),
        (with_members({"name": "up", "link": ".."}, {"name": "up/x"}), None, "outside"),
        (with_members({"name": "x", "same_as": "../x"}), None, "outside"),
        (
            with_members({"name": "x", "link": ".."}, {"name": "y", "link": "x", "same_as": "x"}),
            None,
            "outside",
        ),
        (with_members({"name": "x"}), None, "a file and a folder"),
        (with_files("a", "a/b"), None, "a file and a folder"),
        (with_files("a", "a"), None, "two files"),
        (lambda *_: None, packed("png", rows=10**18, row_bytes=0, pixel_bytes=1), "settings"),
        (lambda *_: None, packed("tiff-lzw", predictor=2, row_bytes=8, samples=1, dtype="O"), "settings"),
        (lambda *_: None, packed("gzip"), "settings"),
        (lambda origin, file: file.update(size=10**18), None, "absurd"),
        (lambda origin, file: file.update(size=10**15, unpacked_size=10**15), None, "the disk has"),
        (lambda origin, file: file.update(other_size=10**15), None, "absurd"),
        (lambda origin, file: file.update(size="large"), None, "damaged"),
        (lambda origin, file: origin["recipe"].update(version=2), None, "upgrade"),
        (lambda *_: None, [("bytes", 10**15)], "damaged"),
        (lambda *_: None, [("samples", EXTENT | {"lengths": [10**9, 64]})], "does not fit"),
        (lambda *_: None, [("samples", EXTENT | {"row": 64, "padding": 10**12})], "does not fit"),
        (lambda *_: None, [("samples", EXTENT)] * 3, "more bytes"),
        (lambda *_: None, [("packed", {"offset": 0, "size": 10**15, "method": "png"})], "outside the file"),
    ],
)
def test_an_unsound_recipe_is_refused(tmp_path, change, new_steps, message):
    (tmp_path / "deep").mkdir()
    np.save(tmp_path / "deep/a.npy", image())
    convert(tmp_path / "deep/a.npy", tmp_path / "deep/t.zarr", level="fast")
    rewritten(tmp_path / "deep/t.zarr", change, new_steps)
    before = content_of(tmp_path)
    with pytest.raises(NextpixError, match=message):
        restore(tmp_path / "deep/t.zarr", tmp_path / "deep/b.npy")
    assert not restore(tmp_path / "deep/t.zarr", tmp_path / "deep/back").ok
    assert content_of(tmp_path) == before and verify(tmp_path / "deep/t.zarr").has_problems


def test_a_skeleton_that_outgrows_the_disk_is_refused_unread(tmp_path, monkeypatch):
    convert(hdf5_file(tmp_path / "a.h5", x=image()), store := tmp_path / "t.zarr", level="fast")
    with open_source(store) as opened:
        stored = record.read(opened)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    content = struct.pack("<IIx", spans.PIECE_BYTES, 1) * 1000
    stored.attachments["skeleton"] = SideFile.of(content)
    (store / "x/nextpix-record-1").write_bytes(stored.head() + content)
    with pytest.raises(NextpixError, match="its skeleton needs"):
        restore(store, tmp_path / "b.h5")
    assert verify(store).has_problems and verify(tmp_path / "a.h5", store).has_problems


def test_a_skeleton_whose_library_is_missing_is_not_called_damaged(tmp_path, monkeypatch):
    zarr.open_group(tmp_path / "a.zarr").create_array("x", data=image())
    convert(tmp_path / "a.zarr", tmp_path / "t.h5", level="fast")
    monkeypatch.setattr("nextpix.convert.formats.zarr.installed.version", lambda _: "2.18.7")
    (file,) = verify(tmp_path / "t.h5").files
    assert not file.problems and "nextpix[zarr3]" in file.unverified[0].text
