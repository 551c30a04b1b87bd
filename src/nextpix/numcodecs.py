"""The codec for zarr format 2, under zarr-python 2 and 3, and for anything else that uses numcodecs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray, ndarray_copy

from nextpix.api import encode_chunk
from nextpix.errors import SettingsError
from nextpix.format.chunk import decode_chunk
from nextpix.settings import Settings
from nextpix.stores.configuration import describe, read_configuration
from nextpix.stores.loss import refuse_write_once


class Nextpix(Codec):
    """`zarr.create_array(..., compressors=Nextpix(), zarr_format=2)`.

    Takes `level`, `model`, `abs_error`, `rel_error` and `keep`. This kind of codec is not told the
    array's fill value, so a lossy one needs `keep`: the fill value unless it is zero or NaN, else `()`.
    """

    codec_id = "nextpix"

    def __init__(self, **settings: Any) -> None:
        self.settings = refuse_write_once(Settings.of(**settings), "nextpix.zarr.create_array")
        if self.settings.loss and self.settings.keep is None:
            raise SettingsError(
                "a lossy numcodecs codec needs keep, because it cannot see the array's fill value: "
                "pass keep=(fill_value,), or keep=() if that is zero or NaN"
            )

    def encode(self, buf: Any) -> bytes:
        array = buf if isinstance(buf, np.ndarray) else ensure_ndarray(buf)
        if self.settings.loss and array.ndim == 1:
            raise SettingsError(
                "a lossy numcodecs codec refuses flat data: that is what a filter such as Delta or Shuffle "
                "hands on, and behind one the bound would not hold. Remove the filter; for an array that "
                "really is 1-D, use nextpix.zarr.create_array or zarr format 3."
            )
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        return encode_chunk(array, self.settings, order)

    def decode(self, buf: Any, out: Any = None) -> Any:
        # Callers read the result as plain memory, so it must lie in the order that `encode` was given.
        flat = decode_chunk(ensure_contiguous_ndarray(buf), model=self.settings.model).ravel("K")
        if out is not None and (size := ensure_ndarray(out).nbytes) != flat.nbytes:
            raise SettingsError(f"out holds {size} bytes, but the chunk decodes to {flat.nbytes}")
        return ndarray_copy(flat, out)

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id, **self.settings.to_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Nextpix:
        return cls(**read_configuration({name: value for name, value in config.items() if name != "id"}))

    def __repr__(self) -> str:
        return describe(self.settings)
