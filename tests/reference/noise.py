"""The cells of `noise_error`, written plainly from docs/format/noise.md."""

import math
from fractions import Fraction

import numpy as np


def read_decimals(fields, count):
    return [float(fields.signed() * Fraction(10) ** fields.signed()) for _ in range(count)]


def cut(x):
    unit = 2.0 ** (math.frexp(x)[1] - 5)
    return x // unit * unit if x else 0.0


class Cells:
    def __init__(self, dtype, k, gain, offset, read):
        self.dtype, self.k, self.gain, self.offset, self.read = dtype, k, gain, offset, read
        self.s = 0 if dtype.kind == "f" else 1 / 2
        ends = np.iinfo(dtype) if self.s else np.finfo(dtype)
        most = 2.0**52 if self.s else math.inf
        self.bottom, self.top = max(float(ends.min), -most), min(float(ends.max), most)
        self.least = min(k * read, 2.0**500)
        if self.least > Fraction(k) * Fraction(read):
            self.least = math.nextafter(self.least, 0)
        self.stretches, key = [], -1
        for edge, width, point, count in self.all_stretches():
            self.stretches.append((key, edge, width, point, count))
            key += count

    def variance(self, x):
        return self.gain * max(x - self.offset, 0) + self.read * self.read

    def bound(self, x):
        return max(self.k * math.sqrt(self.variance(x)) * (1 - 2.0**-20), self.least)

    def fit(self, b):
        if self.s:
            return 2 * (cut(b) // 1) + 1
        return cut(2 * b) // 1 or cut(2 * b)

    def whole_step(self, n, w, wider, end, lift):
        while wider > w:
            owed = lift * max(1 - n * w / (4 * math.sqrt(self.variance(end))), 0) if self.variance(end) else 0
            owed += (wider * wider - w * w) / 12
            near = (math.sqrt(w * w + 8 * max(owed, 0)) - w) / 2 // 1
            lefts = {
                j: owed - j * (w + j) / 2 for j in (min(near + more, (wider - w) / 2) for more in (0, 1))
            }
            j = min(lefts, key=lambda j: abs(lefts[j]))
            if abs(lefts[j]) <= 1 / 24 * self.variance(end - w):
                return wider, end + j, lefts[j]
            wider = self.fit(wider / 2 - 1)
        return w, end, lift

    def all_stretches(self):
        k, s, gain, read = self.k, self.s, self.gain, self.read
        b = self.least if s else max(self.least, k * k * gain * (2.0**-20 if read else 2.0**-4))
        w = first = self.fit(min(max(b, 2.0**-500), 2.0**500))
        z = w if w % 2 else w - 1
        c = self.offset - self.offset % z if self.offset < 0 else 0.0
        yield c - z / 2 - w, w, c - z / 2 - w / 2, 1
        yield c - z / 2, z, c, 1
        e, n, lift = c + z / 2, 0, 0
        for _ in range(1024 if gain else 0):
            r = w / 2 - s
            sigma = (r + max(2.0 ** (math.frexp(r)[1] - 5), 1 / 2 + s if w >= 1 else 0)) / k
            start = self.offset + max((sigma * sigma - read * read) / gain - s, w)
            if not (start < min(self.top, e + w * 2.0**44) and w <= first * 2.0**24):
                break
            n = max(math.ceil((start - e) / w), n + n // 8 + 1)
            last, end = e + (n - 1) * w, e + n * w
            wider, p = min(self.fit(min(self.bound(end + s), 2.0**500)), self.fit(w)), last + w / 2
            if s:
                wider, end, lift = self.whole_step(n, w, wider, end, lift)
            if wider <= w:
                continue
            if w < 1 <= wider:
                end = math.ceil(end - 1 / 2) + 1 / 2
                n = math.ceil((end - e) / w)
                last = e + (n - 1) * w
                p = (last + end) / 2
            elif not s:
                p -= cut((wider * wider - w * w) / (18 * w))
            if n > 1:
                yield e, w, e + w / 2, n - 1
            yield last, end - last, p, 1
            e, w, n = end, wider, 0
        yield e, w, e + w / 2, math.inf

    def last_stretch(self, field, number):
        return next((one for one in reversed(self.stretches) if one[field] <= number), self.stretches[0])

    def exact_point(self, key):
        first, _, width, point, _ = self.last_stretch(0, key)
        return min(max(point + (key - first) * width, self.bottom), self.top)

    def word(self, key):
        return int(self.dtype.type(self.exact_point(key)).view(f"i{self.dtype.itemsize}"))

    def point_of(self, x):
        first, edge, width, _, _ = self.last_stretch(1, x)
        if abs(x) >= self.top or (width < 1 and x % 1 == 0):
            return x
        n = float(np.floor((x - edge) / width))
        key = first + (n - 1 if x < edge + n * width else n)
        exact = self.exact_point(key)
        point, cast = self.dtype.type(exact).item(), round if self.s else self.dtype.type
        photons = [float(cast(self.offset + n * self.gain)) for n in (0, 1)] * (self.gain >= 8 * self.read)
        has_key = abs(key) < (2**44 if self.dtype.itemsize == 8 else 2**31 - 2) and abs(exact) < width * 2**44
        moves = has_key and abs(point - x) <= self.bound(x) and abs(point - exact) <= width / 8
        return point if moves and x not in photons else x
