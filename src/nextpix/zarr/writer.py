"""Writing a whole array to zarr."""

import functools
import os
from typing import Any

import zarr
from zarr.core.sync import sync

from nextpix.errors import SettingsError
from nextpix.settings import Settings
from nextpix.stores.writing import NewArray, take_options
from nextpix.zarr.storage import create_empty, layout_of, write_chunks

_ZARR_OPTIONS = (
    "name",
    "overwrite",
    "fill_value",
    "shards",
    "order",
    "dimension_names",
    "chunk_key_encoding",
    "storage_options",
    "config",
)


def create_array(
    store: Any,
    data: Any = None,
    *,
    shape: tuple[int, ...] | None = None,
    dtype: Any = None,
    maxshape: tuple[int | None, ...] | None = None,
    chunks: tuple[int, ...] | None = None,
    access: str = "frames",
    zarr_format: int | None = None,
    attributes: dict[str, Any] | None = None,
    **settings: Any,
) -> zarr.Array:
    """Create a compressed array in `store`: a path, a URL, a zarr store, or a group (then give `name`).

    `data` is anything with a shape, a dtype and slicing, and is read a piece at a time. Lossy settings
    apply to it once; the stored codec is lossless and an attribute records the loss. Without `data`, give
    `shape` and `dtype`, and `maxshape` with None for the axis that will grow; a bound then stays with the
    codec. `access` ("frames", "volume" or "timeseries") picks the chunks unless `chunks` is given.

    `name`, `overwrite`, `fill_value`, `shards`, `order`, `dimension_names`, `chunk_key_encoding`,
    `storage_options` and `config` are as in `zarr.create_array`. All other keywords are nextpix's settings.
    """
    options = take_options(settings, _ZARR_OPTIONS)
    writer = "nextpix.zarr.create_array"
    new = NewArray.of(
        writer, data, shape, dtype, maxshape, chunks, access, Settings.of(**settings), attributes
    )
    if isinstance(store, zarr.Group) and not options.get("name"):
        raise SettingsError("give the name that the array is to have in the group")
    if options.get("overwrite") and isinstance(new.data, zarr.Array):
        source, target = _place(new.data, ""), _place(store, options.get("name") or "")
        if source.startswith(target):
            raise SettingsError("overwriting would delete the data before it is read; write to another place")
    usual_format = store.metadata.zarr_format if isinstance(store, zarr.Group) else 3
    array = create_empty(
        store,
        new.shape,
        new.dtype,
        new.chunks,
        new.codec_settings,
        zarr_format=usual_format if zarr_format is None else zarr_format,
        attributes={**(attributes or {}), **new.attributes},
        **options,
    )
    try:
        skip_fill = not dict(options.get("config") or {}).get("write_empty_chunks")
        new.write(layout_of(array), functools.partial(write_chunks, array), skip_fill)
    except BaseException:
        # Its missing chunks would read as fill, so an unfinished array must not open.
        if array.store.supports_deletes:
            for name in ("zarr.json", ".zarray", ".zattrs"):
                sync((array.store_path / name).delete())
        raise
    return array


def _place(store: Any, name: str) -> str:
    """The same text, ending in a slash, for each way of naming one place."""
    store = getattr(store, "store_path", store)
    if isinstance(store, zarr.storage.StorePath):
        store, name = store.store, f"{store.path}/{name}"
    if isinstance(store, zarr.storage.LocalStore):
        store = store.root
    elif isinstance(store, zarr.storage.FsspecStore):
        store = store.path
    root = os.fspath(store).rpartition("://")[2] if isinstance(store, (str, os.PathLike)) else f"/{id(store)}"
    return os.path.join(os.path.realpath(f"{root}/{name}"), "")
