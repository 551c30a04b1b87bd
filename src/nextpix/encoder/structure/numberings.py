"""The numberings that follow the axes of a segment."""

import numpy as np

from nextpix.encoder.draft import Judge, Pending
from nextpix.encoder.structure.channels import number_by_channel
from nextpix.encoder.structure.differences import number_by_differences
from nextpix.encoder.values.numbering import Numbering
from nextpix.format.codes import CHANNEL_TABLES, DIFFERENCES, PLANE_RANKS
from nextpix.format.values.scales import Scale
from nextpix.grid import Shape


def number_by_structure(
    keys: np.ndarray, gaps: np.ndarray | None, scale: Scale, lengths: Shape, judge: Judge
) -> Numbering | None:
    if scale.code == PLANE_RANKS:
        return None
    if fields := number_by_differences(keys, gaps, scale, lengths, judge):
        return Numbering(DIFFERENCES, fields, Pending("intensity", keys, 0, gaps))
    found = number_by_channel(keys, gaps, scale, lengths, judge)
    return found and Numbering(CHANNEL_TABLES, *found)
