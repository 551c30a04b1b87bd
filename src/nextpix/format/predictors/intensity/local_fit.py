"""Least squares around each pixel, which corrects the direct path where the image departs from its average.

Each lane keeps weighted sums of its taps' products. A pixel inherits them, and the weights, from its left
and upper right neighbours, adds itself, and improves the weights by one Gauss-Seidel sweep.

A lane that must stay as it is inherits all from itself and adds nothing. A `where` on the way back to
memory would become a masked store, which costs AMD's CPUs before Zen 5 more than all the rest.
"""

import functools
from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.intensity import DEPTHS, DIRECT, MAGNITUDE, SCALE, UNKNOWN, VALUE
from nextpix.format.predictors.intensity.fronts import Ring, Run, contrast, recall, slot_start
from nextpix.format.predictors.intensity.tables import Formulas
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import (
    LANES,
    Vec,
    clamp,
    floats,
    get,
    ints,
    lane_numbers,
    load,
    mask_bits,
    reinterpret,
    store,
    where,
)

MEMORY, RIDGE, LEFT_SHARE = 0, 1, 2  # places in `LocalFit.rates`
_LARGEST_WEIGHT = 8.0
# Added to each tap. Without it, flat areas let the sums decay into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-30


class LocalFit(NamedTuple):
    first_cell: int  # in `Ring.offsets`
    rates: np.ndarray
    factors: np.ndarray  # int32 (sums, 2): the places in `taps` whose product each sum takes
    terms: np.ndarray  # int32 (taps, taps + 1, 2): for each weight, places in `sums` and in `weights`
    weights: np.ndarray  # float32 (taps, lanes)
    sums: np.ndarray  # float32 (sums, lanes)
    taps: np.ndarray  # float32 (taps + 1, 16): of the pixels in hand, and then their target
    changes: np.ndarray  # int32 (lanes,): all bits set where this front has a known pixel


def new_local_fit(formulas: Formulas, lanes: int) -> LocalFit:
    taps = (formulas.scale_cells - formulas.local_taps) // 2
    factors, terms = _places(taps, lanes)
    shapes = (taps, lanes), (len(factors), lanes), (taps + 1, LANES)
    arrays = [*(aligned_zeros(shape, np.float32) for shape in shapes), aligned_zeros((lanes,), np.int32)]
    return LocalFit(formulas.local_taps, formulas.local_rates, factors, terms, *arrays)


