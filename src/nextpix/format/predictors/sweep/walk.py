"""The walk that encoder and decoder share: a batch of tiles goes through the pixels in lockstep."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import Coder
from nextpix.format.models import Model
from nextpix.format.models.graphs.sweep import LARGEST_INPUT
from nextpix.format.predictors.sweep.distributions import code_bernoulli, code_mixture
from nextpix.runtime.buffers import for_kernels
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.network_call import run_network
from nextpix.runtime.session import borrow_session
from nextpix.runtime.simd import clamp_number, get, put

BATCH = 64  # tiles; part of the format, since it orders the symbols
_LARGEST_SEEN = float(LARGEST_INPUT)
_BATCHES_PER_CALL = 16  # between calls, Python can notice Ctrl-C; tuning only


class _Tensors(NamedTuple):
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


class _Stack(NamedTuple):
    planes: np.ndarray  # (Z, H, W)
    gaps: np.ndarray  # the same, or empty
    top: int
    origin: float  # an index lies at origin + step * index, in the model's units
    step: float
    least: float  # chance of any decision
    visits: np.ndarray  # (steps, 3): the step, and its row and column in the tile
    history: np.ndarray  # (BATCH, views * pixels): what the network may see of each tile
    outputs: np.ndarray  # of one pixel


def walk_tiles(
    coder: Coder,
    planes: np.ndarray,
    gaps: np.ndarray | None,
    top: int,
    origin: float,
    step: float,
    model: Model,
    drawing: bool = False,
) -> None:
    """Code `planes`, which the decoder fills. Index n stands for the user's value `origin + step * n`.

    A codec must leave a chance for any value. `drawing` leaves none, which keeps stray pixels out of samples.
    """
    (count, height, width), tile = planes.shape, (model.params["height"], model.params["width"])
    rows, columns = np.divmod(model.tensors["order"].astype(np.int64), tile[1])
    # A step that lies outside every tile changes nothing, so small images cost only their own pixels.
    visits = np.stack([np.arange(len(rows)), rows, columns], 1)[(rows < height) & (columns < width)]
    tensors = _Tensors(*(model.tensors[name] for name in _Tensors._fields))
    lowest, _, spread = model.tensors["units"].tolist()
    stack = _Stack(
        for_kernels(planes, np.int32),
        for_kernels(np.empty((0, 0, 0)) if gaps is None else gaps, np.bool_),
        int(top),
        (origin - lowest) / spread,
        step / spread,
        0.0 if drawing else 1.0,
        visits,
        np.zeros((BATCH, tensors.means.size), np.int16),
        np.zeros(tensors.output_bias.shape[1]),
    )
    grid = (count, -(-height // tile[0]), -(-width // tile[1]))
    tiles, per_call = int(np.prod(grid)), BATCH * _BATCHES_PER_CALL
    with borrow_session(model.network, BATCH, row_step=4) as session:
        ports = _Ports(*session.inputs, *session.outputs)
        for first in range(0, tiles, per_call):
            places = np.unravel_index(np.arange(first, min(first + per_call, tiles)), grid)
            _code_tiles(coder, stack, tensors, ports, session.handles, np.stack(places, 1) * (1, *tile))


@kernel
def _code_tiles(
    coder: Coder, stack: _Stack, tensors: _Tensors, ports: _Ports, handles: np.ndarray, corners: np.ndarray
) -> None:
    """`corners` is (tiles, 3): each tile's plane, first row and first column."""
    for first in range(0, len(corners), BATCH):
        count = min(BATCH, len(corners) - first)
        _start_batch(stack, tensors, ports, count)
        for visit in range(len(stack.visits)):
            k, row, column = stack.visits[visit, 0], stack.visits[visit, 1], stack.visits[visit, 2]
            _predict(stack, tensors, ports, handles, k, count)
            for image in range(count):
                at = first + image
                place = (corners[at, 0], corners[at, 1] + row, corners[at, 2] + column)
                if _is_present(stack, place):
                    index = _code_pixel(coder, stack, tensors, ports, k, image, stack.planes[place])
                    if coder.decoding:
                        stack.planes[place] = index
                    _remember(stack, tensors, k, image, index)
                ports.last_pixel[image, 0] = stack.history[image, k]
            ports.last_step[0, 0] = k


@inline
def _start_batch(stack: _Stack, tensors: _Tensors, ports: _Ports, count: int) -> None:
    ports.last_step[0, 0] = 0
    for image in range(count):
        ports.last_pixel[image, 0] = 0
        for unit in range(len(tensors.b)):
            ports.new_state[image, unit] = tensors.b[unit]
    for at in range(count * stack.history.shape[1]):
        put(stack.history, at, 0)


@inline
def _predict(
    stack: _Stack, tensors: _Tensors, ports: _Ports, handles: np.ndarray, k: int, count: int
) -> None:
    for at in range(count * len(tensors.b)):
        put(ports.state, at, get(ports.new_state, at))
    window, remembered = tensors.neighbours.shape[1], stack.history.shape[1]
    for image in range(count):
        for j in range(window):
            neighbour = np.int64(get(tensors.neighbours, k * window + j))
            put(ports.window, image * window + j, get(stack.history, image * remembered + neighbour))
    ports.step[0, 0] = k
    run_network(handles, count)


@inline
def _is_present(stack: _Stack, place: tuple[int, int, int]) -> bool:
    if place[1] >= stack.planes.shape[1] or place[2] >= stack.planes.shape[2]:
        return False
    return len(stack.gaps) == 0 or not stack.gaps[place]


@inline
def _code_pixel(
    coder: Coder, stack: _Stack, tensors: _Tensors, ports: _Ports, k: int, image: int, index: int
) -> int:
    for o in range(len(stack.outputs)):
        stack.outputs[o] = ports.sums[image, o] * tensors.output_scale[k, o] + tensors.output_bias[k, o]
    if len(stack.outputs) == 1:
        return code_bernoulli(coder, stack.least, stack.outputs[0], index)
    return code_mixture(
        coder, stack.least, stack.outputs, tensors.normal_cdf, stack.origin, stack.step, stack.top, index
    )


@inline
def _remember(stack: _Stack, tensors: _Tensors, k: int, image: int, index: int) -> None:
    views, pixels = tensors.views, tensors.means.shape[1]
    for view in range(len(views)):
        lowest, highest = np.float64(views[view, 0]), np.float64(views[view, 1])
        value = clamp_number(stack.origin + stack.step * index, lowest, highest)
        seen = (value - tensors.means[view, k]) * views[view, 2]
        stack.history[image, view * pixels + k] = np.int64(clamp_number(seen, -_LARGEST_SEEN, _LARGEST_SEEN))
