"""Plain decoders for the arrangements and numberings of format 2, written from docs/format/structure.md."""

import itertools
import math
import struct
from collections import defaultdict

import numpy as np
from reference.entropy import Decoder, Learner, long_raw, magnitude, signed_like, wrapped


def mosaic(shape, read_values):
    depth, height, width = shape
    split = read_values((4 * depth, (height + 1) // 2, (width + 1) // 2))
    z, y, x = np.indices(shape)
    return split[4 * z + 2 * (y % 2) + x % 2, y // 2, x // 2]


def colours(points, blue_first):
    luma, cb, cr = (points[first::3].astype(int) % 256 - middle for first, middle in enumerate([0, 128, 128]))
    made = [
        luma + (blue * cb + red * cr + 32768) // 65536
        for blue, red in [(0, 91881), (-22554, -46802), (116130, 0)]
    ]
    return np.stack(made[::-1] if blue_first else made, 1).clip(0, 255).astype("i1").reshape(points.shape)


def mirrored(fields, shape, dtype, read_segment, note):
    code = fields.varint()
    note(f"mirror {code}")
    axis, skipped, length = code // 4, code // 2 % 2, shape[code // 4]
    far, bits = (length - skipped) // 2, 8 * dtype.itemsize
    near = read_segment(fields.section(), [*shape[:axis], length - far, *shape[axis + 1 :]], dtype)
    misses = read_segment(fields.data, [*shape[:axis], far, *shape[axis + 1 :]], near.dtype)
    images = near.take([length - 1 + skipped - index for index in range(length - far, length)], axis)
    for place, (word, miss) in enumerate(zip(images.ravel().tolist(), misses.ravel().tolist(), strict=True)):
        key = signed_like(word, word % 2 ** (bits - 1))
        key = wrapped((-key - 1 if code % 2 else key) + miss, bits)
        images.flat[place] = magnitude(key) - (key < 0) * 2 ** (bits - 1)
    return np.concatenate([near, images], axis)


def channel_tables(fields):
    stride, count = fields.varint(), fields.varint()
    lengths, starts, firsts = fields.list(count), fields.list(count), fields.steps(count)
    bends, tables = iter(fields.list(sum(lengths) - count)), []
    for length, first in zip(lengths, firsts, strict=True):
        steps = itertools.accumulate(itertools.islice(bends, length - 1))
        tables.append([wrapped(key) for key in itertools.accumulate(steps, initial=first)])

    def key(index, place):
        channel = place // stride % count
        return tables[channel][index - starts[channel]]

    return key


def real_of(key, mantissa):
    if not mantissa:
        return float(key)
    return struct.unpack(
        "<d", struct.pack("<Q", (magnitude(key) << 52 - mantissa) % 2**63 + (key < 0) * 2**63)
    )[0]


def key_of(real, mantissa):
    if not mantissa:
        return round(real) if abs(real) < 2**62 else 0
    (word,) = struct.unpack("<q", struct.pack("<d", real if math.isfinite(real) else 0.0))
    return signed_like(word, word % 2**63 >> 52 - mantissa)


def differences(fields, size, gaps, note):
    mantissa, count = fields.varint(), fields.varint()
    lengths, orders = fields.shape(count), fields.shape(count)
    strides, width = (
        [math.prod(lengths[axis + 1 :]) for axis in range(count)],
        lengths[-1] if count > 1 else 2,
    )
    note(f"differences of {'floats' if mantissa else 'whole numbers'}")
    decoder = Decoder(fields.data)
    learner, held = Learner(decoder, 256), defaultdict(list)
    keys, sizes, signs = [], defaultdict(int), defaultdict(int)

    def read_length(quarters):
        length, context = quarters // 4, (min(quarters // 4, 3), quarters % 4)
        longer = learner.bit(context)
        length += longer
        for step in range(10):
            if length == 0 or learner.bit((*context, longer, step)):
                return min(length, 64)
            length += 1 if longer else -1
        note("differences: far length")
        return min(decoder.raw(7), 64)

    for place in range(size):
        lines = [held[axis, place % stride] for axis, stride in enumerate(strides)]
        for line, stride, length in zip(lines, strides, lengths, strict=True):
            if place // stride % length == 0:
                line.clear()
        guess = 0.0
        for difference in [*itertools.chain(*lines)][::-1]:
            guess += difference
        key, sizes[place] = key_of(guess, mantissa), sizes[place - 1]
        if not note("differences: gap", place in gaps):
            west, north = place - 1, place - width
            binade = magnitude(key) >> mantissa if mantissa else 0
            around = 3 * (sizes[west] + sizes[north]) + sizes[north - 1] + sizes[north + 1]
            length = read_length(min(max(around // 2 - 4 * binade, 0), 251))
            sizes[place] = length + binade
            if length:
                error = 2 ** (length - 1) + long_raw(decoder, (length - 1) % 63)
                signs[place] = 1 - 2 * learner.bit(("sign", signs[west], signs[north], signs[north - 1]))
                key = wrapped(key + signs[place] * error)
        keys.append(key)
        real = real_of(key, mantissa)
        for line, order in zip(lines, orders, strict=True):
            new = [real]
            for old in line:
                new.append(new[-1] - old)
            line[:], real = new[:order], new[-1]
    return keys
