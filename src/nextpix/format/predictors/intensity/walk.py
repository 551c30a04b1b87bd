"""The one walk over a block's pixels, which the encoder and the decoder share."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.entropy.coder import Coder
from nextpix.format.entropy.mixture import CAPACITY, PITCH
from nextpix.format.models.roles.intensity import PLANE_LAG
from nextpix.format.predictors.intensity import features, fronts
from nextpix.format.predictors.intensity.features import Image, Rows
from nextpix.format.predictors.intensity.fronts import Block, Ring
from nextpix.format.predictors.intensity.last_layer import LastLayer, place_distributions
from nextpix.format.predictors.intensity.learning import learn
from nextpix.format.predictors.intensity.local_fit import LocalFit, fit_run
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime.intrinsics import transpose_tile
from nextpix.runtime.jit import driven, inline, kernel
from nextpix.runtime.network_call import run_network


class Connection(NamedTuple):
    handles: np.ndarray
    inputs: np.ndarray  # uint8 (CAPACITY, inputs)


@inline
def _hand_over_inputs(rows: Rows, network: Connection, count: int) -> None:
    width = network.inputs.shape[1]
    for row in range(0, count, 64):
        for k in range(0, width, 16):
            transpose_tile(rows.inputs, k * PITCH + row, PITCH, network.inputs, row * width + k, width)


@driven
def code_rows(
    coder: Coder, network: Connection, layer: LastLayer, rows: Rows, count: int, top: int, front: int
) -> None:
    run_network(network.handles, count)
    place_distributions(layer, rows, count, top)
    mixture.code_batch(coder, layer.head.starts, rows.batch, count, top)
    learn(layer, rows.batch, count, front)


@kernel
def walk_block(
    coder: Coder,
    image: Image,
    block: Block,
    formulas: Formulas,
    ring: Ring,
    fit: LocalFit,
    rows: Rows,
    network: Connection,
    layer: LastLayer,
) -> None:
    strips = (block.rows + block.strip_rows - 1) // block.strip_rows
    end_front = block.columns + 2 * (block.strip_rows - 1) + PLANE_LAG * (block.planes - 1)
    for front in range(-fronts.LEAD, end_front):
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
                at, count = count, features.predict_run(formulas, image, ring, fit, rows, front, run, count)
                if not coder.decoding:
                    features.exchange_samples(False, image, ring, rows, front, run, at)
                end += 1

            _hand_over_inputs(rows, network, count)
            if count:
                code_rows(coder, network, layer, rows, count, image.top, front)

            at = 0
            for number in range(first, end):
                run = fronts.run_of(block, front, number // strips, number % strips)
                if coder.decoding:
                    features.exchange_samples(True, image, ring, rows, front, run, at)
                at = features.remember_run(formulas, ring, rows, front, run, at)
                if run.length and len(fit.weights):
                    fit_run(fit, ring, front, run)
            first = end

        for number in range(first_plane * strips, end_plane * strips):
            fronts.extend_borders(ring, block, front, number // strips, number % strips)
