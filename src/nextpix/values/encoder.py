"""Chooses a segment's exceptions, scale and numbering."""

import numpy as np

from nextpix.values.exceptions import plan_exceptions
from nextpix.values.floats import Survey, float_scale, frequent_values, survey
from nextpix.values.grids import Grid
from nextpix.values.lists import write_steps
from nextpix.values.numbering import SAME, TABLE, Numbering, choose_numbering
from nextpix.values.plan import LARGEST_TOP, ROLES, Job, Judge, Plan
from nextpix.values.plane_ranks import rank_each_plane
from nextpix.values.scales import Bits, Scale
from nextpix.values.words import as_words, either
from nextpix.varint import varint

NUMBERING_SHIFT, SCALE_SHIFT, HAS_EXCEPTIONS = 2, 4, 0x80


def plan_values(values: np.ndarray, rounded_to: Scale | None, judge: Judge) -> Plan:
    """`values` are C-ordered (Z, H, W) integers or floats, most of them points of `rounded_to` if given."""
    if values.dtype == np.uint8 and values.max() == 1 and values.min() == 0:
        return _plan(values, Scale(values.dtype), _number_mask(values, judge), judge)
    found = survey(values) if values.dtype.kind == "f" else None
    scale, keys, gaps = _choose_scale(values, rounded_to, found, judge)
    if gaps is not None and gaps.all():  # then they are no exceptions
        scale = Bits(values.dtype) if found else Scale(values.dtype)
        keys, gaps = scale.keys(values), None
    numbering = choose_numbering(
        keys, gaps, scale, judge, lambda: frequent_values(values, found) if found else None
    )
    if isinstance(scale, Grid):
        scale = scale.corrected(values, keys, numbering.job.gaps)
    return _plan(values, scale, numbering, judge)


def plan_colours(colours: np.ndarray) -> Plan:
    """Three bytes in each int32, which the category predictor knows by their `top`."""
    numbering = Numbering(SAME, b"", Job("category", colours, LARGEST_TOP))
    return _plan(colours, Scale(colours.dtype), numbering, Judge())


def _choose_scale(
    values: np.ndarray, rounded_to: Scale | None, found: Survey | None, judge: Judge
) -> tuple[Scale, np.ndarray, np.ndarray | None]:
    """The scale, the keys, and the samples that have none."""
    if rounded_to is not None:
        keys = rounded_to.keys(values)
        misfits = as_words(rounded_to.values(keys)) != as_words(values)
        return rounded_to, keys, either(found.no_data if found else None, misfits)
    if found:
        return float_scale(values, found, judge)
    if not judge.for_sweep and (ranked := rank_each_plane(values)):
        return *ranked, None
    scale = Scale(values.dtype)
    return scale, scale.keys(values), None


def _number_mask(values: np.ndarray, judge: Judge) -> Numbering:
    """The short way for bool, which comes in the largest segments."""
    if judge.for_sweep or 2 * np.count_nonzero(values) <= values.size:
        return Numbering(SAME, b"", Job("category", values, 1))
    return Numbering(TABLE, write_steps(np.array([1, 0])), Job("category", values ^ 1, 1))


def _plan(values: np.ndarray, scale: Scale, numbering: Numbering, judge: Judge) -> Plan:
    job = numbering.job._replace(role="sweep") if judge.for_sweep else numbering.job
    flags = ROLES.index(job.role) | numbering.code << NUMBERING_SHIFT | scale.code << SCALE_SHIFT
    exceptions = [] if job.gaps is None else plan_exceptions(values, job.gaps)
    return [
        bytes([flags | (HAS_EXCEPTIONS if exceptions else 0)]),
        *exceptions,
        b"".join([scale.to_bytes(), varint(job.top), numbering.fields]),
        job if job.top else b"",
    ]
