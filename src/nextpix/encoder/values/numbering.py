"""Chooses a numbering: how keys become planes of 0..top."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextpix.encoder.draft import Judge, Pending
from nextpix.encoder.sampling import either
from nextpix.encoder.values.glance import glance
from nextpix.encoder.values.histogram import Histogram, find_histogram
from nextpix.encoder.values.markers import find_markers
from nextpix.encoder.values.split import as_multiples, split_keys
from nextpix.encoder.values.texture import category_score, look_at
from nextpix.format.codes import LARGEST_TOP, LINEAR, SAME, SPLIT, TABLE, WHOLE
from nextpix.format.fields import signed_varint, varint
from nextpix.format.values.lists import write_steps
from nextpix.format.values.scales import Bits, Scale
from nextpix.format.values.words import with_stand_ins
from nextpix.runtime.jit import kernel

_FEW_COUNTS = 64


class Numbering(NamedTuple):
    code: int
    fields: bytes
    pending: Pending  # its gaps may be more than were asked for


def choose_numbering(
    keys: np.ndarray,
    gaps: np.ndarray | None,
    scale: Scale,
    judge: Judge,
    frequent: Callable[[], np.ndarray | None],
    is_varied: bool = False,
) -> Numbering:
    """`frequent` finds further samples to set aside if the keys have to be split, as varied ones are."""
    may_be_counts = scale.code == WHOLE
    if judge.hurried and scale.per_binade is None and (pending := glance(keys, gaps, may_be_counts, judge)):
        return _linear(pending.base, 1, pending)
    histogram = None if is_varied else find_histogram(keys, gaps, thorough=scale.dtype.kind != "f")
    if histogram is not None:
        if len(histogram.keys) <= 2:
            return _as_categories(
                histogram, gaps, reverse=int(histogram.counts.argmax()) == 1 and not judge.for_sweep
            )
        texture = look_at(histogram)
        if not judge.for_sweep and judge.decide("category", category_score(texture, judge.hurried)):
            return _as_categories(histogram, gaps, reverse=False)
        spaced = _spaced_as_counts(histogram.keys, scale)
        if (markers := find_markers(spaced, histogram.counts, texture, may_be_counts, judge)) is not None:
            gaps, histogram = either(gaps, histogram.relabel(markers)), histogram.without(markers)
        if numbering := _as_intensities(histogram, gaps, scale.per_binade is None, judge):
            return numbering
        del histogram
    more_gaps = either(gaps, frequent())
    return _as_split(
        keys, gaps if more_gaps is None or more_gaps.all() else more_gaps, scale.per_binade, judge
    )


def _spaced_as_counts(keys: np.ndarray, scale: Scale) -> np.ndarray:
    """Floats that are a few low counts. Among their keys, 0 would lie as far from 1 as a marker does."""
    if not isinstance(scale, Bits) or len(keys) > _FEW_COUNTS or keys[0] != 0:
        return keys
    values = scale.values(keys)
    are_counts = values[-1] <= _FEW_COUNTS and not (values % 1).any()
    return values.astype(np.int64) if are_counts else keys


def _as_intensities(
    histogram: Histogram, gaps: np.ndarray | None, is_linear: bool, judge: Judge
) -> Numbering | None:
    """None if the keys are better split. `is_linear`: they are linear in the values, as a float's are not."""
    keys = histogram.keys
    distances = (keys[1:] - keys[:-1]).view(np.uint64)
    step = 1 if distances.min() == 1 else int(np.gcd.reduce(distances))
    top = (int(keys[-1]) - int(keys[0])) // step
    excess_bits = (top // (LARGEST_TOP + 1)).bit_length() if is_linear else 0
    fits = is_linear and not excess_bits and step < 1 << 63
    has_holes = top >= len(keys)
    if has_holes and not judge.for_sweep:
        score = _rank_score(distances, histogram.counts, float(step if fits else 1), excess_bits)
        if judge.decide("rank", score):
            ranks = histogram.relabel(np.arange(len(keys), dtype=np.int32))
            return Numbering(
                TABLE, write_steps(keys, judge.packs_lists), Pending("intensity", ranks, len(keys) - 1, gaps)
            )
    if not fits and (has_holes or step >> 63):
        return None
    if histogram.dense and top == histogram.span - 1:
        planes = histogram.ids
    else:
        planes = histogram.relabel(((keys - keys[0]).view(np.uint64) // step).astype(np.int32))
    return _linear(int(keys[0]), step, Pending("intensity", planes, top, gaps))


def _linear(base: int, step: int, pending: Pending) -> Numbering:
    if (base, step) == (0, 1):
        return Numbering(SAME, b"", pending)
    return Numbering(LINEAR, signed_varint(base) + varint(step), pending)


def _as_categories(histogram: Histogram, gaps: np.ndarray | None, reverse: bool) -> Numbering:
    top = len(histogram.keys) - 1
    order = slice(None, None, -1 if reverse else 1)
    has_holes = int(histogram.keys[-1]) - int(histogram.keys[0]) > top
    dtype = np.uint8 if top < 256 else np.int32
    if histogram.dense and not has_holes and not reverse:
        planes = histogram.ids.astype(dtype, copy=False)
        return _linear(int(histogram.keys[0]), 1, Pending("category", planes, top, gaps))
    planes = histogram.relabel(np.arange(top + 1).astype(dtype)[order])
    return Numbering(TABLE, write_steps(histogram.keys[order]), Pending("category", planes, top, gaps))


@kernel
def _rank_score(distances: np.ndarray, counts: np.ndarray, step: float, excess_bits: int) -> float:
    """Ranks save the bits that would go on unused neighbouring keys, or be split off, and cost a table."""
    saved, table, before, samples = 1.0, 32.0, 0.0, 1
    for index in range(len(distances)):
        bits = math.log2(distances[index] / step) if distances[index] > step else 0.0
        saved += min(bits, before) * counts[index] + excess_bits * (counts[index] - 1)
        table += bits + (2.5 if bits else 0.5)
        before, samples = bits, samples + counts[index]
    # Ranks also draw in the tails, which is worth a little.
    return min(math.log2(saved / table / 0.8) / 1.5, 8 * (saved - table) / samples + 1)


def _as_split(keys: np.ndarray, gaps: np.ndarray | None, per_binade: int | None, judge: Judge) -> Numbering:
    keys = with_stand_ins(keys, gaps)
    lowest, highest = ends = int(keys.min()), int(keys.max())
    if per_binade is None and (multiples := as_multiples(keys, ends)):
        step, planes = multiples
        return _linear(lowest, step, Pending("intensity", planes, (highest - lowest) // step, gaps))
    fields, planes, top = split_keys(keys, gaps, ends, per_binade, judge)
    return Numbering(SPLIT, fields, Pending("intensity", planes, top, gaps))
