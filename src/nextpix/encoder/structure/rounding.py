"""Whether rounding has hidden structure that makes the exact values smaller."""

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.sampling import sample_of
from nextpix.encoder.stacking import choose_stacking
from nextpix.encoder.structure.channels import find_channels
from nextpix.encoder.structure.differences import is_smooth
from nextpix.encoder.structure.ycbcr import find_arrangement
from nextpix.format.values.scales import Bits, FloatLattice, IntegerLattice, Logarithmic, Scale

_FINE = 1 << 21  # points in a binade, which only doubles can have


def hides_structure(values: np.ndarray, rounded_to: Scale, hurried: bool) -> bool:
    """`values` are the exact ones."""
    if values.dtype == np.uint8 and values.ndim > 2 and _is_from_jpeg(values):
        return not (isinstance(rounded_to, IntegerLattice) and rounded_to.bound > 1)  # which saves more
    if hurried:
        return False
    scale = Bits(values.dtype) if values.dtype.kind == "f" else Scale(values.dtype)
    keys = scale.keys(values)
    if _bends(values, rounded_to) and is_smooth(keys, 52, values.shape):
        return True
    return find_channels(keys, scale, values.shape) is not None


def _is_from_jpeg(values: np.ndarray) -> bool:
    values = values[..., :3] if values.shape[-1] == 4 else values
    axes = choose_stacking(values, Judge(is_photograph=True)).axes
    moved = values if axes is None else values.transpose(axes)
    return moved.shape[-3] == 3 and bool(find_arrangement(moved))


def _bends(values: np.ndarray, scale: Scale) -> bool:
    """Whether the keys are many, and less smooth than the values."""
    if isinstance(scale, FloatLattice):
        return bool((np.abs(sample_of(values, 256)) > scale.last_inner_value).any())
    return isinstance(scale, Logarithmic) and scale.per_binade > _FINE
