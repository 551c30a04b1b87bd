"""The plain decoder, written from the format's description, agrees with the fast one."""

import numpy as np
import pytest
from made_arrays import assert_exact, field, image
from reference import autoencoder as plain

from nextpix.encoder.autoencoder import encode as encode_transformed
from nextpix.encoder.autoencoder import pyramid, step_search
from nextpix.encoder.autoencoder.samples import rms_of
from nextpix.encoder.levels import LEVELS
from nextpix.format import autoencoder, models
from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.decomposition import Decomposition
from nextpix.settings import Settings


def agree(array, model, **settings):
    payload, result = encode_transformed(array, Settings.of(**settings), None, model)
    assert_exact(autoencoder.decode(payload, array.shape, array.dtype, model), result)
    assert_exact(plain.decode(payload, array.shape, array.dtype, model), result)
    return result


def spiky(shape):
    array = field(shape, noise=0)
    array.flat[::301] += 40
    return array


@pytest.mark.parametrize("level", LEVELS)
def test_each_level(level):
    agree(image((21, 30, 3), "u1"), models.shipped(f"autoencoder-{level}"), rms_error=2, level=level)


@pytest.mark.parametrize(
    ("array", "error"),
    [
        (field((23, 17)).astype("f2"), 0.01),
        (spiky((18, 40)), 2e-4),  # shifts and escapes
        (field((300,)).astype("f4"), 0.02),
        ((field((5, 2, 9, 7)) * 1e6).astype("i8") - 2**62, 5e4),
        (np.pad(spiky((6, 6)), 31), 0.05),  # quiet latents and flags
    ],
)
def test_dtypes_and_shapes(array, error):
    agree(array, models.shipped("autoencoder-default"), rms_error=error)


@pytest.mark.parametrize(
    "choices",
    [
        {"depth_banks": (2, 1), "image_banks": ((3, 2), (0, 1), (1, 1))},
        {"channels": 2, "mixing": bytes([90, 90, 90, 166]), "depth_banks": (1, 1), "image_banks": ((2, 3),)},
        {"depth_banks": (3,)},
    ],
)
def test_plans_that_the_encoder_might_choose(monkeypatch, choices):
    monkeypatch.setattr(
        step_search,
        "choose_decomposition",
        lambda model, samples, *_: Decomposition(model, samples.shape, **choices),
    )
    monkeypatch.setattr(pyramid, "_LEAST_FOR_WAYS", 0)
    array = field((10, 11, 13))
    result = agree(array, models.shipped("autoencoder-default"), rms_error=0.03)
    assert rms_of(array, result, None) <= 0.03


def test_the_textbooks_network():
    agree(image((19, 26, 3), "i2"), models.shipped("autoencoder-textbook"), bottleneck=5)


@pytest.mark.parametrize("shape", [(), (5_000_000,), (1300, 1500, 3), (700, 4, 1, 900), (9, 3, 300, 40, 11)])
def test_segments(shape):
    array = np.empty(shape, np.uint8)
    view = segments.arranged(array)
    ours, theirs = [view[box] for box in segments.boxes(view.shape)], plain.segments(array)
    assert [(box.ctypes.data, box.shape, box.squeeze().strides) for box in ours] == [
        (box.ctypes.data, box.shape, box.squeeze().strides) for box in theirs
    ]
    assert sum(box.size for box in ours) == array.size
    assert max(box.size for box in ours) <= segments.LARGEST_SEGMENT
