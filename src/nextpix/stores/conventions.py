"""What an array's attributes say about its values: no-data marks, packing and valid ranges."""

import base64
import math
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextpix.errors import SettingsError
from nextpix.grid import Region
from nextpix.settings import BOUNDS, Settings

SATURATION = "saturation_value"  # in stored units; no other value may be rounded to it
PYRAMID_LEVEL = "pyramid_level"  # 1 and up for a smaller copy of another array
SERIES_FILES = "series_files"  # of an array that was joined from files: the name of each plane's
SERIES_RANGES = "series_valid_ranges"  # and each `[valid_min, valid_max]` among them, if those differ
_MOST_RANGES = 256  # each chunk's header has their ends
# Compared in lower case and without underscores.
_NO_DATA = {"fillvalue", "missingvalue", "nodata", "nodatavalue", "nodatavals", "gdalnodata", "blank"}
_BIG_DATA_VIEWER = re.compile(r"(^|/)t\d{5}/s\d+/\d+/cells$")
_NAMELESS = re.compile(r"\d*|(band_)?data|images?|frames|volume|main|exported_data|arr_0", re.IGNORECASE)


@dataclass(frozen=True)
class Variable:
    """An array as it is stored: packed values keep their integer dtype."""

    name: str  # its path, with slashes
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: Mapping[str, Any] = field(default_factory=dict)
    stay_exact: bool = False  # the format itself says that it holds coordinates or labels
    links: Sequence[str] = ()  # other paths that lead to it
    read: Callable[[Region], Any] | None = field(default=None, compare=False)
    may_be_filled_later: bool = False  # so a blank array says nothing about what it is for
    file: str = ""  # its file's path within the tree that is converted, with slashes
    is_alone: bool = False  # the only array in its file, so the file's name is also its own
    new_paths: Sequence[str] = ()  # where a conversion puts it; they name it, but say nothing about it

    @property
    def paths(self) -> tuple[str, ...]:
        return self.name, *self.links

    @property
    def could_be_image(self) -> bool:
        return len(self.shape) >= 2 and self.dtype.kind in "iufc"

    @property
    def is_named_by_its_file(self) -> bool:
        """As the one array of a TIFF is, whose own name tells nothing."""
        return bool(self.file and _NAMELESS.fullmatch(self.basename))

    @property
    def file_stem(self) -> str:
        return re.sub(r"(?i)(\.ome|\.zarr)*\.\w+$", "", self.file.rpartition("/")[2])

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, str) else ""


def sliceable(data: Any) -> Any:
    """A user's array, unread if it has a shape and a dtype."""
    if hasattr(data, "shape") and isinstance(getattr(data, "dtype", None), np.dtype):
        return data
    try:
        return np.asarray(data)
    except ValueError as error:
        raise SettingsError(f"the frames or rows must all have one shape ({error})") from None


def attributes_of(data: Any) -> Mapping[str, Any]:
    """Those of an h5py, zarr, xarray or netCDF4 array."""
    return data.__dict__ if hasattr(data, "ncattrs") else getattr(data, "attrs", {})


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


def keeping_meaning(settings: Settings, variable: Variable) -> Settings:
    """Lossy settings that also respect the variable's no-data values, its zero and its valid range."""
    if not settings.loss or variable.dtype.kind == "b":
        return settings
    scale, offset = packing(variable.attributes)
    if scale == 0 or not np.isfinite([scale, offset]).all():
        raise SettingsError(
            f"{variable.name!r} has an unusable scale_factor or add_offset; leave it lossless"
        )
    keep, dtype = no_data_values(variable.attributes), _dtype_as_read(variable)
    keep += _numbers(variable.attributes.get(SATURATION))
    valid, limits = _valid_range(variable, dtype)
    limits += _ends_of_its_planes(variable, dtype)
    if offset or (scale != 1 and not settings.loss.keys() & BOUNDS):  # a bound spares a stored 0 anyway
        limits += _zero(scale, offset)
    if dtype.kind in "iu":  # whole numbers, which a codec stores in fewer bytes
        ends = np.iinfo(dtype)
        sides = (side(limit) for limit in limits for side in (math.floor, math.ceil))
        limits = [side for side in sides if ends.min <= side <= ends.max]
    if dtype != variable.dtype:
        if (settings.rel_error or settings.noise_error) and dtype.kind == "i":
            raise SettingsError(
                f"{variable.name!r} is stored without the sign that it is read with (_Unsigned), "
                f"so {next(iter(settings.loss))} would not hold; use abs_error"
            )
        # Neighbours in storage are far apart for the reader where the sign flips.
        limits += [ends.min, ends.max - 1, ends.max]
        if not 0 <= valid[0] <= valid[1] < 1 << (8 * dtype.itemsize - 1):
            limits += [end + step for end in filter(math.isfinite, valid) for step in (-1, 0, 1)]
            valid = (-math.inf, math.inf)
        limits, keep = ([_wrapped(number, variable.dtype) for number in some] for some in (limits, keep))
    limits += [*(settings.limits or ()), *(valid if settings.valid_range else ())]
    fences = Settings.of(valid_range=settings.valid_range or valid, limits=sorted(limits))
    settings = replace(settings, valid_range=fences.valid_range, limits=fences.limits)
    return settings.keeping(*keep) if keep else settings


