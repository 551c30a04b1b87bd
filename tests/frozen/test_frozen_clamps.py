"""Numbers of format 1 that act only at extremes which no frozen chunk reaches. These are release 0.1.0's."""

from nextpix.format.autoencoder import pyramid, symbols
from nextpix.format.entropy import mixture
from nextpix.format.predictors.intensity import features, learning, local_fit


def test_the_intensity_predictors_clamps_and_traces():
    assert (learning._LARGEST_WEIGHT, local_fit._LARGEST_WEIGHT) == (64, 8)
    assert (features._TRACE, local_fit._TRACE) == (2**-40, 2**-30)


def test_the_longest_shifts_and_numbers():
    assert (mixture.LARGEST_SHIFT, symbols.LARGEST_SHIFT, pyramid._LONGEST_NUMBER) == (22, 22, 32)
