"""An image's description, as OME-Zarr's `multiscales` and `omero`."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from nextpix.convert.content import units
from nextpix.convert.content.image import Channel, Image, Size, described
from nextpix.convert.content.nodes import Array, Node, join, parents
from nextpix.convert.layouts.ome_axes import OmeAxes
from nextpix.grid import Shape

_SAMPLES = {
    "r": Channel("red", "FF0000"),
    "g": Channel("green", "00FF00"),
    "b": Channel("blue", "0000FF"),
    "a": Channel("alpha", "FFFFFF"),
}
_USUAL_COLOURS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF")
_SAMPLED_PIXELS = 1 << 18


def description(array: Array, nodes: dict[str, Node]) -> Image:
    """With the sizes that its store gives by coordinates, or as Fiji and ilastik do in HDF5."""
    image, sizes = described(array), {}
    steps = array.attrs.get("element_size_um")
    if isinstance(steps, list) and all(isinstance(step, (int, float)) and step > 0 for step in steps):
        sizes = {axis: Size(step, "µm") for axis, step in zip("xyz", reversed(steps), strict=False)}
    for axis, folder in itertools.product(image.axes, reversed(parents(array.path))):
        places = nodes.get(join(folder, axis))
        if isinstance(places, Array) and places.dims == (axis,) and places.dtype.kind in "iuf":
            gaps = np.abs(np.diff(places[...].astype(float)))
            if gaps.size and np.isfinite(gaps).all() and np.allclose(gaps, gaps.mean(), 1e-3, 0):
                unit = str(places.attrs.get("units", "")).partition(" since ")[0]
                sizes[axis] = Size(float(f"{gaps.mean():.12g}"), units.symbol(unit))
    return dataclasses.replace(image, sizes=sizes | dict(image.sizes))


def along(axes: OmeAxes, image: Image, shape: Shape) -> Image:
    """The same description for OME's axes, on which each colour sample is a channel."""
    own = {letter: image.axes[axis] for letter, axis in axes.sources.items() if image.axes}
    sizes = {letter: image.sizes.get(own.get(letter, "")) or image.sizes.get(letter) for letter in "tzyx"}
    count, samples = (shape[axes.sources[letter]] if letter in axes.sources else 1 for letter in "cs")
    channels = list(image.channels) if len(image.channels) in (count, count * samples) else []
    order = image.samples or ("rgba" if "s" in axes.guessed and samples in (3, 4) else "")
    if samples > 1 and len(channels) != count * samples and (order or channels):
        colours = [_SAMPLES.get(order[k : k + 1], Channel(str(k))) for k in range(samples)]
        channels = [
            Channel(f"{channel.name} {colour.name}".strip(), colour.colour, channel.window)
            for channel, colour in itertools.product(channels or [Channel()] * count, colours)
        ]
    known = {letter: size for letter, size in sizes.items() if size}
    return Image(axes.names, known, channels, image.name, is_labels=image.is_labels)


def at_level(image: Image, level: int, full: Shape, shape: Shape) -> Image:
    sizes = dict(image.sizes)
    for axis, factor in zip(image.axes, map(_factor, full, shape), strict=True):
        if axis in sizes:
            sizes[axis] = Size(sizes[axis].value * factor, sizes[axis].unit)
    return dataclasses.replace(image, sizes=sizes, level=level)


def _factor(full: int, length: int) -> float:
    """A whole number, if a level's length is that part of the full one, rounded either way."""
    ratio = full / length
    wholes = (2 ** round(math.log2(ratio)), round(ratio))
    return next((whole for whole in wholes if abs(full / whole - length) < 1), ratio)


def content(image: Image, levels: list[Array]) -> dict[str, Any]:
    """For the group of these levels."""
    steps = [image.sizes[axis].value if axis in image.sizes else 1.0 for axis in image.axes]
    datasets = []
    for number, level in enumerate(levels):
        scale = [
            step * factor
            for step, factor in zip(steps, map(_factor, levels[0].shape, level.shape), strict=True)
        ]
        datasets.append(
            {"path": str(number), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        )
    axes = [_axis(name, image.sizes.get(name)) for name in image.axes]
    named = {"name": image.name} if image.name else {}
    found: dict[str, Any] = {"multiscales": [{"axes": axes, "datasets": datasets, **named}]}
    if image.is_labels:
        found["image-label"] = {}
    elif image.channels and levels[0].dtype.kind != "c":
        found["omero"] = {"channels": _channels(image, levels[-1]), "rdefs": {"model": "color"}}
    return found


def _axis(name: str, size: Size | None) -> dict[str, str]:
    kind, names = {"t": ("time", units.TIMES), "c": ("channel", {})}.get(name, ("space", units.LENGTHS))
    return {"name": name, "type": kind} | ({"unit": names[size.unit]} if size and size.unit in names else {})


def _channels(image: Image, array: Array) -> list[dict[str, Any]]:
    """OME-Zarr wants a colour and a window for each, also where the source has none."""
    is_given = all(channel.window for channel in image.channels)
    seen = [(0.0, 255.0)] * len(image.channels) if is_given or array.dtype == "u1" else _ranges(image, array)
    colours = itertools.cycle(_USUAL_COLOURS if len(image.channels) > 1 else ["FFFFFF"])
    found = []
    for number, (channel, usual, colour) in enumerate(zip(image.channels, seen, colours, strict=False)):
        start, end = channel.window or usual
        kind = np.iinfo(array.dtype) if array.dtype.kind in "iu" else None
        least, most = (kind.min, kind.max) if kind else (start, end)
        window = {"min": least, "max": most, "start": start, "end": end}
        label, active = channel.name or f"channel {number}", channel != _SAMPLES["a"]
        found.append({"label": label, "color": channel.colour or colour, "window": window, "active": active})
    return found


def _ranges(image: Image, array: Array) -> list[tuple[float, float]]:
    """Of each channel, in the middle of the middle plane."""
    side = max(math.isqrt(_SAMPLED_PIXELS // len(image.channels)), 1)
    wanted = (
        {"c": n, "y": side, "x": side}.get(axis, 1) for axis, n in zip(image.axes, array.shape, strict=True)
    )
    region = (
        slice(max(n - k, 0) // 2, min((n + k) // 2, n)) for n, k in zip(array.shape, wanted, strict=True)
    )
    found = []
    for values in array.read(tuple(region)).astype(float).reshape(len(image.channels), -1):
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        found.append((low, high if high > low else low + 1))
    return found
