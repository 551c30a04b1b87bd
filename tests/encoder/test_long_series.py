import numpy as np
import pytest

import nextpix
from nextpix.encoder.chunk import predictor_inputs
from nextpix.settings import Settings


@pytest.mark.parametrize("shape", [(40_001, 2), (3, 40_001)])
def test_a_few_long_series_are_folded_into_many_rows(shape):
    series = np.random.default_rng(0).integers(-9, 10, shape).cumsum(np.argmax(shape), dtype=np.int32)
    (job,) = predictor_inputs(series, Settings())
    assert job.planes.shape[1] > 12
    assert np.array_equal(nextpix.decode(nextpix.encode(series)), series)
