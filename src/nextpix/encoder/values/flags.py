"""Which values of a chunk are a detector's flags or its saturation, judged from the chunk alone.

Any answer keeps a bound (see `limits`). A wrong yes costs a little size, so doubt counts as yes. The
evidence for a yes must outlast rounding, or the next rewrite of the chunk would move what this one spared.
"""

import numpy as np

from nextpix.encoder.values.limits import Number, ends_of_type, neighbour
from nextpix.format.values.points import find_no_data
from nextpix.format.values.words import as_words, with_stand_ins

_FEWEST_BITS = 4  # a maximum of 3 or 7 is a low count, not a full well
_USUAL_BITS = 8  # shallower wells are rare, so only a count that reaches the top suggests one
_NETCDF_FILL = 9.969209968386869e36  # what was never written holds this, and no attribute need say so
_NEAR_ZERO = 16
_SHORTEST_LINE = 32
_NOISY_EDGES = 0.22  # as when one sample in eight is picked at random


def find_flags(values: np.ndarray, keep: tuple[Number, ...] | None) -> list[Number]:
    """Also those that do not occur, but that rounding could produce. `values` have the chunk's shape."""
    span = np.array([values.min(), values.max()])
    extremes = _extremes(values, span)
    if values.dtype == np.uint8:
        return list({*extremes, *_saturation(span.item(1), values.dtype)})
    ends = _measured_ends(values, span, keep, extremes)
    if ends is None:
        return extremes
    lowest, highest = ends
    flags = extremes + _saturation(highest, values.dtype)
    if lowest >= 0 or (highest < -_NEAR_ZERO and values.dtype != np.int16):
        return flags
    are_flags = _has_negative_flags(values, lowest) or _is_unsigned_in_disguise(values, lowest, highest, keep)
    return [*flags, -2, -1] if are_flags else flags


def _extremes(values: np.ndarray, span: np.ndarray) -> list[Number]:
    dtype = values.dtype
    least, most = ends_of_type(dtype)
    if dtype.kind == "f" and dtype.itemsize > 2:  # no measurement comes near these
        if least < span[0] <= span[1] < _NETCDF_FILL:
            return []
        return [end for end in (least, _NETCDF_FILL, most) if (values == end).any()]
    if dtype.kind == "f" or dtype.itemsize == 1:
        return [most] if dtype.kind == "u" else [least, most]
    # -2 and -1 without their sign, or netCDF's fill for signed types.
    return [most - 1, most] if dtype.kind == "u" else [least, least + 1, most]


def _measured_ends(
    values: np.ndarray, span: np.ndarray, keep: tuple[Number, ...] | None, extremes: list[Number]
) -> tuple[Number, Number] | None:
    def is_special(some: np.ndarray) -> np.ndarray:
        found = find_no_data(some, keep)
        for extreme in extremes:
            found |= some == extreme
        return found

    if not is_special(span).any():
        return span.item(0), span.item(1)
    if (special := is_special(values)).all():
        return None
    measured = with_stand_ins(as_words(values), special).view(values.dtype)
    return measured.min().item(), measured.max().item()


def _saturation(highest: Number, dtype: np.dtype) -> list[Number]:
    """The first 2^n - 1 that the counts do not pass."""
    if dtype.kind == "f" and highest % 1:  # it may have been stopped just short
        highest = neighbour(dtype.type(highest), 1).item()
    if highest <= 0 or highest != int(highest):
        return []
    bits = int(highest).bit_length()
    if bits < _FEWEST_BITS or highest != (1 << bits) - 1:
        bits = max(bits, _USUAL_BITS)
    most_bits = np.finfo(dtype).nmant + 1 if dtype.kind == "f" else int(np.iinfo(dtype).max).bit_length()
    return [(1 << bits) - 1] if bits <= most_bits else []


def _has_negative_flags(values: np.ndarray, lowest: Number) -> bool:
    """Photon counters write -1 in their gaps and -2 for bad pixels. In signed data those are just numbers."""
    if lowest > -1:
        return False
    flagged = (values == -1) | (values == -2)
    if not flagged.any():
        return False

    def count(value: Number | np.generic) -> int:
        return int(np.count_nonzero(values == value))

    if values.dtype.kind == "f":
        beside = (neighbour(values.dtype.type(flag), side) for flag in (-1, -2) for side in (-1, 1))
        if lowest < -2 or _count_from(values, -2, 0) > np.count_nonzero(flagged):
            return any(count(flag) > 2 * count(-flag) + _NEAR_ZERO for flag in (-1, -2)) or any(
                map(count, beside)
            )
    if _fills_a_line(flagged):
        return True
    suspects = int(np.count_nonzero(flagged))
    if lowest < -2 and suspects <= 2 * (count(-4) + count(1)) + _NEAR_ZERO:  # no lattice has points there
        return False
    if not _is_speckled(flagged):
        return True
    has_tail = 64 * _count_from(values, -_NEAR_ZERO, -2) > suspects
    is_mirrored = suspects <= 2 * _count_from(values, 1, 3) and _count_from(values, 3, _NEAR_ZERO) <= 2
    return not (has_tail or (is_mirrored and count(-1) >= count(-2) / 2))  # noise, unlike counts


def _fills_a_line(mask: np.ndarray) -> bool:
    """As the gap between two modules does, or a dead column."""
    axes = (axis for axis in range(mask.ndim)[-2:] if mask.shape[axis] >= _SHORTEST_LINE)
    return any(mask.all(axis).any() for axis in axes)


def _is_speckled(mask: np.ndarray) -> bool:
    """Whether it is common and scattered like noise, rather than rare or in lines and regions."""
    rows = (np.moveaxis(mask, axis, 0) for axis in range(mask.ndim) if mask.shape[axis] > 1)
    edges = [np.count_nonzero(each[1:] != each[:-1]) / each[1:].size for each in rows]
    return bool(min(edges, default=0) > _NOISY_EDGES)


def _is_unsigned_in_disguise(
    values: np.ndarray, lowest: Number, highest: Number, keep: tuple[Number, ...] | None
) -> bool:
    """Java has no uint16, so its brightest pixels are stored just below zero, and must not round to black."""
    if values.dtype != np.int16:
        return False
    below, above = _count_from(values, -_NEAR_ZERO, 0), _count_from(values, 1, _NEAR_ZERO)
    if abs(highest) > _NEAR_ZERO and below >= 32 * above:
        return True  # unlike signed data, it does not pass through zero
    if highest - lowest < 1 << 15:
        return False
    halves = values >> 1  # their differences fit
    leaps = np.abs(halves[..., 1:] - halves[..., :-1]) > 3 << 13  # as from 32767 to 32768
    before, after = values[..., :-1][leaps], values[..., 1:][leaps]
    return bool((~find_no_data(before, keep) & ~find_no_data(after, keep)).any())


def _count_from(values: np.ndarray, start: int, stop: int) -> int:
    return int(np.count_nonzero((values >= start) & (values < stop)))
