"""The connected blots of ink on a page, and which of them look alike.

A *canvas* holds a blot with its centre of mass in the middle, as a word for each row, lowest bit leftmost.
"""

from typing import NamedTuple

import numpy as np

from nextpix.runtime.intrinsics import count_bits, trailing_zeros
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get

ROWS, COLUMNS = 96, 63
_ROUNDS = 3  # each may move a blot by a pixel, so a canvas has as wide a margin
_LEAST_INK, _LEAST_SHARE = 8, 0.3  # pixels, and of the usual blot's
_MOST_BLOTS, _MOST_SHAPES = 1 << 15, 2048
_SHAPE_BITS, _MISMATCH_BITS = 20, 1.5  # beside a bit for each pixel of its outline; for each pixel
# Pixels that may differ, for each of the outline: from the first blot of a shape, and from a known shape.
_MOST_FROM_LEADER, _MOST_MISMATCH = 0.23, 0.4
_BLOCK = 256  # pixels, whose runs can be counted in a byte
_LEAST_FOLLOWING = 0.42  # of the page's runs, in blots that are like an earlier one
_TRIAL = 600  # blots, after which a page with few repeats is given up


class Blots(NamedTuple):
    canvases: np.ndarray  # int64 (blots, ROWS)
    tops: np.ndarray  # of the canvases on the page
    lefts: np.ndarray


@kernel
def count_starts(page: np.ndarray, width: int) -> tuple[int, int]:
    """Of runs of ink, on a flat page; and of those that start with nothing above, as each blot does."""
    runs = corners = 0
    for start in range(width + 1, len(page), _BLOCK):
        new = bare = np.uint8(0)
        for at in range(start, min(start + _BLOCK, len(page))):
            begins = get(page, at) & ~get(page, at - 1)
            above = get(page, at - width - 1) | get(page, at - width) | get(page, at - width + 1)
            new, bare = np.uint8(new + begins), np.uint8(bare + (begins & ~above))
        runs, corners = runs + int64(new), corners + int64(bare)
    return runs, corners


def find_blots(page: np.ndarray, fewest: int) -> Blots | None:
    """Those that fit a canvas, from the top of the page down."""
    stride = page.shape[1] + 2
    padded = np.pad(page, [(0, 0), (1, 1)]).reshape(-1)
    runs = np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
    owners = np.arange(len(runs))
    count = _connect(runs, stride, owners)
    if count < fewest:
        return None
    boxes = np.zeros((count, 7), np.int64)
    _measure(runs, stride, owners, boxes)
    ink, rows, columns, top, bottom, left, right = boxes.T
    tops, lefts = (2 * rows + ink) // (2 * ink) - ROWS // 2, (columns + ink) // (2 * ink) - COLUMNS // 2
    room = np.minimum.reduce([top - tops, left - lefts, tops + ROWS - bottom, lefts + COLUMNS - right])
    # Dots and specks cost less where they stand.
    fits = (ink >= max(_LEAST_INK, _LEAST_SHARE * np.median(ink))) & (room >= _ROUNDS)
    if not fewest <= np.count_nonzero(fits) <= _MOST_BLOTS:
        return None
    blots = Blots(np.zeros((np.count_nonzero(fits), ROWS), np.int64), tops[fits], lefts[fits])
    _paint(runs, stride, np.where(fits, fits.cumsum() - 1, -1)[owners], *blots)
    return blots


