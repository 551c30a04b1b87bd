"""Model files and their stack of layers, written plainly from docs/format/models.md."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np
import onnx

SHIPPED = Path(__file__).parents[2] / "exported_models"


class Model:
    def __init__(self, path):
        proto = onnx.load(path)
        (about,) = (json.loads(entry.value) for entry in proto.metadata_props if entry.key == "nextpix")
        stored = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.role, self.params = about["role"], about["params"]
        self.tensors = {name: onnx.numpy_helper.to_array(stored[name]) for name in sorted(about["tensors"])}
        outline = [[name, tensor.dtype.name, tensor.shape] for name, tensor in self.tensors.items()]
        text = json.dumps([self.role, self.params, outline], sort_keys=True, separators=(",", ":"))
        content = b"".join(tensor.tobytes() for tensor in self.tensors.values())
        self.sha256 = hashlib.sha256(text.encode() + content).hexdigest()


@functools.cache
def shipped(number):
    index = json.loads((SHIPPED / "index.json").read_bytes())
    (name,) = (name for name, entry in index.items() if entry["id"] == number)
    model = Model(SHIPPED / f"{name}.onnx")
    assert model.sha256 == index[name]["sha256"]
    return model


def stack(model, rows):
    rows = np.array(rows, np.int64)
    for k in range(model.params["layers"]):
        sums = rows @ model.tensors[f"weights{k}"][:, :, 0, 0].T + model.tensors[f"bias{k}"]
        rows = np.clip(np.rint(sums / 2 ** model.params[f"shift{k}"]), 0, 255).astype(np.int64)
    return rows if model.params["shows_hidden"] else rows @ model.tensors["output_weights"]
