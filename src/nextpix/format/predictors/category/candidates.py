"""One pixel, as "is it this candidate?" for each distinct candidate in turn.

The candidates are the lanes of a vector: north, west, the guesses, the rival, the matched pixel, the near
candidates, the value before the last change, and the next value in the row above. A guess is the value
that last followed the same neighbours, which is how a screenshot's second "e" is known.
"""

import numpy as np

from nextpix.format.entropy.coder import Coder
from nextpix.format.models.roles import category as role
from nextpix.format.predictors.category.escape import code_escape
from nextpix.format.predictors.category.match import match_at, match_grade
from nextpix.format.predictors.category.mixer import NO_ROW, decide, hash_terms, scramble
from nextpix.format.predictors.category.state import EARLIER, LARGEST, Line, Memory, Mixer, Scene
from nextpix.format.predictors.category.volume import ABSENT, PAD, count_equal
from nextpix.runtime import simd
from nextpix.runtime.intrinsics import trailing_zeros
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import LANES, Vec, get, ints, load, mask_bits, put, store, total, where

_NORTH, _WEST, _GUESS, _RIVAL, _MATCH, _NEAR, _EARLIER, _AHEAD = 0, 1, 2, 6, 7, 8, 14, 15  # lanes
_LOOK_AHEAD = 64


@inline
def _with(candidates: Vec, lane: int, value: int) -> Vec:
    return where(simd.lane_numbers() == lane, value, candidates)


@inline
def _hash_neighbours(scene: Scene, x: int) -> Vec:
    volume, near, memory, _ = scene
    keys = ints(0)
    for k in range(len(near.neighbour_factors)):
        pixel = get(volume, get(memory.starts, near.first_neighbour + k) + x)
        keys += load(near.neighbour_factors, k * LANES) * pixel
    return keys


@inline
def _recall(guesses: np.ndarray, keys: np.ndarray, k: int) -> tuple[int, int, int]:
    """Guess `k`'s address, its check, and its slot if that bears the check, else 0."""
    key = int64(get(keys, role.MOST_CONTEXTS + k))
    address, check = key >> 6 & len(guesses) - 1, key & 63
    slot = int64(get(guesses, address)) & 0xFFFFFFFF
    return address, check, slot if slot & 63 == check else 0


@inline
def _add_guesses(memory: Memory, candidates: Vec) -> tuple[Vec, int]:
    """Also a bit for each guess that was right the last time."""
    confirmed = 0
    for k in range(role.GUESSES):
        slot = _recall(memory.guesses, memory.guess_keys, k)[2]
        candidates = _with(candidates, _GUESS + k, slot >> 8 if slot else ABSENT)
        confirmed |= (slot >> 7 & 1) << k
    return candidates, confirmed


@inline
def _learn_guesses(memory: Memory, value: int) -> None:
    for k in range(role.GUESSES):
        address, check, slot = _recall(memory.guesses, memory.guess_keys, k)
        put(memory.guesses, address, value << 8 | (128 if slot and slot >> 8 == value else 64) | check)


@inline
def _add_later(scene: Scene, above: int, x: int, row: int, candidates: Vec) -> Vec:
    """The candidates that matter only when the pixel is not north."""
    volume, near, memory, _ = scene
    if row != NO_ROW:
        candidates = _with(candidates, _RIVAL, get(memory.busy, 2 * row + 1))
    for k in range(role.NEAR_CANDIDATES):
        candidates = _with(candidates, _NEAR + k, get(volume, get(memory.starts, near.first_rival + k) + x))
    reach = min(volume.shape[1] - 2 * PAD - 1 - x, _LOOK_AHEAD)
    ahead = get(volume, above + x + count_equal(volume, above + x, reach, get(volume, above + x)))
    return _with(_with(candidates, _EARLIER, get(memory.notes, EARLIER)), _AHEAD, ahead)


