"""From findings to one bound, with its size and error measured on a sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, Context
from typing import Any

import numpy as np

from nextpix import api
from nextpix.convert import lossy
from nextpix.convert.advice.findings import Findings
from nextpix.convert.content import blocks
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array
from nextpix.settings import Settings
from nextpix.stores.conventions import Variable, in_stored_units, packing

_LEAST_SAVING = 0.1  # of the lossless size
_AMPLE_SAVING = (
    1 / 3
)  # noise that holds less of a field's size is hardly more than the rounding of its last bits
_LEAST_SAVED_BYTES = 1000
_OTHER_BOUNDS = (1 / 16, 1 / 4, 4, 16)  # times the one suggested, for the plot


@dataclass
class Outcome:
    """Errors are in the user's units."""

    bytes: int
    max_error: float
    rms_error: float
    psnr: float


@dataclass
class Suggestion:
    name: str  # as in the bounds file
    is_literal: bool
    shape: tuple[int, ...]
    dtype: str
    units: str
    reason: str  # what the bound rests on, or why the array stays exact
    setting: dict[str, Any] = field(default_factory=dict)  # empty for exact
    lossless_bytes: int | None = None
    outcome: Outcome | None = None
    curve: list[Outcome] = field(default_factory=list)


@dataclass(frozen=True)
class Tryout:
    array: Array
    variable: Variable
    sample: list[np.ndarray]
    copies: float  # how many such arrays the suggestion is for

    def outcome(self, setting: dict[str, Any]) -> Outcome:
        no_data, scale = [*lossy.no_data(self.array), *setting.get("keep", ())], lossy.scale_of(self.array)
        settings = in_stored_units(Settings.of(**setting).keeping(*no_data), self.variable)
        seen, size = Distortion(), 0.0
        for piece in self.sample:
            blob = api.encode_chunk(piece, settings if settings.loss else settings.lossless())
            seen.add(piece, api.decode(blob) if settings.loss else piece, no_data)
            size += len(blob)
        size *= self.copies * blocks.written_bytes(self.array) / sum(piece.nbytes for piece in self.sample)
        rms, top = math.sqrt(seen.mse), peak(self.array.dtype, seen)
        psnr = 20 * (math.log10(top) - math.log10(rms)) if rms and top else math.inf
        return Outcome(round(size), seen.largest * scale, rms * scale, psnr)


def suggest(into: Suggestion, found: Findings, tryout: Tryout, sigmas: float, with_curve: bool) -> None:
    lossless = tryout.outcome({})
    into.lossless_bytes = lossless.bytes
    for setting, basis, least_saving in _candidates(found, tryout, sigmas):
        setting |= {"keep": found.fills} if found.fills else {}
        outcome = tryout.outcome(setting)
        saved = lossless.bytes - outcome.bytes
        if saved >= max(least_saving * lossless.bytes, _LEAST_SAVED_BYTES):
            into.setting, into.reason, into.outcome = setting, basis, outcome
            name, value = next(iter(setting.items()))
            others = [
                tryout.outcome(setting | {name: value * factor}) for factor in _OTHER_BOUNDS * with_curve
            ]
            into.curve = sorted([*others, outcome], key=lambda one: -one.bytes) if with_curve else []
            return
    into.reason = "a safe bound would save next to nothing"


def _candidates(
    found: Findings, tryout: Tryout, sigmas: float
) -> Iterator[tuple[dict[str, Any], str, float]]:
    """The strictest first: a setting, its basis, and the share of the lossless size that it must save."""
    is_integer = tryout.array.dtype.kind in "iu"
    if found.noise:
        basis = "noise between frames" if found.from_repeats else "noise within images"
        yield {"noise_error": sigmas, "noise": found.noise}, basis, _LEAST_SAVING
    # In a smooth field of floats, the only noise may be the rounding of its last bit.
    if not found.informed or (found.noise and is_integer):
        return
    name, value, bits = found.informed
    basis = f"information in {bits} {'' if is_integer else 'mantissa '}bit{'s' * (bits != 1)}"
    if name == "abs_error":
        if found.sigma and sigmas * found.sigma < value:
            yield _abs_error(sigmas * found.sigma, tryout), "noise within images", _AMPLE_SAVING
        yield _abs_error(value, tryout), basis, _LEAST_SAVING
    elif not packing(tryout.variable.attributes)[1]:
        yield {name: _two_digits(value)}, basis, _LEAST_SAVING


def _abs_error(stored: float, tryout: Tryout) -> dict[str, Any]:
    if tryout.array.dtype.kind in "iu":
        # Unpacking rounds too, so a packed bound needs room above its last whole step.
        stored = math.floor(stored) + (0.5 if packing(tryout.variable.attributes) != (1, 0) else 0)
    return {"abs_error": _two_digits(stored * lossy.scale_of(tryout.array))}


def _two_digits(value: float) -> float:
    return float(Context(2, ROUND_DOWN).create_decimal(f"{value:.12g}"))
