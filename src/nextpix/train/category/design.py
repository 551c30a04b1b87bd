"""What each size of model looks at and hashes: the tensors that are chosen and not learned."""

from typing import NamedTuple

import numpy as np

from nextpix.format.models.roles import category as role
from nextpix.format.models.roles.category import LANES, MATCHED

Rows = dict[int, int]  # a width for each row, by how far down it lies


class CategoryDesign(NamedTuple):
    planes: dict[int, Rows]  # the windows, by planes back
    watched: dict[int, Rows]
    match_rows: tuple[int, ...]  # compared to rank the matches
    hidden: tuple[int, ...]
    units: int
    contexts: int
    tries: int
    table_bits: tuple[int, int, int]  # for binary planes, ids and colours
    certain: int


DESIGNS = {
    "fast": CategoryDesign(
        planes={0: {-1: 11, -2: 9, -3: 5}, MATCHED: {0: 7, 1: 5}, 1: {0: 7, 1: 5}, 2: {0: 7}},
        watched={0: {-1: 5}, 1: {0: 3}},
        match_rows=(-1, -2, -3, -4, -6, -9),
        hidden=(32,),
        units=16,
        contexts=3,
        tries=5,
        table_bits=(17, 15, 18),
        certain=400,
    ),
    "default": CategoryDesign(
        planes={
            0: {-1: 16, -2: 13, -3: 11, -4: 7},
            MATCHED: {-1: 7, 0: 11, 1: 7, 2: 5},
            1: {-1: 7, 0: 11, 1: 7, 2: 5},
            2: {0: 9, 1: 4},
        },
        watched={0: {-1: 7, -2: 3}, MATCHED: {0: 3, 1: 1}, 1: {0: 5, 1: 1}},
        match_rows=(-1, -2, -3, -4, -5, -6, -8, -10, -13),
        hidden=(64,),
        units=16,
        contexts=7,
        tries=7,
        table_bits=(19, 16, 20),
        certain=128,
    ),
    "max": CategoryDesign(
        planes={
            0: {-1: 25, -2: 21, -3: 15, -4: 13, -5: 11, -6: 9, -7: 5},
            MATCHED: {-2: 7, -1: 11, 0: 15, 1: 11, 2: 7, 3: 5},
            1: {-2: 7, -1: 11, 0: 15, 1: 11, 2: 7, 3: 5},
            2: {-1: 5, 0: 11, 1: 7, 2: 5},
        },
        watched={0: {-1: 15, -2: 7, -3: 5, -5: 3}, MATCHED: {0: 7, 1: 3, 2: 1}, 1: {-1: 3, 0: 7, 1: 5, 2: 3}},
        match_rows=(-1, -1, -2, -2, -3, -4, -5, -6, -7, -8, -9, -10, -12, -14, -16, -19),
        hidden=(96, 48),
        units=32,
        contexts=12,
        tries=10,
        table_bits=(22, 20, 22),
        certain=0,
    ),
    # For stacks of small aligned images, such as digits: it sees most of the image, and skips nothing.
    "aligned": CategoryDesign(
        planes={0: {-row: 27 if row <= 4 else 21 if row <= 8 else 16 for row in range(1, 16)}},
        watched={},
        match_rows=(),
        hidden=(192, 96),
        units=96,
        contexts=2,
        tries=7,
        table_bits=(18, 18, 20),
        certain=0,
    ),
}


class Context(NamedTuple):
    """Radii are squared, and pick the pixels whose likeness to north or the candidate is hashed."""

    terms: str
    radius: int = 0
    before: int = -1  # radius in the plane before
    matched: int = -1  # radius around the matched pixel
    values: int = 0  # how many of `_NEIGHBOURS` are hashed by value


# A model with fewer contexts takes the first of each list.
_PIXEL_TERMS = "candidate state sources guesses confirmed match parity north"
_BINARY = [
    Context("candidate state", 5, before=1),
    Context("candidate state", 17),
    Context("candidate match", 2, before=0, matched=2),
    Context("candidate parity", 2, before=0),
    Context("candidate", 34),
    Context("candidate", 8, before=2, matched=4),
    Context("state", 1),
    Context("candidate", 2, before=5),
    Context("candidate", 10),
    Context("candidate", 9, before=4),
    Context("candidate", 65),
    Context("candidate parity match", 5),
]
_MANY = [
    Context("state sources guesses confirmed match", 1),
    Context("candidate state", values=3),
    Context("state sources", 5, before=1),
    Context("candidate", values=7),
    Context("candidate state north sources", 2),
    Context("candidate", values=13),
    Context("state guesses match", 1, matched=2),
    Context("sources parity", 2),
    Context("sources", 13),
    Context("candidate state", values=1),
    Context("candidate", values=5),
    Context("candidate guesses"),
]
_GUESS_VALUES = (19, 9, 5, 2)
_RUN_TERMS = "step value calm match borders end since_break breaks"
_RUN = [
    "step calm match value",
    "step match breaks",
    "step end value",
    "step since_break",
    "step value borders",
    "step calm breaks",
    "step",
    "step since_break breaks",
    "step match borders",
    "step since_break value match",
    "step calm borders",
    "step end breaks",
]
_ESCAPE_TERMS = "node field west north a b c d"
_ESCAPE = [
    "node",
    "field a d",
    "node west",
    "node north",
    "field b c",
    "node west north",
    "field a b c d",
    "node a",
    "node d",
    "field a b",
    "node b c",
    "field c d",
]
_COUNT_LIMITS = [12 if lane == 6 else 255 for lane in range(LANES)]  # one context forgets quickly
_NEIGHBOURS = [
    *[(0, 0, -1), (0, -1, 0), (1, 0, 0), (0, -1, 1), (0, -1, -1), (0, 0, -2), (0, -2, 0), (0, -1, 2)],
    *[(0, -1, -2), (0, -2, 1), (0, -2, -1), (0, 0, -3), (0, -3, 0), (0, -1, 3), (0, -2, 2), (0, -2, -2)],
    *[(0, 0, -4), (0, -3, 1), (0, -4, 0)],
]
_RIVALS = [
    *[(0, -1, 1), (1, 0, 0), (0, -1, -1), (0, -1, 2), (1, 1, 0), (0, -2, 0)],
    *[(1, 0, 1), (1, 0, -1), (0, -1, -2), (0, -1, 3), (1, 0, 2), (0, -1, -3), (1, 0, -2)],
]
# Of each family's final weights: those of the units, and those of the counts.
_LEARNING_RATES = [[0.002, 0.0015], *[[0.005, 0.002]] * 2, [0.002, 0.002], [0.005, 0.002]]


