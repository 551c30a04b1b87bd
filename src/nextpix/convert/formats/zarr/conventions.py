"""How xarray keeps an array's dimension names and no-data value in each zarr format."""

import base64
import dataclasses
import struct
from typing import Any

import numpy as np

from nextpix.convert.content import blocks
from nextpix.convert.content.nodes import Array
from nextpix.convert.content.view import View, with_fill


def as_xarray_reads(view: View, array: Array, dims: tuple[str | None, ...] | None, mark: Any) -> Array:
    """`mark` is the value that xarray is to mask, or None."""
    attrs, fill = dict(array.attrs), array.fill
    attrs.pop("_ARRAY_DIMENSIONS", None)
    if view.zarr_format == 2:
        attrs |= {} if dims is None else {"_ARRAY_DIMENSIONS": list(dims)}
        # In format 2 xarray masks the fill value, so only what the source masks may become one.
        if mark is not None:
            fill = mark
            attrs.pop("_FillValue", None)
        elif dims is not None and (not fill or _gaps_are_few(array)):
            fill = None
        elif dims is not None:
            view.note(array.path, f"is mostly unwritten, and in zarr 2 xarray masks its fill value, {fill}")
    elif array.dtype.kind in "biufc":
        fill = np.zeros((), array.dtype)[()] if fill is None else fill
        attrs |= {} if mark is None else {"_FillValue": _as_xarray_stores_it(mark)}
    if fill is not None and fill != fill:
        fill = np.array(np.nan, array.dtype)[()]  # JSON has one NaN
    if array.dtype.kind in "biufc":
        array = with_fill(array, fill)
    return dataclasses.replace(array, attrs=attrs, dims=dims)


def _gaps_are_few(array: Array) -> bool:
    """So that they may be written out."""
    return array.nbytes <= max(2 * blocks.written_bytes(array), 1 << 26)


def _as_xarray_stores_it(mark: np.generic) -> Any:
    def packed(number: Any) -> str:
        return base64.b64encode(struct.pack("<d", number)).decode()

    if mark.dtype.kind == "c":
        return [packed(mark.real), packed(mark.imag)]
    return packed(mark) if mark.dtype.kind == "f" else mark.item()
