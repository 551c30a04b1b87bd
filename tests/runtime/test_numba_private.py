"""numba's insides still do what nextpix relies on. The tests of the cache show that it is used."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

import nextpix
from nextpix.runtime import numba_private
from nextpix.runtime.intrinsics import bit_length, trailing_zeros
from nextpix.runtime.jit import inline


def test_no_other_module_uses_them():
    private = re.compile(
        r"\._getvalue|\bnumba\.(core|cpython|misc|np)\b|from numba import .*\b(core|cpython|misc|np)\b"
    )
    sources = Path(nextpix.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == ["numba_private.py"]


def test_a_step_is_compiled_once_for_all_constants():
    step = inline(lambda x: bit_length(x) + 100 * trailing_zeros(x))
    assert numba.njit(lambda: (step(1), step(8)))() == (1, 304)
    assert len(step.signatures) == 1


def test_compiled_code_cannot_allocate():
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: np.empty(3).size, **numba_private.WITHOUT_REFERENCE_COUNTS)()


def test_numba_asks_the_cache_under_the_lock_that_a_fork_takes():
    class Memory(dict):
        def load(self, arguments, cpu):
            assert numba_private.global_compiler_lock.is_locked()
            return self.get((arguments, cpu))

        def save(self, arguments, cpu, code):
            self[arguments, cpu] = code

    memory, first, second = Memory(), numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)
    for compiled in (first, second):
        numba_private.use_cache(compiled, memory)
    assert (first(0), second(0), second(0.0)) == (1, 1, 2)