def fixed_part(design: CategoryDesign) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """The parameters and tensors that training leaves alone."""
    windows = _windows(design.planes)
    watched = [
        (back, down, first + k) for back, down, first, width in _windows(design.watched) for k in range(width)
    ]
    random = np.random.default_rng(0)

    def factors(used: np.ndarray) -> np.ndarray:
        return np.where(used, random.integers(-(1 << 31), 1 << 31, used.shape) | 1, 0)

    pixel_terms = [[context.terms for context in contexts] for contexts in (_BINARY, _MANY, _MANY)]
    terms = [_terms_used(_PIXEL_TERMS, lanes) for lanes in pixel_terms]
    terms += [_terms_used(_RUN_TERMS, _RUN), _terms_used(_ESCAPE_TERMS, _ESCAPE)]
    values = [*(context.values for context in _MANY), *_GUESS_VALUES]
    whole = {
        "windows": windows,
        "watched": np.reshape([place for place in watched if place != (0, -1, 0)], (-1, 3)),
        "rivals": _RIVALS,
        "neighbours": _NEIGHBOURS,
        "window_bits": [_window_bits(windows, contexts) for contexts in (_BINARY, _MANY)],
        "window_factors": factors(np.ones(len(windows) + 1)),
        "neighbour_factors": factors(np.arange(len(_NEIGHBOURS))[:, None] < values),
        "term_factors": factors(np.array(terms)),
        "table_bits": design.table_bits,
        "count_limits": _COUNT_LIMITS,
        "match_windows": np.reshape([_match_window(down) for down in design.match_rows], (-1, 4)),
    }
    tensors = {name: np.array(tensor, np.int32) for name, tensor in whole.items()}
    logits = (np.arange(2 * role.LOGIT_LIMIT * role.LOGIT_STEPS) + 0.5) / role.LOGIT_STEPS - role.LOGIT_LIMIT
    tensors["chances"] = np.rint(65536 / (1 + np.exp(-logits))).clip(1, 65535).astype(np.uint16)
    tensors["learning_rates"] = np.array(_LEARNING_RATES, np.float32)
    return {name: getattr(design, name) for name in ("contexts", "tries", "certain")}, tensors


def _windows(planes: dict[int, Rows]) -> list[tuple[int, int, int, int]]:
    """Each row, centred, as one window; or as two, split after the centre, if it is wider than a vector."""
    windows = []
    for back, rows in planes.items():
        for down, width in rows.items():
            left = (width - 1) // 2
            spans = [(-left, width)] if width <= LANES else [(-left, left + 1), (1, width - left - 1)]
            windows += [(back, down, *span) for span in spans]
    return windows


def _window_bits(windows: list[tuple[int, int, int, int]], contexts: list[Context]) -> np.ndarray:
    bits = np.zeros((len(windows) + 1, LANES), np.int32)
    for k, (back, down, first, width) in enumerate([*windows, (0, 0, -LANES, LANES)]):
        for lane, context in enumerate(contexts):
            radius = {0: context.radius, 1: context.before, MATCHED: context.matched}.get(back, -1)
            bits[k, lane] = sum(1 << j for j in range(width) if down**2 + (first + j) ** 2 <= radius)
    return bits


def _terms_used(names: str, lanes: list[str]) -> np.ndarray:
    """(1 + terms, LANES); the first row is a constant that tells the lanes apart."""
    padded = lanes + [""] * (LANES - len(lanes))
    return np.array([[True] * LANES, *([name in lane.split() for lane in padded] for name in names.split())])


def _match_window(down: int) -> tuple[int, int, int, int]:
    """Sixteen columns around the anchor. The short key takes 8 by 3 of them, and the long key 12 by 6."""
    return down, -8, 0x3FFC if down >= -4 else 0, 0xFFFF if down >= -10 else 0
