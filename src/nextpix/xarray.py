"""The `encoding` argument that makes xarray write nextpix data. Importing this lets it read netCDF too."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.hdf5 import Nextpix, in_xarray  # noqa: F401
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

    Lossless unless asked: `abs_error={"sst": 0.01, "temp*": 0.1}` and the other bounds go by name or pattern,
    in the units that you see. Coordinates stay exact, and no-data values are kept. The chunks, compression
    and packing that the variables inherited are replaced. `bounds="bounds.toml"` takes a bounds file, for
    the variables that those settings leave open.

    `chunks` and `shards` are a shape, lengths by dimension (`{"time": 12}`) or shapes by variable. Sharded
    variables stay sharded, unless `shards={}`.
    """
    if not isinstance(dataset, xarray.Dataset | xarray.DataTree):
        raise SettingsError("encoding takes a Dataset or a DataTree; for a DataArray, pass its to_dataset()")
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
        if narrows or meaning.keys() & _PACKING:
            return _widened(variable, meaning) if _needs_packing(variable, meaning) else {}
    return meaning


def _needs_packing(variable: xarray.Variable, meaning: dict[str, Any]) -> bool:
    """A valid range in packed units stays in the attributes, where it may mask other values than it did."""
    (low, high), (first, last) = _whole_range(variable), _unpacked_range(variable)
    if [low, high] == [first, last]:
        return False
    differs = ((variable < low) | (variable > high)) != ((variable < first) | (variable > last))
    return bool(differs.any()) and xarray_private.survives(variable, meaning)


def _widened(variable: xarray.Variable, meaning: dict[str, Any]) -> dict[str, Any]:
    """The same scale and offset in a type that does not overflow. xarray would unpack int32 as float64."""
    if np.dtype(meaning.get("dtype", variable.dtype)).kind == "f":
        return meaning
    low, high = _whole_range(variable)
    kept = ("scale_factor", "add_offset", *(["_Unsigned"] if high < low else []))
    wide = {"dtype": np.dtype(np.int64), "_FillValue": np.iinfo(np.int64).min}
    return {key: meaning[key] for key in kept if key in meaning} | wide


def _whole_range(variable: xarray.Variable) -> tuple[float, float]:
    """The valid range, as far as it is declared in whole numbers, as that of packed values is."""
    limits: Any = [np.ravel(variable.attrs.get(key, ())) for key in ("valid_range", "valid_min", "valid_max")]
    both, low, high = (list(map(int, values if values.dtype.kind in "iu" else ())) for values in limits)
    return max(both[:1] + low, default=-math.inf), min(both[1:] + high, default=math.inf)


def _unpacked_range(variable: xarray.Variable) -> list[float]:
    """In order, and rounded as xarray rounded the variable's own values."""
    low, high = _whole_range(variable)
    if high < low and "_Unsigned" in variable.encoding:  # it is stored with a sign, like the values
        high += 1 << 8 * np.dtype(variable.encoding["dtype"]).itemsize
    values = np.array([low, high], variable.dtype if variable.dtype.kind == "f" else float)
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
    if settings.noise and packing(variable.encoding) != (1, 0):
        raise SettingsError(
            f"noise is given in stored counts, but {described.name!r} was unpacked when it was read; "
            "open its file with mask_and_scale=False"
        )
    if settings.loss and packing(variable.encoding) != packing(entry):  # its range meant the packed values
        ends = filter(math.isfinite, _unpacked_range(variable))
        settings = replace(settings, limits=(*(settings.limits or ()), *ends))
    stored = in_stored_units(settings, replace(described, dtype=np.dtype(entry.get("dtype", variable.dtype))))
    if packing(entry) == (1, 0):
        return stored
    # Readers unpack it as coarsely as before it was widened.
    narrow = in_stored_units(
        settings, replace(described, dtype=np.dtype(variable.encoding.get("dtype", float)))
    )
    return replace(stored, abs_error=narrow.abs_error, rel_error=narrow.rel_error)


def _for_zarr(settings: Settings, chunks: Shape, shards: Shape | None, zarr_format: int) -> dict[str, Any]:
    from nextpix.zarr.storage import codec_arguments

    grid = {"chunks": chunks, "shards": shards} if shards else {"chunks": chunks}
    return grid | codec_arguments(settings, zarr_format)


def _for_netcdf(settings: Settings, chunks: Shape) -> dict[str, Any]:
    return {"chunksizes": chunks, **Nextpix(**given(settings))}
