"""The autoencoder's decoder, written plainly from docs/format/autoencoder.md. Reals are float32."""

import itertools
import math

import numpy as np
from reference import intensity, models
from reference.chunk import Fields
from reference.entropy import TOTAL, Decoder

F = np.float32
PASSES = ((0, 0), (1, 1), (0, 1), (1, 0))


def unfolded(number):
    return -(number + 1) // 2 if number % 2 else number // 2


def bits(x):
    return int(F(x).view(np.int32))


def clamp(x, low, high):
    return min(max(x, low), high)


def segments(array):
    array = array.squeeze()
    array = array.reshape((1,) * (2 - array.ndim) + array.shape)
    *others, rows, columns = sorted(range(array.ndim), key=lambda axis: min(array.shape[axis], 16))
    array = (
        array.transpose(*others[1:], others[0], rows, columns)
        if others
        else array.transpose(rows, columns)[None]
    )
    extents = list(array.shape)
    while math.prod(extents[:-2]) * max(extents[-2], 16) * max(extents[-1], 16) > 3 * 2**19:
        axis = int(np.argmax(extents[:-2] + [n if n > 16 else 0 for n in extents[-2:]]))
        unit = 16 if extents[axis] > 32 else 1
        extents[axis] = math.ceil(extents[axis] / 2 / unit) * unit
    starts = itertools.product(*(range(0, n, extent) for n, extent in zip(array.shape, extents, strict=True)))
    return [array[tuple(slice(at, at + n) for at, n in zip(start, extents, strict=True))] for start in starts]


def values_of(samples, lowest, highest, exponent):
    scaled = samples.astype(float) * 2.0**exponent
    if isinstance(lowest, float):
        return np.clip(scaled + (lowest / 2 + highest / 2), lowest, highest)
    span = highest - lowest
    limit = span if float(span) <= span else math.nextafter(span, 0)
    return np.frompyfunc(lambda x: lowest + int(x), 1, 1)(
        np.clip(np.rint(scaled + span / 2), 0, float(limit))
    )


def whole(inputs):
    return np.rint(np.clip(inputs, -(2**30), 2**30)).astype(np.int64)


def transform(matrix, inputs):
    return (matrix @ whole(inputs)).astype(F) / F(2**20)


def decode(payload, shape, dtype, model):
    fields, result = Fields(payload), np.empty(shape, dtype)
    ends = np.frombuffer(fields.take(2 * result.itemsize), dtype).tolist()
    exponent, boxes = fields.signed(), segments(result)
    head = fields.shape(2 if "block" in model.params else 1)
    for box in boxes:
        planes = (math.prod(box.shape[:-2]), *box.shape[-2:])
        if "block" in model.params:
            samples = textbook(fields, planes, model, *head)
        else:
            own = fields if box is boxes[-1] else Fields(fields.section())
            samples = Segment(own, planes, model, F(head[0] / 64)).samples()
        box[...] = values_of(samples, *ends, exponent).reshape(box.shape)
    return result


def textbook(fields, shape, model, q, intensity_id):
    step, top, least, block = fields.varint(), fields.varint(), fields.signed(), model.params["block"]
    rows, columns = (math.ceil(n / block) for n in shape[1:])
    predictor = models.shipped(intensity_id)
    indices = intensity.decode(fields.section(), (shape[0] * q, rows, columns), top, predictor) + least
    latents = (indices.astype(F) * F(step)).reshape(shape[0], q, rows, columns)
    samples = np.empty((shape[0], rows * block, columns * block), F)
    for plane, y, x in np.ndindex(shape[0], rows, columns):
        pixels = 8 * transform(model.tensors["decoder"][:, :q], latents[plane, :, y, x])
        samples[plane, y * block : (y + 1) * block, x * block : (x + 1) * block] = pixels.reshape(
            block, block
        )
    return samples[:, : shape[1], : shape[2]]


def join(filters, latents, length):
    """(bands, blocks, ...) to (length, ...)."""
    (bands, taps), blocks = filters.shape, latents.shape[1]
    latents, sums = whole(latents), np.zeros((length, *latents.shape[2:]), np.int64)
    for j in range(-taps, blocks + taps):
        first, shown = j * bands - (taps - bands) // 2, j % (2 * blocks)
        signs = (-1) ** np.arange(bands) if shown >= blocks else 1
        part = np.tensordot(filters.T * signs, latents[:, min(shown, 2 * blocks - 1 - shown)], 1)
        inside = [tap for tap in range(taps) if 0 <= first + tap < length]
        sums[[first + tap for tap in inside]] += part[inside]
    return sums.astype(F) / F(2**20)


