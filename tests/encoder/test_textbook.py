"""The textbook's network: `bottleneck`, and training it."""

import numpy as np
import pytest
from made_arrays import field, image
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data

import nextpix
from nextpix.format.models.roles.autoencoder import LAYER_UNIT
from nextpix.train import train

PICTURE = data.camera()[100:356, 150:406]


@pytest.fixture(scope="module")
def model():
    options = {"block": 8, "bottleneck": 5, "from_scratch": True, "held_back": 0}
    return train(PICTURE, "autoencoder", seconds=20, cpu_clock=True, **options).model  # it ends far sooner


def principal_components(blocks, count):
    return np.linalg.svd(blocks - blocks.mean(0), full_matrices=False).Vh[:count]


def test_the_hidden_layer_spans_the_principal_components(model):
    components = principal_components(sliding_window_view(PICTURE, (8, 8)).reshape(-1, 64).astype(float), 5)
    for weights in (model.tensors["encoder"], model.tensors["decoder"].T):
        cosines = np.linalg.svd(components @ weights.T / LAYER_UNIT, compute_uv=False)
        np.testing.assert_allclose(cosines, 1, atol=2e-3)


def test_its_error_is_near_the_least_that_five_components_allow(model):
    blocks = PICTURE.reshape(32, 8, 32, 8).swapaxes(1, 2).reshape(-1, 64).astype(float)
    components, centred = principal_components(blocks, 5), blocks - blocks.mean(0)
    least = np.mean((centred - centred @ components.T @ components) ** 2)
    blob = nextpix.encode(PICTURE, bottleneck=5, model=model)
    error = np.mean((nextpix.decode(blob, model=model) - PICTURE.astype(float)) ** 2)
    assert 0.95 * least < error < 1.1 * least
    assert PICTURE.size / len(blob) > 64 / 5


@pytest.mark.parametrize(
    "array", [PICTURE[:61, :83], field((3, 30, 41)).astype("f4"), image((20, 30, 3), "i8")]
)
def test_a_wider_bottleneck_loses_less_without_a_model(array):
    errors = [
        np.std(nextpix.decode(nextpix.encode(array, bottleneck=q)) - array.astype(float))
        for q in (1, 5, 20, 64)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 50


def test_a_model_that_cannot_serve_the_setting_is_refused(model):
    for settings, cause in [
        ({"bottleneck": 65}, "at most 64"),
        ({"bottleneck": 6, "model": model}, "at most 5"),
        ({"rms_error": 1, "model": model}, "give `bottleneck`"),
        ({"bottleneck": 5, "model": "autoencoder-default"}, "give `rms_error`"),
    ]:
        with pytest.raises(nextpix.SettingsError, match=cause):
            nextpix.encode(PICTURE, **settings)


@pytest.mark.parametrize(
    "options", [{"block": 1}, {"block": 33}, {"block": 2.5}, {"block": 4, "bottleneck": 17}]
)
def test_impossible_networks_are_refused(options):
    with pytest.raises(nextpix.SettingsError, match=list(options)[-1]):
        train(PICTURE, "autoencoder", seconds=1, **options)
