"""The intensity predictor's decoder, written plainly from docs/format/intensity.md. Reals are float32."""

import numpy as np
from reference.entropy import Decoder, Distribution, decode_batch, read_varint
from reference.models import stack

F = np.float32
ZERO, VALUE, RESIDUAL, MAGNITUDE, UNKNOWN, DIRECT, PREDICTION, SCALE, FIRST_TRAIL = range(9)


def ordered_sum(terms, start=0):
    result = F(start)
    for term in terms:
        result = result + term
    return result


def lane_sum(products):
    """Sixteen running sums, then halved down to one."""
    sums = ordered_sum(np.pad(products, (0, -len(products) % 16)).reshape(-1, 16))
    while len(sums) > 1:
        sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
    return sums[0]


def clamp(x, low, high):
    return min(max(x, F(low)), F(high))


def rough_log2(x):
    return F(int(F(x).view(np.int32)) - (127 << 23)) * F(2.0**-23)


def squashed(difference, softness):
    return int(difference * F(127) / (abs(difference) + softness) + F(128.5))


def pick(output, choices):
    return min(int((output / (abs(output) + F(1)) + F(1)) * F(choices / 2)), choices - 1)


class Block:
    """Pixels are (plane, strip, row in the strip, column)."""

    def __init__(self, model, columns, heights, blank):
        self.tensors, self.columns, self.heights, self.blank = model.tensors, columns, heights, blank
        self.channels, self.fits = {}, {}

    def at(self, channel, z, strip, y, x):
        if channel == ZERO or z < 0:
            return F(0)
        height = self.heights[strip]
        if 0 <= y < height and 0 <= x < self.columns:
            return self.channels[z, strip, y, x][channel]
        if channel == UNKNOWN:
            return F(1)
        if y < 0:
            return self.at(channel, z, strip, 0, x + 2 * y)
        if y == height:
            return self.at(channel, z, strip, y - 1, x + 2)
        if x < 0:
            return self.at(channel, z, strip, y - 1, x + 1) if y else self.blank[channel]
        return self.at(channel, z, strip, y, self.columns - 1)

    def cell(self, pixel, cell):
        (z, strip, y, x), (channel, back, down, right) = pixel, map(int, cell)
        return self.at(channel, z - back, strip, y + down, x + right)

    def contrasts(self, pixel, pairs):
        return np.array([self.cell(pixel, a) - self.cell(pixel, b) for a, b in pairs], F)

    def inherited_fit(self, pixel, memory):
        """The weights, and the sums faded by `memory`."""
        z, strip, y, x = pixel
        taps = self.tensors["local_taps"].shape[1]
        nothing = np.zeros(taps, F), np.zeros((taps, taps + 1), F)
        own, above = (self.fits.get((z, strip, row), nothing) for row in (y, y - 1))
        left = F(1) if y == 0 else F(0) if x == 0 else self.tensors["local_rates"][2]
        up = F(1) - left
        return own[0] * left + above[0] * up, own[1] * (left * memory) + above[1] * (up * memory)

    def predict(self, pixel, weights, centre, top):
        tensors, depth, own = self.tensors, min(pixel[0], 2), self.channels[pixel]
        phase = (2 * (pixel[2] % 2) + pixel[3] % 2) % weights.shape[1]
        weights = weights[min(pixel[0], len(weights) - 1), phase]
        left = self.cell(pixel, (VALUE, 0, 0, -1))
        taps = self.contrasts(pixel, tensors["direct_taps"][depth])
        own[DIRECT] = left + ordered_sum(taps * weights[1:], (F(centre) - left) * weights[0])
        local = self.inherited_fit(pixel, F(0))[0] * self.contrasts(pixel, tensors["local_taps"][depth])
        mean = own[PREDICTION] = clamp(own[DIRECT] + ordered_sum(local), 0, top)
        terms = np.array([self.cell(pixel, cell) for cell in tensors["scale_cells"][depth]], F)
        scale = own[SCALE] = (
            abs(ordered_sum(terms * tensors["scale_weights"][depth])) + tensors["scale_floor"][0]
        )
        return [
            int(clamp(rough_log2(scale) * F(16) + F(96), 0, 255)),
            int(clamp(rough_log2(mean + F(1)) * F(8) + F(64), 0, 255)),
            squashed(mean, scale * F(3)),
            squashed(F(top) - mean, scale * F(3)),
            squashed(mean - F(int(mean + F(0.5))), scale),
            64 + 64 * depth,
            *(squashed(contrast, scale * F(3)) for contrast in self.contrasts(pixel, tensors["contrasts"])),
            *(int(clamp(self.cell(pixel, flag) * F(127) + F(128), 0, 255)) for flag in tensors["flags"]),
        ]

    def remember(self, pixel, value):
        tensors, own = self.tensors, self.channels[pixel]
        if own[UNKNOWN]:
            for channel in (VALUE, MAGNITUDE):
                both = self.cell(pixel, (channel, 0, 0, -1)) + self.cell(pixel, (channel, 0, -1, 1))
                own[channel] = both * F(0.5) + F(2.0**-40)
        else:
            own[VALUE], own[RESIDUAL] = value, F(value) - own[PREDICTION]
            own[MAGNITUDE] = abs(own[RESIDUAL])
        for k, (a, b) in enumerate(tensors["trail_parents"]):
            old = (self.cell(pixel, a) + self.cell(pixel, b)) * F(0.5)
            new = own[tensors["trail_sources"][k]] + F(2.0**-40)
            own[FIRST_TRAIL + k] = old + (new - old) * tensors["trail_rates"][k]

    def fit(self, pixel):
        own, (memory, ridge, _) = self.channels[pixel], self.tensors["local_rates"]
        weights, sums = self.inherited_fit(pixel, memory)
        made_up = any(self.cell(pixel, (UNKNOWN, 0, *place)) for place in [(0, -1), (-1, 1), (-2, 0)])
        gain = F(0) if made_up else F(1) / (own[SCALE] + own[MAGNITUDE] * F(0.25) + F(0.25))
        taps = self.contrasts(pixel, self.tensors["local_taps"][min(pixel[0], 2)])
        scaled = np.append(taps, own[VALUE] - own[DIRECT]) * gain + F(2.0**-30)
        sums = sums + np.outer(scaled[:-1], scaled)
        for i in range(len(weights)):
            others = [*range(i + 1, len(weights)), *range(i)]
            remainder = ordered_sum((-sums[i, j] * weights[j] for j in others), sums[i, -1])
            weights[i] = clamp(remainder * (F(1) / (sums[i, i] + ridge)), -8, 8)
        self.fits[pixel[:3]] = weights, sums


