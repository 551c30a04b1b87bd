"""A network as a session sees it: its ports, its graph as ONNX, and its plain reference."""

from typing import Any, NamedTuple

import numpy as np


class Port(NamedTuple):
    """An input or output. In Python it is an array of shape (rows, width)."""

    name: str
    dtype: Any
    width: int
    leading_ones: int = 0  # axes of length one that the graph wants before the rows
    extremes: tuple[int, int] = (0, 255)  # of an input, for the session's self-test

    def shape(self, rows: Any) -> list[Any]:
        return [1] * self.leading_ones + [rows, self.width]


class Network(NamedTuple):
    model: Any  # a `Model`, which has the tensors
    graph: Any  # one of the shapes in `format.models.graphs`

    def ports(self) -> tuple[list[Port], list[Port]]:
        return self.graph.ports(self.model)

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.graph.evaluate(self.model, *inputs)

    def serialise(self) -> bytes:
        """The graph alone, without the tables that only the codec reads."""
        return self.to_proto(every_tensor=False).SerializeToString()

    def to_proto(self, every_tensor: bool) -> Any:
        from onnx import helper, numpy_helper

        def declared(port: Port) -> Any:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
            return helper.make_tensor_value_info(port.name, element, port.shape("rows"))

        nodes, constants = self.graph.nodes(self.model)
        used = {name for node in nodes for name in node.input}
        own = [item for item in sorted(self.model.tensors.items()) if every_tensor or item[0] in used]
        initializers = [numpy_helper.from_array(tensor, name) for name, tensor in [*own, *constants.items()]]
        inputs, outputs = (list(map(declared, ports)) for ports in self.ports())
        graph = helper.make_graph(nodes, f"nextpix {self.model.role}", inputs, outputs, initializers)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8, producer_name="nextpix"
        )
