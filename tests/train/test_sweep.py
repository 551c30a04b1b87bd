import numpy as np
import pytest
import torch
from made_sweeps import fields, fitted, rings, small_model

from nextpix import SettingsError
from nextpix.format.predictors import sweep
from nextpix.train.sweep.design import SweepDesign
from nextpix.train.sweep.fitting import shipped_start
from nextpix.train.sweep.network import SweepNetwork
from nextpix.train.sweep.paths import path_sums, plain_sums

UNSEEN = rings(192, seed=1)


def bits_an_image(model, images):
    return 8 * len(sweep.encode(images.astype(np.int32), int(images.max()), model)) / len(images)


@pytest.mark.parametrize("outputs", [1, 12])
def test_the_kernels_give_the_plain_sums_and_gradients(outputs):
    torch.manual_seed(0)
    shapes = [(32, 48), (20, 32), (20, outputs, 32), (20, outputs, 5)]
    weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
    z, neighbours, d_sums = torch.randn(21, 48), torch.randint(21, (20, 5)), torch.randn(20, outputs, 48)
    fast, plain = (function(z, *weights, neighbours) for function in (path_sums, plain_sums))
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=1e-4)
    gradients = [torch.autograd.grad(sums, weights, d_sums) for sums in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kind", ["binary", "grey"])
def test_the_loss_is_the_code_length(kind):
    model, images = small_model(kind), UNSEEN >= 128 if kind == "binary" else UNSEEN
    design = SweepDesign.of_model(model)
    normalised = design.normalised(images.reshape(len(images), -1).astype(float))
    network = SweepNetwork(design, 20, normalised, model)
    with torch.no_grad():
        loss = network.bits(torch.tensor(normalised.T), torch.zeros(len(images), dtype=torch.long)).sum()
    assert bits_an_image(model, images) == pytest.approx(float(loss) / len(images), rel=0.01)
    assert bits_an_image(network.export(), images) == pytest.approx(bits_an_image(model, images), rel=0.002)


def test_each_path_helps_alone_and_in_either_order():
    neither = bits_an_image(small_model("binary", hidden=0, direct=0), UNSEEN >= 128)
    hidden_alone, direct_alone = small_model("binary", direct=0), small_model("binary", hidden=0)
    assert not hidden_alone.tensors["R"].any() and not direct_alone.tensors["V"].any()
    for model in (hidden_alone, direct_alone, small_model("binary"), small_model("binary", order="random")):
        assert bits_an_image(model, UNSEEN >= 128) < 0.75 * neither


def test_early_stopping_keeps_the_weights_from_before_overfitting():
    noise = np.random.default_rng(0).random((400, 8, 8)) < 0.5
    model = fitted(noise[:200], 200, hidden=64, decay=0, shifted=0, rate=0.02)
    assert bits_an_image(model, noise[200:]) < 66


def test_decay_shrinks_the_weights():
    def size(model):
        return np.abs(model.tensors["U"] * model.tensors["u_unit"]).mean()

    assert size(small_model("binary", decay=10_000)) < size(small_model("binary")) / 2


def test_fields_reach_their_entropy_despite_gaps():
    training = fields(200)
    training[::7, 2, 3], training[::9, 5, 5], training[:, 8, 10] = np.nan, -9999, 1e20
    planes = np.rint((fields(50, 1) - 240) * 100).astype(np.int32)[:, :8].copy()
    bits = 8 * len(sweep.encode(planes, 9000, fitted(training, 40), None, 240, 0.01)) / planes.size
    assert bits < np.log2(10 * np.sqrt(2 * np.pi * np.e)) + 0.25


@pytest.mark.parametrize(
    ("images", "tile"),
    [
        (np.zeros((1, 1)), (1, 1)),
        (rings(1, side=70)[0], (32, 32)),
        (rings(3).astype(">f8") * 1e-200, (12, 12)),
    ],
)
def test_odd_data_gives_a_working_model(images, tile):
    model = fitted(images, 2)
    assert (model.params["height"], model.params["width"]) == tile
    planes, top = np.eye(5, dtype=np.int32)[None], 2 if model.params["components"] else 1
    assert np.array_equal(sweep.decode(sweep.encode(planes, top, model), planes.shape, top, model), planes)


def test_a_shipped_model_is_the_start_only_where_it_fits():
    digits = rings(4, side=28)
    assert shipped_start([digits], "default", {}) == "sweep-mnist-grey"
    assert shipped_start([digits > 0], "default", {"hidden": 200}) == "sweep-mnist-binary"
    assert shipped_start([digits > 0], "default", {"order": "random"}) is None
    assert shipped_start([digits / 255], "default", {}) is None
    assert shipped_start([rings(4)], "default", {}) is None


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": -1},
        {"hidden": 2.5},
        {"order": "spiral"},
        {"tile": (200, 200)},
        {"dropout": 1},
        {"components": 0},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        fitted(rings(4), 1, **options)


def test_a_start_of_another_shape_is_refused():
    with pytest.raises(SettingsError, match="another hidden"):
        fitted(rings(4), 1, small_model("grey"), hidden=21)