class OutputLayer:
    def __init__(self, model):
        self.model, self.tensors, self.params = model, model.tensors, model.params
        self.priors = self.tensors["learning_priors"]
        trained = (self.tensors["output_weights"].astype(F) * self.tensors["output_scale"]).T
        self.weights = np.pad(trained, [(0, 0), (0, len(self.priors) - trained.shape[1])])
        self.covariance = np.diag(self.priors)

    def decode(self, decoder, inputs, pixels, top, front):
        hidden = stack(self.model, inputs)
        hidden = np.hstack([hidden, inputs])[:, : len(self.priors)].astype(F)
        rows = [self.distribution(units, own, top) for units, own in zip(hidden, pixels, strict=True)]
        values = decode_batch(decoder, rows)
        self.learn(hidden, np.array([self.slopes(row) for row in rows], F), front)
        return values

    def distribution(self, hidden, own, top):
        bias, params = self.tensors["output_bias"], self.params
        shift, widening, tail, skew = (ordered_sum(hidden * self.weights[k], bias[k]) for k in range(4))
        mean = own[PREDICTION] + clamp(shift, -64, 64) * own[SCALE]
        level = int(clamp(rough_log2(own[SCALE]) + widening, -64, 64) * F(8) + F(params["unit_level"] + 0.5))
        shape = pick(tail, params["tails"]) * params["skews"] + pick(skew, params["skews"])
        return Distribution(self.tensors, mean, level, shape, top, skip=own[UNKNOWN])

    def slopes(self, row):
        below, above = row.density(row.symbol), row.density(row.symbol + 1)
        per_size, edge = F(2) / F(row.size), F(row.symbol - 31 - row.fraction / 8)
        per_scale = np.int32(((self.params["unit_level"] - row.level) << 20) + 0x3F7A0000).view(F)
        by_scale = (below * edge - above * (edge + F(1))) * per_size * per_scale
        return clamp((below - above) * per_size, -4, 4), clamp(by_scale, -4, 4)

    def learn(self, hidden, slopes, front):
        drift, *gains = self.tensors["learning_rates"]
        stride, count = self.params["learning_stride"], len(hidden)
        self.covariance += np.diag(drift * F(count) * self.priors)
        for first in range(0, count, stride):
            rows = min(stride, count - first)
            units = hidden[first + 37 * front % rows]
            terms = self.covariance * units[:, None]
            k = ordered_sum(terms[0::2]) + ordered_sum(terms[1::2])
            self.covariance -= np.outer(k, k) * (F(1) / (max(lane_sum(k * units), F(0)) + F(1) / F(rows)))
        for output, gain in enumerate(gains):
            gradient = np.array([lane_sum(units * slopes[:, output]) for units in hidden.T], F)
            step = ordered_sum(self.covariance * gradient[:, None])
            self.weights[output] = np.clip(self.weights[output] + step * gain, -64, 64)


