"""A linear transform: one matrix of whole numbers, held in float64.

Whole numbers multiply and add exactly, in any order, while their sums stay within 2^53. So the product has
the same bits whichever kernel onnxruntime picks. A model holds several transforms, so each is an object.
"""

from typing import Any

import numpy as np
from onnx import helper

from nextpix.format.models.model import Model
from nextpix.runtime.network import Port

LARGEST_INPUT = 1 << 30
LARGEST_ROW_SUM = 1 << 23
COLUMNS = 272  # vectors in one row of a port. Tuning only: a power of two would crowd the cache


class _MatrixPort(Port):
    """Each row is a matrix, with one vector in each column."""

    def shape(self, rows: Any) -> list[Any]:
        return [rows, self.width // COLUMNS, COLUMNS]


class Transform:
    def __init__(self, name: str, matrix: np.ndarray) -> None:
        self.name = name
        self.matrix = matrix.astype(np.int64)  # (outputs, inputs)

    def check(self, model: Model) -> None:
        if np.abs(self.matrix).sum(1).max() > LARGEST_ROW_SUM:
            raise model.malformed(f"the sums of {self.name} can pass 2^53")

    def ports(self, model: Model) -> tuple[list[Port], list[Port]]:
        outputs, inputs = self.matrix.shape
        extremes = (-LARGEST_INPUT, LARGEST_INPUT)
        source = _MatrixPort(f"{self.name}_inputs", np.float64, inputs * COLUMNS, extremes=extremes)
        return [source], [_MatrixPort(f"{self.name}_outputs", np.float64, outputs * COLUMNS)]

    def nodes(self, model: Model) -> tuple[list[Any], dict[str, np.ndarray]]:
        matrix, inputs, outputs = (f"{self.name}_{part}" for part in ("matrix", "inputs", "outputs"))
        return [helper.make_node("MatMul", [matrix, inputs], [outputs])], {matrix: self.matrix.astype("f8")}

    def evaluate(self, model: Model, inputs: np.ndarray) -> list[np.ndarray]:
        products = self.matrix @ inputs.astype(np.int64).reshape(len(inputs), -1, COLUMNS)
        return [products.reshape(len(inputs), -1).astype(np.float64)]
