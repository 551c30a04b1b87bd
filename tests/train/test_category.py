import itertools

import made_planes as made
import numpy as np
import pytest
import torch

import nextpix
from nextpix.format import models
from nextpix.format.predictors import category
from nextpix.train.category import decisions, examples
from nextpix.train.category.design import DESIGNS
from nextpix.train.category.fitting import fit
from nextpix.train.category.network import CategoryNetwork
from nextpix.train.loop import Budget


def steps(count):
    """A budget whose clock ticks when it is read, so that the result does not depend on the machine."""
    torch.manual_seed(0)
    return Budget(count, clock=itertools.count().__next__, device="cpu")


def test_training_sees_the_cost_that_the_codec_pays():
    shipped = models.load("category-max")
    fixed = {"learning_rates": np.zeros_like(shipped.tensors["learning_rates"])}
    model = models.Model("category", shipped.params, shipped.tensors | fixed)
    example = made.screenshot(12, 12)
    batches = decisions.record(examples.plain_supplies([example]), model, 1, np.random.default_rng(0), bool)
    network = CategoryNetwork.from_model(model)
    bits = sum(network(batch).item() * len(batch.answers) for batch in batches)
    assert bits / 8 == pytest.approx(len(category.encode(*example, model)), rel=0.05)


def test_a_model_learns_the_users_shapes():
    start = models.load("category-fast")
    arrays = [made.page(3, 3, seed=0)[0][0], made.page(3, 4, seed=0)[0][0], made.page(4, 3, seed=0)[0][0]]
    model = fit(arrays, start, steps(150), rate=0.008)
    unseen = made.page(3, 5, seed=0)[0][0]
    blob = nextpix.encode(unseen, model=model)
    np.testing.assert_array_equal(nextpix.decode(blob, model=model), unseen)
    assert len(category.encode(unseen[None], 1, model)) < 0.9 * len(category.encode(unseen[None], 1, start))


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_makes_a_working_model(design):
    model, (planes, top) = CategoryNetwork.from_design(DESIGNS[design]).export(), made.balls((3, 20, 20))
    np.testing.assert_array_equal(
        category.decode(category.encode(planes, top, model), planes.shape, top, model), planes
    )


def test_made_up_examples_are_planes_of_ids():
    random, field = np.random.default_rng(0), made.noise((20, 60, 60), 999)[0]
    for source in examples.general_supplies([made.mask((20, 30, 30)), made.balls((1, 90, 90))], [field]):
        for planes, top in (source.draw(random) for _ in range(8)):
            assert planes.ndim == 3
            assert 0 <= planes.min() <= planes.max() <= top


def test_data_without_categories_is_refused():
    field = np.add.outer(np.arange(64), np.arange(64)) * 9 + made.noise((64, 64), 50)[0]
    with pytest.raises(nextpix.SettingsError, match="no masks, labels or graphics"):
        fit([field], None, steps(5))
