import made_planes as made
import numpy as np
import pytest
from reference import category as reference

import nextpix
from nextpix.format import models
from nextpix.format.models.roles.category import COLOURS
from nextpix.format.predictors import category

SHIPPED = ["category-fast", "category-default", "category-max"]
MODELS = [*SHIPPED, "mnist-binary-best"]
SMALL = {
    "mask": made.mask((3, 14, 24)),
    "labels": made.balls((3, 14, 24), 11),
    "page": made.page(5, 3, alphabet=2, noise=0.01),
    "screenshot": made.screenshot(5, 2),
    "narrow": made.balls((20, 3, 4)),
    "many ids": made.noise((1, 3, 17), 70_000),
    "colour noise": made.noise((1, 3, 17), COLOURS),
}


def round_trip(planes, top, model):
    payload = category.encode(planes, top, model)
    decoded = category.decode(memoryview(payload), planes.shape, top, model)
    assert decoded.dtype == (np.uint8 if top < 256 else np.int32)
    np.testing.assert_array_equal(decoded, planes)
    return len(payload)


def altered(model, params=None, **tensors):
    tensors = {name: np.array(tensor, model.tensors[name].dtype) for name, tensor in tensors.items()}
    return models.Model("category", model.params | (params or {}), model.tensors | tensors)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", SMALL)
def test_the_plain_decoder_reads_what_the_encoder_writes(name, kind):
    (planes, top), model = SMALL[kind], models.load(name)
    round_trip(planes, top, model)
    payload = category.encode(planes, top, model)
    np.testing.assert_array_equal(reference.decode(payload, planes.shape, top, model), planes)


def test_the_plain_decoder_follows_strips_foregone_decisions_and_full_tables():
    model = altered(models.load("category-fast"), {"certain": 1024}, table_bits=[11, 11, 11])
    planes = np.tile(np.arange(2100) // 12 % 3, (1, 4, 1))
    planes[0, 3, 1500:2060] = 1
    payload = category.encode(planes, 2, model)
    assert payload != category.encode(planes, 2, altered(model, {"certain": 0}))
    np.testing.assert_array_equal(reference.decode(payload, planes.shape, 2, model), planes)


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize("top", [1, 2, 255, 256, COLOURS - 1, COLOURS])
def test_any_shape_comes_back(name, top):
    for shape in [(1, 1, 1), (1, 1, 4200), (1, 300, 1), (300, 1, 1), (40, 4, 4), (2, 15, 15), (3, 30, 17)]:
        planes = made.noise(shape, top)[0]
        round_trip(planes, top, models.load(name))
        round_trip(np.where(made.noise(shape, 40)[0], top, planes), top, models.load(name))


def test_a_flat_volume_takes_next_to_nothing():
    assert round_trip(np.zeros((16, 256, 256), bool), 1, models.load("category-default")) <= 2


@pytest.mark.parametrize("name", SHIPPED)
def test_repeated_letters_get_cheaper(name):
    repeated, distinct = (
        round_trip(*made.page(30, 30, alphabet), models.load(name)) for alphabet in (8, 9000)
    )
    assert repeated < distinct / 3


def test_the_planes_before_help():
    (planes, top), model = made.balls((24, 64, 64), 12), models.load("category-default")
    shuffled = np.random.default_rng(0).permutation(planes)
    assert round_trip(planes, top, model) < 0.75 * round_trip(shuffled, top, model)


@pytest.mark.parametrize("planes, top", [made.balls((4, 40, 40)), made.page(8, 8), made.screenshot(6, 6)])
def test_damaged_payloads_give_values_in_range_or_an_error(planes, top):
    model, random = models.load("category-default"), np.random.default_rng(0)
    payload = category.encode(planes, top, model)
    for damaged in [b"", payload[:-1], payload[4:], *(random.bytes(size) for size in range(1, 600, 29))]:
        try:
            decoded = category.decode(damaged, planes.shape, top, model)
        except nextpix.CorruptDataError:
            continue
        assert 0 <= decoded.min() <= decoded.max() <= top


def test_a_model_that_looks_as_far_as_it_may_still_round_trips():
    model = models.load("category-fast")
    corners = [
        (back, down, right) for back in (-1, 0, 2) for down in (-24, 3 if back else -1) for right in (-16, 16)
    ]
    windows = model.tensors["windows"].copy()
    windows[:6, :3] = np.minimum(corners[:6], [2, 3, 1])
    far = altered(
        model,
        watched=corners,
        windows=windows,
        rivals=corners[4:],
        match_windows=[(-24, -16, 0, 0), (-1, 1, 255, 0xFFFF)],
        final_weights=np.full_like(model.tensors["final_weights"], 1e4),
        learning_rates=np.full((5, 2), 1e4),
    )
    for planes, top in [made.page(9, 2), made.balls((9, 9, 9)), made.noise((3, 30, 16), 2)]:
        round_trip(planes, top, far)


@pytest.mark.parametrize(
    "name, column, value",
    [
        ("windows", 1, 0),
        ("windows", 2, 2),
        ("windows", 3, 0),
        ("watched", 1, 0),
        ("watched", 2, -17),
        ("rivals", 0, -1),
        ("neighbours", 2, 0),
        ("match_windows", 0, 0),
        ("match_windows", 1, 2),
        ("final_weights", 0, np.nan),
    ],
)
def test_a_model_that_would_read_astray_is_refused(name, column, value):
    model = models.load("category-default")
    tensor = model.tensors[name].copy()
    tensor[0, column] = value
    with pytest.raises(nextpix.ModelError, match="malformed"):
        altered(model, **{name: tensor})
