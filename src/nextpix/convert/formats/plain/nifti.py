"""NIfTI-1 and NIfTI-2 in one file. The axes are in the stored order, the reverse of nibabel's."""

import contextlib
import logging
from typing import Any

import nibabel
import numpy as np

from nextpix.convert.content.image import Image, Size
from nextpix.convert.formats.plain.file import HEADER, PlainFile

_AXES = "xyztuvw"
_LABEL_INTENTS = (1002, 1003, 2002)  # labels, NeuroNames, indices of nodes
_TIME_UNITS = {8: "s", 16: "ms", 24: "µs"}
_LENGTH_UNITS = {1: "m", 2: "mm", 3: "µm"}
_NEVER = logging.CRITICAL + 1


def read(file: PlainFile) -> None:
    kind = nibabel.Nifti2Header if file.bytes_at(4, 3) == b"n+2" else nibabel.Nifti1Header
    header: Any = kind(file.bytes_at(0, kind.sizeof_hdr), check=False)
    axes = dict(reversed(list(zip(_AXES, header.get_data_shape(), strict=False))))
    if axes.get("x") == axes.get("y") == 1:  # as in CIFTI, whose matrix is on the last axes
        axes = {axis: length for axis, length in axes.items() if length != 1} or {"x": 1}
    dtype = header.get_data_dtype()
    colours = "".join(dtype.names or ()).lower()
    if colours:
        axes, dtype = axes | {"s": len(colours)}, np.dtype("u1")
    code = int(header["xyzt_units"])
    units = dict.fromkeys("xyz", _LENGTH_UNITS.get(code & 7, "")) | {"t": _TIME_UNITS.get(code & 56, "")}
    steps = dict(zip(_AXES, header["pixdim"][1:], strict=True))
    sizes = {axis: Size(abs(float(str(steps[axis]))), units[axis]) for axis in axes if axis in units}
    attrs = {HEADER: dict(header)} | _affine(header)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0) and not colours:
        attrs |= {"scale_factor": float(slope), "add_offset": float(intercept)}
    image = Image(sizes=sizes, samples=colours, is_labels=int(header["intent_code"]) in _LABEL_INTENTS)
    offset = max(header.get_data_offset(), kind.single_vox_offset)  # the standard says so of a smaller one
    array = file.add_image(axes, dtype, offset, image, attrs)
    file.must_end_near(offset + array.nbytes, array.nbytes)


def _affine(header: Any) -> dict[str, Any]:
    """As `nibabel.load` gives it, which first mends what many writers leave in `pixdim`."""
    mended = header.copy()
    mended.check_fix(logging.Logger("unheard", _NEVER), error_level=_NEVER)
    with contextlib.suppress(ValueError):  # its quaternion is no rotation
        return {"affine": mended.get_best_affine()}
    return {}
