"""The codec for zarr format 2, under zarr-python 2 and 3, and for anything else that uses numcodecs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray, ndarray_copy

from nextpix.api import encode_chunk
from nextpix.errors import SettingsError
from nextpix.format.chunk import decode_chunk
from nextpix.settings import Settings
from nextpix.stores.chain import BEHIND_A_FILTER, Place, check_followers, place_in
from nextpix.stores.configuration import describe, read_configuration
from nextpix.stores.loss import keeping_fill, refuse_write_once
from nextpix.stores.zarr_private import ZarrCall, offer_pipeline


class Nextpix(Codec):
    """`zarr.create_array(..., compressors=Nextpix(), zarr_format=2)`.

    Takes `level`, `model`, a bound, `noise`, `keep`, `valid_range` and `limits`. Only zarr-python shows
    this kind of codec the array's fill value, so a lossy one needs `keep`, if only as `()`.
    """

    codec_id = "nextpix"

    def __init__(self, **settings: Any) -> None:
        self.settings = refuse_write_once(Settings.of(**settings), "nextpix.zarr.create_array")
        self._place = Place.NONE
        if self.settings.loss and self.settings.keep is None:
            raise SettingsError(
                "a lossy numcodecs codec needs keep, because it cannot always see the array's fill value: "
                "pass keep=(fill_value,), or keep=() if that is zero or NaN"
            )
        offer_pipeline()

    def encode(self, buf: Any) -> bytes:
        array = buf if isinstance(buf, np.ndarray) else ensure_ndarray(buf)
        if self.settings.loss and self._place is Place.NONE and array.ndim == 1:
            raise SettingsError(
                "outside a zarr array, a lossy numcodecs codec refuses flat data: that is what a filter such "
                "as Delta or Shuffle hands on, and behind one the bound would not hold. Remove the filter; "
                "for data that really is 1-D, use nextpix.encode."
            )
        is_filtered = self.settings.loss and (
            self._place is Place.BEHIND or ZarrCall.now().is_filtered_view()
        )
        settings = self.settings.lossless() if is_filtered else self.settings
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        return encode_chunk(array, settings, order)

    def decode(self, buf: Any, out: Any = None) -> Any:
        # Callers read the result as plain memory, so it must lie in the order that `encode` was given.
        flat = decode_chunk(ensure_contiguous_ndarray(buf), model=self.settings.model).ravel("K")
        if out is not None and (size := ensure_ndarray(out).nbytes) != flat.nbytes:
            raise SettingsError(f"out holds {size} bytes, but the chunk decodes to {flat.nbytes}")
        return ndarray_copy(flat, out)

    def get_config(self) -> dict[str, Any]:
        # The one call that zarr cannot do without when it gives the codec to a new array.
        call = ZarrCall.now()
        is_look = not call.frames or (call.continues and self._place is not Place.NONE)
        return {"id": self.codec_id, **(self.settings if is_look else self._enter_array(call)).to_config()}

    def _enter_array(self, call: ZarrCall) -> Settings:
        """The settings that this codec has in the array that zarr is making."""
        chain = call.format_2_chain()
        names = list(map(_name, chain))
        if self.codec_id in names:
            check_followers(chain[names.index(self.codec_id) + 1 :])
        if not self.settings.loss:
            return self.settings
        placed = copy.copy(self)
        if self._place is Place.NONE and chain:
            placed._place = place_in(names)
            if placed._place is Place.BEHIND:
                raise SettingsError(BEHIND_A_FILTER)
            placed.settings = keeping_fill(self.settings, call.format_2_fields().get("fill_value"))
            call.substitute(self, placed)
        else:
            placed.settings = self.settings.lossless()
            if not (call.creates and call.substitute(self, placed)):
                self.settings = placed.settings  # the arrays share this object, so none may round
        return placed.settings

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Nextpix:
        codec = cls(**read_configuration({name: value for name, value in config.items() if name != "id"}))
        call = ZarrCall.now()
        if call.frames and not call.creates:  # otherwise the configuration is a user's
            codec._place = place_in(list(map(_name, call.format_2_chain())))
        return codec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nextpix) and self.settings == other.settings

    def __repr__(self) -> str:
        return describe(self.settings)


def _name(codec: Any) -> Any:
    return codec.get("id") if isinstance(codec, Mapping) else getattr(codec, "codec_id", None)
