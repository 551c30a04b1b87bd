"""A plain decoder for the event coder, written from docs/format/structure.md."""

import math

import numpy as np
from reference.entropy import Decoder


def decode(fields, shape, top, gaps=None, note=None):
    size, (seeds, claimed, period, memory) = math.prod(shape), fields.shape(4)
    count = seeds + claimed
    claims = fields.list(count) if note("events: clusters", claimed) else []
    indices = [number + 1 for number in fields.list(count)] if top > 1 else [1] * count
    note("events: across", period > 1)
    decoder, places = Decoder(fields.data), []
    mean, at = 65536 * size // seeds, 0
    for _ in range(seeds):
        while True:
            bits = max((mean // 65536).bit_length() - 2, 0)
            step = 65536 * 2**bits
            if decoder.bit(min(131072 * step // (2 * mean + step - 65536), 61440)):
                break
            at, mean = at + 2**bits, mean + step // 2**memory
        passed = decoder.raw(bits) + 1
        at, mean = at + passed, mean + (65536 * passed - mean) // 2**memory
        places.append((at - 1) % (size // period) * period + (at - 1) // (size // period))
    for event, bits in enumerate(claims):
        steps = 1, shape[2], shape[2] + 1, shape[2] - 1, shape[1] * shape[2]
        places += [places[event] + step for bit, step in enumerate(steps) if bits >> bit & 1]
    planes = np.zeros(shape, int)
    planes.flat[places] = indices
    return planes
