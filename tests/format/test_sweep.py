import numpy as np
import onnxruntime
import pytest
from made_sweeps import fields, rings, small_model
from reference import sweep as reference

import nextpix
from nextpix import inspection
from nextpix.format import models
from nextpix.format.predictors import sweep
from nextpix.runtime.session import borrow_session

TOPS = {"binary": 1, "grey": 255}


def levels(kind, count, seed=1):
    images = rings(count, seed)
    return (images >= 128 if kind == "binary" else images).astype(np.int32)


@pytest.mark.parametrize("kind", TOPS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5000, 1, 1), (3, 5, 7), (2, 13, 40), (1, 1, 900), (1030, 12, 12)]
)
def test_any_shape_comes_back_even_if_it_is_noise(kind, shape):
    planes = np.random.default_rng(0).integers(0, TOPS[kind], shape, np.int32, endpoint=True)
    payload = sweep.encode(planes, TOPS[kind], small_model(kind))
    assert np.array_equal(sweep.decode(payload, shape, TOPS[kind], small_model(kind)), planes)


@pytest.mark.parametrize("scale", [(0, 1), (-1e308, 1e308), (5, 0), (np.nan, np.inf), (100, -3)])
def test_a_wrong_scale_costs_only_bytes(scale):
    top, model = 2**24 - 1, small_model("grey")
    planes = np.random.default_rng(0).choice([0, 1, 12345, top - 1, top], (2, 12, 12)).astype(np.int32)
    payload = sweep.encode(planes, top, model, None, *scale)
    assert np.array_equal(sweep.decode(payload, planes.shape, top, model), planes)


@pytest.mark.parametrize("kind", TOPS)
def test_what_lies_under_gaps_is_not_coded(kind):
    planes, top, model = levels(kind, 5), TOPS[kind], small_model(kind)
    gaps = np.random.default_rng(0).random(planes.shape) < 0.3
    payload = sweep.encode(planes, top, model, gaps)
    assert payload == sweep.encode(np.where(gaps, top, planes), top, model, gaps)
    assert np.array_equal(sweep.decode(payload, planes.shape, top, model, gaps)[~gaps], planes[~gaps])


@pytest.mark.parametrize(
    ("kind", "options"), [("binary", {}), ("binary", {"order": "random"}), ("grey", {}), ("fields", {})]
)
@pytest.mark.parametrize("shape", [(1, 15, 14), (66, 3, 4)])
def test_the_plain_decoder_agrees(kind, options, shape):
    model, scale = small_model(kind, **options), (240.0, 0.01) if kind == "fields" else (0, 1)
    source = np.rint((fields(66, 1) - 240) * 100).astype(np.int32) if kind == "fields" else levels(kind, 66)
    planes = np.tile(source, (1, 2, 2))[: shape[0], : shape[1], : shape[2]].copy()
    top, gaps = TOPS.get(kind, 9000), np.random.default_rng(0).random(shape) < 0.1
    payload = sweep.encode(planes, top, model, gaps, *scale)
    assert np.array_equal(reference.decode(payload, shape, top, model, gaps), planes * ~gaps)


@pytest.mark.parametrize("kind", TOPS)
def test_damaged_payloads_give_levels_in_range_or_an_error(kind):
    planes, top, model = levels(kind, 3), TOPS[kind], small_model(kind)
    payload, random = sweep.encode(planes, top, model, None, 0.5, 1), np.random.default_rng(0)
    decoded = []
    for _ in range(100):
        damaged = bytearray(payload[: random.integers(len(payload) // 2, len(payload) + 1)])
        damaged[random.integers(len(damaged))] ^= random.integers(1, 256)
        try:
            decoded.append(sweep.decode(bytes(damaged), planes.shape, top, model))
        except nextpix.CorruptDataError:
            continue
    assert 0 <= np.min(decoded) <= np.max(decoded) <= top


@pytest.mark.parametrize("name", ["sweep-mnist-binary", "sweep-mnist-grey"])
def test_the_file_runs_in_plain_onnxruntime_as_the_integer_step(name):
    model, random = models.shipped(name), np.random.default_rng(0)
    ports = model.network.ports()[0]
    session = onnxruntime.InferenceSession(models.to_onnx(model))
    for step in (0, 300, 783):
        inputs = [
            random.integers(*port.extremes, (5, port.width), endpoint=True).astype(port.dtype)
            for port in ports
        ]
        inputs[0][:], inputs[3][:] = max(step - 1, 0), step
        state, sums = session.run(None, {port.name: rows for port, rows in zip(ports, inputs, strict=True)})
        expected = model.network.evaluate(*inputs)
        assert np.array_equal(state, expected[0]) and np.array_equal(sums[0], expected[1])
    with borrow_session(model.network, 64, 4) as own:
        assert not own.uses_reference


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("order", lambda order: order * 0),
        ("neighbours", lambda neighbours: neighbours + 60000),
        ("neighbours", lambda neighbours: neighbours[:, :-1]),
        ("V", lambda V: V[:, :, :-1]),
        ("b", lambda b: b + 2**40),
        ("units", lambda units: units * 0),
        ("means", lambda means: means * np.nan),
        ("views", lambda views: views[:1]),
        ("normal_cdf", lambda table: table[:1]),
    ],
)
def test_a_malformed_model_is_refused(name, change):
    model = small_model("grey")
    with pytest.raises(nextpix.ModelError, match="malformed"):
        models.Model("sweep", model.params, model.tensors | {name: change(model.tensors[name])})


def test_samples_follow_the_seed_and_look_like_the_data():
    for kind, real in [("binary", rings(600) >= 128), ("grey", rings(600)), ("fields", fields(200))]:
        model = nextpix.load_model(small_model(kind))
        drawn = model.sample(300, 1)
        assert drawn.shape == (300, *real.shape[1:]) and drawn.dtype.kind == real.dtype.kind
        assert np.array_equal(drawn, model.sample(300, 1)) and not np.array_equal(drawn, model.sample(300, 2))
        assert np.abs(drawn.mean(0) - real.mean(0)).mean() < 0.25 * real.std(0).mean()
        assert drawn.std(0).mean() == pytest.approx(real.std(0).mean(), rel=0.25)


def test_filters_lie_where_their_pixels_do():
    model = small_model("binary", order="random")
    by_step = inspection.filters(model, "U", 100).reshape(20, -1)[:, model.tensors["order"]]
    assert sorted(map(tuple, by_step)) == sorted(map(tuple, model.tensors["U"].T))
    last = inspection.filters(model, "R", 2)[1].ravel()[model.tensors["order"]]
    assert np.array_equal(last[model.tensors["neighbours"][-1]], model.tensors["R"][-1, :, 0])
