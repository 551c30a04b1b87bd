"""The encoder's choice of indices: the path through the trellis with the least error plus priced bits."""

import functools
from typing import Any, NamedTuple

import numpy as np

from nextpix.format.autoencoder.symbols import CAPACITY, ESCAPE, Batch, Tables, bin_of, point_of, symbol_of
from nextpix.format.autoencoder.walk import Walker
from nextpix.format.entropy.coder import TOTAL
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import SYMBOLS
from nextpix.runtime.jit import inline
from nextpix.runtime.simd import get, put

PRICE = 0.3  # of a bit, in squared steps
_ESCAPE_BITS = 8
_FARTHEST = 1 << 29  # steps


class Search(NamedTuple):
    prices: np.ndarray  # float32 (tables, 2, SYMBOLS)
    arrivals: np.ndarray  # int64 (states, 2): the transitions into a state, as 2 * origin + parity
    costs: np.ndarray  # float32 (2, states): before and after a row
    branches: np.ndarray  # float32 (4): a row's cost, by the parities of state and index
    candidates: np.ndarray  # int32 (CAPACITY, 4): the indices that have those costs
    choices: np.ndarray  # uint8 (CAPACITY, states): which arrival was cheaper


@functools.lru_cache(maxsize=8)
def _prices(model: Model) -> np.ndarray:
    bits = -np.log2(np.diff(model.tensors["starts"].astype(np.int64), append=TOTAL) / TOTAL)
    bits[..., ESCAPE] += _ESCAPE_BITS
    return (PRICE * np.round(bits, 3)).astype(np.float32)  # rounded, since log2 differs between CPUs


def new_search(model: Model) -> Search:
    transitions = model.tensors["transitions"]
    states = len(transitions)
    return Search(
        _prices(model),
        np.argsort(transitions, axis=None, kind="stable").reshape(states, 2),
        np.zeros((2, states), np.float32),
        np.zeros(4, np.float32),
        np.empty((CAPACITY, 4), np.int32),
        np.empty((CAPACITY, states), np.uint8),
    )


@inline
def _cost(search: Search, tables: Tables, table: int, shift: int, distance: float, size: int) -> np.float32:
    error = distance - point_of(tables, table, size)
    return error * error + get(search.prices, table * SYMBOLS + symbol_of(bin_of(size, shift)))


@inline
def _price_branches(search: Search, tables: Tables, batch: Batch, row: int, residual: float) -> None:
    distance: Any = min(abs(residual), np.float32(_FARTHEST))
    shift = np.int64(get(batch.shifts, row))
    sign = 1 - 2 * (residual < 0)
    for odd_state in range(2):
        table = get(batch.tables, row) + odd_state
        below = (np.int64(distance) + odd_state) >> 1
        even, odd = (below + 1) & -2, below | 1
        cost = _cost(search, tables, table, shift, distance, even)
        zero_cost = _cost(search, tables, table, shift, distance, 0)
        put(search.branches, 2 * odd_state, min(cost, zero_cost))
        put(search.branches, 2 * odd_state + 1, _cost(search, tables, table, shift, distance, odd))
        put(search.candidates, 4 * row + 2 * odd_state, sign * even * (cost < zero_cost))
        put(search.candidates, 4 * row + 2 * odd_state + 1, sign * odd)


@inline
def find_path(
    search: Search,
    walker: Walker,
    rows: tuple[int, int, int],
    state: int,
    targets: np.ndarray,
    log: np.ndarray,
) -> None:
    """Choose the indices of the rows of one way, in `range(*rows)`."""
    first, count, ways = rows
    tables, batch, step = walker.tables, walker.batch, walker.step
    states, costs = len(search.arrivals), search.costs
    for other in range(states):
        put(costs, other, 0 if other == state else np.inf)
    before, after, least = 0, states, np.float32(0)
    for row in range(first, count, ways):
        residual = (get(targets, get(batch.places, row)) - get(batch.means, row)) / step
        _price_branches(search, tables, batch, row, residual)
        floor, least = least, np.float32(np.inf)  # subtracting the least cost keeps float32 precise
        for to in range(states):
            a, b = get(search.arrivals, 2 * to), get(search.arrivals, 2 * to + 1)
            by_a = get(costs, before + (a >> 1)) + get(search.branches, a & 3)
            by_b = get(costs, before + (b >> 1)) + get(search.branches, b & 3)
            cost = (by_b if by_b < by_a else by_a) - floor
            put(costs, after + to, cost)
            put(search.choices, row * states + to, by_b < by_a)
            least = cost if cost < least else least
        before, after = after, before
    for other in range(states):
        if get(costs, before + other) == least:
            state = other
    for row in range(first + (count - 1 - first) // ways * ways, -1, -ways):
        arrival = get(search.arrivals, 2 * state + get(search.choices, row * states + state))
        put(batch.indices, row, get(search.candidates, 4 * row + (arrival & 3)))
        state = arrival >> 1
        if len(log):
            place, table = get(batch.places, row), get(batch.tables, row) + (state & 1)
            log[place, 0], log[place, 1], log[place, 2] = table, batch.shifts[row], batch.indices[row]
