"""A fork in the middle of another thread's first use hangs neither the child nor the parent."""

import h5py
import numpy as np
import pytest
from stores.kit import picture, run_python

import nextpix
import nextpix.hdf5

IMAGE = picture((2, 48, 48))
SCRIPT = """
    import os, signal, sys, threading, time, h5py, numpy, nextpix
    signal.alarm(240)
    image, reached = numpy.load("image.npy"), threading.Event()

    def dawdle(frame, event, argument):
        if frame.f_code.co_qualname == {function!r} and {file!r} in frame.f_code.co_filename:
            sys.setprofile(None)
            reached.set()
            time.sleep(0.3)

    def use():
        {use}

    thread = threading.Thread(target=lambda: (sys.setprofile(dawdle), use()))
    thread.start()
    assert reached.wait(200)
    if not (child := os.fork()):
        signal.alarm(120)
        # On a new thread too, which must not find the locks that the fork took.
        (again := threading.Thread(target=use)).start()
        use()
        again.join()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    thread.join()
    use()
"""
DECODE = "assert (nextpix.decode(open('chunk', 'rb').read()) == image).all()"
HDF5 = "import nextpix.hdf5; assert (h5py.File('a.h5')['x'][:] == image).all()"
OWN_CODE = "from nextpix.runtime.jit import numba; assert numba.njit(lambda: 1)() == 1"
MOMENTS = {
    "importing the package": (DECODE, "numba/__init__", "<module>"),
    "importing onnx": ("nextpix.load_model('intensity-fast')", "onnx/__init__", "<module>"),
    "importing a predictor": (DECODE, "intensity/__init__", "<module>"),
    "importing a codec": ("import nextpix.numcodecs", "numba/__init__", "<module>"),
    "making a session": (DECODE, "onnxruntime_c", "_library_path"),
    "loading a kernel": (DECODE, "kernel_cache", "KernelCache.load"),
    "loading a kernel in HDF5": (HDF5, "kernel_cache", "KernelCache.load"),
    "about to decode in HDF5": (HDF5, "hdf5/filter", "decode"),
    "compiling the program's own code": (OWN_CODE, "numba/core/compiler", "compile_extra"),
}


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_fork_while(moment, tmp_path):
    np.save(tmp_path / "image.npy", IMAGE)
    (tmp_path / "chunk").write_bytes(blob := nextpix.encode(IMAGE))
    nextpix.decode(blob)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        nextpix.hdf5.create_dataset(file, "x", IMAGE, chunks=(1, 48, 48))
    use, file, function = MOMENTS[moment]
    done = run_python(tmp_path, SCRIPT.format(use=use, file=file, function=function))
    assert "Traceback" not in done.stderr


def test_the_threads_of_a_call_pass_a_fork_that_waits_for_it(tmp_path):
    script = """
        import os, signal, threading, time
        from nextpix.runtime.forks import delays_forks
        from nextpix.runtime.threads import parallel_map
        signal.alarm(60)
        started, results = threading.Event(), []

        @delays_forks
        def call():
            started.set()
            time.sleep(0.3)
            results.extend(parallel_map(delays_forks(abs), [-1, -2]))

        threading.Thread(target=call).start()
        started.wait()
        if not (child := os.fork()):
            os._exit(sum(results))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    """
    run_python(tmp_path, script, NEXTPIX_THREADS=2)
