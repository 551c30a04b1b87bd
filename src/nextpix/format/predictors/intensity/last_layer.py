"""The output layer: from the network's last hidden layer to each pixel's distribution.

Four outputs cost less here than as one more node of the graph, and here the weights can go on learning.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.predictors.intensity.features import GUESS_GAP, GUESS_MEAN, GUESS_SCALE, PITCH, Rows
from nextpix.format.predictors.intensity.tables import Head
from nextpix.runtime import simd
from nextpix.runtime.intrinsics import TILE, transpose_tile_back
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, Vec, clamp, floats, get, ints, load, magnitude, minimum, store

LEARNING_OUTPUTS = 2  # letting the tail and the skew learn too gains only 0.1%
_LARGEST_OUTPUT = 64.0


class LastLayer(NamedTuple):
    """Its `width` units are the network's last hidden layer, then the first few of the network's inputs."""

    head: Head
    hidden: np.ndarray  # uint8 (rows, hidden units), from the network
    weights: np.ndarray  # float32 (outputs, width)
    # The rest serves learning.
    levels: np.ndarray  # int32 (PITCH,): the level of each row's table
    covariance: np.ndarray  # float32 (width, width)
    scratch: np.ndarray  # float32 (2, width)
    per_row: np.ndarray  # float32 (LEARNING_OUTPUTS, PITCH): the likelihood's slopes


def new_last_layer(head: Head, hidden: np.ndarray) -> LastLayer:
    return LastLayer(
        head,
        hidden,
        head.weights.copy(),
        np.zeros(PITCH, np.int32),
        np.diag(head.learning_priors),
        np.zeros((2, head.weights.shape[1]), np.float32),
        np.zeros((LEARNING_OUTPUTS, PITCH), np.float32),
    )


@inline
def _outputs(layer: LastLayer, columns: np.ndarray, at: int) -> tuple[Vec, Vec, Vec, Vec]:
    head, width, weights = layer.head, layer.weights.shape[1], layer.weights
    shift, widening = floats(get(head.bias, 0)), floats(get(head.bias, 1))
    tail, skew = floats(get(head.bias, 2)), floats(get(head.bias, 3))
    for unit in range(layer.hidden.shape[1]):
        hidden = floats(load(columns, unit * PITCH + at))
        shift += hidden * get(weights, unit)
        widening += hidden * get(weights, width + unit)
        tail += hidden * get(weights, 2 * width + unit)
        skew += hidden * get(weights, 3 * width + unit)
    for unit in range(layer.hidden.shape[1], width):  # the other outputs' weights for the inputs stay zero
        seen = floats(load(columns, unit * PITCH + at))
        shift += seen * get(weights, unit)
        widening += seen * get(weights, width + unit)
    return shift, widening, tail, skew


@inline
def _pick(output: Vec, choices: int) -> Vec:
    return minimum(ints((output / (magnitude(output) + 1.0) + 1.0) * (0.5 * choices)), choices - 1)


@inline
def place_distributions(layer: LastLayer, rows: Rows, first: int, count: int, top: int) -> None:
    """Fill `rows.batch` for `count` rows, from row `first`."""
    head, width = layer.head, layer.hidden.shape[1]
    for row in range(first, first + count, TILE):
        for unit in range(0, width, 16):
            transpose_tile_back(
                layer.hidden, row * width + unit, width, rows.columns, unit * PITCH + row, PITCH
            )
    for at in range(0, count, LANES):
        row = first + at
        shift, widening, tail, skew = _outputs(layer, rows.columns, row)
        scale = load(rows.guesses, GUESS_SCALE + row)
        mean = load(rows.guesses, GUESS_MEAN + row) + clamp(shift, -_LARGEST_OUTPUT, _LARGEST_OUTPUT) * scale
        octaves = clamp(simd.rough_log2(scale) + widening, -_LARGEST_OUTPUT, _LARGEST_OUTPUT)
        level = ints(octaves * mixture.LEVELS_PER_OCTAVE + (head.unit_level + 0.5))
        shape = _pick(tail, head.tails) * head.skews + _pick(skew, head.skews)
        gap = load(rows.guesses, GUESS_GAP + row) != 0.0
        store(layer.levels, at, mixture.place(rows.batch, at, mean, level, shape, head.levels, top, gap))
