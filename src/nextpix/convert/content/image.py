"""What an array shows: its axes, pixel sizes and channels, whichever format said so.

They are kept as dimension names and flat attributes, which every store can hold. The names are OME's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextpix.convert.content import units
from nextpix.convert.content.nodes import Array, Node, texts_in
from nextpix.stores.conventions import PYRAMID_LEVEL

_SIZE, _TIME_STEP = "PhysicalSize", "TimeIncrement"
_NAMES, _COLOURS, _WINDOWS = "channel_names", "channel_colors", "channel_windows"
_SAMPLES, _LABELS = "sample_order", "image-label"


@dataclass(frozen=True)
class Size:
    """The distance between neighbours along an axis."""

    value: float
    unit: str = ""  # in any usual spelling, such as um, micron, angstrom or ms; empty if it is not known


@dataclass(frozen=True)
class Channel:
    name: str = ""
    colour: str = ""  # RRGGBB
    window: tuple[float, float] | None = None  # the values that are shown as black and as the full colour


@dataclass(frozen=True)
class Image:
    """Any part may be left out. Sizes that are not positive and finite count as left out."""

    # In the array's order: t, c, z, y, x, s for the samples of a colour pixel, and any other name for any
    # other axis, such as "position". A string gives a letter for each.
    axes: Sequence[str] = ()
    sizes: Mapping[str, Size] = field(default_factory=dict)  # by axis
    channels: Sequence[Channel] = ()  # along c; just one if there is no such axis
    name: str = ""
    samples: str = ""  # the colours along s, such as "rgb" or "bgra"
    level: int = 0  # in a pyramid, whose levels are the arrays of one group; only level 0 needs the rest
    is_labels: bool = False  # its values number objects or classes


def describe(array: Array, image: Image) -> None:
    """Sets the array's dimension names, unless the axes do not name each of them once, and its attributes."""
    if len(set(image.axes)) == len(image.axes) == len(array.shape) > 0:
        array.dims = tuple(image.axes)
    attrs: dict[str, Any] = {}
    for axis, size in image.sizes.items():
        if 0 < size.value < math.inf:
            attrs |= {_size_key(axis): float(size.value), _size_key(axis) + "Unit": units.symbol(size.unit)}
    names, colours = [one.name for one in image.channels], [one.colour for one in image.channels]
    windows = [[float(end) for end in one.window or ()] for one in image.channels]
    optional = {
        "name": image.name,
        _NAMES: any(names) and names,
        _COLOURS: any(colours) and colours,
        _WINDOWS: all(window and all(map(math.isfinite, window)) for window in windows) and windows,
        _SAMPLES: image.samples,
        PYRAMID_LEVEL: int(image.level),
        _LABELS: image.is_labels,
    }
    array.attrs |= attrs | {name: value for name, value in optional.items() if value}


def described(array: Array) -> Image:
    """What `describe` left, also in a store. Another program's attribute of the same name is passed over."""
    attrs, sizes = array.attrs, {}
    axes = tuple(map(str, array.dims)) if array.dims and all(array.dims) else ()
    for axis in (*axes, *"tzyx"):
        # Release 0.1.0 wrote sizes as text, and left out OME's default units.
        unit = texts_in(attrs.get(_size_key(axis) + "Unit", "s" if axis == "t" else "µm"))
        if len(value := _numbers(attrs.get(_size_key(axis)))) == 1 and 0 < value[0] < math.inf:
            sizes[axis] = Size(value[0], units.symbol("".join(unit)))
    names = texts_in(attrs.get(_NAMES))
    colours = [one if re.fullmatch("[0-9A-Fa-f]{6}", one) else "" for one in texts_in(attrs.get(_COLOURS))]
    ends = _numbers(attrs.get(_WINDOWS))
    windows = list(zip(ends[::2], ends[1::2], strict=False))
    count = max(len(names), len(colours), len(windows))
    parts: list[Any] = [
        part if len(part) == count else [blank] * count
        for part, blank in ((names, ""), (colours, ""), (windows, None))
    ]
    name, samples = ("".join(texts_in(attrs.get(key))) for key in ("name", _SAMPLES))
    level = next((int(one) for one in _numbers(attrs.get(PYRAMID_LEVEL)) if 0 < one < math.inf), 0)
    return Image(axes, sizes, tuple(map(Channel, *parts)), name, samples, level, _LABELS in attrs)


def undescribed(node: Node) -> Node:
    """Without the attributes that `describe` sets."""
    ours = (_SIZE, _TIME_STEP, _NAMES, _COLOURS, _WINDOWS, _SAMPLES, PYRAMID_LEVEL, _LABELS)
    return replace(node, attrs={name: one for name, one in node.attrs.items() if not name.startswith(ours)})


def _size_key(axis: str) -> str:
    return _TIME_STEP if axis == "t" else _SIZE + axis.title()


def _numbers(value: Any) -> list[float]:
    try:
        return [] if value is None else np.array(value, float).ravel().tolist()
    except (TypeError, ValueError):
        return []
