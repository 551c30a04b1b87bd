"""OME-Zarr's metadata between the two zarr formats."""

from typing import Any

from nextpix.convert.content.nodes import Array, Group, join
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


def move_metadata(view: View) -> None:
    """OME-Zarr 0.4 lives in zarr 2, and 0.5, with the same content under the key "ome", in zarr 3."""
    groups = [node for node in view.nodes.values() if isinstance(node, Group)]
    if not any("multiscales" in group.attrs or "ome" in group.attrs for group in groups):
        return
    for group in groups:
        if view.zarr_format == 2 and isinstance(group.attrs.get("ome"), dict):
            content = {key: value for key, value in group.attrs.pop("ome").items() if key != "version"}
            group.attrs |= {key: _versioned(key, value, {"version": "0.4"}) for key, value in content.items()}
        elif view.zarr_format == 3 and group.attrs.keys() & set(_OME_KEYS):
            images = group.attrs.get("multiscales", [])
            if any(image.get("version", "0.4") != "0.4" for image in images):
                view.note(
                    group.path, "has OME metadata older than 0.4, which OME readers expect only in zarr 2"
                )
                continue
            content = {
                key: _versioned(key, group.attrs.pop(key), {}) for key in _OME_KEYS if key in group.attrs
            }
            group.attrs["ome"] = {"version": "0.5", **content}
            for image in images:
                for dataset in image.get("datasets", []):
                    level = view.nodes.get(join(group.path, dataset.get("path", "")))
                    if isinstance(level, Array) and len(image.get("axes", [])) == len(level.shape):
                        level.dims = tuple(axis["name"] for axis in image["axes"])


def _versioned(key: str, value: Any, version: dict[str, str]) -> Any:
    if key == "multiscales":
        return [_versioned("", image, version) for image in value]
    if not isinstance(value, dict):
        return value
    return {name: item for name, item in value.items() if name != "version"} | version
