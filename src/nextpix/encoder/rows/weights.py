"""The weights of the mean: robust least squares on a sample of the spans."""

import numpy as np

from nextpix.encoder.least_squares import solve, sum_products
from nextpix.encoder.rows.stream import value_of
from nextpix.format.predictors.rows import BIAS_UNIT, WEIGHT_UNIT
from nextpix.format.predictors.rows.passes import SPAN, TAP_TABLE, TAPS_BY_DEPTH, WEIGHTS
from nextpix.grid import Shape
from nextpix.runtime.buffers import aligned_empty
from nextpix.runtime.jit import inline, kernel
from nextpix.runtime.simd import (
    LANES,
    floats,
    get,
    ints,
    lane_numbers,
    load,
    magnitude,
    mask_bits,
    put,
    reinterpret,
    store,
    total,
    where,
)

_FEWEST_VECTORS, _MOST_VECTORS = 48, 256  # for each pass of a set
_PIXELS_PER_VECTOR = 3000
_ROUNDS = 2
_STRIDE = 2654435761  # a prime above any count of spans, so that stepping by it visits each once
# Taps enter as differences, from the first of their plane or of all, since neighbours are nearly alike.
_PARENTS = np.array([0] * 13 + [12] * 7 + [0] + [20] * 3)
# What a sample with nothing to tell leaves: the mean of the nearest pixels.
_PRIORS = np.array([[0, 0.25, 0.25], [0, 0.375, 0.25]], np.float32)


def fit_weights(
    cells: np.ndarray, live: np.ndarray, shape: Shape, sets: int, taps: int
) -> tuple[bytes, int, float]:
    """The weights and biases as they are stored, a typical value, and a typical residual."""
    weights, biases = np.zeros((sets, 2, taps), "<i2"), np.zeros((sets, 2), "<i4")
    room = aligned_empty(2 * (taps + 2) * (_MOST_VECTORS + 1) * LANES, np.float32)
    small = np.empty((3, taps + 2), np.float32), np.empty((taps + 2) ** 2), np.empty(taps, np.int64)
    centre, usual = _fit_all(cells, live, *shape[1:], room, *small, weights, biases)
    return weights.tobytes() + biases.tobytes(), int(centre), usual


@inline
def _draw(
    cells: np.ndarray,
    live: np.ndarray,
    rows: int,
    columns: int,
    first_row: int,
    end_row: int,
    parity: int,
    taps: int,
    wanted: int,
    offsets: np.ndarray,
    table: np.ndarray,
    pitch: int,
) -> int:
    """Rows of `table`: one, minus the first tap, the differences, and the target. Zeros for no pixel."""
    spans, half, fields = live.shape[1], cells.shape[2], 4 * WEIGHTS * parity
    for tap in range(taps):
        row = get(TAP_TABLE, fields + WEIGHTS + tap) - get(TAP_TABLE, fields + tap) * rows
        put(
            offsets,
            tap,
            (2 * row + get(TAP_TABLE, fields + 2 * WEIGHTS + tap)) * half
            + get(TAP_TABLE, fields + 3 * WEIGHTS + tap),
        )
    count, choices, choice, step = (
        0,
        (end_row - first_row) * spans,
        0,
        _STRIDE % ((end_row - first_row) * spans),
    )
    for _ in range(choices):
        choice += step - (choices if choice + step >= choices else 0)
        if not get(live, first_row * spans + choice):
            continue
        row, span = first_row + choice // spans, choice % spans
        if not 4 <= row % rows < rows - 1:  # all taps must lie inside
            continue
        at, x = 2 * row * half + span * LANES, 2 * lane_numbers() + (span * SPAN + parity)
        target = load(cells, at + parity * half)
        known = target & where((x >= 3) & (x < columns - 3), ints(1), 0)
        for tap in range(taps):
            known &= load(cells, at + get(offsets, tap))
        if not mask_bits(known != 0):
            continue
        first = value_of(load(cells, at + get(offsets, 0)))
        store(table, count, floats(known))
        store(table, pitch + count, floats(0 - first & 0 - known))
        for tap in range(1, taps):
            parent = value_of(load(cells, at + get(offsets, get(_PARENTS, tap))))
            store(
                table,
                (tap + 1) * pitch + count,
                floats(value_of(load(cells, at + get(offsets, tap))) - parent & 0 - known),
            )
        store(table, (taps + 1) * pitch + count, floats(value_of(target) - first & 0 - known))
        count += LANES
        if count == wanted * LANES:
            break
    return count


