"""Floats that are integers in disguise: `offset + step * key`, give or take the writer's rounding.

That rounding depends only on the key, so each key that occurs gets one correction, counted in floats.
"""

import math
from collections.abc import Callable
from types import EllipsisType

import numpy as np

from nextpix.format.codes import GRID
from nextpix.format.fields import Reader, damaged, read_code, read_number, varint
from nextpix.format.values.distinct import number_distinct
from nextpix.format.values.lists import read_list, write_list
from nextpix.format.values.scales import Bits, Scale, read_bits_scale
from nextpix.format.values.words import look_up
from nextpix.grid import Shape
from nextpix.runtime.buffers import blockwise

_KEY_BITS = 32  # keys of different planes are told apart above these
Selection = np.ndarray | EllipsisType


class Grid(Scale):
    code = GRID

    def __init__(self, bits: Bits, lines: np.ndarray, corrections: np.ndarray | None = None) -> None:
        super().__init__(bits.dtype)
        self.bits = bits
        self.corrections = np.zeros(0, np.int64) if corrections is None else corrections
        self.lines = lines  # (1 or Z, 2): the offset and step of all planes, or of each

    def keys(self, values: np.ndarray) -> np.ndarray:
        def nearest(block: np.ndarray, offset: float, step: float) -> np.ndarray:
            return np.rint(np.subtract(block, offset, dtype=np.float64) / step)

        return self._by_plane(nearest, values, np.dtype(np.int32))

    def values(self, keys: np.ndarray) -> np.ndarray:
        """Before the corrections."""
        return self._by_plane(lambda block, offset, step: block * step + offset, keys, self.dtype)

    def _by_plane(
        self, function: Callable[..., np.ndarray], array: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        if len(self.lines) == 1:
            offset, step = self.lines[0].tolist()
            return blockwise(lambda block: function(block, offset, step), array, dtype)
        with np.errstate(all="ignore"):
            return function(array, *self.lines.T[:, :, None, None]).astype(dtype)

    def restore(self, keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        values, corrections = self.values(keys), self.corrections
        if len(corrections):
            coded = ... if gaps is None else ~gaps
            numbered = self.numbered(keys, coded, len(corrections))
            if numbered is None or len(numbered[1]) != len(corrections):
                raise damaged("its grid has the wrong number of corrections")
            points = np.empty(len(corrections), self.dtype)
            points[numbered[0]] = values[coded]
            values[coded] = look_up(self.bits.values(self.bits.keys(points) + corrections), numbered[0])
        return values

    def numbered(self, keys: np.ndarray, coded: Selection, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        if len(self.lines) > 1:
            keys = keys + (np.arange(len(keys)) << _KEY_BITS)[:, None, None]
        return number_distinct(keys[coded], most)

    def to_bytes(self) -> bytes:
        lines = varint(len(self.lines) > 1) + self.lines.astype("<f8").tobytes()
        return self.bits.to_bytes() + lines + varint(len(self.corrections)) + write_list(self.corrections)


def read_grid(reader: Reader, shape: Shape, dtype: np.dtype) -> Grid:
    bits = read_bits_scale(reader, dtype)
    count = shape[0] if read_code(reader, 2, "kind of grid") else 1
    lines = np.frombuffer(reader.take(16 * count), "<f8").reshape(count, 2)
    return Grid(
        bits, lines, read_list(reader, read_number(reader, 0, math.prod(shape), "count of corrections"))
    )
