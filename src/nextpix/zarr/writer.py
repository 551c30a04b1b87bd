"""Writing a whole array to zarr."""

import functools
from typing import Any

import zarr

from nextpix.errors import SettingsError
from nextpix.settings import Settings
from nextpix.stores.writing import NewArray, take_options
from nextpix.stores.zarr_private import config_of, store_path
from nextpix.zarr import placing
from nextpix.zarr.growing import GrowingArray
from nextpix.zarr.storage import array_at, chunk_grid_of, create_empty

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
    `storage_options` and `config` are as in `zarr.create_array`, but `overwrite` keeps the old array until
    the new one is complete. All other keywords are nextpix's settings.
    """
    options = take_options(settings, _ZARR_OPTIONS)
    writer = "nextpix.zarr.create_array"
    new = NewArray(writer, data, shape, dtype, maxshape, chunks, access, Settings.of(**settings), attributes)
    usual_format = 3
    if isinstance(store, zarr.Group):
        if not options.get("name"):
            raise SettingsError("give the name that the array is to have in the group")
        store, usual_format = store.store_path, store.metadata.zarr_format
    place = store_path(store, options.pop("name", None), options.pop("storage_options", None))
    overwrite = options.pop("overwrite", False)
    options["zarr_format"] = usual_format if zarr_format is None else zarr_format
    options["attributes"] = new.attributes

    def create(at: Any) -> zarr.Array:
        return create_empty(at, new.shape, new.dtype, new.chunks, new.codec_settings, **options)

    draft = create({})
    config = config_of(draft)
    write = functools.partial(new.write, chunk_grid_of(draft), skip_fill=not config.write_empty_chunks)
    if overwrite and placing.can_replace(place):
        placing.replace(place, draft, write)
    else:
        placing.add(place, draft, write, lambda: create(place))
    array = array_at(place, draft, config)
    return GrowingArray(array._async_array) if new.maxshape[:1] == (None,) else array
