"""Parts of a chunk that need no coding: the padding of an edge chunk, and axes along which nothing changes.

`words` are the samples' bits, with a last axis for the parts of one sample, which are two if it is complex.
"""

import math

import numpy as np

from nextpix.format.body import parts_as_words
from nextpix.format.codes import CROPPED, REPEATED
from nextpix.format.fields import varint
from nextpix.grid import whole
from nextpix.settings import Settings


def find_core(words: np.ndarray) -> tuple[int, ...]:
    """The shape that is left without the margin, at the end of each axis, that equals the last sample."""
    corner = (-1,) * (words.ndim - 1)
    padding = words[corner]
    for axis, length in enumerate(words.shape[:-1]):
        before = (slice(None),) * axis
        if words[(0,) * axis + (-1,) + (0,) * (words.ndim - axis - 1)] != padding[0]:
            continue
        # Slabs double while they hold only padding, then halve to find its edge.
        end, slab, growing = length, 1, True
        while slab:
            start = end - slab
            is_padding = start > 0 and (words[(*before, slice(start, end))] == padding).all()
            end = start if is_padding else end
            growing = growing and is_padding
            slab = 2 * slab if growing else slab // 2
        words = words[(*before, slice(end))]
    return words.shape[:-1]


def find_repeats(words: np.ndarray) -> tuple[int, ...]:
    """The shape with length 1 along each axis whose slices are all alike."""
    for axis, length in enumerate(words.shape[:-1]):
        before = (slice(None),) * axis
        middle = tuple(other // 2 for other in words.shape)
        line = words[(*middle[:axis], slice(None), *middle[axis + 1 :])]
        if line[0] != line[-1] or line[0] != line[length // 2] or (line != line[0]).any():
            continue
        first = words[(*before, slice(1))]
        if (words[(*before, slice(length // 2, length // 2 + 1))] != first).any():
            continue  # the line may have run along a detector's gap
        slab = max(length // 16, 1)
        if all((words[(*before, slice(at, at + slab))] == first).all() for at in range(0, length, slab)):
            words = first
    return words.shape[:-1]


def crop(samples: np.ndarray, least_saved: int) -> tuple[int, bytes, np.ndarray]:
    """(flag, fields, core), without the padding if there are at least `least_saved` samples of it."""
    shape = find_core(parts_as_words(samples))
    if samples.size - math.prod(shape) < least_saved:
        return 0, b"", samples
    return CROPPED, varint(*shape) + samples.reshape(-1)[-1:].tobytes(), samples[whole(shape)]


def reduce(samples: np.ndarray, settings: Settings) -> tuple[int, bytes, np.ndarray]:
    """(flags, fields, what is left to code)."""
    flags, fields, shape = 0, b"", find_repeats(parts_as_words(samples))
    if math.prod(shape) == 1:
        return REPEATED, varint(*shape), samples[whole(shape)]
    if settings.model is None or settings.model.role not in ("category", "sweep"):  # those may know places
        # A mask's empty margin costs less than the fields would.
        least_saved = samples.size * 3 // 4 if samples.dtype.kind == "b" else samples.size // 256 + 16
        flags, fields, samples = crop(samples, least_saved)
    shape = find_repeats(parts_as_words(samples)) if flags else shape
    if shape != samples.shape:
        flags, fields, samples = flags | REPEATED, fields + varint(*shape), samples[whole(shape)]
    return flags, fields, samples
