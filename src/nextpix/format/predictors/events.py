"""The event coder: planes that are 0 but for scattered samples, in time that follows those.

It codes the distance to each next event, from a running mean of the distances. The line of pixels may run
across the rows or the planes, so that the rate changes slowly along it.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit, code_raw, finish, new_decoder, new_encoder
from nextpix.format.fields import Reader, damaged, read_number, varint
from nextpix.format.values.lists import read_list, write_list
from nextpix.grid import Shape
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, kernel

LONGEST_MEMORY = 15
_ONE = 1 << 16  # a distance of one pixel, in the running mean
_LIKELIEST = TOTAL - TOTAL // 16


class Events(NamedTuple):
    """An event is a *seed*, or a neighbour that an earlier one claims, as where pixels share a charge."""

    seeds: np.ndarray  # their rising places along the line
    claims: np.ndarray  # a bit for each of `neighbours`: the seeds', then the others' as claimed; or empty
    period: int  # the line takes every so many samples
    memory: int  # the running mean covers two to this power of events


def neighbours(shape: Shape) -> np.ndarray:
    """The last is in the next plane, for pixels that fire in every frame."""
    return np.array([1, shape[2], shape[2] + 1, shape[2] - 1, shape[1] * shape[2]])


def encode(events: Events, indices: np.ndarray, size: int, top: int) -> bytes:
    """`indices` are those of all events in their order, from 1 to `top`."""
    coder = new_encoder(size, 32 * len(events.seeds))
    _walk(coder, events.seeds, size, events.memory)
    counts = varint(len(events.seeds), len(indices) - len(events.seeds), events.period, events.memory)
    return counts + write_list(events.claims) + (write_list(indices - 1) if top > 1 else b"") + finish(coder)


def decode(payload: bytes | memoryview, shape: Shape, top: int, gaps: np.ndarray | None = None) -> np.ndarray:
    reader, size = Reader(payload), math.prod(shape)
    seeds = np.zeros(read_number(reader, 1, size, "count of events"), np.int64)
    count = len(seeds) + read_number(reader, 0, size - len(seeds), "count of events")
    period = read_number(reader, 1, size, "period of events")
    memory = read_number(reader, 1, LONGEST_MEMORY, "memory of events")
    claims = read_list(reader, count if count > len(seeds) else 0)
    indices = read_list(reader, count).clip(0, top - 1) + 1 if top > 1 else 1
    if size % period or not _walk(new_decoder(reader.rest()), seeds, size, memory):
        raise damaged("its events do not fit its shape")
    places = np.empty(count, np.int64)
    places[: len(seeds)] = transposed(seeds, size // period, size)
    if _add_claimed(places, len(seeds), claims, neighbours(shape)) != count or places.max() >= size:
        raise damaged("its events do not fit their claims")
    planes = np.zeros(shape, np.uint8 if top < 256 else np.int32)
    planes.reshape(-1)[places] = indices
    return planes


def transposed(places: np.ndarray, width: int, size: int) -> np.ndarray:
    """Where they go when rows of `width` become columns."""
    if width in (1, size):
        return places
    rows, columns = np.divmod(places, width)
    return columns * (size // width) + rows


@inline
def append_claimed(places: np.ndarray, count: int, place: int, claims: int, steps: np.ndarray) -> int:
    """Behind the first `count`, as far as there is room. Returns the new count."""
    for bit in range(len(steps)):
        if claims >> bit & 1:
            if count < len(places):
                places[count] = place + steps[bit]
            count += 1
    return count


@kernel
def _add_claimed(places: np.ndarray, count: int, claims: np.ndarray, steps: np.ndarray) -> int:
    for event in range(len(claims)):
        if event < count:
            count = append_claimed(places, count, places[event], claims[event], steps)
    return count


@kernel
def _walk(coder: Coder, places: np.ndarray, size: int, memory: int) -> bool:
    """Whether all events lie inside the line. A decision asks if the next is within a step."""
    mean, at = size * _ONE // len(places), 0
    for number in range(len(places)):
        while True:
            bits = max(bit_length(mean // _ONE) - 2, 0)
            step = _ONE << bits
            chance = min(2 * step * TOTAL // (2 * mean + step - _ONE), _LIKELIEST)
            if at >= size:
                return False
            if code_bit(coder, chance, places[number] - at < 1 << bits):
                break
            at, mean = at + (1 << bits), mean + (step >> memory)
        passed = code_raw(coder, bits, places[number] - at) + 1
        at, mean = at + passed, mean + (passed * _ONE - mean >> memory)
        places[number] = at - 1
    return at <= size
