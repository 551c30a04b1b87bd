"""Reading and writing selections of an array whose only codec is nextpix, in either format.

zarr's own pipeline copies each chunk and compares it with the fill value on its event loop's one thread, and
changes thread at every step. That takes as long as encoding at level fast, and drops the payloads of NaNs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, NDBuffer
from zarr.registry import fully_qualified_name, register_pipeline

from nextpix import numcodecs
from nextpix.errors import CorruptDataError
from nextpix.format.chunk import decode_chunk, describe_chunk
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

    def values(self, written: NDBuffer) -> np.ndarray:
        return (written[self.in_values] if written.shape else written).as_numpy_array()


class AmongOthers(_Usual):
    """zarr's own, which takes any NaN for any other and a complex -0 for 0, as it looks for fill."""

    async def write(self, batch_info: Iterable[Any], value: NDBuffer, drop_axes: Shape = ()) -> None:
        def guarded(part: _Part) -> _Part:
            fill = _fill(part.spec)
            is_compared_well = fill == fill and not np.iscomplexobj(fill)
            if is_compared_well or (part.covers_chunk and is_fill(part.values(value), fill)):
                return part
            config = replace(part.spec.config, write_empty_chunks=True)
            return part._replace(spec=replace(part.spec, config=config))

        await super().write([guarded(_Part(*part)) for part in batch_info], value, drop_axes)


class Pipeline(_Usual):
    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        """An array without nextpix gets zarr's own class."""
        chain = tuple(codecs)
        steps = [step for codec in chain for step in _steps_of(codec)]
        if not any(isinstance(step, Nextpix | numcodecs.Nextpix) for step in steps):
            return _Usual.from_codecs(chain, **options)
        if len(steps) > 1:
            return AmongOthers.from_codecs(chain, **options)
        return super().from_codecs(chain, **options)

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
            code = functools.partial(self._rewritten, part, part.values(value))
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
        blob, dtype = stored.as_numpy_array(), spec.dtype.to_native_dtype()
        try:
            chunk = decode_chunk(blob, model=codec.compressor.settings.model, expected=(spec.shape, dtype))
        except CorruptDataError:
            about = describe_chunk(blob)  # numcodecs also takes plain bytes, which have no layout to check
            if (about["shape"], about["dtype"]) != ((math.prod(spec.shape) * dtype.itemsize,), np.uint8):
                raise
            chunk = codec.compressor.decode(blob).view(dtype).reshape(spec.shape, order=spec.order)
        return spec.prototype.nd_buffer.from_numpy_array(chunk)


register_pipeline(Pipeline)


def offer() -> None:
    """zarr has one setting for all arrays' pipelines. A user's own choice stays."""
    if zarr.config.get(_SETTING) == fully_qualified_name(_Usual):
        zarr.config.set({_SETTING: fully_qualified_name(Pipeline)})


def _steps_of(codec: Any) -> list[Any]:
    """In format 2, zarr wraps the filters and the compressor in one codec."""
    return [*(getattr(codec, "filters", None) or ()), getattr(codec, "compressor", codec)]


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
