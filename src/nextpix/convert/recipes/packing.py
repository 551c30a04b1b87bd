"""The ways in which files compress their samples, each in both directions."""

from __future__ import annotations

import gzip
import io
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from nextpix.convert.recipes.spans import PIECE_BYTES, MisplacedError, Packed
from nextpix.convert.recipes.steps import Feed

Parts = Iterable[bytes]
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the samples of a pixel
_TYPES_BY_PREDICTOR = {1: ".*", 2: "[<>|]([iu]1|[iuf][248])", 3: "[<>]f[248]"}


@dataclass(frozen=True)
class Packing:
    unpack: Callable[[Parts, Packed], Parts]
    pack: Callable[[Parts, Packed], Parts]


def has_sound_settings(packed: Packed, most_bytes: int) -> bool:
    """For a stored part, which unpacks to at most so many bytes."""
    settings = packed.settings

    def within(name: str, least: int, most: int = 1 << 40) -> bool:
        return type(settings.get(name)) is int and least <= settings[name] <= most

    def matches(name: str, pattern: str) -> bool:
        return isinstance(settings.get(name), str) and bool(re.fullmatch(pattern, settings[name]))

    if packed.method == "gzip":
        return matches("head", "([0-9a-f]{2})+")
    if packed.method == "png":
        is_sound = within("row_bytes", 1) and within("pixel_bytes", 1, 8)
        return is_sound and within("rows", 1, most_bytes // settings["row_bytes"])
    if not packed.method.startswith("tiff-"):
        return True
    is_sound = within("predictor", 1, 3) and within("row_bytes", 1) and within("samples", 1)
    is_sound = is_sound and matches("dtype", _TYPES_BY_PREDICTOR[settings["predictor"]])
    return is_sound and (packed.method != "tiff-deflate" or within("level", 0, 9))


def _inflate(parts: Parts, window: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(window)
    for part in parts:
        if stream.eof and any(part):
            raise MisplacedError("other bytes follow its compressed samples")
        while not stream.eof and (
            (content := stream.decompress(part, PIECE_BYTES)) or stream.unconsumed_tail
        ):
            part = stream.unconsumed_tail
            yield content
    if any(stream.unused_data):
        raise MisplacedError("other bytes follow its compressed samples")


def _deflate(parts: Parts, window: int, level: int = 6) -> Iterator[bytes]:
    stream = zlib.compressobj(level, wbits=window)
    yield from map(stream.compress, parts)
    yield stream.flush()


def gunzip(parts: Parts) -> Iterator[bytes]:
    """Each member in turn, with its checksum checked."""
    feed = Feed(parts)
    stream: Any = SimpleNamespace(read=lambda count: b"".join(feed.parts(count)))
    with gzip.GzipFile(fileobj=stream, mode="rb") as file:
        while part := file.read(PIECE_BYTES):
            yield part


def _gzip(parts: Parts, packed: Packed) -> Iterator[bytes]:
    head = bytes.fromhex(packed.settings["head"])
    level = {b"\2": 9, b"\4": 1}.get(head[8:9], 6)  # all that the header tells of it
    stream = Feed(_deflate(parts, 16 + zlib.MAX_WBITS, level))
    stream.take(10)  # zlib's own header
    yield head
    yield from stream.parts()


def _unpack_segment(parts: Parts, packed: Packed) -> list[bytes]:
    import imagecodecs

    if packed.method == "tiff-deflate":
        content = b"".join(_inflate(parts, zlib.MAX_WBITS))
    else:
        content = getattr(imagecodecs, packed.method.removeprefix("tiff-") + "_decode")(b"".join(parts))
    return [_predicted(bytes(content), packed, "decode")]


def _pack_segment(parts: Parts, packed: Packed) -> list[bytes]:
    content = b"".join(parts)
    best = b""
    for candidate in _encodings(_predicted(content, packed, "encode"), packed):
        if len(candidate) == packed.size:  # very likely the bytes that the file had
            best = candidate
            break
        best = min(best or candidate, candidate, key=len)
    if _unpack_segment([best], packed) != [content]:
        raise RuntimeError(f"{packed.method} does not give back what it was given")
    return [bytes(best)]


def _encodings(content: bytes, packed: Packed) -> Iterator[Any]:
    import imagecodecs

    if packed.method == "tiff-deflate":  # by the two libraries that write most TIFF files
        yield imagecodecs.deflate_encode(content, packed.settings["level"])
        yield zlib.compress(content, packed.settings["level"])
    elif packed.method == "tiff-packbits":  # a run must not cross the end of a row
        step = packed.settings["row_bytes"]
        yield b"".join(
            imagecodecs.packbits_encode(content[k : k + step]) for k in range(0, len(content), step)
        )
    elif packed.method == "tiff-lzma":
        yield lzma.compress(content, check=lzma.CHECK_NONE)
    else:
        yield getattr(imagecodecs, packed.method.removeprefix("tiff-") + "_encode")(content)


def _predicted(content: bytes, packed: Packed, direction: str) -> bytes:
    """TIFF's predictors work on whole rows. Any bytes after the last are left as they are."""
    import imagecodecs

    settings = packed.settings
    if settings["predictor"] == 1:
        return content
    end = len(content) - len(content) % settings["row_bytes"]
    stored = np.dtype(settings["dtype"])
    shape = end // settings["row_bytes"], settings["row_bytes"] // stored.itemsize // settings["samples"], -1
    if settings["predictor"] == 2:
        words = np.dtype(f"{stored.str[0]}u{stored.itemsize}")
        rows = np.frombuffer(content[:end], words).reshape(shape).astype(words.newbyteorder("="))
        result = getattr(imagecodecs, f"delta_{direction}")(rows, axis=-2).astype(words)
    else:  # the predicted bytes have no byte order
        native = stored.newbyteorder("=")
        before, after = (stored, native) if direction == "encode" else (native, stored)
        rows = np.frombuffer(content[:end], before).reshape(shape).astype(native)
        result = getattr(imagecodecs, f"floatpred_{direction}")(rows, axis=-2).astype(after)
    return result.tobytes() + content[end:]


def png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _chunk_contents(feed: Feed) -> Iterator[bytes]:
    while head := b"".join(feed.parts(8)):
        crc = zlib.crc32(head[4:])
        for part in feed.parts(int.from_bytes(head[:4], "big")):
            crc = zlib.crc32(part, crc)
            yield part
        if feed.take(4) != struct.pack(">I", crc):
            raise ValueError("a chunk of its pixels fails its checksum")


def _bands(packed: Packed) -> Iterator[int]:
    rows, step = packed.settings["rows"], max(PIECE_BYTES // max(packed.settings["row_bytes"], 8), 1)
    return (min(step, rows - start) for start in range(0, rows, step))


def _unpack_png(parts: Parts, packed: Packed) -> Iterator[bytes]:
    """A band at a time, which starts with the row above it. libpng and Pillow must agree on each."""
    import imagecodecs
    from PIL.PngImagePlugin import PngImageFile

    row_bytes, pixel_bytes = packed.settings["row_bytes"], packed.settings["pixel_bytes"]
    filtered = Feed(_inflate(_chunk_contents(Feed(parts)), zlib.MAX_WBITS))
    above = bytes(row_bytes)
    # Filters treat each byte of a pixel by itself, so 16-bit colour is two pictures of 8 bits.
    halves = 1 + (pixel_bytes > 4)
    for count in _bands(packed):
        rows = np.frombuffer(b"\0" + above + filtered.take(count * (row_bytes + 1)), np.uint8).reshape(
            count + 1, -1
        )
        result = np.empty((count + 1, row_bytes), np.uint8)
        for half in range(halves):
            band = _as_png(np.hstack([rows[:, :1], rows[:, 1 + half :: halves]]), pixel_bytes // halves)
            values = imagecodecs.png_decode(band)
            if not np.array_equal(values, np.asarray(PngImageFile(io.BytesIO(band)))):
                raise ValueError("libpng and Pillow read other pixels from it")
            result[:, half::halves] = values.reshape(count + 1, -1)
        above = result[-1].tobytes()
        yield result[1:].tobytes()
    if any(map(any, filtered.parts())):
        raise MisplacedError("it holds more rows than its header counts")


def _as_png(rows: np.ndarray, samples: int) -> bytes:
    head = struct.pack(">IIBB3x", (rows.shape[1] - 1) // samples, len(rows), 8, _PNG_COLOUR_TYPES[samples])
    chunks = {b"IHDR": head, b"IDAT": zlib.compress(rows.tobytes(), 0), b"IEND": b""}
    return PNG_SIGNATURE + b"".join(map(png_chunk, chunks, chunks.values()))


def _pack_png(parts: Parts, packed: Packed) -> Iterator[bytes]:
    row_bytes, pixel_bytes, feed = packed.settings["row_bytes"], packed.settings["pixel_bytes"], Feed(parts)

    def filtered() -> Iterator[bytes]:
        for count in _bands(packed):
            rows = np.frombuffer(feed.take(count * row_bytes), np.uint8).reshape(count, row_bytes)
            result = np.insert(rows, 0, 1, axis=1)  # filter 1 subtracts the pixel to the left
            result[:, 1 + pixel_bytes :] -= rows[:, :-pixel_bytes]
            yield result.tobytes()
        yield from feed.parts()

    return (png_chunk(b"IDAT", part) for part in _deflate(filtered(), zlib.MAX_WBITS) if part)


PACKINGS = {
    "stored": Packing(lambda parts, _: parts, lambda parts, _: parts),
    "deflate": Packing(
        lambda parts, _: _inflate(parts, -zlib.MAX_WBITS), lambda parts, _: _deflate(parts, -zlib.MAX_WBITS)
    ),
    "gzip": Packing(lambda parts, _: gunzip(parts), _gzip),
    "png": Packing(_unpack_png, _pack_png),
    **{
        f"tiff-{name}": Packing(_unpack_segment, _pack_segment)
        for name in ("deflate", "lzw", "packbits", "zstd", "lzma")
    },
}
