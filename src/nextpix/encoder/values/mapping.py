"""Chooses a segment's exceptions, scale and numbering."""

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge, Pending
from nextpix.encoder.sampling import either, sample_of
from nextpix.encoder.structure.numberings import number_by_structure
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.encoder.values.floats import Survey, float_scale, frequent_values, survey
from nextpix.encoder.values.grid_corrections import GridFit
from nextpix.encoder.values.numbering import Numbering, choose_numbering
from nextpix.encoder.values.plane_ranks import rank_each_plane
from nextpix.format import codes
from nextpix.format.fields import varint
from nextpix.format.values.grids import Grid
from nextpix.format.values.lists import write_steps
from nextpix.format.values.noise_lattice import NoiseLattice
from nextpix.format.values.scales import Bits, FloatLattice, Scale
from nextpix.format.values.words import as_words
from nextpix.grid import Shape


def draft_values(values: np.ndarray, rounded_to: Scale | None, judge: Judge, lengths: Shape = ()) -> Draft:
    """`values` are C-ordered (Z, H, W) integers or floats, most of them points of `rounded_to` if given.

    Given the `lengths` of the axes that were stacked, it looks for structure along them.
    """
    if values.dtype == np.uint8 and values.max() == 1 and values.min() == 0:
        return _draft(values, Scale(values.dtype), _number_mask(values, judge), judge)
    is_float = values.dtype.kind == "f"
    found = survey(values) if is_float and not _needs_no_survey(values, rounded_to, judge) else None
    chosen, keys, gaps = _choose_scale(values, rounded_to, found, judge)
    if gaps is not None and gaps.all():  # then they are no exceptions
        chosen = Bits(values.dtype) if is_float else Scale(values.dtype)
        keys, gaps = chosen.keys(values), None
    scale = chosen.grid if isinstance(chosen, GridFit) else chosen
    is_varied = judge.hurried and isinstance(scale, Bits) and found is not None and found.is_varied(keys.size)
    numbering = (lengths and number_by_structure(keys, gaps, scale, lengths, judge)) or choose_numbering(
        keys, gaps, scale, judge, lambda: frequent_values(values, found) if found else None, is_varied
    )
    if isinstance(chosen, GridFit):
        scale = chosen.corrected(numbering.pending.gaps)
    return _draft(values, scale, numbering, judge)


def draft_colours(colours: np.ndarray) -> Draft:
    """Three bytes in each int32, which the category predictor knows by their `top`."""
    numbering = Numbering(codes.SAME, b"", Pending("category", colours, codes.LARGEST_TOP))
    return _draft(colours, Scale(colours.dtype), numbering, Judge())


def _needs_no_survey(values: np.ndarray, rounded_to: Scale | None, judge: Judge) -> bool:
    """Among a lattice's evenly spaced keys, the numbering sees no-data markers as well as a survey does."""
    if not judge.hurried or not isinstance(rounded_to, FloatLattice):
        return judge.hurried and isinstance(rounded_to, NoiseLattice)
    return not np.count_nonzero(np.abs(sample_of(values, 256)) > rounded_to.last_inner_value)


def _choose_scale(
    values: np.ndarray, rounded_to: Scale | None, found: Survey | None, judge: Judge
) -> tuple[Scale | GridFit, np.ndarray, np.ndarray | None]:
    """The scale, the keys, and the samples that have none."""
    if rounded_to is not None:
        no_data = found.no_data if found else None
        keys, points = rounded_to.nearest(values, no_data)
        return (
            rounded_to,
            keys,
            either(no_data, None if points is values else as_words(points) != as_words(values)),
        )
    if found:
        chosen, gaps = float_scale(values, found, judge)
        return chosen, chosen.keys if isinstance(chosen, GridFit) else chosen.keys(values), gaps
    if not judge.for_sweep and (ranked := rank_each_plane(values)):
        return *ranked, None
    scale = Scale(values.dtype)
    return scale, scale.keys(values), None


def _number_mask(values: np.ndarray, judge: Judge) -> Numbering:
    """The short way for bool, which comes in the largest segments."""
    if judge.for_sweep or 2 * np.count_nonzero(values) <= values.size:
        return Numbering(codes.SAME, b"", Pending("category", values, 1))
    return Numbering(codes.TABLE, write_steps(np.array([1, 0])), Pending("category", values ^ 1, 1))


def _draft(values: np.ndarray, scale: Scale, numbering: Numbering, judge: Judge) -> Draft:
    pending = numbering.pending._replace(role="sweep") if judge.for_sweep else numbering.pending
    exceptions = [] if pending.gaps is None else draft_exceptions(values, pending.gaps)
    flags = codes.PREDICTOR_CODES[pending.role] | codes.HAS_EXCEPTIONS * bool(exceptions)
    start: bytes | Coded
    if numbering.code < codes.CHANNEL_TABLES:
        start = bytes([flags | numbering.code << codes.NUMBERING_SHIFT | scale.code << codes.SCALE_SHIFT])
    else:
        flags |= codes.LATER_NUMBERING << codes.SCALE_SHIFT
        start = Coded([bytes([flags, 8 * numbering.code + scale.code])], format=2)
    may_pack = judge.packs_lists and pending.top > 0
    scale_fields = scale.to_bytes(may_pack) if isinstance(scale, Grid) else scale.to_bytes()
    return [
        start,
        *exceptions,
        b"".join([scale_fields, varint(pending.top), numbering.fields]),
        pending if pending.top else b"",
    ]
