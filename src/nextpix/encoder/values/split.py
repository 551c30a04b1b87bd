"""Splits keys, at the knee and with the number of raw bits that make a sample cheapest."""

import functools
from typing import NamedTuple

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.sampling import sample_of, scattered
from nextpix.format.codes import LARGEST_TOP
from nextpix.format.entropy.coder import RAW_POSITION, Coder, finish, new_encoder
from nextpix.format.fields import section, signed_varint, varint
from nextpix.format.values.split import UNUSUAL, Split, closed_form, code_low_bits, firsts_of
from nextpix.format.values.words import fold
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.packing import load_bits, store_bits
from nextpix.runtime.simd import get, put

_SAMPLE = 1024
_BITS_OF_NOISE = 5  # kept in the coarse part, in the quietest places
_POSITIVE = (1 << 63) - 1  # tells the compiler so, as AVX2 cannot shift signed 64-bit lanes
_MOST_RAW_WORDS = 3  # of a sample near zero


class SplitKeys(NamedTuple):
    fields: bytes
    planes: np.ndarray
    top: int


def as_multiples(keys: np.ndarray, ends: tuple[int, int]) -> tuple[int, np.ndarray] | None:
    """(step, planes), for keys too many to count that a common divisor makes small enough."""
    base, highest = ends
    step = int(np.gcd.reduce((sample_of(keys, 256).astype(np.int64) - base).view(np.uint64)))
    if not 1 < step < 1 << 63 or (highest - base) // step > LARGEST_TOP:
        return None
    distances = np.subtract(keys, np.int64(base), dtype=np.int64).view(np.uint64)
    planes = distances // step
    return None if (planes * step != distances).any() else (step, planes.astype(np.int32))


def split_keys(
    keys: np.ndarray, gaps: np.ndarray | None, ends: tuple[int, int], per_binade: int | None, judge: Judge
) -> SplitKeys:
    """`ends` are the lowest and the highest key. Under the gaps, `keys` hold a regular sample's."""
    split = _choose_split(_patches(keys, gaps, _SAMPLE >> judge.hurried), np.array(ends), per_binade, judge)
    base, highest = _coarse(split, np.array(ends)).tolist()
    flat, firsts = read_only(keys, np.int32 if keys.dtype == np.int32 else np.int64), firsts_of(split)
    planes, widths = np.empty(keys.size, np.int32), np.empty(keys.size, np.uint8)
    _to_planes(flat, base, planes, widths, firsts, *split)
    if gaps is not None:
        widths *= ~gaps.reshape(-1)
    coder = new_encoder(0)._replace(
        raw=np.empty(_MOST_RAW_WORDS * keys.size + 4, np.uint32)
    )  # cleared as it fills
    _write_low_bits(coder, flat, base, planes, widths, firsts, *split)
    fields = signed_varint(base) + varint(split.knee, split.dropped) + section(finish(coder))
    return SplitKeys(fields, planes.reshape(keys.shape), highest - base)


