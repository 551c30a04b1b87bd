"""Flat stretches, which skip the network: one decision if the whole stretch goes on, else a binary search."""

import numpy as np

from nextpix.entropy.coder import Coder
from nextpix.machine.jit import inline
from nextpix.machine.simd import LANES, get, ints, put, store
from nextpix.models.roles.category import RUN, RUN_CUES
from nextpix.predictors.category.match import match_at, match_grade
from nextpix.predictors.category.mixer import NO_ROW, decide, hash_terms
from nextpix.predictors.category.state import LAST_BREAK, Memory, Mixer, Trace, Weights
from nextpix.predictors.category.volume import PAD, bit_length, count_equal

_WHOLE, _NEAR_HALF, _FAR_HALF = range(3)  # stages of the search


@inline
def _match_verdict(matched: int, passed: int, tested: int, open_end: int) -> int:
    """Where the matched pixels end their run: before the span that is tested, in it, after it, or never."""
    return np.int64(matched >= passed) + np.int64(matched >= tested) + np.int64(matched >= open_end)


@inline
def code_run(
    coder: Coder,
    weights: Weights,
    mixer: Mixer,
    trace: Trace,
    volume: np.ndarray,
    memory: Memory,
    here: int,
    x: int,
    y: int,
    most: int,
    value: int,
) -> int:
    """How many of the `most` pixels from column `x` hold `value`."""
    position, stride = here + x, volume.shape[1]
    length = 0 if coder.decoding else count_equal(volume, position, most, value)
    distance, mismatches = match_at(memory.matches, x)
    matched = count_equal(volume, position - distance, most, value) if distance else most
    last_break = get(memory.notes, LAST_BREAK)
    calm = min(bit_length(position - last_break), 23)
    borders = np.int64(x == 0) + 2 * np.int64(x + most == stride - 2 * PAD) + 4 * np.int64(y == 0)
    borders += 8 * np.int64(last_break >= here)

    # The length lies from `passed` to `open_end - 1`.
    passed, tested, open_end, stage = 0, most, most + 1, _WHOLE
    while open_end - passed > 1:
        size = bit_length(tested - passed - 1)
        verdict = 4 * match_grade(mismatches) + _match_verdict(
            matched, passed, tested, open_end - (stage == _WHOLE)
        )
        terms = (stage, size, value, calm, verdict, borders, x + tested, tested - passed)
        cues = (
            RUN_CUES + 12 * stage + size,
            RUN_CUES + 36 + 24 * stage + calm,
            RUN_CUES + 108 + 16 * stage + verdict,
            RUN_CUES + 156 + 16 * stage + borders,
            RUN_CUES
            + 204
            + 44 * stage
            + 22 * np.int64(value == 0)
            + min(bit_length(position) // 2, 10)
            + 11 * np.int64(len(memory.guesses) > 1),
        )
        if decide(
            coder, weights, mixer, trace, RUN, hash_terms(weights, RUN, terms), NO_ROW, cues, length >= tested
        ):
            passed = tested
        else:
            open_end = tested
        tested, stage = (passed + open_end) >> 1, _FAR_HALF if passed else _NEAR_HALF

    if passed < most:
        put(memory.notes, LAST_BREAK, position + passed)
    for first in range(0, passed if coder.decoding else 0, LANES):
        store(volume, position + first, ints(value))
    return passed
