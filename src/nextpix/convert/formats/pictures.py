"""PNG, JPEG, BMP, GIF and WebP files, with the samples as they are stored."""

from __future__ import annotations

import functools
import math
import struct
import tempfile
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note, SideFile
from nextpix.convert.content.raw import raw_reader
from nextpix.convert.formats.format import FileSource, Format
from nextpix.convert.recipes.packing import PACKINGS, PNG_SIGNATURE
from nextpix.convert.recipes.spans import Extent, Packed, Placement
from nextpix.errors import SettingsError
from nextpix.grid import Region

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_LARGEST_IN_MEMORY = 1 << 25  # bytes of a PNG's samples; more go to a scratch file
_LARGEST_AT_ONCE = 1 << 31  # for the other formats, which Pillow only decodes whole
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_BMP_BITS = {"1": 1, "P;1": 1, "P;4": 4, "L": 8, "P": 8, "BGR": 24}  # by Pillow's name for the stored form


class _Picture(Format):
    name, title = "picture", "a picture"
    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        # macOS leaves a "._" file beside each picture, with the same suffix.
        return name.endswith(self.suffixes) and not name.startswith("._")

    def reason_to_copy(self, name: str) -> str:
        return "it is a picture, which is converted only when named, or with --to"

    def load(self, source: FileSource, alone: bool) -> None:
        file = source.enter_context(places.open_binary(source.location))
        size, picture = file.seek(0, 2), _opened(file)
        array = _described(picture)
        array.measure = lambda: size
        source.add(array)
        source.place = lambda: Placement(unplaced=f"the samples of this {picture.format} cannot be put back")
        if picture.format == "MPO":
            source.unaccounted = lambda: [Note("", "holds further pictures, such as a preview")]
        if picture.format == "PNG" and _frames(picture) == 1 and not picture.info.get("interlace"):
            _load_png(source, array, file)
        else:
            _place_bmp(source, array, picture)
            _load_whole(source, array, file, picture)
        # Pillow decodes all the pixels to find text that follows them.
        late = getattr(picture, "text", {}) if array.nbytes <= _LARGEST_IN_MEMORY else {}
        array.attrs = to_json(array.attrs | late)


PICTURE = _Picture()


def _opened(file: IO[bytes]) -> ImageFile:
    """Not by `Image.open`, whose limit on the pixels is one setting for the whole process."""
    from PIL import Image

    Image.init()
    file.seek(0)
    start = file.read(16)
    for name in ("PNG", "JPEG", "BMP", "GIF", "WEBP"):
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(start) is True:
            file.seek(0)
            return factory(file, "")
    raise ValueError("it is damaged, or not the picture that its name says")


def _frames(picture: ImageFile) -> int:
    return 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)


def _described(picture: ImageFile) -> Array:
    """All but its reader."""
    from PIL import ImageMode

    is_animated = _frames(picture) > 1
    mode = ImageMode.getmode("RGBA" if is_animated and picture.mode == "P" else picture.mode)
    shape = (picture.height, picture.width, len(mode.bands))[: 3 if len(mode.bands) > 1 else 2]
    attrs: dict[Any, Any] = ({} if is_animated else {"mode": picture.mode}) | picture.info
    if picture.mode in ("P", "PA") and not is_animated and picture.palette:
        layout, colours = picture.palette.getdata()
        table = np.frombuffer(colours, np.uint8)[: len(colours) // len(layout) * len(layout)].reshape(
            -1, len(layout)
        )
        attrs["palette"] = table[:, [layout.index(letter) for letter in "RGB"]]
    shape = (_frames(picture), *shape) if is_animated else shape
    return Array(
        "",
        attrs,
        shape=shape,
        dtype=np.dtype(mode.typestr),
        codec=str(picture.format).lower(),
        reader=lambda region: np.empty(0),
    )


def _png_header(file: IO[bytes]) -> tuple[int, int]:
    """The bits of a sample, and the samples of a pixel."""
    file.seek(24)
    bits, colour = file.read(2)
    return bits, _PNG_SAMPLES[colour]


