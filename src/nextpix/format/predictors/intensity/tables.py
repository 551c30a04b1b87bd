"""A model's tensors, arranged for the kernels."""

import functools
from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import (
    DEPTHS,
    DIRECT,
    FIRST_TRAIL,
    OUTPUTS,
    PREDICTION,
    SCALE,
    UNKNOWN,
    ZERO,
    fronts_back,
)
from nextpix.format.predictors.intensity.fronts import SPARE_LANES, Block, Ring, lanes_for
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.simd import LANES


class Formulas(NamedTuple):
    """How a pixel's prediction and inputs are made. The first five are places in `Ring.offsets`."""

    local_taps: int  # the direct path's taps come first, at 0
    scale_cells: int
    contrasts: int
    flags: int
    trail_parents: int
    scale_weights: np.ndarray  # (depths, cells)
    scale_floor: np.float32
    trail_sources: np.ndarray
    trail_rates: np.ndarray
    local_rates: np.ndarray  # memory, ridge, and the share of the left neighbour


class Head(NamedTuple):
    """How the last hidden layer becomes a distribution."""

    weights: np.ndarray  # float32 (outputs, width)
    bias: np.ndarray
    tails: int
    skews: int
    levels: int
    unit_level: int
    starts: np.ndarray
    densities: np.ndarray
    learning_priors: np.ndarray  # float32 (width,): each weight's variance at the start
    learning_rates: np.ndarray
    learning_stride: int


@functools.lru_cache(maxsize=8)
def formulas_of(model: Model) -> Formulas:
    places = np.cumsum([group.shape[1] for group in _cell_groups(model)[:-1]]).tolist()
    tensors = model.tensors
    arrays = (tensors[name] for name in ("trail_sources", "trail_rates", "local_rates"))
    return Formulas._make([*places, tensors["scale_weights"], tensors["scale_floor"][0], *arrays])


@functools.lru_cache(maxsize=8)
def head_of(model: Model) -> Head:
    tensors, params = model.tensors, model.params
    gaussians = tensors["normal_cdf"], tensors["components"], tensors["scales"]
    weights = np.zeros((OUTPUTS, len(tensors["learning_priors"])), np.float32)
    weights[:, : len(tensors["output_weights"])] = (tensors["output_weights"] * tensors["output_scale"]).T
    return Head(
        weights,
        tensors["output_bias"],
        params["tails"],
        params["skews"],
        len(tensors["scales"]),
        params["unit_level"],
        mixture.build_starts(*gaussians),
        mixture.build_densities(*gaussians),
        tensors["learning_priors"],
        tensors["learning_rates"],
        params["learning_stride"],
    )


def _cell_groups(model: Model) -> list[np.ndarray]:
    """Each (depths, cells, 4), in the order of `Formulas`."""
    own = [
        model.tensors[name].reshape(DEPTHS, -1, 4) for name in ("direct_taps", "local_taps", "scale_cells")
    ]
    shared = [
        np.stack([model.tensors[name].reshape(-1, 4)] * DEPTHS)
        for name in ("contrasts", "flags", "trail_parents")
    ]
    return own + shared


@functools.lru_cache(maxsize=64)
def _ring_layout(model: Model, lanes: int, plane_lanes: int, depths: int) -> tuple[np.ndarray, np.ndarray]:
    """The ring's `slots` and `origins`."""
    cells = np.concatenate(_cell_groups(model), axis=1, dtype=np.int32)[:depths]
    cells = np.pad(cells, [(0, 0), (0, -cells.shape[1] % LANES), (0, 0)])
    absent = (cells[..., 1] > np.arange(depths)[:, None]) | (cells[..., 0] == ZERO)
    cells[absent] = 0
    channel, planes, rows, _ = np.moveaxis(cells, -1, 0)
    back = fronts_back(cells)
    # Borders and gaps look one front back, and the local fit two rows up.
    farthest = np.ones(FIRST_TRAIL + len(model.tensors["trail_rates"]), np.int32)
    farthest[[ZERO, DIRECT, PREDICTION, SCALE]], farthest[UNKNOWN] = 0, 4
    np.maximum.at(farthest, channel, back)
    counts = np.array([1 << fronts.bit_length() for fronts in farthest.tolist()])
    first, last = np.cumsum(counts) - counts, counts - 1
    origins = np.stack([back, last[channel], first[channel] * lanes - planes * plane_lanes + rows], axis=1)
    return np.stack([first, last], axis=1, dtype=np.int32), np.ascontiguousarray(origins, np.int32)


def new_ring(model: Model, block: Block, blank: np.ndarray) -> Ring:
    lanes = lanes_for(block)
    plane_lanes = -(-block.rows // block.strip_rows) * (block.strip_rows + SPARE_LANES)
    slots, origins = _ring_layout(model, lanes, plane_lanes, min(block.planes, DEPTHS))
    cells = aligned_zeros((int(slots[-1].sum()) + 1, lanes), np.float32)
    return Ring(cells, blank, slots, origins, np.empty_like(origins[:, 0], order="C"))
