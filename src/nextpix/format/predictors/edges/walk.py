"""The walk over the pixels that the encoder and the decoder share.

`pixels` has zeros before `first`, and `SPAN` spare items at its end. `row` and `plane` are the distances to
the pixel above and to that of the plane before; `back` is `plane`, or 0 in the first plane. What lies from
`here` on differs between the two directions, so a scan may read it but nothing may depend on it.
"""

import numpy as np

from nextpix.format.entropy.coder import POSITION, Coder
from nextpix.format.predictors.edges.odds import CONTEXTS, DISTANCE, ESCAPE, RUN, code_counted, code_match
from nextpix.runtime.bit_masks import (
    SIGNS,
    SPAN,
    WINDOW,
    copy_span,
    differing,
    equal_in_windows,
    extend_window,
    other_than,
)
from nextpix.runtime.intrinsics import bit_length, trailing_zeros
from nextpix.runtime.jit import inline, int64, kernel
from nextpix.runtime.simd import get

MOST_DECISIONS = 64  # for a run and the pixel that breaks it
_LONGEST_RUN = 2048
_STEADY_ROWS = 8
_LONG_STREAK = 32
# The neighbours that are tried after north, by their bits in `alike`.
_CANDIDATES = np.array([7, 12, 35, 43, 13, 36, 10, 14, 6, 15, 44], np.uint8)


