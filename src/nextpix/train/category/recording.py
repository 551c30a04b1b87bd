"""Stands in for the entropy coder in the codec's own walk, and notes some of its decisions."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import TOTAL, new_encoder
from nextpix.format.models.roles.category import CUES
from nextpix.format.predictors.category.mixer import NO_ROW, code_answer
from nextpix.format.predictors.category.state import Mixer
from nextpix.runtime.jit import int64
from nextpix.runtime.simd import LANES, get, load, put, store


class Trace(NamedTuple):
    """A coder with a sample of the decisions. One is kept if its error passes the next die."""

    decoding: bool
    registers: np.ndarray
    words: np.ndarray
    raw: np.ndarray
    dice: np.ndarray  # float32
    counters: np.ndarray  # decisions made, decisions kept
    facts: np.ndarray  # (room, CUES + 3) int16: the cues, the family, the answer, whether the network ran
    counts: np.ndarray  # (room, 2, LANES) float32
    inputs: np.ndarray  # (room, the network's inputs) uint8
    errors: np.ndarray  # float32


@code_answer.register
def _record(trace: Trace, mixer: Mixer, family: int, row: int, cues: tuple, chance: int, bit: bool) -> int:
    answer = int64(bit)
    error = np.float32(answer * TOTAL - chance) * np.float32(1 / TOTAL)
    made, kept = get(trace.counters, 0), get(trace.counters, 1)
    put(trace.counters, 0, made + 1)
    if abs(error) < get(trace.dice, made & len(trace.dice) - 1) or kept == len(trace.errors):
        return answer
    put(trace.counters, 1, kept + 1)
    put(trace.errors, kept, abs(error))
    for k, fact in enumerate((*cues, int64(family), answer, int64(row != NO_ROW))):
        put(trace.facts, kept * (CUES + 3) + k, fact)
    for first in (0, LANES):
        store(trace.counts, kept * 2 * LANES + first, load(mixer.activations, first))
    width = mixer.inputs.shape[1]
    for k in range(width if row != NO_ROW else 0):
        put(trace.inputs, kept * width + k, get(mixer.inputs, row * width + k))
    return answer


def new_trace(room: int, inputs: int, dice: np.ndarray) -> Trace:
    return Trace(
        *new_encoder(0),
        dice.astype(np.float32),
        np.zeros(2, np.int64),
        np.zeros((room, CUES + 3), np.int16),
        np.zeros((room, 2, LANES), np.float32),
        np.zeros((room, inputs), np.uint8),
        np.zeros(room, np.float32),
    )
