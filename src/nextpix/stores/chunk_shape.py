"""Choosing a chunk shape by how the data will be read."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from nextpix.errors import SettingsError
from nextpix.grid import Shape

MaxShape = tuple[int | None, ...]

ACCESS = ("frames", "volume", "timeseries")
# In samples. Decoding runs at about 20 million a second, and a tenth of that at level max.
USUAL_CHUNK = 1 << 20
_MOST_CHANNELS = 4
_SMALLEST_TILE = 8 * 8


def image_axes(shape: Sequence[int]) -> range:
    """The last two axes, or the two before a short last axis, which holds channels."""
    has_channels = len(shape) >= 3 and 0 < shape[-1] <= _MOST_CHANNELS < min(shape[-3:-1])
    end = len(shape) - has_channels
    return range(max(end - 2, 0), end)


def choose_chunks(
    shape: Sequence[int],
    access: str = "frames",
    level: str = "default",
    maxshape: MaxShape | None = None,
    usual: int = USUAL_CHUNK,
) -> Shape:
    """Chunks of about `usual` samples, of which the given way of reading wastes little.

    Give `maxshape` for an array that will be appended to: a chunk then holds one frame along each axis
    that can grow, so that appending never rewrites one.
    """
    if access not in ACCESS:
        raise SettingsError(f"access must be one of {', '.join(map(repr, ACCESS))}, not {access!r}")
    from nextpix.encoder.levels import LEVELS  # here, since a reader has no use for it

    image, largest = image_axes(shape), LEVELS[level].largest_chunk
    lengths = list(shape)
    for axis, (length, limit) in enumerate(zip(shape, maxshape or shape, strict=True)):
        if axis < image.start and limit != length:
            lengths[axis] = 1
        elif length == 0:
            lengths[axis] = min(limit or usual, 64 if len(image) == 2 else 4096)
    chunks = [1] * image.stop + lengths[image.stop :]
    stack = range(image.start)

    def share(axes: Sequence[int], samples: int) -> None:
        # Shortest first: what a short axis leaves over goes to the longer ones.
        for done, axis in enumerate(sorted(axes, key=lambda axis: lengths[axis])):
            room = (samples / math.prod(chunks)) ** (1 / (len(axes) - done))
            chunks[axis] = _even_part(lengths[axis], int(room + 1e-6))

    deep = [axis for axis in stack if lengths[axis] > 1]
    if access == "volume" and deep:
        share([deep[-1], *image], min(2 * usual, largest))
    elif access == "timeseries" and deep:
        share(deep[:1], usual // _SMALLEST_TILE)
        share(image, usual)
    else:
        share(image, largest if len(image) == 2 else usual)
        for axis in reversed(stack):
            if chunks[axis + 1 :] == lengths[axis + 1 :]:
                # A few planes are probably colours, which predict each other well.
                colours = lengths[axis] <= _MOST_CHANNELS and [axis] == deep[-1:] and usual >= USUAL_CHUNK
                share([axis], largest if colours else usual)
    if access != "frames" and math.prod(chunks) < usual // 8:  # take in further axes rather than stay tiny
        share([axis for axis in deep if chunks[axis] == 1], usual // 4)
    return tuple(chunks)


def _even_part(length: int, most: int) -> int:
    """Parts of equal length leave the least padding."""
    parts = -(-length // max(most, 1))
    return -(-length // parts)


def check_lengths(name: str, lengths: Any, ndim: int | None = None, least: int = 1) -> Shape:
    """A shape that a user gave, as a tuple of ints."""
    given = tuple(lengths) if isinstance(lengths, (list, tuple)) else (lengths,)
    whole = all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= least for n in given)
    if not whole or ndim not in (None, len(given)):
        count = "" if ndim is None else f"{ndim} "
        raise SettingsError(f"{name} must be {count}whole numbers, each {least} or more, not {lengths!r}")
    return tuple(map(int, given))


def check_shards(shards: Any, chunks: Shape) -> Shape:
    checked = check_lengths("shards", shards, len(chunks))
    if any(outer % inner for outer, inner in zip(checked, chunks, strict=True)):
        raise SettingsError(f"shards must be whole multiples of the chunks {chunks}, unlike {checked}")
    return checked