@kernel
def walk_pixels(
    coder: Coder,
    counts: np.ndarray,
    weights: np.ndarray,
    leans: np.ndarray,
    pixels: np.ndarray,
    first: int,
    row: int,
    plane: int,
    top: int,
    progress: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Code from `progress` to the end, or until the encoder's words are nearly used up. Returns the progress.

    That is the next place, the last whose pixel was unlike its north, and how many in a row up to there were
    like their west instead.
    """
    here, changed, streak = progress
    end, room = len(pixels) - SPAN, len(coder.words) - MOST_DECISIONS
    while here < end and (coder.decoding or get(coder.registers, POSITION) < room):
        back = plane if here - first >= plane else 0
        north, west, is_broken = int64(get(pixels, here - row)), get(pixels, here - 1), False
        # Long straight edges, such as a detector's gaps have, lie within runs: downwards and along the row.
        is_steady, is_along = here - changed > _STEADY_ROWS * row, streak >= _LONG_STREAK and west != north
        busy = 0
        if not is_steady:
            busy = get(pixels, here - row + 1) ^ north | get(pixels, here - row + 2) ^ north
            busy |= 0 if is_along else west ^ north
        if back:
            before = get(pixels, here - back)
            busy |= get(pixels, here - back - row) ^ before | get(pixels, here - back + row) ^ before
        if not busy:
            most = min(_LONGEST_RUN, min(plane - row, end - here) if back else first + plane - here)
            length, is_broken = _code_run(coder, counts, pixels, here, row, back, most, is_steady, is_along)
            here, streak = here + length, 0
            changed = here - 1 if is_along else changed
            if is_along or not is_broken:
                continue
            north, west = int64(get(pixels, here - row)), get(pixels, here - 1)
        far = 2 * back if here - first >= 2 * plane else back
        value = _code_pixel(coder, weights, leans, pixels, here, row, back, far, top, north, is_broken)
        if value < 0:
            value = _code_escape(coder, counts, top, north, get(pixels, here))
        if coder.decoding:
            extend_window(pixels, here, value)
        changed = changed if value == north else here
        streak = (streak + 1) * ((value == west) & (value != north))
        here += 1
    return here, changed, streak


@inline
def _count_copies(pixels: np.ndarray, start: int, most: int, up: int, down: int) -> int:
    """How many pixels from `start` equal both the one `up` before them and the one `down` after them."""
    at = start
    while True:
        others = differing(pixels, at, at - up) | differing(pixels, at, at + down)
        if others or at + SPAN >= start + most:
            return min(at - start + trailing_zeros(others), most)
        at += SPAN


@inline
def _code_run(
    coder: Coder,
    counts: np.ndarray,
    pixels: np.ndarray,
    here: int,
    row: int,
    back: int,
    most: int,
    is_steady: bool,
    is_along: bool,
) -> tuple[int, bool]:
    """Pixels like their north, or west if `is_along`, up to a busy one: (how many, whether it ends early)."""
    cause, value, source = 0, get(pixels, here - row), row
    if not is_steady:
        known = min(most, row - 2)  # further on, the row above is this run itself
        flat = _count_copies(pixels, here - row + 2, known, 1, 0)
        if flat < known:
            # An edge that came from the right is likely to go on to the left.
            slant = min(trailing_zeros(other_than(pixels, here + flat + 2 - 2 * row, value)), 7)
            cause, most = 2 + bit_length(slant), flat
    if back:
        calm = _count_copies(pixels, here - back, most, row, row)
        if calm < most:
            cause, most = 1, calm
    if is_along:
        cause, most, source = 6, min(most, row - 2), WINDOW

    length = most if coder.decoding else _count_copies(pixels, here, most, source, 0)
    is_across = back != 0 and get(pixels, here - back) != value
    is_broken = code_counted(coder, counts, RUN + 2 * cause + is_across, length < most) != 0
    if is_broken:
        # The distance from the end: its bit length, counting down, and then its lower bits.
        wanted, longest = most - 1 - length, bit_length(most - 1)
        distance = 0
        for place in range(longest - 1, -1, -1):
            context = 0 if distance else 1 + 6 * place + 2 * min(cause, 2) + (place == longest - 1)
            if distance | 1 << place < most:
                distance |= code_counted(coder, counts, DISTANCE + context, wanted >> place & 1 != 0) << place
        length = most - 1 - distance
    if coder.decoding:
        at = here
        while at < here + length:
            copy_span(pixels, at - source, at)
            at += min(source, SPAN)
    return length, is_broken


@inline
def _code_pixel(
    coder: Coder,
    weights: np.ndarray,
    leans: np.ndarray,
    pixels: np.ndarray,
    here: int,
    row: int,
    back: int,
    far: int,
    top: int,
    north: int,
    is_not_north: bool,
) -> int:
    """The pixel's value if it is that of a neighbour, and else -1."""
    above, before = here - row - 3, here - back - 3
    near = (here - WINDOW, above, above - row, above - 2 * row)
    behind = (before, before + row, before - row, here - far - 3)
    candidate, kind, turn = north, int64(back != 0), 0
    refused = 0 if back else -1 << SIGNS
    while True:
        alike = equal_in_windows(pixels, near, candidate)
        if back:
            alike |= equal_in_windows(pixels, behind, candidate) << SIGNS
        if turn or not is_not_north:
            values = candidate + 1021 * (north if turn else get(pixels, here - 1))
            if code_match(coder, weights, leans, kind, alike, values, get(pixels, here) == candidate):
                return candidate
        if top <= 1:
            return top - north
        refused |= alike
        while turn < len(_CANDIDATES) and refused >> get(_CANDIDATES, turn) & 1:
            turn += 1
        if turn == len(_CANDIDATES):
            return -1
        window, column = divmod(int64(get(_CANDIDATES, turn)), WINDOW)
        candidate = int64(get(pixels, (near + behind)[window] + column))
        kind, turn = kind + 2, turn + 1


@inline
def _code_escape(coder: Coder, counts: np.ndarray, top: int, north: int, value: int) -> int:
    """A value bit by bit, from the highest."""
    node, bits = 1, bit_length(top)
    for place in range(bits - 1, -1, -1):
        context = min(ESCAPE + node + (32 * north if top < 32 else 0), CONTEXTS - 1)
        node += node + code_counted(coder, counts, context, value >> place & 1 != 0)
    return min(node - (1 << bits), top)
