"""One step of the sweep, for many images at once: state and last pixel in, new state and sums out.

    new_state = state + last_pixel * U[last_step]
    sums      = clip(new_state, 0, CEILING) @ V[step] + window @ R[step] * DIRECT_GAIN

All rows are at the step of the first. Every number is whole and stays below 2^53, so float64, which
onnxruntime multiplies fast, gives the same bits in any order of summation.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nextpix.format.models.model import Model
from nextpix.runtime.network import Port

MOST_PIXELS = 1 << 14
MOST_HIDDEN = 1 << 12
LARGEST_WINDOW = 1 << 10
LARGEST_INPUT = (1 << 15) - 1
LARGEST_V, LARGEST_R = 127, 32767
DIRECT_GAIN = 256
CEILING = 1 << 33  # with the limits above, each path's sum stays below 2^52


def check(model: Model, pixels: int, outputs: int) -> None:
    hidden = model.tensor("U", np.int16, (pixels, range(1, MOST_HIDDEN + 1)), -32767, 32767).shape[1]
    model.tensor("b", np.int64, (hidden,), -CEILING, CEILING)
    model.tensor("V", np.int8, (pixels, hidden, outputs), -LARGEST_V, LARGEST_V)
    model.tensor("R", np.int16, (pixels, range(1, LARGEST_WINDOW + 1), outputs), -LARGEST_R, LARGEST_R)


def ports(model: Model) -> tuple[list[Port], list[Port]]:
    hidden, (pixels, window, outputs) = len(model.tensors["b"]), model.tensors["R"].shape
    middle, any_input = (pixels // 2, pixels // 2), (-LARGEST_INPUT, LARGEST_INPUT)
    inputs = [
        Port("last_step", np.int64, 1, extremes=middle),
        Port("last_pixel", np.float64, 1, extremes=any_input),
        Port("state", np.float64, hidden, extremes=(-CEILING, CEILING)),
        Port("step", np.int64, 1, extremes=middle),
        Port("window", np.float64, window, extremes=any_input),
    ]
    return inputs, [Port("new_state", np.float64, hidden), Port("sums", np.float64, outputs, 1)]


def nodes(model: Model) -> tuple[list[Any], dict[str, np.ndarray]]:
    constants = {
        "first": np.array(0, "i8"),
        "zero": np.array(0, "f8"),
        "ceiling": np.array(CEILING, "f8"),
        "direct_gain": np.array(DIRECT_GAIN, "f8"),
    }
    node = helper.make_node
    graph = [node("Gather", [step, "first"], [f"shared_{step}"]) for step in ("last_step", "step")]
    for name, step in (("U", "last_step"), ("V", "step"), ("R", "step")):
        graph.append(node("Gather", [name, f"shared_{step}"], [f"stored_{name}"]))
        graph.append(node("Cast", [f"stored_{name}"], [f"this_{name}"], to=TensorProto.DOUBLE))
    graph += [
        node("Gemm", ["last_pixel", "this_U", "state"], ["new_state"]),
        node("Clip", ["new_state", "zero", "ceiling"], ["hidden"]),
        node("MatMul", ["hidden", "this_V"], ["hidden_sums"]),
        node("MatMul", ["window", "this_R"], ["window_sums"]),
        node("Mul", ["window_sums", "direct_gain"], ["direct_sums"]),
        node("Add", ["hidden_sums", "direct_sums"], ["sums"]),
    ]
    return graph, constants


def evaluate(model: Model, *inputs: np.ndarray) -> list[np.ndarray]:
    last_step, last_pixel, state, step, window = (numbers.astype(np.int64) for numbers in inputs)
    U, V, R = (model.tensors[name] for name in "UVR")
    new_state = state + last_pixel * U[last_step[0, 0]]
    hidden_sums = np.clip(new_state, 0, CEILING) @ V[step[0, 0]]
    direct_sums = window @ R[step[0, 0]] * DIRECT_GAIN
    return [new_state.astype(np.float64), (hidden_sums + direct_sums).astype(np.float64)]
