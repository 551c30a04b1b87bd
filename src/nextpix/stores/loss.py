"""Keeping loss from piling up: what a stored codec may hold, and the attribute that records loss."""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextpix.errors import CorruptDataError, SettingsError
from nextpix.format.noise import Noise
from nextpix.settings import BOUNDS, WRITE_ONCE, Settings

# JSON text rather than a mapping, so that it passes unchanged through HDF5, netCDF, zarr and xarray.
LOSS_ATTRIBUTE = "nextpix_loss"

Step = dict[str, Any]  # a lossy setting and its value, and the "noise" of a `noise_error`


def refuse_write_once(settings: Settings, writer: str) -> Settings:
    """A codec encodes a chunk again at each partial write, and only bounds survive that."""
    for name in settings.loss.keys() & WRITE_ONCE:
        raise SettingsError(
            f"a codec cannot take {name}, because that loss would grow whenever a chunk is rewritten. "
            f"Write the data once with {writer}(..., data=array, {name}=...), or use abs_error."
        )
    return settings


def keeping_fill(settings: Settings, fill: Any) -> Settings:
    """Lossy settings that also keep a store's fill value, unless that is zero."""
    if not settings.loss or fill is None:
        return settings
    value = np.asarray(fill).item()
    parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
    return settings.keeping(*(part for part in parts if part and not isinstance(part, bool)))


def loss_steps(attributes: Mapping[str, Any]) -> list[Step]:
    """Each lossy write that an array has been through, oldest first, such as `[{"abs_error": 0.01}]`."""
    text = attributes.get(LOSS_ATTRIBUTE, "[]")
    try:
        steps = [dict(step) for step in json.loads(text)]
    except (RecursionError, TypeError, ValueError):
        steps = None
    with contextlib.suppress(SettingsError):
        if steps is not None:
            return list(map(_checked, steps))
    raise CorruptDataError(
        f"the attribute {LOSS_ATTRIBUTE} is not a record of loss that this version knows: {text!r:.200}. "
        "If a newer version wrote it, upgrade nextpix."
    )


def _checked(step: Step) -> Step:
    loss = Settings.of(**step).loss if step.keys() <= {*BOUNDS, *WRITE_ONCE, "noise"} else None
    if loss is None or loss.keys() != step.keys():
        raise SettingsError("it has unknown settings")
    return loss


def kinds_of(loss: Step) -> list[str]:
    return [name for name in loss if name != "noise"]


def loss_attributes(steps: list[Step]) -> dict[str, str]:
    """The attribute to store; none if no step loses anything."""
    lossy = [step for step in steps if step]
    return {LOSS_ATTRIBUTE: json.dumps(lossy)} if lossy else {}


def summed_loss(steps: list[Step]) -> Step:
    """The bound on all the steps together, for each kind of loss among them."""
    total: Step = {}
    for step in steps:
        if "noise" in step and "noise" in total:
            total |= _noisy_twice(total, step)
            continue
        for name, value in step.items():
            before = total.get(name)
            if before is None:
                total[name] = value
            elif name in (*BOUNDS, "rms_error"):
                # A relative error is taken of a value that has already moved.
                total[name] = before + value + (before * value if name == "rel_error" else 0)
            else:
                total[name] = min(before, value)
    return total


def _noisy_twice(first: Step, second: Step) -> Step:
    """The second bound is taken at a value that has already moved, by up to k sigma.

    Its variance is then larger by at most k gain sigma, and gain sigma <= sigma^2 + gain^2 / 4.
    """
    gains, offsets, reads = zip(first["noise"], second["noise"], strict=True)
    error = first["noise_error"] + second["noise_error"] * math.sqrt(1 + first["noise_error"])
    noise = Noise(max(gains), min(offsets), math.hypot(max(reads), max(gains) / 2))
    return {"noise_error": error, "noise": noise}
