"""The entropy coder's decoder, written plainly from docs/format/entropy.md."""

import numpy as np

TOTAL = 65536


def read_varint(data, position):
    number, shift = 0, 0
    while True:
        number |= (data[position] & 127) << shift
        position, shift = position + 1, shift + 7
        if data[position - 1] < 128:
            return number, position


class Decoder:
    def __init__(self, stream, ways=1):
        stream = bytes(stream)
        raw_bytes, at = read_varint(stream, 0)
        self.raw_bits = int.from_bytes(stream[at : at + raw_bytes], "little")
        at += raw_bytes
        others = [int.from_bytes(stream[at + 8 * k : at + 8 * k + 8], "little") for k in range(ways - 1)]
        rest = stream[at + 8 * (ways - 1) :]
        count = max(len(rest) - 5, 0) // 4
        self.words = [int.from_bytes(rest[4 * k : 4 * k + 4], "little") for k in range(count)]
        self.states = [int.from_bytes(rest[4 * count :], "little"), *others]

    def peek(self):
        return self.states[0] % TOTAL

    def pop(self, start, size):
        state = self.states.pop(0)
        state = int(size) * (state // TOTAL) + state % TOTAL - int(start)
        if state < 2**31 and self.words:
            state = state << 32 | self.words.pop()
        self.states.append(state)

    def bit(self, chance_of_one):
        zeros = TOTAL - int(chance_of_one)
        one = self.peek() >= zeros
        self.pop(*((zeros, chance_of_one) if one else (0, zeros)))
        return int(one)

    def raw(self, count):
        self.raw_bits, value = divmod(self.raw_bits, 1 << int(count))
        return value

    def gamma(self):
        length = 0
        while length < 30 and self.raw(1):
            length += 1
        return (1 << length) + self.raw(length) - 1


class Learner:
    """The contexts of docs/format/chunk.md."""

    def __init__(self, decoder, slowest):
        self.decoder, self.slowest, self.contexts = decoder, slowest, {}

    def bit(self, context):
        chance, rate = self.contexts.get(context, (32768, 2))
        bit = self.decoder.bit(chance)
        chance += (65536 - chance) // rate if bit else -(chance // rate)
        self.contexts[context] = chance, min(rate + 1, self.slowest)
        return bit


def wrapped(number, bits=64):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def magnitude(key):
    return key if key >= 0 else -key - 1


def signed_like(key, size):
    return size if key >= 0 else -size - 1


def long_raw(decoder, count):
    return decoder.raw(min(count, 31)) + (decoder.raw(max(count - 31, 0)) << 31)


def mixture_cdf(tensors, shape, points):
    normal = tensors["normal_cdf"].astype(float)
    last = len(normal) - 1
    share = np.zeros(len(points))
    for weight, offset, width in tensors["components"][shape].astype(float):
        at = np.clip(((points - offset) / width + 6) * (last / 12), 0, last)
        below = at.astype(int)
        share += weight * (
            normal[below] + (normal[np.minimum(below + 1, last)] - normal[below]) * (at - below)
        )
    return share


class Distribution:
    """The mixture of one whole number from 0 to `top`."""

    def __init__(self, tensors, mean, level, shape, top, skip=False):
        levels = len(tensors["scales"])
        shift = min(max(level - levels + 8, 0) // 8, 22)
        self.level = min(max(level - 8 * shift, 0), levels - 1)
        bins = (np.float32(mean) + np.float32(0.5)) * np.float32(2.0**-shift)
        bins = min(max(bins, np.float32(-24)), np.float32((top >> shift) + 24))
        eighths = int(bins * np.float32(8) + np.float32(192.5)) - 192
        self.first_bin, self.fraction = eighths // 8 - 31, eighths % 8
        self.lowest, self.highest = max(-self.first_bin, 0), min((top >> shift) - self.first_bin, 63)
        self.tensors, self.shape, self.shift, self.top = tensors, shape, shift, top
        if skip:
            self.shift, self.lowest, self.highest = 0, 31, 31
        self.edges = (np.arange(64) - 31 - self.fraction / 8) / float(tensors["scales"][self.level])

    def starts(self):
        """65 numbers: each symbol's start once the tails are folded, and the end."""
        starts = np.floor(np.minimum(mixture_cdf(self.tensors, self.shape, self.edges), 1) * (TOTAL - 64))
        starts = np.append(starts.astype(int) + np.arange(64), TOTAL)
        starts[: self.lowest + 1], starts[self.highest + 1 :] = 0, TOTAL
        return starts

    def density(self, edge):
        if not self.lowest < edge <= self.highest:
            return np.float32(0)
        below, above = mixture_cdf(self.tensors, self.shape, self.edges[edge] + np.array([-1 / 16, 1 / 16]))
        return np.float32(min(np.floor((above - below) * 4 * TOTAL + 0.5), TOTAL - 1))


def decode_batch(decoder, distributions):
    for row in distributions:
        starts = row.starts()
        row.symbol = int(np.searchsorted(starts, decoder.peek(), "right")) - 1
        row.size = starts[row.symbol + 1] - starts[row.symbol]
        decoder.pop(starts[row.symbol], row.size)
    values = []
    for first in range(0, len(distributions), 16):
        group = distributions[first : first + 16]
        outwards = [{0: -1, 63: 1}.get(row.symbol) for row in group]
        bins = [
            r.first_bin + r.symbol + (o * decoder.gamma() if o else 0)
            for r, o in zip(group, outwards, strict=True)
        ]
        for row, whole in zip(group, bins, strict=True):
            values.append(min(max((whole << row.shift) + decoder.raw(row.shift), 0), row.top))
    return values
