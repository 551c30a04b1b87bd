"""A user's model is found in the sources of a virtual dataset, by h5py's filter and by the plugin."""

import shutil

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from stores.kit import picture, run, run_python, users_model

from nextpix.format import models
from nextpix.hdf5 import create_dataset, filter, plugin

FRAMES = picture((2, 16, 16))
needs_plugin = pytest.mark.skipif(not shutil.which("cc"), reason="the plugin needs a C compiler")


def write_source(path, name="x"):
    """Each with a model of its own, so that one case cannot load it for the next."""
    base = users_model()
    mark = np.frombuffer(str(path).encode(), np.uint8)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a", libver=("v110", "v110")) as file:
        create_dataset(
            file, name, FRAMES, model=models.Model(base.role, base.params, base.tensors | {"m": mark})
        )


def write_virtual(path, *sources, **options):
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    for frame, (source, name) in zip((-1, 0), (sources[-1], sources[0]), strict=True):
        layout[frame] = h5py.VirtualSource(source, name, FRAMES.shape)[frame]
    with h5py.File(path, "a", **options) as file:
        file.create_virtual_dataset("v", layout)


def write_numbered(path, pattern):
    creation_list, growing = h5p.create(h5p.DATASET_CREATE), (h5s.UNLIMITED, 16, 16)
    blocks = h5s.create_simple(FRAMES.shape, growing)
    blocks.select_hyperslab((0, 0, 0), (h5s.UNLIMITED, 1, 1), (2, 1, 1), FRAMES.shape)
    creation_list.set_virtual(blocks, pattern, b"x", h5s.create_simple(FRAMES.shape))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"v", h5t.STD_U16LE, h5s.create_simple(FRAMES.shape, growing), creation_list)


@pytest.fixture
def folder(tmp_path):
    """The virtual datasets are in `views`, which is not the working directory."""
    views = tmp_path / "views"
    for name in ("a", "b", "dép/deep", "linked", "moved", "100% 0", "100% 1", "w", "live", "late", "bare"):
        write_source(views / f"{name}.h5")
    write_source(views / "same.h5")
    write_source(views / "fresh.h5")
    write_source(tmp_path / "prefix/far.h5")
    write_virtual(views / "two.h5", ("a.h5", "x"), (views / "b.h5", "x"))
    write_virtual(views / "dép/inner.h5", ("deep.h5", "x"))
    write_virtual(views / "nested.h5", ("dép/inner.h5", "v"))
    write_virtual(views / "same.h5", (".", "x"))
    write_virtual(views / "link.h5", (".", "data"))
    with h5py.File(views / "link.h5", "a") as file:
        file["data"] = h5py.ExternalLink("linked.h5", "x")
    write_virtual(views / "beside.h5", (tmp_path / "gone/moved.h5", "x"))
    write_virtual(views / "prefixed.h5", ("far.h5", "x"))
    write_numbered(views / "numbered.h5", b"100%% %b.h5")
    write_virtual(views / "writable.h5", ("w.h5", "x"), libver="latest")
    write_virtual(views / "swmr.h5", ("live.h5", "x"), libver="latest")
    write_virtual(views / "chdir.h5", ("late.h5", "x"))
    write_virtual(views / "lost.h5", ("absent.h5", "x"), ("bare.h5", "x"))
    with h5py.File(views / "bare.h5", "a") as file:
        file["x"].attrs.clear()
    np.save(tmp_path / "frames.npy", FRAMES)
    return tmp_path


SCRIPT = """
    import os, h5py, numpy
    frames = numpy.load("frames.npy")
    for name in ("two", "nested", "same", "link", "beside", "prefixed", "numbered"):
        with h5py.File(f"views/{name}.h5") as file:
            assert (file["v"][:].reshape(-1, *frames.shape) == frames).all(), name
    with h5py.File("views/swmr.h5", swmr=True, locking=False) as file:
        assert (file["v"][:] == frames).all()
    with h5py.File("views/writable.h5", "r+") as file:
        file["v"][0, 0] = 7
    with h5py.File("views/w.h5", "r+") as file:  # nothing has kept it open
        assert (file["x"][0, 0] == 7).all() and file["x"].id.get_chunk_info(0).filter_mask == 0
    with h5py.File("views/new.h5", "w") as file:  # read before it has reached the disk
        layout = h5py.VirtualLayout(frames.shape, frames.dtype)
        layout[:] = h5py.VirtualSource("fresh.h5", "x", frames.shape)
        assert (file.create_virtual_dataset("v", layout)[:] == frames).all()
    try:
        h5py.File("views/lost.h5")["v"][:]
    except OSError as error:
        print(error)
    file = h5py.File("views/chdir.h5")
    os.chdir("prefix")
    assert (file["v"][:] == frames).all()
"""


def test_through_h5pys_filter(folder):
    script = "    import nextpix.hdf5" + SCRIPT
    done = run_python(folder, script, HDF5_VDS_PREFIX=folder / "prefix")
    assert "is missing" in done.stdout and filter.MODEL_ATTRIBUTE_PREFIX in done.stdout


@needs_plugin
def test_through_the_plugin(folder):
    done = run_python(folder, SCRIPT, HDF5_VDS_PREFIX=folder / "prefix", HDF5_PLUGIN_PATH=plugin.path())
    assert "is missing" in done.stdout


@needs_plugin
@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs hdf5-tools")
def test_through_h5dump(folder):
    command = "h5dump", "-d", "v", "-b", "FILE", "-o", "samples", "views/nested.h5"
    run(*command, cwd=folder, HDF5_PLUGIN_PATH=plugin.path())
    assert (folder / "samples").read_bytes() == FRAMES.tobytes()
