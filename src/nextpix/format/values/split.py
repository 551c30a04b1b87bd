"""Keys too fine for a predictor: a coarse part to predict, and raw bits beneath the noise.

Floats crowd together towards zero. Below a knee each binade drops one bit more than the one above, so the
coarse part is linear in the value there, and logarithmic above.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import Coder, code_gamma, code_long_raw, finish, new_decoder, new_encoder
from nextpix.format.fields import Reader, damaged, read_number, section, varint
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import get, put


class Split(NamedTuple):
    per_binade: int  # 1 for integers
    knee: int  # the first binade that drops only `dropped` bits; 0 for integers
    dropped: int

    @property
    def _firsts(self) -> np.ndarray:
        """The first coarse magnitude at the knee, in each binade below it, and then 0 for all the rest."""
        depth = min(self.knee, max((self.per_binade - 1).bit_length() - self.dropped, 0))
        firsts = [0, int(self.knee > depth)]
        for below in range(depth, 0, -1):
            firsts.append(firsts[-1] - (-self.per_binade >> (self.dropped + below)))
        return np.array(firsts[::-1], np.int64)

    def coarse(self, keys: np.ndarray) -> np.ndarray:
        coarse = np.empty(keys.shape, np.int64)
        _coarsen(keys.reshape(-1), coarse.reshape(-1), self._firsts, *self)
        return coarse

    def write(self, keys: np.ndarray, coarse: np.ndarray, gaps: np.ndarray | None) -> bytes:
        coder = new_encoder(0, 96 * keys.size)
        self._walk(coder, keys, coarse, gaps)
        return varint(self.knee, self.dropped) + section(finish(coder))

    def refine(self, stream: memoryview, coarse: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """The keys, written over `coarse`."""
        self._walk(new_decoder(stream), coarse, coarse, gaps)
        return coarse

    def _walk(self, coder: Coder, keys: np.ndarray, coarse: np.ndarray, gaps: np.ndarray | None) -> None:
        skipped = np.zeros(0, bool) if gaps is None else gaps.reshape(-1)
        _code_low_bits(coder, keys.reshape(-1), coarse.reshape(-1), skipped, self._firsts, *self)


def read_split(reader: Reader, per_binade: int) -> tuple[Split, memoryview]:
    knee, dropped = read_number(reader, 0, 2047, "knee"), read_number(reader, 0, 62, "count of raw bits")
    if knee and per_binade % (1 << dropped):
        raise damaged("it drops more bits than its samples have")
    return Split(per_binade, knee, dropped), reader.section()


@kernel
def _coarsen(
    keys: np.ndarray, coarse: np.ndarray, firsts: np.ndarray, per_binade: int, knee: int, dropped: int
) -> None:
    is_power_of_two, bits = per_binade & (per_binade - 1) == 0, bit_length(per_binade - 1)
    for index in range(len(keys)):
        sign = get(keys, index) >> 63
        magnitude = get(keys, index) ^ sign
        binade = min(magnitude >> bits if is_power_of_two else magnitude // per_binade, knee)
        below = min(knee - binade, len(firsts) - 1)
        cell = (magnitude - binade * per_binade) >> (dropped + below)
        put(coarse, index, (get(firsts, below) + (cell if below < len(firsts) - 1 else 0)) ^ sign)


@inline
def _code_near_zero(coder: Coder, magnitude: int, per_binade: int, highest: int) -> int:
    """A magnitude in one of the binades up to `highest`, which share a coarse part."""
    binade = magnitude // per_binade
    rank = code_gamma(coder, highest - binade + 1 if magnitude else 0)
    if rank == 0:
        return 0
    place = code_long_raw(coder, bit_length(per_binade - 1), magnitude - binade * per_binade)
    return (highest + 1 - rank) * per_binade + place


@kernel
def _code_low_bits(
    coder: Coder,
    keys: np.ndarray,
    coarse: np.ndarray,
    gaps: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    bottom, knee_length = len(firsts) - 1, bit_length(firsts[0])
    for index in range(len(keys)):
        if len(gaps) and get(gaps.view(np.uint8), index):
            continue
        sign = get(coarse, index) >> 63
        cell, magnitude = get(coarse, index) ^ sign, get(keys, index) ^ sign
        below = min(max(knee_length - bit_length(cell), 0), bottom)  # a guess, and usually right
        while cell < get(firsts, below):
            below += 1
        while below and cell >= get(firsts, below - 1):
            below -= 1
        if below == bottom:
            magnitude = _code_near_zero(coder, magnitude, per_binade, knee - bottom)
        else:
            start = (knee - below) * per_binade + ((cell - get(firsts, below)) << (dropped + below))
            magnitude = start + code_long_raw(coder, dropped + below, magnitude - start)
        if coder.decoding:
            put(keys, index, magnitude ^ sign)
