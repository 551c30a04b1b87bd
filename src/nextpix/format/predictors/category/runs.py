"""Flat stretches, which skip the network: one decision if the whole stretch goes on, else a binary search.

The pixel that ends a run early is a "break". On a page, breaks are the tops of letters.
"""

import numpy as np

from nextpix.format.entropy.coder import Coder
from nextpix.format.models.roles.category import RUN, RUN_CUES
from nextpix.format.predictors.category import state
from nextpix.format.predictors.category.match import match_at, match_grade
from nextpix.format.predictors.category.mixer import NO_ROW, decide, hash_terms
from nextpix.format.predictors.category.state import BREAKS, BREAKS_ABOVE, Line, Mixer, Scene
from nextpix.format.predictors.category.volume import PAD, count_equal
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import LANES, get, ints, put, store

_WHOLE, _AT_START, _AT_END, _INSIDE = 0, 1, 2, 3  # what the search still holds open


@inline
def start_row(notes: np.ndarray) -> None:
    put(notes, BREAKS_ABOVE, get(notes, BREAKS))
    put(notes, BREAKS, 0)


@inline
def _note_break(notes: np.ndarray, position: int) -> None:
    gap = min(bit_length(position - get(notes, state.LAST_BREAK)), 15)
    put(notes, state.USUAL_GAP, (3 * get(notes, state.USUAL_GAP) >> 2) + 4 * gap)  # in sixteenths
    put(notes, state.LAST_BREAK, position)
    put(notes, BREAKS, get(notes, BREAKS) + 1)


@inline
def code_run(coder: Coder, mixer: Mixer, scene: Scene, line: Line, x: int, most: int, value: int) -> int:
    """How many of the `most` pixels from column `x` hold `value`."""
    volume, _, memory, _ = scene
    position, notes = line.here + x, memory.notes
    length = 0 if coder.decoding else count_equal(volume, position, most, value)
    distance, mismatches = match_at(memory.matches, x)
    matched = count_equal(volume, position - distance, most, value) if distance else most
    since_break = position - get(notes, state.LAST_BREAK)
    usual_gap = get(notes, state.USUAL_GAP) >> 4
    calm = min(bit_length(since_break), 23)
    breaks = 6 * min(bit_length(get(notes, BREAKS)), 5) + min(bit_length(get(notes, BREAKS_ABOVE)), 5)
    borders = int64(x == 0) + 2 * int64(x + most == volume.shape[1] - 2 * PAD) + 4 * int64(line.y == 0)
    borders += 8 * int64(value == 0)

    low, high, tested, stage = 0, most, most, _WHOLE  # the length lies from `low` to `high`
    while low < high:
        size, is_search = bit_length(tested - low - 1), int64(stage != _WHOLE)
        verdict = int64(matched >= low) + int64(matched >= tested) + int64(matched > high)
        verdict += 4 * match_grade(mismatches)
        unevenness = min(size - bit_length(high - tested), 3) if is_search else 0
        step = 12 * stage + size
        terms = (step, value, calm, verdict, borders, x + tested, since_break + tested, breaks)
        cues = (  # five tables, one after another
            RUN_CUES + 4 * step + max(unevenness, 0),
            RUN_CUES + 192 + 24 * stage + calm,
            RUN_CUES + 288 + 16 * stage + verdict,
            RUN_CUES + 352 + 36 * stage + breaks,
            RUN_CUES + (560 + 16 * size + usual_gap if is_search else 496 + 16 * (usual_gap >> 2) + borders),
        )
        keys = hash_terms(mixer, RUN, terms)
        if decide(coder, mixer, RUN, keys, NO_ROW, cues, length >= tested):
            low = tested
        else:
            high = tested - 1
        tested = low + (1 << bit_length(high - low) >> 1)
        stage = _AT_START if low == 0 else _AT_END if high == most - 1 else _INSIDE

    if low < most:
        _note_break(notes, position + low)
    for first in range(0, low if coder.decoding else 0, LANES):
        store(volume, position + first, ints(value))
    return low
