"""A plain, slow decoder of the row coder, written from docs/format/rows.md. It trusts its input."""

import itertools
import math
import struct

import numpy as np

F = np.float32
OWN_TAPS = (
    "-1,0 -1,-1 -1,1 -2,0 -1,-2 -1,2 -2,-1 -2,1 -3,0 -4,0",
    "0,-1 0,1 -1,0 -1,-1 -1,1 -2,0 0,-3 0,3 -1,-2 -1,2",
)
TAPS_BEFORE = ("0,0 -1,0 1,0 -2,0 -1,-1 -1,1", "0,0 0,-1 0,1 -1,0 -1,-1 -1,1")


def taps_of(parity):
    own, before = OWN_TAPS[parity].split(), TAPS_BEFORE[parity].split()
    lists = enumerate([own, before, before[:4]])
    return [(back, *map(int, place.split(","))) for back, places in lists for place in places]


def eighths(code):
    return (8 + code % 8) * 2.0 ** (code // 8)


def read_calibration(fields):
    gain, floor, slope, offset = fields.take(4)
    gain = (16 + gain % 16) * 2.0 ** (gain // 16 - 12)
    return F(gain), F(max(eighths(floor) / 2**11, 1 / 32)), F(eighths(slope) / 2**31), F(offset / 16 - 7.5)


def at(row, x):
    """Beyond its ends, a row goes on with its nearest column of the same parity."""
    while x < 0:
        x += 2
    while x >= len(row):
        x -= 2
    return row[x]


def rounded_size(size):
    fraction, exponent = math.frexp(min(max(size, 9 / 2**11), 15 * 2.0**20))
    return F(math.ldexp(math.floor(16 * fraction), exponent - 4))


class Pixel:
    """Its distribution, and then its value."""

    def __init__(self, mean, size, calibration, top):
        gain, floor, slope, offset = calibration
        scale = min(rounded_size(size) * gain + floor + mean * slope, F(top))
        self.mean, self.raw_bits = mean, max(math.frexp(scale)[1] - 2, 0)
        self.per_scale = F(73 / 256) / (scale / F(2**self.raw_bits))
        self.centre, last = (mean + offset) / F(2**self.raw_bits), top >> self.raw_bits
        self.middle = min(max(int(self.centre), 0), last)
        self.low, self.high = max(self.middle - 63, 0), min(self.middle + 63, last)

    def start(self, edge):
        if not self.low < edge <= self.high:
            return 0 if edge <= self.low else 32768
        shared, distance = 32767 - (self.high - self.low), F(edge) - self.centre
        x = abs(distance) * self.per_scale
        root = (x + F(21 / 32)) * x + F(1)
        tail = int(F(shared / 2) / ((root * root) * (root * root)))
        return (tail if distance < 0 else shared - tail) + edge - self.low


class Coders:
    def __init__(self, stream, ways, spans):
        count = 16 * min(ways, spans)
        self.ways, self.states = ways, list(struct.unpack(f"<{count}I", stream[-4 * count :]))
        self.words = np.frombuffer(stream[: -4 * count], "<u2").tolist()

    def each(self, spans):
        """The pixels of a pass with the numbers of their coders, which are refilled after each span."""
        for number, span in enumerate(spans):
            first = 16 * (number % self.ways)
            yield from ((pixel, first + x % 32 // 2) for x, pixel in span.items())
            for coder in reversed(range(first, first + 16)):
                if self.states[coder] < 32768:
                    self.states[coder] = self.states[coder] << 16 | self.words.pop()

    def decode_pass(self, spans, top, note):
        for pixel, coder in self.each(spans):
            rest, slot = divmod(self.states[coder], 32768)
            found = pixel.middle
            while not pixel.start(found) <= slot < pixel.start(found + 1):
                found += 1 if slot >= pixel.start(found) else -1
            self.states[coder] = (
                (pixel.start(found + 1) - pixel.start(found)) * rest + slot - pixel.start(found)
            )
            pixel.value = found
            if note("rows: escape", abs(found - pixel.middle) == 63):
                pixel.value, pixel.raw_bits = 0, top.bit_length()
            note("rows: two rounds of raw bits", pixel.raw_bits > 15)
        for _ in range(2):
            for pixel, coder in self.each(spans):
                count = min(pixel.raw_bits, 15)
                self.states[coder], bits = divmod(self.states[coder], 1 << count)
                pixel.value, pixel.raw_bits = pixel.value << count | bits, pixel.raw_bits - count


def decode(fields, shape, top, gaps=None, *, note):
    flags, tap_count, usual = fields.take(3)
    centre, sets = F(fields.varint()), (flags >> 3) + 1
    coded = np.ones(shape, bool) if gaps is None else ~gaps
    if turned := note("rows: turned", flags & 1):
        coded = coded.swapaxes(1, 2).copy()
    depth, height, width = coded.shape
    stored = np.frombuffer(fields.take(4 * sets * (tap_count + 2)), [("", "<i2", tap_count), ("", "<i4")])
    weights, biases = (
        stored["f0"].reshape(sets, 2, -1).astype(F) / 4096,
        stored["f1"].reshape(sets, 2).astype(F) / 16,
    )
    calibrations = [[read_calibration(fields) for _ in range(2)] for _ in range(sets + 1)]
    ends = list(itertools.accumulate(fields.list(fields.varint())))
    for start, end in zip(ends[::2], [*ends[1::2], depth * height * -(-width // 32)], strict=False):
        note("rows: flat spans")
        for span, row in (divmod(place, depth * height) for place in range(start, end)):
            coded[row // height, row % height, 32 * span : 32 * span + 32] = False
    coders = Coders(fields.data, 1 << (flags >> 1 & 3), -(-width // 32))

    def mean_and_nearest(z, y, x):
        if y == 0 and x % 2 == 0:
            return north[x], north[x]
        if y == 0:
            return at(row, x - 1) * F(0.5) + at(row, x + 1) * F(0.5), row[x - 1]
        own_set, taps = min(z, sets - 1), [tap for tap in taps_of(x % 2)[:tap_count] if tap[0] <= z]
        read = [at(values[z - back, min(max(y + dy, 0), height - 1)], x + dx) for back, dy, dx in taps]
        sums = [biases[own_set, x % 2], F(0)]
        for tap, value in enumerate(read):
            sums[tap % 2] += value * weights[own_set, x % 2, tap]
        return sums[0] + sums[1], read[0]

    def pixel_at(z, y, x):
        mean, nearest = mean_and_nearest(z, y, x)
        mean = min(max(mean, F(0)), F(top))
        if x % 2:
            near = trails[x] * F(1 / 2) + (at(new_errors, x - 1) + at(new_errors, x + 1)) * F(3 / 32)
        else:
            flanks = (at(errors, x - 1) + at(errors, x + 1)) + (at(errors, x - 2) + at(errors, x + 2))
            near = trails[x] * F(5 / 32) + flanks * F(5 / 64)
        size = errors[x] * F(1 / 8) + near + abs(mean - nearest) * F(5 / 64)
        return Pixel(mean, size, calibrations[min(z + 1, sets) if y else 0][x % 2], top)

    values = np.zeros((depth, height, max(width, 2)), F)
    errors = trails = np.full(max(width, 2), eighths(usual) / 2**11, F)
    for z, y in np.ndindex(depth, height):
        north = values[z, y - 1] if y else values[z - 1, 0] if z else np.full_like(errors, centre)
        row, new_errors, new_trails = values[z, y], errors.copy(), trails.copy()
        row[:] = north
        live = [first for first in range(0, width, 32) if coded[z, y, first : first + 32].any()]
        for parity in range(2):
            columns = (range(first + parity, min(first + 32, width), 2) for first in live)
            spans = [{x: pixel_at(z, y, x) for x in each if coded[z, y, x]} for each in columns]
            coders.decode_pass(spans, top, note)
            for x, pixel in itertools.chain(*(span.items() for span in spans)):
                row[x] = pixel.value
                new_errors[x] = abs(row[x] - pixel.mean) + F(2**-10)
                new_trails[x] = (at(trails, x - 2) + at(trails, x + 2) + trails[x] + new_errors[x]) * F(1 / 4)
        if y:
            errors, trails = new_errors, new_trails
    planes = values[..., :width].astype(int)
    return planes.swapaxes(1, 2) if turned else planes
