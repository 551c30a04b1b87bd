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
from nextpix.convert.content import blocks, digest, record
from nextpix.convert.content.image import Image
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Note, show
from nextpix.convert.content.view import View
from nextpix.convert.formats import ome_xml
from nextpix.convert.formats.tiff.description import described_anew, stored_tags
from nextpix.convert.formats.zarr import ome
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.samples import SampleCache
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.loss import loss_attributes

_LEAST_SAMPLES = {0: 1, 1: 1, 2: 3, 5: 4, 8: 3}  # white is zero, black is zero, RGB, CMYK and Lab
_LARGEST_PLANE = 1 << 25  # bytes; a larger one is written in tiles
_TILE = (512, 512)


def images(view: View) -> tuple[list[Array], list[Note]]:
    """The arrays that OME-TIFF can hold, and a note for each of the others."""
    held = [
        array
        for array in view.arrays
        if array.numeric
        and array.nbytes
        and array.dtype.str[1:] in ome_xml.PIXEL_TYPES
        and _axes(view, array)
    ]
    reason = "is not an image of a shape and type that OME-TIFF has"
    paths = {array.path for array in held}
    return held, [Note(array.path, reason) for array in view.arrays if array.path not in paths]


def write(path: Path, view: View, resources: Resources, watch: Watch) -> None:
    if record.is_of_first_release(view.source):
        view.nodes = described_anew(view.nodes)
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
            tags = stored_tags(array)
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
                metadata=metadata | _metadata(ome.described_in(view, array), array, axes),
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


def _axes(view: View, array: Array) -> str | None:
    letters = "".join(ome.described_in(view, array).axes).upper()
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


def _metadata(image: Image, array: Array, axes: str) -> dict[str, Any]:
    """Its sizes and channels, as tifffile takes them."""
    count = array.shape[axes.index("C")] if "C" in axes else 1
    channels = list(map(ome_xml.channel_attributes, image.channels)) if len(image.channels) == count else []
    shared = [key for key in ("Name", "Color") if channels and all(key in one for one in channels)]
    return ome_xml.calibration(image) | {"Channel": {key: [one[key] for one in channels] for key in shared}}
