"""The event coder: planes that are 0 but for scattered samples, in time that follows those.

It codes the distance to each next event, from a running mean of the distances. The line of pixels may run
across the rows or the planes, so that the rate changes slowly along it.
"""

import math

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit, code_raw, finish, new_decoder, new_encoder
from nextpix.format.fields import Reader, damaged, read_number, varint
from nextpix.format.values.lists import read_list, write_list
from nextpix.grid import Shape
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import kernel

LONGEST_MEMORY = 15
_ONE = 1 << 16  # a distance of one pixel, in the running mean
_LIKELIEST = TOTAL - TOTAL // 16


def encode(places: np.ndarray, indices: np.ndarray, size: int, top: int, period: int, memory: int) -> bytes:
    """`places` rise along the line for this `period`, and `indices` are theirs, from 1 to `top`."""
    coder = new_encoder(size, 32 * len(places))
    _walk(coder, places, size, memory)
    listed = write_list(indices - 1) if top > 1 else b""
    return varint(len(places), period, memory) + listed + finish(coder)


def decode(payload: bytes | memoryview, shape: Shape, top: int, gaps: np.ndarray | None = None) -> np.ndarray:
    reader, size = Reader(payload), math.prod(shape)
    count = read_number(reader, 1, size, "count of events")
    period = read_number(reader, 1, size, "period of events")
    memory = read_number(reader, 1, LONGEST_MEMORY, "memory of events")
    indices = read_list(reader, count).clip(0, top - 1) + 1 if top > 1 else 1
    places = np.zeros(count, np.int64)
    if size % period or not _walk(new_decoder(reader.rest()), places, size, memory):
        raise damaged("its events do not fit its shape")
    if period > 1:
        columns, rows = np.divmod(places, size // period)
        places = rows * period + columns
    planes = np.zeros(shape, np.uint8 if top < 256 else np.int32)
    planes.reshape(-1)[places] = indices
    return planes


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
