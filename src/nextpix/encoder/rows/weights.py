"""The weights of the mean: robust least squares on a sample of the spans."""

import numpy as np

from nextpix.encoder.least_squares import solve, sum_products
from nextpix.encoder.rows.calibration import nearest_code
from nextpix.encoder.rows.stream import value_of
from nextpix.encoder.sampling import PRIME_STRIDE
from nextpix.format.predictors.rows import no_weights
from nextpix.format.predictors.rows.passes import (
    BIAS_UNIT,
    SPAN,
    TAP_TABLE,
    TAPS_BY_DEPTH,
    WEIGHT_UNIT,
    WEIGHTS,
)
from nextpix.format.predictors.rows.symbols import FLOOR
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
    maximum,
    put,
    reinterpret,
    store,
    total,
    where,
)

_FEWEST_VECTORS, _MOST_VECTORS = 48, 256  # for each pass of a set
_PIXELS_PER_VECTOR = 3000
_ROUNDS = 2
_WILD = 64  # times the usual
# Taps enter as differences, from the first of their plane or of all, since neighbours are nearly alike.
_PARENTS = np.array([0] * 11 + [10] * 5 + [0] + [16] * 3)
# What a sample with nothing to tell leaves: the mean of the nearest pixels.
_PRIORS = np.array([[0, 0.25, 0.25], [0, 0.375, 0.25]], np.float32)


def fit_weights(
    cells: np.ndarray, live: np.ndarray, shape: Shape, sets: int, taps: int
) -> tuple[np.ndarray, int, int]:
    """The weights and biases as they are stored, a typical value, and the code of a typical residual."""
    weights = no_weights(sets, taps)
    room = aligned_empty(2 * (taps + 2) * (_MOST_VECTORS + 1) * LANES, np.float32)
    small = np.empty((3, taps + 2), np.float32), np.empty((taps + 2) ** 2), np.empty(taps, np.int64)
    centre, usual = _fit_all(cells, live, *shape[1:], sets, room, *small, weights)
    return weights, centre, usual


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
        half_row = 2 * row + get(TAP_TABLE, fields + 2 * WEIGHTS + tap)
        put(offsets, tap, half_row * half + get(TAP_TABLE, fields + 3 * WEIGHTS + tap))
    choices = (end_row - first_row) * spans
    count, choice, step = 0, 0, PRIME_STRIDE % choices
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
            difference = value_of(load(cells, at + get(offsets, tap))) - parent
            store(table, (tap + 1) * pitch + count, floats(difference & 0 - known))
        store(table, (taps + 1) * pitch + count, floats(value_of(target) - first & 0 - known))
        count += LANES
        if count == wanted * LANES:
            break
    return count


@inline
def _centre(table: np.ndarray, pitch: int, count: int, centres: np.ndarray, spare: np.ndarray) -> None:
    """Brings each row near zero, so that float32 can tell the constant from the rest.

    Of the lanes' means it takes off the least, which no hot pixel has raised. Row 0 only gets its sum.
    """
    known = floats(0)
    for at in range(0, count, LANES):
        known += load(table, at)
    put(centres, 0, max(total(known), 1))
    for row in range(1, len(centres)):
        sums = floats(0)
        for at in range(0, count, LANES):
            sums += load(table, row * pitch + at)
        store(spare, 0, sums / known)
        least = np.float32(np.inf if count else 0)
        for lane in range(LANES):
            least = get(spare, lane) if abs(get(spare, lane)) < abs(least) else least
        put(centres, row, least)
        for at in range(0, count, LANES):
            store(table, row * pitch + at, load(table, row * pitch + at) - load(table, at) * least)


@inline
def _typical(table: np.ndarray, count: int, known: float, values: np.ndarray, first: int) -> float:
    """The geometric mean of the magnitudes."""
    logs = floats(0)
    for at in range(0, count, LANES):
        logs += floats(reinterpret(magnitude(load(values, first + at)) + 0.5) - (127 << 23)) * load(table, at)
    return 2.0 ** (total(logs) / known * 2.0**-23)


@inline
def _reweigh(
    table: np.ndarray, pitch: int, count: int, known: float, weights: np.ndarray, scaled: np.ndarray
) -> float:
    """Scales each sample down by its residual, which replaces the target. Returns a typical one.

    A sample with a wild tap is scaled down too: alone, it would force that tap's weight to zero.
    """
    width = len(weights)
    for at in range(0, count, LANES):
        residual, largest = load(table, width * pitch + at), floats(0)
        for row in range(width):
            feature = load(table, row * pitch + at)
            residual -= feature * get(weights, row)
            largest = maximum(largest, magnitude(feature)) if row > 1 else largest
        store(scaled, width * pitch + at, residual)
        store(scaled, at, largest)
    spread = 1.2 * _typical(table, count, known, scaled, width * pitch)
    wild = _WILD * _typical(table, count, known, scaled, 0)
    for at in range(0, count, LANES):
        residual = load(scaled, width * pitch + at)
        gain = 1.0 / (magnitude(residual) * 0.5 + spread + maximum(load(scaled, at) - wild, 0.0))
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
    return int(np.rint(min(bias * BIAS_UNIT, 2e9) if bias * BIAS_UNIT > -2e9 else 0.0))


@kernel
def _fit_all(
    cells: np.ndarray,
    live: np.ndarray,
    rows: int,
    columns: int,
    sets: int,
    room: np.ndarray,
    vectors: np.ndarray,
    products: np.ndarray,
    whole: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int]:
    most_taps, centre, usual = len(whole), 0.0, 1.0
    table, scaled = room[: len(room) // 2], room[len(room) // 2 :]
    for group in range(2 * sets):
        z, parity = group >> 1, group & 1
        taps, end_row = (
            min(most_taps, TAPS_BY_DEPTH[min(z, 2)]),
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
        _centre(table, pitch, count, means, scaled)
        for row in range(taps + 1):
            put(fitted, row, get(_PRIORS, 3 * parity + row - 1) if 0 < row <= 3 else 0)
        spread = 1.0
        for _ in range(_ROUNDS if get(means, 0) > 4 * taps else 0):
            spread = _reweigh(table, pitch, count, get(means, 0), fitted, scaled)
            sum_products(scaled, taps + 2, pitch, count, products)
            solve(products, 2e-6, 0.5, fitted, fitted)
        at = group * (most_taps + 2)
        bias = _store(fitted, means, weights, at, whole)
        put(weights, at + most_taps, bias)
        put(weights, at + most_taps + 1, bias >> 16)
        if group == 0:
            centre, usual = -get(means, 1), spread
    return int(centre), nearest_code(FLOOR, usual)
