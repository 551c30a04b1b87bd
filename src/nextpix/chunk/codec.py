"""Arrays to chunks and back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nextpix import planes
from nextpix.chunk import body, header
from nextpix.chunk.bounded import may_be_smaller_exact, round_chunk, scales_to_try
from nextpix.chunk.plain import decode_plainly, encode_shuffled, encoding_plainly
from nextpix.chunk.prediction import Coded, Predictors
from nextpix.chunk.segment import plan_segment
from nextpix.chunk.subnormals import with_subnormals
from nextpix.errors import CorruptDataError, SettingsError
from nextpix.machine.forks import delays_forks
from nextpix.models import Model
from nextpix.settings import Settings
from nextpix.values import Job, Judge
from nextpix.values.plan import Shape, damaged, unknown
from nextpix.varint import Reader

Buffer = bytes | bytearray | memoryview | np.ndarray


class _Candidate(NamedTuple):
    """One way to store a chunk."""

    description: bytes
    body: Coded
    samples: np.ndarray  # what it decodes to

    def size(self) -> int:
        return len(self.description) + self.body.size


@delays_forks
@with_subnormals
def encode(array: np.ndarray, settings: Settings, order: str = "C") -> bytes:
    """`order` is the memory order that `decode` is to return; the array's own does not matter."""
    header.check_array(array.shape, array.dtype, settings)
    samples, exact = _samples_of(array), settings.lossless()

    def candidate(coded: Coded, decoded: np.ndarray = samples, applied: Settings = exact) -> _Candidate:
        description = header.describe(array.shape, array.dtype, order, applied, coded.models)
        return _Candidate(description, coded, decoded)

    def candidates() -> Iterator[_Candidate]:
        with encoding_plainly(samples, array.dtype) as plainly:
            if _is_predictable(samples):
                yield from (candidate(*way) for way in _predicted_ways(samples, settings))
            yield candidate(plainly())

    best = min(candidates(), key=_Candidate.size)
    if settings.level != "fast" and (shuffled := encode_shuffled(samples, array.dtype, best.size())):
        best = min(best, candidate(shuffled), key=_Candidate.size)
    return header.assemble(best.description, best.samples, best.body.pieces)


def _samples_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, array.dtype.newbyteorder("="), "C").reshape(_without_ones(array.shape))


def _without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) or (1,)


def _is_predictable(samples: np.ndarray) -> bool:
    """The bits of a long double differ between platforms, so only their bytes are stored."""
    return samples.size > 0 and body.real_view(samples).itemsize <= 8


def _predicted_ways(samples: np.ndarray, settings: Settings) -> Iterator[tuple[Coded, np.ndarray, Settings]]:
    """Each with the samples that it decodes to and the settings that it stands for."""
    exact_may_win = True
    if samples.dtype.kind == "b" or not settings.loss:
        rounded = None
    elif settings.abs_error or settings.rel_error:
        rounded = round_chunk(samples, settings)
    else:
        # Imported here, since only these chunks need the autoencoder.
        from nextpix.chunk.transformed import Transformable

        chunk = Transformable(samples, settings)
        if chunk.can_move and (transformed := chunk.transform()):
            yield *transformed, settings
            exact_may_win = not settings.bottleneck
        rounded = chunk.round_evenly() if chunk.can_move else None
    if rounded:
        for scale in scales_to_try(rounded, settings):
            yield body.encode_predicted(rounded.samples, settings, scale), rounded.samples, settings
        exact_may_win = may_be_smaller_exact(samples, rounded)
    if exact_may_win:
        yield body.encode_predicted(samples, settings.lossless()), samples, settings.lossless()


def predictor_inputs(array: np.ndarray, settings: Settings) -> Iterator[Job]:
    """What the encoder would hand to the predictors, for training: (role, planes, top, gaps)."""
    header.check_array(array.shape, array.dtype, settings)
    samples = _samples_of(array)
    if not _is_predictable(samples):
        return
    samples, scale = (samples.dtype.kind != "b" and round_chunk(samples, settings)) or (samples, None)
    core = body.reduce(samples, settings)[2]
    values = body.real_view(core)
    for box in planes.boxes(values.shape, body.segment_shape(core, settings)):
        plan = plan_segment(values[box], settings, scale, Judge()).plan
        yield from (step for step in plan if isinstance(step, Job))


def info(blob: Buffer) -> dict[str, Any]:
    reader = _reader_of(blob)
    about = header.read_header(reader)
    return {
        "format": header.FORMAT,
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
def decode(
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
    samples = _decode_body(reader, about, Predictors(about.models, model))
    if header.checksum(about.description, samples) != about.checksum:
        raise damaged("the checksum of its decoded samples does not match")
    samples = samples.reshape(wanted.shape)
    if target is None:
        return np.asarray(samples, wanted.dtype, about.order)
    target[...] = samples
    return target


def _form_of_samples(about: header.Header) -> tuple[Shape, np.dtype]:
    return _without_ones(about.shape), about.dtype.newbyteorder("=")


def _decode_body(reader: Reader, about: header.Header, predictors: Predictors) -> np.ndarray:
    flags, (shape, dtype) = reader.byte(), _form_of_samples(about)
    if flags in (body.RAW, body.ZSTANDARD, body.SHUFFLED):
        return decode_plainly(flags, reader.rest(), shape, about.dtype)
    form = flags & body.FORM_BITS
    if (
        flags >= 2 * body.CUT
        or form < body.PREDICTED
        or 0 in shape
        or not _is_predictable(np.empty(1, dtype))
    ):
        raise unknown(f"form {flags} for such an array")
    decode_core = body.decode_predicted
    if form == body.TRANSFORMED:
        from nextpix.chunk.transformed import decode_transformed

        decode_core = decode_transformed
    return body.decode_reduced(
        reader, flags, shape, dtype, lambda core: decode_core(reader, flags, core, dtype, predictors)
    )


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
