"""A model's tensors, with one of the shapes in `graphs`."""

from typing import Any, NamedTuple

import numpy as np

from nextpix.runtime.network import Port


class Network(NamedTuple):
    model: Any  # a `Model`, whose module imports this one
    graph: Any

    def ports(self) -> tuple[list[Port], list[Port]]:
        return self.graph.ports(self.model)

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.graph.evaluate(self.model, *inputs)

    def serialise(self) -> bytes:
        """The graph alone, without the tables that only the codec reads."""
        return self.to_proto(every_tensor=False).SerializeToString()

    def to_proto(self, every_tensor: bool) -> Any:
        from onnx import helper, numpy_helper

        nodes, constants = self.graph.nodes(self.model)
        used = {name for node in nodes for name in node.input}
        tensors = {
            name: tensor
            for name, tensor in sorted(self.model.tensors.items())
            if every_tensor or name in used
        }
        inputs, outputs = (
            [
                helper.make_tensor_value_info(
                    port.name, helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype)), port.shape("rows")
                )
                for port in ports
            ]
            for ports in self.ports()
        )
        initializers = [
            numpy_helper.from_array(tensor, name) for name, tensor in (tensors | constants).items()
        ]
        graph = helper.make_graph(nodes, f"nextpix {self.model.role}", inputs, outputs, initializers)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8, producer_name="nextpix"
        )
