"""The category predictor's decoder, written plainly from docs/format/category.md."""

from collections import defaultdict

import numpy as np
from reference.entropy import Decoder
from reference.models import stack

F32 = np.float32
COLOURS = 2**24 - 1


def decode(payload, shape, top, model):
    last = 2 if shape[2] >= 16 else max(range(3), key=lambda axis: (shape[axis], axis))
    turned = [*shape[:last], *shape[last + 1 :], shape[last]]
    return np.moveaxis(Walk(payload, turned, max(top, 1), model).run(), 2, last)


def length(number):
    return int(number).bit_length()


def mask(lanes):
    return sum(1 << k for k, holds in enumerate(lanes) if holds)


def scramble(keys):
    keys = keys.astype(np.int32)
    keys = (keys ^ keys >> 15) * np.int32(0x2C1B3C6D)
    return (keys ^ keys >> 13).tolist()


def rough_log(numbers):
    return numbers.astype(F32).view(np.int32) - (127 << 23)


class Mixer:
    def __init__(self, payload, model, bits):
        self.decoder, self.size = Decoder(b"\0" + payload), 2**bits
        self.tensors, self.params = model.tensors, model.params
        self.slots = defaultdict(lambda: (0, 0, 0))
        self.final = model.tensors["final_weights"].copy()
        self.made, self.misled = [0] * 5, [0] * 5

    def decide(self, family, terms, cues, base=0, view=None):
        keys = scramble(base + np.array([1, *terms], np.int64) @ self.tensors["term_factors"][family])
        keys = keys[: self.params["contexts"]]
        leans, counts = np.zeros((2, 16), int)
        for lane, key in enumerate(keys):
            lean, count, check = self.slots[(key >> 8) % self.size]
            if check == key % 256:
                leans[lane], counts[lane] = lean, count
        if 32768 - abs(leans[0]) < self.params["certain"]:
            return self.foregone(family, keys[0], leans[0], counts[0])
        ones = 32768 + leans
        answer = self.mix(family, ones, counts, cues, view)
        for key, one, count, limit in zip(keys, ones, counts, self.tensors["count_limits"], strict=False):
            other = max((65536 - one if answer else one) * (count + 1) // (count + 2), 1)
            lean = 32768 - other if answer else other - 32768
            self.slots[(key >> 8) % self.size] = lean, min(count + 1, limit), key % 256
        return answer

    def foregone(self, family, key, lean, count):
        chance = min(max((self.misled[family] + 1) * 65536 // (self.made[family] + 4096), 1), 32768)
        surprise = self.decoder.bit(chance)
        self.made[family] += 1
        self.misled[family] += surprise
        self.slots[(key >> 8) % self.size] = lean - surprise * 1024 * np.sign(lean), count, key % 256
        return int(lean >= 0) ^ surprise

    def mix(self, family, ones, counts, cues, view):
        stretch = (rough_log(ones) - rough_log(65536 - ones)).astype(F32) * F32(2**-24)
        confidence = rough_log(counts + 1).astype(F32) * F32(2**-25)
        a, b = self.tensors["cues"][list(cues)].sum(0).astype(F32) / F32(32), F32(0)
        if view is not None:
            a = a + view
        for lane, weights in enumerate(self.tensors["count_weights"][family]):
            a, b = a + weights[1] * confidence[lane], b + weights[0] * stretch[lane]
        hidden, final = np.maximum(a + b, F32(0)), self.final[family]
        lanes = stretch * final[-16:]
        for products in (hidden * final[:-16]).reshape(-1, 16):
            lanes = lanes + products
        for half in (8, 4, 2, 1):
            lanes = lanes[:half] + lanes[half:]
        chance = int(self.tensors["chances"][min(max(int((lanes[0] + F32(12)) * F32(64)), 0), 1535)])
        answer = 1 - self.decoder.bit(65536 - chance)
        nudges = F32((65536 * answer - chance) / 65536) * self.tensors["learning_rates"][family]
        final[:-16] += hidden * nudges[0]
        final[-16:] += stretch * nudges[1]
        return answer


class Matches:
    def __init__(self, windows, size, stride):
        self.windows, self.size, self.stride = windows, size, stride
        self.sightings, self.columns = defaultdict(int), defaultdict(lambda: (0, 0))

    def at(self, x):
        distance, doubt = self.columns[x]
        return (distance, doubt) if distance else (0, 63)

    def grade(self, x):
        return sum(self.at(x)[1] > limit for limit in (1, 6, 16))

    def pixels(self, volume, p):
        return np.array([volume[p + down * self.stride + right :][:16] for down, right, *_ in self.windows])

    def key(self, volume, p, column):
        north, factor = volume[p - self.stride], 0x2F0B4C47
        h = int(north) * factor + int(volume[p - self.stride - 1])
        for window, pixels in zip(self.windows, self.pixels(volume, p), strict=True):
            h = h * factor + (mask(pixels == north) & window[column])
        return (h * factor >> 32) % self.size

    def update(self, volume, here):
        anchors, x, choice = [], 0, 0
        while x < self.stride - 32:
            p = here + x
            if volume[p - self.stride] == volume[p - self.stride - 1]:
                x += 1
                continue
            short, long = self.key(volume, p, 2), self.key(volume, p, 3)
            tried = [
                self.at(x)[0],
                choice,
                self.at(x + 8)[0],
                p - self.sightings[long],
                p - self.sightings[short],
            ]
            scored = [
                (int((self.pixels(volume, p) != self.pixels(volume, p - d)).sum()), d)
                for d in tried
                if 5 * self.stride <= d < p
            ]
            mismatches, choice = min(scored, key=lambda pair: pair[0], default=(63, 0))
            anchors.append((x, short, long, choice, mismatches))
            x += 4
        for column, (distance, doubt) in self.columns.items():
            self.columns[column] = distance, min(doubt + 2, 63)
        for k, (x, short, long, distance, mismatches) in enumerate(anchors):
            self.sightings[short] = self.sightings[long] = here + x
            first = max(x - 12, (x + anchors[k - 1][0]) // 2) if k else x - 12
            for column in range(first, first + 48):
                self.columns[column] = distance, min(mismatches + abs(column - x) // 8, 63)


class Walk:
    def __init__(self, payload, shape, top, model):
        self.model, self.tensors, self.shape, self.top = model, model.tensors, shape, top
        self.lists = {
            name: model.tensors[name].tolist() for name in ("watched", "windows", "rivals", "neighbours")
        }
        self.width, self.stride = shape[2], shape[2] + 32
        self.volume = np.zeros((2 + shape[0] * shape[1]) * self.stride, np.int64)
        self.volume[self.stride : 2 * self.stride] = -1
        kind = 0 if top == 1 else 2 if top == COLOURS else 1
        bits = min(max(length(np.prod(shape)) + 2 * kind - 2, 14), int(model.tensors["table_bits"][kind]))
        self.mixer = Mixer(payload, model, bits)
        self.matches = Matches(model.tensors["match_windows"].tolist(), 2 ** (bits - 2), self.stride)
        self.bits = model.tensors["window_bits"][int(top > 1)].astype(np.int64)
        self.guesses = {}
        self.last_break = self.usual_gap = self.breaks = self.largest = self.earlier = 0

    def index(self, x, back, down, right):
        z, y, height = self.z, self.y, self.shape[1]
        if back == -1:
            row = 2 + z * height + y + down
        elif back > z:
            row = 1
        elif back == 0 and down < 0 and y == 0:
            row = 2 + (z - 1) * height if z else 0
        else:
            row = 2 + (z - back) * height + min(max(y + down, 0), height - 1)
        return row * self.stride + 16 + x + right

    def pixels_at(self, x, name):
        return [int(self.volume[self.index(x, *place)]) for place in self.lists[name]]

    def run(self, guide=None):
        volume = self.volume
        for self.z, self.y in np.ndindex(*self.shape[:2]):  # noqa: B020
            here = self.here = self.index(0, 0, 0, 0)
            if guide is not None and self.z == 0:
                volume[here - 16 :][: self.stride] = np.pad(guide[self.y], 16, "edge")
                continue
            self.above = self.index(0, 0, -1, 0) if self.lists["watched"] else 16
            volume[here - 16 : here] = volume[self.above]
            self.breaks_above, self.breaks = self.breaks, 0
            if here // self.stride >= 26 and self.matches.windows:
                self.matches.update(volume, here)
            for left in range(0, self.width, 2048):
                self.strip(left, min(left + 2048, self.width))
            volume[here - 16 : here] = volume[here]
            volume[here + self.width :][:16] = volume[here + self.width - 1]
        return volume.reshape(-1, self.stride)[2:, 16:-16].reshape(self.shape)

    def strip(self, x, end):
        row, busy = self.volume[self.here :], [column for column in range(x, end) if self.is_busy(column)]
        while x < end:
            north = int(self.volume[self.above + x])
            if x in busy:
                row[x] = self.pixel(x, north, *self.survey(x, north))
            elif (self.volume[self.here + x - 2 : self.here + x] == north).all():
                stop = next((column for column in busy if column > x), end)
                count = self.flat_run(x, stop - x, north)
                row[x : x + count] = north
                x += count
                if x == stop:
                    continue
                row[x] = self.pixel(x, north, not_north=True)
            else:
                row[x] = self.pixel(x, north)
            x += 1

    def is_busy(self, x):
        distance, doubt = self.matches.at(x // 8 * 8 + 4)
        places = [place for place in self.lists["watched"] if place[0] >= 0 or doubt < 24]
        pixels = {self.volume[self.index(x, *place) - (distance if place[0] < 0 else 0)] for place in places}
        return not self.lists["watched"] or bool(pixels - {-1, self.volume[self.above + x]})

    def survey(self, x, north):
        others = [pixel for pixel in self.pixels_at(x, "rivals") if pixel not in (north, -1)]
        rival = 1 - north if self.top == 1 else [*others, -2][0]
        distance, doubt = self.matches.at(x)
        inputs, shape = [], 0
        for k, (*place, width) in enumerate(self.lists["windows"]):
            if place[0] < 0 and not distance:
                window = [-1] * 16
            else:
                window = self.volume[self.index(x, *place) - (distance if place[0] < 0 else 0) :][
                    :16
                ].tolist()
            inputs += [{rival: 96, north: 160}.get(pixel, 128) for pixel in window[:width]]
            shape += (self.bits[k] & mask(pixel == north for pixel in window)) * self.tensors[
                "window_factors"
            ][k]
        inputs += [252 - 4 * min(gap, 31) for gap in (x, self.y, self.width - 1 - x)]
        inputs += [128 + 32 * min(self.z, 2), 96 + 64 * (north > 0), 96 + 64 * (self.top > 1)]
        inputs += [96 + 2 * doubt, 128 + 16 * max(4 - doubt, 0)]
        sums = stack(self.model, inputs)
        return rival, shape, sums.astype(F32) * self.tensors["output_scale"] + self.tensors["output_bias"]

    def flat_run(self, x, most, value):
        p, distance = self.here + x, self.matches.at(x)[0]
        matched = next((k for k in range(most) if distance and self.volume[p - distance + k] != value), most)
        since, usual = p - self.last_break, self.usual_gap // 16
        calm = min(length(since), 23)
        crowd = 6 * min(length(self.breaks), 5) + min(length(self.breaks_above), 5)
        borders = mask([x == 0, x + most == self.width, self.y == 0, value == 0])
        low, high, tested, stage = 0, most, most, 0
        while low < high:
            size = length(tested - low - 1)
            step = 12 * stage + size
            verdict = (matched >= low) + (matched >= tested) + (matched > high) + 4 * self.matches.grade(x)
            terms = step, value, calm, verdict, borders, x + tested, since + tested, crowd
            cues = [
                4 * step + (min(max(size - length(high - tested), 0), 3) if stage else 0),
                192 + 24 * stage + calm,
                288 + 16 * stage + verdict,
                352 + 36 * stage + crowd,
                560 + 16 * size + usual if stage else 496 + 16 * (usual // 4) + borders,
            ]
            if self.mixer.decide(3, terms, [1728 + cue for cue in cues]):
                low = tested
            else:
                high = tested - 1
            tested, stage = (
                low + 2 ** length(high - low) // 2,
                1 if low == 0 else 2 if high == most - 1 else 3,
            )
        if low < most:
            self.usual_gap = 3 * self.usual_gap // 4 + 4 * min(length(since + low), 15)
            self.last_break, self.breaks = p + low, self.breaks + 1
        return low

    def guess(self, key):
        value, check, flag = self.guesses.get((key >> 6) % self.matches.size, (-1, -1, False))
        return (value, flag) if check == key % 64 else (-1, False)

    def pixel(self, x, north, rival=-1, shape=0, view=None, not_north=False):
        p, distance = self.here + x, self.matches.at(x)[0]
        west = int(self.volume[p - 1])
        candidates = [north, west, *[-1] * 5, int(self.volume[p - distance]) if distance else -1, *[-1] * 8]
        values, keys = 0, []
        if self.top > 1:
            values = np.array(self.pixels_at(x, "neighbours"), np.int64) @ self.tensors["neighbour_factors"]
            keys = scramble(values + np.arange(16))[12:]
            candidates[2:6] = [self.guess(key)[0] for key in keys]
        confirmed = mask(self.guess(key)[1] for key in keys)
        refused = []
        while True:
            alive = [candidate >= 0 and candidate not in refused for candidate in candidates]
            if not any(alive) or len(refused) == self.model.params["tries"]:
                value = self.escape(x, west, north)
                break
            value = candidates[alive.index(True)]
            is_asked = refused or not not_north
            if is_asked and self.ask(x, candidates, alive, len(refused), confirmed, shape + values, view):
                break
            if self.top == 1:
                return 1 - north
            refused.append(value)
            above = self.volume[self.above + x : self.above + min(x + 64, self.width - 1) + 1].tolist()
            ahead = next((pixel for pixel in above if pixel != above[0]), above[-1])
            candidates[6], candidates[8:] = rival, [*self.pixels_at(x, "rivals")[:6], self.earlier, ahead]
        for key in keys:
            self.guesses[(key >> 6) % self.matches.size] = value, key % 64, self.guess(key)[0] == value
        if self.top > 1 and west not in (value, north):
            self.earlier = west
        return value

    def ask(self, x, candidates, alive, tries, confirmed, base, view):
        lane, surveyed = alive.index(True), view is not None
        candidate = candidates[lane]
        agree = [other == candidate for other in candidates]
        left = mask(self.volume[self.here + x - 16 :][:16] == candidate)
        guessed, guessing = mask(agree[2:6]), mask(alive[2:6])
        sure, verdict = confirmed & guessing, alive[7] + agree[7]
        sources = mask([agree[1], agree[6], *agree[8:14]])
        terms = [candidate, surveyed + 2 * tries, sources, guessed + 16 * guessing, sure]
        terms += [verdict + 3 * self.matches.grade(x), x % 4 + 4 * (self.y % 4), candidates[0]]
        cues = [
            12 * lane + 4 * verdict + 2 * surveyed + (candidate == 0),
            192 + 256 * (tries > 0) + (left >> 8),
            960 + sources if tries else 704 + left % 256,
            1216 + guessed + 16 * guessing,
            1472 + guessed + 16 * sure,
        ]
        base = base + (self.bits[-1] & left) * self.tensors["window_factors"][-1]
        return self.mixer.decide(2 if tries else int(self.top > 1), terms, cues, base, view)

    def escape(self, x, west, north):
        north_west, north_east = (int(self.volume[self.above + x + side]) for side in (-1, 1))
        known = 0
        for bit in reversed(range(length(self.top))):
            node = known + 2**bit
            if node > self.top:
                continue
            if self.top == COLOURS:
                kind = 2 - bit // 8
                colours = (known, west, north, north_west, north_east, self.earlier)
                estimates = colour_estimates(kind, *(colour.to_bytes(3, "big") for colour in colours))
                split, field = node.to_bytes(3, "big")[kind], 8 * kind + bit % 8
            else:
                estimates = self.largest + 1, west, north, west + north - north_west
                kind, split, field = 3, node, 24 + min(bit, 7)
            gaps = [estimate - split for estimate in estimates]
            a, b, c, d = (min(length(g), 7) if g >= 0 else 8 + min(length(-g - 1), 7) for g in gaps)
            cues = 16 * field + a, 512 + 16 * kind + b, 576 + 16 * kind + c, 640 + 16 * kind + d, 704 + field
            if self.mixer.decide(4, (node, field, west, north, a, b, c, d), [2480 + cue for cue in cues]):
                known = node
        self.largest = max(self.largest, known)
        return known


def colour_estimates(k, known, w, n, nw, ne, earlier):
    if k == 0:
        return w[0] + n[0] - nw[0], w[0], n[0], w[0] + ne[0] - n[0]
    from_w, from_n, from_nw = (colour[k] + known[k - 1] - colour[k - 1] for colour in (w, n, nw))
    other = max((w, ne, nw, earlier), key=lambda colour: abs(colour[0] - n[0]))
    span = other[0] - n[0]
    blend = n[k] + (2 * (known[0] - n[0]) * (other[k] - n[k]) + span) // (2 * span) if span else from_n
    return from_w + from_n - from_nw, from_w, from_n, blend
