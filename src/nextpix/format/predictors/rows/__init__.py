"""The row coder: measured values with no network, at hundreds of millions of pixels a second.

The mean is a weighted sum of nearby pixels, and the scale follows the nearby residuals. The payload holds
the weights, and a *calibration* of the scale. A span that equals the row above may be left out.
"""

from typing import Any

import numpy as np

from nextpix.format.fields import Reader, damaged, read_number
from nextpix.format.predictors.rows.passes import (
    FIRST_VALUES,
    ITEM,
    MOST_TAPS,
    SPAN,
    TAPS_BY_DEPTH,
    WEIGHTS,
    RowFrame,
    pitch_of,
    walk_passes,
)
from nextpix.format.predictors.rows.symbols import CALIBRATION, CALIBRATION_VALUES, FLOOR, RowDecoder
from nextpix.format.values.lists import read_list
from nextpix.grid import Shape
from nextpix.runtime.buffers import aligned_empty, read_only
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import LANES, get, load, mask_bits, put

MOST_SPANS = 1 << 20  # in all rows together, which bounds the memory for narrow planes
WAYS_SHIFT, SETS_SHIFT = 1, 3  # in the first byte, above the flag for turned planes


def decode(payload: memoryview, shape: Shape, top: int, gaps: np.ndarray | None) -> np.ndarray:
    reader = Reader(payload)
    flags, taps, usual = reader.take(3)
    is_turned, ways, sets = flags & 1, 1 << (flags >> WAYS_SHIFT & 3), (flags >> SETS_SHIFT) + 1
    if is_turned:
        shape, gaps = (shape[0], shape[2], shape[1]), None if gaps is None else gaps.swapaxes(1, 2)
    if taps & 1 or not 2 <= taps <= MOST_TAPS or count_spans(shape) > MOST_SPANS:
        raise damaged("its rows have an impossible count of taps, or are too many")
    frame = frame_of(shape, top, sets, taps, read_number(reader, 0, top, "centre"), usual)
    weights = no_weights(sets, taps)
    weights[:-WEIGHTS] = np.frombuffer(reader.take(weights.nbytes - 2 * WEIGHTS), "<i2")
    calibrations = np.frombuffer(reader.take(2 * (sets + 1) * CALIBRATION), np.uint8).copy()
    live = live_spans(shape, gaps)
    if count := read_number(reader, 0, live.size, "count of runs"):
        leave_out(live, read_list(reader, count))
    stream = np.frombuffer(reader.rest().toreadonly(), np.uint8)
    if (words := len(stream) - 4 * LANES * min(ways, live.shape[1])) < 0:
        raise damaged("its rows lack their coder's states")
    states = np.zeros(LANES * ways + 1, np.int32)
    states[: (len(stream) - words) // 4], states[-1] = stream[words:].view("<i4"), words

    size, count = 1 if top < 1 << 8 else 2 if top < 1 << 16 else 4, len(live) * frame.columns
    samples = np.empty((count + SPAN) * size, np.uint8)
    walk(RowDecoder(stream, states, calibrations, samples, size, frame.columns, top), frame, weights, live)
    planes = np.ndarray(shape, ("u1", "u2", "i4")[size // 2], samples)
    return np.ascontiguousarray(planes.swapaxes(1, 2)) if is_turned else planes


def count_spans(shape: Shape) -> int:
    return shape[0] * shape[1] * -(-shape[2] // SPAN)


def frame_of(shape: Shape, top: int, sets: int, taps: int, centre: int, usual: int) -> RowFrame:
    # Even a top row reads the plane before.
    back = min(shape[0] - 1, 1 + (taps > TAPS_BY_DEPTH[1]))
    ring_mask = (1 << (back * shape[1] + 4).bit_length()) - 1
    return RowFrame(
        shape[0],
        shape[1],
        shape[2],
        top,
        sets,
        taps,
        ring_mask,
        centre,
        CALIBRATION_VALUES.item(FLOOR, usual),
    )


def no_weights(sets: int, taps: int) -> np.ndarray:
    """(sets, 2, taps + 2), flat: the weights, and the bias in two halves. Then room for `_load_weights`."""
    return np.zeros(2 * sets * (taps + 2) + WEIGHTS, np.int16)


def live_spans(shape: Shape, gaps: np.ndarray | None) -> np.ndarray:
    """int32 (rows of all planes, spans): a bit for each pixel that is no gap, with the first lowest."""
    live = np.empty((shape[0] * shape[1], -(-shape[2] // SPAN)), np.int32)
    live.fill(-1)
    if shape[2] % SPAN:
        live[:, -1] = (1 << shape[2] % SPAN) - 1
    if gaps is not None:
        _clear_gaps(read_only(gaps).view(np.uint8), shape[2], live)
    return live


@kernel
def _clear_gaps(gaps: np.ndarray, columns: int, live: np.ndarray) -> None:
    spans = live.shape[1]
    for row in range(len(live)):
        for span in range(spans):
            first, bits = row * columns + span * SPAN, 0
            if first + SPAN <= len(gaps):  # what lies past the row's end is clear already
                bits = mask_bits(load(gaps, first) != 0) | mask_bits(load(gaps, first + LANES) != 0) << LANES
            else:
                for at in range(first, len(gaps)):
                    bits |= (get(gaps, at) != 0) << at - first
            put(live, row * spans + span, get(live, row * spans + span) & ~bits)


def leave_out(live: np.ndarray, runs: np.ndarray) -> None:
    """`runs` go down one column of spans after another. They are coded and left out in turn."""
    if runs.min() < 0 or runs.max() > live.size or (rest := live.size - int(runs.sum())) < 0:
        raise damaged("its runs of flat spans do not fit its shape")
    kept = np.zeros(len(runs) + 1, np.int32)
    kept[::2] = -1
    live &= kept.repeat(np.append(runs, rest)).reshape(-1, len(live)).T


def walk(driver: Any, frame: RowFrame, stored: np.ndarray, live: np.ndarray) -> None:
    pitch, rows = pitch_of(frame.columns), FIRST_VALUES + min(frame.ring_mask + 1, len(live))
    memory = aligned_empty(2 * rows * pitch + live.shape[1] * ITEM, np.int32)
    ring, scratch = np.ndarray((rows, 2, pitch), np.float32, memory), memory[2 * rows * pitch :]
    walk_passes(
        driver, frame, stored, live, ring, scratch, np.empty(WEIGHTS, np.int32), np.empty(WEIGHTS, np.float32)
    )
