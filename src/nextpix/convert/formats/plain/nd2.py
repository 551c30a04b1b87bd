"""Nikon ND2. Each frame lies by itself, with its channels interleaved."""

import dataclasses
import math
from typing import Any

import nd2
import numpy as np

from nextpix.convert.content.image import Channel, Image, Size
from nextpix.convert.formats.format import NoSamplesError
from nextpix.convert.formats.plain.file import HEADER, PlainFile, abridged, significant
from nextpix.convert.formats.plain.planes import MISSING
from nextpix.errors import CorruptDataError

_LOOPS = {"T": "t", "Z": "z", "P": "position", "U": "loop"}
_LAST_CHUNK = b"ND2 CHUNK MAP SIGNATURE 0000001!"
_MOST_MISSING_FRAMES = 1 << 20


def read(file: PlainFile) -> None:
    if file.bytes_at(4, 2) == b"jP":
        raise NoSamplesError("it holds only frames that are compressed already")
    if file.bytes_at(max(file.size - 40, 0), 32) != _LAST_CHUNK:
        raise CorruptDataError("it is cut short or damaged: it does not end with its table of chunks")
    opened = file.source.enter_context(nd2.ND2File(file.handle))  # type: ignore[arg-type]
    about, dtype = opened.attributes, opened.dtype.newbyteorder("<")
    if about.compressionType not in (None, "none"):
        raise NoSamplesError("it holds only frames that are compressed already")
    loops = {_LOOPS[axis]: length for axis, length in opened.sizes.items() if axis in _LOOPS}
    # Only this private table says where frames lie without reading them.
    frames = opened._rdr._frame_offsets  # type: ignore[attr-defined]
    if (planned := math.prod(loops.values())) > len(frames) + _MOST_MISSING_FRAMES:
        raise CorruptDataError(f"its header is damaged: it plans {planned} frames, and has {len(frames)}")
    offsets = np.full(planned, MISSING)
    for number, offset in frames.items():
        if number < offsets.size:
            offsets[number] = offset
        else:
            file.leave("frames beyond those that its loops count")
    samples = opened.components_per_channel if opened.is_rgb else 1
    pixel = {"c": about.componentCount // samples, "s": samples}
    axes = loops | {"y": about.heightPx, "x": about.widthPx or 0}
    axes |= {axis: length for axis, length in pixel.items() if length > 1}
    row = axes["x"] * about.componentCount
    padding = max((about.widthBytes or 0) - row * dtype.itemsize, 0)
    attrs: dict[str, Any] = significant(about.bitsPerComponentSignificant, dtype)
    attrs[HEADER] = abridged(_header(opened), opened.nbytes)
    offsets = offsets.reshape(tuple(loops.values()))
    file.add_image(axes, dtype, offsets, _image(opened), attrs, row=row, padding=padding)


def _header(opened: Any) -> dict[str, Any]:
    return {
        "attributes": opened.attributes._asdict(),
        "text_info": dict(opened.text_info),
        "experiment": {str(k): dataclasses.asdict(loop) for k, loop in enumerate(opened.experiment)},
    }


def _image(opened: Any) -> Image:
    try:
        described = opened.metadata.channels or []
    except Exception:  # nd2 fails in many ways on a description that it has not met, and frames need none
        described = []
    channels = [
        Channel(one.channel.name, "{:02X}{:02X}{:02X}".format(*one.channel.color)) for one in described
    ]
    sizes = {}
    for one in described[:1]:
        steps = zip("xyz", one.volume.axesCalibration, one.volume.axesCalibrated, strict=True)
        sizes = {axis: Size(step, "µm") for axis, step, is_known in steps if is_known}
    for loop in opened.experiment:
        if loop.type == "TimeLoop":
            sizes["t"] = Size(loop.parameters.periodMs or loop.parameters.periodDiff.avg or 0, "ms")
    return Image(sizes=sizes, channels=channels)
