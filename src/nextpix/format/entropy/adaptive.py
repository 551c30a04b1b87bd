"""Binary decisions whose chances are learned as they come."""

from typing import NamedTuple

import numpy as np

from nextpix.format.entropy.coder import TOTAL, Coder, code_bit
from nextpix.runtime.jit import inline


class Contexts(NamedTuple):
    chances: np.ndarray
    rates: np.ndarray
    slowest: int  # the rate at which learning levels off


def fresh_contexts(count: int, slowest: int) -> Contexts:
    return Contexts(np.full(count, TOTAL // 2, np.int32), np.full(count, 2, np.int32), slowest)


@inline
def code_learned(coder: Coder, contexts: Contexts, context: int, bit: int) -> int:
    chances, rates, slowest = contexts
    chance = np.int64(chances[context])
    bit = code_bit(coder, chance, bit)
    # The steps round down, so a chance never reaches 0 or TOTAL.
    chances[context] += (TOTAL - chance) // rates[context] if bit else -(chance // rates[context])
    rates[context] = min(rates[context] + 1, slowest)
    return bit


@inline
def code_tree(coder: Coder, contexts: Contexts, root: int, depth: int, value: int) -> int:
    """The low `depth` bits of `value`, highest first, each in the context of those before it."""
    node = 1
    for place in range(depth - 1, -1, -1):
        node = 2 * node + code_learned(coder, contexts, root + node - 1, value >> place & 1)
    return node - (1 << depth)
