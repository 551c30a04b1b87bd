"""`overwrite=True` keeps the old array until the new one is complete."""

import itertools
import os
import signal
import time
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr
from stores.kit import assert_exact, picture
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

import nextpix.zarr
from nextpix.stores.zarr_private import sync

OLD, NEW = picture((4, 8, 8)), picture((3, 8, 8), seed=1)
CHUNKS = (1, 8, 8)


@pytest.fixture(params=["path", "link", "memory", "file URL", "memory URL", "wrapped"])
def store(request, tmp_path):
    (tmp_path / "real ü").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real ü")
    return {
        "path": tmp_path / "real ü",
        "link": str(tmp_path / "link"),
        "memory": MemoryStore(),
        "file URL": FsspecStore.from_url(f"file://{tmp_path}/a.zarr", {"auto_mkdir": True}),
        "memory URL": f"memory://{tmp_path.name}/a.zarr",
        "wrapped": WrapperStore(LocalStore(tmp_path / "a.zarr")),
    }[request.param]


def stored_bytes(array):
    async def read():
        return {key: (await (root / key).get()).to_bytes() async for key in array.store.list_prefix("")}

    root = zarr.storage.StorePath(array.store)
    return sync(read())


@pytest.mark.parametrize("name", [None, "in/group"])
@pytest.mark.parametrize(("before", "after"), [(3, 3), (2, 2), (2, 3)])
def test_an_array_is_replaced_from_a_view_of_itself(store, name, before, after):
    old = zarr.create_array(store, name=name, data=OLD, chunks=(1, 4, 8), zarr_format=before)
    options = {"name": name, "chunks": CHUNKS, "zarr_format": after}
    new = nextpix.zarr.create_array(store, dask.array.from_zarr(old)[::-1], **options, overwrite=True)
    assert_exact(new[...], OLD[::-1])
    again = nextpix.zarr.create_array(store, new, **options, overwrite=True)
    assert_exact(zarr.open_array(store, path=name or "")[...], OLD[::-1])
    fresh = stored_bytes(nextpix.zarr.create_array({}, OLD[::-1], **options))
    assert {key: value for key, value in stored_bytes(again).items() if key.startswith(name or "")} == {
        key: value for key, value in fresh.items() if key.startswith(name or "")
    }


def test_a_chunk_can_take_the_name_of_an_old_folder(store):
    zarr.create_array(store, data=OLD, chunks=CHUNKS)
    assert_exact(nextpix.zarr.create_array(store, OLD.ravel(), overwrite=True)[...], OLD.ravel())


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_source_that_fails_leaves_everything_as_it_was(store, failure):
    class Failing:
        shape, dtype = (40, 8, 8), OLD.dtype

        def __getitem__(self, region):
            if region[0].start == 39:
                raise failure
            return NEW[:1]

    group = zarr.create_group(store)
    old = group.create_array("x", data=OLD, chunks=CHUNKS)
    before = stored_bytes(old)
    with pytest.raises(failure):
        nextpix.zarr.create_array(group, Failing(), name="x", chunks=CHUNKS, overwrite=True)
    with pytest.raises(ValueError, match="dimension"):
        nextpix.zarr.create_array(group, NEW, name="x", dimension_names=["t"], overwrite=True)
    assert stored_bytes(old) == before


class Watched(WrapperStore):
    """Calls `on_change` before each write or deletion."""

    on_change = staticmethod(lambda: None)

    async def set(self, key, value):
        self.on_change()
        await super().set(key, value)

    async def delete(self, key):
        self.on_change()
        await super().delete(key)


def replace_with_trouble(kind, trouble, monkeypatch, tmp_path):
    """The old content, the store and the error, with `trouble(step, at)` for each `at` in turn."""
    rename = Path.rename
    for at in itertools.count():
        store = Watched(MemoryStore()) if kind == "copying" else LocalStore(tmp_path / str(at))
        before = stored_bytes(zarr.create_array(store, data=OLD, chunks=CHUNKS, zarr_format=2))
        steps, error = itertools.count(), None

        def step(at=at, steps=steps):
            trouble(next(steps), at)

        with monkeypatch.context() as patch:
            patch.setattr(Watched, "on_change", staticmethod(step))
            patch.setattr(Path, "rename", lambda *paths, step=step: (step(), rename(*paths)))
            try:
                nextpix.zarr.create_array(store, NEW, chunks=CHUNKS, overwrite=True)
            except (OSError, KeyboardInterrupt) as caught:
                error = caught
        if next(steps) <= at:
            assert at > 6
            return
        yield before, store, error


@pytest.mark.parametrize("kind", ["copying", "renaming"])
def test_one_failure_at_any_step_puts_the_old_array_back(kind, monkeypatch, tmp_path):
    def fail(step, at):
        if step == at:
            raise OSError("disk full")

    for before, store, error in replace_with_trouble(kind, fail, monkeypatch, tmp_path):
        array = zarr.open_array(store)
        assert stored_bytes(array) == before if error else np.array_equal(array[...], NEW)


@pytest.mark.parametrize("kind", ["copying", "renaming"])
def test_a_store_that_goes_down_loses_no_byte_and_shows_no_partial_array(kind, monkeypatch, tmp_path):
    def fail(step, at):
        if step >= at:
            raise OSError("connection lost")

    for before, store, error in replace_with_trouble(kind, fail, monkeypatch, tmp_path):
        try:
            array = zarr.open_array(store)
        except FileNotFoundError:
            assert "could not be put back" in error.__notes__[0]
            left = stored_bytes(zarr.create_array(store, name="probe", shape=(), dtype="u1"))
            assert set(before.values()) <= set(left.values())
        else:
            assert np.array_equal(array[...], OLD) or np.array_equal(array[...], NEW)


@pytest.mark.parametrize("kind", ["copying", "renaming"])
def test_ctrl_c_at_any_step_leaves_one_whole_array(kind, monkeypatch, tmp_path):
    def interrupt(step, at):
        if step == at:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.02)

    complete = stored_bytes(nextpix.zarr.create_array({}, NEW, chunks=CHUNKS))
    for before, store, error in replace_with_trouble(kind, interrupt, monkeypatch, tmp_path):
        assert isinstance(error, KeyboardInterrupt)
        assert stored_bytes(zarr.open_array(store)) in (before, complete)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_follows(zarr_format, tmp_path):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format, attributes={"title": "kept"})
    group.create_array("a/x", data=OLD, chunks=(2, 4, 4))
    group.create_array("a/x2", data=OLD)
    zarr.consolidate_metadata(tmp_path)
    nextpix.zarr.create_array(group, NEW, name="a/x", overwrite=True)
    reopened = zarr.open_consolidated(tmp_path)
    assert_exact(reopened["a/x"][...], NEW)
    assert_exact(reopened["a/x2"][...], OLD)
    assert reopened.attrs["title"] == "kept"
