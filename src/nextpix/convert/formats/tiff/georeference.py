"""What a GeoTIFF's tags say of its place on Earth and of its bands, read as GDAL reads them."""

from __future__ import annotations

import dataclasses
import io
import json
import re
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from nextpix.grid import Shape

_KEY_TAGS = {
    "GeoKeyDirectoryTag": (34735, "H"),
    "GeoDoubleParamsTag": (34736, "d"),
    "GeoAsciiParamsTag": (34737, "s"),
}
TAGS = {"ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", *_KEY_TAGS}
_MODEL_TYPE, _RASTER_TYPE, _GEOGRAPHIC_SYSTEM, _PROJECTED_SYSTEM = 1024, 1025, 2048, 3072
_PROJECTED, _GEOGRAPHIC, _PIXEL_IS_POINT, _USER_DEFINED = 1, 2, 2, 32767


@dataclass(frozen=True)
class Georeference:
    tags: dict[str, Any]
    keys: dict[int, int]  # those that are one small number
    transform: np.ndarray | None  # (2, 3): x and y from column, row and 1, counted from the outer corner
    ties: np.ndarray  # (n, 6): column, row, 0, x, y, z

    @classmethod
    def of(cls, tags: dict[str, Any]) -> Georeference | None:
        try:
            entries = np.array(tags.get("GeoKeyDirectoryTag", ()), int)[4:]
            entries = entries[: len(entries) // 4 * 4].reshape(-1, 4).tolist()
            ties = np.array(tags.get("ModelTiepointTag", ()), float).reshape(-1, 6)
            transform = _transform(tags, ties)
        except (LookupError, TypeError, ValueError):
            return None
        keys = {key: value for key, location, _, value in entries if not location}
        if not (keys or len(ties) or transform is not None):
            return None
        if keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT:  # then its tags count from a pixel's centre
            ties[:, :2] += 0.5
            if transform is not None:
                transform[:, 2] -= transform[:, 0] * 0.5 + transform[:, 1] * 0.5
        return cls(tags, keys, transform, ties)

    @property
    def pixel_is(self) -> str:
        return "Point" if self.keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT else "Area"

    def resized(self, full: Shape, shape: Shape) -> Georeference:
        """For an overview."""
        across, down = full[1] / shape[1], full[0] / shape[0]
        transform = None if self.transform is None else self.transform * (across, down, 1)
        return dataclasses.replace(self, transform=transform, ties=self.ties / (across, down, 1, 1, 1, 1))

    def centres(self, rows: int, columns: int) -> dict[str, np.ndarray]:
        """None for a rotated grid, where each pixel would need its own two."""
        if self.transform is None or self.transform[0, 1] or self.transform[1, 0]:
            return {}
        (across, _, left), (_, down, top) = self.transform
        return {
            "y": np.arange(rows) * down + (top + down / 2),
            "x": np.arange(columns) * across + (left + across / 2),
        }

    def axis_attributes(self, axis: str) -> dict[str, str]:
        name, side = ("longitude", "east") if axis == "x" else ("latitude", "north")
        known = {
            _GEOGRAPHIC: {"standard_name": name, "units": f"degrees_{side}"},
            _PROJECTED: {"standard_name": f"projection_{axis}_coordinate"},
        }
        return {"axis": axis.upper()} | known.get(self.keys.get(_MODEL_TYPE, 0), {})

    def grid_attributes(self) -> dict[str, str]:
        """In rioxarray's form: GDAL's six numbers, or else the ground control points as GeoJSON."""
        if self.transform is not None:
            return {"GeoTransform": " ".join(map(repr, self.transform[:, [2, 0, 1]].ravel().tolist()))}
        points = [
            {
                "type": "Feature",
                "properties": {"id": str(number), "info": "", "row": row, "col": column},
                "geometry": {"type": "Point", "coordinates": place},
            }
            for number, (column, row, _, *place) in enumerate(self.ties.tolist(), 1)
        ]
        return {"gcps": json.dumps({"type": "FeatureCollection", "features": points})} if points else {}

    def system_attributes(self, note: Callable[[str], None]) -> dict[str, str]:
        """Only GDAL's tables can spell a system out. Without them its EPSG code does for most readers."""
        try:
            text = _by_gdal(self.tags) if self.keys else ""
        except ImportError:
            is_geographic = self.keys.get(_MODEL_TYPE) == _GEOGRAPHIC
            code = self.keys.get(_GEOGRAPHIC_SYSTEM if is_geographic else _PROJECTED_SYSTEM, 0)
            if 0 < code < _USER_DEFINED:
                return {"spatial_ref": f"EPSG:{code}"}
            note("has its own reference system, which xarray gets only after pip install 'nextpix[formats]'")
            return {}
        except (OSError, TypeError, ValueError, struct.error) as error:
            note(f"has a reference system that cannot be read: {error}")
            return {}
        return {"crs_wkt": text, "spatial_ref": text} if text else {}


def _transform(tags: dict[str, Any], ties: np.ndarray) -> np.ndarray | None:
    across, down = np.array(tags.get("ModelPixelScaleTag", (0, 0)), float)[:2]
    if across and down and len(ties):
        column, row, _, x, y, _ = ties[0]
        down = -abs(down)  # GDAL takes a negative one for a writer's mistake
        return np.array([[across, 0, x - column * across], [0, down, y - row * down]])
    if "ModelTransformationTag" in tags:
        return np.array(tags["ModelTransformationTag"], float).reshape(4, 4)[:2, [0, 1, 3]]
    return None


def _by_gdal(tags: dict[str, Any]) -> str:
    """From a TIFF of one pixel with the same keys, so that the source need not be at hand."""
    import rasterio
    import tifffile

    given = ((*tag, tags[name]) for name, tag in _KEY_TAGS.items() if name in tags)
    keys = [
        (code, kind, np.size(value), str(value).encode() if kind == "s" else value, False)
        for code, kind, value in given
    ]
    tifffile.imwrite(content := io.BytesIO(), np.zeros((1, 1), "u1"), extratags=keys, metadata=None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.MemoryFile(content.getvalue()) as file, file.open(driver="GTiff") as pixel:
            return pixel.crs.to_wkt() if pixel.crs else ""


def no_data(tag: Any) -> int | float | None:
    text = str(tag).replace(",", ".").strip().upper()
    # As Windows once printed them.
    text = text.replace("1.#INF", "INF").replace("1.#QNAN", "NAN").replace("1.#IND", "NAN")
    try:
        return int(text) if re.fullmatch(r"-?\d{16,20}", text) else float(text)
    except ValueError:
        return None


def band_attributes(tags: dict[str, Any], count: int) -> dict[str, Any]:
    """Scales, offsets, names and units, under CF's names where all bands agree, and otherwise as lists."""
    items: list[ElementTree.Element] = []
    with suppress(ElementTree.ParseError):
        items = ElementTree.fromstring(str(tags.get("GDAL_METADATA"))).findall("Item")
    given = {(item.get("role"), item.get("sample")): item.text or "" for item in items}
    found: dict[str, Any] = {}
    for role, usual, one, many in (
        ("scale", 1.0, "scale_factor", "scales"),
        ("offset", 0.0, "add_offset", "offsets"),
        ("description", "", "long_name", "long_name"),
        ("unittype", "", "units", "units"),
    ):
        with suppress(ValueError):
            values = [type(usual)(given.get((role, str(band)), usual)) for band in range(count)]
            if set(values) != {usual} and (usual == "" or np.isfinite(values).all()):
                found |= {one: values[0]} if len(set(values)) == 1 else {many: values}
    if found.keys() & {"scales", "offsets"}:  # xarray must not apply only one of the two
        for one, many in (("scale_factor", "scales"), ("add_offset", "offsets")):
            found |= {many: [found.pop(one)] * count} if one in found else {}
    return found
