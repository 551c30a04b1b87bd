"""Chooses a segment's exceptions, scale and numbering."""

import numpy as np

from nextpix.values.exceptions import plan_exceptions
from nextpix.values.floats import float_scale, frequent_values, survey
from nextpix.values.grids import Grid
from nextpix.values.levels import find_levels
from nextpix.values.lists import write_steps
from nextpix.values.numbering import SAME, TABLE, Numbering, number_by_split, number_levels
from nextpix.values.plan import ROLES, Job, Judge, Plan
from nextpix.values.plane_ranks import rank_each_plane
from nextpix.values.scales import Bits, Scale
from nextpix.values.words import as_words, either
from nextpix.varint import varint

ROLE_SHIFT, NUMBERING_SHIFT, SCALE_SHIFT, HAS_EXCEPTIONS = 0, 2, 4, 0x80


def plan_values(values: np.ndarray, rounded_to: Scale | None, judge: Judge) -> Plan:
    """`values` are C-ordered (Z, H, W) integers or floats, most of them points of `rounded_to` if given."""
    if values.dtype == np.uint8 and rounded_to is None and (numbering := _as_mask(values, judge)):
        return _plan(values, Scale(values.dtype), numbering, judge)
    gaps = None
    if values.dtype.kind == "f":
        found = survey(values)
        gaps = found.no_data
    if rounded_to is not None:
        scale, keys = rounded_to, rounded_to.keys(values)
        gaps = either(gaps, as_words(scale.values(keys)) != as_words(values))
    elif values.dtype.kind == "f":
        scale, keys, gaps = float_scale(values, found, judge)
    elif not judge.for_sweep and (ranked := rank_each_plane(values)):
        scale, keys = ranked
    else:
        scale = Scale(values.dtype)
        keys = scale.keys(values)
    if gaps is not None and gaps.all():
        return _plan_without_regular_samples(values, judge)
    levels = find_levels(keys, gaps)
    numbering = levels and number_levels(levels, gaps, judge, linear_is_fine=scale.per_binade is None)
    del levels
    if not numbering:
        if values.dtype.kind == "f":
            gaps = either(gaps, frequent_values(values, found))
        numbering = number_by_split(keys, gaps, scale.per_binade, judge)
    if isinstance(scale, Grid):
        scale = scale.corrected(values, keys, numbering.job.gaps)
    return _plan(values, scale, numbering, judge)


def plan_colours(colours: np.ndarray) -> Plan:
    """Three bytes in each int32, which the category predictor knows by their `top`."""
    return _plan(
        colours,
        Scale(colours.dtype),
        Numbering(SAME, b"", Job("category", colours, (1 << 24) - 1)),
        Judge(),
    )


def _as_mask(values: np.ndarray, judge: Judge) -> Numbering | None:
    """The short way for bool, which comes in the largest segments."""
    if values.max() != 1 or values.min() != 0:
        return None
    if judge.for_sweep or 2 * np.count_nonzero(values) <= values.size:
        return Numbering(SAME, b"", Job("category", values, 1))
    return Numbering(TABLE, write_steps(np.array([1, 0])), Job("category", values ^ 1, 1))


def _plan_without_regular_samples(values: np.ndarray, judge: Judge) -> Plan:
    scale = Bits(values.dtype) if values.dtype.kind == "f" else Scale(values.dtype)
    keys = scale.keys(values)
    levels = find_levels(keys, None)
    numbering = levels and number_levels(levels, None, judge)
    return _plan(values, scale, numbering or number_by_split(keys, None, scale.per_binade, judge), judge)


def _plan(values: np.ndarray, scale: Scale, numbering: Numbering, judge: Judge) -> Plan:
    job = numbering.job._replace(role="sweep") if judge.for_sweep else numbering.job
    flags = (
        ROLES.index(job.role) << ROLE_SHIFT | numbering.code << NUMBERING_SHIFT | scale.code << SCALE_SHIFT
    )
    exceptions = [] if job.gaps is None else plan_exceptions(values, job.gaps)
    return [
        bytes([flags | (HAS_EXCEPTIONS if exceptions else 0)]),
        *exceptions,
        b"".join([scale.to_bytes(), varint(job.top), numbering.fields]),
        job if job.top else b"",
    ]
