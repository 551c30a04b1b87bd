"""Training takes turns: record fresh decisions with the model as it stands, then learn from them."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpix.encoder.chunk import predictor_inputs
from nextpix.encoder.levels import LEVELS
from nextpix.errors import SettingsError
from nextpix.format.models import Model
from nextpix.settings import Settings
from nextpix.train.category import decisions, examples
from nextpix.train.category.design import DESIGNS
from nextpix.train.category.network import CategoryNetwork, Decisions
from nextpix.train.loop import Budget, optimise

_POOL, _KEPT = 1 << 19, 6 << 20  # decisions recorded at a time, and kept
_RECORDING_SHARE = 0.25  # of the time
_QUANTISE_FROM = 0.9


def fit(
    arrays: list[np.ndarray],
    start: Model | None,
    budget: Budget,
    *,
    level: str = "default",
    aligned: bool = False,
    general: bool = False,
    rate: float | None = None,
) -> Model:
    """`aligned` is for stacks of small images, such as digits; `general` adds made-up masks and labels."""
    if rate is not None and not (isinstance(rate, (int, float)) and 0 < rate < 1):
        raise SettingsError(f"rate must be a number between 0 and 1, not {rate!r}")
    random = np.random.default_rng(budget.seed)
    design = DESIGNS["aligned" if aligned else level]
    network = CategoryNetwork.from_model(start) if start else CategoryNetwork.from_design(design)
    network.to(budget.device)
    supplies = _supplies(arrays, Settings.of() if general else Settings.of(model=network.export()), general)
    batches: deque[Decisions] = deque(maxlen=_KEPT // decisions.BATCH)
    recording = 0.0  # share of the budget

    def record() -> float:
        began = budget.spent()
        deadline = began + _RECORDING_SHARE / 4
        batches.extend(
            decisions.record(supplies, network.export(), _POOL, random, lambda: budget.spent() > deadline)
        )
        return budget.spent() - began

    def batch_loss(progress: float) -> Tensor:
        nonlocal recording
        if progress < _QUANTISE_FROM:
            if recording < _RECORDING_SHARE * min(2 * progress, progress + 0.15):
                recording += record()
        else:
            network.stack.quantise()
        with torch.autocast(budget.device, torch.bfloat16, budget.has_bfloat16 and progress < _QUANTISE_FROM):
            return network(batches[random.integers(len(batches))])

    record()  # its time may be the compiler's, and does not count as recording
    rate = rate or (0.002 if start else 0.008)
    hidden = network.stack.hidden_weights()
    optimise(network.parameters(), batch_loss, budget, rate, 0.01, network.clip_weights, hidden)
    return network.export()


def shipped_start(arrays: list[np.ndarray], level: str, options: dict[str, Any]) -> str:
    return "mnist-binary-best" if options.get("aligned") else LEVELS[level].category


def _supplies(arrays: list[np.ndarray], settings: Settings, general: bool) -> list[examples.Supply]:
    inputs = [pending for array in arrays for pending in predictor_inputs(array, settings)]
    found = [(each.planes, each.top) for each in inputs if each.role == "category" and each.top]
    if general:
        return examples.general_supplies(found, [each.planes for each in inputs if each.role == "intensity"])
    if not found:
        raise SettingsError(
            "the data holds no masks, labels or graphics, so a category model would go unused; "
            "train a model of kind 'intensity', or make the data binary with a threshold"
        )
    return examples.plain_supplies(found)
