"""Numbers that act only at extremes which no frozen chunk reaches, as they were released."""

from nextpix.format.autoencoder import pyramid, symbols
from nextpix.format.entropy import mixture
from nextpix.format.predictors import glyphs, rows
from nextpix.format.predictors.intensity import features, learning, local_fit
from nextpix.format.values import noise_cells


def test_the_intensity_predictors_clamps_and_traces():
    assert (learning._LARGEST_WEIGHT, local_fit._LARGEST_WEIGHT) == (64, 8)
    assert (features._TRACE, local_fit._TRACE) == (2**-40, 2**-30)


def test_the_longest_shifts_and_numbers():
    assert (mixture.LARGEST_SHIFT, symbols.LARGEST_SHIFT, pyramid._LONGEST_NUMBER) == (22, 22, 32)


def test_the_ends_of_the_noises_cells():
    assert (noise_cells._MOST_TRIES, noise_cells._FINEST, noise_cells._WIDEST) == (1024, 2**-500, 2**500)


def test_what_a_payload_may_hold():
    assert (rows.MOST_SPANS, glyphs.MOST_COVER, glyphs.PIXELS_PER_STAMP) == (2**20, 4, 16)
