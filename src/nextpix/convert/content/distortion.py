"""How far values have moved, and whether that is within a bound."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextpix.format.noise import Noise
from nextpix.settings import Settings
from nextpix.stores.loss import Step, kinds_of

_STEP = 1 << 18  # samples at a time, since the working copies are eight times as wide as bytes
_SUMMING_SLACK = 1 + 1e-9  # a mean of squares depends on the order of its sum


@dataclass
class Distortion:
    """Over the ordinary samples: those that are finite and not no-data. Complex parts count separately."""

    noise: Noise | None = None
    valid_range: tuple[float | None, float | None] | None = None
    limits: Sequence[float] = ()
    count: int = 0
    largest: float = 0.0
    largest_relative: float = 0.0
    most_sigmas: float = 0.0  # of that noise
    squares: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf
    specials_changed: int = 0  # samples that were, or have become, NaN, infinite or no-data
    validity_changed: int = 0  # samples that have left the valid range, or have moved while outside it
    limits_passed: int = 0  # samples that have crossed a limit, or left one

    @classmethod
    def under(cls, settings: Settings) -> Distortion:
        return cls(settings.noise, settings.valid_range, settings.limits or ())

    @property
    def mse(self) -> float:
        return self.squares / self.count if self.count else 0.0

    def add(self, original: np.ndarray, result: np.ndarray, keep: Sequence[float]) -> Distortion:
        from nextpix.format.values.points import ALWAYS_KEPT  # which loads numba

        original, result = original.ravel(), result.ravel()
        if original.dtype.kind == "c":
            return self.add(original.real, result.real, keep).add(original.imag, result.imag, keep)
        with np.errstate(all="ignore"):
            kept = _in_type([*keep, *ALWAYS_KEPT], original.dtype)
            for start in range(0, original.size, _STEP):
                self._add(original[start : start + _STEP], result[start : start + _STEP], kept)
        return self

    def _add(self, original: np.ndarray, result: np.ndarray, kept: np.ndarray) -> None:
        special = _is_special(original, kept) | _is_special(result, kept)
        if special.any():
            before, after = original[special], result[special]
            self.specials_changed += int(np.sum((before != after) & ~((before != before) & (after != after))))
            original, result = original[~special], result[~special]
        if not original.size:
            return
        if original.dtype.kind == "f":
            moved = np.abs(original.astype(np.float64) - result)
        else:  # unsigned, where the larger less the smaller is exact for every width
            moved = np.maximum(original, result).astype(np.uint64) - np.minimum(original, result).astype(
                np.uint64
            )
        if self.valid_range:
            is_wrong = np.where(self._is_valid(original), ~self._is_valid(result), original != result)
            self.validity_changed += int(is_wrong.sum())
        if self.limits:
            self.limits_passed += _count_passing(original, result, self.limits)
        self.count += original.size
        self.lowest, self.highest = (
            min(self.lowest, original.min().item()),
            max(self.highest, original.max().item()),
        )
        if largest := moved.max().item():
            moved = moved.astype(np.float64, copy=False)
            self.largest = max(self.largest, largest)
            self.squares += float(np.square(moved).sum())
            relative = np.fmax.reduce(moved / np.abs(original.astype(np.float64)))
            self.largest_relative = max(self.largest_relative, float(relative))
            if self.noise:
                sigmas = np.fmax.reduce(moved / self.noise.sigma(original))
                self.most_sigmas = max(self.most_sigmas, float(sigmas))

    def _is_valid(self, values: np.ndarray) -> np.ndarray:
        low, high = self.valid_range or (None, None)
        # As float64, so that an end is not rounded to the samples' type.
        return (values >= np.float64(-math.inf if low is None else low)) & (
            values <= np.float64(math.inf if high is None else high)
        )

    def breach(self, bound: Step, scale: float = 1.0) -> str | None:
        """What is wrong, if anything. `scale` turns stored units into those of the bound."""
        if self.specials_changed:
            return f"{self.specials_changed} NaN, infinite or no-data values have changed"
        if self.validity_changed:
            return (
                f"{self.validity_changed} values have crossed an end of the valid range, or moved beyond one"
            )
        if self.limits_passed:
            return f"{self.limits_passed} values have crossed or left a limit, such as a packed zero"
        measured = {
            "abs_error": self.largest if scale == 1 else self.largest * scale,
            "rel_error": self.largest_relative,
            "noise_error": self.most_sigmas,
            "rms_error": math.sqrt(self.mse) * scale / _SUMMING_SLACK,
        }
        for name, limit in bound.items():
            if len(kinds_of(bound)) == 1 and name in measured and measured[name] > limit:
                return f"the error of {measured[name]:.6g} exceeds {name} {limit:.6g}"
        return None


def peak(dtype: np.dtype, seen: Distortion) -> float:
    """What PSNR is relative to: 255 for bytes, as is usual for pictures, and else the range of the data."""
    return 255.0 if dtype == np.uint8 else float(seen.highest - seen.lowest) if seen.count else 0.0


def _in_type(values: Sequence[float], dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return np.array([float(value) for value in values]).astype(dtype)
    if dtype.kind == "b":
        return np.zeros(0, dtype)
    limits = np.iinfo(dtype)
    whole = (int(value) for value in values if math.isfinite(value) and value == int(value))
    return np.array([value for value in whole if limits.min <= value <= limits.max], dtype)


def _count_passing(original: np.ndarray, result: np.ndarray, limits: Sequence[float]) -> int:
    if original.dtype.kind == "f":
        stops = np.array(limits, np.float64)
    else:  # in their own type, since float64 cannot tell large integers apart
        stops = _in_type([side(one) for one in limits for side in (math.floor, math.ceil)], original.dtype)
    low, high = min(original.min(), result.min()), max(original.max(), result.max())
    if not (stops := np.unique(stops[(low <= stops) & (stops <= high)])).size:
        return 0
    # Each value's place is odd on a limit, and even between two.
    before, after = (stops.searchsorted(one) + stops.searchsorted(one, "right") for one in (original, result))
    return int(np.sum(np.abs(after - before) > 1 - before % 2))


def _is_special(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    special = ~np.isfinite(values)
    for value in kept:
        special |= values == value
    return special
