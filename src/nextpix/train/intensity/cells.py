"""What a new intensity model may look at. Each list has the most useful first."""

import math

from nextpix.format.models.roles.intensity import (
    DIRECT,
    FIRST_TRAIL,
    MAGNITUDE,
    MOST_TAPS,
    PREDICTION,
    RESIDUAL,
    UNKNOWN,
    VALUE,
    ZERO,
)

Place = tuple[int, int]  # rows down, columns right
Cell = tuple[int, int, int, int]
Pair = tuple[Cell, Cell]

_HERE, _LEFT, _UP, _UP_RIGHT, _UP_LEFT = (0, 0), (0, -1), (-1, 0), (-1, 1), (-1, -1)
_RIGHT, _DOWN = (0, 1), (1, 0)
_NOTHING: Cell = (ZERO, 0, 0, 0)
_DIRECT: Cell = (DIRECT, 0, 0, 0)
_PREDICTION: Cell = (PREDICTION, 0, 0, 0)

# A plane's earlier pixels, nearest first. Those straight up or left tell more than their distance suggests.
_EARLIER = sorted(
    [(y, x) for y in range(-4, 1) for x in range(-4, 5) if 2 * y + x < 0],
    key=lambda at: (math.hypot(*at) - 0.5 * (0 in at) - 0.2 * (at[1] > 0), -at[0]),
)
_LATER = [_HERE, _DOWN, _RIGHT, (1, 1), (1, -1), (-1, 2), (0, 2)]  # known only in the planes before

# Running averages: source, rate, and the two pixels that hand it down.
_SPREADING = [(0, *_LEFT), (0, *_UP_RIGHT)]
_SAME_PHASE = [(0, 0, -2), (0, -2, 2)]
_ALONG_ROW, _DOWN_COLUMN, _THROUGH_PLANES = [(0, *_LEFT)] * 2, [(0, *_UP)] * 2, [(1, *_HERE)] * 2
TRAILS = [
    (MAGNITUDE, 1 / 5, _SPREADING),
    (MAGNITUDE, 1 / 100, _SPREADING),
    (VALUE, 1 / 10, _SPREADING),
    (MAGNITUDE, 1 / 8, _ALONG_ROW),
    (MAGNITUDE, 1 / 2, _SPREADING),
    # A sensor's own pattern repeats down a column, along a row, from frame to frame, or in 2x2 tiles.
    (RESIDUAL, 1 / 40, _DOWN_COLUMN),
    (RESIDUAL, 1 / 16, _ALONG_ROW),
    (MAGNITUDE, 1 / 3, _THROUGH_PLANES),
    (MAGNITUDE, 1 / 24, _SAME_PHASE),
    (MAGNITUDE, 1 / 8, _DOWN_COLUMN),
    (RESIDUAL, 1 / 5, _THROUGH_PLANES),
    (RESIDUAL, 1 / 24, _SAME_PHASE),
    (RESIDUAL, 1 / 8, _SPREADING),
    (VALUE, 1 / 50, _SPREADING),
]
(
    _NEAR_MAGNITUDE,
    _FAR_MAGNITUDE,
    _NEAR_VALUE,
    _ROW_MAGNITUDE,
    _CLOSE_MAGNITUDE,
    _COLUMN_RESIDUAL,
    _ROW_RESIDUAL,
    _FRAME_MAGNITUDE,
    _PHASE_MAGNITUDE,
    _COLUMN_MAGNITUDE,
    _FRAME_RESIDUAL,
    _PHASE_RESIDUAL,
    _NEAR_RESIDUAL,
    _FAR_VALUE,
) = range(FIRST_TRAIL, FIRST_TRAIL + len(TRAILS))

# A pixel's scale is the mean of these cells, with these weights. With a far average among them, one large
# residual at a border would spoil the scale of a very smooth field for many rows.
SCALE_TERMS = {
    (MAGNITUDE, 0, *_LEFT): 3,
    (MAGNITUDE, 0, *_UP): 3,
    (MAGNITUDE, 0, *_UP_RIGHT): 1.5,
    (MAGNITUDE, 0, *_UP_LEFT): 1,
    (_NEAR_MAGNITUDE, 0, *_LEFT): 5,
    (_NEAR_MAGNITUDE, 0, *_UP_RIGHT): 5,
}
FLAGS = [
    *((UNKNOWN, 0, *place) for place in [(-3, 0), (0, -2), _UP, _LEFT, _UP_RIGHT, (-2, 3)]),
    (UNKNOWN, 1, *_HERE),
]


def _value(place: Place = _HERE, back: int = 0) -> Cell:
    return (VALUE, back, *place)


def _less(other: Cell, channel: int, *places: Place, back: int = 0) -> list[Pair]:
    return [((channel, back, *place), other) for place in places]


def _alone(channel: int, *places: Place, back: int = 0) -> list[Pair]:
    return _less(_NOTHING, channel, *places, back=back)


def _relief(back: int, *places: Place) -> list[Pair]:
    """How a plane before changes from the pixel's own place."""
    return _less(_value(back=back), VALUE, *places, back=back)


def _merged(*lists: tuple[float, list[Pair]]) -> list[Pair]:
    """Lists, each best first, dealt into one at their own paces."""
    ranked = [((rank + 0.5) / pace, pair) for pace, pairs in lists for rank, pair in enumerate(pairs)]
    return [pair for _, pair in sorted(ranked, key=lambda item: item[0])]


