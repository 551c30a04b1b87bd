"""Variables that are packed with float32 numbers.

xarray unpacks them in the type of `scale_factor`. From JSON that is always float64, which gives other values.
So zarr holds them unpacked, wherever the packed integers can be had back.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nextpix.convert.content import blocks, digest
from nextpix.convert.content.nodes import Array
from nextpix.convert.content.view import derived
from nextpix.convert.options import Resources
from nextpix.grid import Region

FACTORS = ("scale_factor", "add_offset")
PACKED_ATTRIBUTES = (*FACTORS, "_Unsigned", "_FillValue", "missing_value")
Read = Callable[[Region], np.ndarray]


def is_in_float32(array: Array) -> bool:
    """Whether xarray unpacks it to float32. Wider integers it takes to float64, as it does from zarr."""
    factors = [np.asarray(array.attrs[name]) for name in FACTORS if name in array.attrs]
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize == 4 and len(factors) == 2
    are_single = all(factor.size == 1 and factor.dtype.str[1:] == "f4" for factor in factors)
    return "scale_factor" in array.attrs and are_single and array.dtype.kind in "iuf" and not is_wide


def changes_nothing(array: Array) -> bool:
    factors = [np.ravel(array.attrs.get(name, 0))[0] for name in FACTORS]
    return array.dtype.str[1:] == "f4" and factors == [1, 0]


def unpacked(array: Array) -> Array | None:
    table = _table(array.dtype, array.attrs)
    if table is None or not _stays_valid(table, array):
        return None
    attrs = {name: value for name, value in array.attrs.items() if name not in PACKED_ATTRIBUTES}
    if "_FillValue" in array.attrs:
        attrs["_FillValue"] = np.float32("nan")
    if "missing_value" in array.attrs:
        numbers = _numbers(array.dtype, array.attrs)
        marks = [table[numbers == mark][:1] for mark in np.ravel(array.attrs["missing_value"])]
        attrs["missing_value"] = np.concatenate(
            [mark if mark.size else [np.nan] for mark in marks], dtype="f4"
        )
    fill = table[_place(np.array(array.fill, array.dtype))]
    return derived(array, functools.partial(_unpack, table), dtype=table.dtype, fill=fill, attrs=attrs)


def repacked(array: Array, dtype: np.dtype, attrs: Mapping[str, Any]) -> Array | None:
    """None if it has been given values that its packing lacks."""
    table = _table(dtype, attrs)
    if table is None or array.dtype.str[1:] != "f4":
        return None
    order = np.argsort(_bits(table))
    pack = functools.partial(_pack, _bits(table)[order], order.astype(f"u{dtype.itemsize}"), dtype)
    for region in blocks.written_regions(array, digest.usual_cell(array), Resources(1)):
        values = array.read(region)
        if not digest.same_values(table[_place(pack(lambda _: values, region))], values):  # noqa: B023
            return None
    blank = np.array(array.fill or 0, "f4")
    fill = pack(lambda _: blank, ())
    if not digest.same_values(table[_place(fill)], blank) and array.list_chunks() is not None:
        return None
    return dataclasses.replace(derived(array, pack), dtype=dtype, fill=fill[()])


def _table(dtype: np.dtype, attrs: Mapping[str, Any]) -> np.ndarray | None:
    """The value of each bit pattern, by xarray's arithmetic. None unless all differ."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    with np.errstate(all="ignore"):
        table = _numbers(dtype, attrs).astype("f4") * np.ravel(attrs["scale_factor"]).astype("f4")
        if "add_offset" in attrs:
            table += np.ravel(attrs["add_offset"]).astype("f4")
    marks = [np.asarray(attrs[name]) for name in ("_FillValue", "missing_value") if name in attrs]
    if any(mark.dtype.kind not in "iuf" for mark in marks) or not np.isfinite(table).all():
        return None
    if "_FillValue" in attrs:
        table[np.isin(_patterns(dtype.kind, dtype.itemsize), attrs["_FillValue"])] = np.nan
    return table if np.unique(table).size == table.size else None


def _patterns(kind: str, size: int) -> np.ndarray:
    return np.arange(256**size, dtype=f"u{size}").view(f"{kind}{size}")


def _numbers(dtype: np.dtype, attrs: Mapping[str, Any]) -> np.ndarray:
    sign = "".join(np.ravel(attrs.get("_Unsigned", "")).astype(str))
    return _patterns({"true": "u", "false": "i"}.get(sign, dtype.kind), dtype.itemsize)


def _stays_valid(table: np.ndarray, array: Array) -> bool:
    """The valid range stays in packed units, as xarray shows it. It must not then mask good values."""
    limits = [np.ravel(array.attrs.get(name, [])) for name in ("valid_range", "valid_min", "valid_max")]
    both, least, most = (limit.tolist() if limit.dtype.kind in "iu" else list[int]() for limit in limits)
    low, high = (*both[:1], *least, -np.inf)[0], (*both[1:], *most, np.inf)[0]
    numbers = _numbers(array.dtype, array.attrs).astype(int)
    good = table[(low <= numbers) & (numbers <= high)]
    return not ((good < low) | (good > high)).any()


def _place(packed: np.ndarray) -> np.ndarray:
    return packed.astype(f"u{packed.dtype.itemsize}")


def _bits(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, "f4").view("u4")


def _unpack(table: np.ndarray, read: Read, region: Region) -> np.ndarray:
    return np.asarray(table[_place(read(region))])


def _pack(bits: np.ndarray, places: np.ndarray, dtype: np.dtype, read: Read, region: Region) -> np.ndarray:
    found = np.searchsorted(bits[:-1], _bits(read(region)))
    return np.asarray(places[found]).astype(dtype)
