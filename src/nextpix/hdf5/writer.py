"""Writing a whole array to HDF5."""

import functools
from typing import Any

import h5py

from nextpix import grid
from nextpix.errors import SettingsError
from nextpix.hdf5.storage import WRITER, chunk_grid_of, create_empty, write_chunks
from nextpix.settings import Settings
from nextpix.stores.writing import NewArray, take_options

_H5PY_OPTIONS = ("fillvalue", "track_times", "track_order", "rdcc_nbytes", "rdcc_nslots", "rdcc_w0")


def create_dataset(
    group: h5py.Group,
    name: str | None,
    data: Any = None,
    *,
    shape: tuple[int, ...] | None = None,
    dtype: Any = None,
    maxshape: tuple[int | None, ...] | None = None,
    chunks: tuple[int, ...] | None = None,
    access: str = "frames",
    attributes: dict[str, Any] | None = None,
    **settings: Any,
) -> h5py.Dataset:
    """Create a compressed dataset in an open h5py file or group.

    `data`, `shape`, `dtype`, `maxshape`, `chunks`, `access` and `attributes` are as in
    `nextpix.zarr.create_array`. `fillvalue`, `track_times`, `track_order` and the `rdcc_` options are as in
    h5py. All other keywords are nextpix's settings.

    A user's model is stored in an attribute of the dataset.
    """
    options = take_options(settings, _H5PY_OPTIONS)
    checked, path = Settings.of(**settings), f"{group.name.rstrip('/')}/{name}"
    new = NewArray(WRITER, data, shape, dtype, maxshape, chunks, access, checked, attributes, path)
    if not new.shape or 0 in new.maxshape:  # HDF5 has no chunks for these
        values = None if new.data is None else new.read(grid.whole(new.shape))
        dataset = group.create_dataset(name, new.shape, new.dtype, values, **options)
        dataset.attrs.update(attributes or {})
        return dataset
    chunks = tuple(
        min(length, limit or length) for length, limit in zip(new.chunks, new.maxshape, strict=True)
    )
    if name is not None and name in group:
        raise SettingsError(f"the name {path!r} already exists")
    # Missing chunks read as fill, so it gets its name only once it is complete.
    dataset = create_empty(
        group, new.shape, new.dtype, chunks, new.codec_settings, maxshape=new.maxshape, **options
    )
    dataset.attrs.update(new.attributes)
    new.write(chunk_grid_of(dataset), functools.partial(write_chunks, dataset), skip_fill=False)
    if name is not None:
        group[name] = dataset
    return dataset
