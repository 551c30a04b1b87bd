"""Limits: values that stay exact under loss, and that no other value may cross.

A sample that meets a limit on its way stops there, between where it was and where it would have gone. So it
stays within its bound and within its cell, and a later rewrite, with other limits or none, can only take it
on to the same point.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from nextpix.encoder.sampling import either
from nextpix.format.values.points import find_no_data

Number = int | float


@dataclass(frozen=True)
class Limits:
    marks: np.ndarray  # samples that hold one of these have a meaning of their own
    floors: np.ndarray  # no sample at or above one goes below it
    ceilings: np.ndarray  # no sample at or below one goes above it
    valid: tuple[np.generic | None, np.generic | None]  # samples beyond these are codes, and stay exact
    keep: tuple[Number, ...] | None

    @staticmethod
    @functools.lru_cache(64)
    def of(
        dtype: np.dtype,
        flags: tuple[Number, ...],
        limits: tuple[Number, ...] | None,
        valid_range: tuple[Number | None, Number | None] | None,
        keep: tuple[Number, ...] | None,
    ) -> "Limits":
        """Other values may stop on one of `limits`, but none becomes a flag."""
        low, high = valid_range or (None, None)
        valid = (
            None if low is None else _around(low, dtype)[1],
            None if high is None else _around(high, dtype)[0],
        )
        held = [dtype.type(flag) for flag in flags]
        marks = held + [side for limit in limits or () for side in _around(limit, dtype)]
        marks += [end for end in valid if end is not None]
        floors, ceilings = ([*marks, *(neighbour(flag, side) for flag in held)] for side in (1, -1))
        return Limits(np.array(marks, dtype), np.array(floors, dtype), np.array(ceilings, dtype), valid, keep)

    def within(self, lowest: np.generic, highest: np.generic) -> "Limits":
        return replace(
            self, floors=np.append(self.floors, lowest), ceilings=np.append(self.ceilings, highest)
        )

    def find_exact(self, values: np.ndarray) -> np.ndarray:
        exact = self._is_invalid(values)
        for mark in set(self.marks):
            exact |= values == mark
        return exact

    def hold(self, values: np.ndarray, moved: np.ndarray) -> np.ndarray | None:
        """Stop the samples of `moved` at the first limit on their way from `values`. Returns where."""
        if not len(self.floors):
            return None
        # Not fmin, which forgets what it has seen at a signalling NaN.
        lowest, highest = np.minimum(values.min(), moved.min()), np.maximum(values.max(), moved.max())
        stopped = None
        for stops, is_past in ((self.floors, np.less), (self.ceilings, np.greater)):
            for stop in set(stops[(is_past(lowest, stops) != is_past(highest, stops)) | np.isnan(lowest)]):
                crossed = is_past(moved, stop) & ~is_past(values, stop)
                np.copyto(moved, stop, where=crossed)
                stopped = either(stopped, crossed)
        goes_back = None if self.valid == (None, None) else self._is_invalid(values) & (moved != values)
        if stopped is not None and self._may_stop_on_no_data:
            goes_back = either(goes_back, stopped & find_no_data(moved, self.keep))
        if goes_back is not None:
            np.copyto(moved, values, where=goes_back)
        return either(stopped, goes_back)

    @functools.cached_property
    def _may_stop_on_no_data(self) -> bool:
        return bool(find_no_data(np.append(self.floors, self.ceilings), self.keep).any())

    def _is_invalid(self, values: np.ndarray) -> np.ndarray:
        low, high = self.valid
        invalid = np.zeros(values.shape, bool) if low is None else values < low
        return invalid if high is None else invalid | (values > high)


@functools.cache
def ends_of_type(dtype: np.dtype) -> tuple[Number, Number]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _around(number: Number, dtype: np.dtype) -> tuple[np.generic, np.generic]:
    """The dtype's nearest values at or below, and at or above."""
    least, most = ends_of_type(dtype)
    number = min(max(number, least), most)
    near = dtype.type(number if dtype.kind == "f" else math.floor(number))
    return neighbour(near, -1) if near.item() > number else near, neighbour(
        near, 1
    ) if near.item() < number else near


def neighbour(value: np.generic, direction: int) -> np.generic:
    """The next value, or itself at the end of its type."""
    end = ends_of_type(value.dtype)[direction > 0]
    if value.dtype.kind == "f":
        with np.errstate(under="ignore"):
            return np.nextafter(value, value.dtype.type(end))
    return value if value == end else value.dtype.type(value.item() + direction)
