"""From the network's sums to each pixel's distribution."""

import numpy as np

from nextpix.entropy import mixture
from nextpix.entropy.mixture import PITCH
from nextpix.machine.jit import inline
from nextpix.machine.simd import (
    LANES,
    Vec,
    floats,
    get,
    ints,
    load,
    load_column,
    magnitude,
    minimum,
    reinterpret,
    store,
)
from nextpix.models.roles.intensity import OUTPUTS
from nextpix.predictors.intensity.features import GUESS_GAP, GUESS_MEAN, GUESS_SCALE, Rows, rough_log2
from nextpix.predictors.intensity.learner import PER_SCALE, Learner, clamped
from nextpix.predictors.intensity.plan import Head

_LARGEST_OUTPUT = 64.0
# The bits of a float just under 1. Adding n << 20 to them gives 2^(n/8), within 4%.
_ROUGH_ONE = (127 << 23) - (3 << 17)


@inline
def _output(head: Head, sums: Vec, number: int) -> Vec:
    return floats(sums) * get(head.scale_and_bias, number) + get(head.scale_and_bias, OUTPUTS + number)


@inline
def _pick(output: Vec, choices: int) -> Vec:
    return minimum(ints((output / (magnitude(output) + 1.0) + 1.0) * (0.5 * choices)), choices - 1)


@inline
def place_distributions(
    head: Head, learner: Learner, sums: np.ndarray, rows: Rows, count: int, top: int
) -> None:
    for at in range(0, count, LANES):
        shift = _output(head, load_column(sums, OUTPUTS * at, 0), 0) + load(learner.per_row, at)
        widening = _output(head, load_column(sums, OUTPUTS * at, 1), 1) + load(learner.per_row, PITCH + at)
        tail = _pick(_output(head, load_column(sums, OUTPUTS * at, 2), 2), head.tails)
        skew = _pick(_output(head, load_column(sums, OUTPUTS * at, 3), 3), head.skews)

        scale = load(rows.guesses, GUESS_SCALE + at)
        mean = load(rows.guesses, GUESS_MEAN + at) + clamped(shift, _LARGEST_OUTPUT) * scale
        octaves = clamped(rough_log2(scale) + widening, _LARGEST_OUTPUT)
        level = ints(octaves * mixture.LEVELS_PER_OCTAVE + (head.unit_level + 0.5))
        gap = load(rows.guesses, GUESS_GAP + at) != 0.0
        level = mixture.place(rows.batch, at, mean, level, tail * head.skews + skew, head.levels, top, gap)
        store(learner.edges, PER_SCALE + at, reinterpret(((head.unit_level - level) << 20) + _ROUGH_ONE))