def _load_png(source: FileSource, array: Array, file: IO[bytes]) -> None:
    """Pillow would keep only the high byte of 16-bit colour, and stretch grey of 2 or 4 bits."""
    (bits, samples), (rows, columns) = _png_header(file), array.shape[:2]
    array.shape = (rows, columns, samples)[: 2 + (samples > 1)]
    if bits == 16 and samples > 1:
        array.dtype = np.dtype("u2")
        del array.attrs["mode"]
    stored = array.dtype.newbyteorder(">")
    extent = Extent.whole(0, "", stored, array.shape, row=columns * samples, bits=bits % 8)
    settings = {"rows": rows, "row_bytes": extent.row_bytes, "pixel_bytes": max(samples * bits // 8, 1)}
    start, end = _pixel_chunks(file)
    packed = Packed(start, end - start, "png", (extent,), settings)
    source.place = lambda: Placement(lambda: [packed], is_compressed=True, shifts=True)

    @functools.cache
    def unpacked() -> Callable[[Region], np.ndarray]:
        scratch = source.enter_context(tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY))  # noqa: SIM115
        chunks = SideFile(end, functools.partial(places.open_binary, source.location)).part(
            start, end - start
        )
        for part in PACKINGS["png"].unpack(chunks.parts(), packed):
            scratch.write(part)
        return raw_reader(
            scratch,
            0,
            *(((rows, extent.row_bytes), np.dtype("u1")) if extent.bits else (array.shape, stored)),
        )

    def read(region: Region) -> np.ndarray:
        if not extent.bits:
            return unpacked()(region).astype(array.dtype)
        each, across = 8 // bits, region[1]
        content = unpacked()((region[0], slice(across.start // each, -(-across.stop // each))))
        values = content[..., None] >> np.arange(8 - bits, -1, -bits, dtype="i1").view("u1") & (1 << bits) - 1
        first = across.start % each
        return values.reshape(len(content), -1)[:, first : first + across.stop - across.start].astype(
            array.dtype
        )

    array.reader = read


def _pixel_chunks(file: IO[bytes]) -> tuple[int, int]:
    start, at = 0, len(PNG_SIGNATURE)
    while True:
        file.seek(at)
        if len(head := file.read(8)) < 8:
            raise ValueError("the file is cut short")
        length, kind = struct.unpack(">I4s", head)
        if start and kind != b"IDAT":
            return start, at
        start, at = start or (at if kind == b"IDAT" else 0), at + 12 + length


def _place_bmp(source: FileSource, array: Array, picture: ImageFile) -> None:
    method, _, offset, arguments = picture.tile[0] if picture.format == "BMP" else ("", None, 0, None)
    if method != "raw" or not isinstance(arguments, tuple) or arguments[0] not in _BMP_BITS:
        return
    bits, (stride, direction) = _BMP_BITS[arguments[0]], arguments[1:3]
    layout = {
        "flipped": (0,) * (direction < 0) + (2,) * (bits == 24),
        "row": math.prod(array.shape[1:]),
        "bits": bits % 8,
        "padding": stride - -(-array.shape[1] * bits // 8),
    }
    source.place = lambda: Placement(lambda: [Extent.whole(offset, "", array.dtype, array.shape, **layout)])


def _load_whole(source: FileSource, array: Array, file: IO[bytes], picture: ImageFile) -> None:
    from PIL import ImageSequence

    if array.nbytes > _LARGEST_AT_ONCE:
        raise SettingsError(f"{source.location} has {array.nbytes} bytes of samples; the limit is 2 GiB")
    bits, samples = _png_header(file) if picture.format == "PNG" else (8, 0)
    is_deep = bits == 16 and samples > 1
    if _frames(picture) > 1:
        frames = ImageSequence.Iterator(_opened(file))
        array.attrs["durations"] = [frame.load() and frame.info.get("duration") for frame in frames]
    if is_deep:
        array.dtype = np.dtype("u2")
        array.attrs.pop("mode", None)

    @functools.cache
    def pixels() -> np.ndarray:
        if is_deep:
            import imagecodecs

            file.seek(0)
            return imagecodecs.apng_decode(file.read())
        again = _opened(file)
        if _frames(again) > 1:
            mode = "RGBA" if again.mode == "P" else again.mode  # each frame has its own palette
            return np.stack([np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(again)])
        if again.mode == "1":  # Pillow's true is the byte 255, which numpy does not expect
            return np.asarray(again.convert("L")) != 0
        is_stretched = again.mode == "L" and bits < 8
        return np.asarray(again) // (255 // ((1 << bits) - 1)) if is_stretched else np.asarray(again)

    array.shape = pixels().shape if is_deep else array.shape
    array.chunks, array.reader = array.shape, lambda region: pixels()[region]
    source.least_memory = 4 * array.nbytes
    source.callback(pixels.cache_clear)
