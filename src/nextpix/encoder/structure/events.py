"""Drafts a segment that is one value but for scattered events, without another pass over its samples."""

import math

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge
from nextpix.encoder.structure.probe import next_other
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.format import codes
from nextpix.format.fields import varint
from nextpix.format.predictors import events
from nextpix.format.values.lists import write_steps
from nextpix.format.values.scales import Bits, Scale
from nextpix.format.values.words import as_words
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get

# Denser events leave the predictors enough neighbours to do better.
_DENSEST, _DENSEST_HURRIED = 0.03, 0.06
_MOST_CROWDED = 0.45  # the share of events with another to the east or the south
_LEAST_MEMORY = 2


def draft_events(values: np.ndarray, background: int, lowest_flag: int | None, judge: Judge) -> Draft | None:
    """Given `lowest_flag`, the words from there up and the negative ones become exceptions."""
    words, gaps = read_only(as_words(values)), None
    if lowest_flag is not None and 0 <= background < lowest_flag:
        gaps = words.view(f"u{words.itemsize}") >= lowest_flag
        words = read_only(np.where(gaps, words.dtype.type(background), words))
    densest = _DENSEST_HURRIED if judge.hurried else _DENSEST
    places: np.ndarray = np.empty(int(2 * densest * values.size) + 2, np.int64)
    count, crowded = _find(words, values.shape[2], background, places)
    if not 0 < count < len(places):
        return None
    score = min(math.log2(densest * values.size / count), (_MOST_CROWDED - crowded / count) / 0.25)
    if not judge.decide("events", score):
        return None

    places, along, period, memory = _line_up(places[:count], values.shape)
    scale = Bits(values.dtype) if values.dtype.kind == "f" else Scale(values.dtype)
    keys = scale.keys(np.append(words.dtype.type(background), words[places]).view(values.dtype))
    numbering, fields, indices, top = _number(keys.astype(np.int64))
    exceptions = [] if gaps is None else draft_exceptions(values, gaps.reshape(values.shape))
    flags = numbering << codes.NUMBERING_SHIFT | scale.code << codes.SCALE_SHIFT
    payload = events.encode(along, indices, values.size, top, period, memory)
    return [
        bytes([flags | codes.HAS_EXCEPTIONS * bool(exceptions)]),
        *exceptions,
        scale.to_bytes() + varint(top) + fields,
        Coded([bytes([codes.METHOD_CODES["events"]]), payload], format=2),
    ]


def _number(keys: np.ndarray) -> tuple[int, bytes, np.ndarray, int]:
    """(numbering, its fields, the events' indices, top), from the background's key and then theirs."""
    if keys[0] == 0 and keys[1:].min() == 1 and (top := int(keys.max())) <= codes.LARGEST_TOP:
        return codes.SAME, b"", keys[1:], top
    distinct, ranks = np.unique(keys[1:], return_inverse=True)
    return codes.TABLE, write_steps(np.append(keys[0], distinct)), ranks + 1, len(distinct)


def _line_up(places: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, int, int]:
    """(places in the planes, along the line, period, memory), for the line whose rate changes most."""
    size, counts = math.prod(shape), np.empty(len(places) // (2 << _LEAST_MEMORY) + 1, np.int64)
    periods = [1, *sorted({shape[2], shape[1] * shape[2]} - {1, size})]
    gains = [_gain_along(places, size, period, counts) for period in periods]
    best = max(range(len(periods)), key=lambda choice: gains[choice][0] - 16 * bool(choice))
    if not best:
        return places, places, 1, gains[0][1]
    rows, columns = np.divmod(places, periods[best])
    along = np.sort(columns * (size // periods[best]) + rows)
    columns, rows = np.divmod(along, size // periods[best])
    return rows * periods[best] + columns, along, periods[best], gains[best][1]


@kernel
def _find(words: np.ndarray, width: int, background: int, places: np.ndarray) -> tuple[int, int]:
    """The count of events, until `places` is full, and of those that are crowded."""
    count = crowded = 0
    at = next_other(words, 0, len(words), background)
    while at < len(words) and count < len(places):
        places[count], following = at, next_other(words, at + 1, len(words), background)
        crowded += following == at + 1 or (at + width < len(words) and get(words, at + width) != background)
        count, at = count + 1, following
    return count, crowded


@kernel
def _gain_along(places: np.ndarray, size: int, period: int, counts: np.ndarray) -> tuple[float, int]:
    """The nats that following the rate saves, and the best memory. That is half the events of a bin."""
    counts[:] = 0
    per_row, per_column = len(counts) / size, len(counts) / period
    for place in places:
        row = int64((place + 0.5) * (1 / period))
        counts[min(int64((place - row * period) * per_column + row * per_row), len(counts) - 1)] += 1
    best, bins, share = (0.0, events.LONGEST_MEMORY), len(counts), len(places) / len(counts)
    for memory in range(_LEAST_MEMORY, events.LONGEST_MEMORY):
        gain = -1.0 * bins
        for at in range(bins):
            gain += counts[at] * math.log(counts[at] / share) + share - counts[at] if counts[at] else share
        best = (gain, memory) if gain > best[0] else best
        bins, share = bins // 2, 2 * share
        for at in range(bins):
            counts[at] = counts[2 * at] + counts[2 * at + 1]
    return best
