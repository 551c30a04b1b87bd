"""The encoder's part in the walk: which bands are empty, which latents wake, and the indices."""

from typing import NamedTuple

import numpy as np

from nextpix.encoder.autoencoder.trellis import Search, find_path
from nextpix.format.autoencoder.stage import Bands
from nextpix.format.autoencoder.walk import TURN, Walker, choose_indices, leaves_empty, loud_lanes
from nextpix.runtime import simd
from nextpix.runtime.simd import LANES, floats, get, load, magnitude, mask_bits, maximum, total, where

_FAINT = 1.6  # steps
_LOUD = np.float32(2)  # steps: a quiet latent that is larger is woken


class Chooser(NamedTuple):
    search: Search
    targets: np.ndarray  # the stage's latents before quantisation
    log: np.ndarray  # int32 (latents, 3), for training: each one's table, shift and index. Else empty.


@leaves_empty.register
def _is_faint(chooser: Chooser, walker: Walker, bands: Bands, corner: int, pitch: int) -> bool:
    """Whether coding a band would hardly lower the error."""
    # Both halves, and the zeros between.
    rows, columns = 2 * bands.extents[0, 0] + 1, 2 * bands.extents[0, 1] + 1
    gain, enough = floats(0), (1 + rows * columns / 2048) * walker.step**2
    for y in range(rows):
        for x in range(0, columns, LANES):
            values = load(chooser.targets, corner + y * pitch + x)
            excess = maximum(values * values - (_FAINT * walker.step) ** 2, 0)
            gain += where(simd.lane_numbers() < columns - x, excess, 0)
        if total(gain) > enough:
            return False
    return True


@loud_lanes.register
def _loud_lanes(chooser: Chooser, walker: Walker, place: int) -> int:
    return mask_bits(magnitude(load(chooser.targets, place)) > walker.step * _LOUD)


@choose_indices.register
def _choose_indices(chooser: Chooser, walker: Walker, count: int) -> None:
    states, turn = walker.states, get(walker.registers, TURN)
    for first in range(min(len(states), count)):
        rows, state = (first, count, len(states)), get(states, (turn + first) & (len(states) - 1))
        find_path(chooser.search, walker, rows, state, chooser.targets, chooser.log)
