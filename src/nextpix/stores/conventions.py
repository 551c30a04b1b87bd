"""What an array's attributes say about its values: no-data marks, packing, coordinates and labels."""

import base64
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextpix.errors import SettingsError
from nextpix.settings import Settings

# Compared in lower case and without underscores.
_NO_DATA = {"fillvalue", "missingvalue", "nodata", "nodatavalue", "nodatavals", "gdalnodata", "blank"}
_NAMING_COORDINATES = ("coordinates", "bounds", "climatology")
_LABEL_ATTRIBUTES = {"flag_values", "flag_masks", "flag_meanings", "image-label"}
# Some instruments keep text in a 2-D array of bytes named Metadata.
_LABEL_NAME = re.compile(r"label|mask|segmentation|(flags?|metadata)$", re.IGNORECASE)
_LABEL_WORD = re.compile(r"\b(label|mask|flag|code|id|category|class|classification)s?\b", re.IGNORECASE)
_DESCRIBING = ("long_name", "description", "units")
_FLOAT_LABEL_NAME = re.compile(r"(label|mask|segmentation)s?$", re.IGNORECASE)  # LANDMASK, not masked_sst
_COORDINATE_UNITS = re.compile(r"degrees?_?(north|east|N|E)$|\w+ since ")
_COORDINATE_NAME = re.compile(r"(nav_|x)?(lat|latitude|lon|long|longitude)(_[uv])?", re.IGNORECASE)


@dataclass(frozen=True)
class Variable:
    """An array as it is stored: packed values keep their integer dtype."""

    name: str  # its path, with slashes
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: Mapping[str, Any] = field(default_factory=dict)
    stay_exact: bool = False  # the format itself says that it holds coordinates or labels
    links: Sequence[str] = ()  # other paths that lead to it

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, str) else ""


def measured_images(variables: Iterable[Variable]) -> list[Variable]:
    """The arrays of two or more dimensions that are neither coordinates nor labels."""
    variables = list(variables)
    coordinates = {
        name.rpartition("/")[2]
        for variable in variables
        for attribute in _NAMING_COORDINATES
        for name in variable.text(attribute).split()
    }
    return [
        variable
        for variable in variables
        if len(variable.shape) >= 2
        and variable.dtype.kind in "iufc"
        and variable.basename not in coordinates
        and not (variable.stay_exact or _is_coordinate(variable) or _is_label(variable))
    ]


def _is_coordinate(variable: Variable) -> bool:
    return bool(
        variable.text("CLASS") == "DIMENSION_SCALE"
        or variable.text("standard_name") in ("latitude", "longitude")
        or _COORDINATE_UNITS.match(variable.text("units"))
        or _COORDINATE_NAME.fullmatch(variable.basename)
    )


def _is_label(variable: Variable) -> bool:
    if _LABEL_ATTRIBUTES & variable.attributes.keys() or "enum" in (variable.dtype.metadata or {}):
        return True
    is_whole = variable.dtype.kind in "iu"
    is_described_so = any(_LABEL_WORD.search(variable.text(name)) for name in _DESCRIBING)
    if is_whole and is_described_so and packing(variable.attributes) == (1, 0):
        return True
    pattern = _LABEL_NAME if is_whole else _FLOAT_LABEL_NAME
    return any(map(pattern.search, (variable.name, *variable.links)))


def no_data_values(attributes: Mapping[str, Any]) -> list[int | float]:
    return [
        number
        for name, value in attributes.items()
        if str(name).lower().replace("_", "") in _NO_DATA
        for number in _numbers(value)
    ]


def _numbers(value: Any) -> Iterator[int | float]:
    for item in np.array(value, object).ravel():
        item = item.item() if isinstance(item, np.generic) else item
        if isinstance(item, bytes):
            item = item.decode(errors="replace")
        if isinstance(item, str):
            item = _parse_number(item.strip(" \0\n"))
        if isinstance(item, (int, float)) and not isinstance(item, bool):
            yield item


def _parse_number(text: str) -> int | float | None:
    if re.fullmatch(r"[A-Za-z0-9+/]{11}=", text):  # how xarray stores a float _FillValue in zarr 3
        return struct.unpack("<d", base64.b64decode(text))[0]
    try:
        return int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text)
    except ValueError:
        return None


def packing(attributes: Mapping[str, Any]) -> tuple[float, float]:
    """The scale and offset that turn stored values into those that the user sees."""
    scale = next(_numbers(attributes.get("scale_factor")), 1)
    offset = next(_numbers(attributes.get("add_offset")), 0)
    return float(scale), float(offset)


def in_stored_units(settings: Settings, variable: Variable) -> Settings:
    """Settings for the stored values, from settings in the units that the user sees."""
    if not settings.loss:
        return settings
    unsigned = {"true": "u", "false": "i"}.get(variable.text("_Unsigned").lower())
    if unsigned and variable.dtype.kind in "iu" and variable.dtype.kind != unsigned:
        raise SettingsError(
            f"{variable.name!r} is stored with another sign than it is read with (_Unsigned), "
            "so a bound would not hold; leave it lossless"
        )
    scale, offset = packing(variable.attributes)
    if (scale, offset) == (1, 0) or settings.bottleneck:
        return settings
    if scale == 0 or not np.isfinite([scale, offset]).all():
        raise SettingsError(
            f"{variable.name!r} has an unusable scale_factor or add_offset; leave it lossless"
        )
    # Readers unpack in floating point, up to 16 bits in float32. Their rounding must fit in the bound too.
    is_integer = variable.dtype.kind in "iu"
    single = variable.dtype.itemsize <= (2 if is_integer else 4)
    rounding = 2 * float(np.finfo(np.float32 if single else np.float64).eps)
    ((name, bound),) = settings.loss.items()
    if name == "rel_error":
        if offset:
            raise SettingsError(
                f"{variable.name!r} is packed with an add_offset, so rel_error would not hold; use abs_error"
            )
        stored = bound - rounding
    else:
        largest = 2.0 ** (8 * variable.dtype.itemsize) if is_integer else 0
        stored = (bound - rounding * abs(offset)) / abs(scale) - rounding * min(largest, 2.0**32)
    change: dict[str, Any] = {name: stored if stored > 0 else None}
    return replace(settings, **change)
