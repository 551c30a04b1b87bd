"""The codec for zarr format 3."""

from __future__ import annotations

import asyncio
import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.codecs import TransposeCodec

from nextpix.api import check_chunk, encode_chunk
from nextpix.errors import SettingsError
from nextpix.format.chunk import decode_chunk
from nextpix.settings import Settings
from nextpix.stores.configuration import describe, read_configuration
from nextpix.stores.creation import arguments_of, warn_of_slivers
from nextpix.stores.loss import keeping_fill, refuse_write_once

if TYPE_CHECKING:
    from zarr.core.array_spec import ArraySpec
    from zarr.core.buffer import Buffer, NDBuffer

_BEHIND_A_FILTER = (
    "a lossy nextpix codec cannot run behind a filter that changes values, because the bound would not "
    "hold for the values that you wrote; remove the filter"
)


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """Format 3 records no byte order, so chunks are always little-endian."""
    return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype


@dataclass(frozen=True, repr=False)
class Nextpix(ArrayBytesCodec):
    """`zarr.create_array(..., serializer=Nextpix(), compressors=None)`.

    Takes `level`, `model`, `abs_error`, `rel_error` and `keep`.
    """

    is_fixed_size = False

    settings: Settings
    _array_dtype: np.dtype | None = field(default=None, compare=False)
    _was_validated: bool = field(default=False, compare=False)

    def __init__(self, **settings: Any) -> None:
        checked = refuse_write_once(Settings.of(**settings), "nextpix.zarr.create_array")
        object.__setattr__(self, "settings", checked)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Nextpix:
        return cls(**read_configuration(data.get("configuration", {})))

    def to_dict(self) -> dict[str, Any]:
        return {"name": "nextpix", "configuration": self.settings.to_config()}

    def __repr__(self) -> str:
        return describe(self.settings)

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Nextpix:
        # zarr may skip `validate` inside a shard, but always comes here. The spec's shape may be the whole
        # array's, which no limit applies to.
        dtype = array_spec.dtype.to_native_dtype()
        creation = arguments_of("init_array")
        chunks = creation.get("chunks")
        check_chunk(chunks if isinstance(chunks, tuple) else (1, 1), dtype, self.settings)
        if self.settings.loss and not all(
            isinstance(f, TransposeCodec) for f in creation.get("array_array", ())
        ):
            raise SettingsError(_BEHIND_A_FILTER)
        evolved = copy.copy(self)
        object.__setattr__(evolved, "_array_dtype", stored_dtype(dtype))
        return evolved

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: Any) -> None:
        chunks = getattr(chunk_grid, "chunk_shape", None)  # only a regular grid has one
        if chunks is not None:
            check_chunk(chunks, dtype.to_native_dtype(), self.settings)
            if not self._was_validated and arguments_of("init_array").get("chunks") == "auto":
                warn_of_slivers("zarr", shape, chunks)
        object.__setattr__(self, "_was_validated", True)  # zarr may come here twice for one array

    def _encode_sync(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        dtype = stored_dtype(chunk_spec.dtype.to_native_dtype())
        array = chunk_array.as_numpy_array().astype(dtype, copy=False)
        was_retyped = self._array_dtype is not None and dtype != self._array_dtype
        if self.settings.loss and (was_retyped or array.shape != chunk_spec.shape):
            raise SettingsError(_BEHIND_A_FILTER)
        array = array.reshape(chunk_spec.shape)  # numcodecs' filters flatten it
        blob = encode_chunk(array, keeping_fill(self.settings, chunk_spec.fill_value))
        return chunk_spec.prototype.buffer.from_bytes(blob)

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        expected = tuple(chunk_spec.shape), stored_dtype(chunk_spec.dtype.to_native_dtype())
        array = decode_chunk(chunk_bytes.as_numpy_array(), model=self.settings.model, expected=expected)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(array)

    async def _encode_single(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_array, chunk_spec)

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_sync, chunk_bytes, chunk_spec)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("a compressed chunk's size depends on its content")