@inline
def _centre(table: np.ndarray, pitch: int, count: int, means: np.ndarray) -> None:
    """Takes each row's mean off, so that float32 can tell the constant from the rest."""
    for row in range(len(means)):
        sums = floats(0)
        for at in range(0, count, LANES):
            sums += load(table, row * pitch + at)
        put(means, row, total(sums) / get(means, 0) if row else max(total(sums), 1))
        for at in range(0, count if row else 0, LANES):
            store(table, row * pitch + at, load(table, row * pitch + at) - load(table, at) * get(means, row))


@inline
def _reweigh(
    table: np.ndarray, pitch: int, count: int, known: float, weights: np.ndarray, scaled: np.ndarray
) -> float:
    """Scales each sample down by its residual, which replaces the target. Returns a typical one."""
    width, logs = len(weights), floats(0)
    for at in range(0, count, LANES):
        residual = load(table, width * pitch + at)
        for row in range(width):
            residual -= load(table, row * pitch + at) * get(weights, row)
        store(scaled, width * pitch + at, residual)
        logs += floats(reinterpret(magnitude(residual) + 0.5) - (127 << 23)) * load(table, at)
    spread = 1.2 * 2.0 ** (total(logs) / known * 2.0**-23)
    for at in range(0, count, LANES):
        residual = load(scaled, width * pitch + at)
        gain = 1.0 / (magnitude(residual) * 0.5 + spread)
        for row in range(width):
            store(scaled, row * pitch + at, load(table, row * pitch + at) * gain)
        store(scaled, width * pitch + at, residual * gain)
    return spread


@inline
def _store(fitted: np.ndarray, means: np.ndarray, weights: np.ndarray, at: int, whole: np.ndarray) -> int:
    """From differences to the taps themselves, in whole numbers. Returns the bias that then fits."""
    taps = len(fitted) - 1
    bias = np.float64(get(fitted, 0)) + get(means, taps + 1)
    for tap in range(taps):
        rounded = np.rint(get(fitted, tap + 1) * WEIGHT_UNIT)
        weight = np.int64(min(rounded, 32767) if rounded > -32767 else -32767)  # also for NaN
        bias -= weight / WEIGHT_UNIT * get(means, tap + 1)
        put(whole, tap, weight if tap else WEIGHT_UNIT)
        put(whole, get(_PARENTS, tap), get(whole, get(_PARENTS, tap)) - weight)
    for tap in range(taps):
        put(weights, at + tap, min(max(get(whole, tap), -32767), 32767))
    return np.int64(np.rint(min(bias * BIAS_UNIT, 2e9) if bias * BIAS_UNIT > -2e9 else 0.0))


@kernel
def _fit_all(
    cells: np.ndarray,
    live: np.ndarray,
    rows: int,
    columns: int,
    room: np.ndarray,
    vectors: np.ndarray,
    products: np.ndarray,
    whole: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
) -> tuple[float, float]:
    sets, centre, usual = len(weights), 0.0, 1.0
    table, scaled = room[: len(room) // 2], room[len(room) // 2 :]
    for group in range(2 * sets):
        z, parity = group >> 1, group & 1
        taps, end_row = (
            min(weights.shape[2], TAPS_BY_DEPTH[min(z, 2)]),
            len(live) if z == sets - 1 else (z + 1) * rows,
        )
        wanted = min(
            max((end_row - z * rows) * columns // _PIXELS_PER_VECTOR, _FEWEST_VECTORS), _MOST_VECTORS
        )
        pitch = (wanted | 1) * LANES
        count = _draw(
            cells, live, rows, columns, z * rows, end_row, parity, taps, wanted, whole, table, pitch
        )
        fitted, means = vectors[0, : taps + 1], vectors[1, : taps + 2]
        _centre(table, pitch, count, means)
        for row in range(taps + 1):
            put(fitted, row, get(_PRIORS, 3 * parity + row - 1) if 0 < row <= 3 else 0)
        spread = 1.0
        for _ in range(_ROUNDS if get(means, 0) > 4 * taps else 0):
            spread = _reweigh(table, pitch, count, get(means, 0), fitted, scaled)
            sum_products(scaled, taps + 2, pitch, count, products)
            solve(products, 2e-6, 0.5, fitted, fitted)
        put(biases, group, _store(fitted, means, weights, group * weights.shape[2], whole))
        if group == 0:
            centre, usual = -get(means, 1), spread
    return centre, usual
