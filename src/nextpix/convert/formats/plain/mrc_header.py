"""Telling an MRC header from other bytes. Old files have no mark, and many name the wrong byte order."""

import struct

_MODES = (0, 1, 2, 3, 4, 6, 12, 16, 101)
_SUFFIXES = (".mrc", ".mrcs", ".map", ".ccp4", ".rec", ".st", ".ali", ".preali")


def byte_order(start: bytes) -> str | None:
    """That in which the lengths and the mode make sense. Swapped bytes make a small number huge."""
    words = {order: struct.unpack_from(order + "4i", start) for order in "<>"}
    sound = [order for order, (*lengths, mode) in words.items() if mode in _MODES and min(lengths) > 0]
    return min(sound, key=lambda order: sum(words[order]), default=None)


def is_mrc(name: str, start: bytes) -> bool:
    if (order := byte_order(start)) is None:
        return False
    has_axes = sorted(struct.unpack_from(order + "3i", start, 64)) == [1, 2, 3]
    is_deltavision = start[96:98] in (b"\xa0\xc0", b"\xc0\xa0")  # which gives the modes other meanings
    return not is_deltavision and (start[208:211] == b"MAP" or has_axes or name.endswith(_SUFFIXES))