@functools.lru_cache(maxsize=64)
def _places(taps: int, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """A weight's terms are its sum with the target, with itself, with the later taps and with the earlier."""
    pairs = [(i, j) for i in range(taps) for j in range(i, taps + 1)]
    number = {pair: k for k, (i, j) in enumerate(pairs) for pair in ((i, j), (j, i))}
    terms = [(number[i, j], j) for i in range(taps) for j in (taps, *range(i, taps), *range(i))]
    return (
        np.array(pairs, np.int32).reshape(-1, 2) * LANES,
        np.array(terms, np.int32).reshape(taps, taps + 1, 2) * lanes,
    )


@inline
def _left_share(fit: LocalFit, run: Run, lane: int) -> Vec:
    """How much a pixel inherits from the left; the rest comes from the lane above."""
    k = lane_numbers() + (lane - run.lane)
    return where(run.row + k == 0, 1.0, where(run.column == 2 * k, 0.0, floats(get(fit.rates, LEFT_SHARE))))


@inline
def _inherited_weight(fit: LocalFit, tap: int, lane: int, left: Vec) -> Vec:
    at = tap * fit.weights.shape[1] + lane
    return load(fit.weights, at) * left + load(fit.weights, at - 1) * (1.0 - left)


@inline
def correction(fit: LocalFit, ring: Ring, run: Run, cells: int, lane: int) -> Vec:
    left, result = _left_share(fit, run, lane), floats(0.0)
    for tap in range(len(fit.weights)):
        weight = _inherited_weight(fit, tap, lane, left)
        result += weight * contrast(ring, cells + fit.first_cell + 2 * tap, lane)
    return result


@inline
def _masked(vector: Vec, bits: Vec) -> Vec:
    return reinterpret(reinterpret(vector) & bits)


@inline
def _gain(ring: Ring, front: int, lane: int) -> Vec:
    """Next to a gap or a border the taps are made up, and teach nothing."""
    cells, before = ring.cells, slot_start(ring, front - 1, UNKNOWN) + lane
    made_up = load(cells, before) + load(cells, before - 1) + recall(ring, front - 4, UNKNOWN, lane - 2)
    spread = recall(ring, front, SCALE, lane) + recall(ring, front, MAGNITUDE, lane) * 0.25 + 0.25
    return where(made_up == 0.0, 1.0 / spread, 0.0)


@inline
def _take_taps(fit: LocalFit, ring: Ring, front: int, run: Run, lane: int, left: Vec) -> None:
    """Fill `fit.taps`, and hand down the weights."""
    taps, lanes = fit.weights.shape
    first = min(run.plane, DEPTHS - 1) * ring.offsets.shape[1] + fit.first_cell
    gain, changes = _gain(ring, front, lane), load(fit.changes, lane)
    for tap in range(taps):
        store(fit.taps, tap * LANES, _masked(contrast(ring, first + 2 * tap, lane) * gain + _TRACE, changes))
        store(fit.weights, tap * lanes + lane, _inherited_weight(fit, tap, lane, left))
    target = recall(ring, front, VALUE, lane) - recall(ring, front, DIRECT, lane)
    store(fit.taps, taps * LANES, _masked(target * gain + _TRACE, changes))


@inline
def _add_to_sums(fit: LocalFit, lane: int, kept_left: Vec, kept_above: Vec) -> None:
    changes = load(fit.changes, lane)
    for number in range(len(fit.sums)):
        at = number * fit.sums.shape[1] + lane
        first, second = get(fit.factors, 2 * number), get(fit.factors, 2 * number + 1)
        inherited = load(fit.sums, at) * kept_left + _masked(load(fit.sums, at - 1) * kept_above, changes)
        store(fit.sums, at, inherited + load(fit.taps, first) * load(fit.taps, second))


@inline
def _improve_weight(fit: LocalFit, tap: int, lane: int) -> None:
    first, end = 2 * tap * fit.terms.shape[1], 2 * (tap + 1) * fit.terms.shape[1]
    remainder = load(fit.sums, get(fit.terms, first) + lane)
    for term in range(first + 4, end, 2):
        other = load(fit.weights, get(fit.terms, term + 1) + lane)
        remainder -= load(fit.sums, get(fit.terms, term) + lane) * other
    square, at = load(fit.sums, get(fit.terms, first + 2) + lane), get(fit.terms, first + 3) + lane
    weight = clamp(remainder * (1.0 / (square + get(fit.rates, RIDGE))), -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    old = reinterpret(load(fit.weights, at))
    store(fit.weights, at, reinterpret(old ^ (old ^ reinterpret(weight)) & load(fit.changes, lane)))


@inline
def fit_run(fit: LocalFit, ring: Ring, front: int, run: Run) -> None:
    """Learn from a run's coded pixels."""
    unknown, memory = slot_start(ring, front, UNKNOWN), get(fit.rates, MEMORY)
    first, end = run.lane + run.length, 0  # of the groups that change
    # Backwards, since a lane inherits the old state of the lane above.
    for lane in range((run.lane + run.length - 1) & -LANES, run.lane - LANES, -LANES):
        k = lane_numbers() + (lane - run.lane)
        changes = (load(ring.cells, unknown + lane) == 0.0) & (k >= 0) & (k < run.length)
        store(fit.changes, lane, where(changes, ints(-1), 0))
        if mask_bits(changes):
            first, end = lane, max(end, lane + LANES)
            left = where(changes, _left_share(fit, run, lane), 1.0)
            _take_taps(fit, ring, front, run, lane, left)
            _add_to_sums(fit, lane, where(changes, left * memory, 1.0), (1.0 - left) * memory)
    # Each weight waits for the one before, but other lanes need not.
    for tap in range(len(fit.weights)):
        for lane in range(first, end, LANES):
            _improve_weight(fit, tap, lane)
