"""Keys too fine for a predictor: a coarse part to predict, and raw bits beneath the noise.

Floats crowd together towards zero. Below a knee each binade drops one bit more than the one above, so the
coarse part is linear in the value there, and logarithmic above.
"""

import functools
from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import RAW_POSITION, Coder, code_gamma, code_long_raw, new_decoder
from nextpix.format.fields import Reader, damaged, read_number
from nextpix.format.values.words import key_type_for
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.packing import load_bits
from nextpix.runtime.simd import LANES, get, load, mask_bits, put

WIDEST_AT_ONCE = 56  # bits that eight bytes hold, from any bit of the first
UNUSUAL = 255  # in place of a sample's count of raw bits: it goes through `code_low_bits`


class Split(NamedTuple):
    per_binade: int  # 1 for integers
    knee: int  # the first binade that drops only `dropped` bits; 0 for integers
    dropped: int

    def refine(
        self, stream: memoryview, base: int, top: int, planes: np.ndarray, gaps: np.ndarray | None
    ) -> np.ndarray:
        """The keys whose coarse parts are `base + planes`."""
        firsts = firsts_of(self)
        cells_above_knee = max(~base, base + top, firsts.item(0)) + 1 - firsts.item(0)
        key_type = key_type_for(self.knee * self.per_binade + (cells_above_knee << self.dropped))
        keys, widths = np.empty(planes.size, key_type), np.empty(planes.size, np.uint8)
        _start_keys(base, read_only(planes, np.int32), keys, widths, firsts, *self)
        if gaps is not None:
            widths *= ~gaps.reshape(-1)
        _read_low_bits(new_decoder(stream), keys, widths, firsts, *self)
        return keys.reshape(planes.shape)


@functools.lru_cache(256)
def firsts_of(split: Split) -> np.ndarray:
    """The first coarse magnitude at the knee, in each binade below it, and then 0 for all the rest."""
    per_binade, knee, dropped = split
    depth = min(knee, max((per_binade - 1).bit_length() - dropped, 0))
    firsts = [0, int(knee > depth)]
    for below in range(depth, 0, -1):
        firsts.append(firsts[-1] - (-per_binade >> (dropped + below)))
    return read_only(np.array(firsts[::-1], np.int64))


def read_split(reader: Reader, per_binade: int) -> tuple[Split, memoryview]:
    knee, dropped = read_number(reader, 0, 2047, "knee"), read_number(reader, 0, 62, "count of raw bits")
    if knee and per_binade % (1 << dropped):
        raise damaged("it drops more bits than its samples have")
    return Split(per_binade, knee, dropped), reader.section()


@inline
def _code_near_zero(coder: Coder, magnitude: int, per_binade: int, highest: int) -> int:
    """A magnitude in one of the binades up to `highest`, which share a coarse part."""
    binade = magnitude // per_binade
    rank = code_gamma(coder, highest - binade + 1 if magnitude else 0)
    if rank == 0:
        return 0
    place = code_long_raw(coder, bit_length(per_binade - 1), magnitude - binade * per_binade)
    return (highest + 1 - rank) * per_binade + place


@inline
def code_low_bits(
    coder: Coder, coarse: int, key: int, firsts: np.ndarray, per_binade: int, knee: int, dropped: int
) -> int:
    """Any one sample, in either direction. Returns its key."""
    sign, bottom = coarse >> 63, len(firsts) - 1
    cell, magnitude = coarse ^ sign, key ^ sign
    below = min(max(bit_length(get(firsts, 0)) - bit_length(cell), 0), bottom)  # a guess, and usually right
    while cell < get(firsts, below):
        below += 1
    while below and cell >= get(firsts, below - 1):
        below -= 1
    if below == bottom:
        return _code_near_zero(coder, magnitude, per_binade, knee - bottom) ^ sign
    start = (knee - below) * per_binade + ((cell - get(firsts, below)) << (dropped + below))
    return (start + code_long_raw(coder, dropped + below, magnitude - start)) ^ sign


@inline
def closed_form(firsts: np.ndarray, per_binade: int, knee: int, dropped: int) -> tuple[int, int, int, int]:
    """(B, L, bias, widest): with 2^B keys in a binade, `firsts[j]` is 2^(L - j) - bias, which vectorises.

    It serves samples of at most `widest` raw bits, which is none if the binades have another size.
    """
    bits = bit_length(per_binade - 1)
    length = max(bits - dropped, 0)
    widest = min(dropped + len(firsts) - 2, WIDEST_AT_ONCE) if per_binade == 1 << bits or not knee else -1
    return bits, length, (1 << length) - get(firsts, 0), widest


@inline
def _exponent(number: int) -> int:
    """floor(log2) of a number below 2^52, from a double's bits. AVX2 cannot count leading zeros."""
    double = np.float64(np.int64(number | 1075 << 52).view(np.float64) - 2.0**52)
    return int64(double.view(np.int64) >> 52) - 1023


@kernel
def _start_keys(
    base: int,
    planes: np.ndarray,
    keys: np.ndarray,
    widths: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    """Each key without its raw bits, and the count of those. An unusual sample keeps its coarse key."""
    bits, length, bias, widest = closed_form(firsts, per_binade, knee, dropped)
    at_knee, origin = get(firsts, 0), (knee << bits) - (1 << length << dropped)
    for index in range(len(keys)):
        coarse = base + get(planes, index)
        cell = coarse ^ coarse >> 63
        below = min(length - _exponent(cell + bias), 63 - dropped) if cell < at_knee else 0
        width = dropped + below
        start = origin - (below << bits) + ((cell + bias) << width)
        put(keys, index, start ^ coarse >> 63 if width <= widest else coarse)
        put(widths, index, width if width <= widest else UNUSUAL)


@kernel
def _read_low_bits(
    coder: Coder,
    keys: np.ndarray,
    widths: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    raw, last = coder.raw, 32 * len(coder.raw) - 64 - LANES * WIDEST_AT_ONCE
    for start in range(0, len(keys), LANES):
        position = get(coder.registers, RAW_POSITION)
        if start + LANES <= len(keys) and position <= last and not mask_bits(load(widths, start) == UNUSUAL):
            for lane in range(LANES):
                width, bits = (
                    int64(get(widths, start + lane)),
                    load_bits(raw, position >> 3) >> (position & 7),
                )
                put(keys, start + lane, get(keys, start + lane) ^ bits & ~(-1 << width))
                position += width
            put(coder.registers, RAW_POSITION, position)
            continue
        for index in range(start, min(start + LANES, len(keys))):
            key, width = int64(get(keys, index)), int64(get(widths, index))
            if width == UNUSUAL:
                put(keys, index, code_low_bits(coder, key, 0, firsts, per_binade, knee, dropped))
            else:
                put(keys, index, key ^ code_long_raw(coder, width, 0))
