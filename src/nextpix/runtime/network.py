"""What a session needs to know of the network that it runs."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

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


class Runnable(Hashable, Protocol):
    def ports(self) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs."""

    def serialise(self) -> bytes:
        """The graph as ONNX."""

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The outputs by the plain reference."""
