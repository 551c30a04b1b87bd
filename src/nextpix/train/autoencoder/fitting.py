"""The order of work: filters, then the predictor and its tables in turns, since each changes the other."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nextpix.encoder.levels import LEVELS, TEXTBOOK
from nextpix.format.models import Model
from nextpix.format.models.roles import autoencoder as role
from nextpix.train.autoencoder import design, filters, tables, textbook
from nextpix.train.autoencoder.examples import observe
from nextpix.train.autoencoder.predictor import Predictor
from nextpix.train.autoencoder.sources import Scaled, crops, sources_of
from nextpix.train.loop import Budget, optimise

_FILTER_SHARE = 0.08
_FILTER_NAMES = ("analysis", "synthesis")
_BATCH = 1024
_MOST_EXAMPLES = 4_000_000


def shipped_start(arrays: list[np.ndarray], level: str, options: dict[str, Any]) -> str:
    return TEXTBOOK if options.keys() & {"block", "bottleneck"} else LEVELS[level].autoencoder


def fit(
    arrays: list[np.ndarray],
    start: Model | None,
    budget: Budget,
    *,
    level: str = "default",
    block: int | None = None,
    bottleneck: int | None = None,
) -> Model:
    """With `block` or `bottleneck`, the textbook's network. Otherwise overlapping blocks.

    Those keep the filters of `start`, and train the rest. Filters are trained only from scratch.
    """
    sources = sources_of(arrays)
    if block is not None or bottleneck is not None:
        block = 8 if block is None else block
        return textbook.fit(sources, budget, block, block**2 if bottleneck is None else bottleneck)
    if start is None or role.is_textbook(start):
        banks, start = filters.fit(sources, _part(budget, _FILTER_SHARE)), None
    else:
        banks = {name: start.tensors[name] for name in start.tensors if name.startswith(_FILTER_NAMES)}
    trainer = _Trainer(banks, level, start, sources, budget)
    if start is None:
        trainer.train_network(_part(budget, 0.1))
        trainer.count_symbols(_part(budget, 0.03), 2)
    trainer.train_network(_part(budget, 0.2))
    trainer.count_symbols(_part(budget, 0.03), 2)
    trainer.train_network(_part(budget, 0.86))
    trainer.count_symbols(_part(budget, 1), 4)
    return trainer.model()


def _part(budget: Budget, share: float) -> Budget:
    """That share of what is left."""
    seconds = max(share * (1 - budget.spent()), 1e-6) * budget.seconds
    return replace(
        budget, seconds=seconds, report=lambda _, loss: budget.report(min(budget.spent(), 1), loss)
    )


class _Trainer:
    def __init__(
        self, banks: dict, level: str, start: Model | None, sources: list[Scaled], budget: Budget
    ) -> None:
        size, self._random = design.DESIGNS[level], np.random.default_rng(budget.seed)
        self._crops, self._banks = crops(sources, self._random), len(banks) // 2
        self._tensors = banks | design.fixed_tensors(size) | tables.first_tables()
        kinds = sum(len(banks[f"synthesis{bank}"]) for bank in range(self._banks))
        self._predictor = Predictor(self._tensors["groups"], kinds, size.hidden)
        if start is not None and start.tensors["taps"].shape == self._tensors["taps"].shape:
            self._predictor.start_from(start)
            if start.tensors["starts"].shape == self._tensors["starts"].shape:
                self._tensors |= {name: start.tensors[name] for name in ("starts", "points")}
        self._predictor.to(budget.device)

    def model(self) -> Model:
        params, tensors = self._predictor.export()
        return Model("autoencoder", params | {"banks": self._banks}, self._tensors | tensors)

    def train_network(self, budget: Budget) -> None:
        parts, _ = observe(self.model(), self._crops, self._random, _part(budget, 0.22), _MOST_EXAMPLES)
        columns = [
            torch.from_numpy(np.concatenate(column)).to(budget.device) for column in zip(*parts, strict=True)
        ]
        parts.clear()
        predictor, stack = self._predictor, self._predictor.stack
        stack.weight_units = []

        def batch_loss(progress: float) -> torch.Tensor:
            if progress > 0.7:
                stack.quantise()
            picks = torch.randint(len(columns[0]), (_BATCH,), device=budget.device)
            return predictor.loss(*(column.index_select(0, picks) for column in columns))

        optimise(predictor.parameters(), batch_loss, budget, 0.006, after_step=stack.clip_weights)

    def count_symbols(self, budget: Budget, rounds: int) -> None:
        """The encoder's choices follow the tables' prices, so counting again finds better tables."""
        for left in range(rounds, 0, -1):
            share = 2 / (left * (left + 1))
            _, tally = observe(self.model(), self._crops, self._random, _part(budget, share), 0)
            self._tensors |= tables.refitted(self._tensors, tally)
