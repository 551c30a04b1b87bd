"""What a new intensity model of each level looks at, and how large it is."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.intensity import (
    DEPTHS,
    DIRECT,
    FIRST_TRAIL,
    FIXED_INPUTS,
    MAGNITUDE,
    MOST_TAPS,
    PREDICTION,
    RESIDUAL,
    UNKNOWN,
    VALUE,
    ZERO,
)

Cell = tuple[int, int, int, int]
Pair = tuple[Cell, Cell]


class IntensityDesign(NamedTuple):
    inputs: int
    hidden: tuple[int, ...]
    trails: int
    direct_taps: int
    local_taps: int
    learning_inputs: int  # how many of the network's inputs the output layer also learns from
    # The rest are the parameters of these names.
    learning_stride: int
    tails: int
    skews: int
    front_pixels: int
    least_strip_rows: int
    fit_stride: int  # the direct path is fitted to one pixel in so many
    phase_effort: int  # weights by phase are tried: 0 never, 1 for colour, 2 always


DESIGNS = {
    "fast": IntensityDesign(32, (16,), 4, 20, 0, 0, 256, 5, 1, 300, 32, 48, 0),
    "default": IntensityDesign(48, (32, 32), 8, 24, 6, 0, 256, 6, 3, 200, 32, 40, 1),
    "max": IntensityDesign(112, (128, 64, 128), 9, 44, 24, 112, 32, 8, 5, 24, 64, 4, 2),
}

_NOTHING: Cell = (ZERO, 0, 0, 0)
_LEFT, _UP, _UP_RIGHT, _UP_LEFT = (0, -1), (-1, 0), (-1, 1), (-1, -1)

# Running averages: source, rate, and the two pixels that hand it down.
_SPREADING = [(0, *_LEFT), (0, *_UP_RIGHT)]
_SAME_PHASE = [(0, 0, -2), (0, -2, 2)]
_TRAILS = [
    (MAGNITUDE, 1 / 5, _SPREADING),
    (MAGNITUDE, 1 / 40, _SPREADING),
    (VALUE, 1 / 10, _SPREADING),
    (RESIDUAL, 1 / 8, _SPREADING),
    # A sensor's own pattern repeats down a column, along a row, or from frame to frame.
    (RESIDUAL, 1 / 16, [(0, *_UP)] * 2),
    (RESIDUAL, 1 / 16, [(0, *_LEFT)] * 2),
    (RESIDUAL, 1 / 5, [(1, 0, 0)] * 2),
    (MAGNITUDE, 1 / 24, _SAME_PHASE),
    (RESIDUAL, 1 / 24, _SAME_PHASE),
]
(
    _NEAR_MAGNITUDE,
    _FAR_MAGNITUDE,
    _MEAN_VALUE,
    _MEAN_RESIDUAL,
    _COLUMN,
    _ROW,
    _FRAME,
    _PHASE_MAGNITUDE,
    _PHASE_RESIDUAL,
) = range(FIRST_TRAIL, FIRST_TRAIL + len(_TRAILS))


def _by_distance(places: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return sorted(places, key=lambda place: (math.hypot(*place), -place[0], -place[1]))


# (rows down, columns right), nearest first: the earlier pixels of the plane, and any pixel of a plane before.
_EARLIER = _by_distance([(y, x) for y in range(-4, 1) for x in range(-4, 5) if 2 * y + x < 0])
_AROUND = _by_distance([(y, x) for y in range(-2, 2) for x in range(-2, 3) if (y, x) != (0, 0)])
_AROUND_EARLIER = [place for place in _AROUND if place in _EARLIER]
# A pixel's scale is the mean of these cells, with these weights.
_SCALE_TERMS = {
    (MAGNITUDE, 0, *_LEFT): 3,
    (MAGNITUDE, 0, *_UP): 3,
    (MAGNITUDE, 0, *_UP_RIGHT): 1.5,
    (MAGNITUDE, 0, *_UP_LEFT): 1,
    (_NEAR_MAGNITUDE, 0, *_LEFT): 5,
    (_NEAR_MAGNITUDE, 0, *_UP_RIGHT): 5,
    (_FAR_MAGNITUDE, 0, *_UP): 1,
}


def _value(place: tuple[int, int] = (0, 0), back: int = 0) -> Cell:
    return (VALUE, back, *place)


def _merged(*lists: tuple[float, list[Pair]]) -> list[Pair]:
    """Lists, each best first, dealt into one at their own paces."""
    ranked = [((rank + 0.5) / pace, pair) for pace, pairs in lists for rank, pair in enumerate(pairs)]
    return [pair for _, pair in sorted(ranked, key=lambda item: item[0])]


def _taps(depth: int, own: list[Pair]) -> list[Pair]:
    around = _AROUND_EARLIER[:4] + [place for place in _AROUND if place not in _AROUND_EARLIER[:4]]
    before = [[(_value(place, back), _value(back=back)) for place in around] for back in (1, 2)]
    before[0].insert(3, (_value(back=1), _value(_LEFT)))
    before[1].insert(2, (_value(back=2), _value(back=1)))
    return _merged(*[(1.0, own), (0.9, before[0]), (0.45, before[1])][: depth + 1])


def _direct_taps(depth: int) -> list[Pair]:
    taps = _taps(depth, [(_value(place), _value(_LEFT)) for place in _EARLIER[1:]])
    return taps + [(_value(_LEFT), _value(_LEFT))] * (MOST_TAPS - len(taps))


def _local_taps(depth: int) -> list[Pair]:
    return _taps(depth, [(_value(place), (DIRECT, 0, 0, 0)) for place in _EARLIER])


def _contrasts() -> list[Pair]:
    predicted: Cell = (PREDICTION, 0, 0, 0)
    alone = [
        (_FAR_MAGNITUDE, 0, *_UP),
        (_NEAR_MAGNITUDE, 0, *_LEFT),
        (_NEAR_MAGNITUDE, 0, *_UP_RIGHT),
        (_PHASE_MAGNITUDE, 0, -2, 0),
        (_COLUMN, 0, *_UP),
        (_ROW, 0, *_LEFT),
        (_MEAN_RESIDUAL, 0, *_UP),
        (_PHASE_MAGNITUDE, 0, -1, 1),
        (_PHASE_RESIDUAL, 0, -2, 0),
        (_COLUMN, 0, -1, -1),
        (_ROW, 0, *_UP_RIGHT),
        (_NEAR_MAGNITUDE, 0, -1, -2),
        (_NEAR_MAGNITUDE, 0, -2, 3),
        (_FAR_MAGNITUDE, 0, 0, -4),
    ]
    averages = [((_MEAN_VALUE, 0, *_UP), predicted), *((cell, _NOTHING) for cell in alone)]
    before: list[Pair] = [
        ((RESIDUAL, 1, 0, 0), _NOTHING),
        ((_NEAR_MAGNITUDE, 1, *_UP), _NOTHING),
        ((_NEAR_MAGNITUDE, 1, 1, 0), _NOTHING),
        ((_FRAME, 1, 0, 0), _NOTHING),
        ((RESIDUAL, 1, *_LEFT), _NOTHING),
        ((RESIDUAL, 1, *_UP), _NOTHING),
        ((RESIDUAL, 2, 0, 0), _NOTHING),
        *((_value(place, 1), _value(back=1)) for place in _AROUND[:4]),
        (_value(back=1), predicted),
        *(((RESIDUAL, 1, *place), _NOTHING) for place in [(1, 0), (0, 1), _UP_RIGHT, _UP_LEFT]),
        ((_NEAR_MAGNITUDE, 2, 0, 0), _NOTHING),
        *(((RESIDUAL, 2, *place), _NOTHING) for place in [_LEFT, _UP]),
        *((_value(place, 1), _value(back=1)) for place in _AROUND[4:8]),
        *((_value(place, 2), _value(back=2)) for place in _AROUND[:4]),
        (_value(back=2), predicted),
        ((_FAR_MAGNITUDE, 1, 0, 0), _NOTHING),
    ]
    values = [(_value(place), predicted) for place in _EARLIER]
    residuals = [((RESIDUAL, 0, *place), _NOTHING) for place in _EARLIER]
    return _merged((1.0, values), (0.8, residuals), (0.8, averages), (0.75, before))


def tensors_for(size: IntensityDesign) -> dict[str, np.ndarray]:
    """Everything that the predictor's features need."""
    flagged = [(0, *_UP), (0, *_LEFT), (0, *_UP_RIGHT), (0, -2, 0), (1, 0, 0)]
    flags = [(UNKNOWN, *place) for place in flagged[: size.inputs // 20]]
    contrasts = [((DIRECT, 0, 0, 0), (PREDICTION, 0, 0, 0))] * (size.local_taps > 0) + _contrasts()
    trails = _TRAILS[: size.trails]
    contrasts = [pair for pair in contrasts if pair[0][0] < FIRST_TRAIL + len(trails)]
    depths = range(DEPTHS)
    cells = {
        "direct_taps": [_direct_taps(depth)[: size.direct_taps] for depth in depths],
        "local_taps": np.reshape(
            [_local_taps(depth)[: size.local_taps] for depth in depths], (DEPTHS, -1, 2, 4)
        ),
        "scale_cells": [list(_SCALE_TERMS)] * DEPTHS,
        "contrasts": contrasts[: size.inputs - FIXED_INPUTS - len(flags)],
        "flags": flags,
        "trail_sources": [source for source, _, _ in trails],
        "trail_parents": [[(FIRST_TRAIL + k, *at) for at in trail[2]] for k, trail in enumerate(trails)],
    }
    numbers = {
        "direct_weights": np.zeros((DEPTHS, size.direct_taps)),
        "local_rates": [0.92, 4, 0.55],
        "scale_weights": [np.divide(list(_SCALE_TERMS.values()), sum(_SCALE_TERMS.values()))] * DEPTHS,
        "scale_floor": [0.12],
        "trail_rates": [rate for _, rate, _ in trails],
        "learning_rates": [4e-6, 0.9, 0.9] if size.learning_inputs else [6e-6, 1.2, 1.2],
        "learning_priors": [2e-6] * size.hidden[-1] + [2e-7] * size.learning_inputs,
    }
    return {name: np.array(items, np.int8) for name, items in cells.items()} | {
        name: np.array(items, np.float32) for name, items in numbers.items()
    }
