"""netCDF's data model on its way from HDF5 to zarr and back, so that xarray and netCDF see the same dataset.

What zarr cannot say goes into one attribute of each group, which docs/convert-stores.md describes.
"""

from typing import Any

import numpy as np

from nextpix.convert.content.nodes import Array, Source, show
from nextpix.errors import CorruptDataError

DETAILS = "_nc_details"  # xarray hides a zarr group's attributes that start with _nc
NOT_A_COORDINATE = "_nc4_non_coord_"  # in HDF5, before the name of a variable that a dimension also has
_KINDS = dict.fromkeys(("types", "dimensions", "variables", "hidden"), dict) | dict.fromkeys(
    ("members", "unlimited"), list
)


def details_of(source: Source, path: str) -> dict[str, Any]:
    """An array's are in its group's attribute, since in zarr 3 xarray would show one of its own."""
    node, (folder, _, name) = source.nodes.get(path), path.rpartition("/")
    if isinstance(node, Array):
        found = details_of(source, folder).get("variables", {}).get(name) if path else None
    else:
        found = None if node is None else node.attrs.get(DETAILS)
    if found is None:
        return {}
    if not isinstance(found, dict) or not all(
        isinstance(found[key], _KINDS.get(key, object)) for key in found
    ):
        raise CorruptDataError(f"the attribute {DETAILS} is damaged where it describes {show(path)}")
    return found


def default_fill(dtype: np.dtype) -> Any:
    """What netCDF reads where nothing was written, for numbers with no `_FillValue`."""
    if dtype.kind not in "iu":
        return np.array(9.9692099683868690e36 if dtype.itemsize > 2 else 0, dtype)[()]
    limits, is_long = np.iinfo(dtype), dtype.itemsize == 8
    return np.array(limits.min + 1 + is_long if dtype.kind == "i" else limits.max - is_long, dtype)[()]
