"""The predictor for measured values: a linear direct path, a small network, and a mixture of Gaussians."""

from weakref import WeakKeyDictionary

import numpy as np

from nextpix.format.entropy import coder as rans
from nextpix.format.entropy import mixture
from nextpix.format.fields import Reader
from nextpix.format.models import Model
from nextpix.format.predictors.intensity import tables
from nextpix.format.predictors.intensity.features import MOST_ROWS, Raster, Rows, new_rows, paired_weights
from nextpix.format.predictors.intensity.fronts import cut_into_blocks
from nextpix.format.predictors.intensity.last_layer import new_last_layer
from nextpix.format.predictors.intensity.local_fit import new_local_fit
from nextpix.format.predictors.intensity.preamble import Preamble
from nextpix.format.predictors.intensity.walk import Connection, walk_block
from nextpix.grid import Shape
from nextpix.runtime.buffers import for_kernels
from nextpix.runtime.session import Session, borrow_session

_BUFFERS: WeakKeyDictionary[Session, Rows] = WeakKeyDictionary()
_NO_GAPS = np.zeros((0, 0, 0), np.uint8)


def decode(
    payload: bytes | memoryview, shape: Shape, top: int, model: Model, gaps: np.ndarray | None = None
) -> np.ndarray:
    reader = Reader(payload)
    preamble = Preamble.read(reader, model, top)
    planes = np.zeros(shape, np.int32)
    coder = rans.new_decoder(reader.rest(), mixture.ways_for(planes.size))
    walk_blocks(coder, planes, bytes_of_gaps(gaps), top, model, preamble)
    return planes


def bytes_of_gaps(gaps: np.ndarray | None) -> np.ndarray:
    return _NO_GAPS if gaps is None else for_kernels(gaps, np.bool_).view(np.uint8)


def _rows_of(session: Session) -> Rows:
    """Kept with the session, since a small chunk would feel their cost."""
    if session not in _BUFFERS:
        _BUFFERS[session] = new_rows(session.inputs[0].shape[1], session.outputs[0].shape[1])
    return _BUFFERS[session]


def walk_blocks(
    coder: rans.Coder, planes: np.ndarray, gaps: np.ndarray, top: int, model: Model, preamble: Preamble
) -> None:
    formulas, blank = tables.formulas_of(model), preamble.blank(model)
    image = Raster(planes, gaps, int(top), preamble.centre, paired_weights(preamble.weights(model)))
    with borrow_session(model.network, MOST_ROWS) as session:
        network = Connection(session.handles, session.inputs[0])
        rows = _rows_of(session)
        layer = new_last_layer(tables.head_of(model), session.outputs[0])
        for block in cut_into_blocks(planes.shape, preamble.strip_rows):
            ring = tables.new_ring(model, block, blank)
            fit = new_local_fit(formulas, ring.cells.shape[1])
            walk_block(coder, image, block, formulas, ring, fit, rows, network, layer)
