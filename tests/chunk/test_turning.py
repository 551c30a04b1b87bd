import numpy as np
import pytest
from skimage import data

import nextpix
from nextpix import chunk
from nextpix.settings import Settings


@pytest.mark.parametrize("picture", [data.camera()[100:200, 200:350], data.astronaut()[100:160, 200:290]])
def test_level_max_finds_the_same_way_through_a_picture_and_its_transpose(picture):
    both = [picture, picture.swapaxes(0, 1)]
    blobs = [nextpix.encode(each, level="max") for each in both]
    assert abs(len(blobs[0]) - len(blobs[1])) <= 4  # the bytes that name the axes
    assert all(np.array_equal(nextpix.decode(blob), each) for blob, each in zip(blobs, both, strict=True))


@pytest.mark.parametrize("shape", [(40_001, 2), (3, 40_001)])
def test_a_few_long_series_are_folded_into_many_rows(shape):
    series = np.random.default_rng(0).integers(-9, 10, shape).cumsum(np.argmax(shape), dtype=np.int32)
    (job,) = chunk.predictor_inputs(series, Settings())
    assert job.planes.shape[1] > 12
    assert np.array_equal(nextpix.decode(nextpix.encode(series)), series)
