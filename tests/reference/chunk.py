"""A plain, slow decoder of whole chunks, written from docs/format/chunk.md. It trusts its input."""

import itertools
import math
import struct
from importlib import import_module

import numpy as np
import xxhash
from numcodecs import zstd
from reference import structure
from reference.entropy import Decoder, Learner, long_raw, magnitude, signed_like, wrapped
from reference.models import shipped
from reference.noise import Cells, read_decimals

DTYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16", "f16", "c32")
ROLES = ("intensity", "category", "sweep", "autoencoder")
METHODS = ("network", "rows", "edges", "events", "glyphs")


class Fields:
    def __init__(self, data):
        self.data, self.packed_widths = bytes(data), []

    def take(self, count):
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def varint(self):
        (byte,) = self.take(1)
        return byte if byte < 128 else byte - 128 + 128 * self.varint()

    def signed(self):
        return unfolded(self.varint())

    def shape(self, axes):
        return tuple(self.varint() for _ in range(axes))

    def section(self):
        return self.take(self.varint())

    def list(self, count):
        if count <= 12:
            return [self.signed() for _ in range(count)]
        if stream := self.section():
            return long_list(stream, count)
        width, planes = self.varint(), zstd.decompress(self.section())
        assert len(planes) == width * count
        self.packed_widths.append(width)
        return [unfolded(int.from_bytes(planes[at::count], "little")) for at in range(count)]

    def steps(self, count):
        return [wrapped(total) for total in itertools.accumulate(self.list(count))]


def unfolded(number):
    return -(number + 1) // 2 if number % 2 else number // 2


def long_list(stream, count):
    decoder = Decoder(stream)
    learner = Learner(decoder, 48)

    def tree(name, depth):
        bits = ""
        for _ in range(depth):
            bits += str(learner.bit((name, bits)))
        return int(bits or "0", 2)

    def number():
        negative, length, size = tree("sign", 1), 0, 0
        while length < 3 and tree(("unary", negative, length), 1):
            length += 1
        if length == 3:
            length += tree(("length", negative), 6)
        if length:
            modelled = min(length - 1, 3)
            raw = length - 1 - modelled
            size = ((1 << modelled) + tree(("mantissa", length), modelled) << raw) + long_raw(decoder, raw)
        return -size - 1 if negative else size

    return [number() for _ in range(count)]


def planes_of(shape):
    *others, height, width = (1, 1, *shape)
    return math.prod(others), height, width


def word_of(value, dtype):
    return int(np.array(value).astype(dtype).view(f"i{dtype.itemsize}"))


def float_word(key, zeros, dtype):
    return (magnitude(key) << zeros) - (key < 0) * (1 << 8 * dtype.itemsize - 1)


