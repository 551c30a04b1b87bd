"""The shapes of network. Each module here has:

- `ports(model)`: the inputs and the outputs, as two lists of `Port`;
- `nodes(model)`: the ONNX nodes, and the constants that they need beside the model's tensors;
- `evaluate(model, *inputs)`: the outputs by the plain integer reference, which defines the network.
"""

from typing import Any, NamedTuple


class Port(NamedTuple):
    """An input or output. In Python it is an array of shape (rows, width)."""

    name: str
    dtype: Any
    width: int
    leading_ones: int = 0  # axes of length one that the graph wants before the rows
    extremes: tuple[int, int] = (0, 255)  # of an input, for the session's self-test

    def shape(self, rows: Any) -> list[Any]:
        return [1] * self.leading_ones + [rows, self.width]
