"""A chunk as an array."""

from typing import Any

import numpy as np

from nextpix.errors import CorruptDataError, SettingsError
from nextpix.format import header
from nextpix.format.body import decode_body, real_view
from nextpix.format.codes import CUT, FORM_BITS, PREDICTED, RAW, SHUFFLED, ZSTANDARD
from nextpix.format.fields import Reader, damaged, unknown
from nextpix.format.models import Model
from nextpix.format.plain import decode_plainly
from nextpix.format.segment import Predictors
from nextpix.grid import Shape
from nextpix.runtime.forks import delays_forks
from nextpix.runtime.subnormals import with_subnormals

Buffer = bytes | bytearray | memoryview | np.ndarray


def without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) or (1,)


def is_predictable(samples: np.ndarray) -> bool:
    """The bits of a long double differ between platforms, so only their bytes are stored."""
    return samples.size > 0 and real_view(samples).itemsize <= 8


def describe_chunk(blob: Buffer) -> dict[str, Any]:
    reader = _reader_of(blob)
    about = header.read_header(reader)
    return {
        "format": about.format,
        "shape": about.shape,
        "dtype": about.dtype,
        "order": about.order,
        "settings": about.settings,
        "models": [entry._asdict() for entry in about.models],
        "header_bytes": reader.position + 1,  # with the byte that gives the form of the body
    }


def _reader_of(blob: Buffer) -> Reader:
    try:
        view = memoryview(blob)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise SettingsError(f"a chunk is bytes or a buffer, not {type(blob).__name__}") from None
    return Reader(view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes())


@delays_forks
@with_subnormals
def decode_chunk(
    blob: Buffer,
    out: Any = None,
    model: Model | None = None,
    expected: tuple[tuple[int, ...], np.dtype] | None = None,
) -> np.ndarray:
    """`expected` is the store's chunk shape and dtype; a chunk at odds with it is refused at once.

    One that differs only in byte order or by axes of length 1, as a frame does, is returned as expected.
    `out` is written only after the samples have passed their checksum.
    """
    reader = _reader_of(blob)
    about = header.read_header(reader)
    wanted = about._replace(shape=tuple(expected[0]), dtype=expected[1]) if expected else about
    if _form_of_samples(wanted) != _form_of_samples(about):
        raise CorruptDataError(
            f"the chunk has shape {about.shape} and dtype {about.dtype}, "
            f"but the store's chunks have shape {wanted.shape} and dtype {wanted.dtype}"
        )
    target = None if out is None else _view_of(out, wanted)
    samples = _decode_samples(reader, about, Predictors(about, model))
    if header.checksum(about.description, samples) != about.checksum:
        raise damaged("the checksum of its decoded samples does not match")
    samples = samples.reshape(wanted.shape)
    if target is None:
        return np.asarray(samples, wanted.dtype, about.order)
    target[...] = samples
    return target


def _form_of_samples(about: header.Header) -> tuple[Shape, np.dtype]:
    return without_ones(about.shape), about.dtype.newbyteorder("=")


def _decode_samples(reader: Reader, about: header.Header, predictors: Predictors) -> np.ndarray:
    flags, (shape, dtype) = reader.byte(), _form_of_samples(about)
    if flags in (RAW, ZSTANDARD, SHUFFLED):
        return decode_plainly(flags, reader.rest(), shape, about.dtype)
    is_known = flags < 2 * CUT and flags & FORM_BITS >= PREDICTED
    if not is_known or 0 in shape or not is_predictable(np.empty(1, dtype)):
        raise unknown(f"form {flags} for such an array")
    return decode_body(reader, flags, shape, dtype, predictors)


def _view_of(out: Any, about: header.Header) -> np.ndarray:
    """An array like the chunk is filled by index, and any other buffer in the chunk's order."""
    size = np.prod(about.shape, dtype=np.int64) * about.dtype.itemsize
    try:
        array = out if isinstance(out, np.ndarray) else np.frombuffer(out, np.uint8)
    except (BufferError, TypeError, ValueError) as error:
        raise SettingsError(f"out must be an array or a contiguous buffer ({error})") from error
    if not array.flags.writeable or array.dtype.hasobject:
        raise SettingsError("out must be writable, and hold no objects")
    if array.nbytes != size:
        raise SettingsError(f"out has {array.nbytes} bytes, but the chunk needs {size}")
    if (array.shape, array.dtype) == (about.shape, about.dtype):
        return array
    if not array.flags.forc:
        raise SettingsError(f"out must be contiguous, or have shape {about.shape} and dtype {about.dtype}")
    return array.ravel("K").view(np.uint8).view(about.dtype).reshape(about.shape, order=about.order)