def _choose_split(patches: np.ndarray, ends: np.ndarray, per_binade: int | None, judge: Judge) -> Split:
    """The coarse part spans at most `LARGEST_TOP`."""
    if per_binade is None:
        return _priced(Split(1, 0, 0), patches, ends, 62)[1]
    most_dropped = (per_binade & -per_binade).bit_length() - 1
    highest = min(max(max(end, ~end) for end in ends.tolist()) // per_binade, 2047)
    knees = {highest}
    if not judge.for_sweep:  # which needs planes that are linear in the values
        shares = (5, 70) if judge.hurried else (1, 30, 70, 98)
        sizes = np.sort(fold(patches[0]))
        knees |= {min(sizes.item(len(sizes) * share // 100) // per_binade, highest) for share in shares}
    return min(_priced(Split(per_binade, knee, 0), patches, ends, most_dropped) for knee in knees)[1]


@functools.lru_cache(32)
def _patch_places(size: int, width: int, count: int) -> np.ndarray:
    return (scattered(size, count) - np.array([[0], [1], [width], [width + 1]])) % size


def _patches(keys: np.ndarray, gaps: np.ndarray | None, count: int) -> np.ndarray:
    """(4, n): samples, and their neighbours to the west, north and north-west."""
    places = _patch_places(keys.size, keys.shape[-1] if keys.shape[-2] > 1 else 2, count)
    patches = keys.take(places).astype(np.int64, copy=False)
    if gaps is None:
        return patches
    clear = ~gaps.take(places).any(0)
    return patches.compress(clear, 1) if clear.any() else patches


def _priced(split: Split, patches: np.ndarray, ends: np.ndarray, most_dropped: int) -> tuple[float, Split]:
    """Bits a sample, roughly, and the split with its raw bits settled."""
    surprises = np.empty(patches.shape[1])
    below_knee = _surprise(_coarse(split, patches), patches, surprises, split.per_binade, split.knee)
    np.log2(surprises, surprises).partition(len(surprises) // 8)
    wanted = dropped = min(max(int(surprises[len(surprises) // 8]) - _BITS_OF_NOISE, 0), most_dropped)
    while True:
        split = Split(split.per_binade, split.knee, dropped)
        lowest, highest = _coarse(split, ends).tolist()
        excess = (highest - lowest).bit_length() - LARGEST_TOP.bit_length()
        if excess <= 0:
            break
        if dropped == most_dropped:
            return np.inf, split
        dropped = min(dropped + excess, most_dropped)
    bits = np.maximum(surprises, dropped) if dropped > wanted else surprises
    return (float(bits.sum()) + below_knee) / len(bits), split


@kernel
def _surprise(
    coarse: np.ndarray, patches: np.ndarray, surprises: np.ndarray, per_binade: int, knee: int
) -> int:
    """One more than each sample's distance from a guess. Returns the raw bits that the knee adds."""
    count, below_knee = len(surprises), 0
    for index in range(count):
        here, west = np.float64(get(coarse, index)), np.float64(get(coarse, count + index))
        north, corner = np.float64(get(coarse, 2 * count + index)), np.float64(get(coarse, 3 * count + index))
        put(surprises, index, 1 + min(abs(here - west - north + corner), abs(here - (west + north) / 2)))
        key = get(patches, index)
        below_knee += min(knee - _binade(key ^ key >> 63, per_binade, knee), 64)
    return below_knee


def _coarse(split: Split, keys: np.ndarray) -> np.ndarray:
    coarse = np.empty(keys.size, np.int64)
    _coarsen(keys.reshape(-1), coarse, firsts_of(split), *split)
    return coarse


@inline
def _binade(magnitude: int, per_binade: int, knee: int) -> int:
    is_power_of_two = per_binade & (per_binade - 1) == 0
    return min(magnitude >> bit_length(per_binade - 1) if is_power_of_two else magnitude // per_binade, knee)


@inline
def _coarse_key(key: int, firsts: np.ndarray, per_binade: int, knee: int, dropped: int) -> int:
    magnitude, bottom = key ^ key >> 63, len(firsts) - 1
    binade = _binade(magnitude, per_binade, knee)
    below, rest = min(knee - binade, bottom), magnitude - binade * per_binade
    return (get(firsts, below) + (rest >> (dropped + below)) if below < bottom else 0) ^ key >> 63


@kernel
def _coarsen(
    keys: np.ndarray, coarse: np.ndarray, firsts: np.ndarray, per_binade: int, knee: int, dropped: int
) -> None:
    for index in range(len(keys)):
        put(coarse, index, _coarse_key(get(keys, index), firsts, per_binade, knee, dropped))


@kernel
def _to_planes(
    keys: np.ndarray,
    base: int,
    planes: np.ndarray,
    widths: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    """And each sample's count of raw bits. An unusual one is left at `base`."""
    bits, length, bias, widest = closed_form(firsts, per_binade, knee, dropped)
    for index in range(len(keys)):
        key = int64(get(keys, index))
        magnitude = (key ^ key >> 63) & _POSITIVE
        binade = min(magnitude >> bits, knee)
        below = min(knee - binade, 63 - dropped)
        width = dropped + below
        cell = (
            ((magnitude - (binade << bits) & _POSITIVE) >> width)
            + ((1 << length & _POSITIVE) >> below)
            - bias
        )
        put(planes, index, (cell ^ key >> 63) - base if width <= widest else 0)
        put(widths, index, width if width <= widest else UNUSUAL)


@kernel
def _write_low_bits(
    coder: Coder,
    keys: np.ndarray,
    base: int,
    planes: np.ndarray,
    widths: np.ndarray,
    firsts: np.ndarray,
    per_binade: int,
    knee: int,
    dropped: int,
) -> None:
    """It also fills in the planes of the unusual samples."""
    raw, index = coder.raw, 0
    while index < len(keys):
        position = get(coder.registers, RAW_POSITION)
        begun = load_bits(raw, position >> 3) & ((1 << (position & 7)) - 1)  # the bits of the last byte
        while index < len(keys) and get(widths, index) != UNUSUAL:
            width = int64(get(widths, index))
            key, used = int64(get(keys, index)), position & 7
            begun |= ((key ^ key >> 63) & ((1 << width) - 1)) << used
            store_bits(raw, position >> 3, begun)
            begun >>= (used + width) & 56
            position, index = position + width, index + 1
        store_bits(raw, position >> 3, begun)  # which clears the rest of the coder's word
        put(coder.registers, RAW_POSITION, position)
        if index < len(keys):
            key = int64(get(keys, index))
            coarse = _coarse_key(key, firsts, per_binade, knee, dropped)
            put(planes, index, coarse - base)
            code_low_bits(coder, coarse, key, firsts, per_binade, knee, dropped)
        index += 1
