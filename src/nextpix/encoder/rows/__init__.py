"""Fits the row coder to a segment, and drives its walk.

The walk only notes each pixel's mean and size. The calibration is then fitted to those notes, and the coder
runs over them backwards, as rANS needs.
"""

import numpy as np

from nextpix.encoder.rows.calibration import calibrate
from nextpix.encoder.rows.cells import flat_runs, to_cells
from nextpix.encoder.rows.stream import Notes, write_stream
from nextpix.encoder.rows.weights import fit_weights
from nextpix.encoder.sampling import scattered
from nextpix.format.fields import varint
from nextpix.format.predictors import rows
from nextpix.format.predictors.rows.passes import SPAN, TAPS_BY_DEPTH, WEIGHTS
from nextpix.format.values.lists import write_list
from nextpix.grid import Shape
from nextpix.runtime.buffers import aligned_empty, read_only
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get

_MOST_CHANNELS = 4  # up to this many planes may be unlike each other, and each gets its own weights
_SMALL, _FEW_TAPS = 1 << 13, 6  # so few samples cannot pay for more
_TURNING_BITS = 2


def accepts(shape: Shape) -> bool:
    """Not planes so narrow that most lanes would idle."""
    spans = rows.count_spans(shape)
    return spans <= rows.MOST_SPANS and SPAN * spans <= 8 * shape[0] * shape[1] * shape[2] + (1 << 14)


def encode(
    planes: np.ndarray, top: int, gaps: np.ndarray | None = None, base: int = 0
) -> list[bytes | memoryview]:
    """`planes` are integers from `base` to `base + top`, except under `gaps`."""
    if is_turned := _is_better_turned(planes):
        planes, gaps = planes.swapaxes(1, 2), None if gaps is None else gaps.swapaxes(1, 2)
    live = rows.live_spans(planes.shape, gaps)
    cells, changes = to_cells(planes, base, live)
    if len(runs := flat_runs(changes, live)):
        rows.leave_out(live, runs)

    sets, taps = _sets_and_taps(planes.shape)
    weights, centre, usual = fit_weights(cells, live, planes.shape, sets, taps)
    frame = rows.frame_of(planes.shape, top, sets, taps, min(centre, top), usual)
    ends = np.zeros(2 * len(live) + 1, np.int64)
    notes = Notes(cells, aligned_empty(cells.size, np.float32), ends, np.empty_like(ends))
    rows.walk(notes, frame, weights, live)

    codes = calibrate(notes, frame, sets)
    ways_code = 3 if ends.item(-1) >= 1 << 17 else int(ends.item(-1) >= 1 << 15)  # each way costs 64 bytes
    stream = write_stream(notes, frame, codes, 1 << ways_code)
    flags = is_turned | ways_code << rows.WAYS_SHIFT | sets - 1 << rows.SETS_SHIFT
    start = bytes([flags, taps, usual]) + varint(frame.centre)
    return [
        start,
        weights[:-WEIGHTS].tobytes(),
        codes.tobytes(),
        varint(len(runs)),
        write_list(runs),
        *stream,
    ]


def _sets_and_taps(shape: Shape) -> tuple[int, int]:
    planes, area = shape[0], shape[1] * shape[2]
    if planes == 1:
        return 1, _FEW_TAPS if area < _SMALL else TAPS_BY_DEPTH[0]
    if planes <= _MOST_CHANNELS * (2 if area >= 16 * _SMALL else 1) and area >= _SMALL // 4:
        return planes, TAPS_BY_DEPTH[min(planes - 1, 2)]
    return 2, TAPS_BY_DEPTH[1]


def _is_better_turned(planes: np.ndarray) -> bool:
    """An even pixel is predicted from above alone, which fails where each row is a signal of its own."""
    count, height, width = planes.shape
    if not accepts((count, width, height)):
        return False
    return _turning_gain(read_only(planes), scattered(planes.size - width, 128), width) > _TURNING_BITS


@kernel
def _turning_gain(flat: np.ndarray, places: np.ndarray, width: int) -> float:
    """How many more bits a step down takes than a step to the right."""
    bits = 0
    for at in places:
        here = np.int64(get(flat, at))
        down, right = np.int64(get(flat, at + width)) - here, np.int64(get(flat, at + 1)) - here
        bits += bit_length(abs(down) + 1) - bit_length(abs(right) + 1)
    return bits / max(len(places), 1)
