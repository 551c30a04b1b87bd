"""Reads a segment's exceptions, scale and numbering, and turns its planes back into samples."""

import math

import numpy as np

from nextpix.format import codes
from nextpix.format.codes import CHANNEL_TABLES, DIFFERENCES, GRID, LARGEST_TOP, LINEAR, SPLIT, TABLE, WHOLE
from nextpix.format.fields import Reader, read_number, unknown
from nextpix.format.values.channels import read_channel_tables
from nextpix.format.values.differences import read_differences
from nextpix.format.values.exceptions import Predict, read_exceptions
from nextpix.format.values.grids import read_grid
from nextpix.format.values.lists import read_int64, read_steps
from nextpix.format.values.scales import Scale, read_scale
from nextpix.format.values.split import read_split
from nextpix.format.values.words import key_type_for, look_up
from nextpix.grid import Shape
from nextpix.runtime.imports import on_demand

_KEY = np.dtype(np.int64)
_BY_PLANE = (GRID, codes.PLANE_RANKS)


def read_values(reader: Reader, shape: Shape, dtype: np.dtype, predict: Predict) -> np.ndarray:
    """Takes all that is left in `reader`."""
    flags = reader.byte()
    role = codes.name_of(flags & 3, codes.PREDICTOR_CODES, "predictor")
    numbering, scale_code = flags >> codes.NUMBERING_SHIFT & 3, flags >> codes.SCALE_SHIFT & 7
    if scale_code == codes.LATER_NUMBERING:
        numbering, scale_code = divmod(reader.byte(), 8)
        if numbering not in (CHANNEL_TABLES, DIFFERENCES):
            raise unknown(f"numbering {numbering}")
    exceptions = read_exceptions(reader, shape, dtype, predict) if flags & codes.HAS_EXCEPTIONS else None
    gaps = exceptions.gaps if exceptions else None
    if scale_code == GRID and dtype.kind == "f":
        scale: Scale = read_grid(reader, shape, dtype)
    elif scale_code == codes.NOISE_LATTICE:
        scale = on_demand("format.values.noise_lattice").read_noise_lattice(reader, dtype)
    else:
        scale = read_scale(reader, scale_code, shape, dtype)
    values = _read_numbered(reader, shape, role, numbering, scale, gaps, predict)
    if exceptions:
        exceptions.put_into(values)
    return values


def _read_numbered(
    reader: Reader,
    shape: Shape,
    role: str,
    numbering: int,
    scale: Scale,
    gaps: np.ndarray | None,
    predict: Predict,
) -> np.ndarray:
    size = math.prod(shape)
    top = read_number(reader, 0, {TABLE: size - 1, DIFFERENCES: 0}.get(numbering, LARGEST_TOP), "top")
    if numbering == DIFFERENCES:
        return scale.restore(read_differences(reader, shape, gaps), gaps)
    base = read_int64(reader) if numbering in (LINEAR, SPLIT) else 0
    step = read_number(reader, 1, (1 << 63) - 1, "step") if numbering == LINEAR else 1
    table = read_steps(reader, top + 1) if numbering == TABLE else None
    if numbering == SPLIT:
        split, low_bits = read_split(reader, scale.per_binade or 1)
    if numbering == CHANNEL_TABLES:
        tables = read_channel_tables(reader, size)
    planes = predict(role, reader.rest(), shape, top, gaps) if top else np.zeros(shape, np.uint8)

    if numbering == SPLIT:
        return scale.restore(split.refine(low_bits, base, top, planes, gaps), gaps)
    if numbering == CHANNEL_TABLES:
        return scale.restore(tables.keys(planes), gaps)
    if scale.code not in _BY_PLANE and (table is not None or (scale.code != WHOLE and top < size // 4)):
        # These scales depend on the key alone, so they are applied once for each that occurs.
        table = _linear(np.arange(top + 1), base, step, _KEY) if table is None else table
        return look_up(scale.values(table), planes)
    if table is not None:
        return scale.restore(look_up(table, planes), gaps)
    narrowest = key_type_for(max(abs(base), abs(base + step * top)))
    return scale.restore(_linear(planes, base, step, scale.dtype if scale.code == WHOLE else narrowest), gaps)


def _linear(planes: np.ndarray, base: int, step: int, dtype: np.dtype) -> np.ndarray:
    """`base + step * planes`, wrapping around in `dtype`."""
    keys = planes.astype(dtype, copy=False)
    if step != 1:
        keys *= np.int64(step).astype(dtype)
    if base:
        keys += np.int64(base).astype(dtype)
    return keys
