"""The `encoding` argument that makes xarray write nextpix data."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.settings import Settings
from nextpix.stores import xarray_private
from nextpix.stores.configuration import given
from nextpix.stores.conventions import Variable, in_stored_units, packing
from nextpix.stores.named_chunks import choose_grid, inherited_shards, lengths_by_array
from nextpix.stores.request import Request

# These say what the stored numbers mean. Everything else that a variable inherited is about storage.
_PACKING = {"scale_factor", "add_offset", "_Unsigned"}
_MEANING = (*sorted(_PACKING), "dtype", "_FillValue", "missing_value", "units", "calendar")
_ENGINES = ("zarr", "h5netcdf")


def encoding(
    dataset: xarray.Dataset | xarray.DataTree,
    *,
    engine: str = "zarr",
    zarr_format: int = 3,
    access: str = "frames",
    chunks: Shape | Mapping[Hashable, Any] | None = None,
    shards: Shape | Mapping[Hashable, Any] | None = None,
    **settings: Any,
) -> dict[Any, dict[Any, Any]]:
    """For `to_zarr` with the same `zarr_format`, or for `to_netcdf` with `engine="h5netcdf"`.

    Lossless unless asked: `abs_error={"sst": 0.01, "temp*": 0.1}` and `rel_error` go by name or pattern,
    in the units that you see. Coordinates stay exact, and no-data values are kept. The chunks, compression
    and packing that the variables inherited are replaced.

    `chunks` and `shards` are a shape, lengths by dimension (`{"time": 12}`) or shapes by variable. Sharded
    variables stay sharded, unless `shards={}`.
    """
    if engine not in _ENGINES:
        raise SettingsError(f"xarray writes nextpix with the engine 'zarr' or 'h5netcdf', not {engine!r}")
    can_shard = engine == "zarr" and zarr_format == 3
    if shards and not can_shard:
        raise SettingsError("shards need zarr format 3")
    request = Request.of(**settings)
    is_tree = isinstance(dataset, xarray.DataTree)
    groups: dict[str, Any] = {"": dataset}
    if is_tree:
        groups = {node.path: node.to_dataset(inherit=False) for node in dataset.subtree}

    result: dict[str, dict[Hashable, dict[str, Any]]] = {group: {} for group in groups}
    described: dict[str, Variable] = {}
    compressed: dict[str, tuple[xarray.Variable, dict[str, Any]]] = {}
    for group, members in groups.items():
        for name, variable in members.variables.items():
            path, meaning = f"{group}/{name}".lstrip("/"), _meaning(variable)
            described[path] = _described(path, variable, meaning, name in members.coords)
            result[group][name] = meaning | xarray_private.relations(variable)
            # Index coordinates are small, and xarray reads them whenever it opens the store.
            least_axes = 2 if name in members.coords else 1
            if variable.ndim >= least_axes and variable.dtype.kind in "biufc" and variable.size:
                compressed[path] = variable, result[group][name]

    request.check_matches(described.values())
    asked = request.assign(described.values())
    for path in described:
        if described[path].stay_exact and asked[path].loss:
            raise SettingsError(f"{path!r} is a coordinate, and those stay exact")
    sizes = {path: variable.sizes for path, (variable, _) in compressed.items()}
    own_chunks = lengths_by_array("chunks", chunks, sizes)
    own_shards = lengths_by_array("shards", shards, sizes)
    keeps_shards = can_shard and (shards is None or bool(shards))
    for path, (variable, entry) in compressed.items():
        own = _for_stored_values(asked[path], described[path], variable, entry)
        old_shards = inherited_shards(variable.encoding, variable.dims) if keeps_shards else {}
        inner, outer = choose_grid(
            variable.shape, variable.chunks, access, own.level, own_chunks[path], own_shards[path], old_shards
        )
        if engine == "zarr":
            entry |= _for_zarr(own, inner, outer, zarr_format)
        else:
            entry |= _for_netcdf(own, tuple(map(min, inner, variable.shape)))
    return result if is_tree else result[""]


def _meaning(variable: xarray.Variable) -> dict[str, Any]:
    meaning = {key: variable.encoding[key] for key in _MEANING if key in variable.encoding}
    dtype = np.dtype(meaning.get("dtype", variable.dtype))
    if variable.dtype.kind in "SUT" or dtype.kind in "SUOT":
        meaning.pop("dtype", None)  # each format has its own types for text
    elif variable.dtype.kind in "iufc":
        narrows = dtype.kind != variable.dtype.kind or dtype.itemsize < variable.dtype.itemsize
        # Packing suits the file that it came from. xarray would wrap other data that is appended or saved
        # with this encoding, without a word.
        if (narrows or meaning.keys() & _PACKING) and not _needs_packing(variable, meaning):
            return {}
    return meaning


def _needs_packing(variable: xarray.Variable, meaning: dict[str, Any]) -> bool:
    """A valid range in packed units stays in the attributes, where it could mask the unpacked values."""
    low, high = _whole_range(variable)
    first, last = _unpacked(variable, (low, high))
    if low <= first and last <= high:
        return False
    return bool(((variable < low) | (variable > high)).any()) and xarray_private.survives(variable, meaning)


def _whole_range(variable: xarray.Variable) -> tuple[float, float]:
    """The valid range, as far as it is declared in whole numbers, as that of packed values is."""
    limits: Any = [np.ravel(variable.attrs.get(key, ())) for key in ("valid_range", "valid_min", "valid_max")]
    both, low, high = (list(map(int, values if values.dtype.kind in "iu" else ())) for values in limits)
    return min(both + low, default=-math.inf), max(both + high, default=math.inf)


def _unpacked(variable: xarray.Variable, numbers: tuple[float, ...]) -> list[float]:
    """In order, and rounded as xarray rounded the variable's own values."""
    values = np.array(numbers, variable.dtype if variable.dtype.kind == "f" else float)
    values *= np.ravel(variable.encoding.get("scale_factor", 1))[0]
    values += np.ravel(variable.encoding.get("add_offset", 0))[0]
    return sorted(values.tolist())


