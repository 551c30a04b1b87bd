"""Naming the axes in a new HDF5 file: by netCDF's dimension scales where they fit, or else by labels."""

import h5py
import numpy as np

from nextpix.convert.content.nodes import Array, join, parents
from nextpix.convert.content.view import View
from nextpix.convert.formats.hdf5.dimensions import PLACEHOLDER
from nextpix.convert.formats.netcdf import NOT_A_COORDINATE


def name_axes(file: h5py.File, view: View, is_netcdf: bool) -> None:
    """A scale can be a further dataset, so other files get them only in groups that show netCDF's ways."""
    named = [array for array in view.arrays if array.dims]
    coordinates = {array.path for array in named if array.dims == (array.path.rpartition("/")[2],)}
    declared = {
        join(node.path, name): size
        for node in view.nodes.values()
        for name, size in node.traits.get("dimensions", {}).items()
    }
    signs = [*coordinates, *declared, *(path for path in view.nodes if NOT_A_COORDINATE in path)]
    folders = {path.rpartition("/")[0] for path in signs}
    lengths = {array.path: array.shape[0] for array in named if array.path in coordinates}
    scales_of: dict[str, list[str]] = {}
    for array in named:
        wants_scales = is_netcdf or not folders.isdisjoint(parents(array.path))
        if wants_scales and (paths := _scales_for(array, view, declared, lengths)):
            scales_of[array.path] = paths
        else:
            for axis, name in enumerate(array.dims or ()):
                file[array.path].dims[axis].label = name or ""
    free = [path for path in declared | lengths if path in coordinates or path not in view.nodes]
    for number, path in enumerate(free):
        length, is_unlimited = declared.get(path, (0, False))
        length = lengths.get(path, length)
        if path in coordinates:
            file[path].make_scale(path.rpartition("/")[2])
        else:
            scale = file.create_dataset(path, (length,), ">f4", maxshape=(None,) if is_unlimited else None)
            scale.make_scale(f"{PLACEHOLDER}.{length:10d}")
        file[path].attrs["_Netcdf4Dimid"] = np.int32(number)
    for path, scales in scales_of.items():
        for axis, scale in enumerate(() if path in coordinates else scales):
            file[path].dims[axis].attach_scale(file[scale])


def _scales_for(
    array: Array, view: View, declared: dict[str, tuple[int, bool]], lengths: dict[str, int]
) -> list[str] | None:
    """Adds new ones to `lengths`. None if an axis cannot be a netCDF dimension."""
    paths, new = [], dict[str, int]()
    for name, length in zip(array.dims or (), array.shape, strict=True):
        if not name or "/" in name or name == ".":
            return None
        own, *outer = (join(folder, name) for folder in parents(array.path))
        path = next((path for path in (own, *outer) if path in lengths or path in declared), own)
        path = path if lengths.get(path, length) == length else own
        is_taken = path in view.nodes and path not in lengths
        if is_taken or new.setdefault(path, lengths.get(path, length)) != length:
            return None
        paths.append(path)
    lengths |= new
    return paths
