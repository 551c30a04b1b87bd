"""One segment: its stacking, its values, and the predictors that decode their planes."""

from types import ModuleType

import numpy as np

from nextpix.errors import ModelError
from nextpix.format import models
from nextpix.format.codes import METHOD_CODES, name_of
from nextpix.format.fields import Reader, damaged, read_code
from nextpix.format.header import Header, ModelEntry
from nextpix.format.mirrors import read_mirror
from nextpix.format.models import Model
from nextpix.format.models.shipped_names import NAMES_BY_HASH
from nextpix.format.stacking import Stacking, join_mosaic, mosaic_shape, read_stacking, unpack_colours
from nextpix.format.values.exceptions import read_exceptions
from nextpix.format.values.mapping import read_values
from nextpix.format.values.ycbcr import colours_of
from nextpix.grid import Shape
from nextpix.runtime.imports import on_demand


class Predictors:
    """The methods of a chunk's format, and the models that its header lists."""

    def __init__(self, about: Header, given: Model | None) -> None:
        self._has_methods = about.format > 1
        self._models = {entry.role: _find_model(entry, given) for entry in about.models}

    def model(self, role: str) -> Model:
        if role not in self._models:
            raise damaged(f"it uses a model for the role {role!r}, but lists none")
        return self._models[role]

    def predict(
        self, role: str, payload: memoryview, shape: Shape, top: int, gaps: np.ndarray | None
    ) -> np.ndarray:
        method = "network"
        if self._has_methods:
            method, payload = name_of(Reader(payload).byte(), METHOD_CODES, "method"), payload[1:]
        if method == "network":
            return _predictor(role).decode(payload, shape, top, self.model(role), gaps)
        if method == "glyphs":
            return _predictor(method).decode(payload, shape, top, self.model("category"))
        return _predictor(method).decode(payload, shape, top, gaps)


def _predictor(name: str) -> ModuleType:
    """On demand, so that a process loads only the kernels that its chunks need."""
    return on_demand(f"format.predictors.{name}")


def _find_model(entry: ModelEntry, given: Model | None) -> Model:
    if entry.sha256 in NAMES_BY_HASH:
        model = models.shipped(NAMES_BY_HASH[entry.sha256])
    elif given is not None and given.sha256 == entry.sha256:
        model = given
    else:
        instead = "" if given is None else f", not {given.sha256}"
        raise ModelError(
            f"the chunk needs the {entry.role} model {entry.sha256}{instead}. Pass its .onnx file as "
            "`model=`, or read the chunk through the store that holds the model."
        )
    if model.role != entry.role:
        raise damaged(f"it lists a {model.role} model for the role {entry.role!r}")
    return model


def decode_segment(stored: memoryview, shape: Shape, dtype: np.dtype, predictors: Predictors) -> np.ndarray:
    """The result may have any strides."""
    reader = Reader(stored)
    squeezed = tuple(length for length in shape if length > 1)
    stacking = read_stacking(reader, squeezed, dtype)
    planes = _read_planes(reader, stacking, stacking.stack_shape(squeezed), dtype, predictors)
    return stacking.unstack(planes, squeezed).reshape(shape)


def _read_planes(
    reader: Reader, stacking: Stacking, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    predict = predictors.predict
    if stacking.colours:
        return unpack_colours(read_values(reader, (shape[0] // 3, *shape[1:]), np.dtype(np.int32), predict))
    if not stacking.arrangement:
        return read_values(reader, shape, dtype, predict)
    if stacking.arrangement == "mosaic":
        return join_mosaic(read_values(reader, mosaic_shape(shape), dtype, predict), shape)
    if stacking.arrangement == "mirror":
        mirror = read_mirror(reader, shape, dtype)
        near_shape, far_shape = mirror.shapes(shape)
        near = decode_segment(reader.section(), near_shape, dtype, predictors)
        return mirror.join(
            near, decode_segment(reader.rest(), far_shape, np.dtype(f"i{dtype.itemsize}"), predictors)
        )
    has_strays = read_code(reader, 2, "flag for exceptions")
    strays = read_exceptions(reader, shape, dtype, predict) if has_strays else None
    planes = colours_of(read_values(reader, shape, dtype, predict), stacking.arrangement != "ycbcr")
    if strays:
        strays.put_into(planes)
    return planes
