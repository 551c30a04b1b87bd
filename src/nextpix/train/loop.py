"""The optimisation loop that every kind of model shares."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_WARM_UP = 0.02
_DECAY_FROM = 0.4


@dataclass
class Budget:
    """Time to spend, and who to tell. Preparing the data counts too."""

    seconds: float
    seed: int = 0
    report: Callable[[float, float], None] = lambda done, loss: None  # share done, smoothed loss
    clock: Callable[[], float] = time.monotonic
    device: str = field(default_factory=lambda: "cuda" if torch.cuda.is_available() else "cpu")

    def __post_init__(self) -> None:
        self._start = self.clock()

    def spent(self) -> float:
        """The share that is gone."""
        return (self.clock() - self._start) / self.seconds


def optimise(
    parameters: Iterable[Any],
    batch_loss: Callable[[float], Tensor],
    budget: Budget,
    rate: float,
    weight_decay: float = 0.0,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Run AdamW until the budget ends. `batch_loss` is told the progress, from 0 to 1."""
    optimiser = torch.optim.AdamW(parameters, rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)
    peaks = [group["lr"] for group in optimiser.param_groups]
    first = min(budget.spent(), 0.99)
    progress, smoothed, steps = 0.0, 0.0, 0
    while progress < 1:
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * min(0.05 + progress / _WARM_UP, 1, (1 - progress) / (1 - _DECAY_FROM))
        loss = batch_loss(progress)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        after_step()
        steps += 1
        smoothed += (loss.item() - smoothed) / min(steps, 300)
        spent = budget.spent()
        progress = (spent - first) / (1 - first)
        budget.report(min(spent, 1), smoothed)
