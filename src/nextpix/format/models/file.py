"""The `.onnx` file of a model.

The file holds a working graph for other tools. nextpix reads only the tensors and parameters, and builds
the graph afresh, so a file cannot make it run anything else or open another file.

`onnx` is slow to import, so it is imported where it is used.
"""

import json
import math
from typing import Any

import numpy as np

from nextpix.errors import ModelError
from nextpix.format.models.model import Model
from nextpix.runtime.forks import delays_forks

LARGEST_FILE = 64 << 20
_MOST_TENSORS = 256
_MOST_AXES = 32
_FORMAT = 1
_ADVICE = "Restore it from a copy, or use a file made by `nextpix train`."
_DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 11: "f8"}  # by ONNX's numbers


@delays_forks
def to_onnx(model: Model) -> bytes:
    from onnx import helper

    proto = model.network.to_proto(every_tensor=True)
    about = {
        "format": _FORMAT,
        "role": model.role,
        "params": model.params,
        "tensors": sorted(model.tensors),
        "sha256": model.sha256,
    }
    helper.set_model_props(proto, {"nextpix": json.dumps(about, sort_keys=True)})
    return proto.SerializeToString()


@delays_forks
def from_onnx(content: bytes, expected_sha256: str | None = None) -> Model:
    import onnx
    from google.protobuf.message import DecodeError

    subject = f"model {expected_sha256}" if expected_sha256 else "the model file"
    if len(content) > LARGEST_FILE:
        raise ModelError(f"{subject} is larger than the limit of {LARGEST_FILE >> 20} MiB")
    try:  # holds only look-ups in what the file says
        proto = onnx.load_model_from_string(content)
        about = json.loads({entry.key: entry.value for entry in proto.metadata_props}["nextpix"])
        if about["format"] != _FORMAT:
            raise ModelError(f"{subject} has format {about['format']!r}; upgrade nextpix to read it")
        expected_sha256 = expected_sha256 or str(about["sha256"])
        subject = f"model {expected_sha256}"
        initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
        stored = {name: initializers[name] for name in about["tensors"]}
        role, params = about["role"], {**about["params"]}
    except (DecodeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise _damaged(subject, repr(error)) from error
    if len(stored) > _MOST_TENSORS:
        raise ModelError(f"{subject} has over {_MOST_TENSORS} tensors; upgrade nextpix to read it")
    tensors = {name: _tensor(tensor, subject) for name, tensor in stored.items()}
    try:
        model = Model(role, params, tensors)
    except ModelError as error:
        raise ModelError(f"{subject} cannot be used: {error}") from error
    if model.sha256 != expected_sha256:
        raise ModelError(f"{subject} has been altered: its content hashes to {model.sha256}. {_ADVICE}")
    return model


def _damaged(subject: str, cause: str) -> ModelError:
    return ModelError(f"{subject} is damaged, or not a nextpix model ({cause}). {_ADVICE}")


def _tensor(stored: Any, subject: str) -> np.ndarray:
    # Not `numpy_helper.to_array`, which follows a tensor's link to an external file.
    if stored.data_type not in _DTYPES:
        raise ModelError(
            f"{subject} has a tensor of ONNX type {stored.data_type}; upgrade nextpix to read it"
        )
    dtype, shape = np.dtype(_DTYPES[stored.data_type]), tuple(stored.dims)
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > LARGEST_FILE:
        raise _damaged(subject, f"tensor {stored.name!r} has an impossible shape")
    if math.prod(shape) * dtype.itemsize != len(stored.raw_data):
        raise _damaged(subject, f"the bytes of tensor {stored.name!r} do not fit its shape")
    return np.frombuffer(stored.raw_data, dtype).reshape(shape)
