"""All that follows the header: the form of the chunk, its margin and repeats, and its segments.

Samples are C-ordered, in the machine's byte order, and have no axis of length 1.
"""

import math
from collections.abc import Callable

import numpy as np

from nextpix import planes
from nextpix.chunk.prediction import Coded, Predictors, join
from nextpix.chunk.segment import decode_segment, encode_segment
from nextpix.machine.threads import limit_threads, parallel_map, thread_count
from nextpix.settings import Settings
from nextpix.values import Scale
from nextpix.values.plan import Shape, damaged, read_number
from nextpix.values.words import as_words
from nextpix.varint import Reader, varint

RAW, ZSTANDARD, PREDICTED, TRANSFORMED = range(4)
SHUFFLED = ZSTANDARD | 4
FORM_BITS, CROPPED, REPEATED, CUT = 3, 4, 8, 16
LARGEST_SEGMENT = 1 << 23  # samples
_USUAL_SEGMENT = 1 << 21
_LIGHT_BYTES, _HEAVY_BYTES = 14, 40  # of working memory for each sample of a segment
_SPARE_BYTES = 70 << 20


def real_view(samples: np.ndarray) -> np.ndarray:
    """Bool as bytes, and complex numbers as floats with a last axis of 2."""
    if samples.dtype.kind == "c":
        return samples[..., None].view(samples.real.dtype)
    return samples.view(np.uint8) if samples.dtype.kind == "b" else samples


def _words(samples: np.ndarray) -> np.ndarray:
    return as_words(real_view(samples) if samples.dtype.kind == "c" else samples[..., None])


def _corner(shape: Shape) -> planes.Box:
    return tuple(map(slice, shape))


def crop(samples: np.ndarray, least_saved: int) -> tuple[int, bytes, np.ndarray]:
    """(flag, fields, core), without the padding if there are at least `least_saved` samples of it."""
    shape = planes.find_core(_words(samples))
    if samples.size - math.prod(shape) < least_saved:
        return 0, b"", samples
    return CROPPED, varint(*shape) + samples.reshape(-1)[-1:].tobytes(), samples[_corner(shape)]


def reduce(samples: np.ndarray, settings: Settings) -> tuple[int, bytes, np.ndarray]:
    """(flags, fields, what is left to code)."""
    flags, fields, shape = 0, b"", planes.find_repeats(_words(samples))
    if math.prod(shape) == 1:
        return REPEATED, varint(*shape), samples[_corner(shape)]
    if settings.model is None or settings.model.role not in ("category", "sweep"):  # those may know places
        # A mask's empty margin costs less than the fields would.
        least_saved = samples.size * 3 // 4 if samples.dtype.kind == "b" else samples.size // 256 + 16
        flags, fields, samples = crop(samples, least_saved)
    shape = planes.find_repeats(_words(samples)) if flags else shape
    if shape != samples.shape:
        flags, fields, samples = flags | REPEATED, fields + varint(*shape), samples[_corner(shape)]
    return flags, fields, samples


def segment_shape(core: np.ndarray, settings: Settings) -> Shape:
    """For `real_view(core)`. Pages and screenshots stay whole if they can, as their shapes recur."""
    values = real_view(core)
    shape, most = values.shape, _USUAL_SEGMENT // (2 if _is_heavy(values.dtype) else 1)
    if planes.has_colour_axis(shape, core.dtype, 4):
        shape = (*shape[:-1], 3)  # alpha has little to do with the colours
    if core.dtype.kind == "b":
        most = LARGEST_SEGMENT
    elif math.prod(shape) > most and planes.has_colour_axis(shape, core.dtype, 3):
        most *= 3 if planes.looks_drawn(np.moveaxis(values[..., :3], -1, -3)) > 0 else 1
    model = settings.model
    tile = (model.params["height"], model.params["width"]) if model and model.role == "sweep" else None
    return planes.choose_segment_shape(shape, most, tile)


def _is_heavy(dtype: np.dtype) -> bool:
    """Such samples go through 64-bit keys."""
    return dtype.kind == "f" or dtype.itemsize == 8


def _affordable_threads(values: np.ndarray, steps: Shape) -> int:
    """Working memory stays within the chunk's size plus a fixed amount, however many cores there are."""
    each = math.prod(steps) * (_HEAVY_BYTES if _is_heavy(values.dtype) else _LIGHT_BYTES)
    return min(thread_count(), max((values.nbytes + _SPARE_BYTES) // each, 2))


def encode_boxes(
    values: np.ndarray, steps: Shape, encode_box: Callable[[planes.Box], Coded]
) -> tuple[int, Coded]:
    """(flag, bytes). The last box needs no length."""
    first, *others = boxes = planes.boxes(values.shape, steps)
    if not others:
        return 0, encode_box(first)
    with limit_threads(_affordable_threads(values, steps)):
        *coded, last = parallel_map(encode_box, boxes)
    return CUT, join([varint(*steps), *(each.as_section() for each in coded), last])


def read_boxes(reader: Reader, flags: int, shape: Shape) -> list[tuple[planes.Box, memoryview]]:
    steps = _read_smaller_shape(reader, shape) if flags & CUT else shape
    if math.prod(steps) > LARGEST_SEGMENT:
        raise damaged(f"a segment holds at most {LARGEST_SEGMENT} samples")
    stored = [reader.section() for _ in range(planes.count_segments(shape, steps) - 1)]
    return list(zip(planes.boxes(shape, steps), [*stored, reader.rest()], strict=True))


def _read_smaller_shape(reader: Reader, shape: Shape) -> Shape:
    return tuple(read_number(reader, 1, length, "length of an axis") for length in shape)


def encode_predicted(samples: np.ndarray, settings: Settings, rounded_to: Scale | None = None) -> Coded:
    flags, fields, core = reduce(samples, settings)
    values = real_view(core)
    cut, segments = encode_boxes(
        values,
        segment_shape(core, settings),
        lambda box: encode_segment(values[box], settings, rounded_to),
    )
    return join([bytes([PREDICTED | flags | cut]) + fields, segments])


def decode_predicted(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    """Of the core."""
    like = real_view(np.empty((), dtype))
    real_shape = shape + like.shape
    segments = read_boxes(reader, flags, real_shape)
    if len(segments) == 1:
        values = np.asarray(decode_segment(segments[0][1], real_shape, like.dtype, predictors), order="C")
    else:
        values = np.empty(real_shape, like.dtype)

        def fill(segment: tuple[planes.Box, memoryview]) -> None:
            box, stored = segment
            values[box] = decode_segment(stored, values[box].shape, like.dtype, predictors)

        with limit_threads(_affordable_threads(values, values[segments[0][0]].shape)):
            parallel_map(fill, segments)
    return values.reshape(-1).view(dtype).reshape(shape)


def decode_reduced(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, decode_core: Callable[[Shape], np.ndarray]
) -> np.ndarray:
    """Undoes `reduce`."""
    cropped = _read_smaller_shape(reader, shape) if flags & CROPPED else shape
    padding = np.frombuffer(reader.take(dtype.itemsize), dtype) if flags & CROPPED else None
    core_shape = _read_smaller_shape(reader, cropped) if flags & REPEATED else cropped
    if any(core not in (1, whole) for core, whole in zip(core_shape, cropped, strict=True)):
        raise damaged("its repeats do not fit its shape")
    core = decode_core(core_shape)
    if core_shape == shape:
        return core
    samples = np.empty(shape, dtype)
    if padding is not None:
        _words(samples)[...] = _words(padding)[0]
    _words(samples)[_corner(cropped)] = _words(core)
    return samples
