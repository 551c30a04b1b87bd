"""What a predictor looks at, and its size at each level."""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles.autoencoder import BAND_BEFORE, GUIDE_X, GUIDE_Y, OWN, PLANE_BEFORE


class AutoencoderDesign(NamedTuple):
    hidden: tuple[int, ...]
    looks_far: bool
    parity_checks: tuple[int, int]  # the polynomials of Ungerboeck's code with that many states
    quiet: float


DESIGNS = {
    "fast": AutoencoderDesign((16,), False, (0o5, 0o2), 0.35),
    "default": AutoencoderDesign((32,), False, (0o45, 0o10), 0.15),
    "max": AutoencoderDesign((64, 32), True, (0o103, 0o24), 0.02),
}

_ROW, _COLUMN = [(0, -1), (0, 1)], [(-1, 0), (1, 0)]
_FALLING, _RISING = [(-1, -1), (1, 1)], [(-1, 1), (1, -1)]
_WIDE, _TALL = [(-1, -2), (1, 2), (-1, 2), (1, -2)], [(-2, -1), (2, 1), (-2, 1), (2, -1)]
_HERE = [(0, 0)]
_UNUSED = (0, 0, 0, 0, 0)

Tap = tuple[int, int, int, int, int]


def _at(source: int, dv: int, du: int, places: list[tuple[int, int]]) -> list[Tap]:
    return [(source, dv, du, dy, dx) for dy, dx in places]


def _groups(number: int, looks_far: bool) -> list[list[list[Tap]]]:
    """The taps of a pass: twelve groups, made of 28 finer ones."""
    nearest = [[], _FALLING + _RISING, _ROW + _COLUMN, _ROW + _COLUMN][number]
    farther = [[], [], _WIDE + _TALL, _FALLING + _RISING][number]
    near, far = (_at(OWN, 0, 0, places) + [_UNUSED] * (4 - len(places)) for places in (nearest, farther))
    if number == 0:  # nothing of its own band is known, so it looks farther in the others
        near = _at(OWN, 0, -1, _FALLING) + _at(OWN, -1, 0, _RISING)
    if number < 2:
        far = _at(OWN, 0, -1, _RISING) + _at(OWN, -1, 0, _FALLING)

    def extra(taps: list[Tap]) -> list[Tap]:
        return taps if looks_far else [_UNUSED] * len(taps)

    return [
        [near[:1], near[1:2]],
        [near[2:3], near[3:]],
        [far[:2], far[2:4]],
        [_at(OWN, 0, -1, _HERE)],
        [_at(OWN, -1, 0, _HERE)],
        [
            _at(OWN, 0, -1, _ROW),
            extra(_at(OWN, 0, -1, _COLUMN)),
            extra(_at(OWN, -1, 0, _ROW)),
            _at(OWN, -1, 0, _COLUMN),
        ],
        [_at(OWN, -1, -1, _HERE), _at(OWN, -1, 1, _HERE), extra(_at(OWN, -1, 2, _HERE))],
        [_at(OWN, 0, -2, _HERE), _at(OWN, -2, 0, _HERE), extra(_at(OWN, -2, 1, _HERE))],
        [_at(GUIDE_X, 0, 0, _HERE), _at(GUIDE_X, 0, 0, _ROW)],
        [_at(GUIDE_Y, 0, 0, _HERE), _at(GUIDE_Y, 0, 0, _COLUMN)],
        [_at(PLANE_BEFORE, 0, 0, _HERE), _at(PLANE_BEFORE, 0, 0, _ROW), _at(PLANE_BEFORE, 0, 0, _COLUMN)],
        [_at(BAND_BEFORE, 0, 0, _HERE), _at(BAND_BEFORE, 0, 0, _ROW), _at(BAND_BEFORE, 0, 0, _COLUMN)],
    ]


def fixed_tensors(design: AutoencoderDesign) -> dict[str, np.ndarray]:
    taps = [
        [tap for group in _groups(number, design.looks_far) for fine in group for tap in fine]
        for number in range(4)
    ]
    groups = _groups(0, True)
    if design.looks_far:
        groups = [[fine] for group in groups for fine in group]
    return {
        "taps": np.array(taps, np.int8),
        "groups": np.array([k for k, group in enumerate(groups) for fine in group for _ in fine], np.uint8),
        "guide": np.array([1, -4, 6, -4, 1], np.float32) / 16,
        "quiet": np.array([design.quiet], np.float32),
        "transitions": _transitions(*design.parity_checks),
    }


def _transitions(feedback: int, feed_forward: int) -> np.ndarray:
    states = np.arange(1 << feedback.bit_length() - 1)[:, None]
    return ((states ^ (states & 1) * feedback ^ np.arange(2) * feed_forward) >> 1).astype(np.uint8)
