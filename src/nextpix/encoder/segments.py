"""Cuts a chunk into segments, which bound memory and let threads share the work, and codes each."""

import math
from collections.abc import Callable

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge, Pending, finish_draft, join
from nextpix.encoder.levels import LEVELS, format_for
from nextpix.encoder.reductions import reduce
from nextpix.encoder.stacking import choose_stacking, has_colour_axis, has_drawn_colours, looks_drawn
from nextpix.encoder.structure.drafts import draft_decoded_jpeg, draft_probed
from nextpix.encoder.structure.glyphs import finish_page
from nextpix.encoder.values.mapping import draft_colours, draft_values
from nextpix.format.body import LARGEST_SEGMENT, real_view
from nextpix.format.codes import CUT, PREDICTED
from nextpix.format.fields import varint
from nextpix.format.predictors import sweep
from nextpix.format.stacking import Stacking, pack_colours
from nextpix.format.values.scales import Scale
from nextpix.grid import Region, Shape, tiles, whole
from nextpix.runtime.threads import is_heavy, map_segments
from nextpix.settings import Settings

_USUAL_SEGMENT = 1 << 21  # samples


def draft_segment(segment: np.ndarray, settings: Settings, rounded_to: Scale | None, judge: Judge) -> Draft:
    def encode_part(part: np.ndarray, scale: Scale | None) -> Coded:
        return encode_segment(part, settings, scale, is_photograph=False)

    segment = segment.squeeze()
    if draft := _draft_for_sweep(segment, settings, rounded_to):
        return draft
    stacking = choose_stacking(segment, judge)
    if (
        judge.finds_structure
        and rounded_to is None
        and (draft := draft_decoded_jpeg(segment, stacking, judge))
    ):
        return draft
    planes = stacking.stack(segment)
    is_padded = planes.size > segment.size
    if judge.finds_structure and (
        draft := draft_probed(planes, stacking, is_padded, rounded_to, judge, encode_part)
    ):
        return draft
    if stacking.colours:
        return [stacking.to_bytes(), *draft_colours(pack_colours(planes))]
    lengths = stacking.permuted(segment.shape) if judge.finds_structure and not judge.hurried else ()
    return [stacking.to_bytes(), *draft_values(planes, rounded_to, judge, lengths)]


def _draft_for_sweep(segment: np.ndarray, settings: Settings, rounded_to: Scale | None) -> Draft | None:
    """None unless the user gave a sweep model that can take these values. It knows them by size and place."""
    if settings.model is None or settings.model.role != "sweep" or settings.rel_error or settings.noise:
        return None
    values = Stacking().stack(segment)
    draft = draft_values(values, rounded_to, Judge(for_sweep=True))
    pending = draft[-1]
    if not isinstance(pending, Pending) or not sweep.accepts(pending.top, settings.model):
        return None
    coded = ... if pending.gaps is None else ~pending.gaps
    lowest, highest = float(values[coded].min()), float(values[coded].max())
    step = (highest - lowest) / pending.top
    return [*draft[:-1], pending._replace(hints=(lowest, step) if 0 < step < math.inf else ())]


def encode_segment(
    segment: np.ndarray, settings: Settings, rounded_to: Scale | None, is_photograph: bool
) -> Coded:
    level = LEVELS[settings.level]

    def attempt(judge: Judge) -> Coded:
        draft = draft_segment(segment, settings, rounded_to, judge)
        may_be_text = judge.finds_structure and not judge.hurried and not judge.reversed_choice
        return (finish_page if may_be_text else finish_draft)(draft, settings)

    # A user's own model codes the samples as it saw them in training.
    finds_structure = settings.model is None
    judge = Judge(level.is_hurried, format_for(settings) > 1, is_photograph, finds_structure)
    best = attempt(judge)
    if level.tries_close_calls and (choice := judge.closest_call):
        best = min(
            best,
            attempt(Judge(finds_structure=finds_structure, reversed_choice=choice)),
            key=lambda coded: coded.size,
        )
    return best


def segment_shape(core: np.ndarray, settings: Settings) -> Shape:
    """For `real_view(core)`. Pages and screenshots stay whole if they can, as their shapes recur."""
    values = real_view(core)
    shape, most = values.shape, _USUAL_SEGMENT // (2 if is_heavy(values.dtype) else 1)
    if has_colour_axis(shape, core.dtype, 4):
        shape = (*shape[:-1], 3)  # alpha has little to do with the colours
    if core.dtype.kind == "b":
        most = LARGEST_SEGMENT
    elif math.prod(shape) > most and has_colour_axis(shape, core.dtype, 3):
        most *= 3 if looks_drawn(np.moveaxis(values[..., :3], -1, -3)) > 0 else 1
    model = settings.model
    tile = (model.params["height"], model.params["width"]) if model and model.role == "sweep" else None
    return near_cubes(shape, most, tile)


def near_cubes(shape: Shape, most: int, tile: tuple[int, int] | None = None) -> Shape:
    """Near cubes of at most `most` samples, so that few lose a neighbour, and an even number of them.

    Images are kept whole, or cut between tiles, for a model that works on a `tile`.
    """
    counts = [1] * len(shape)
    lengths = list(shape)
    while math.prod(lengths) > most:
        weights = [*lengths[:-1], lengths[-1] / 2]
        outer = [axis for axis in range(len(shape) - 2) if tile and lengths[axis] > 1]
        axis = max(outer or range(len(shape)), key=weights.__getitem__)
        counts[axis] += counts[axis] if counts[axis] < 2 else 2 * (counts[axis] // 16 + 1)
        lengths[axis] = -(-shape[axis] // counts[axis])
    for axis, side in zip((-2, -1), tile or (), strict=False):
        if len(shape) >= -axis and side < lengths[axis] < shape[axis]:
            lengths[axis] -= lengths[axis] % side
    return tuple(lengths)


def encode_boxes(
    values: np.ndarray, steps: Shape, encode_box: Callable[[Region], Coded]
) -> tuple[int, Coded]:
    """(flag, bytes). The last box needs no length."""
    if steps == values.shape:
        return 0, encode_box(())
    boxes = list(tiles(whole(values.shape), steps))
    *coded, last = map_segments(encode_box, boxes, values, math.prod(steps))
    return CUT, join([varint(*steps), *(each.as_section() for each in coded), last])


def encode_predicted(
    samples: np.ndarray,
    settings: Settings,
    rounded_to: Scale | None = None,
    original: np.ndarray | None = None,
) -> Coded:
    """`original` is what `samples` were before they were rounded."""
    # Whole colours need a network, which a hurried level spends only on true drawings.
    is_photograph = (
        original is not None and LEVELS[settings.level].is_hurried and not has_drawn_colours(original)
    )
    flags, fields, core = reduce(samples, settings)
    values = real_view(core)
    cut, segments = encode_boxes(
        values,
        segment_shape(core, settings),
        lambda box: encode_segment(values[box], settings, rounded_to, is_photograph),
    )
    return join([bytes([PREDICTED | flags | cut]) + fields, segments])
