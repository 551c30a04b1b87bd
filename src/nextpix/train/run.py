"""Training a model of any kind, from the user's data to the report.

Each kind has a module `fitting` with `fit(arrays, start, budget, **options) -> Model`, and with
`shipped_start(arrays, level, options) -> str | None`, which names the shipped model that suits the data.
"""

import inspect
import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nextpix.api import LoadedModel, load_model
from nextpix.encoder.chunk import predictor_inputs
from nextpix.errors import SettingsError
from nextpix.format import models
from nextpix.format.codes import ROLE_CODES
from nextpix.settings import BOUNDS, Settings
from nextpix.train import gain
from nextpix.train.data import hold_back, sample
from nextpix.train.loop import Budget

_ARRAYS_TO_LOOK_AT = 16


@dataclass(frozen=True)
class Trained:
    model: LoadedModel
    gain: gain.Gain | None  # None if nothing was held back

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(models.to_onnx(self.model))


def train(
    data: Any,
    kind: str | None = None,
    *,
    level: str = "default",
    start: models.ModelSource | None = None,
    from_scratch: bool = False,
    seconds: float = 60,
    cpu_clock: bool = False,
    seed: int = 0,
    array: str = "*",
    threshold: float | Sequence[float] | None = None,
    held_back: float = 0.1,
    raw: str | Sequence[str] | None = None,
    max_bytes: int = 256 << 20,
    progress: Callable[[float, float], None] = lambda done, loss: None,
    **options: Any,
) -> Trained:
    """Train a model on `data`: an array, an HDF5 or zarr dataset, a file or folder, or a list of those.

    Without a `kind`, it is that of `start`, or the one that the codec would use for this data.
    `array` picks arrays in files by name, with wildcards, and `threshold` makes them binary. Data beyond
    `max_bytes` is sampled. The share `held_back` is kept out of training, to measure the gain. Training
    takes `seconds`, of this process's CPU time if `cpu_clock`. `options` belong to the kind of model.
    """
    Settings.of(level=level)
    _check_arguments(kind, start, from_scratch, seconds, seed, held_back)
    first = None if start is None else models.load(start)
    if first is not None and kind not in (None, first.role):
        raise SettingsError(f"cannot train a model of kind {kind!r} starting from {first}")

    random = np.random.default_rng(seed)
    arrays = sample(data, array, max_bytes, random, raw)
    arrays, unseen = hold_back(arrays, held_back, random)
    if threshold is not None and len(cuts := np.ravel(threshold)):
        arrays = [values >= cut for values in arrays for cut in cuts]
        unseen = [values >= cuts[0] for values in unseen]
    kind = kind or (first.role if first else _usual_role(arrays))
    trainer = import_module(f"nextpix.train.{kind}.fitting")
    fit_options = _checked_options(kind, trainer.fit, level, options)
    shipped_name = trainer.shipped_start(arrays, level, options)
    shipped = models.shipped(shipped_name) if shipped_name else None
    if first is None and not from_scratch:
        first = shipped

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        budget = Budget(seconds, seed, progress, time.process_time if cpu_clock else time.monotonic)
        model = trainer.fit(arrays, first, budget, **fit_options)
    settings = {name: options[name] for name in (*BOUNDS, "noise", "bottleneck") if options.get(name)}
    measured = gain.measure(unseen, model, shipped, {"level": level, **settings}) if unseen else None
    return Trained(load_model(model), measured)


def _check_arguments(
    kind: str | None, start: Any, from_scratch: bool, seconds: float, seed: int, held_back: float
) -> None:
    if kind not in (None, *ROLE_CODES):
        raise SettingsError(f"kind must be one of {', '.join(ROLE_CODES)}, not {kind!r}")
    if start is not None and from_scratch:
        raise SettingsError("give a model to start from, or train from scratch, but not both")
    if not 0 < seconds < math.inf:
        raise SettingsError(f"seconds must be a finite number above zero, not {seconds!r}")
    if not 0 <= seed < 1 << 63:
        raise SettingsError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    if not 0 <= held_back <= 0.5:
        raise SettingsError(f"the share held back must be from 0 to 0.5, not {held_back!r}")


def _usual_role(arrays: list[np.ndarray]) -> str:
    """The role of the model that the codec would use for most of the data, from a look at some of it."""
    bits = {"intensity": 0, "category": 0}
    for array in arrays[:: -(-len(arrays) // _ARRAYS_TO_LOOK_AT)]:
        for pending in itertools.islice(predictor_inputs(array, Settings()), 4):
            # A map of gaps counts for little.
            bits[pending.role] += pending.planes.size * max(pending.top.bit_length(), 1)
    return max(bits, key=lambda role: bits[role])


def _checked_options(kind: str, fit: Callable, level: str, options: dict[str, Any]) -> dict[str, Any]:
    known = list(inspect.signature(fit).parameters)[3:]
    for name in options.keys() - known:
        offered = ", ".join(option for option in known if option != "level") or "none"
        raise SettingsError(f"models of kind {kind!r} have no option {name!r}; their options: {offered}")
    return options | ({"level": level} if "level" in known else {})
