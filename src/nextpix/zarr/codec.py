"""The codec for zarr format 3."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import ArrayBytesCodec

from nextpix.api import check_chunk, encode_chunk
from nextpix.errors import SettingsError
from nextpix.format.chunk import decode_chunk
from nextpix.settings import Settings
from nextpix.stores.chain import BEHIND_A_FILTER, Place, check_followers, place_in
from nextpix.stores.configuration import describe, read_configuration
from nextpix.stores.creation import warn_of_slivers
from nextpix.stores.loss import keeping_fill, refuse_write_once
from nextpix.stores.zarr_private import ZarrCall, offer_pipeline
from nextpix.zarr.threads import in_thread

ArraySpec = Any  # zarr has no public name for it


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """Format 3 records no byte order, so chunks are always little-endian."""
    return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype


class _PlacedEntry(dict[str, Any]):
    """A placed codec's `to_dict`. It carries the place, since zarr pickles a shard's codecs that way."""

    place: Place


@dataclass(frozen=True, repr=False, eq=False)
class Nextpix(ArrayBytesCodec):
    """`zarr.create_array(..., serializer=Nextpix(), compressors=None)`.

    Takes `level`, `model`, a bound, `noise`, `keep`, `valid_range` and `limits`.
    """

    is_fixed_size = False

    settings: Settings
    _place: Place = Place.NONE

    def __init__(self, **settings: Any) -> None:
        checked = refuse_write_once(Settings.of(**settings), "nextpix.zarr.create_array")
        object.__setattr__(self, "settings", checked)
        offer_pipeline()

    def _placed(self, place: Place, settings: Settings) -> Nextpix:
        placed = copy.copy(self)
        vars(placed).update(_place=place, settings=settings)
        return placed

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Nextpix:
        codec = cls(**read_configuration(data.get("configuration", {})))
        if isinstance(data, _PlacedEntry):
            call = ZarrCall.now()
            if call.frames and not (call.creates or call.format_3_chain()):  # otherwise it is a user's
                return codec._placed(data.place, codec.settings)
        return codec

    def to_dict(self) -> dict[str, Any]:
        entry = {"name": "nextpix", "configuration": self.settings.to_config()}
        if self._place is not Place.NONE:
            entry = _PlacedEntry(entry)
            entry.place = self._place
        return entry

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Nextpix) or self.settings != other.settings:
            return False
        # A shard takes its evolved codecs only if they differ. To anyone else, the place is no difference.
        return self._place is other._place or not ZarrCall.now().frames

    def __hash__(self) -> int:
        return hash(self.settings)

    def __repr__(self) -> str:
        return describe(self.settings)

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Nextpix:
        # Inside a shard zarr may skip `validate`, but it always comes here.
        check_chunk((1, 1), array_spec.dtype.to_native_dtype(), self.settings)
        call = ZarrCall.now()
        if call.creates:
            self._check_new_array(call, array_spec)
        if not self.settings.loss:
            return self
        if self._place is not Place.NONE:
            is_same_array = call.frames and call.continues
            return self if is_same_array else self._placed(Place.NONE, self.settings.lossless())
        names = [entry["name"] for entry in call.format_3_chain()]
        if call.creates and names and place_in(names) is Place.BEHIND:
            raise SettingsError(BEHIND_A_FILTER)
        return self._placed(place_in(names), self.settings)

    def _check_new_array(self, call: ZarrCall, array_spec: ArraySpec) -> None:
        check_followers(_numcodecs_after_nextpix(call.format_3_chain()))
        if grid := call.new_grid(array_spec.shape):
            shape, chunks, is_guess = grid
            check_chunk(chunks, array_spec.dtype.to_native_dtype(), self.settings)
            if is_guess:
                warn_of_slivers("zarr", shape, chunks)

    def _encode_sync(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        dtype = stored_dtype(chunk_spec.dtype.to_native_dtype())
        array = chunk_array.as_numpy_array().astype(dtype, copy=False)
        array = array.reshape(chunk_spec.shape)  # numcodecs' filters flatten it
        settings = self.settings if self._place is Place.FIRST else self.settings.lossless()
        blob = encode_chunk(array, keeping_fill(settings, chunk_spec.fill_value))
        return chunk_spec.prototype.buffer.from_bytes(blob)

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        expected = tuple(chunk_spec.shape), stored_dtype(chunk_spec.dtype.to_native_dtype())
        array = decode_chunk(chunk_bytes.as_numpy_array(), model=self.settings.model, expected=expected)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(array)

    async def _encode_single(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await in_thread(self._encode_sync, chunk_array, chunk_spec)

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await in_thread(self._decode_sync, chunk_bytes, chunk_spec)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("a compressed chunk's size depends on its content")


def _numcodecs_after_nextpix(chain: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Format 3's own compressors keep any bytes. Those that it borrows from numcodecs need not."""
    after = itertools.dropwhile(lambda entry: entry["name"] != "nextpix", chain)
    return [
        {**entry.get("configuration", {}), "id": entry["name"].removeprefix("numcodecs.")}
        for entry in after
        if entry["name"].startswith("numcodecs.")
    ]
