"""One segment: its layout, its values and their predictor."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.chunk.prediction import Coded, Predictors, predictor, run_plan
from nextpix.planes import Layout, choose_layout, pack_colours, read_layout, unpack_colours
from nextpix.settings import Settings
from nextpix.values import Job, Judge, Plan, Scale, plan_colours, plan_values, read_values
from nextpix.values.plan import Shape
from nextpix.varint import Reader


class Planned(NamedTuple):
    plan: Plan
    hints: dict[str, float]


def plan_segment(segment: np.ndarray, settings: Settings, rounded_to: Scale | None, judge: Judge) -> Planned:
    segment = segment.squeeze()
    if planned := _plan_for_sweep(segment, settings, rounded_to):
        return planned
    layout = choose_layout(segment, judge)
    planes = layout.stack(segment)
    values = plan_colours(pack_colours(planes)) if layout.colours else plan_values(planes, rounded_to, judge)
    return Planned([layout.to_bytes(), *values], {})


def _plan_for_sweep(segment: np.ndarray, settings: Settings, rounded_to: Scale | None) -> Planned | None:
    """None unless the user gave a sweep model that can take these values. It knows them by size and place."""
    if settings.model is None or settings.model.role != "sweep" or settings.rel_error:
        return None
    values = Layout().stack(segment)
    plan = plan_values(values, rounded_to, Judge(for_sweep=True))
    job = plan[-1]
    if not isinstance(job, Job) or not predictor("sweep").accepts(job.top, settings.model):
        return None
    coded = ... if job.gaps is None else ~job.gaps
    lowest, highest = float(values[coded].min()), float(values[coded].max())
    step = (highest - lowest) / job.top
    return Planned(plan, {"origin": lowest, "step": step} if 0 < step < math.inf else {})


def encode_segment(segment: np.ndarray, settings: Settings, rounded_to: Scale | None) -> Coded:
    """At level max each close call is also tried the other way."""

    def attempt(judge: Judge) -> Coded:
        plan, hints = plan_segment(segment, settings, rounded_to, judge)
        return run_plan(plan, settings, **hints)

    judge = Judge(hurried=settings.level == "fast")
    best = attempt(judge)
    if settings.level == "max" and (choice := judge.closest_call):
        best = min(best, attempt(Judge(reversed_choice=choice)), key=lambda coded: coded.size)
    return best


def decode_segment(stored: memoryview, shape: Shape, dtype: np.dtype, predictors: Predictors) -> np.ndarray:
    """The result may have any strides."""
    reader = Reader(stored)
    squeezed = tuple(length for length in shape if length > 1)
    layout = read_layout(reader, squeezed, dtype)
    depth, height, width = layout.stack_shape(squeezed)
    if layout.colours:
        colours = read_values(reader, (depth // 3, height, width), np.dtype(np.int32), predictors.predict)
        planes = unpack_colours(colours)
    else:
        planes = read_values(reader, (depth, height, width), dtype, predictors.predict)
    return layout.unstack(planes, squeezed).reshape(shape)
