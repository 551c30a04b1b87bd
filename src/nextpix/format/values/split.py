"""Keys too fine for a predictor: a coarse part to predict, and raw bits beneath the noise.

Floats crowd together towards zero. Below a knee each binade drops one bit more than the one above, so the
coarse part is linear in the value there, and logarithmic above.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import RAW_POSITION, Coder, code_gamma, code_long_raw, new_decoder
from nextpix.format.fields import Reader, damaged, read_number
from nextpix.runtime.buffers import flat_input, flat_mask
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.packing import load_bits
from nextpix.runtime.simd import get, put

WIDEST_AT_ONCE = 56  # bits that eight bytes hold, from any bit of the first


class Split(NamedTuple):
    per_binade: int  # 1 for integers
    knee: int  # the first binade that drops only `dropped` bits; 0 for integers
    dropped: int

    @property
    def firsts(self) -> np.ndarray:
        """The first coarse magnitude at the knee, in each binade below it, and then 0 for all the rest."""
        depth = min(self.knee, max((self.per_binade - 1).bit_length() - self.dropped, 0))
        firsts = [0, int(self.knee > depth)]
        for below in range(depth, 0, -1):
            firsts.append(firsts[-1] - (-self.per_binade >> (self.dropped + below)))
        return np.array(firsts[::-1], np.int64)

    def refine(
        self, stream: memoryview, base: int, planes: np.ndarray, gaps: np.ndarray | None
    ) -> np.ndarray:
        """The keys whose coarse parts are `base + planes`."""
        keys, coder = np.empty(planes.shape, np.int64), new_decoder(stream)
        flat = flat_input(planes, np.int32)
        _refine(coder, base, flat, flat_mask(gaps), keys.reshape(-1), self.firsts, *self)
        return keys


def read_split(reader: Reader, per_binade: int) -> tuple[Split, memoryview]:
    knee, dropped = read_number(reader, 0, 2047, "knee"), read_number(reader, 0, 62, "count of raw bits")
    if knee and per_binade % (1 << dropped):
        raise damaged("it drops more bits than its samples have")
    return Split(per_binade, knee, dropped), reader.section()


@inline
def code_near_zero(coder: Coder, magnitude: int, per_binade: int, highest: int) -> int:
    """A magnitude in one of the binades up to `highest`, which share a coarse part."""
    binade = magnitude // per_binade
    rank = code_gamma(coder, highest - binade + 1 if magnitude else 0)
    if rank == 0:
        return 0
    place = code_long_raw(coder, bit_length(per_binade - 1), magnitude - binade * per_binade)
    return (highest + 1 - rank) * per_binade + place


@kernel
def _refine(
    coder: Coder,
    base: int,
    planes: np.ndarray,
    gaps: np.ndarray,
    keys: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    bottom, knee_length = len(firsts) - 1, bit_length(firsts[0])
    raw, position, last = coder.raw, 0, 4 * len(coder.raw) - 8
    for index in range(len(keys)):
        coarse = base + get(planes, index)
        if len(gaps) and get(gaps, index):
            put(keys, index, 0)
            continue
        sign = coarse >> 63
        cell = coarse ^ sign
        below = min(max(knee_length - bit_length(cell), 0), bottom)  # a guess, and usually right
        while cell < get(firsts, below):
            below += 1
        while (cell >= get(firsts, max(below - 1, 0))) & (below > 0):
            below -= 1
        width = dropped + below
        magnitude = (knee - below) * per_binade + ((cell - get(firsts, below)) << width)
        if below < bottom and width <= WIDEST_AT_ONCE:
            magnitude += load_bits(raw, min(position >> 3, last)) >> (position & 7) & ((1 << width) - 1)
            position += width
        else:
            put(coder.registers, RAW_POSITION, position)
            if below == bottom:
                magnitude = code_near_zero(coder, 0, per_binade, knee - bottom)
            else:
                magnitude += code_long_raw(coder, width, 0)
            position = get(coder.registers, RAW_POSITION)
        put(keys, index, magnitude ^ sign)
