"""Where each zarr format has OME-Zarr's metadata."""

import math
from contextlib import suppress
from typing import Any

from nextpix.convert.content.image import Channel, Image, Size, described
from nextpix.convert.content.nodes import Array, Group, Node, Source, join
from nextpix.convert.content.units import symbol
from nextpix.convert.content.view import View

_OME_KEYS = (
    "multiscales",
    "omero",
    "labels",
    "image-label",
    "plate",
    "well",
    "bioformats2raw.layout",
    "series",
)


def is_in(source: Source) -> bool:
    groups = (node.attrs for node in source.nodes.values() if isinstance(node, Group))
    return source.zarr_format is not None and any(
        isinstance(attrs.get("ome"), dict) or isinstance(attrs.get("multiscales"), list) for attrs in groups
    )


def content_of(group: Node) -> dict[str, Any]:
    return group.attrs["ome"] if isinstance(group.attrs.get("ome"), dict) else group.attrs


def described_in(source: Source, array: Array) -> Image:
    """By its group's metadata, if it is a level of an image, and otherwise by its own attributes."""
    folder, _, name = array.path.rpartition("/")
    content = content_of(source.nodes[folder])
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # older than 0.4, or not OME's
        for image in content["multiscales"]:
            for level in image["datasets"]:
                if level["path"] == name and len(image["axes"]) == len(array.shape):
                    return _level(image, level, content.get("omero", {}).get("channels", ()))
    return described(array)


def _level(image: dict[str, Any], level: dict[str, Any], channels: list[dict[str, Any]]) -> Image:
    steps = [step for one in (level, image) for step in one.get("coordinateTransformations", ())]
    sizes = {
        axis["name"].lower(): Size(
            math.prod(step["scale"][k] for step in steps if "scale" in step), symbol(axis.get("unit", ""))
        )
        for k, axis in enumerate(image["axes"])
    }
    shown = [Channel(one.get("label", ""), bytes.fromhex(one.get("color", "")).hex()) for one in channels]
    return Image(list(sizes), sizes, shown)


def add_to(group: Node, content: dict[str, Any], zarr_format: int | None) -> None:
    """OME-Zarr 0.4 lives in zarr 2, and 0.5, with the same content under the key "ome", in zarr 3."""
    version = {"version": "0.4"} if zarr_format == 2 else {}
    place = group.attrs if zarr_format == 2 else group.attrs.setdefault("ome", {"version": "0.5"})
    place |= {key: _versioned(key, value, version) for key, value in content.items() if key != "version"}


def move_metadata(view: View) -> None:
    for group in [node for node in view.nodes.values() if isinstance(node, Group)] if is_in(view) else ():
        content = content_of(group) if view.zarr_format == 2 else group.attrs
        images = content.get("multiscales", [])
        if not isinstance(images, list) or not all(isinstance(image, dict) for image in images):
            continue  # not OME's, so it stays where it is
        if view.zarr_format == 2 and content is not group.attrs:
            add_to(group, group.attrs.pop("ome"), 2)
        elif view.zarr_format == 3 and group.attrs.keys() & set(_OME_KEYS):
            if any(image.get("version", "0.4") != "0.4" for image in images):
                view.note(
                    group.path, "has OME metadata older than 0.4, which OME readers expect only in zarr 2"
                )
                continue
            add_to(group, {key: group.attrs.pop(key) for key in _OME_KEYS if key in group.attrs}, 3)
            for image in images:
                with suppress(AttributeError, LookupError, TypeError):  # such as axes that are only names
                    _name_axes(view, group.path, image)


def _name_axes(view: View, folder: str, image: dict[str, Any]) -> None:
    for dataset in image["datasets"]:
        level = view.nodes.get(join(folder, dataset.get("path", "")))
        if isinstance(level, Array) and len(image["axes"]) == len(level.shape):
            level.dims = tuple(axis["name"] for axis in image["axes"])


def _versioned(key: str, value: Any, version: dict[str, str]) -> Any:
    if key == "multiscales":
        return [_versioned("", image, version) for image in value]
    if not isinstance(value, dict):
        return value
    return {name: item for name, item in value.items() if name != "version"} | version