def _described(path: str, variable: xarray.Variable, entry: dict[str, Any], is_coordinate: bool) -> Variable:
    """For choosing which variables a bound reaches."""
    dtype = variable.dtype if variable.dtype.kind in "biufc" else np.dtype(object)
    inherited = np.dtype(variable.encoding.get("dtype", dtype))
    if dtype.kind == "f" and inherited.kind in "iu" and packing(variable.encoding) == (1, 0):
        dtype = inherited  # labels with gaps became floats, but are still labels
    naming = {key: variable.encoding[key] for key in ("coordinates", "bounds") if key in variable.encoding}
    attributes = {**naming, **entry, **variable.attrs}
    reading: Any = {"read": variable.__getitem__, "may_be_filled_later": True}
    return Variable(path, variable.shape, dtype, attributes, stay_exact=is_coordinate, **reading)


def _for_stored_values(
    settings: Settings, described: Variable, variable: xarray.Variable, entry: dict[str, Any]
) -> Settings:
    if settings.loss and packing(variable.encoding) != packing(entry):  # its range meant the packed values
        ends = filter(math.isfinite, _unpacked(variable, _whole_range(variable)))
        settings = replace(settings, limits=(*(settings.limits or ()), *ends))
    return in_stored_units(settings, replace(described, dtype=np.dtype(entry.get("dtype", variable.dtype))))


def _for_zarr(settings: Settings, chunks: Shape, shards: Shape | None, zarr_format: int) -> dict[str, Any]:
    from nextpix.zarr.storage import codec_arguments

    grid = {"chunks": chunks, "shards": shards} if shards else {"chunks": chunks}
    return grid | codec_arguments(settings, zarr_format)


def _for_netcdf(settings: Settings, chunks: Shape) -> dict[str, Any]:
    from nextpix.hdf5 import Nextpix

    return {"chunksizes": chunks, **Nextpix(**given(settings))}
