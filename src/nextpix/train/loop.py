"""The optimisation loop that every kind of model shares."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextpix.train import checkpoint

_WARM_UP = 0.02
_DECAY_FROM = 0.4
_SECONDS_BETWEEN_CHECKPOINTS = 30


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
        self.earlier = 0.0  # the seconds that a run had spent before it was stopped

    @cached_property
    def has_bfloat16(self) -> bool:
        """Whether the device multiplies in bfloat16 natively. Emulated, it is far slower than float32."""
        if self.device == "cuda":
            return torch.cuda.is_bf16_supported()
        return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())

    def spent(self) -> float:
        """The share that is gone."""
        return (self.clock() - self._start + self.earlier) / self.seconds


def optimise(
    parameters: Iterable[Any],
    batch_loss: Callable[[float], Tensor],
    budget: Budget,
    rate: float,
    weight_decay: float = 0.0,
    after_step: Callable[[], None] = lambda: None,
    orthogonal: Sequence[Tensor] = (),
    state_file: Path | None = None,
) -> None:
    """Run AdamW until the budget ends. `batch_loss` is told the progress, from 0 to 1.

    The matrices in `orthogonal`, which are among the `parameters`, take Muon's steps instead.
    The run is saved in `state_file` now and then, and goes on from there if the file exists.
    """
    others = [item for item in parameters if not any(item is matrix for matrix in orthogonal)]
    optimisers: list[Any] = [
        torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)
    ]
    if orthogonal:
        optimisers.append(torch.optim.Muon(orthogonal, rate, weight_decay, adjust_lr_fn="match_rms_adamw"))
    peaks = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    first = min(budget.spent(), 0.99)
    if state_file and state_file.exists():
        budget.earlier = checkpoint.restore(state_file, optimisers)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    progress, smoothed, steps = budget.earlier / budget.seconds, 0.0, 0
    saved_at = -math.inf
    while progress < 1:
        for group, peak in zip(groups, peaks, strict=True):
            group["lr"] = peak * min(0.05 + progress / _WARM_UP, 1, (1 - progress) / (1 - _DECAY_FROM))
        loss = batch_loss(progress)
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        after_step()
        steps += 1
        smoothed += (loss.item() - smoothed) / min(steps, 300)
        spent = budget.spent()
        progress = (spent - first) / (1 - first)
        if state_file and (
            progress >= 1 or (spent - saved_at) * budget.seconds > _SECONDS_BETWEEN_CHECKPOINTS
        ):
            checkpoint.save(state_file, optimisers, spent * budget.seconds)
            saved_at = spent
        budget.report(min(spent, 1), smoothed)