def lattice_word(key, width, exponent, dtype):
    limits = np.finfo(dtype)
    mantissa = int(limits.nmant)
    cell = abs(key) - (-(-(2 ** (mantissa + 1)) // width) + 1)
    if cell < 0:
        size = min(math.ldexp(min(abs(key) * width, 2 ** (mantissa + 1) - 1), exponent), float(limits.max))
        return word_of(math.copysign(size, key), dtype)
    for binade in itertools.count():
        reach = width >> binade + 2
        cells = -(-(2**mantissa) // (2 * reach + 1))
        if cell < cells:
            fraction = min(cell * (2 * reach + 1) + reach, 2**mantissa - 1)
            return word_of(
                math.copysign(math.ldexp(2**mantissa + fraction, exponent + 1 + binade), key), dtype
            )
        cell -= cells


def logarithmic_word(key, count, dtype):
    binade, place = divmod(magnitude(key), count)
    t = place / count
    size = math.ldexp(1 + t * (2 + t) / 3, binade - 1023) if binade else 0.0
    return word_of(size if key >= 0 else -size, dtype)


def read_grid(fields, planes, dtype):
    zeros, each_plane = fields.varint(), fields.varint()
    lines = [struct.unpack("<2d", fields.take(16)) for _ in range(planes if each_plane else 1)]
    corrections, taken = fields.list(fields.varint()), {}

    def word(key, plane):
        line = plane * each_plane
        point = word_of(key * lines[line][1] + lines[line][0], dtype)
        if not corrections:
            return point
        size = (point % (1 << 8 * dtype.itemsize - 1) + (1 << zeros) // 2) >> zeros
        correction = corrections[taken.setdefault((line, key), len(taken))]
        return float_word(wrapped(signed_like(point, size) + correction), zeros, dtype)

    return word, ["grid for each plane" if each_plane else "grid", *(["corrections"] if corrections else [])]


def read_split(fields, per_binade):
    base, knee, dropped, decoder = (
        fields.signed(),
        fields.varint(),
        fields.varint(),
        Decoder(fields.section()),
    )
    bits = (per_binade - 1).bit_length()
    depth = min(knee, max(bits - dropped, 0))
    first = {depth: int(knee > depth)}
    for below in range(depth, 0, -1):
        first[below - 1] = first[below] - (-per_binade // 2 ** (dropped + below))

    def key(index, place=None):
        coarse = magnitude(base + index)
        below = min((j for j in first if coarse >= first[j]), default=None)
        if below is not None:
            size = (knee - below) * per_binade + (coarse - first[below] << dropped + below)
            size += long_raw(decoder, dropped + below)
        elif rank := decoder.gamma():
            size = (knee - depth - rank) * per_binade + long_raw(decoder, bits)
        else:
            size = 0
        return signed_like(base + index, size)

    return key


def decoder_for(role):
    return import_module(f"reference.{role}").decode


class Chunk:
    """`features` collects the parts of the format that were met."""

    def __init__(self, *own_models):
        self.own_models = {model.sha256: model for model in own_models}
        self.models, self.features = {}, set()

    def decode(self, blob):
        fields = Fields(blob)
        (self.format,) = fields.take(1)
        assert self.format in (1, 2)
        assert fields.take(2) == xxhash.xxh3_64_digest(fields.data)[-2:]
        checksum, described = fields.take(4), fields.data
        (kind,), counts = fields.take(1), fields.varint()
        shape, dtype = fields.shape(counts // 32), np.dtype("<>"[kind >> 4 & 1] + DTYPES[kind & 15])
        if counts // 4 % 8:
            fields.take(8)
            read_decimals(fields, 3 if counts // 4 % 8 == 5 else 0)
            for _ in range(fields.varint() - 1):
                fields.take(8 * (fields.signed() % 2))
        found = [self.model(fields) for _ in range(counts % 4)]
        self.models = {model.role: model for model in found}
        seed = xxhash.xxh3_64_intdigest(described[: len(described) - len(fields.data)])
        samples = self.body(fields, tuple(length for length in shape if length != 1) or (1,), dtype)
        assert checksum == xxhash.xxh3_64_digest(samples.tobytes(), seed)[-4:]
        return np.array(samples.reshape(shape), dtype, order="CF"[kind >> 5 & 1])

    def model(self, fields):
        number = fields.varint()
        return shipped(number) if number else self.own_models[fields.take(33)[1:].hex()]

    def note(self, feature, met=True):
        if met:
            self.features.add(feature)
        return met

    def body(self, fields, shape, stored_dtype):
        (flags,), dtype = fields.take(1), stored_dtype.newbyteorder("<")
        self.note(f"form {flags & 3}")
        if flags & 3 < 2:
            data = zstd.decompress(fields.data) if flags else fields.data
            if self.note("shuffled", flags & 4):
                blocks = (
                    data[at : at + (dtype.itemsize << 17)] for at in range(0, len(data), dtype.itemsize << 17)
                )
                data = b"".join(
                    block[at :: len(block) // dtype.itemsize]
                    for block in blocks
                    for at in range(len(block) // dtype.itemsize)
                )
            return np.frombuffer(data, stored_dtype).astype(dtype).reshape(shape)
        samples, corner = np.zeros(shape, f"V{dtype.itemsize}"), shape
        if self.note("cropped", flags & 4):
            corner = fields.shape(len(shape))
            samples[...] = np.void(fields.take(dtype.itemsize))
        core_shape = fields.shape(len(shape)) if self.note("repeated", flags & 8) else corner
        parts = (2,) if dtype.kind == "c" else ()
        real = np.dtype({"b": "u1", "c": f"f{dtype.itemsize // 2}"}.get(dtype.kind, dtype))
        core = self.core(fields, flags, core_shape + parts, real)
        samples[tuple(map(slice, corner))] = np.frombuffer(core.tobytes(), samples.dtype).reshape(core_shape)
        return samples.view(dtype)

    def core(self, fields, flags, shape, dtype):
        words = np.zeros(shape, f"i{dtype.itemsize}")
        if transformed := flags & 3 == 3:
            decode = decoder_for("autoencoder")
            words[...] = decode(fields.section(), shape, dtype, self.models["autoencoder"]).view(words.dtype)
        lengths = fields.shape(len(shape)) if self.note("cut", flags & 16) else shape
        starts = list(itertools.product(*map(range, [0] * len(shape), shape, lengths)))
        for start in starts:
            box = words[tuple(slice(at, at + length) for at, length in zip(start, lengths, strict=True))]
            stored = Fields(fields.data if start == starts[-1] else fields.section())
            if not transformed:
                box[...] = self.segment(stored, box.squeeze().shape, dtype).reshape(box.shape)
            elif self.note("exceptions of a transform", stored.data):
                for place, word in self.exceptions(stored, planes_of(box.shape)).items():
                    box.flat[place] = word
        return words

    def segment(self, fields, shape, dtype):
        flags = fields.take(1)[0] if fields.data[0] & 3 == 3 else 0
        axes = list(fields.take(len(shape)) if self.note("permuted", flags & 4) else range(len(shape)))
        stored_shape, count = [shape[axis] for axis in axes], math.prod(shape)
        depth, height, width = planes_of(stored_shape)
        if self.note("folded", flags & 8):
            width = fields.varint()
            depth, height = 1, -(-count // width)
        if flags & 64:
            planes = self.arranged(fields, (depth, height, width), dtype)
        elif self.note("colours", flags & 32):
            colours = self.values(fields, (depth // 3, height, width), np.dtype("i4"))
            planes = np.stack([colours >> 16, colours >> 8, colours], axis=1).astype("i1")
        else:
            planes = self.values(fields, (depth, height, width), dtype)
        stored = planes.ravel()[:count].reshape(stored_shape)
        if self.note("swapped", flags & 16):
            stored[..., [0, 1], :, :] = stored[..., [1, 0], :, :]
        return stored.transpose([axes.index(axis) for axis in range(len(shape))])

    def part(self, stored, shape, dtype):
        return self.segment(Fields(stored), [length for length in shape if length > 1], dtype).reshape(shape)

    def arranged(self, fields, shape, dtype):
        arrangement = fields.varint()
        self.note(f"arrangement {arrangement}")
        if arrangement == 0:
            return structure.mosaic(shape, lambda split: self.values(fields, split, dtype))
        if arrangement == 3:
            return structure.mirrored(fields, shape, dtype, self.part, self.note)
        strays = self.exceptions(fields, shape) if self.note("stray colours", fields.varint()) else {}
        planes = structure.colours(self.values(fields, shape, dtype), blue_first=arrangement == 2)
        planes.flat[list(strays)] = list(strays.values())
        return planes

    def predict(self, role, payload, shape, top, *gaps):
        if self.format == 2:
            method, payload = METHODS[payload[0]], payload[1:]
            self.note(f"method {method}")
            if method == "glyphs":
                return decoder_for(method)(Fields(payload), shape, self.models["category"])
            if method != "network":
                return decoder_for(method)(Fields(payload), shape, top, *gaps, note=self.note)
        self.note(role)
        return decoder_for(role)(payload, shape, top, self.models[role], *gaps)

    def exceptions(self, fields, shape):
        """Words by place."""
        form, count = fields.varint(), fields.varint()
        self.note(f"exceptions {form}")
        if form == 0:
            return dict(zip(fields.steps(count), fields.steps(count), strict=True))
        other_count = fields.varint()
        kinds, others = fields.steps(count), iter(fields.steps(other_count))
        top = count + bool(self.note("other exceptions", other_count))
        ids = self.predict("category", fields.section(), (1, *shape[1:]) if form == 2 else shape, top)
        ids = np.broadcast_to(ids, shape).ravel().tolist()
        return {place: kinds[id - 1] if id <= count else next(others) for place, id in enumerate(ids) if id}

    def scale(self, fields, code, planes, dtype):
        """The word of a key in a plane, and the keys in a binade."""
        self.note(f"scale {code} of {'floats' if dtype.kind == 'f' else 'integers'}")
        if code == 0:
            return lambda key, plane: key, 1
        if code == 1:
            zeros = fields.varint()
            return lambda key, plane: float_word(key, zeros, dtype), 2 ** (np.finfo(dtype).nmant - zeros)
        if code == 2 and dtype.kind != "f":
            step, limits = 2 * fields.varint() + 1, np.iinfo(dtype)
            return lambda key, plane: min(max(key * step, limits.min), limits.max), 1
        if code == 2:
            width, exponent = fields.varint(), fields.signed()
            return lambda key, plane: lattice_word(key, width, exponent, dtype), 1
        if code == 3:
            count = fields.varint()
            return lambda key, plane: logarithmic_word(key, count, dtype), count
        if code == 6:
            cells = Cells(dtype, *read_decimals(fields, 4))
            return lambda key, plane: cells.word(key), 1
        if code == 4:
            word, features = read_grid(fields, planes, dtype)
            self.features.update(features)
            return word, 1
        tables = [fields.steps(fields.varint()) for _ in range(planes)]
        return lambda key, plane: tables[plane][key], 1

    def numbering(self, fields, code, top, per_binade, size, exceptions):
        self.note(f"numbering {code}")
        if code == 2:
            table = fields.steps(top + 1)
            return lambda index, place: table[index]
        if code == 3:
            return read_split(fields, per_binade)
        if code == 4:
            return structure.channel_tables(fields)
        if code == 5:
            keys = structure.differences(fields, size, exceptions, self.note)
            return lambda index, place: keys[place]
        base, step = (fields.signed(), fields.varint()) if code else (0, 1)
        return lambda index, place: wrapped(base + step * index)

    def values(self, fields, shape, dtype):
        (flags,) = fields.take(1)
        numbering, scale = flags >> 2 & 3, flags >> 4 & 7
        if scale == 7:
            numbering, scale = divmod(fields.take(1)[0], 8)
        exceptions = self.exceptions(fields, shape) if flags & 128 else {}
        word_for, per_binade = self.scale(fields, scale, shape[0], dtype)
        top, role = fields.varint(), ROLES[flags & 3]
        key_for = self.numbering(fields, numbering, top, per_binade, math.prod(shape), exceptions)
        self.features.update(f"list packed in {width}" for width in fields.packed_widths)
        gaps = np.isin(np.arange(math.prod(shape)), list(exceptions)).reshape(shape) if exceptions else None
        indices = np.zeros(shape, int)
        if top:
            indices = self.predict(role, fields.data, shape, top, *([] if role == "category" else [gaps]))
        words = [
            exceptions[place]
            if place in exceptions
            else word_for(key_for(index, place), place // indices[0].size)
            for place, index in enumerate(indices.ravel().tolist())
        ]
        return np.array([wrapped(word, 8 * dtype.itemsize) for word in words], f"i{dtype.itemsize}").reshape(
            shape
        )
