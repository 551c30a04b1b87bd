"""The walk over the rows, which the encoder and the decoder share.

A row is coded in two passes, even columns and then odd, so that no pixel of a pass waits for another. A
*span* is 32 columns: one vector for each pass. The ring holds the last rows as (row, parity, pitch), which
makes any neighbour of sixteen pixels one vector load. Its first rows hold the magnitudes of the residuals,
and their trails.

The loops are short on purpose: a CPU overlaps the turns of a short loop, but waits out those of a long one.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpix.runtime.jit import driven, inline, kernel
from nextpix.runtime.simd import (
    LANES,
    floats,
    get,
    ints,
    lane_numbers,
    load,
    magnitude,
    maximum,
    minimum,
    put,
    reinterpret,
    store,
    where,
)

SPAN = 2 * LANES

# For each pass: (planes back, rows down, columns right). A plane reads those whose planes exist.
_EVEN = [(-1, 0), (-1, -1), (-1, 1), (-2, 0), (-1, -2), (-1, 2), (-2, -1), (-2, 1), (-3, 0), (-4, 0)]
_ODD = [(0, -1), (0, 1), (-1, 0), (-1, -1), (-1, 1), (-2, 0), (0, -3), (0, 3), (-1, -2), (-1, 2)]
_EVEN_BEFORE = [(0, 0), (-1, 0), (1, 0), (-2, 0), (-1, -1), (-1, 1)]
_ODD_BEFORE = [(0, 0), (0, -1), (0, 1), (-1, 0), (-1, -1), (-1, 1)]
TAPS = np.array(
    [
        [(back, *place) for back, places in enumerate([own, before, before[:4]]) for place in places]
        for own, before in ((_EVEN, _EVEN_BEFORE), (_ODD, _ODD_BEFORE))
    ]
)
TAPS_BY_DEPTH = (10, 16, 20)
MOST_TAPS = TAPS_BY_DEPTH[-1]
WEIGHTS = 32  # room for those of a pass, in whole vectors
WEIGHT_UNIT, BIAS_UNIT = 1 << 12, 1 << 4

# The rows of the ring. Magnitudes and trails each take turns between two.
_MAGNITUDES, _TRAILS, _CENTRE, FIRST_VALUES = 0, 2, 4, 5
# Added to each magnitude, so that no trail decays into subnormals, which are slow on many CPUs.
_TRACE = 2.0**-10
# A size is a float's exponent and first three bits, counted from 2^-8. Zero marks a pixel that is not coded.
SIZE_BASE = 119 << 3
# Each live span of a pass has an item in the scratch space. These are its vectors; drivers may use the rest.
MEAN, SIZE, VALUE, COLUMN, ITEM = 0, LANES, 2 * LANES, 3 * LANES, 12 * LANES


class RowFrame(NamedTuple):
    planes: int
    rows: int
    columns: int
    top: int
    sets: int
    taps: int
    ring_mask: int  # the ring has one more rows of values than this, or all of them
    centre: int
    usual: float  # magnitude


def pitch_of(columns: int) -> int:
    """With a vector of room on the left, and one on the right that is also the next row's left."""
    return (-(-columns // SPAN) + 2) * LANES


def tap_table() -> np.ndarray:
    """int32 (parity, 4, WEIGHTS): planes back, rows down, the tap's parity, and its shift in lanes."""
    back, down, right = np.moveaxis(TAPS, 2, 0)
    shift, parity = np.divmod(right + np.arange(2)[:, None], 2)
    table = np.zeros((2, 4, WEIGHTS), np.int32)
    table[..., :MOST_TAPS] = np.stack([back, down, parity, shift], 1)
    return table


TAP_TABLE = tap_table()


@driven
def code_pass(driver: Any, scratch: np.ndarray, count: int, number: int, group: int) -> None:
    """From the MEAN and the SIZE of the first `count` items in `scratch`, to their VALUE.

    `number` counts the passes. Those of one `group` share their weights and their calibration.
    """


@driven
def finish_row(driver: Any, ring: np.ndarray, at: int, row: int) -> None:
    """The row's even values lie at `at` in the ring."""


@inline
def _aim(offsets: np.ndarray, frame: RowFrame, pitch: int, z: int, y: int, parity: int) -> None:
    """Where in the ring each tap of a row's first pixel lies."""
    for at in range(4 * WEIGHTS * parity, 4 * WEIGHTS * parity + WEIGHTS, LANES):
        down = minimum(maximum(load(TAP_TABLE, at + WEIGHTS) + y, 0), frame.rows - 1)
        row = ((z - load(TAP_TABLE, at)) * frame.rows + down & frame.ring_mask) + FIRST_VALUES
        half_row = 2 * row + load(TAP_TABLE, at + 2 * WEIGHTS)
        store(offsets, at & WEIGHTS - 1, half_row * pitch + load(TAP_TABLE, at + 3 * WEIGHTS) + LANES)


@inline
def _load_weights(stored: np.ndarray, group: int, taps: int, weights: np.ndarray) -> np.float32:
    """Returns the bias."""
    if group < 2:  # a top row: the one from above, or the mean of the two beside
        put(weights, 0, 1 - group / 2)
        put(weights, 1, group / 2)
        return np.float32(0)
    at = (group - 2) * (taps + 2)
    for tap in range(0, WEIGHTS, LANES):
        store(weights, tap, floats(load(stored, at + tap)) * (1 / WEIGHT_UNIT))
    return np.float32((get(stored, at + taps) & 0xFFFF) + (get(stored, at + taps + 1) << 16)) * np.float32(
        1 / BIAS_UNIT
    )


@inline
def _find_means(
    ring: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    bias: float,
    taps: int,
    scratch: np.ndarray,
    count: int,
) -> None:
    """Two spans at a time, which share the loads of a tap's place and weight."""
    for item in range(0, count * ITEM, 2 * ITEM):
        other = min(item + ITEM, (count - 1) * ITEM)
        at, other_at = get(scratch, item + COLUMN), get(scratch, other + COLUMN)
        mean = other_mean = floats(bias)
        more = other_more = floats(0)
        for tap in range(0, taps, 2):
            offset, weight = get(offsets, tap), get(weights, tap)
            mean += load(ring, offset + at) * weight
            other_mean += load(ring, offset + other_at) * weight
            offset, weight = get(offsets, tap + 1), get(weights, tap + 1)
            more += load(ring, offset + at) * weight
            other_more += load(ring, offset + other_at) * weight
        store(scratch, item + MEAN, reinterpret(mean + more))
        store(scratch, other + MEAN, reinterpret(other_mean + other_more))


@inline
def _find_sizes(
    ring: np.ndarray,
    nearest: int,
    above: int,
    beside: int,
    parity: int,
    top: int,
    scratch: np.ndarray,
    count: int,
) -> None:
    """`above` and `beside` are places of magnitudes: in this pass's columns, and in those to their left."""
    trails = above + 2 * _TRAILS * ring.shape[2]
    for item in range(0, count * ITEM, ITEM):
        at, bits = get(scratch, item + COLUMN), get(scratch, item + COLUMN + 1)
        mean = minimum(maximum(reinterpret(load(scratch, item + MEAN)), 0.0), top)
        size, flanks = load(ring, above + at) * 0.125, load(ring, beside + at) + load(ring, beside + at + 1)
        if parity:
            size += load(ring, trails + at) * 0.5 + flanks * 0.09375
        else:
            flanks += load(ring, above + at - 1) + load(ring, above + at + 1)
            size += load(ring, trails + at) * 0.15625 + flanks * 0.078125
        size += magnitude(mean - load(ring, nearest + at)) * 0.078125
        code = minimum(maximum((reinterpret(size) >> 20) - SIZE_BASE, 1), 255)
        store(scratch, item + MEAN, reinterpret(mean))
        store(scratch, item + SIZE, where(ints(bits >> parity) & 1 << 2 * lane_numbers() == 0, 0, code))


@inline
def _remember(
    ring: np.ndarray, now: int, north: int, below: int, above: int, scratch: np.ndarray, count: int
) -> None:
    """A pixel that is not coded takes over the value, the magnitude and the trail from above."""
    pitch = ring.shape[2]
    trails = 2 * _TRAILS * pitch
    for at in range(0, pitch - 2 * LANES if count * LANES < pitch - 2 * LANES else 0, LANES):
        store(ring, now + at, load(ring, north + at))
        store(ring, below + at, load(ring, above + at))
        store(ring, below + trails + at, load(ring, above + trails + at))
    for item in range(0, count * ITEM, ITEM):
        at, is_left_out = get(scratch, item + COLUMN), load(scratch, item + SIZE) == 0
        value, trail = floats(load(scratch, item + VALUE)), load(ring, above + trails + at)
        error = magnitude(value - reinterpret(load(scratch, item + MEAN))) + _TRACE
        flanks = load(ring, above + trails + at - 1) + load(ring, above + trails + at + 1)
        store(ring, now + at, where(is_left_out, load(ring, north + at), value))
        store(ring, below + at, where(is_left_out, load(ring, above + at), error))
        store(ring, below + trails + at, where(is_left_out, trail, (flanks + trail + error) * 0.25))


@kernel
def walk_passes(
    driver: Any,
    frame: RowFrame,
    stored: np.ndarray,
    live: np.ndarray,
    ring: np.ndarray,
    scratch: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """`stored` lacks set 0, which is for top rows. `live` has a bit for each pixel to code."""
    pitch, spans, turn, z, y = ring.shape[2], live.shape[1], 0, 0, 0
    for at in range(0, 2 * FIRST_VALUES * pitch, LANES):
        store(ring, at, floats(frame.usual if at < 2 * _CENTRE * pitch else frame.centre))
    for row in range(len(live)):
        count = 0
        for span in range(spans):
            put(scratch, count * ITEM + COLUMN, span * LANES)
            put(scratch, count * ITEM + COLUMN + 1, get(live, row * spans + span))
            count += get(live, row * spans + span) != 0
        own_set = min(z + 1, frame.sets) if y else 0
        taps = min(frame.taps, TAPS_BY_DEPTH[min(z, 2)]) if y else 2
        north_row = FIRST_VALUES + (row - (1 if y else frame.rows) & frame.ring_mask) if row else _CENTRE
        for parity in range(2):
            half, group = parity * pitch + LANES, 2 * own_set + parity
            now, north = (
                2 * (FIRST_VALUES + (row & frame.ring_mask)) * pitch + half,
                2 * north_row * pitch + half,
            )
            above, below = 2 * turn * pitch + half, 2 * (1 - turn) * pitch + half
            _aim(offsets, frame, pitch, z, y, parity)
            if not y and not parity:
                store(offsets, 0, ints(north))
            bias = _load_weights(stored, group, frame.taps, weights)
            _find_means(ring, offsets, weights, bias, taps, scratch, count)
            beside = below - pitch if parity else above + pitch - 1
            _find_sizes(ring, get(offsets, 0), above, beside, parity, frame.top, scratch, count)
            code_pass(driver, scratch, count, 2 * row + parity, group)
            _remember(ring, now, north, below, above, scratch, count)
            last = max((frame.columns - 1 - parity) >> 1, 0)
            for start in (now, below, below + 2 * _TRAILS * pitch):
                store(ring, start - LANES, floats(get(ring, start)))
                store(ring, start + last + 1, floats(get(ring, start + last)))
        finish_row(driver, ring, now - pitch, row)
        turn ^= y > 0  # a top row is predicted so badly that the next one should not hear of it
        z, y = (z, y + 1) if y + 1 < frame.rows else (z + 1, 0)
