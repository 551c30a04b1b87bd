"""The filter's three jobs, for h5py's callbacks and the native plugin's worker alike."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from h5py import h5t

from nextpix.api import check_chunk, encode_chunk
from nextpix.errors import CorruptDataError, ModelError, SettingsError
from nextpix.format import models
from nextpix.format.chunk import decode_chunk
from nextpix.hdf5.parameters import FILTER_ID, Parameters, from_words
from nextpix.stores.loss import keeping_fill

MODEL_ATTRIBUTE_PREFIX = "nextpix_model_"
_MOST_MODELS = 16
# These take any bytes. Others, such as scaleoffset, szip and ZFP, would take nextpix's output for samples.
_MAY_FOLLOW = {
    1: "gzip",
    2: "shuffle",
    3: "fletcher32",
    307: "bzip2",
    32000: "LZF",
    32001: "Blosc",
    32004: "LZ4",
    32015: "Zstandard",
}

Words = tuple[int, ...]
# A filter is not told its dataset. This gives that attribute from any open dataset, or from its sources.
FindAttribute = Callable[[str], bytes | None]

_users_models: dict[str, models.Model] = {}


def model_attribute(sha256: str) -> str:
    return MODEL_ATTRIBUTE_PREFIX + sha256[:16]


def remember(model: models.Model) -> None:
    _users_models[model.sha256] = model
    if len(_users_models) > _MOST_MODELS:
        _users_models.pop(next(iter(_users_models)), None)


def read_model(sha256: str, content: bytes | None) -> models.Model:
    if content is None:
        raise ModelError(
            f"model {sha256} is missing: it belongs in the dataset's attribute {model_attribute(sha256)}. "
            "Restore that from a copy."
        )
    return models.from_onnx(content, sha256)


def _model(parameters: Parameters, find: FindAttribute) -> models.Model | None:
    sha256 = parameters.model_sha256
    if sha256 is None:
        return parameters.settings.model
    model = _users_models.get(sha256)
    if model is None:
        remember(model := read_model(sha256, find(model_attribute(sha256))))
    return model


def complete(words: Words, first_filter: int, encoded_type: bytes, chunks: Words, fill: bytes) -> Words:
    """Check a dataset that is being created, and add what the filter must know of it to `words`."""
    parameters = from_words(words)
    if first_filter != FILTER_ID:
        raise SettingsError(
            "nextpix must be the first filter, since it needs the values themselves; "
            "turn off shuffle, scaleoffset and other compression"
        )
    dtype, is_plain = _describe_type(encoded_type)
    check_chunk(chunks, dtype, parameters.settings)
    if dtype.itemsize != len(fill) or (parameters.settings.loss and not is_plain):
        raise SettingsError(f"nextpix cannot take this HDF5 type, which is not a plain {dtype.name}")
    kept = keeping_fill(replace(parameters.settings, keep=None), np.frombuffer(fill, dtype)[0]).keep
    return replace(parameters, dtype=dtype, chunks=chunks, fill=kept or ()).to_words()


def check_later_filters(ids: Iterable[int]) -> None:
    for later in ids:
        if later not in _MAY_FOLLOW:
            raise SettingsError(
                f"filter {later} cannot come after nextpix, since it would be given compressed bytes in "
                f"place of samples; remove it. Only {', '.join(_MAY_FOLLOW.values())} may follow"
            )


def _describe_type(encoded_type: bytes) -> tuple[np.dtype, bool]:
    """The dtype, and whether numpy reads the stored bits as the same numbers as HDF5 does."""
    hdf5_type = h5t.decode(encoded_type)
    dtype = hdf5_type.dtype
    is_enum = h5t.check_enum_dtype(dtype) is not None
    is_plain = dtype.kind in "bc" or (not is_enum and hdf5_type == h5t.py_create(dtype))
    return dtype, is_plain


def _completed(words: Words) -> tuple[Parameters, np.dtype]:
    parameters = from_words(words)
    if parameters.dtype is None:  # HDF5 skips the check at creation for variable-length types
        raise SettingsError(
            "the filter was given no dtype: nextpix takes bool, integer, float and complex arrays, not "
            "strings or other variable-length data, and must be installed when a dataset is created"
        )
    return parameters, parameters.dtype


def decoded_size(words: Words) -> int:
    parameters, dtype = _completed(words)
    check_chunk(parameters.chunks, dtype, parameters.settings)
    return math.prod(parameters.chunks) * dtype.itemsize


def encode(words: Words, samples: Any, find: FindAttribute) -> bytes:
    parameters, dtype = _completed(words)
    if len(samples) != decoded_size(words):
        raise CorruptDataError(f"a chunk of {len(samples)} bytes is not {parameters.chunks} {dtype}")
    settings = parameters.settings.keeping(*parameters.fill) if parameters.fill else parameters.settings
    with contextlib.suppress(ModelError):  # a chunk names its own models, so the shipped ones do as well
        settings = replace(settings, model=_model(parameters, find))
    return encode_chunk(np.frombuffer(samples, dtype).reshape(parameters.chunks), settings)


def decode(words: Words, blob: Any, find: FindAttribute) -> np.ndarray:
    """The chunk's samples as bytes in a row. HDF5 itself would not notice too few of them."""
    parameters, dtype = _completed(words)
    array = decode_chunk(blob, model=_model(parameters, find), expected=(parameters.chunks, dtype))
    return array.reshape(-1).view(np.uint8)


def explain(error: BaseException) -> str:
    """An error as text, since no exception can pass through HDF5."""
    return f"nextpix: {type(error).__name__}: {error}"
