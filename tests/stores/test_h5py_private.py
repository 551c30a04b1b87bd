"""h5py's insides still do what the filter relies on."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import pytest

import nextpix.hdf5
from nextpix.hdf5 import callbacks, h5py_private


def test_no_other_module_uses_them():
    private = re.compile(r"\bh5py\._|from h5py import .*\b_|make_new_dset")
    sources = Path(nextpix.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == ["h5py_private.py"]


def test_the_lock_keeps_other_threads_out_of_hdf5(tmp_path):
    with ThreadPoolExecutor(1) as pool, h5py_private.lock:
        h5py.File(tmp_path / "a.h5", "w").close()
        with pytest.raises(TimeoutError):
            pool.submit(h5py.is_hdf5, tmp_path / "a.h5").result(0.2)


def test_a_guess_of_chunks_is_seen(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(callbacks, "warn_of_slivers", lambda *arguments: seen.append(arguments[1::2]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for chunks in (None, (2, 2)):
            file.create_dataset(None, (4, 5), "u2", maxshape=(9, 5), chunks=chunks, **nextpix.hdf5.Nextpix())
    assert seen == [((4, 5), (9, 5))]