def sort_blots(blots: Blots, runs: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The canvases of the shapes that recur, and each blot's shape or -1. Blots are moved to fit them."""
    facts, ids = _facts_of(blots.canvases), np.empty(len(blots.canvases), np.int64)
    leaders = np.empty(_MOST_SHAPES, np.int64)
    count = _follow_leaders(blots.canvases, facts, leaders, ids)
    if count < 0 or facts[:, 4].sum() - facts[leaders[:count], 4].sum() < _LEAST_FOLLOWING * runs:
        return None
    for _ in range(_ROUNDS):
        shapes, ids = _average(blots.canvases, ids)
        shape_facts, uses = _facts_of(shapes), np.bincount(ids[ids >= 0])
        # A rare shape costs more to name, and fewer blots share the cost of its picture.
        bits = (shape_facts[:, 1] + _SHAPE_BITS) / uses - np.log2(uses)
        _assign(*blots, facts, shapes, shape_facts, bits / _MISMATCH_BITS, ids)
    return _average(blots.canvases, ids)


def _facts_of(canvases: np.ndarray) -> np.ndarray:
    """(canvases, 5): the ink, the outline's length, the first row, the row after the last, and the runs."""
    facts = np.zeros((len(canvases), 5), np.int64)
    _note_facts(canvases, facts)
    return facts


def _average(canvases: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What most blots of a shape have, for the shapes that recur. The commonest comes first."""
    uses = np.bincount(ids[ids >= 0])
    kept = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses > 1)]
    renumbered = np.full(len(uses) + 1, -1)
    renumbered[kept] = np.arange(len(kept))
    ids, shapes = renumbered[ids], np.zeros((len(kept), ROWS), np.int64)
    members = np.argsort(ids, kind="stable")[np.count_nonzero(ids < 0) :]
    _vote(canvases, members, uses[kept], shapes, np.zeros(COLUMNS, np.int64))
    return shapes, ids


@inline
def _root(owners: np.ndarray, run: int) -> int:
    while owners[run] != run:
        owners[run] = owners[owners[run]]
        run = owners[run]
    return run


@kernel
def _connect(runs: np.ndarray, stride: int, owners: np.ndarray) -> int:
    """Numbers the blots, whose runs touch at least at a corner. A run is its start and its end."""
    above = count = 0
    for run in range(len(runs)):
        while runs[above, 1] < runs[run, 0] - stride:
            above += 1
        other = above
        while runs[other, 0] <= runs[run, 1] - stride:
            first, second = _root(owners, other), _root(owners, run)
            owners[max(first, second)], other = min(first, second), other + 1
    for run in range(len(runs)):
        is_first = owners[run] == run
        owners[run] = count if is_first else owners[owners[run]]
        count += is_first
    return count


@kernel
def _measure(runs: np.ndarray, stride: int, owners: np.ndarray, boxes: np.ndarray) -> None:
    """The ink, the sum of its rows, twice that of its columns, and top, bottom, left and right."""
    for run in range(len(runs)):
        box, length = boxes[owners[run]], runs[run, 1] - runs[run, 0]
        y, x = divmod(runs[run, 0], stride)
        if not box[0]:
            box[3], box[5] = y, x
        box[0], box[1], box[2] = box[0] + length, box[1] + length * y, box[2] + length * (2 * x + length - 1)
        box[4], box[5], box[6] = y + 1, min(box[5], x), max(box[6], x + length)


@kernel
def _paint(
    runs: np.ndarray,
    stride: int,
    owners: np.ndarray,
    canvases: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
) -> None:
    for run, blot in enumerate(owners):
        if blot >= 0:
            y, x = divmod(runs[run, 0], stride)
            canvases[blot, y - tops[blot]] |= (1 << runs[run, 1] - runs[run, 0]) - 1 << x - lefts[blot]


@kernel
def _note_facts(canvases: np.ndarray, facts: np.ndarray) -> None:
    for number, rows in enumerate(canvases):
        ink, outline, first, end = 0, 0, ROWS - 1, 1
        for y in range(1, ROWS):
            ink += count_bits(rows[y])
            outline += count_bits(rows[y] ^ rows[y - 1]) + count_bits(rows[y] ^ rows[y] >> 1)
            facts[number, 4] += count_bits(rows[y] & ~(rows[y] << 1))
            first, end = (min(first, y), y + 1) if rows[y] else (first, end)
        facts[number, 0], facts[number, 1], facts[number, 2], facts[number, 3] = ink, outline, first, end


@inline
def _mismatch(rows: np.ndarray, others: np.ndarray, first: int, end: int, down: int, right: int) -> int:
    """Once `rows` are moved. Both are blank outside the rows from `first` to `end`."""
    count = 0
    for y in range(max(first - 1, 1), min(end + 1, ROWS - 1)):
        count += count_bits(_moved(get(rows, y - down), right) ^ get(others, y))
    return count


@inline
def _moved(row: int, right: int) -> int:
    return row << max(right, 0) >> max(-right, 0)


@inline
def _distance(
    rows: np.ndarray, own: np.ndarray, others: np.ndarray, facts: np.ndarray, limit: float
) -> float:
    """The mismatch, or the limit if their sizes alone tell that it is large."""
    if abs(own[0] - facts[0]) >= limit or abs(own[2] - facts[2]) > 2 or abs(own[3] - facts[3]) > 2:
        return limit
    return _mismatch(rows, others, min(own[2], facts[2]), max(own[3], facts[3]), 0, 0)


@kernel
def _follow_leaders(canvases: np.ndarray, facts: np.ndarray, leaders: np.ndarray, ids: np.ndarray) -> int:
    """A blot joins the nearest earlier one that leads, or leads itself. Returns -1 if too many do."""
    count = 0
    for blot in range(len(canvases)):
        ids[blot], least = -1, _MOST_FROM_LEADER * facts[blot, 1]
        for shape in range(count):
            distance = _distance(
                canvases[blot], facts[blot], canvases[leaders[shape]], facts[leaders[shape]], least
            )
            if distance < least:
                ids[blot], least = shape, distance
        if ids[blot] < 0 and count < len(leaders):
            ids[blot], leaders[count] = count, blot
            count += 1
        if blot == _TRIAL and 4 * count > 3 * blot:
            return -1
    return count


@kernel
def _assign(
    canvases: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    facts: np.ndarray,
    shapes: np.ndarray,
    shape_facts: np.ndarray,
    prices: np.ndarray,
    ids: np.ndarray,
) -> None:
    """Each blot takes the cheapest shape, and moves by up to a pixel on its canvas to fit it better."""
    for blot in range(len(canvases)):
        rows, own, limit = canvases[blot], facts[blot], _MOST_MISMATCH * facts[blot, 1]
        best, least, cheapest = -1, np.inf, np.inf
        for shape in range(len(shapes)):
            most = min(cheapest - prices[shape], 1.3 * limit)
            distance = _distance(rows, own, shapes[shape], shape_facts[shape], most)
            if distance < most:
                best, least, cheapest = shape, distance, distance + prices[shape]
        down = right = 0
        for move in range(9 if best >= 0 else 0):
            first, end = min(own[2], shape_facts[best, 2]), max(own[3], shape_facts[best, 3])
            distance = _mismatch(rows, shapes[best], first, end, move // 3 - 1, move % 3 - 1)
            if distance < least:
                down, right, least = move // 3 - 1, move % 3 - 1, distance
        ids[blot] = best if least < limit else -1
        for step in range(1, ROWS if down or right else 0):
            y = ROWS - step if down > 0 else step - 1
            rows[y] = _moved(rows[y - down], right)
        tops[blot], lefts[blot] = tops[blot] - down, lefts[blot] - right
        own[2], own[3] = own[2] + down, own[3] + down


@kernel
def _vote(
    canvases: np.ndarray, members: np.ndarray, uses: np.ndarray, shapes: np.ndarray, votes: np.ndarray
) -> None:
    start = 0
    for shape, count in enumerate(uses):
        for y in range(ROWS):
            inked = 0
            for blot in members[start : start + count]:
                row = canvases[blot, y]
                inked |= row
                while row:
                    votes[trailing_zeros(row)] += 1
                    row &= row - 1
            while inked:
                x = trailing_zeros(inked)
                shapes[shape, y] |= (2 * votes[x] >= count) << x
                votes[x], inked = 0, inked & inked - 1
        start += count
