"""Seeded sweeps over dtype, shape, strides, byte order, content and bounds."""

import numpy as np
import pytest
from made_arrays import NUMBERS, assert_exact, assert_within, random_content, random_shape, round_trip
from numcodecs import zstd

import nextpix

pytestmark = pytest.mark.filterwarnings("error")
CASES = 32


def random_array(rng, dtype):
    array = random_content(rng, random_shape(rng), dtype)
    if rng.random() < 0.3:
        array = array.astype(array.dtype.newbyteorder())
    if array.ndim and rng.random() < 0.4:
        array = array.transpose(rng.permutation(array.ndim))[:: rng.choice([1, -1, 2])]
    array.flags.writeable = False
    return array


def assert_no_larger_than_zstandard(blob, array):
    plain = min(array.nbytes, len(zstd.compress(array.tobytes(), 1)))
    assert len(blob) <= plain + nextpix.info(blob)["header_bytes"]


@pytest.mark.parametrize("dtype", ["?", *NUMBERS])
def test_lossless(dtype):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, np.dtype(dtype).num])
        array = random_array(rng, dtype)
        level = ("fast", "fast", "default", "max")[seed % 4]
        assert_no_larger_than_zstandard(round_trip(array, level=level), array)


@pytest.mark.parametrize("name", ["abs_error", "rel_error"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_bounds_hold_and_rounding_twice_changes_nothing(dtype, name):
    for seed in range(CASES // 2):
        rng = np.random.default_rng([seed, np.dtype(dtype).num, name == "abs_error"])
        array = random_array(rng, dtype)
        with np.errstate(all="ignore"):
            typical = float(np.abs(rng.choice(array.ravel()).astype(np.complex128)))
        scale = typical if name == "abs_error" and 0 < typical < 1e300 else 1
        amount = scale * 10 ** rng.uniform(*[(-3, -1), (-9, 0.5), (-18, -9)][rng.choice([0, 0, 1, 1, 2])])
        bound = {name: amount, "keep": [(), (77,), (0, 1, 2), (-1, 3.5)][seed % 4]}
        blob = nextpix.encode(array, level="fast", **bound)
        once = nextpix.decode(blob)
        assert_within(once, array, **bound)
        assert_no_larger_than_zstandard(blob, array)
        assert_exact(nextpix.decode(nextpix.encode(once, level="fast", **bound)), once)
