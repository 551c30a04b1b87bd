"""Follows a store's recipe, written plainly from docs/format/records.md and archives.md. It packs nothing.

h5py and zarr read the arrays. `features` collects the keys and words that were met.
"""

import io
import json
import math
import struct

import h5py
import numpy as np
import xxhash
import zarr
from numcodecs import zstd

ANCHOR = b"\x89nextpix\r\nrecord"


def stored_record(path):
    if path.is_dir():
        return max((file.read_bytes() for file in path.rglob("nextpix-record*")), key=len)
    with h5py.File(path) as file:
        content = path.read_bytes()[file.userblock_size :]
    own, address, length = struct.unpack_from("<3Q", content, content.index(ANCHOR) + 16)
    assert own == content.index(ANCHOR) < 8192
    return content[address : address + length]


def unblocked(blocks):
    content, blocks = b"", io.BytesIO(blocks)
    while sizes := blocks.read(8):
        content += zstd.decompress(blocks.read(struct.unpack("<II", sizes)[1]))
    return content


def steps_in(stream):
    """Up to the next end."""
    while (step := json.loads(stream.read(int.from_bytes(stream.read(4), "little")))) != ["end"]:
        yield step


def rows_of(extent, array):
    box = array[tuple(slice(at, at + n) for at, n in zip(extent["corner"], extent["lengths"], strict=True))]
    box = np.flip(box, extent.get("flipped", ())).transpose(extent.get("order", range(box.ndim)))
    rows, bits = box.reshape(-1, extent.get("row", 1)), extent.get("bits")
    if extent.get("is_biased"):
        rows = rows.astype(f"u{rows.itemsize}") ^ 1 << 8 * rows.itemsize - 1
    if not bits:
        return [row.astype(extent["dtype"]).tobytes() for row in rows]
    size, made = math.ceil(rows.shape[1] * bits / 8), []
    for row in np.minimum(rows, 2**bits - 1).tolist():
        if extent.get("is_low_first"):
            made.append(sum(x << bits * k for k, x in enumerate(row)).to_bytes(size, "little"))
        else:
            made.append(sum(x << 8 * size - bits * (k + 1) for k, x in enumerate(row)).to_bytes(size, "big"))
    return made


def packed_again(values, details):
    hidden, dtype = details["hidden"], np.dtype(details["packed as"])
    numbers = np.arange(256**dtype.itemsize).astype(dtype)
    table = numbers.astype("f4") * np.float32(hidden["scale_factor"]) + np.float32(
        hidden.get("add_offset", 0)
    )
    by_value = dict(zip(table.tolist(), numbers.tolist(), strict=True))
    return np.vectorize(lambda x: hidden["_FillValue"] if math.isnan(x) else by_value[x], [dtype])(values)


class Store:
    def __init__(self, path, features):
        self.path, self.features, stored = path, features, io.BytesIO(stored_record(path))
        *start, length, checksum = stored.readline().split()
        body = stored.read(int(length))
        assert start == [b"nextpix", b"record", b"2"] and checksum.decode() == xxhash.xxh3_128_hexdigest(body)
        self.checksum, self.record, self.attachments = checksum.decode(), json.loads(body), {}
        for name, size, checksum in self.record["attachments"]:
            self.attachments[name] = stored.read(size)
            assert checksum == xxhash.xxh3_64_hexdigest(self.attachments[name])
        self.origin = self.note("origin", self.record["origin"])
        self.note("attachment", self.attachments)
        self.note("verdict", [self.origin["verdict"]])
        self.note("skeleton", self.origin.get("skeleton", ()))

    def note(self, kind, words):
        self.features.update(f"{kind} {word}" for word in words)
        return words

    def files(self):
        recipe = self.note("recipe", self.origin.get("recipe", {}))
        for member in recipe.get("members", ()):
            self.note("member", member)
        if "recipe-files" not in self.attachments:
            return recipe.get("files", [])
        return [file for _, file in steps_in(io.BytesIO(unblocked(self.attachments["recipe-files"])))]

    def given(self, file):
        """What a file's steps give."""
        start = self.note("file", file).get("start", 0)
        stream = io.BytesIO(unblocked(self.attachments["recipe"][start:][: file["length"]]))
        stream.seek(file.get("skip", 0))
        return b"".join(
            self.follow(stream, {name: self.array(path) for name, path in file["arrays"].items()})
        )

    def follow(self, stream, arrays):
        for kind, content in steps_in(stream):
            self.note("step", [kind])
            if kind == "bytes":
                yield stream.read(content)
            elif kind == "samples":
                lanes = [self.note("extent", lane) for lane in (content, *content.get("beside", ()))]
                for rows in zip(*(rows_of(lane, arrays[lane["array"]]) for lane in lanes), strict=True):
                    for lane, row in zip(lanes, rows, strict=True):
                        yield row + stream.read(lane.get("padding", 0))
            else:
                self.note("method", [self.note("part", content)["method"]])
                self.note("field", [field["holds"] for field in content.get("fields", ())])
                self.note(
                    "predictor", [content["settings"]["predictor"]] if "tiff" in content["method"] else ()
                )
                yield from self.follow(stream, arrays)

    def read(self, path):
        """A node's attributes, and its values if it has some."""
        if not self.path.is_dir():
            with h5py.File(self.path) as file:
                return dict((node := file[f"/{path}"]).attrs), node[...] if hasattr(node, "shape") else None
        node = zarr.open(self.path / path, mode="r")
        return dict(node.attrs), node[...] if hasattr(node, "shape") else None

    def array(self, path):
        if path in self.record["files"]:
            self.note("array", ["side file"])
            return np.fromfile(self.path / path, "u1")
        attributes, values = self.read(path)
        if "nextpix_arrangement" in attributes:
            (how,) = json.loads(attributes["nextpix_arrangement"])
            return self.whole(self.note("arrangement", how), values.dtype)
        group, _, name = path.rpartition("/")
        details = self.read(group)[0].get("_nc_details", {}).get("variables", {}).get(name, {})
        if "packed as" in details:
            self.note("array", ["unpacked"])
            return packed_again(values, details)
        return values

    def whole(self, how, dtype):
        whole, inner = np.zeros(how["shape"], dtype), [axis for joined in how["axes"] for axis in joined]
        turned = whole.transpose([*(axis for axis in range(whole.ndim) if axis not in inner), *inner])
        for attributes, values in map(self.read, self.record["objects"]):
            for own in json.loads(attributes.get("nextpix_arrangement", "[]")):
                if own | {"at": None} == how | {"at": None}:
                    turned[tuple(own.get("at", ()))] = values.reshape([how["shape"][axis] for axis in inner])
        return whole
