"""Numberings: how keys become planes of 0..top. The encoder's choices among them are made here."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.machine.jit import kernel
from nextpix.values.levels import Levels
from nextpix.values.lists import write_steps
from nextpix.values.plan import LARGEST_TOP, Job, Judge
from nextpix.values.split_choice import choose_split
from nextpix.values.texture import background_score, category_score, look_at
from nextpix.values.words import either
from nextpix.varint import signed_varint, varint

SAME, LINEAR, TABLE, SPLIT = range(4)
_MOST_MARKERS = 3  # at each end of the range


class Numbering(NamedTuple):
    code: int
    fields: bytes
    job: Job  # its gaps may be more than were asked for


def number_levels(
    levels: Levels, gaps: np.ndarray | None, judge: Judge, linear_is_fine: bool = True
) -> Numbering | None:
    """None if the keys are better split."""
    if len(levels.keys) == 1:
        planes = np.broadcast_to(np.uint8(0), levels.ids.shape)
        return Numbering(TABLE, write_steps(levels.keys), Job("category", planes, 0, gaps))
    commonest = int(levels.counts.argmax())
    if len(levels.keys) == 2:
        return _as_categories(levels, gaps, reverse=commonest == 1 and not judge.for_sweep)
    texture = look_at(levels)
    if not judge.for_sweep and judge.decide("category", category_score(texture, judge.patient)):
        return _as_categories(levels, gaps, reverse=False)
    markers = _find_markers(levels)
    if (
        not judge.for_sweep
        and commonest not in markers
        and judge.decide("background", background_score(texture))
    ):
        markers.append(commonest)
    if markers and len(set(markers)) < len(levels.keys) - 1:
        dropped = np.zeros(len(levels.keys), bool)
        dropped[markers] = True
        gaps = either(gaps, levels.relabel(dropped))
        levels = levels.without(dropped)
    distances = (levels.keys[1:] - levels.keys[:-1]).view(np.uint64)
    closest = int(distances.min())
    step = 1 if closest == 1 else int(np.gcd.reduce(distances))
    top = (int(levels.keys[-1]) - int(levels.keys[0])) // step
    linear_is_fine &= top <= LARGEST_TOP and step < 1 << 63
    has_holes = top >= len(levels.keys)
    if (
        has_holes
        and not judge.for_sweep
        and judge.decide("rank", _rank_score(distances, levels.counts, float(step if linear_is_fine else 1)))
    ):
        ranks = levels.relabel(np.arange(len(levels.keys), dtype=np.int32))
        return Numbering(TABLE, write_steps(levels.keys), Job("intensity", ranks, len(levels.keys) - 1, gaps))
    if not linear_is_fine and (has_holes or step > 1):
        return None
    if levels.dense and step == 1 and not markers:
        planes = levels.ids
    else:
        planes = levels.relabel(((levels.keys - levels.keys[0]).view(np.uint64) // step).astype(np.int32))
    return _linear(int(levels.keys[0]), step, Job("intensity", planes, top, gaps))


def _linear(base: int, step: int, job: Job) -> Numbering:
    if (base, step) == (0, 1):
        return Numbering(SAME, b"", job)
    return Numbering(LINEAR, signed_varint(base) + varint(step), job)


def _as_categories(levels: Levels, gaps: np.ndarray | None, reverse: bool) -> Numbering:
    top = len(levels.keys) - 1
    order = slice(None, None, -1 if reverse else 1)
    has_holes = int(levels.keys[-1]) - int(levels.keys[0]) > top
    dtype = np.uint8 if top < 256 else np.int32
    if levels.dense and not has_holes and not reverse:
        return _linear(
            int(levels.keys[0]), 1, Job("category", levels.ids.astype(dtype, copy=False), top, gaps)
        )
    planes = levels.relabel(np.arange(top + 1).astype(dtype)[order])
    return Numbering(TABLE, write_steps(levels.keys[order]), Job("category", planes, top, gaps))


def _find_markers(levels: Levels) -> list[int]:
    """Levels at the ends of the range that are no measurements, such as a detector's gaps."""
    keys, counts, count = levels.keys, levels.counts, len(levels.keys)
    ends = min(_MOST_MARKERS, (count - 2) // 2)
    lows, highs = keys[: ends + 1].tolist(), keys[count - 1 - ends :].tolist()
    span = highs[0] - lows[-1] + 1
    markers: list[int] = []
    for index in range(ends):
        if _stands_apart(lows[index + 1] - lows[index], span, counts[index]):
            markers += range(index + 1)
        if _stands_apart(highs[-1 - index] - highs[-2 - index], span, counts[-1 - index]):
            markers += range(count - 1 - index, count)
    # Photon counters write -1 and -2 for pixels that count nothing.
    if -2 <= lows[0] < 0 and keys[-1] > 8 and counts[keys.searchsorted(-1)] > 0:
        markers += range(keys.searchsorted(0))
    return markers


def _stands_apart(distance: int, span: int, count: int) -> bool:
    return distance > LARGEST_TOP // 4 > span or (distance > span / 4 + 8 and count > 16)


@kernel
def _rank_score(distances: np.ndarray, counts: np.ndarray, step: float) -> float:
    """Ranks save the bits that would be spent on unused neighbouring levels, and cost a table."""
    saved, table, before = 1.0, 32.0, 0.0
    for index in range(len(distances)):
        bits = math.log2(distances[index] / step) if distances[index] > step else 0.0
        saved += min(bits, before) * counts[index]
        table += bits + (2.5 if bits else 0.5)
        before = bits
    return math.log2(saved / table / 0.8) / 1.5


def number_by_split(
    keys: np.ndarray, gaps: np.ndarray | None, per_binade: int | None, judge: Judge
) -> Numbering:
    keys = (
        np.require(keys, np.int64, "CAW")
        if gaps is None
        else np.where(gaps, np.int64(keys.flat[gaps.argmin()]), keys)
    )
    split = choose_split(keys, gaps, per_binade, judge.for_sweep)
    coarse = split.coarse(keys)
    base = int(coarse.min())
    planes = np.subtract(coarse, np.int64(base), dtype=np.int32, casting="unsafe")
    fields = signed_varint(base) + split.write(keys, coarse, gaps)
    return Numbering(SPLIT, fields, Job("intensity", planes, int(coarse.max()) - base, gaps))
