"""PNG, JPEG, BMP, GIF and WebP files, with the samples as they are stored."""

import functools
from typing import IO, Any

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Source
from nextpix.convert.formats.format import Format

_PNG_DEPTH, _PNG_COLOUR = 24, 25  # byte offsets in the header


class _Picture(Format):
    name, title = "picture", "a picture"

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        # macOS leaves a "._" file beside each picture, with the same suffix.
        return name.endswith((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")) and not name.startswith("._")

    def load(self, source: Source, alone: bool) -> None:
        _load(source)


PICTURE = _Picture()


def _load(source: Source) -> None:
    from PIL import Image, ImageMode

    location = source.location
    with places.open_binary(location) as file:
        header = file.read(32)
        size = file.seek(0, 2)
        with Image.open(file) as picture:
            # Pillow would keep only the high byte of 16-bit colour.
            deep = picture.format == "PNG" and header[_PNG_DEPTH] == 16 and header[_PNG_COLOUR] != 0
            irregular = deep or getattr(picture, "n_frames", 1) > 1
            mode = ImageMode.getmode(picture.mode)
            shape = (picture.height, picture.width, len(mode.bands))[: 3 if len(mode.bands) > 1 else 2]
            dtype, codec = np.dtype(mode.typestr), str(picture.format).lower()
            attrs: dict[Any, Any] = {"mode": picture.mode, **picture.info}
            attrs |= getattr(picture, "text", {})  # which a PNG may also hold after its pixels
            if picture.mode in ("P", "PA") and not irregular:
                attrs["palette"] = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)
    if irregular:
        pixels = _pixels(location, deep, source)
        shape, dtype = pixels.shape, pixels.dtype
        del attrs["mode"]
    source.add(
        Array(
            "",
            to_json(attrs),
            shape=shape,
            dtype=dtype,
            chunks=shape,
            codec=codec,
            measure=lambda: size,
            reader=lambda region: _pixels(location, deep, source)[region],
        )
    )
    source.callback(_pixels.cache_clear)


@functools.lru_cache(maxsize=1)
def _pixels(location: str, deep: bool, opened_by: Source) -> np.ndarray:
    from PIL import Image, ImageSequence

    with places.open_binary(location) as file:
        if deep:
            import imagecodecs

            return imagecodecs.apng_decode(file.read())
        with Image.open(file) as picture:
            if getattr(picture, "n_frames", 1) > 1:
                mode = "RGBA" if picture.mode == "P" else picture.mode  # each frame has its own palette
                return np.stack(
                    [np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(picture)]
                )
            # Pillow's true is the byte 255, which numpy does not expect.
            return np.asarray(picture.convert("L")) != 0 if picture.mode == "1" else np.asarray(picture)
