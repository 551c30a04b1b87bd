"""Turns samples of any dtype into small integers for a predictor, and back. Bounded loss happens here.

samples -> exceptions set aside -> a scale gives keys -> a numbering gives planes -> predictor
"""

from nextpix.values.bounds import find_no_data, round_to_bound, rounding_scale
from nextpix.values.decoder import read_values
from nextpix.values.encoder import plan_colours, plan_values
from nextpix.values.flags import find_flags
from nextpix.values.limits import Limits
from nextpix.values.plan import Job, Judge, Plan, Predict
from nextpix.values.scales import Scale

__all__ = [
    "Job",
    "Judge",
    "Limits",
    "Plan",
    "Predict",
    "Scale",
    "find_flags",
    "find_no_data",
    "plan_colours",
    "plan_values",
    "read_values",
    "round_to_bound",
    "rounding_scale",
]
