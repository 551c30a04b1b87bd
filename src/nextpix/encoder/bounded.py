"""Rounds a chunk to a bound. What follows is lossless."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpix.encoder.sampling import sample_of, scattered, tally
from nextpix.encoder.structure.rounding import hides_structure
from nextpix.encoder.values.flags import find_flags
from nextpix.encoder.values.floats import has_structure
from nextpix.encoder.values.limits import Limits
from nextpix.encoder.values.mean_shift import shifts_means
from nextpix.format.body import real_view
from nextpix.format.values.noise_lattice import NoiseLattice
from nextpix.format.values.points import find_no_data, round_to_bound, rounding_scale
from nextpix.format.values.scales import Scale
from nextpix.runtime.threads import parallel_map
from nextpix.settings import Settings

PART_OF_COMPLEX = 0.707  # the share of an error that each part may have
_SLAB = 1 << 18
_FEW_PHOTONS = 32
_FEW_SAMPLES = 256  # whose rounding may save less than the setting takes in the header


class Rounded(NamedTuple):
    samples: np.ndarray
    scale: Scale
    stopped: int = 0  # samples that a limit kept from their point


def limits_of(samples: np.ndarray, settings: Settings) -> Limits:
    """Those of the settings, and the chunk's own flags. No detector writes complex numbers."""
    flags = [] if samples.dtype.kind == "c" else find_flags(samples, settings.keep)
    return Limits.of(
        real_view(samples).dtype, tuple(flags), settings.limits, settings.valid_range, settings.keep
    )


def round_chunk(samples: np.ndarray, settings: Settings, limits: Limits | None = None) -> Rounded | None:
    """None if no sample can move, or none should."""
    values = real_view(samples).reshape(-1)
    if samples.dtype.kind == "c" and settings.abs_error:
        settings = replace(settings, abs_error=math.nextafter(settings.abs_error * PART_OF_COMPLEX, 0))
    scale = rounding_scale(values.dtype, settings)
    if scale is None or (samples.dtype.kind == "c" and settings.noise):  # no sensor counts in complex numbers
        return None
    if isinstance(scale, NoiseLattice) and scale.exact_below > -math.inf and values.max() < scale.exact_below:
        return None
    limits = limits or limits_of(samples, settings)

    def round_slab(start: int) -> tuple[np.ndarray, int]:
        slab = values[start : start + _SLAB]
        points = round_to_bound(slab, settings)
        stopped = limits.hold(slab, points)
        if samples.dtype.kind == "c":
            no_data = find_no_data(slab, settings.keep)  # in either part
            np.copyto(points, slab, where=(no_data[::2] | no_data[1::2]).repeat(2))
        return points, 0 if stopped is None else int(np.count_nonzero(stopped))

    def round_in_place(start: int) -> int:
        rounded[start : start + _SLAB], stopped = round_slab(start)
        return stopped

    if values.size <= _SLAB:
        rounded, stopped = round_slab(0)
    else:
        rounded = np.empty_like(values)
        stopped = sum(parallel_map(round_in_place, range(0, values.size, _SLAB)))
    if isinstance(scale, NoiseLattice) and shifts_means(values, rounded, scale.error, scale.noise):
        return None
    return Rounded(rounded.view(samples.dtype).reshape(samples.shape), scale, stopped)


def scales_to_try(rounded: Rounded, settings: Settings) -> list[Scale | None]:
    """Samples that stopped or stayed are exceptions to the lattice. Many may cost less as keys."""
    if isinstance(rounded.scale, NoiseLattice) and _has_many_exact_counts(rounded.samples, rounded.scale):
        return [rounded.scale, None]
    is_crowded = settings.fences and rounded.stopped > rounded.samples.size // 64
    if is_crowded and rounded.samples.dtype.kind in "iu" and type(rounded.scale) is not Scale:
        return [rounded.scale, Scale(rounded.samples.dtype)]
    return [rounded.scale]


def _has_many_exact_counts(samples: np.ndarray, scale: NoiseLattice) -> bool:
    if not scale.shows_photons and samples.dtype.kind != "f":
        return False
    sample = sample_of(samples, 256)
    stayed = sample[(scale.nearest(sample)[1] != sample) & np.isfinite(sample)].astype(np.float64)
    is_faint = np.abs(stayed - scale.noise.offset) < _FEW_PHOTONS * scale.noise.gain
    return 32 * int(np.count_nonzero(is_faint)) > len(sample)


def may_be_smaller_exact(samples: np.ndarray, rounded: Rounded, hurried: bool) -> bool:
    """Rounding that merges few values gains little, and it hides any grid that the values were on."""
    values, points = real_view(samples), real_view(rounded.samples)
    if samples.size <= _FEW_SAMPLES or (values.dtype.kind != "f" and _keeps_the_regions(values, points)):
        return True
    if hides_structure(values, rounded.scale, hurried):
        return True
    # A smaller sample has longer steps, so what it shows, the larger would show too.
    if any(_merges_values(sample_of(values, count), sample_of(points, count)) for count in (512, 4096)):
        return False
    return values.dtype.kind != "f" or has_structure(values, points)


def _merges_values(before: np.ndarray, after: np.ndarray) -> bool:
    finite = np.isfinite(before)
    before, after = before[finite].astype(np.float64) / 4, after[finite].astype(np.float64) / 4
    distinct = tally(before)[0]
    moves = np.sort(np.abs(after - before)[after != before])
    if len(distinct) <= 2 or len(moves) <= len(distinct) // 2:
        return False
    usual_step = np.sort(distinct[1:] - distinct[:-1])[(len(distinct) - 1) // 4]
    return bool(moves[len(moves) // 2] > 0.6 * usual_step)  # a quarter of a cell


def _keeps_the_regions(values: np.ndarray, points: np.ndarray) -> bool:
    """Labels cost what their borders cost, and ramps what their bends cost. Rounding may leave as many."""

    def breaks(array: np.ndarray, count: int) -> tuple[float, float]:
        places = scattered(array.size, count)
        here, before, further = (array.take(places - back) for back in range(3))
        step = here - before
        return np.count_nonzero(step) / len(places), np.count_nonzero(step != before - further) / len(places)

    if min(breaks(values, 128)) > 0.6:
        return False
    pairs = zip(breaks(values, 4096), breaks(points, 4096), strict=True)
    return any(before < 1 / 3 and after >= 0.75 * before for before, after in pairs)
