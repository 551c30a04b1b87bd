"""OME-TIFF, for `restore`: what Fiji, QuPath and other programs without zarr or HDF5 plugins open."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from nextpix import grid
from nextpix.convert import lossy
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note, show
from nextpix.convert.content.view import View
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.samples import SampleCache
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.loss import loss_attributes

_PIXEL_TYPES = {"b1", "u1", "u2", "u4", "i1", "i2", "i4", "f4", "f8", "c8", "c16"}
_UNITS = {"micrometer": "µm", "nanometer": "nm", "millimeter": "mm", "meter": "m", "angstrom": "Å"}
_TIME_UNITS = {"microsecond": "µs", "millisecond": "ms", "second": "s", "minute": "min", "hour": "h"}
_IMAGEJ_UNITS = {unit: unit for unit in ("nm", "µm", "mm", "cm", "m")} | dict.fromkeys(("micron", "um"), "µm")
_LEAST_SAMPLES = {0: 1, 1: 1, 2: 3, 5: 4, 8: 3}  # white is zero, black is zero, RGB, CMYK and Lab
_LARGEST_PLANE = 1 << 25  # bytes; a larger one is written in tiles
_TILE = (512, 512)


def images(view: View) -> tuple[list[Array], list[Note]]:
    """The arrays that OME-TIFF can hold, and a note for each of the others."""
    held = [
        array
        for array in view.arrays
        if array.numeric and array.nbytes and array.dtype.str[1:] in _PIXEL_TYPES and _axes(view, array)
    ]
    reason = "is not an image of a shape and type that OME-TIFF has"
    return held, [Note(array.path, reason) for array in view.arrays if array not in held]


def write(path: Path, view: View, resources: Resources, watch: Watch) -> None:
    held, _ = images(view)
    if not held:
        raise SettingsError(
            f"{view.location} holds no image that OME-TIFF can store; restore it to HDF5 or zarr"
        )
    is_big = sum(array.nbytes for array in held) > 2_000_000_000
    with (
        tifffile.TiffWriter(path, bigtiff=is_big, ome=True) as file,
        SampleCache(resources, path.parent) as cache,
    ):
        for array in held:
            axes = _axes(view, array) or ""
            attrs = to_json(array.attrs) | loss_attributes(lossy.history(array))
            tags = _tiff_tags(array)
            metadata = {
                "axes": axes,
                "Name": (attrs.get("name") if tags else None) or to_json(show(array.path)),
                "Description": json.dumps(attrs),
            }
            lead = axes.index("Y")
            is_tiled = math.prod(array.shape[lead:]) * array.dtype.itemsize > _LARGEST_PLANE
            lead -= not is_tiled and axes[:lead].endswith("S")  # strips are cut from a whole page
            cell = (
                (1,) * lead + (_TILE if is_tiled else array.shape[lead : lead + 2]) + array.shape[lead + 2 :]
            )
            file.write(
                _pieces(array, cell, lead, cache, watch),
                shape=array.shape,
                dtype=array.dtype.newbyteorder("="),
                tile=_TILE if is_tiled else None,
                compression="zlib",
                maxworkers=resources.jobs,
                buffersize=_LARGEST_PLANE,
                metadata=metadata | _imagej_calibration(tags, axes) | _calibration(view, array, axes),
                **_appearance(array, axes, tags),
            )


def same_planes(array: Array, written: Array, resources: Resources, watch: Watch) -> bool:
    """Readers drop axes of length one."""
    ours, theirs = ([k for k, length in enumerate(one.shape) if length != 1] for one in (array, written))
    if array.dtype.str[1:] != written.dtype.str[1:] or [array.shape[k] for k in ours] != [
        written.shape[k] for k in theirs
    ]:
        return False
    for region in blocks.regions(array, array.grain, None, resources):
        parts = dict(zip(theirs, (region[axis] for axis in ours), strict=True))
        values = written.read(tuple(parts.get(axis, slice(0, 1)) for axis in range(len(written.shape))))
        if not digest.same_values(array.read(region).ravel(), values.ravel()):
            return False
        watch.advance(values.nbytes)
    return True


def _pieces(array: Array, cell: Shape, lead: int, cache: SampleCache, watch: Watch) -> Iterator[np.ndarray]:
    for region in grid.tiles(grid.whole(array.shape), cell):
        values = cache.read(array, region, tuple(range(len(cell))))
        yield values.astype(array.dtype.newbyteorder("="), copy=False).reshape(values.shape[lead:])
        watch.advance(values.nbytes)


def _tiff_tags(array: Array) -> dict[str, Any]:
    """Those of the TIFF that it was converted from. HDF5 holds them as text."""
    tags = array.attrs.get("tiff_tags", {})
    return json.loads(tags) if isinstance(tags, (str, bytes)) else tags


def _appearance(array: Array, axes: str, tags: dict[str, Any]) -> dict[str, Any]:
    """What a viewer needs to show the samples as their source was shown."""
    samples = array.shape[axes.index("S")] if "S" in axes else 1
    kind = tags.get("PhotometricInterpretation")
    colours = tags.get("ColorMap") or np.transpose(array.attrs.get("palette", np.zeros((0, 3)))) * 257
    found: dict[str, Any] = {"photometric": "rgb" if samples in (3, 4) else "minisblack"}
    if samples > 1:
        found["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    if kind in _LEAST_SAMPLES and samples >= _LEAST_SAMPLES[kind]:
        found["photometric"] = kind
    elif np.size(colours) and samples == 1 and array.dtype.str[1:] in ("u1", "u2"):
        missing = 256**array.dtype.itemsize - np.shape(colours)[1]
        found |= {"photometric": "palette", "colormap": np.pad(colours, [(0, 0), (0, missing)]).astype("u2")}
    if all(np.all(tags.get(name, 0)) for name in ("XResolution", "YResolution")):
        found["resolution"] = tuple(tags["XResolution"]), tuple(tags["YResolution"])
        found["resolutionunit"] = tags.get("ResolutionUnit", 2)
    return found | {"extratags": [(274, "H", 1, tags["Orientation"], False)] if "Orientation" in tags else []}


def _imagej_calibration(tags: dict[str, Any], axes: str) -> dict[str, Any]:
    text = str(tags.get("ImageDescription"))
    about = dict(line.partition("=")[::2] for line in text.splitlines()) if text.startswith("ImageJ=") else {}
    found: dict[str, Any] = (
        {"TimeIncrement": about["finterval"]} if "finterval" in about and "T" in axes else {}
    )
    if unit := _IMAGEJ_UNITS.get(about.get("unit", "")):
        steps = {
            axis: tags[key][1] / tags[key][0]
            for axis in "XY"
            if np.all(tags.get(key := f"{axis}Resolution", 0))
        }
        for axis, step in (steps | ({"Z": about["spacing"]} if "spacing" in about else {})).items():
            found |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": unit}
    return found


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
        and len(set(stack) & set("TCZ")) == len(stack) - (stack.endswith("S") and not samples)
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
