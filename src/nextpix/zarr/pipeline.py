"""Reading and writing selections of an array whose only codec is nextpix, in either format.

zarr's own pipeline copies each chunk and compares it with the fill value on its event loop's one thread, and
changes thread at every step. That takes as long as encoding at level fast, and drops the payloads of NaNs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, NDBuffer
from zarr.registry import fully_qualified_name, register_pipeline

from nextpix import numcodecs
from nextpix.grid import Shape
from nextpix.stores.chunk_grid import is_fill
from nextpix.stores.zarr_private import usual_pipeline
from nextpix.zarr import jobs
from nextpix.zarr.codec import ArraySpec, Nextpix

_SETTING = "codec_pipeline.path"
_Usual: Any = usual_pipeline()


class _Part(NamedTuple):
    """A selection's share of one chunk, as zarr describes it."""

    place: Any
    spec: ArraySpec
    in_chunk: Any
    in_values: Any
    covers_chunk: bool  # up to the array's edge


class Pipeline(_Usual):
    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        """Every other array gets zarr's own class."""
        chain = tuple(codecs)
        if len(chain) == 1 and _is_nextpix(chain[0]):
            return super().from_codecs(chain, **options)
        return _Usual.from_codecs(chain, **options)

    async def read(self, batch_info: Iterable[Any], out: NDBuffer, drop_axes: Shape = ()) -> Any:
        def put_out(part: _Part, stored: Buffer | None) -> None:
            if stored is None:
                missing.add(id(part))
                out[part.in_values] = _fill(part.spec)
            else:
                values = self._decode(stored, part.spec)[part.in_chunk]
                out[part.in_values] = values.squeeze(drop_axes) if drop_axes else values

        def job(part: _Part) -> jobs.Job:
            return jobs.Job(part.place, part.spec.prototype, True, functools.partial(put_out, part), False)

        parts, missing = list(map(_Part._make, batch_info)), set[int]()
        await jobs.run(job, parts, _is_plain(parts, out, writes=False))
        return tuple({"status": "missing" if id(part) in missing else "present"} for part in parts)

    async def write(self, batch_info: Iterable[Any], value: NDBuffer, drop_axes: Shape = ()) -> None:
        def job(part: _Part) -> jobs.Job:
            values = (value[part.in_values] if value.shape else value).as_numpy_array()
            code = functools.partial(self._rewritten, part, values)
            return jobs.Job(part.place, part.spec.prototype, not part.covers_chunk, code, True)

        parts = list(map(_Part._make, batch_info))
        await jobs.run(job, parts, _is_plain(parts, value, writes=True))

    def _rewritten(self, part: _Part, values: np.ndarray, old: Buffer | None) -> Buffer | None:
        """None if the chunk need not be stored."""
        spec = part.spec
        if _is_whole(values.shape, part.in_chunk, spec.shape):
            chunk = values.reshape(spec.shape)
        else:
            if old is None:
                chunk = np.full(spec.shape, _fill(spec), spec.dtype.to_native_dtype())
            else:
                chunk = self._decode(old, spec).as_numpy_array().copy()
            # Beside a list of indices, an integer's axis is in the selection but not in the values.
            selected = chunk[part.in_chunk]
            chunk[part.in_chunk] = values.reshape(selected.shape) if values.size == selected.size else values
        if not spec.config.write_empty_chunks and is_fill(chunk, _fill(spec)):
            return None
        return self._encode(chunk, spec)

    def _encode(self, chunk: np.ndarray, spec: ArraySpec) -> Buffer:
        codec = self.array_bytes_codec
        if isinstance(codec, Nextpix):
            return codec._encode_sync(spec.prototype.nd_buffer.from_numpy_array(chunk), spec)
        chunk = chunk.astype(spec.dtype.to_native_dtype(), spec.order, copy=False)
        return spec.prototype.buffer.from_bytes(codec.compressor.encode(chunk))

    def _decode(self, stored: Buffer, spec: ArraySpec) -> NDBuffer:
        codec = self.array_bytes_codec
        if isinstance(codec, Nextpix):
            return codec._decode_sync(stored, spec)
        flat = codec.compressor.decode(stored.as_numpy_array()).view(spec.dtype.to_native_dtype())
        return spec.prototype.nd_buffer.from_numpy_array(flat.reshape(spec.shape, order=spec.order))


register_pipeline(Pipeline)


def offer() -> None:
    """zarr has one setting for all arrays' pipelines. A user's own choice stays."""
    if zarr.config.get(_SETTING) == fully_qualified_name(_Usual):
        zarr.config.set({_SETTING: fully_qualified_name(Pipeline)})


def _is_nextpix(codec: Any) -> bool:
    """In format 2, zarr wraps the filters and the compressor in one codec."""
    if isinstance(getattr(codec, "compressor", None), numcodecs.Nextpix):
        return not codec.filters
    return isinstance(codec, Nextpix)


def _is_plain(parts: list[_Part], values: NDBuffer, writes: bool) -> bool:
    """Whether any thread may do all of a job. Slicing a lazy array could wait for zarr's threads."""
    is_in_memory = isinstance(values.as_ndarray_like(), np.ndarray)
    return is_in_memory and all(jobs.is_at_hand(part.place, writes) for part in parts[:1])  # of one store


def _fill(spec: ArraySpec) -> Any:
    """Format 2 need not name one."""
    return spec.dtype.default_scalar() if spec.fill_value is None else spec.fill_value


def _is_whole(shape: Shape, selection: Any, chunk_shape: Shape) -> bool:
    """Whether values of this shape are the chunk, as they stand."""
    if not all(isinstance(index, int | slice) for index in selection):
        return False
    spans = [range(n)[index] for index, n in zip(selection, chunk_shape, strict=True)]
    selected = tuple(len(span) for span in spans if isinstance(span, range) and span.step > 0)
    return shape == selected and math.prod(shape) == math.prod(chunk_shape)
