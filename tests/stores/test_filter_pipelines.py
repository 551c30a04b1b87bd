"""A filter after nextpix either keeps its chunks or is refused, by h5py's filter and by the plugin."""

import shutil

import pytest
from stores.kit import run_python

from nextpix.hdf5 import plugin

SCRIPT = """
    import h5py, hdf5plugin, numpy
    from h5py import h5d, h5p, h5s, h5t, h5z
    # Chunks of odd lengths, and one that later filters can compress.
    frames = numpy.random.default_rng(0).poisson(300, (4, 33, 33)).astype("<u2")
    frames[0] = 5

    def adding(other):
        return lambda p: p.set_filter(other.filter_id, h5z.FLAG_OPTIONAL, other.filter_options)

    later = {
        "gzip": lambda p: p.set_deflate(4),
        "shuffle": lambda p: (p.set_shuffle(), p.set_deflate(4), p.set_fletcher32()),
        "lzf": lambda p: p.set_filter(h5z.FILTER_LZF, h5z.FLAG_OPTIONAL),
        **{name: adding(getattr(hdf5plugin, name)()) for name in ("BZip2", "Blosc", "LZ4", "Zstd")},
        "scaleoffset": lambda p: p.set_scaleoffset(h5z.SO_INT, 0),
        "third": lambda p: (p.set_shuffle(), p.set_scaleoffset(h5z.SO_INT, 0)),
        "nbit": lambda p: p.set_filter(h5z.FILTER_NBIT, h5z.FLAG_OPTIONAL),
        "twice": lambda p: p.set_filter(52824, 0, ()),
        "SZ3": adding(hdf5plugin.SZ3(absolute=1)),
    }
    with h5py.File("a.h5", "w") as file:
        for name, add in later.items():
            creation_list = h5p.create(h5p.DATASET_CREATE)
            creation_list.set_chunk((1, 33, 33))
            creation_list.set_filter(52824, 0, ())
            add(creation_list)
            try:
                space = h5s.create_simple(frames.shape)
                h5d.create(file.id, name.encode(), h5t.STD_U16LE, space, creation_list)
                file[name][:] = frames
            except ValueError as error:
                assert "cannot come after nextpix" in str(error), error
    with h5py.File("a.h5") as file:
        print(*sorted(name for name in file if (file[name][:] == frames).all()), len(file))
"""
KEPT = "BZip2 Blosc LZ4 Zstd gzip lzf shuffle 7\n"


def test_with_h5pys_filter(tmp_path):
    assert run_python(tmp_path, "    import nextpix.hdf5" + SCRIPT).stdout == KEPT


@pytest.mark.skipif(not shutil.which("cc"), reason="the plugin needs a C compiler")
def test_with_the_plugin(tmp_path):
    assert run_python(tmp_path, SCRIPT, HDF5_PLUGIN_PATH=plugin.path()).stdout == KEPT
