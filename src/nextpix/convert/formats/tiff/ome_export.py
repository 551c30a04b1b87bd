"""OME-TIFF, for `restore`: what Fiji, QuPath and other programs without zarr or HDF5 plugins open."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from nextpix.convert import grid, lossy
from nextpix.convert.content import digest
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note, show
from nextpix.convert.content.view import View
from nextpix.convert.progress import Watch
from nextpix.errors import SettingsError
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.loss import loss_attributes

_PIXEL_TYPES = {"b1", "u1", "u2", "u4", "i1", "i2", "i4", "f4", "f8", "c8", "c16"}
_UNITS = {"micrometer": "µm", "nanometer": "nm", "millimeter": "mm", "meter": "m", "angstrom": "Å"}
_TIME_UNITS = {"microsecond": "µs", "millisecond": "ms", "second": "s", "minute": "min", "hour": "h"}
_READ_BYTES = 1 << 27


def images(view: View) -> tuple[list[Array], list[Note]]:
    """The arrays that OME-TIFF can hold, and a note for each of the others."""
    held = [
        array
        for array in view.arrays
        if array.numeric and array.nbytes and array.dtype.str[1:] in _PIXEL_TYPES and _axes(view, array)
    ]
    reason = "is not an image of a shape and type that OME-TIFF has"
    return held, [Note(array.path, reason) for array in view.arrays if array not in held]


def write(path: Path, view: View, threads: int, watch: Watch) -> None:
    held, _ = images(view)
    if not held:
        raise SettingsError(
            f"{view.location} holds no image that OME-TIFF can store; restore it to HDF5 or zarr"
        )
    is_big = sum(array.nbytes for array in held) > 2_000_000_000
    with tifffile.TiffWriter(path, bigtiff=is_big, ome=True) as file:
        for array in held:
            axes = _axes(view, array) or ""
            is_rgb = axes.endswith("S") and array.shape[-1] in (3, 4)
            attrs = to_json(array.attrs) | loss_attributes(lossy.history(array))
            name = attrs.get("name") if "tiff_tags" in attrs else None  # of a converted TIFF's series
            metadata = {
                "axes": axes,
                "Name": name or to_json(show(array.path)),
                "Description": json.dumps(attrs),
            }
            file.write(
                _planes(array, 2 + axes.endswith("S"), watch),
                shape=array.shape,
                dtype=array.dtype.newbyteorder("="),
                photometric="rgb" if is_rgb else "minisblack",
                planarconfig="contig" if axes.endswith("S") else None,
                compression="zlib",
                maxworkers=threads,
                metadata=metadata | _calibration(view, array, axes),
            )


def same_planes(array: Array, written: Array, watch: Watch) -> bool:
    """Readers drop axes of length one, so the two are compared as sequences of planes."""
    if array.dtype.str[1:] != written.dtype.str[1:] or math.prod(array.shape) != math.prod(written.shape):
        return False
    waiting, others = np.zeros(0, array.dtype), _planes(written, min(len(written.shape), 3), Watch())
    for plane in _planes(array, len(array.shape) - image_axes(array.shape).start, watch):
        while waiting.size < plane.size:
            waiting = np.concatenate([waiting, next(others).ravel()])
        if not digest.same_values(plane.ravel(), waiting[: plane.size]):
            return False
        waiting = waiting[plane.size :]
    return True


def _planes(array: Array, ndim: int, watch: Watch) -> Iterator[np.ndarray]:
    """In C order, reading as many at once as the array's chunks and memory suggest."""
    lead = len(array.shape) - ndim
    if (
        math.prod(array.shape[lead:]) * array.dtype.itemsize > _READ_BYTES
        and ndim == 3
        and array.shape[-1] > 4
    ):
        lead += 1
    block = [1] * lead + list(array.shape[lead:])
    for axis in reversed(range(lead)):
        if block[axis + 1 :] == list(array.shape[axis + 1 :]):
            room = _READ_BYTES // (math.prod(block) * array.dtype.itemsize)
            block[axis] = max(min(array.shape[axis], room), 1)
    for index in grid.indices(array.shape, tuple(block)):
        values = array.read(grid.region_of(index, tuple(block), array.shape))
        yield from values.astype(array.dtype.newbyteorder("="), copy=False).reshape(-1, *array.shape[lead:])
        watch.advance(values.nbytes)


def _ome_metadata(view: View, array: Array) -> dict[str, Any]:
    attrs = view.nodes[array.path.rpartition("/")[0]].attrs if view.source.zarr_format else {}
    return attrs["ome"] if isinstance(attrs.get("ome"), dict) else attrs


def _multiscale(view: View, array: Array) -> tuple[list[dict[str, Any]], list[float]]:
    """An OME-Zarr level's axes and pixel sizes."""
    name = array.path.rpartition("/")[2]
    for image in _ome_metadata(view, array).get("multiscales", []):
        for level in image.get("datasets", []):
            axes = [axis for axis in image.get("axes", []) if isinstance(axis, dict)]
            if level.get("path") == name and len(axes) == len(array.shape):
                steps = [
                    *level.get("coordinateTransformations", []),
                    *image.get("coordinateTransformations", []),
                ]
                return axes, np.prod(
                    [[1.0] * len(axes), *(step["scale"] for step in steps if "scale" in step)], 0
                ).tolist()
    return [], []


def _axes(view: View, array: Array) -> str | None:
    named = [axis.get("name") for axis in _multiscale(view, array)[0]] or array.dims or ()
    letters = "".join(str(name).upper() for name in named)
    stack, found, samples = letters.partition("YX")
    if (
        found
        and samples in ("", "S")
        and len(letters) == len(array.shape)
        and len(set(stack) & set("TCZ")) == len(stack)
    ):
        return letters
    image = image_axes(array.shape)
    if len(image) < 2 or image.start > 3:
        return None
    return ("", "Z", "TZ", "TCZ")[image.start] + "YXS"[: len(array.shape) - image.start]


def _calibration(view: View, array: Array, letters: str) -> dict[str, Any]:
    """Pixel sizes and channel names, from OME-Zarr's metadata or those of a converted TIFF."""
    found: dict[str, Any] = {}
    for axis, step in zip(*_multiscale(view, array), strict=True):
        if (letter := str(axis.get("name")).upper()) in "XYZ" and axis.get("unit") in _UNITS:
            found |= {f"PhysicalSize{letter}": step, f"PhysicalSize{letter}Unit": _UNITS[axis["unit"]]}
        elif letter == "T" and axis.get("unit") in _TIME_UNITS:
            found |= {"TimeIncrement": step, "TimeIncrementUnit": _TIME_UNITS[axis["unit"]]}
    found |= {
        key: value for key, value in array.attrs.items() if key.startswith(("PhysicalSize", "TimeIncrement"))
    }
    channels = _ome_metadata(view, array).get("omero", {}).get("channels", ())
    names = list(array.attrs.get("channel_names", [channel.get("label") for channel in channels]))
    if "C" in letters and all(names) and len(names) == array.shape[letters.index("C")]:
        found["Channel"] = {"Name": names}
    return found
