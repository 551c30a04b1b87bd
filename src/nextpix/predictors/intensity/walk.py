"""The one walk over a block's pixels, for the encoder, the decoder and training."""

from typing import NamedTuple

import numpy as np

from nextpix.entropy import mixture
from nextpix.entropy.coder import Coder
from nextpix.entropy.mixture import CAPACITY, PITCH
from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import get, put, transpose_tile
from nextpix.models.call import run_network
from nextpix.models.roles.intensity import PLANE_LAG
from nextpix.predictors.intensity import features, fronts
from nextpix.predictors.intensity.features import GUESS_GAP, GUESS_MEAN, GUESS_SCALE, Image, Rows
from nextpix.predictors.intensity.fronts import Block, Ring
from nextpix.predictors.intensity.last_layer import LastLayer, place_distributions
from nextpix.predictors.intensity.learning import learn
from nextpix.predictors.intensity.local_fit import LocalFit, fit_run
from nextpix.predictors.intensity.plan import Head, Recipe


class Network(NamedTuple):
    handles: np.ndarray
    inputs: np.ndarray  # uint8 (CAPACITY, inputs)


class Examples(NamedTuple):
    """For training: every so many pixels are noted here, and nothing is coded."""

    every: int  # 0 when coding
    counts: np.ndarray  # int64: examples noted, and pixels passed
    inputs: np.ndarray  # uint8 (examples, inputs)
    targets: np.ndarray  # float32 (examples, 4): value, top, prediction, scale


@inline
def _note_examples(examples: Examples, network: Network, rows: Rows, count: int, top: int) -> None:
    width = network.inputs.shape[1]
    for row in range(count):
        noted, passed = get(examples.counts, 0), get(examples.counts, 1)
        put(examples.counts, 1, passed + 1)
        if passed % examples.every or get(rows.guesses, GUESS_GAP + row) or noted == len(examples.inputs):
            continue
        for k in range(width):
            put(examples.inputs, noted * width + k, get(network.inputs, row * width + k))
        put(examples.targets, 4 * noted, get(rows.batch, mixture.VALUE + row))
        put(examples.targets, 4 * noted + 1, top)
        put(examples.targets, 4 * noted + 2, get(rows.guesses, GUESS_MEAN + row))
        put(examples.targets, 4 * noted + 3, get(rows.guesses, GUESS_SCALE + row))
        put(examples.counts, 0, noted + 1)


@inline
def _hand_over_inputs(rows: Rows, network: Network, count: int) -> None:
    width = network.inputs.shape[1]
    for row in range(0, count, 64):
        for k in range(0, width, 16):
            transpose_tile(rows.inputs, k * PITCH + row, PITCH, network.inputs, row * width + k, width)


@inline
def _code_rows(
    coder: Coder, network: Network, head: Head, layer: LastLayer, rows: Rows, count: int, top: int, front: int
) -> None:
    run_network(network.handles, count)
    place_distributions(head, layer, rows, count, top)
    mixture.code_batch(coder, head.starts, rows.batch, count, top)
    learn(head, layer, rows.batch, count, front)


@kernel
def walk(
    coder: Coder,
    image: Image,
    block: Block,
    recipe: Recipe,
    ring: Ring,
    fit: LocalFit,
    rows: Rows,
    network: Network,
    head: Head,
    layer: LastLayer,
    examples: Examples,
) -> None:
    strips = (block.rows + block.strip_rows - 1) // block.strip_rows
    for front in range(
        -fronts.LEAD, block.columns + 2 * (block.strip_rows - 1) + PLANE_LAG * (block.planes - 1)
    ):
        fronts.aim_at_front(ring, front)
        first_plane, end_plane = fronts.live_planes(block, front)
        first = first_plane * strips
        while first < end_plane * strips:
            # A batch is as many whole runs as surely fit.
            end, count = first, 0
            while end < end_plane * strips:
                run = fronts.run_of(block, front, end // strips, end % strips)
                if count + run.length > CAPACITY:
                    break
                at, count = count, features.predict_run(recipe, image, ring, fit, rows, front, run, count)
                if not coder.decoding:
                    features.exchange_samples(False, image, ring, rows, front, run, at)
                end += 1

            _hand_over_inputs(rows, network, count)
            if examples.every:
                _note_examples(examples, network, rows, count, image.top)
            elif count:
                _code_rows(coder, network, head, layer, rows, count, image.top, front)

            at = 0
            for number in range(first, end):
                run = fronts.run_of(block, front, number // strips, number % strips)
                if coder.decoding:
                    features.exchange_samples(True, image, ring, rows, front, run, at)
                at = features.remember_run(recipe, ring, rows, front, run, at)
                if run.length and len(fit.weights):
                    fit_run(fit, ring, front, run)
            first = end

        for number in range(first_plane * strips, end_plane * strips):
            fronts.extend_borders(ring, block, front, number // strips, number % strips)
