import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import nextpix
from nextpix import ModelError
from nextpix.format import models
from nextpix.format.models.shipped_names import FOLDER, INDEX


@pytest.fixture
def proto():
    return onnx.load_model_from_string((FOLDER / "intensity-fast.onnx").read_bytes())


def initializer(proto, name):
    return next(tensor for tensor in proto.graph.initializer if tensor.name == name)


@pytest.mark.parametrize("name", INDEX)
def test_a_shipped_file_equals_the_reference_in_stock_onnxruntime(name):
    model, random = models.shipped(name), np.random.default_rng(0)
    ports, _ = model.network.ports()
    inputs = [random.integers(*p.extremes, (50, p.width), endpoint=True).astype(p.dtype) for p in ports]
    for rows, port in zip(inputs, ports, strict=True):
        rows[:2] = np.reshape(port.extremes, (2, 1))
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx", providers=["CPUExecutionProvider"])
    results = session.run(None, {p.name: x.reshape(p.shape(50)) for p, x in zip(ports, inputs, strict=True)})
    for result, expected in zip(results, model.network.evaluate(*inputs), strict=True):
        assert np.array_equal(result.reshape(50, -1), expected)
        assert len(np.unique(expected)) > 2


@pytest.mark.parametrize("name", INDEX)
def test_a_shipped_model_has_a_card_with_its_hash(name):
    assert nextpix.load_model(name).sha256 in (FOLDER / f"{name}.md").read_text(encoding="utf-8")


def test_the_shipped_models_are_listed_and_small():
    assert {path.stem for path in FOLDER.glob("*.onnx")} == set(INDEX)
    assert len({entry["id"] for entry in INDEX.values()}) == len(INDEX)
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 10_000_000


def test_a_model_is_the_same_from_any_path_and_through_pickle(tmp_path):
    path = tmp_path / "modèle 1.ONNX"
    path.write_bytes(models.to_onnx(models.shipped("intensity-fast")))
    model = pickle.loads(pickle.dumps(nextpix.load_model(path)))
    assert (model.name, model.sha256) == ("intensity-fast", INDEX["intensity-fast"]["sha256"])


def test_an_altered_tensor_is_refused_by_hash(proto):
    bias = initializer(proto, "bias0")
    bias.raw_data = bytes([bias.raw_data[0] ^ 1]) + bias.raw_data[1:]
    with pytest.raises(ModelError, match=f"{INDEX['intensity-fast']['sha256']} has been altered"):
        models.from_onnx(proto.SerializeToString())


def test_the_graph_in_a_file_is_not_used(proto):
    for node in proto.graph.node:
        node.op_type = "Exp"
    model = models.from_onnx(proto.SerializeToString())
    assert models.to_onnx(model) == (FOLDER / "intensity-fast.onnx").read_bytes()


def test_a_tensor_in_another_file_is_not_read(proto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bias = initializer(proto, "bias0")
    (tmp_path / "bias.bin").write_bytes(bias.raw_data)
    onnx.external_data_helper.set_external_data(bias, "bias.bin")
    bias.ClearField("raw_data")
    with pytest.raises(ModelError, match="damaged"):
        models.from_onnx(proto.SerializeToString())


@pytest.mark.parametrize(("key", "value"), [("format", 2), ("role", "oracle"), ("params", {})])
def test_a_newer_model_says_to_upgrade(proto, key, value):
    entry = proto.metadata_props[0]
    entry.value = json.dumps(json.loads(entry.value) | {key: value})
    with pytest.raises(ModelError, match="upgrade nextpix"):
        models.from_onnx(proto.SerializeToString())


def test_a_tensor_of_a_newer_type_says_to_upgrade(proto):
    initializer(proto, "bias0").data_type = onnx.TensorProto.BFLOAT16
    with pytest.raises(ModelError, match="type 16; upgrade nextpix"):
        models.from_onnx(proto.SerializeToString())


@pytest.mark.parametrize("content", [b"", b"not a model", b"\xff" * 100])
def test_other_files_are_refused(content):
    with pytest.raises(ModelError, match="not a nextpix model"):
        models.from_onnx(content)


def test_a_missing_file_names_the_shipped_models():
    with pytest.raises(ModelError, match=r"'intensity-fats'.*intensity-fast"):
        nextpix.load_model("intensity-fats")


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("weights0", (0, 0), 65, "values outside"),
        ("bias0", 0, 2**24 - 1, "can pass"),
        ("contrasts", (3, 0), (1, 0, 0, 0), "not yet decoded"),
        ("contrasts", (3, 0), (1, 3, 0, 0), "out of reach"),
        ("direct_taps", (0, 0, 0), (1, 1, 0, 0), "planes that exist"),
        ("components", (0, 0, 2), 0, "positive"),
        ("scales", 0, np.nan, "values outside"),
        ("normal_cdf", 400, 0, "must not fall"),
    ],
)
def test_numbers_that_would_mislead_a_kernel_are_refused(name, index, value, cause):
    model = models.shipped("intensity-default")
    tensor = model.tensors[name].copy()
    tensor[index] = value
    with pytest.raises(ModelError, match=cause):
        models.Model(model.role, model.params, model.tensors | {name: tensor})
