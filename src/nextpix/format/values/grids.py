"""Floats that are integers in disguise: `offset + step * key`, give or take the writer's rounding.

That rounding depends only on the key, so each key that occurs gets one correction, counted in floats.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.codes import GRID
from nextpix.format.fields import Reader, damaged, read_code, read_number, varint
from nextpix.format.values.distinct import number_distinct
from nextpix.format.values.lines import nearest_on, points_on
from nextpix.format.values.lists import read_list, write_list
from nextpix.format.values.scales import Bits, Scale, read_bits_scale
from nextpix.format.values.words import look_up, with_stand_ins
from nextpix.grid import Shape
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get, put


class Occurrences(NamedTuple):
    """The different pairs of line and key, in the order of their first appearance."""

    ids: np.ndarray  # for each sample, and 0 under the gaps
    firsts: np.ndarray  # for each pair, the place of its first sample


class Grid(Scale):
    code = GRID

    def __init__(self, bits: Bits, lines: np.ndarray, corrections: np.ndarray | None = None) -> None:
        super().__init__(bits.dtype)
        self.bits = bits
        self.corrections = np.zeros(0, np.int64) if corrections is None else corrections
        self.lines = lines  # (1 or Z, 2): the offset and step of all planes, or of each

    def keys(self, values: np.ndarray) -> np.ndarray:
        return self.nearest(values)[0]

    def nearest(self, values: np.ndarray, gaps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        return nearest_on(self.lines, values, np.int32)[:2]

    def values(self, keys: np.ndarray) -> np.ndarray:
        """Before the corrections."""
        return points_on(self.lines, keys, self.dtype)

    def restore(self, keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        if not len(self.corrections):
            return self.values(keys)
        ids, firsts = self.occurrences(keys, gaps)
        if len(firsts) != len(self.corrections):
            raise damaged("its grid has the wrong number of corrections")
        points = self.values(keys).take(firsts)
        return look_up(self.bits.values(self.bits.keys(points) + self.corrections), ids)

    def occurrences(self, keys: np.ndarray, gaps: np.ndarray | None) -> Occurrences:
        keys, skipped = with_stand_ins(keys, gaps), read_only(np.zeros(0, bool) if gaps is None else gaps)
        lowest = int(keys.min())
        span = int(keys.max()) - lowest + 1
        if span > 4 * keys.size + (1 << 16):
            numbered = number_distinct(keys, keys.size)
            assert numbered
            keys, lowest, span = numbered[0], 0, len(numbered[1])
        ids, firsts = np.zeros(keys.shape, np.int32), np.empty(keys.size + 1, np.int64)
        table, flat = np.zeros(span, np.int32), read_only(keys)
        count = _number_pairs(
            flat, skipped.view(np.uint8), len(self.lines), lowest, table, ids.reshape(-1), firsts
        )
        return Occurrences(ids, firsts[:count])

    def to_bytes(self, may_pack: bool = False) -> bytes:
        lines = varint(len(self.lines) > 1) + self.lines.astype("<f8").tobytes()
        return (
            self.bits.to_bytes()
            + lines
            + varint(len(self.corrections))
            + write_list(self.corrections, may_pack)
        )


@kernel
def _number_pairs(
    keys: np.ndarray,
    gaps: np.ndarray,
    lines: int,
    lowest: int,
    table: np.ndarray,
    ids: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """`table` has each key's id + 1. Those of earlier lines are too low to count, so it needs no clearing."""
    count, area = 0, len(keys) // lines
    for line in range(lines):
        before = count
        for index in range(line * area, (line + 1) * area):
            if len(gaps) and get(gaps, index):
                continue
            slot = get(keys, index) - lowest
            known = int64(get(table, slot))
            is_new = int64(known <= before)
            put(firsts, count, index)
            count += is_new
            known += (count - known) & -is_new  # a branch would often be mispredicted
            put(table, slot, known)
            put(ids, index, known - 1)
    return count


def read_grid(reader: Reader, shape: Shape, dtype: np.dtype) -> Grid:
    bits = read_bits_scale(reader, dtype)
    count = shape[0] if read_code(reader, 2, "kind of grid") else 1
    lines = np.frombuffer(reader.take(16 * count), "<f8").reshape(count, 2)
    return Grid(
        bits, lines, read_list(reader, read_number(reader, 0, math.prod(shape), "count of corrections"))
    )
