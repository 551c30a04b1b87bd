"""One binary decision.

Hashed contexts give counts. A hidden layer adds up the network's view of the rows above, the counts, and a
few cues (rows of a table). The final weights, which go on learning, turn it into a chance.
"""

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit
from nextpix.format.models.roles.category import CUE_UNIT, LOGIT_LIMIT, LOGIT_STEPS, TERMS
from nextpix.format.predictors.category.state import Mixer
from nextpix.runtime import simd
from nextpix.runtime.jit import driven, inline, int64
from nextpix.runtime.simd import LANES, Vec, floats, get, ints, load, maximum, minimum, put, store, where

NO_ROW = -1  # the network has not seen this pixel
_HALF = TOTAL // 2
_DOUBT = 1024  # what a surprise takes from a foregone chance
_FOREGONE_PRIOR = 4096
_HIDDEN = 2 * LANES  # where the hidden units start in `Mixer.activations`


@inline
def scramble(keys: Vec) -> Vec:
    keys = (keys ^ keys >> 15) * 0x2C1B3C6D
    return keys ^ keys >> 13


@inline
def _look_up(mixer: Mixer, contexts: int, keys: Vec) -> tuple[Vec, Vec]:
    """Each context's chance of a one, and how often it has been seen."""
    slots = ints(0)
    for lane in range(contexts):
        slots = where(simd.lane_numbers() == lane, get(mixer.slots, get(mixer.addresses, lane)), slots)
    slots = where((slots ^ keys) & 255 == 0, slots, 0)
    return (slots >> 16) + _HALF, slots >> 8 & 255


@inline
def _count(mixer: Mixer, contexts: int, keys: Vec, ones: Vec, seen: Vec, limits: Vec, bit: int) -> None:
    against = TOTAL - ones if bit else ones
    against = maximum(ints(floats(against * (seen + 1)) / floats(seen + 2)), 1)
    ones = TOTAL - against if bit else against
    store(mixer.addresses, LANES, (ones - _HALF) << 16 | minimum(seen + 1, limits) << 8 | keys & 255)
    for lane in range(contexts):
        put(mixer.slots, get(mixer.addresses, lane), get(mixer.addresses, LANES + lane))


@inline
def _hidden_units(mixer: Mixer, family: int, row: int, cues: tuple, first: int) -> Vec:
    weights = mixer.weights
    contexts, units = weights.count_weights.shape[1], weights.cues.shape[1]
    cued = ints(0)
    for cue in cues:
        cued += load(weights.cues, cue * units + first)
    fixed = floats(cued) * (1 / CUE_UNIT)
    if row != NO_ROW:
        sums = floats(load(mixer.sums, row * units + first))
        fixed += sums * load(weights.outputs, first) + load(weights.outputs, units + first)
    by_stretch = floats(0)
    for lane in range(contexts):
        at = 2 * (family * contexts + lane) * units + first
        by_stretch += load(weights.count_weights, at) * get(mixer.activations, lane)
        fixed += load(weights.count_weights, at + units) * get(mixer.activations, LANES + lane)
    return maximum(fixed + by_stretch, 0)


@inline
def _code_foregone(coder: Coder, mixer: Mixer, family: int, slot: int, bit: bool) -> int:
    """The first context has long given one answer: skip the rest, and go by how often that has misled."""
    made, misled = get(mixer.foregone, 2 * family), get(mixer.foregone, 2 * family + 1)
    chance = min(max((misled + 1) * TOTAL // (made + _FOREGONE_PRIOR), 1), _HALF)
    expected = int64(slot >= 0)
    surprise = code_bit(coder, chance, int64(bit) ^ expected)
    put(mixer.foregone, 2 * family, made + 1)
    put(mixer.foregone, 2 * family + 1, misled + surprise)
    put(mixer.slots, get(mixer.addresses, 0), slot - surprise * (2 * expected - 1) * (_DOUBT << 16))
    return expected ^ surprise


@driven
def code_answer(
    coder: Coder, mixer: Mixer, family: int, row: int, cues: tuple, chance: int, bit: bool
) -> int:
    # Inverted, because the coder's last zeros are free, and most chunks end in flat rows.
    return 1 - code_bit(coder, TOTAL - chance, int64(not bit))


@inline
def hash_terms(mixer: Mixer, family: int, terms: tuple) -> Vec:
    """Each context's share of `TERMS` numbers that describe the decision."""
    at = family * (TERMS + 1) * LANES
    keys = load(mixer.weights.term_factors, at)
    for term in terms:
        at += LANES
        keys += load(mixer.weights.term_factors, at) * term
    return keys


@inline
def decide(coder: Coder, mixer: Mixer, family: int, keys: Vec, row: int, cues: tuple, bit: bool) -> int:
    """Code `bit`, and learn from it. `row` is the pixel's row in the network's output."""
    weights = mixer.weights
    contexts, units = weights.count_weights.shape[1], weights.cues.shape[1]
    keys = scramble(keys)
    store(mixer.addresses, 0, keys >> 8 & len(mixer.slots) - 1)
    slot = int64(get(mixer.slots, get(mixer.addresses, 0)))
    if _HALF - abs(slot >> 16) < weights.certain and simd.mask_bits((keys ^ slot) & 255 == 0) & 1:
        return _code_foregone(coder, mixer, family, slot, bit)
    ones, seen = _look_up(mixer, contexts, keys)
    stretches = floats(simd.log_bits(floats(ones)) - simd.log_bits(floats(TOTAL - ones))) * 2.0**-24
    store(mixer.activations, 0, stretches)
    store(mixer.activations, LANES, floats(simd.log_bits(floats(seen + 1))) * 2.0**-25)

    final, at = mixer.final_weights, family * (units + LANES)
    products = stretches * load(final, at + units)
    for first in range(0, units, LANES):
        hidden = _hidden_units(mixer, family, row, cues, first)
        store(mixer.activations, _HIDDEN + first, hidden)
        products += hidden * load(final, at + first)
    step = (simd.total(products) + np.float32(LOGIT_LIMIT)) * np.float32(LOGIT_STEPS)
    step = min(step, np.float32(len(weights.chances) - 1)) if step > 0 else np.float32(0)  # also for NaN
    chance = int64(get(weights.chances, int64(step)))
    answer = code_answer(coder, mixer, family, row, cues, chance, bit)

    error = np.float32(answer * TOTAL - chance) * np.float32(1 / TOTAL)
    nudge = error * get(weights.learning_rates, 2 * family)
    for first in range(0, units, LANES):
        store(final, at + first, load(final, at + first) + load(mixer.activations, _HIDDEN + first) * nudge)
    nudge = error * get(weights.learning_rates, 2 * family + 1)
    store(final, at + units, load(final, at + units) + stretches * nudge)
    _count(mixer, contexts, keys, ones, seen, load(weights.count_limits, 0), answer)
    return answer