def direct_taps(depth: int) -> list[Pair]:
    """The same places in every plane, so that the fit can predict the difference between two planes."""
    lists = [
        (1.0, _less(_value(_LEFT), VALUE, *_EARLIER[1:])),
        (0.9, _relief(1, *_EARLIER)),
        (0.4, [(_value(back=1), _value(_LEFT)), *_relief(1, *_LATER[1:])]),
        (0.7, _relief(2, *_EARLIER)),
        (0.16, [(_value(back=2), _value(back=1)), *_relief(2, *_LATER[1:])]),
    ]
    return _merged(*lists[: 2 * depth + 1]) + [(_value(_LEFT), _value(_LEFT))] * MOST_TAPS


def local_taps(depth: int) -> list[Pair]:
    own = _less(_DIRECT, VALUE, *_EARLIER)
    own[4:4] = _alone(RESIDUAL, _LEFT)
    lists = [
        (1.0, own),
        (
            0.6 if depth > 1 else 1.1,
            [*_alone(RESIDUAL, _HERE, back=1), *_relief(1, *_EARLIER[:4], *_LATER[1:])],
        ),
        (0.25, [*_alone(RESIDUAL, _HERE, back=2), *_relief(2, *_EARLIER)]),
    ]
    return _merged(*lists[: depth + 1])


def contrasts() -> list[Pair]:
    """Roughly the reverse of the order in which pruning took them from a network that saw 200."""
    best = [
        *_less(_PREDICTION, VALUE, _LEFT, _UP, _UP_RIGHT, (0, -2), (-2, 0)),
        *_alone(RESIDUAL, _LEFT, _UP, _UP_RIGHT, _UP_LEFT, (0, -2), (-2, 0)),
        *_alone(MAGNITUDE, _LEFT, _UP),
        *_less(_value(_LEFT), VALUE, _UP_LEFT, (0, -2)),
        *_less(_value(_UP), VALUE, (-2, 0)),
        *_less(_PREDICTION, _NEAR_VALUE, _LEFT),
        *_alone(_NEAR_MAGNITUDE, (-2, 3)),
        *_alone(_FAR_MAGNITUDE, _UP_RIGHT),
        *_alone(_ROW_MAGNITUDE, _LEFT),
        *_less(_PREDICTION, VALUE, _HERE, back=1),
        *_relief(1, _UP, _LEFT),
        *_alone(_CLOSE_MAGNITUDE, _DOWN, back=1),
        (_DIRECT, _PREDICTION),
        *_alone(_NEAR_MAGNITUDE, (-1, -2)),
        *_alone(MAGNITUDE, _UP_RIGHT),
        *_alone(RESIDUAL, (-2, -1)),
        *_less(_PREDICTION, VALUE, (0, -4), (-2, 3), (-1, -2)),
        *_less(_value(_LEFT), VALUE, _UP),
        *_alone(_COLUMN_RESIDUAL, _UP),
        *_alone(_ROW_RESIDUAL, _LEFT),
        *_alone(_PHASE_MAGNITUDE, (0, -2)),
        *_alone(RESIDUAL, _HERE, back=1),
        *_alone(_FAR_MAGNITUDE, _HERE, back=1),
        *_alone(_FRAME_MAGNITUDE, _HERE, back=1),
        (_value(back=1), _value(back=2)),
    ]
    averages = [
        *_alone(_COLUMN_MAGNITUDE, _UP),
        *_alone(_PHASE_MAGNITUDE, _UP_RIGHT),
        *_alone(_NEAR_RESIDUAL, _UP_RIGHT),
        *_less(_PREDICTION, _FAR_VALUE, _UP_RIGHT),
        *_alone(_PHASE_RESIDUAL, (0, -2)),
        *_less(_PREDICTION, _NEAR_VALUE, _UP_RIGHT),
        *_alone(_NEAR_MAGNITUDE, (0, -3)),
        *_alone(_COLUMN_RESIDUAL, _LEFT),
        (_value(_UP_RIGHT), _value((-2, 1))),
        *_less(_value(_UP), VALUE, _UP_LEFT, _UP_RIGHT),
    ]
    before = [
        *_less(_PREDICTION, VALUE, _HERE, back=2),
        *_relief(1, _DOWN, _UP_RIGHT, _UP_LEFT, (0, -2), (-2, 0), _RIGHT),
        *_alone(RESIDUAL, _RIGHT, _DOWN, _UP, _LEFT, _UP_LEFT, _UP_RIGHT, back=1),
        *_alone(_NEAR_MAGNITUDE, _DOWN, back=2),
        *_alone(_NEAR_MAGNITUDE, _UP, back=1),
        *_alone(_FRAME_RESIDUAL, _HERE, back=1),
        *((_value(place, 1), _value(place)) for place in (_UP, _LEFT)),
        *_less(_value(back=1), _NEAR_VALUE, _HERE, back=1),
        *_alone(_CLOSE_MAGNITUDE, (1, 1), back=1),
        *_alone(RESIDUAL, _HERE, back=2),
        *_relief(2, _UP, _LEFT),
    ]
    families = [
        (0.8, _less(_PREDICTION, VALUE, *_EARLIER)),
        (1.0, _alone(RESIDUAL, *_EARLIER)),
        (0.35, _alone(MAGNITUDE, *_EARLIER)),
        (0.9, averages),
        (1.8, before),
    ]
    return best + _merged(*((pace, [pair for pair in pairs if pair not in best]) for pace, pairs in families))
