"""The chances of the edge coder's decisions, which are learned as it goes. All is in integers."""

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit
from nextpix.runtime.bit_masks import SIGNS, add_signed, signed_sum
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import get, put

# Where each kind of counted decision has its contexts.
RUN, DISTANCE, ESCAPE, CONTEXTS = 0, 16, 96, 1120

# A logit has 4096 to the unit. In steps of 128, the odds grow by 33 to 32.
_REACH = 352
_CHANCES = np.array([TOTAL * 33**k // (33**k + 32**k) for k in range(_REACH + 1)], np.uint16)
_CHANCES = np.concatenate([-_CHANCES[:0:-1], _CHANCES])

_WIDE, _NARROW = 0x081C1C3E_081C3EC0, 0x00000008_00001C80  # the neighbours that pick a lean
_SCRAMBLE = 0x2545F491_4F6CDD1D

# One for each pixel of `walk`'s windows: the mean of where it ended up on real masks and labels.
_FIRST_WEIGHTS = 128 * np.array([
    # North, without a plane before.
      2,  -7,  -3,  -3,   1,  -7,   5,  64,  -3,   0,  15,  45,  29,  14,   8,  14,
     -4, -12,   3,  -7,   4,  -6,  -8,  -8,  -6,  -8,  -9, -13, -13,  -9, -14,  -1,
    # North, with one.
     -1,  -1,  -2,   0,   4,  -8,  -2,  62,   2,   4,  19,  58,  29,  14,   8,   5,
     -3,  -7,   1,  -6,   4,  -7,  -1,  -4,  -2,  -3,  -4,  -9,  -6,  -3,  -3,  -1,
      3,  -1,   9,  41,  21,  10,   6,   6,   0,   5,  11,  23,  13,   8,   2,   3,
     -4,  -5,  -4,   0,  -4,  -7,  -2,  -3,  -2,  -9,  -7, -16, -11, -10,  -3,  -4,
    # Later candidates, without one.
      0,   0,   0,   0,   1,   2,   2,  11,  -1,  -2,  -5, -48,  -2,   2,   3,   3,
     -1,  -2,  -8, -22,  -7,  -1,   0,   1,  -1,  -3, -11, -17, -11,  -4,  -2,   0,
    # Later candidates, with one.
      0,   1,   1,   2,   1,   0,   3,   8,  -1,  -1,  -1, -29,  -3,   1,   1,   0,
      0,   1,  -4, -13,  -5,  -2,   0,   0,   1,   1,  -2,  -4,  -1,   0,   2,   1,
     -1,  -1,   1,  10,   5,   2,   2,   1,   0,   0,   4,  12,   8,   3,   0,   0,
     -2,  -2,  -1,  -5,  -4,  -1,  -1,  -1,  -1,  -2,  -1,   0,   0,  -2,   0,   0,
], np.int16)  # fmt: skip
_FIRST_COUNTS = np.ones((CONTEXTS, 2), np.int32)
_FIRST_COUNTS[RUN:DISTANCE, 0] = 16
_FIRST_COUNTS[DISTANCE:ESCAPE] = 3, 2


def new_tables(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(counts, weights, leans) for `size` pixels."""
    leans = np.zeros(1 << min(max(size.bit_length() - 4, 12), 16), np.int32)
    return _FIRST_COUNTS.copy(), _FIRST_WEIGHTS.copy(), leans


@inline
def code_counted(coder: Coder, counts: np.ndarray, context: int, is_one: bool) -> int:
    """A decision whose chance is the share of ones that its context has seen."""
    zeros, ones = get(counts, 2 * context), get(counts, 2 * context + 1)
    bit = code_bit(coder, int64(np.uint64(ones * (TOTAL - 1)) // np.uint64(zeros + ones)) | 1, is_one)
    ages = zeros >= 64 and ones >= 64
    put(counts, 2 * context, (zeros >> ages) + 2 - 2 * bit)
    put(counts, 2 * context + 1, (ones >> ages) + 2 * bit)
    return bit


@inline
def code_match(
    coder: Coder, weights: np.ndarray, leans: np.ndarray, kind: int, alike: int, values: int, is_one: bool
) -> int:
    """Whether a pixel is a candidate, from the bits of the neighbours that are `alike` the candidate.

    The lowest bit of `kind` says that there is a plane before, and the others count the refused candidates.
    """
    own = SIGNS * ((kind & 1) + 3 * (kind > 1))
    wide = ((alike & _WIDE) + kind) * _SCRAMBLE >> 48 & len(leans) - 1
    narrow = ((alike & _NARROW) + kind + (values << 13)) * _SCRAMBLE >> 48 & len(leans) - 1
    logit = get(leans, wide) + get(leans, narrow) + signed_sum(weights, own, alike)
    if kind & 1:
        logit += signed_sum(weights, own + SIGNS, alike >> SIGNS)
    chance = int64(get(_CHANCES, min(max((logit + 64 >> 7) + _REACH, 0), 2 * _REACH)))
    bit = code_bit(coder, chance, is_one)
    error = bit * TOTAL - chance
    put(leans, wide, get(leans, wide) + (error + 32 >> 6))
    put(leans, narrow, get(leans, narrow) + (error + 32 >> 6))
    step = error + 1024 >> 11
    if step:
        add_signed(weights, own, alike, step)
        if kind & 1:
            add_signed(weights, own + SIGNS, alike >> SIGNS, step)
    return bit
