"""The `encoding` argument that makes xarray write nextpix data."""

import dataclasses
import math
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray

from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.settings import Settings
from nextpix.stores.chunk_shape import choose_chunks, image_axes
from nextpix.stores.configuration import given
from nextpix.stores.conventions import Variable, in_stored_units
from nextpix.stores.request import Request

# These say what the stored numbers mean. Everything else that a variable inherited is about storage.
_MEANING = (
    "dtype",
    "_FillValue",
    "missing_value",
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "units",
    "calendar",
)
_ENGINES = ("zarr", "h5netcdf")


def encoding(
    dataset: xarray.Dataset,
    *,
    engine: str = "zarr",
    zarr_format: int = 3,
    access: str = "frames",
    **settings: Any,
) -> dict[Hashable, dict[str, Any]]:
    """For `to_zarr` with the same `zarr_format`, or for `to_netcdf` with `engine="h5netcdf"`.

    Lossless unless asked: `abs_error={"sst": 0.01, "temp*": 0.1}` and `rel_error` go by name or pattern,
    in the units that you see. Coordinates stay exact, and no-data values are kept. The chunks and
    compression that the variables inherited are replaced. Their packing stays if it loses nothing, and
    finding that out reads a packed variable once.
    """
    if engine not in _ENGINES:
        raise SettingsError(f"xarray writes nextpix with the engine 'zarr' or 'h5netcdf', not {engine!r}")
    request = Request.of(**settings)
    result = {name: _meaning(variable) for name, variable in dataset.variables.items()}
    stored = {name: _as_stored(name, dataset, meaning) for name, meaning in result.items()}
    request.check_matches(stored.values())
    asked = request.assign(stored.values())
    for name, variable in stored.items():
        result[name] |= _relations(dataset.variables[name])
        if name in dataset.coords and asked[variable.name].loss:
            raise SettingsError(f"{name!r} is a coordinate, and those stay exact")
        # Index coordinates are small, and xarray reads them whenever it opens the store.
        is_compressed = len(variable.shape) >= (2 if name in dataset.coords else 1)
        if is_compressed and variable.dtype.kind in "biufc" and all(variable.shape):
            own = in_stored_units(asked[variable.name], variable)
            chunks = choose_chunks(variable.shape, access, own.level)
            chunks = _fit_dask_chunks(chunks, dataset.variables[name].chunks, variable.shape)
            result[name] |= (
                _for_zarr(own, chunks, zarr_format) if engine == "zarr" else _for_netcdf(own, chunks)
            )
    return result


def _meaning(variable: xarray.Variable) -> dict[str, Any]:
    meaning = {key: variable.encoding[key] for key in _MEANING if key in variable.encoding}
    if variable.dtype.kind in "SUT" or np.dtype(meaning.get("dtype")).kind in "SUOT":
        meaning.pop("dtype", None)  # each format has its own types for text
    elif variable.dtype.kind in "iufc":
        narrows = not np.can_cast(variable.dtype, meaning.get("dtype", variable.dtype))
        if (narrows or meaning.keys() & {"scale_factor", "add_offset"}) and not _survives(variable, meaning):
            return {}
    return meaning


def _relations(variable: xarray.Variable) -> dict[str, Any]:
    """With `decode_coords="all"`, attributes such as grid_mapping and bounds live in the encoding."""
    return {
        key: variable.encoding[key] for key in xarray.conventions.CF_RELATED_DATA if key in variable.encoding
    }


def _survives(variable: xarray.Variable, meaning: dict[str, Any]) -> bool:
    """Inherited packing may not fit values that were edited, or joined from files packed differently."""
    trial = xarray.Variable(variable.dims, variable.data, encoding=meaning)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        stored = xarray.conventions.encode_cf_variable(trial)
        return xarray.conventions.decode_cf_variable("", stored).equals(variable)


def _as_stored(name: Hashable, dataset: xarray.Dataset, meaning: dict[str, Any]) -> Variable:
    variable = dataset.variables[name]
    is_numeric = variable.dtype.kind in "biufc"
    dtype = np.dtype(meaning.get("dtype", variable.dtype)) if is_numeric else np.dtype(object)
    naming = {key: variable.encoding[key] for key in ("coordinates", "bounds") if key in variable.encoding}
    attributes = {**naming, **meaning, **variable.attrs}
    described = Variable(str(name), variable.shape, dtype, attributes, stay_exact=name in dataset.coords)
    return dataclasses.replace(described, read=variable.__getitem__, may_be_filled_later=True)


def _fit_dask_chunks(chunks: Shape, blocks: tuple[Shape, ...] | None, shape: Shape) -> Shape:
    """Chunks that never straddle two of dask's blocks, which separate tasks write."""
    fitted = list(chunks)
    for axis, sizes in enumerate(blocks or ()):
        if common := math.gcd(*sizes[:-1]):
            divisor = next(n for n in range(min(chunks[axis], common), 0, -1) if common % n == 0)
            if axis not in image_axes(shape) or 4 * divisor >= chunks[axis]:
                fitted[axis] = divisor
            elif common == max(sizes):  # whole blocks are better than slivers
                fitted[axis] = common
    return tuple(fitted)


def _for_zarr(settings: Settings, chunks: Shape, zarr_format: int) -> dict[str, Any]:
    from nextpix.zarr.storage import codec_arguments

    return {"chunks": chunks, **codec_arguments(settings, zarr_format)}


def _for_netcdf(settings: Settings, chunks: Shape) -> dict[str, Any]:
    from nextpix.hdf5 import Nextpix

    return {"chunksizes": chunks, **Nextpix(**given(settings))}