@inline
def _terms_and_cues(attempt: tuple, setting: tuple) -> tuple[tuple, tuple]:
    """What the mixer is told of one try. The last three of `attempt` are masks of lanes."""
    candidate, lane, tries, agreeing, alive, same_left = attempt
    north, is_surveyed, confirmed, grade, parity = setting
    guessed, guessing = agreeing >> _GUESS & 15, alive >> _GUESS & 15
    guesses, sure = guessed | guessing << 4, confirmed & guessing
    verdict = (alive >> _MATCH & 1) + (agreeing >> _MATCH & 1)
    sources = agreeing >> _WEST & 1 | (agreeing >> _RIVAL & 1) << 1 | (agreeing >> _NEAR & 63) << 2
    terms = (candidate, is_surveyed + 2 * tries, sources, guesses, sure, verdict + 3 * grade, parity, north)
    return terms, (
        role.STATUS_CUES + 12 * lane + 4 * verdict + 2 * is_surveyed + int64(candidate == 0),
        role.LEFT_CUES + 256 * min(tries, 1) + (same_left >> 8),
        role.AGREEMENT_CUES + sources if tries else role.FAR_LEFT_CUES + (same_left & 255),
        role.GUESS_CUES + guesses,
        role.CONFIRMED_CUES + (guessed | sure << 4),
    )


@inline
def code_pixel(
    coder: Coder, mixer: Mixer, scene: Scene, line: Line, x: int, row: int, north: int, not_north: bool
) -> int:
    """The pixel's value. `not_north` says that it ended a run."""
    (volume, near, memory, top), (here, above, _, y) = scene, line
    truth, west = int64(get(volume, here + x)), int64(get(volume, here + x - 1))
    left = load(volume, here + x - LANES)
    distance, mismatches = match_at(memory.matches, x)
    matched = int64(get(volume, here + x - distance)) if distance else ABSENT
    candidates = _with(_with(_with(ints(ABSENT), _NORTH, north), _WEST, west), _MATCH, matched)
    context = load(memory.shapes, row * LANES) if row != NO_ROW else ints(0)
    confirmed = 0
    if top > 1:
        values = _hash_neighbours(scene, x)
        store(memory.guess_keys, 0, scramble(values + simd.lane_numbers()))
        candidates, confirmed = _add_guesses(memory, candidates)
        context += values
    windows = len(near.window_widths)
    left_bits = load(near.window_bits, ((top > 1) * (windows + 1) + windows) * LANES)
    left_factor = get(near.window_factors, windows)
    setting = (north, int64(row != NO_ROW), confirmed, match_grade(mismatches), x & 3 | (y & 3) << 2)

    value, candidate, lane, tries, alive = ABSENT, north, 0, 0, mask_bits(candidates >= 0)
    family = role.FIRST_CANDIDATE if top > 1 else role.BINARY
    while True:
        agreeing, same_left = mask_bits(candidates == candidate), mask_bits(left == candidate)
        attempt = (candidate, lane, tries, agreeing, alive, same_left)
        terms, cues = _terms_and_cues(attempt, setting)
        keys = context + hash_terms(mixer, family, terms) + (left_bits & same_left) * left_factor
        if (tries or not not_north) and decide(coder, mixer, family, keys, row, cues, truth == candidate):
            value = candidate
            break
        if top == 1:
            return 1 - north
        if tries == 0:
            candidates = _add_later(scene, above, x, row, candidates)
            alive = mask_bits(candidates >= 0)
        alive &= mask_bits(candidates != candidate)
        tries, family = tries + 1, role.LATER_CANDIDATE
        if alive == 0 or tries == near.tries:
            break
        lane = trailing_zeros(alive)
        candidate = int64(total(where(simd.lane_numbers() == lane, candidates, 0)))

    if value == ABSENT:
        corners = int64(get(volume, above + x - 1)), int64(get(volume, above + x + 1))
        neighbours = (west, north, *corners, get(memory.notes, EARLIER))
        largest = get(memory.notes, LARGEST)
        value = code_escape(coder, mixer, top, neighbours, largest, truth)
        put(memory.notes, LARGEST, max(largest, value))
    if top > 1:
        _learn_guesses(memory, value)
        if value != west and west != north:
            put(memory.notes, EARLIER, west)
    return value
