"""Sets up the walk for encoding, decoding, or gathering training examples."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nextpix.entropy import coder as rans
from nextpix.entropy import mixture
from nextpix.entropy.mixture import CAPACITY, PITCH
from nextpix.machine.buffers import aligned_zeros
from nextpix.models import Model
from nextpix.models.session import Session, borrow_session
from nextpix.predictors.intensity import plan
from nextpix.predictors.intensity.direct_fit import fit_direct_path
from nextpix.predictors.intensity.features import GUESSES, Image, Rows
from nextpix.predictors.intensity.fronts import TALLEST_STRIP, cut_into_blocks
from nextpix.predictors.intensity.last_layer import new_last_layer
from nextpix.predictors.intensity.local_fit import new_local_fit
from nextpix.predictors.intensity.preamble import Preamble
from nextpix.predictors.intensity.walk import Examples, Network, walk
from nextpix.varint import Reader

_FOR_KERNELS: Any = ("C", "ALIGNED", "WRITEABLE")  # any other array would be another type to numba
_BUFFERS: WeakKeyDictionary[Session, tuple[np.ndarray, Rows]] = WeakKeyDictionary()
_NO_GAPS = np.zeros((0, 0, 0), np.uint8)
_NO_EXAMPLES = Examples(0, np.zeros(2, np.int64), np.zeros((0, 0), np.uint8), np.zeros((0, 4), np.float32))


def encode(planes: np.ndarray, top: int, model: Model, gaps: np.ndarray | None = None) -> bytes:
    """Samples under `gaps` are not coded."""
    planes, gap_bytes, preamble = _prepare(planes, model, gaps)
    coder = rans.new_encoder(planes.size, 64 * planes.size)
    _walk_blocks(coder, planes, gap_bytes, top, model, preamble, _NO_EXAMPLES)
    return preamble.to_bytes() + rans.finish(coder, mixture.ways_for(planes.size))


def decode(
    payload: bytes | memoryview,
    shape: tuple[int, ...],
    top: int,
    model: Model,
    gaps: np.ndarray | None = None,
) -> np.ndarray:
    reader = Reader(payload)
    preamble = Preamble.read(reader, model, top)
    planes = np.zeros(shape, np.int32)
    coder = rans.new_decoder(reader.rest(), mixture.ways_for(planes.size))
    _walk_blocks(coder, planes, _gap_bytes(gaps), top, model, preamble, _NO_EXAMPLES)
    return planes


def examples(
    planes: np.ndarray, top: int, model: Model, gaps: np.ndarray | None, every: int
) -> tuple[np.ndarray, np.ndarray]:
    """For one pixel in `every`: the network's inputs, and (value, top, prediction, scale)."""
    planes, gap_bytes, preamble = _prepare(planes, model, gaps)
    most, width = planes.size // every + 1, model.tensors["weights0"].shape[1]
    noted = Examples(
        every, np.zeros(2, np.int64), np.empty((most, width), np.uint8), np.empty((most, 4), np.float32)
    )
    _walk_blocks(rans.new_encoder(0), planes, gap_bytes, top, model, preamble, noted)
    return noted.inputs[: noted.counts[0]], noted.targets[: noted.counts[0]]


def fitted_weights(planes: np.ndarray, model: Model, gaps: np.ndarray | None) -> np.ndarray:
    """The direct path's weights that the encoder would choose."""
    return _prepare(planes, model, gaps)[2].weights(model).mean(1)


def _prepare(
    planes: np.ndarray, model: Model, gaps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, Preamble]:
    planes, gap_bytes = np.require(planes, np.int32, _FOR_KERNELS), _gap_bytes(gaps)
    return planes, gap_bytes, fit_direct_path(planes, gap_bytes, model, _strip_rows(planes.shape, model))


def _gap_bytes(gaps: np.ndarray | None) -> np.ndarray:
    return _NO_GAPS if gaps is None else np.require(gaps, np.bool_, _FOR_KERNELS).view(np.uint8)


def _strip_rows(shape: tuple[int, ...], model: Model) -> int:
    """Short strips make fronts wider and so onnxruntime's calls fewer, but each top row costs bytes."""
    planes, rows, columns = shape
    wanted = model.params["front_pixels"]
    strip_rows = min(rows, TALLEST_STRIP)
    while strip_rows >= max(2 * model.params["least_strip_rows"], 4) or strip_rows > 4 * columns + 32:
        fronts = columns + 2 * strip_rows + 5 * planes
        if planes * rows * columns >= wanted * fronts or 8 * strip_rows < fronts:
            break
        strip_rows = -(-strip_rows // 4) * 2  # even, so that all strips agree on the phases
    return strip_rows


def _buffers_of(session: Session) -> tuple[np.ndarray, Rows]:
    """`LastLayer.columns` and the rows. Kept with the session, since a small chunk would feel their cost."""
    if session not in _BUFFERS:
        hidden = session.outputs[0].shape[1]
        columns = aligned_zeros((hidden + session.inputs[0].shape[1], PITCH), np.uint8)
        guesses = aligned_zeros((GUESSES, PITCH), np.float32)
        _BUFFERS[session] = columns, Rows(columns[hidden:], guesses, mixture.new_batch())
    return _BUFFERS[session]


def _walk_blocks(
    coder: rans.Coder,
    planes: np.ndarray,
    gaps: np.ndarray,
    top: int,
    model: Model,
    preamble: Preamble,
    noted: Examples,
) -> None:
    recipe, head = plan.recipe_of(model), plan.head_of(model)
    image = Image(planes, gaps, int(top), preamble.centre, preamble.weights(model))
    blank = preamble.blank(model)
    with borrow_session(model, CAPACITY) as session:
        network = Network(session.handles, session.inputs[0])
        columns, rows = _buffers_of(session)
        layer = new_last_layer(head, session.outputs[0], columns)
        for block in cut_into_blocks(planes.shape, preamble.strip_rows):
            ring = plan.new_ring(model, block, blank)
            fit = new_local_fit(
                recipe.local_taps, recipe.scale_cells, recipe.local_rates, ring.cells.shape[2]
            )
            walk(coder, image, block, recipe, ring, fit, rows, network, head, layer, noted)