def read_preamble(payload, tensors):
    strip_rows, at = read_varint(payload, 0)
    centre, at = read_varint(payload, at)
    spread, at = read_varint(payload, at)
    sets, precision = divmod(payload[at], 16)
    number, at = read_varint(payload, at + 1) if sets else (0, at + 1)
    width, phases = number // 2, 4 if number % 2 else 1
    weights = np.array([[[0, *tensors["direct_weights"][min(k, 2)]]] * phases for k in range(sets or 3)], F)
    for place in np.ndindex(sets, phases, width):
        number, at = read_varint(payload, at)
        weights[place] += F((-(number + 1) // 2 if number % 2 else number // 2) / 2**precision)
    blank = [0, centre, 0, 2.0 ** (spread // 2 - 2) * (1.5 if spread % 2 else 1), 1, 0, 0, 0]
    blank = np.array(blank + [blank[source] for source in tensors["trail_sources"]], F)
    return strip_rows, centre, weights, blank, payload[at:]


def batches(depth, heights, columns, front, is_gap):
    """Yields (every pixel, the pixels that take rows)."""
    every, coded = [], []
    for z, strip in np.ndindex(depth, len(heights)):
        run = [(z, strip, y, front - 5 * z - 2 * y) for y in range(heights[strip])]
        run = [pixel for pixel in run if 0 <= pixel[3] < columns]
        if len(coded) + len(run) > 1024:
            yield every, coded
            every, coded = [], []
        every += run
        for first in range(0, len(run), 16):
            coded += [] if all(map(is_gap, run[first : first + 16])) else run[first : first + 16]
    yield every, coded


def decode(payload, shape, top, model, gaps=None):
    strip_rows, centre, weights, blank, stream = read_preamble(bytes(payload), model.tensors)
    planes, gaps = np.zeros(shape, np.int32), np.zeros(shape, bool) if gaps is None else gaps
    decoder = Decoder(stream, 2 ** sum(planes.size >= 2**bits for bits in (12, 16, 17)))
    layer, strips = OutputLayer(model), 8192 // (strip_rows + 5)
    depth = min(shape[0], strips)
    height = strips // depth * strip_rows
    for z, y in [(z, y) for z in range(0, shape[0], depth) for y in range(0, shape[1], height)]:
        box = np.s_[z : z + depth, y : y + height]
        decode_block(planes[box], gaps[box], top, decoder, layer, strip_rows, centre, weights, blank)
    return planes


def decode_block(planes, gaps, top, decoder, layer, strip_rows, centre, weights, blank):
    depth, rows, columns = planes.shape
    heights = [min(strip_rows, rows - first) for first in range(0, rows, strip_rows)]
    block = Block(layer.model, columns, heights, blank)

    def place(pixel):
        return pixel[0], pixel[1] * strip_rows + pixel[2], pixel[3]

    for front in range(columns + 2 * (strip_rows - 1) + 5 * (depth - 1)):
        for every, coded in batches(depth, heights, columns, front, lambda pixel: gaps[place(pixel)]):
            for pixel in every:
                block.channels[pixel] = np.zeros(len(blank), F)
                block.channels[pixel][UNKNOWN] = gaps[place(pixel)]
            if coded:
                inputs = [block.predict(p, weights, centre, top) for p in coded]
                values = layer.decode(decoder, inputs, [block.channels[p] for p in coded], top, front)
                planes[tuple(np.transpose([place(p) for p in coded]))] = values
            for pixel in reversed(every):  # a row takes the fit of the row above as it was before this front
                block.remember(pixel, planes[place(pixel)])
                if not block.channels[pixel][UNKNOWN]:
                    block.fit(pixel)
