"""The one walk over a block's pixels, which the encoder and the decoder share."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy import mixture
from nextpix.format.entropy.coder import Coder
from nextpix.format.entropy.mixture import CAPACITY
from nextpix.format.models.roles.intensity import PLANE_LAG
from nextpix.format.predictors.intensity import features, fronts
from nextpix.format.predictors.intensity.features import MOST_ROWS, PITCH, Raster, Rows
from nextpix.format.predictors.intensity.fronts import Block, Ring
from nextpix.format.predictors.intensity.last_layer import LastLayer, place_distributions
from nextpix.format.predictors.intensity.learning import learn
from nextpix.format.predictors.intensity.local_fit import LocalFit, fit_run
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime.intrinsics import TILE, transpose_tile
from nextpix.runtime.jit import driven, inline, kernel
from nextpix.runtime.network_call import run_network
from nextpix.runtime.simd import LANES


class Connection(NamedTuple):
    handles: np.ndarray
    inputs: np.ndarray  # uint8 (MOST_ROWS, inputs)


@inline
def _hand_over_inputs(rows: Rows, network: Connection, count: int) -> None:
    width = network.inputs.shape[1]
    for row in range(0, count, TILE):
        for k in range(0, width, 16):
            transpose_tile(rows.inputs, k * PITCH + row, PITCH, network.inputs, row * width + k, width)


@driven
def code_batches(
    coder: Coder, network: Connection, layer: LastLayer, rows: Rows, batches: int, top: int
) -> None:
    """Code the first `batches` of `rows.batches`, with one call of the network."""
    end = rows.batches[batches - 1, 0] + rows.batches[batches - 1, 1]
    _hand_over_inputs(rows, network, end)
    run_network(network.handles, end)
    for number in range(batches):
        first, count, front = rows.batches[number]
        place_distributions(layer, rows, first, count, top)
        mixture.code_batch(coder, layer.head.starts, rows.batch, rows.values[first:], count, top)
        learn(layer, rows.columns[first:], rows.batch, count, front)


@kernel
def walk_block(
    coder: Coder,
    image: Raster,
    block: Block,
    formulas: Formulas,
    ring: Ring,
    fit: LocalFit,
    rows: Rows,
    network: Connection,
    layer: LastLayer,
) -> None:
    strips = (block.rows + block.strip_rows - 1) // block.strip_rows
    last_front = block.columns + 2 * (block.strip_rows - 1) + PLANE_LAG * (block.planes - 1) - 1
    waiting, free_row = 0, 0  # batches that wait for the network, and where the next one's rows begin
    for front in range(-fronts.LEAD, last_front + 1):
        fronts.aim_at_front(ring, front)
        first_plane, end_plane = fronts.live_planes(block, front)
        first = first_plane * strips
        while first < end_plane * strips:
            # A batch is as many whole runs as surely fit.
            end, first_row, end_row = first, free_row, free_row
            while end < end_plane * strips:
                run = fronts.run_of(block, front, end // strips, end % strips)
                if end_row - first_row + run.length > CAPACITY:
                    break
                at = end_row
                end_row = features.predict_run(formulas, image, ring, fit, rows, front, run, at)
                if not coder.decoding:
                    features.exchange_samples(False, image, ring, rows, front, run, at)
                end += 1
            if end_row > first_row:
                rows.batches[waiting, 0], rows.batches[waiting, 1] = first_row, end_row - first_row
                rows.batches[waiting, 2] = front
                waiting, free_row = waiting + 1, (end_row + LANES - 1) & -LANES

            # The encoder knows the values already, so its batches can share a call.
            if waiting and (coder.decoding or front == last_front or free_row + CAPACITY > MOST_ROWS):
                code_batches(coder, network, layer, rows, waiting, image.top)
                waiting, free_row = 0, 0

            at = first_row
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
