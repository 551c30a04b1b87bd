"""What one array's attributes and values allow, before any size is measured."""

from __future__ import annotations

import contextlib
import math
import re
from dataclasses import dataclass

import numpy as np

from nextpix import grid
from nextpix.convert import lossy
from nextpix.convert.content.nodes import Array
from nextpix.format.noise import Noise
from nextpix.measuring import flaws, noise, variances, windows
from nextpix.measuring.information import InformedBound, Planes, informed_bound
from nextpix.stores import image_values
from nextpix.stores.chunk_shape import choose_chunks, image_axes
from nextpix.stores.conventions import Variable, packing
from nextpix.stores.loss import summed_loss

_WINDOW = 1 << 18  # samples
_MOST_WINDOWS = 6
_LOSSY_CODEC = re.compile(r"jpe?g(?!.?ls)|webp|avif|zfp|\bsz\d?\b|sperr|lerc|bitround|quantize", re.I)
_ROUNDED = re.compile(r"_Quantize.*|least_significant_digit|quantization(_nsb|_nsd)?|QuantizeBit.*")
_COUNTED = re.compile(r"(counts?|photons?|electrons?|ADU)\b", re.IGNORECASE)
_TIME = re.compile(r"t|times?|frames?|exposures?", re.IGNORECASE)


@dataclass(frozen=True)
class Findings:
    exact_because: str | None = None
    noise: Noise | None = None
    from_repeats: bool = False
    informed: InformedBound | None = None
    fills: tuple[float, ...] = ()  # that no attribute declares
    sigma: float | None = None  # the least noise within its planes, if `noise` is not known

    def with_those_of(self, other: Findings) -> Findings:
        """What holds for the same array in two files."""
        if reason := self.exact_because or other.exact_because:
            return Findings(reason)
        quietest, strictest = None, None
        if self.noise and other.noise:
            gains, offsets, reads = zip(self.noise, other.noise, strict=True)
            quietest = Noise(min(gains), max(offsets), min(reads))
        if self.informed and other.informed and self.informed.setting == other.informed.setting:
            strictest = min(self.informed, other.informed)
        reason = None if quietest or strictest else "its files are too unlike for one bound"
        fills = tuple(sorted({*self.fills, *other.fills}))
        sigma = min(filter(None, (self.sigma, other.sigma)), default=None)
        return Findings(reason, quietest, self.from_repeats and other.from_repeats, strictest, fills, sigma)


def earlier_loss(array: Array) -> str | None:
    if steps := lossy.history(array):
        return f"it has already lost {lossy.describe(summed_loss(steps))}"
    scaled = re.search(r"scale.?offset", array.codec) if array.dtype.kind == "f" else None
    if found := _LOSSY_CODEC.search(array.codec) or scaled:
        return f"it may already have lost some to {found[0].lower()}"
    if any(_ROUNDED.fullmatch(str(name)) for name in array.attrs):
        return "its attributes say that it has been rounded"
    return None


def axis_of_repeats(array: Array, shape: grid.Shape) -> int:
    """Time, or else the first axis that is not of channels. -1 if only those are left."""
    names = array.dims or (None,) * len(array.shape)
    axes = [n for n in range(image_axes(shape).start) if shape[n] > 1 and names[n] != "c"]
    return next((n for n in axes if _TIME.fullmatch(str(names[n]))), axes[0] if axes else -1)


def sample_of(variable: Variable) -> list[np.ndarray]:
    """Pieces as they are stored, shaped like small chunks."""
    assert variable.read is not None
    cell = list(choose_chunks(variable.shape, usual=_WINDOW))
    while math.prod(cell) > _WINDOW:
        longest = cell.index(max(cell))
        cell[longest] = -(-cell[longest] // 2)
    regions = windows.spread(variable.shape, tuple(cell), _MOST_WINDOWS)
    return [np.asarray(variable.read(region)).reshape(grid.extent(region)) for region in regions]


def find(array: Array, variable: Variable, sample: list[np.ndarray], share: float) -> Findings:
    """For a measured image. `variable` must declare all of its no-data values."""
    image = image_axes(variable.shape)
    stacked = (np.moveaxis(piece, image, (-2, -1)) for piece in sample)
    stored = (piece.reshape(-1, *piece.shape[-2:]) for piece in stacked)
    planes = [Planes(piece, windows.measurements(variable, piece)) for piece in stored]
    fills = _fills(np.concatenate([one.values.ravel() for one in planes]))
    for one in planes:
        one.values[np.isin(one.values, fills)] = np.nan
    has_other_units = image_values.has_physical_units(variable) and not _COUNTED.match(variable.text("units"))
    could_be_a_sensor = packing(variable.attributes) == (1, 0) and not has_other_units
    are_counts = could_be_a_sensor and not any(np.nansum(one.values % 1) for one in planes)
    informed = informed_bound(planes, share, are_counts)
    if could_be_a_sensor:
        with contextlib.suppress(noise.UnmeasurableError):
            measured = noise.measure(variable, axis_of_repeats(array, variable.shape))
            if step := measured.coarse_step:
                return Findings(f"its values come in steps of {step:g}, so rounding would shift means")
            return Findings(None, measured.noise, measured.from_repeats, informed, fills)
    if not informed:
        return Findings("no bit stands out: it is pure noise, or has been rounded before")
    sigma = variances.least_noise([one.values[len(one.values) // 2] for one in planes])
    return Findings(informed=informed, fills=fills, sigma=sigma)


def _fills(values: np.ndarray) -> tuple[float, ...]:
    """Values that pile up far from all others."""
    marks = flaws.marks(values)[0]
    others = values[(values == values) & ~np.isin(values, marks)]
    if not marks:
        return ()
    low, high = others.min(), others.max()
    return tuple(sorted(mark for mark in marks if mark and max(low - mark, mark - high) > high - low))
