"""Creating an empty HDF5 dataset, and putting finished chunks into it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from h5py import h5p, h5z

from nextpix.errors import SettingsError
from nextpix.format import models
from nextpix.grid import Shape
from nextpix.hdf5 import callbacks, filter, h5py_private
from nextpix.hdf5.library import hdf5
from nextpix.hdf5.parameters import FILTER_ID, Parameters, from_words
from nextpix.settings import Settings
from nextpix.stores.chunk_grid import ChunkGrid
from nextpix.stores.configuration import describe
from nextpix.stores.loss import refuse_write_once
from nextpix.stores.writing import Blobs

WRITER = "nextpix.hdf5.create_dataset"


class Nextpix(h5py.filters.FilterRefBase):
    """`group.create_dataset("x", data=array, chunks=..., **Nextpix())`.

    Takes `level`, a shipped `model`, a bound, `noise`, `keep`, `valid_range` and `limits`.
    """

    filter_id = FILTER_ID

    def __init__(self, **settings: Any) -> None:
        self.settings = refuse_write_once(Settings.of(**settings), WRITER)
        parameters = Parameters.of(self.settings)
        if parameters.model_sha256:
            raise SettingsError(callbacks.NEEDS_THE_WRITER)
        self.filter_options = parameters.to_words()

    def __repr__(self) -> str:
        return describe(self.settings)


def create_empty(
    group: h5py.Group,
    shape: Shape,
    dtype: np.dtype,
    chunks: Shape,
    settings: Settings,
    **options: Any,
) -> h5py.Dataset:
    """A nameless dataset whose filter has `settings`, with a user's model attached. `options` go to h5py."""
    if Parameters.of(settings).model_sha256:
        options["track_order"] = True  # or h5py would undo what `create_with` sets
    creation_list = h5p.create(h5p.DATASET_CREATE)
    options |= {"chunks": chunks, "dcpl": creation_list}
    return create_with(creation_list, settings, lambda: group.create_dataset(None, shape, dtype, **options))


def create_with(
    creation_list: h5p.PropDCID,
    settings: Settings,
    create: Callable[[], h5py.Dataset],
    is_classic: bool = False,
) -> h5py.Dataset:
    """Add the filter to a creation list that has no other, and call `create`, which must use that list."""
    parameters = Parameters.of(refuse_write_once(settings, WRITER))
    creation_list.set_filter(FILTER_ID, h5z.FLAG_OPTIONAL, parameters.to_words())
    if parameters.model_sha256:  # tracking the order lifts the limit of 64 KiB on an attribute
        creation_list.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    token = callbacks.storing_model.set(True)
    try:
        dataset = create()
    finally:
        callbacks.storing_model.reset(token)
    if parameters.model_sha256 and settings.model:
        # netCDF's classic model has no unsigned types, and ncdump stops at one.
        content = np.frombuffer(models.to_onnx(settings.model), np.int8 if is_classic else np.uint8)
        dataset.attrs[filter.model_attribute(parameters.model_sha256)] = content
        filter.remember(settings.model)
    return dataset


def settings_of(dataset: h5py.Dataset) -> Settings | None:
    """The settings of a dataset's nextpix filter, with its model; None if it has no such filter."""
    creation_list = dataset.id.get_create_plist()
    with h5py_private.lock:
        if hdf5.filter_ids(creation_list.id)[:1] != (FILTER_ID,):
            return None
        parameters = from_words(hdf5.filter_words(creation_list.id))
    if parameters.model_sha256 is None:
        return parameters.settings
    stored = dataset.attrs.get(filter.model_attribute(parameters.model_sha256))
    content = None if stored is None else np.asarray(stored).tobytes()
    return replace(parameters.settings, model=filter.read_model(parameters.model_sha256, content))


def chunk_grid_of(dataset: h5py.Dataset) -> ChunkGrid:
    creation_list, hdf5_type = dataset.id.get_create_plist(), dataset.id.get_type()
    with h5py_private.lock:
        fill = hdf5.fill_bytes(creation_list.id, hdf5_type.id)
    return ChunkGrid(dataset.shape, dataset.chunks, dataset.dtype, np.frombuffer(fill, dataset.dtype)[0])


def write_chunks(dataset: h5py.Dataset, blobs: Blobs) -> None:
    """Store chunks, by their place in the grid, in a dataset from `create_empty`. None is left unwritten."""
    chunks = dataset.chunks
    for index, blob in blobs.items():
        if blob is not None:
            offset = tuple(place * length for place, length in zip(index, chunks, strict=True))
            dataset.id.write_direct_chunk(offset, blob)
