"""Decisions to learn from, recorded by the encoder itself.

Most decisions are foregone and teach little, so each is kept with a chance that grows with the present
model's error, and weighted by the inverse of that chance.
"""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch

from nextpix.format.entropy.coder import Coder
from nextpix.format.models import Model
from nextpix.format.models.roles.category import CUES, FAMILIES
from nextpix.format.predictors import category
from nextpix.train.category.examples import Supply
from nextpix.train.category.network import Decisions
from nextpix.train.category.recording import Trace, new_trace

BATCH = 2048
_LEAST_CHANCE, _CHANCE_PER_ERROR = 0.04, 6
_ROOM = 1 << 20  # decisions from one example
_DICE = 1 << 16


def record(
    supplies: list[Supply], model: Model, count: int, random: np.random.Generator, is_late: Callable[[], bool]
) -> list[Decisions]:
    """About `count` decisions, or fewer once it `is_late`."""
    trace = new_trace(_ROOM, model.tensors["weights0"].shape[1], np.zeros(_DICE))
    parts = []
    taken, shares = np.zeros(len(supplies)), [supply.share for supply in supplies]
    while not taken.all() or (taken.sum() < count and not is_late()):
        number = np.argmin(taken / shares)
        parts.append(_record_example(supplies[number], model, trace, random))
        taken[number] += len(parts[-1][0])
    return _deal(random, *(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def _record_example(
    supply: Supply, model: Model, trace: Trace, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    trace.dice[:] = (random.random(_DICE, np.float32) - _LEAST_CHANCE) / _CHANCE_PER_ERROR
    trace.dice[0] = trace.counters[:] = 0  # the first decision is always kept
    trace.registers[:] = 0
    category.walk_planes(cast(Coder, trace), *supply.draw(random), model)
    kept = int(trace.counters[1])
    chosen = np.sort(random.choice(kept, min(kept, supply.most), replace=False))
    counts = trace.counts[chosen, :, : model.params["contexts"]].transpose(0, 2, 1)
    return trace.facts[chosen], counts, trace.errors[chosen], trace.inputs[chosen]


def _deal(
    random: np.random.Generator, facts: np.ndarray, counts: np.ndarray, errors: np.ndarray, inputs: np.ndarray
) -> list[Decisions]:
    """Into batches of one make-up, since torch plans a multiplication afresh for every new shape."""
    family, answers, was_seen = facts[:, CUES:].T
    groups = family + FAMILIES * (1 - was_seen)
    count = -(-len(facts) // BATCH)
    members = [random.permutation(np.flatnonzero(groups == group)) for group in range(2 * FAMILIES)]
    sizes = [-(-len(rows) // count) for rows in members]
    hands = np.hstack([np.resize(rows, (count, size)) for rows, size in zip(members, sizes, strict=True)])
    weights = 1 / np.minimum(_LEAST_CHANCE + _CHANCE_PER_ERROR * errors, 1)
    columns = [column.take(hands, 0) for column in (facts[:, :CUES], counts, answers, weights)]
    columns.append(inputs.take(hands[:, : sum(sizes[:FAMILIES])], 0))
    return [Decisions(sizes, *map(torch.from_numpy, hand)) for hand in zip(*columns, strict=True)]
