"""Chunks do not depend on whether another library has told the CPU to flush subnormals to zero."""

import ctypes
import platform
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from made_arrays import assert_exact, field

import nextpix
from nextpix.encoder import segments
from nextpix.runtime.subnormals import are_flushed
from nextpix.runtime.threads import limit_threads

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) not in (("linux", "x86_64"), ("win32", "AMD64")),
    reason="sets a register of x86",
)


@contextmanager
def flushing():
    if sys.platform == "win32":
        ctypes.cdll.ucrtbase._controlfp(0x1000000, 0x3000000)
        try:
            yield
        finally:
            ctypes.cdll.ucrtbase._controlfp(0, 0x3000000)
        return
    library, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    library.fegetenv(mode)
    library.fesetenv((ctypes.c_uint32 * 8)(*mode[:7], mode[7] | 0x8040))
    try:
        yield
    finally:
        library.fesetenv(mode)


@pytest.mark.parametrize("loss", [{}, {"abs_error": 1e-42}, {"rel_error": 0.001}, {"rms_error": 1e-42}])
def test_tiny_values_are_coded_alike_while_subnormals_are_flushed(loss, monkeypatch):
    monkeypatch.setattr(segments, "_USUAL_SEGMENT", 4096)
    array = (np.rint(300 * field((64, 64))) * 3.7e-41).astype("f4")
    with limit_threads(2):
        blob = nextpix.encode(array, level="fast", **loss)
        with flushing():
            assert nextpix.encode(array, level="fast", **loss) == blob
            decoded = nextpix.decode(blob)
            assert are_flushed()
    assert not are_flushed()
    assert_exact(decoded, nextpix.decode(blob))


@pytest.mark.parametrize("loss", [{}, {"abs_error": 1e-42, "keep": [1e-300]}, {"rms_error": 1e-42}])
def test_underflow_is_no_error_even_if_numpy_is_told_to_raise(loss):
    array = (np.rint(300 * field((64, 64))) * 3.7e-41).astype("f4")
    with np.errstate(all="raise"):
        decoded = nextpix.decode(nextpix.encode(array, level="fast", **loss))
    assert np.sqrt(np.mean((decoded.astype("f8") - array) ** 2)) <= (1e-42 if loss else 0)
