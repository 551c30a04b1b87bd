"""OME-Zarr: one image at the root, or several in the bioformats2raw layout."""

from __future__ import annotations

import dataclasses
import itertools
import math
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.arrangement import arranged
from nextpix.convert.content.image import Image, describe, undescribed
from nextpix.convert.content.nodes import Array, Group, Node, SideFile, join, parents
from nextpix.convert.content.view import View, no_data_mark
from nextpix.convert.formats import ome_xml
from nextpix.convert.formats.netcdf import DETAILS, details_of
from nextpix.convert.formats.zarr import ome
from nextpix.convert.formats.zarr.conventions import as_xarray_reads
from nextpix.convert.layouts import ome_metadata
from nextpix.convert.layouts.ome_axes import OmeAxes, ome_axes
from nextpix.errors import SettingsError
from nextpix.grid import Index
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.conventions import Variable
from nextpix.stores.images import candidate_images

_REST = "other"  # the group for all that is no image
_LEAST_SIDE = 8
_LABELS = re.compile(r"(?i)(^|/)(labels|masks)/|(?<![a-z])(label|mask|segmentation)s?(\.\w+)?$")


@dataclass
class _Levels:
    levels: list[Array]
    image: Image
    axes: OmeAxes
    labels: list[_Levels] = field(default_factory=list)

    @property
    def lengths(self) -> dict[str, int]:
        return {letter: self.levels[0].shape[axis] for letter, axis in self.axes.sources.items()}

    @property
    def is_whole(self) -> bool:
        return math.prod(self.lengths.values()) == math.prod(self.levels[0].shape)

    def parts(self, names: str) -> dict[Index, list[Array]]:
        """The levels of each image that it is split into."""
        split = [arranged(level, self.axes.joined(names)) for level in self.levels]
        return {at: [parts[at] for parts in split] for at in split[0]}


def lay_out(view: View) -> None:
    nodes, side_files, origins = view.start_again()
    pyramids = _pyramids(nodes)
    if not pyramids:
        raise SettingsError(f"{view.location} holds no image, so it cannot become OME-Zarr")
    used = {level.path for pyramid in pyramids for level in pyramid.levels}
    xml = nodes[""].attrs.pop(ome_xml.ATTRIBUTE, None)
    view.add(Group("", {ome_xml.ATTRIBUTE: xml} if xml else {}))
    images = [(one, one.parts(one.axes.names)) for one in _with_labels(pyramids)]
    firsts, is_several = list[Array](), sum(len(parts) for _, parts in images) > 1
    for pyramid, parts in images:
        _explain(view, pyramid, str(len(firsts)) * is_several, len(parts))
        image = ome_metadata.along(pyramid.axes, pyramid.image, pyramid.levels[0].shape)
        for at, levels in parts.items():
            folder, name = str(len(firsts)) * is_several, f"{image.name} {list(at)}".strip()
            own = dataclasses.replace(image, name=name) if len(parts) > 1 else image
            firsts.append(_put_image(view, folder, own, levels, origins))
            _put_labels(view, folder, pyramid, image, origins)
    if is_several:
        _put_group(view, "", {"bioformats2raw.layout": 3})
        _put_group(view, "OME", {"series": list(map(str, range(len(firsts))))})
        if content := ome_xml.without_samples(str(xml), firsts) or ome_xml.written(firsts):
            view.side_files["OME/METADATA.ome.xml"] = SideFile.of(content)
    _put_the_rest(view, {path: node for path, node in nodes.items() if path not in used}, side_files, origins)


def _put_the_rest(
    view: View, nodes: dict[str, Node], side_files: dict[str, SideFile], origins: dict[str, str]
) -> None:
    for path, node in nodes.items():
        if node.attrs or isinstance(node, Array):
            view.put(dataclasses.replace(node, path=join(_REST, path)), origins.get(path, path))
    for name, file in side_files.items():
        path = join(_REST, name)
        view.side_files[path], view.origins[path] = file, origins.get(name, name)
        view.nodes.setdefault(_REST, Group(_REST))
    if _REST in view.nodes:
        view.note("", f"what is no image goes into the group {_REST}")


def _images(nodes: dict[str, Node]) -> list[Array]:
    """Coordinates, tables and tiny arrays are no images, unless there is nothing better."""
    arrays = [
        one for path in sorted(nodes, key=places.in_natural_order) if isinstance(one := nodes[path], Array)
    ]
    planes = [one for one in arrays if one.numeric and one.nbytes and len(one.shape) > 1]
    variables = (Variable(one.path, one.shape, np.dtype(float), undescribed(one).attrs) for one in planes)
    measured = {variable.name for variable in candidate_images(variables)}
    named = {one for one in planes if one.path in measured and "x" in (one.dims or ())}
    wide = [
        one
        for one in planes
        if one in named or min(one.shape[k] for k in image_axes(one.shape)) >= _LEAST_SIDE
    ]
    return [one for one in wide if one in named or (one.path in measured and not one.tiny)] or wide or planes