def _dtype_as_read(variable: Variable) -> np.dtype:
    """Classic netCDF and Java have no unsigned types, so their writers store the same bits as signed."""
    kind = {"true": "u", "false": "i"}.get(variable.text("_Unsigned").lower(), variable.dtype.kind)
    if _BIG_DATA_VIEWER.search(variable.name) and variable.dtype.itemsize == 2:
        kind = "u"
    if variable.dtype.kind not in "iu" or kind == variable.dtype.kind:
        return variable.dtype
    return np.dtype(f"{kind}{variable.dtype.itemsize}")


def _wrapped(number: int | float, dtype: np.dtype) -> int | float:
    """The number with the same bits in `dtype`."""
    if not math.isfinite(number) or number % 1:
        return number
    least = np.iinfo(dtype).min
    return (int(number) - least) % (1 << 8 * dtype.itemsize) + least


def _zero(scale: float, offset: float) -> list[float]:
    """Where the stored values pass zero, also for a reader that unpacks in float32."""
    place = -offset / scale
    if not abs(place) < 2.0**64:
        return []
    near = round(place)
    with np.errstate(all="ignore"):
        is_exact = not any(kind(near) * kind(scale) + kind(offset) for kind in (np.float32, np.float64))
    return [near - 0.5, near, near + 0.5] if abs(place - near) < 0.01 and not is_exact else [place]


def _valid_range(variable: Variable, dtype: np.dtype) -> tuple[tuple[float, float], list[float]]:
    """The stored values that may be valid, and limits that keep each reading of the attributes true."""
    readings = _readings_of_range(variable, dtype)
    ends = [end for reading in readings for end in reading]
    if len(readings) == 1 and ends[0] <= ends[1]:
        low, high = ends
        if dtype.kind in "iu":  # an end that cuts nothing off need not be stored
            low = math.ceil(low) if low > np.iinfo(dtype).min else -math.inf
            high = math.floor(high) if high < np.iinfo(dtype).max else math.inf
        if low <= high:
            return (low, high), []
    margin = 0.5 if dtype.kind in "iu" else 0  # so that the invalid neighbour is a limit too
    limits = [end for low, high in readings for end in (low, low - margin, high, high + margin)]
    hull = (min(ends), max(ends)) if len(readings) > 1 else (-math.inf, math.inf)
    return hull, list(filter(math.isfinite, limits))


def _ends_of_its_planes(variable: Variable, dtype: np.dtype) -> Iterator[float]:
    """A value that crosses none of them stays in the range of its own file."""
    ranges = variable.attributes.get(SERIES_RANGES, ())
    if len(ranges) > _MOST_RANGES:
        raise SettingsError(
            f"the planes of {variable.name!r} have {len(ranges)} valid ranges, more than a lossy array can "
            "respect; convert its files with --no-series"
        )
    for low, high in ranges:
        own = {**variable.attributes, "valid_min": low, "valid_max": high}
        valid, limits = _valid_range(replace(variable, attributes=own), dtype)
        yield from filter(math.isfinite, (*valid, *limits))


def _readings_of_range(variable: Variable, dtype: np.dtype) -> list[tuple[float, float]]:
    """In stored units. CF gives a packed variable's range in those, but many files give it unpacked."""

    def finite(name: str) -> list[int | float]:
        return list(filter(math.isfinite, _numbers(variable.attributes.get(name))))

    pair = list(_numbers(variable.attributes.get("valid_range")))
    pair = pair if len(pair) == 2 else [math.nan, math.nan]
    low = max([*filter(math.isfinite, pair[:1]), *finite("valid_min")], default=-math.inf)
    high = min([*filter(math.isfinite, pair[1:]), *finite("valid_max")], default=math.inf)
    given = list(filter(math.isfinite, (low, high)))
    are_whole = all(isinstance(end, int) for end in given)
    stored = (_wrapped(low, dtype), _wrapped(high, dtype)) if dtype != variable.dtype else (low, high)
    scale, offset = packing(variable.attributes)
    if (scale, offset) == (1, 0) or not given:
        return [stored]
    first, last = sorted((end - offset) / scale for end in (low, high))
    if dtype.kind in "iu":
        ends = np.iinfo(dtype)
        if are_whole and not all(ends.min - 1 <= (end - offset) / scale <= ends.max + 1 for end in given):
            return [stored]
        if any(end % 1 for end in given):
            return [(first, last)]
    return [stored, (first, last)]


def in_stored_units(settings: Settings, variable: Variable) -> Settings:
    """Settings for the stored values, from settings in the units that the user sees."""
    if not settings.loss:
        return settings
    settings = keeping_meaning(settings, variable)
    scale, offset = packing(variable.attributes)
    if (scale, offset) == (1, 0) or settings.bottleneck or settings.noise:  # noise is in stored counts
        return settings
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
