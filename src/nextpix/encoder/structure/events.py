"""Drafts a segment that is one value but for scattered events, without another pass over its samples."""

import math

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Judge
from nextpix.encoder.structure.probe import next_other, touches
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.format import codes
from nextpix.format.fields import varint
from nextpix.format.predictors import events
from nextpix.format.predictors.events import Events, append_claimed, transposed
from nextpix.format.values.lists import write_steps
from nextpix.format.values.scales import Bits, Scale
from nextpix.format.values.words import as_words
from nextpix.grid import Shape
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get

# Denser events leave the predictors enough neighbours to do better.
_DENSEST, _DENSEST_HURRIED = 0.03, 0.06
# Shares of the events that touch another, or last from the plane before.
_MOST_JOINED, _LEAST_CLAIMED = 0.8, 0.04  # the second is beyond chance
_LEAST_UNEVEN, _SMALL_COUNT = 0.12, 128
_MOST_REGULAR, _RHYTHMS = 0.6, 1021  # of the distances, which the two before foretell; such pairs remembered
_CLAIMED = 32  # a flag above the claims
_LUCK = 16  # nats
_LEAST_MEMORY = 2


def draft_events(values: np.ndarray, background: int, lowest_flag: int | None, judge: Judge) -> Draft | None:
    """Given `lowest_flag`, the words from there up and the negative ones become exceptions."""
    words, gaps = read_only(as_words(values)), None
    if lowest_flag is not None and 0 <= background < lowest_flag:
        gaps = words.view(f"u{words.itemsize}") >= lowest_flag
        words = read_only(np.where(gaps, words.dtype.type(background), words))
    densest = _DENSEST_HURRIED if judge.hurried else _DENSEST
    places: np.ndarray = np.empty(int(densest * values.size) + 2, np.int64)
    count, touching, lasting, uneven = _find(words, *values.shape[1:], background, places)
    # Large or lasting clusters are things, which the predictors know better; or bright spots of counts.
    are_things = max(touching, lasting, 2 * min(touching, lasting)) > _MOST_JOINED * count
    if not count or (are_things and uneven < _LEAST_UNEVEN * count):
        return None
    if not judge.decide("events", math.log2(densest * values.size / count)):
        return None
    places = places[:count]
    if _count_regular(places, np.zeros(_RHYTHMS, np.int64)) > _MOST_REGULAR * count:
        return None
    ways = [_line_up(places, values.shape, places[:0])]
    if (touching + lasting) / count > _LEAST_CLAIMED + 5 * count / values.size:
        ways.append(_as_clusters(words, values.shape, background, places))

    scale = Bits(values.dtype) if values.dtype.kind == "f" else Scale(values.dtype)
    payloads = []
    for places, found in ways:
        keys = scale.keys(np.append(words.dtype.type(background), words[places]).view(values.dtype))
        numbering, fields, indices, top = _number(keys.astype(np.int64))
        payloads.append(events.encode(found, indices, values.size, top))
    exceptions = [] if gaps is None else draft_exceptions(values, gaps.reshape(values.shape))
    flags = numbering << codes.NUMBERING_SHIFT | scale.code << codes.SCALE_SHIFT
    return [
        bytes([flags | codes.HAS_EXCEPTIONS * bool(exceptions)]),
        *exceptions,
        scale.to_bytes() + varint(top) + fields,
        Coded([bytes([codes.METHOD_CODES["events"]]), min(payloads, key=len)], format=2),
    ]


def _number(keys: np.ndarray) -> tuple[int, bytes, np.ndarray, int]:
    """(numbering, its fields, the events' indices, top), from the background's key and then theirs."""
    if keys[0] == 0 and keys[1:].min() == 1 and (top := int(keys.max())) <= codes.LARGEST_TOP:
        return codes.SAME, b"", keys[1:], top
    distinct, ranks = np.unique(keys[1:], return_inverse=True)
    return codes.TABLE, write_steps(np.append(keys[0], distinct)), ranks + 1, len(distinct)


def _line_up(seeds: np.ndarray, shape: Shape, claims: np.ndarray) -> tuple[np.ndarray, Events]:
    """Along the line on which their rate changes most. With their places in the planes, in that order."""
    size, counts = math.prod(shape), np.empty(len(seeds) // (2 << _LEAST_MEMORY) + 1, np.int64)
    periods = [1, *sorted({shape[2], shape[1] * shape[2]} - {1, size})]
    gains = {period: _gain_along(seeds, size, period, counts) for period in periods}
    period = max(periods, key=lambda each: gains[each][0] - _LUCK * (each > 1))
    along = np.sort(transposed(seeds, period, size)) if period > 1 else seeds
    return transposed(along, size // period, size), Events(along, claims, period, gains[period][1])


def _as_clusters(
    words: np.ndarray, shape: Shape, background: int, places: np.ndarray
) -> tuple[np.ndarray, Events]:
    owned, steps, seeds = np.zeros(len(words), np.uint8), events.neighbours(shape), places.copy()
    seeds = seeds[: _claim(words, background, seeds, steps, owned)]
    seeds, found = _line_up(seeds, shape, np.empty(len(places), np.int64))
    ordered = np.resize(seeds, len(places))
    _queue_up(ordered, len(seeds), steps, owned, found.claims)
    return ordered, found


@kernel
def _claim(
    words: np.ndarray, background: int, places: np.ndarray, steps: np.ndarray, owned: np.ndarray
) -> int:
    """Each event claims its free neighbours, as bits of `owned`. The seeds move to the front of `places`."""
    seeds = 0
    for event in range(len(places)):
        place = places[event]
        for bit, step in enumerate(steps):
            if (
                0 < step < len(words) - place
                and words[place + step] != background
                and not owned[place + step]
            ):
                owned[place + step] = _CLAIMED
                owned[place] |= 1 << bit
        if owned[place] < _CLAIMED:
            places[seeds] = place
            seeds += 1
    return seeds


@kernel
def _queue_up(
    places: np.ndarray, count: int, steps: np.ndarray, owned: np.ndarray, claims: np.ndarray
) -> None:
    for event in range(len(places)):
        claims[event] = owned[places[event]] % _CLAIMED
        count = append_claimed(places, count, places[event], claims[event], steps)


@kernel
def _find(
    words: np.ndarray, height: int, width: int, background: int, places: np.ndarray
) -> tuple[int, int, int, int]:
    """Counts the events; and those that touch another, that last, and that are a small count unlike the next.

    All are 0 if `places` is too short.
    """
    count = touching = lasting = uneven = 0
    at, pace = next_other(words, 0, len(words), background), 1.25 * len(places) / len(words)
    while at < len(words):
        if count >= min(pace * at + len(places) // 4 + 1, len(places)):
            return 0, 0, 0, 0
        word, east = int64(get(words, at)), int64(get(words, min(at + 1, len(words) - 1)))
        touching += touches(words, at, width, background)
        lasting += at >= height * width and get(words, at - height * width) != background
        uneven += (east != background) & (east != word) & (0 < word < _SMALL_COUNT)
        places[count], count, at = at, count + 1, next_other(words, at + 1, len(words), background)
    return count, touching, lasting, uneven


@kernel
def _count_regular(places: np.ndarray, followers: np.ndarray) -> int:
    """Events on a grid or in a pattern that recurs, which this coder would take for chance."""
    count = before = rhythm = 0
    for event in range(1, len(places)):
        distance = places[event] - places[event - 1]
        count += (distance > 1) & (followers[rhythm] == distance)
        followers[rhythm] = distance
        rhythm, before = (distance + 397 * before) % _RHYTHMS, distance
    return count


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