def _pyramids(nodes: dict[str, Node]) -> list[_Levels]:
    pyramids: list[_Levels] = []
    for array in _images(nodes):
        image = ome_metadata.description(array, nodes)
        if image.level and pyramids and _is_next_level(array, pyramids[-1]):
            pyramids[-1].levels.append(array)
            continue
        name = image.name or (posixpath.dirname(array.path) if array.path.endswith("/0") else array.path)
        is_labels = image.is_labels or any(map(_LABELS.search, (array.path, name)))
        axes = ome_axes(image.axes, array.shape)
        is_labels &= array.dtype.kind in "iu" and "s" not in axes.sources  # a slide's label is a photograph
        pyramids.append(_Levels([array], dataclasses.replace(image, name=name, is_labels=is_labels), axes))
    return pyramids


def _is_next_level(array: Array, pyramid: _Levels) -> bool:
    last, spatial = pyramid.levels[-1], [pyramid.axes.sources.get(letter) for letter in "zyx"]
    is_beside = posixpath.dirname(array.path) == posixpath.dirname(last.path)
    if not is_beside or array.dtype != last.dtype or len(array.shape) != len(last.shape):
        return False
    pairs = enumerate(zip(array.shape, last.shape, strict=True))
    return all(own <= other if axis in spatial else own == other for axis, (own, other) in pairs)


def _with_labels(pyramids: list[_Levels]) -> list[_Levels]:
    """Labels go to the one nearest image that they fit. Any others are images of their own."""
    below, attached = defaultdict[tuple[str, int | None], list[_Levels]](list), set[str]()
    for image in (one for one in pyramids if one.is_whole and not one.image.is_labels):
        for folder in parents(image.levels[0].path):
            below[folder, image.lengths.get("x")].append(image)
    for labels in (one for one in pyramids if one.image.is_labels):
        for folder in parents(labels.levels[0].path):
            pairs = ((image, _fitted(labels, image)) for image in below[folder, labels.lengths.get("x")])
            fitting = list(itertools.islice(((image, own) for image, own in pairs if own), 2))
            if len(fitting) == 1:
                fitting[0][0].labels.append(fitting[0][1])
                attached.add(labels.levels[0].path)
            if fitting:
                break
    return [one for one in pyramids if one.levels[0].path not in attached]


def _fitted(labels: _Levels, image: _Levels) -> _Levels | None:
    """Labels that do not name their axes take the image's, if they have its shape."""
    if not labels.image.axes and labels.levels[0].shape == image.levels[0].shape:
        labels = dataclasses.replace(labels, axes=image.axes)
    fits = labels.is_whole and labels.lengths.items() <= image.lengths.items()
    return labels if fits and len(labels.levels) == len(image.levels) else None


def _put_image(view: View, folder: str, image: Image, levels: list[Array], origins: dict[str, str]) -> Array:
    """Returns its full-size level."""
    placed = []
    for number, level in enumerate(levels):
        array = dataclasses.replace(level, path=join(folder, str(number)), attrs=undescribed(level).attrs)
        describe(array, ome_metadata.at_level(image, number, levels[0].shape, level.shape))
        placed.append(as_xarray_reads(view, array, array.dims, no_data_mark(view, level)))
    _put_group(view, folder, ome_metadata.content(image, placed))
    for level, array in zip(levels, placed, strict=True):
        view.put(array, origins[level.path])
        if view.source.zarr_format and "packed as" in (
            details := details_of(view.source, origins[level.path])
        ):
            variables = view.nodes[folder].attrs.setdefault(DETAILS, {"variables": {}})["variables"]
            variables[posixpath.basename(array.path)] = details  # a netCDF file's recipe needs them
    return placed[0]


def _put_labels(view: View, folder: str, pyramid: _Levels, image: Image, origins: dict[str, str]) -> None:
    folder, names = join(folder, "labels"), list[str]()
    for labels in pyramid.labels:
        name = re.sub(r"[^\w-]+", "_", posixpath.basename(labels.image.name)).strip("_") or "labels"
        names.append(name if name not in names else f"{name}_{len(names)}")
        own = Image(image.axes, image.sizes, name=labels.image.name, is_labels=True)
        _put_image(view, join(folder, names[-1]), own, labels.parts(pyramid.axes.names)[()], origins)
        _put_group(view, join(folder, names[-1]), {"image-label": {"source": {"image": "../../"}}})
        view.note(labels.levels[0].path, f"becomes the labels {join(folder, names[-1])}")
    if names:
        _put_group(view, folder, {"labels": names})


def _put_group(view: View, path: str, content: dict[str, Any]) -> None:
    group = view.nodes.get(path) or Group(path)
    ome.add_to(group, content, view.zarr_format)
    view.make(group)


def _explain(view: View, pyramid: _Levels, folder: str, count: int) -> None:
    array, axes = pyramid.levels[0], pyramid.axes
    guesses = [
        f"axis {axes.sources[letter]} is taken as {letter}" for letter in axes.guessed if letter in "tcz"
    ]
    if count > 1:
        guesses.insert(0, f"has axes that OME lacks, and becomes {count} images from {folder} on")
    elif folder and folder != array.path.partition("/")[0]:
        guesses.insert(0, f"becomes the image {folder}")
    if guesses:
        view.note(array.path, "; ".join(guesses))