def read_numbers(stream):
    decoder, average = Decoder(stream), 0
    while True:
        length = clamp((average + 2) // 4 + unfolded(2 * decoder.gamma() + decoder.raw(1)), 0, 32)
        yield length and 2 ** (length - 1) + decoder.raw(length - 1)
        average = (average + 4 * length) // 2


class Segment:
    def __init__(self, fields, shape, model, step):
        self.shape, self.model, self.tensors, self.step = shape, model, model.tensors, step
        self.filters = [model.tensors[f"synthesis{bank}"] for bank in range(model.params["banks"])]
        self.first_kind = np.cumsum([0, *map(len, self.filters)])
        self.channels = fields.varint()
        self.mixing = np.frombuffer(fields.take(self.channels**2 if self.channels > 1 else 0), np.int8)
        self.depth_banks, self.stages = list(fields.section()), [divmod(code, 8) for code in fields.section()]
        ways, self.wakings = fields.varint(), fields.varint()
        self.numbers, self.decoder = read_numbers(fields.section()), Decoder(fields.data, ways)
        self.states = [0] * ways
        self.depths = self.lengths(shape[0] // self.channels, self.depth_banks)
        self.planes = self.list_planes()

    def lengths(self, length, banks):
        return list(
            itertools.accumulate(banks, lambda n, b: math.ceil(n / len(self.filters[b])), initial=length)
        )

    def list_planes(self):
        """For each coded plane: the planes of sources 0 to 2, and its first two kinds."""
        bands = [(self.first_kind[self.depth_banks[-1]] if self.depth_banks else 0, self.depths[-1])]
        for bank, length in reversed(list(zip(self.depth_banks, self.depths[1:], strict=True))):
            bands += [(self.first_kind[bank] + k, length) for k in range(1, len(self.filters[bank]))]
        names = [
            (band, position, channel)
            for band, (_, length) in enumerate(bands)
            for position, channel in np.ndindex(length, self.channels)
        ]
        numbers, planes = {name: number for number, name in enumerate(names)}, []
        for band, position, channel in names:
            before = (band, position, channel - 1)
            if channel == 0:
                before = (band - 1, position * bands[band - 1][1] // bands[band][1], 0)
            sources = [
                numbers.get(n) for n in ((band, position, channel), (band, position - 1, channel), before)
            ]
            kind = min(channel + 1, self.first_kind[-1] - 1) if self.channels > 1 else 0
            planes.append((sources, (kind, bands[band][0])))
        return planes

    def samples(self):
        heights, widths = (self.lengths(self.shape[1 + k], [s[k] for s in self.stages]) for k in (0, 1))
        top = (len(self.planes), heights[-1], widths[-1])
        low = np.reshape([unfolded(next(self.numbers)) for _ in range(math.prod(top))], top)
        low = low.cumsum(1).cumsum(2).astype(F) * (F(1.5) * self.step)
        self.next_gap()
        for banks, height, width in reversed(list(zip(self.stages, heights, widths, strict=False))):
            latents = self.read_stage(banks, low)  # (plane, v, u, y, x)
            latents[:, 0, 0] = low
            rows = join(self.filters[banks[0]], latents.transpose(1, 3, 0, 2, 4), height)  # (y, plane, u, x)
            low = join(self.filters[banks[1]], rows.transpose(2, 3, 1, 0), width).transpose(1, 2, 0)
        planes = low.reshape(-1, self.channels, *self.shape[1:])
        for bank, length in reversed(list(zip(self.depth_banks, self.depths, strict=False))):
            bands = len(self.filters[bank])
            used = bands * math.ceil(length / bands)
            joined = join(self.filters[bank], planes[:used].reshape(bands, -1, *planes.shape[1:]), length)
            planes = np.concatenate([joined, planes[used:]])
        if self.channels > 1:
            weights = self.mixing.reshape(self.channels, -1).astype(F) / F(127)
            planes = np.stack([sum(w * planes[:, k] for k, w in enumerate(row)) for row in weights], 1)
        return planes.reshape(self.shape)

    def next_gap(self):
        self.gap = next(self.numbers) if self.wakings > 0 else math.inf
        self.wakings -= 1

    def guides(self, low):
        for axis in (1, 2):
            places = np.arange(low.shape[axis])
            yield sum(
                w * low.take(places + k - 2, axis, mode="clip") for k, w in enumerate(self.tensors["guide"])
            )

    def read_stage(self, banks, low):
        planes, height, width = low.shape
        grid = tuple(len(self.filters[bank]) for bank in banks)
        latents, bands = np.zeros((planes, *grid, height, width), F), list(np.ndindex(grid))[1:]
        guides = list(self.guides(low))
        for time in range(planes + len(bands)):
            jobs = [
                (plane, *bands[time - plane]) for plane in range(planes) if 0 <= time - plane < len(bands)
            ]
            if math.ceil(height / 2) * math.ceil(width / 2) >= 256:
                jobs = [job for job in jobs if not self.decoder.raw(1)]
            for (number, (top, left)), (plane, v, u) in itertools.product(enumerate(PASSES), jobs):
                kinds = (*self.planes[plane][1], self.first_kind[banks[0]] + v, self.first_kind[banks[1]] + u)
                scales, means, codes = (
                    [self.tensors[name][axis, kind, number] for axis, kind in enumerate(kinds)]
                    for name in ("tap_scales", "tap_means", "band_codes")
                )
                weights, offsets = (
                    (math.prod(scales), sum(means), sum(codes)),
                    self.tensors["taps"][number].tolist(),
                )
                for y, x in itertools.product(range(top, height, 2), range(left, width, 2)):
                    taps = np.array(
                        [self.tap(latents, guides, (plane, v, u, y, x), *tap) for tap in offsets], F
                    )
                    latents[plane, v, u, y, x] = self.read_latent(taps, *weights)
        return latents

    def tap(self, latents, guides, place, source, dv, du, dy, dx):
        plane, v, u, y, x = place
        if source < 3:
            array, index = latents, (self.planes[plane][0][source], v + dv, u + du, y + dy, x + dx)
        else:
            array, index = guides[source - 3], (plane, y + dy, x + dx)
        exists = all(at is not None and 0 <= at < n for at, n in zip(index, array.shape, strict=True))
        return array[index] if exists else 0

    def read_latent(self, taps, scales, means, codes):
        tensors, step, shapes = self.tensors, self.step, self.model.params["shapes"]
        totals = np.cumsum([F(0), *np.abs(taps) * scales])
        is_woken = totals[-1] < step * tensors["quiet"][0]
        if is_woken and self.gap:
            self.gap -= 1
            return 0
        floored = totals[-1] + step / F(32)
        ends = np.searchsorted(tensors["groups"], np.arange(tensors["groups"][-1] + 2))
        inputs = [(bits(part * (F(1) / floored) + F(1 / 128)) >> 18) - 3840 for part in np.diff(totals[ends])]
        size = bits(floored / step) - bits(1)
        sums = models.stack(self.model, [*inputs, min((size >> 19) + 80, 255), *codes])
        outputs = sums.astype(F) * tensors["output_scale"] + tensors["output_bias"]
        if is_woken:
            size = -(2**31)
            self.next_gap()
        level = int(clamp(outputs[0] + F(size) * F(2**-21), 0, 115))
        shift = max(level - 24, 0) // 4
        table = (
            28 * shapes if is_woken else (level - 4 * shift) * shapes + int(clamp(outputs[1], 0, shapes - 1))
        )
        index, odd = self.read_index(table, shift)
        away = abs(
            (F(max(2 * abs(index) - odd, 0)) + tensors["points"][table, odd, min(abs(index), 3)]) * step
        )
        mean = np.cumsum(taps * means)[-1]
        return clamp(mean * outputs[2] + (-away if index < 0 else away), -(2**30), 2**30)

    def read_index(self, table, shift):
        state = self.states.pop(0)
        starts = [*self.tensors["starts"][table, state % 2].tolist(), TOTAL]
        symbol = int(np.searchsorted(starts, self.decoder.peek(), "right")) - 1
        self.decoder.pop(starts[symbol], starts[symbol + 1] - starts[symbol])
        number = symbol - 31
        if symbol == 63:
            beyond = self.decoder.gamma()
            number = (32 + beyond // 2) * (-1) ** (beyond % 2)
        index = clamp(number * 2**shift + self.decoder.raw(shift) - 2**shift // 2, -(2**30), 2**30)
        self.states.append(int(self.tensors["transitions"][state, index % 2]))
        return index, state % 2
