"""The model of overlapping blocks: its checks, its filter banks, and training it."""

import numpy as np
import onnxruntime
import pytest
import torch
from made_arrays import field
from skimage import data

import nextpix
from nextpix.encoder.autoencoder.decomposition import choose_decomposition
from nextpix.encoder.autoencoder.pyramid import analyse, encode_pyramid
from nextpix.format import models
from nextpix.format.autoencoder.banks import Axis
from nextpix.format.models.graphs import stack
from nextpix.format.models.roles import autoencoder as role
from nextpix.train import train
from nextpix.train.autoencoder import design, examples, predictor, sources

MODEL = models.shipped("autoencoder-default")


@pytest.mark.parametrize("bank", range(MODEL.params["banks"]))
def test_a_bank_restores_any_length(bank):
    rng = np.random.default_rng(bank)
    for length in (1, 2, 5, 16, 17, 43):
        samples, axis = rng.integers(-(10**5), 10**5, (2, length, 19)).astype("f4"), Axis(MODEL, bank, length)
        np.testing.assert_allclose(axis.synthesise(axis.analyse(samples)), samples, atol=2)


def test_the_wavelet_sees_nothing_in_a_cubic():
    cubic = (np.arange(64, dtype="f4") ** 3)[None, :, None].copy()
    assert np.abs(Axis(MODEL, 1, 64).analyse(cubic)[0, 37:59]).max() < 0.1


@pytest.mark.parametrize("name", ["autoencoder-default", "autoencoder-textbook"])
def test_the_file_runs_in_stock_onnxruntime(name):
    model, rng = models.shipped(name), np.random.default_rng(0)
    ports, _ = model.network.ports()
    inputs = [rng.choice(port.extremes, (2, port.width)).astype(port.dtype) for port in ports]
    feed = {port.name: rows.reshape(port.shape(2)) for port, rows in zip(ports, inputs, strict=True)}
    outputs = onnxruntime.InferenceSession(models.to_onnx(model)).run(None, feed)
    for got, wanted in zip(outputs, model.network.evaluate(*inputs), strict=True):
        np.testing.assert_array_equal(got.reshape(2, -1), wanted)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("taps", (0, 0), (0, 0, 1, 0, 0)),  # a later band
        ("taps", (1, 0), (0, 0, 0, 0, 2)),  # the same pass
        ("taps", (0, 0), (0, -1, 0, 3, 0)),  # beyond the margin
        ("taps", (0, 0), (5, 0, 0, 0, 0)),
        ("groups", 0, 9),
        ("starts", (3, 0, 5), 0),
        ("transitions", (0, 0), 63),
        ("tap_means", (0, 0, 0, 0), np.nan),
        ("synthesis1", 0, 1 << 22),
    ],
)
def test_a_model_that_could_mislead_the_kernels_is_refused(name, place, value):
    tensor = MODEL.tensors[name].copy()
    tensor[place] = value
    with pytest.raises(nextpix.ModelError, match="malformed"):
        models.Model("autoencoder", MODEL.params, MODEL.tensors | {name: tensor})


def test_training_sees_what_the_codec_sees():
    crop, seen = (field((3, 64, 64), noise=0.1) * 600).astype("f4"), []
    pyramid = analyse(choose_decomposition(MODEL, crop, 3, sources.STEP), crop)
    encode_pyramid(pyramid, sources.STEP, lambda *stage: seen.append(stage))
    stage, relatives, _, latents, log = seen[-1]
    # With the logged levels in place of the targets, each example carries the codec's own answer.
    levels = log[:, 0] // 2 // predictor.SHAPES + role.LEVELS_PER_OCTAVE * log[:, 1]
    is_modelled = (log[:, 0] >= 0) & (log[:, 0] // 2 < role.SCALE_LEVELS * predictor.SHAPES)
    answers = np.where(is_modelled, levels, -1) * sources.STEP
    drawn = examples.draw(stage, relatives, answers, latents, is_modelled, 1, np.random.default_rng(0))
    network = predictor.Predictor(
        MODEL.tensors["groups"], sum(role.blocks(MODEL)), design.DESIGNS["default"].hidden
    )
    network.start_from(MODEL)
    scale, bias = MODEL.tensors["output_scale"], network.stack.layers[-1].bias.detach()

    def exact_outputs(inputs):
        (sums,) = stack.evaluate(MODEL, inputs.detach().round().numpy())
        return torch.from_numpy(sums * scale / [role.LEVELS_PER_OCTAVE, predictor.SHAPES, 1]) + bias

    network.stack.forward = exact_outputs
    ours = network(torch.from_numpy(drawn.taps), torch.from_numpy(drawn.kinds))[1].detach().numpy()
    agrees = (np.floor(ours.clip(0)) == drawn.targets)[drawn.targets >= 0]
    assert len(agrees) > 1000 and agrees.mean() > 0.99  # torch adds the taps in another order


@pytest.mark.parametrize("from_scratch", [False, True])
def test_a_trained_model_meets_the_target(from_scratch):
    picture = data.camera()[:200, 100:300]
    options = {"from_scratch": from_scratch, "held_back": 0, "cpu_clock": True}
    model = train([picture, field((4, 30, 30))], "autoencoder", seconds=1.5, **options).model
    blob = nextpix.encode(picture, rms_error=4, model=model)
    assert nextpix.info(blob)["models"][0]["sha256"] == model.sha256 != MODEL.sha256
    assert np.mean((nextpix.decode(blob, model=model) - picture.astype(float)) ** 2) <= 16
    assert len(blob) < 1.6 * len(nextpix.encode(picture, rms_error=4))


def test_data_without_variation_is_refused():
    with pytest.raises(nextpix.SettingsError, match="not constant"):
        train([np.ones((9, 9)), np.eye(9, dtype=bool)], "autoencoder", seconds=1)
