"""Numbering keys in the order of their first appearance."""

import secrets

import numpy as np

from nextpix.runtime.buffers import for_kernels
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get, put

_GOLDEN = np.int64(0x9E3779B97F4A7C15 - (1 << 64))  # tuning only
_SALT = secrets.randbits(63)  # changes no result, but nobody can prepare keys that all collide


def number_distinct(keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Number the different keys as they first appear: (numbers, keys). None if there are over `most`."""
    bits = (2 * most).bit_length()
    ids, distinct = np.empty(keys.shape, np.int32), np.empty(most, np.int64)
    flat = for_kernels(keys.reshape(-1), np.int64)
    count = _number(flat, ids.reshape(-1), distinct, np.zeros(1 << bits, np.int32), _SALT)
    return None if count < 0 else (ids, distinct[:count])


@kernel
def _number(keys: np.ndarray, ids: np.ndarray, distinct: np.ndarray, table: np.ndarray, salt: int) -> int:
    count, mask = 0, len(table) - 1
    for index in range(len(keys)):
        key = get(keys, index)
        mixed = (key ^ salt) * _GOLDEN
        place = (mixed ^ (mixed >> 32 & 0xFFFFFFFF)) * _GOLDEN >> 32 & mask
        while get(table, place) and get(distinct, get(table, place) - 1) != key:
            place = (place + 1) & mask
        if not get(table, place):
            if count == len(distinct):
                return -1
            put(distinct, count, key)
            count += 1
            put(table, place, count)
        put(ids, index, get(table, place) - 1)
    return count
