"""A stack of layers: bytes in, bytes between the layers, int32 sums out.

Tensors: `weights0`, `bias0`, ... for the hidden layers, and `output_weights`. Parameters: `layers`,
`shift0`, ..., and `shows_hidden`, which ends the graph at the last hidden layer, for a predictor
that applies the output layer itself and lets it learn.
"""

from typing import Any

import numpy as np
from onnx import helper

from nextpix.format.models.model import Model
from nextpix.runtime.network import Port

LARGEST_WEIGHT = 64  # beyond it, AVX2's 16-bit pair sums saturate
LARGEST_SHIFT = 16
LARGEST_SUM = (1 << 24) - 1  # onnxruntime rescales in float32
_WIDTHS = range(1, 1025)


def check(model: Model, inputs: int, outputs: int) -> None:
    width = inputs
    model.param("shows_hidden", 0, 1)
    for layer in range(model.param("layers", 1, 8)):
        model.param(f"shift{layer}", 0, LARGEST_SHIFT)
        shape = (_WIDTHS, width, 1, 1)
        weights = model.tensor(f"weights{layer}", np.int8, shape, -LARGEST_WEIGHT, LARGEST_WEIGHT)
        width = len(weights)
        bias = model.tensor(f"bias{layer}", np.int32, (width,), -LARGEST_SUM, LARGEST_SUM)
        if (255 * np.abs(weights).sum((1, 2, 3), np.int64) + np.abs(bias)).max() > LARGEST_SUM:
            raise model.malformed(f"the sums of layer {layer} can pass 2^24")
    model.tensor("output_weights", np.int8, (width, outputs), -LARGEST_WEIGHT, LARGEST_WEIGHT)


def ports(model: Model) -> tuple[list[Port], list[Port]]:
    hidden, outputs = model.tensors["output_weights"].shape
    shown = model.params["shows_hidden"]
    result = Port("hidden", np.uint8, hidden, 2) if shown else Port("sums", np.int32, outputs, 2)
    return [Port("inputs", np.uint8, model.tensors["weights0"].shape[1], 2)], [result]


def nodes(model: Model) -> tuple[list[Any], dict[str, np.ndarray]]:
    constants = {"one": np.array(1, "f4"), "zero_u8": np.array(0, "u1"), "zero_i8": np.array(0, "i1")}
    # onnxruntime convolves with the channels last, so both transposes cancel against its own.
    graph = [helper.make_node("Transpose", ["inputs"], ["layer0"], perm=[0, 3, 1, 2])]
    layers = model.params["layers"]
    for k in range(layers):
        constants[f"divisor{k}"] = np.array(1 << model.params[f"shift{k}"], "f4")
        operands = [f"layer{k}", "one", "zero_u8", f"weights{k}", "one", "zero_i8", f"divisor{k}", "zero_u8"]
        graph.append(helper.make_node("QLinearConv", [*operands, f"bias{k}"], [f"layer{k + 1}"]))
    graph.append(helper.make_node("Transpose", [f"layer{layers}"], ["hidden"], perm=[0, 2, 3, 1]))
    if not model.params["shows_hidden"]:
        graph.append(helper.make_node("MatMulInteger", ["hidden", "output_weights"], ["sums"]))
    return graph, constants


def evaluate(model: Model, inputs: np.ndarray) -> list[np.ndarray]:
    hidden = inputs.astype(np.int64)
    for k in range(model.params["layers"]):
        sums = hidden @ model.tensors[f"weights{k}"][:, :, 0, 0].T + model.tensors[f"bias{k}"]
        hidden = np.clip(shift_half_to_even(sums, model.params[f"shift{k}"]), 0, 255)
    if model.params["shows_hidden"]:
        return [hidden.astype(np.uint8)]
    return [(hidden @ model.tensors["output_weights"]).astype(np.int32)]


def shift_half_to_even(numbers: np.ndarray, shift: int) -> np.ndarray:
    if shift == 0:
        return numbers
    return (numbers + (1 << (shift - 1)) - 1 + (numbers >> shift & 1)) >> shift
