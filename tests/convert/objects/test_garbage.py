"""Collecting garbage while an HDF5 file in an object store is open."""

import argparse
import gc
import threading
import weakref

import numpy as np
from convert.objects.jobs import STACK
from convert.samples import hdf5_file

from nextpix.convert import open_arrays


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
