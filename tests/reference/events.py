"""A plain decoder for the event coder, written from docs/format/structure.md."""

import math

import numpy as np
from reference.entropy import Decoder


def decode(fields, shape, top, gaps=None, note=None):
    size, count, period, memory = math.prod(shape), fields.varint(), fields.varint(), fields.varint()
    indices = [number + 1 for number in fields.list(count)] if top > 1 else [1] * count
    note("events: across", period > 1)
    decoder, line = Decoder(fields.data), np.zeros(size, int)
    mean, at = 65536 * size // count, 0
    for index in indices:
        while True:
            bits = max((mean // 65536).bit_length() - 2, 0)
            step = 65536 * 2**bits
            if decoder.bit(min(131072 * step // (2 * mean + step - 65536), 61440)):
                break
            at, mean = at + 2**bits, mean + step // 2**memory
        passed = decoder.raw(bits) + 1
        at, mean = at + passed, mean + (65536 * passed - mean) // 2**memory
        line[at - 1] = index
    return line.reshape(period, -1).T.reshape(shape)
