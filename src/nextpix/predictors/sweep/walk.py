"""The walk that encoder and decoder share: a batch of tiles goes through the pixels in lockstep."""

from typing import NamedTuple

import numpy as np

from nextpix.entropy.coder import Coder
from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import get, put
from nextpix.models import Model
from nextpix.models.call import run_network
from nextpix.models.graphs.sweep import LARGEST_INPUT
from nextpix.models.session import borrow_session
from nextpix.predictors.sweep.distributions import clamp, code_bernoulli, code_mixture

BATCH = 64  # tiles; part of the format, since it orders the symbols
_BATCHES_PER_CALL = 16  # between calls, Python can notice Ctrl-C


class _Tables(NamedTuple):
    """The model's tensors of these names."""

    b: np.ndarray
    views: np.ndarray
    means: np.ndarray
    neighbours: np.ndarray
    output_scale: np.ndarray
    output_bias: np.ndarray
    normal_cdf: np.ndarray


class _Ports(NamedTuple):
    last_step: np.ndarray
    last_pixel: np.ndarray
    state: np.ndarray
    step: np.ndarray
    window: np.ndarray
    new_state: np.ndarray
    sums: np.ndarray


class _Job(NamedTuple):
    planes: np.ndarray  # (Z, H, W)
    gaps: np.ndarray  # the same, or empty
    top: int
    origin: float  # a level lies at origin + step * level, in the model's units
    step: float
    least: float  # chance of any decision
    visits: np.ndarray  # (steps, 3): the step, and its row and column in the tile
    history: np.ndarray  # (BATCH, views * pixels): what the network may see of each tile
    outputs: np.ndarray  # of one pixel


def walk(
    coder: Coder,
    planes: np.ndarray,
    gaps: np.ndarray | None,
    top: int,
    origin: float,
    step: float,
    model: Model,
    drawing: bool = False,
) -> None:
    """Code `planes`, which the decoder fills. Level n stands for the user's value `origin + step * n`.

    A codec must leave a chance for any value. `drawing` leaves none, which keeps stray pixels out of samples.
    """
    (count, height, width), tile = planes.shape, (model.params["height"], model.params["width"])
    rows, columns = np.divmod(model.tensors["order"].astype(np.int64), tile[1])
    # A step that lies outside every tile changes nothing, so small images cost only their own pixels.
    visits = np.stack([np.arange(len(rows)), rows, columns], 1)[(rows < height) & (columns < width)]
    tables = _Tables(*(model.tensors[name] for name in _Tables._fields))
    lowest, _, spread = model.tensors["units"].tolist()
    job = _Job(
        _kernel_typed(planes, np.int32),
        _kernel_typed(np.empty((0, 0, 0)) if gaps is None else gaps, np.bool_),
        int(top),
        (origin - lowest) / spread,
        step / spread,
        0.0 if drawing else 1.0,
        visits,
        np.zeros((BATCH, tables.means.size), np.int16),
        np.zeros(tables.output_bias.shape[1]),
    )
    grid = (count, -(-height // tile[0]), -(-width // tile[1]))
    tiles, per_call = int(np.prod(grid)), BATCH * _BATCHES_PER_CALL
    with borrow_session(model, BATCH, row_step=4) as session:
        ports = _Ports(*session.inputs, *session.outputs)
        for first in range(0, tiles, per_call):
            places = np.unravel_index(np.arange(first, min(first + per_call, tiles)), grid)
            _code_tiles(coder, job, tables, ports, session.handles, np.stack(places, 1) * (1, *tile))


def _kernel_typed(array: np.ndarray, dtype: type) -> np.ndarray:
    """A read-only array would be another type to numba, and compile the kernel again."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"])


@kernel
def _code_tiles(
    coder: Coder, job: _Job, tables: _Tables, ports: _Ports, handles: np.ndarray, corners: np.ndarray
) -> None:
    """`corners` is (tiles, 3): each tile's plane, first row and first column."""
    for first in range(0, len(corners), BATCH):
        count = min(BATCH, len(corners) - first)
        _start_batch(job, tables, ports, count)
        for visit in range(len(job.visits)):
            k, row, column = job.visits[visit, 0], job.visits[visit, 1], job.visits[visit, 2]
            _predict(job, tables, ports, handles, k, count)
            for image in range(count):
                at = first + image
                place = (corners[at, 0], corners[at, 1] + row, corners[at, 2] + column)
                if _is_present(job, place):
                    level = _code_pixel(coder, job, tables, ports, k, image, job.planes[place])
                    if coder.decoding:
                        job.planes[place] = level
                    _remember(job, tables, k, image, level)
                ports.last_pixel[image, 0] = job.history[image, k]
            ports.last_step[0, 0] = k


@inline
def _start_batch(job: _Job, tables: _Tables, ports: _Ports, count: int) -> None:
    ports.last_step[0, 0] = 0
    for image in range(count):
        ports.last_pixel[image, 0] = 0
        for unit in range(len(tables.b)):
            ports.new_state[image, unit] = tables.b[unit]
    for at in range(count * job.history.shape[1]):
        put(job.history, at, 0)


@inline
def _predict(job: _Job, tables: _Tables, ports: _Ports, handles: np.ndarray, k: int, count: int) -> None:
    for at in range(count * len(tables.b)):
        put(ports.state, at, get(ports.new_state, at))
    window, remembered = tables.neighbours.shape[1], job.history.shape[1]
    for image in range(count):
        for j in range(window):
            neighbour = np.int64(get(tables.neighbours, k * window + j))
            put(ports.window, image * window + j, get(job.history, image * remembered + neighbour))
    ports.step[0, 0] = k
    run_network(handles, count)


@inline
def _is_present(job: _Job, place: tuple[int, int, int]) -> bool:
    if place[1] >= job.planes.shape[1] or place[2] >= job.planes.shape[2]:
        return False
    return len(job.gaps) == 0 or not job.gaps[place]


@inline
def _code_pixel(
    coder: Coder, job: _Job, tables: _Tables, ports: _Ports, k: int, image: int, level: int
) -> int:
    for o in range(len(job.outputs)):
        job.outputs[o] = ports.sums[image, o] * tables.output_scale[k, o] + tables.output_bias[k, o]
    if len(job.outputs) == 1:
        return code_bernoulli(coder, job.least, job.outputs[0], level)
    return code_mixture(
        coder, job.least, job.outputs, tables.normal_cdf, job.origin, job.step, job.top, level
    )


@inline
def _remember(job: _Job, tables: _Tables, k: int, image: int, level: int) -> None:
    views, pixels = tables.views, tables.means.shape[1]
    for view in range(len(views)):
        value = clamp(job.origin + job.step * level, np.float64(views[view, 0]), np.float64(views[view, 1]))
        seen = (value - tables.means[view, k]) * views[view, 2]
        job.history[image, view * pixels + k] = np.int64(
            clamp(seen, -1.0 * LARGEST_INPUT, 1.0 * LARGEST_INPUT)
        )
