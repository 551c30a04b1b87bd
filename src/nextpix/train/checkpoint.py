"""A run's state in a file, so that a run that was stopped goes on where it was."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextpix.errors import SettingsError


def save(path: Path, optimisers: list[Any], seconds: float) -> None:
    states = [optimiser.state_dict() for optimiser in optimisers]
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            torch.save({"parameters": _parameters(optimisers), "states": states, "seconds": seconds}, file)
        draft.replace(path)
    except OSError as error:
        raise SettingsError(f"cannot write the checkpoint {path}: {error.strerror}") from error


def restore(path: Path, optimisers: list[Any]) -> float:
    """Sets the optimisers and their parameters, and returns the seconds that the run had spent."""
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        old, states, seconds = saved["parameters"], saved["states"], float(saved["seconds"])
    except (OSError, EOFError, LookupError, RuntimeError, TypeError, pickle.UnpicklingError) as error:
        raise SettingsError(f"{path} is not a checkpoint of nextpix's, or is damaged") from error
    parameters = _parameters(optimisers)
    if [item.shape for item in old] != [item.shape for item in parameters]:
        raise SettingsError(f"the checkpoint {path} is from a run with another network or other data")
    for parameter, item in zip(parameters, old, strict=True):
        parameter.copy_(item)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(state)
    return seconds


def _parameters(optimisers: list[Any]) -> list[Tensor]:
    return [item.detach() for each in optimisers for group in each.param_groups for item in group["params"]]
