"""All that follows the header: the form of the chunk, its margin and repeats, and its segments.

Samples are C-ordered, in the machine's byte order, and have no axis of length 1.
"""

import math

import numpy as np

from nextpix import grid
from nextpix.format.codes import CROPPED, CUT, FORM_BITS, REPEATED, TRANSFORMED
from nextpix.format.fields import Reader, damaged, read_number
from nextpix.format.segment import Predictors, decode_segment
from nextpix.format.stacking import Stacking
from nextpix.format.values.exceptions import read_exceptions
from nextpix.format.values.words import as_words
from nextpix.grid import Region, Shape, tiles, whole
from nextpix.runtime.imports import on_demand
from nextpix.runtime.threads import map_segments

LARGEST_SEGMENT = 1 << 23  # samples


def real_view(samples: np.ndarray) -> np.ndarray:
    """Bool as bytes, and complex numbers as floats with a last axis of 2."""
    if samples.dtype.kind == "c":
        return samples[..., None].view(samples.real.dtype)
    return samples.view(np.uint8) if samples.dtype.kind == "b" else samples


def parts_as_words(samples: np.ndarray) -> np.ndarray:
    return as_words(real_view(samples) if samples.dtype.kind == "c" else samples[..., None])


def decode_body(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    """Decodes the core, and puts back the margin and the repeats around it."""
    cropped = _read_smaller_shape(reader, shape) if flags & CROPPED else shape
    padding = np.frombuffer(reader.take(dtype.itemsize), dtype) if flags & CROPPED else None
    core_shape = _read_smaller_shape(reader, cropped) if flags & REPEATED else cropped
    if any(core not in (1, length) for core, length in zip(core_shape, cropped, strict=True)):
        raise damaged("its repeats do not fit its shape")
    decode_core = _decode_transformed if flags & FORM_BITS == TRANSFORMED else _decode_predicted
    parts = real_view(np.empty((), dtype))
    values = decode_core(reader, flags, core_shape + parts.shape, parts.dtype, predictors)
    core = values.reshape(-1).view(dtype).reshape(core_shape)
    if core_shape == shape:
        return core
    samples = np.empty(shape, dtype)
    if padding is not None:
        parts_as_words(samples)[...] = parts_as_words(padding)[0]
    parts_as_words(samples)[whole(cropped)] = parts_as_words(core)
    return samples


def _decode_predicted(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    if not flags & CUT:
        _check_size(shape)
        return np.asarray(decode_segment(reader.rest(), shape, dtype, predictors), order="C")
    segments, values = _read_boxes(reader, flags, shape), np.empty(shape, dtype)

    def fill(segment: tuple[Region, memoryview]) -> None:
        box, stored = segment
        values[box] = decode_segment(stored, values[box].shape, dtype, predictors)

    map_segments(fill, segments, values, values[segments[0][0]].size)
    return values


def _decode_transformed(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    autoencoder = on_demand("format.autoencoder")  # only these chunks need its kernels
    payload, boxes = reader.section(), _read_boxes(reader, flags, shape)
    values = autoencoder.decode(payload, shape, dtype, predictors.model("autoencoder"))
    for box, stored in boxes:
        if stored:
            stack = Stacking().stack(values[box])
            read_exceptions(Reader(stored), stack.shape, dtype, predictors.predict).put_into(stack)
            values[box] = stack.reshape(values[box].shape)
    return values


def _read_boxes(reader: Reader, flags: int, shape: Shape) -> list[tuple[Region, memoryview]]:
    steps = _read_smaller_shape(reader, shape) if flags & CUT else shape
    _check_size(steps)
    stored = [reader.section() for _ in range(grid.count(shape, steps) - 1)]
    return list(zip(tiles(whole(shape), steps), [*stored, reader.rest()], strict=True))


def _check_size(segment: Shape) -> None:
    if math.prod(segment) > LARGEST_SEGMENT:
        raise damaged(f"a segment holds at most {LARGEST_SEGMENT} samples")


def _read_smaller_shape(reader: Reader, shape: Shape) -> Shape:
    return tuple(read_number(reader, 1, length, "length of an axis") for length in shape)
