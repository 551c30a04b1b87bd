"""The edge coder's decoder, written plainly from docs/format/edges.md."""

import functools
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from reference.entropy import Decoder

PAGE = Path(__file__).parents[2] / "docs" / "format" / "edges.md"
CANDIDATES = (11, 7, 12, 35, 43, 13, 36, 10, 14, 6, 15, 44)
FIRST_COUNTS = {"run": (16, 1), "distance": (3, 2), "escape": (1, 1)}


def first_weights():
    sets = PAGE.read_text(encoding="utf-8").split("```")[-2].split("set")[1:]
    return [[128 * int(number) for number in numbers.split()[1:]] for numbers in sets]


def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@functools.cache
def chance_at(i):
    q = 65536 * 33 ** abs(i) // (33 ** abs(i) + 32 ** abs(i))
    return q if i >= 0 else 65536 - q


class Line:
    def __init__(self, payload, shape, top, note):
        self.stream, self.top, self.note = Decoder(b"\0" + payload), top, note
        self.size, area = math.prod(shape), shape[1] * shape[2]
        self.row = math.ceil(8 / shape[2]) * shape[2]
        self.plane = self.size if area < self.row + 8 else area
        self.pixels, self.changed = [], 0
        self.counts, self.leans, self.weights = {}, defaultdict(int), first_weights()

    def at(self, place):
        """Fails for a pixel that is not yet known."""
        return self.pixels[place] if place >= 0 else 0

    def append(self, value):
        if value != self.at(len(self.pixels) - self.row):
            self.changed = len(self.pixels)
        self.pixels.append(value)

    def is_stirred(self, p):
        before = p - self.plane
        return before >= 0 and len({self.at(before + k * self.row) for k in (-1, 0, 1)}) > 1

    def decode(self):
        streak = 0
        while (p := len(self.pixels)) < self.size:
            north = self.at(p - self.row)
            steady, along = p - self.changed > 8 * self.row, streak >= 32 and self.at(p - 1) != north
            flat = self.at(p - self.row + 1) == self.at(p - self.row + 2) == north
            flat = flat and (along or self.at(p - 1) == north)
            in_run = not self.is_stirred(p) and (steady or flat)
            if in_run:
                broken, streak = self.run(p, steady, along), 0
                if along or not broken:
                    continue
            p = len(self.pixels)
            self.append(self.pixel(p, is_not_north=in_run))
            streak = streak + 1 if self.at(p - 1) == self.at(p) != self.at(p - self.row) else 0
        return self.pixels

    def counted(self, *context):
        zeros, ones = self.counts.get(context, FIRST_COUNTS[context[0]])
        answer = self.stream.bit(ones * 65535 // (zeros + ones) | 1)
        if min(zeros, ones) >= 64:
            zeros, ones = zeros // 2, ones // 2
        self.counts[context] = (zeros, ones + 2) if answer else (zeros + 2, ones)
        return answer

    def run(self, p, steady, along):
        row, plane, v = self.row, self.plane, self.at(p - self.row)
        deep = p >= plane
        cause, most = 0, min(2048, plane - row, self.size - p) if deep else min(2048, plane - p)
        if not self.note("edges: steady", steady):
            k = next((k for k in range(min(most, row - 2)) if self.at(p + k - row + 2) != v), None)
            if k is not None:
                s = next((s for s in range(7) if self.at(p + k - 2 * row + 2 + s) != v), 7)
                cause, most = 2 + s.bit_length(), k
        if deep and (k := next((k for k in range(most) if self.is_stirred(p + k)), None)) is not None:
            cause, most = 1, k
        if self.note("edges: along", along):
            cause, most = 6, min(most, row - 2)
        broken = self.counted("run", cause, deep and self.at(p - plane) != v)
        d, bits = 0, (most - 1).bit_length() if broken else 0
        for i in reversed(range(bits)):
            if d + 2**i < most:
                d += 2**i * self.counted("distance", *(() if d else (i, min(cause, 2), i == bits - 1)))
        for place in range(p, p + most - broken - d):
            self.append(self.at(p - 1 if along else place - row))
        return broken

    def pixel(self, p, is_not_north):
        row, plane, top = self.row, self.plane, self.top
        starts = [p - 8, p - row - 3, p - 2 * row - 3, p - 3 * row - 3]
        if self.note("edges: plane before", p >= plane):
            starts += [p - plane + k * row - 3 for k in (0, 1, -1)]
            starts.append(p - (plane if p < 2 * plane else 2 * plane) - 3)
        neighbours = [self.at(start + j) for start in starts for j in range(8)]
        north = neighbours[11]
        for t, candidate in enumerate(
            dict.fromkeys(neighbours[k] for k in CANDIDATES if k < len(neighbours))
        ):
            if (t or not is_not_north) and self.weighted(neighbours, t, candidate):
                self.note("edges: later candidate", t)
                return candidate
            if top <= 1:
                return top - north
        self.note("edges: escape")
        self.note("edges: many ids", top > 255)
        node, base = 1, 32 * north if top < 32 else 0
        for _ in range(top.bit_length()):
            node = 2 * node + self.counted("escape", min(base + node, 1023))
        return min(node - 2 ** top.bit_length(), top)

    def weighted(self, neighbours, t, c):
        deep = len(neighbours) == 64
        weights, kind = self.weights[deep + 2 * (t > 0)], deep + 2 * t
        signs = [1 if neighbour == c else -1 for neighbour in neighbours]
        alike = sum(2**k for k, sign in enumerate(signs) if sign > 0)
        keys = (
            (alike & 0x081C1C3E081C3EC0) + kind,
            (alike & 0x0000000800001C80) + kind + 8192 * (c + 1021 * neighbours[11 if t else 7]),
        )
        slots = [
            (key * 0x2545F4914F6CDD1D >> 48) % 2 ** min(max(self.size.bit_length() - 4, 12), 16)
            for key in keys
        ]
        logit = sum(self.leans[slot] for slot in slots)
        logit += sum(wrapped(sign * weight, 16) for sign, weight in zip(signs, weights, strict=True))
        chance = chance_at(min(max(logit + 64 >> 7, -352), 352))
        answer = self.stream.bit(chance)
        error = 65536 * answer - chance
        for slot in slots:
            self.leans[slot] = wrapped(self.leans[slot] + (error + 32 >> 6), 32)
        for k, sign in enumerate(signs):
            weights[k] = wrapped(weights[k] + sign * (error + 1024 >> 11), 16)
        return answer


def decode(fields, shape, top, gaps=None, *, note):
    return np.array(Line(fields.data, shape, top, note).decode()).reshape(shape)
