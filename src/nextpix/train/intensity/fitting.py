"""Fits the network and its mixtures, first in floats and then with the rounding in the loop."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpix.encoder.intensity import prepare
from nextpix.encoder.levels import LEVELS
from nextpix.errors import SettingsError
from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import DEPTHS, OUTPUTS
from nextpix.format.noise import Noise
from nextpix.settings import Settings
from nextpix.train.intensity import design, examples
from nextpix.train.intensity.adaptation import Adaptation
from nextpix.train.intensity.distribution import UNIT_LEVEL, Mixtures
from nextpix.train.loop import Budget, optimise
from nextpix.train.quantised import QuantisedStack

_QUANTISE_FROM = 0.85
_POOL_PER_SECOND = 200_000
_LARGEST_POOL = 8_000_000
_PASSES_PER_POOL = 8


def fit(
    arrays: list[np.ndarray],
    start: Model | None,
    budget: Budget,
    level: str = "default",
    abs_error: float | None = None,
    rel_error: float | None = None,
    noise_error: float | None = None,
    noise: Noise | None = None,
    variety: float = 0.0,
    rate: float | None = None,
    batch: int = 4096,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Give the bound that the model will be used with, if any. `variety=1` trains for all sorts of data."""
    if type(batch) is not int or batch < examples.BUNDLE:
        raise SettingsError(f"batch must be a whole number of at least {examples.BUNDLE}, not {batch!r}")
    settings = Settings.of(abs_error=abs_error, rel_error=rel_error, noise_error=noise_error, noise=noise)
    rate = rate or (6e-3 if start is None else 2e-3)
    start = start or _untrained(design.DESIGNS[level], arrays, settings)
    stack = QuantisedStack.from_model(start).to(budget.device)
    mixtures = Mixtures(start.params["skews"] > 1, start.tensors.get("family")).to(budget.device)
    adaptation = Adaptation(len(arrays), start).to(budget.device)
    size = int(min(budget.seconds * _POOL_PER_SECOND, _LARGEST_POOL)) + batch
    bundles = batch // examples.BUNDLE

    def batches() -> Iterator[list[Tensor]]:
        random = np.random.default_rng([budget.seed, int(budget.earlier)])
        while pool := examples.gather(arrays, start, size, settings, variety, random):
            adaptation.forget()
            columns = [torch.from_numpy(column).to(budget.device) for column in pool]
            for _ in range(_PASSES_PER_POOL * size // batch):
                chosen = torch.randint(len(pool.arrays), (bundles,), device=budget.device)
                yield [column.index_select(0, chosen) for column in columns]
        raise SettingsError("no array here is coded by the intensity predictor; try --kind category")

    source = batches()

    def batch_loss(progress: float) -> Tensor:
        if progress >= _QUANTISE_FROM:
            stack.quantise()
        inputs, targets, weights, numbers = next(source)
        with torch.autocast(budget.device, torch.bfloat16, budget.has_bfloat16):
            outputs = adaptation(stack, inputs, numbers)
        bits = mixtures.bits(outputs, targets.transpose(0, 1).flatten(1))
        return (bits.view(bundles, -1).mean(1) * weights).sum() / weights.sum()

    parameters = [*stack.parameters(), *mixtures.parameters(), *adaptation.parameters()]
    state_file = Path(str(checkpoint)) if checkpoint else None
    optimise(
        parameters, batch_loss, budget, rate, 0.01, stack.clip_weights, stack.hidden_weights(), state_file
    )
    return _export(start.params, start.tensors, stack, mixtures)


def shipped_start(arrays: list[np.ndarray], level: str, options: dict[str, Any]) -> str:
    return LEVELS[level].intensity


def _export(
    params: dict[str, int], tensors: dict[str, np.ndarray], stack: QuantisedStack, mixtures: Mixtures
) -> Model:
    stack_params, stack_tensors = stack.export(shows_hidden=True)
    mixture_tensors = mixtures.export(params["tails"], params["skews"])
    return Model("intensity", params | stack_params, tensors | stack_tensors | mixture_tensors)


def _untrained(size: design.IntensityDesign, arrays: list[np.ndarray], settings: Settings) -> Model:
    params = {name: getattr(size, name) for name in design.PARAMETERS} | {"unit_level": UNIT_LEVEL}
    stack = QuantisedStack([size.inputs, *size.hidden, OUTPUTS])
    model = _export(params, design.tensors_for(size), stack, Mixtures(size.skews > 1))
    usual = {"direct_weights": _usual_weights(model, arrays, settings)}
    return Model("intensity", model.params, model.tensors | usual)


def _usual_weights(model: Model, arrays: list[np.ndarray], settings: Settings) -> np.ndarray:
    """The direct path's weights for chunks too small to carry their own: the mean of fitted ones."""
    fitted: list[list[np.ndarray]] = [[] for _ in range(DEPTHS)]
    for array in arrays[:: len(arrays) // 150 + 1]:
        for planes, _, gaps in examples.planes_of(array, settings):
            weights = prepare(planes, model, gaps)[2].weights(model).mean(1)
            for found, row in zip(fitted, weights[: len(planes), 1:], strict=False):
                found += [row] if 0 < np.abs(row).max() < 1.5 else []
    taps = model.tensors["direct_weights"].shape[1]
    return np.array([np.mean(found, 0) if found else np.zeros(taps) for found in fitted], np.float32)
