"""The settings that every interface shares, validated once."""

from __future__ import annotations

import base64
import binascii
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from nextpix.errors import ModelError, SettingsError
from nextpix.format import models
from nextpix.format.codes import LEVEL_CODES
from nextpix.format.noise import Noise

BOUNDS = ("abs_error", "rel_error", "noise_error")  # these survive re-encoding
WRITE_ONCE = ("rms_error", "bottleneck")  # these do not
_OF_LOSS = (*BOUNDS, *WRITE_ONCE, "noise")
NO_NOISE = (
    "noise_error needs the sensor's noise, as noise=nextpix.Noise(gain, offset, read) or --noise "
    "GAIN,OFFSET,READ. `nextpix noise SOURCE` and nextpix.measure_noise measure it."
)


@dataclass(frozen=True)
class Settings:
    """Build one with `Settings.of`, which checks and normalises. A bound of zero becomes None."""

    level: str = "default"
    model: models.Model | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    noise_error: float | None = None
    noise: Noise | None = None  # exactly when there is a `noise_error`
    rms_error: float | None = None
    bottleneck: int | None = None
    keep: tuple[int | float, ...] | None = None  # None: not given, which differs from empty
    valid_range: tuple[int | float | None, int | float | None] | None = None  # None for an open end
    limits: tuple[int | float, ...] | None = None  # these stay exact, and no value crosses one

    @classmethod
    def of(cls, **given: Any) -> Settings:
        for name in given.keys() - _CHECKS.keys():
            raise SettingsError(f"unknown setting {name!r}; the settings are {', '.join(_CHECKS)}")
        values = {name: checked(name, value) for name, value in given.items() if value is not None}
        lossy = [name for name in BOUNDS + WRITE_ONCE if name in values]
        if len(lossy) > 1:
            raise SettingsError(f"give at most one lossy setting, not {' and '.join(lossy)}")
        if not values.get("noise_error"):
            values.pop("noise", None)
        elif "noise" not in values:
            raise SettingsError(NO_NOISE)
        return cls(**{name: value for name, value in values.items() if value != 0})

    @property
    def loss(self) -> dict[str, Any]:
        """The lossy setting and its value, and then any noise; empty when lossless."""
        return {name: getattr(self, name) for name in _OF_LOSS if getattr(self, name)}

    @property
    def fences(self) -> dict[str, tuple]:
        """`valid_range` and `limits`, where they have any effect."""
        given = {"valid_range": self.valid_range, "limits": self.limits}
        return {name: values for name, values in given.items() if values and self.loss}

    def lossless(self) -> Settings:
        return Settings(self.level, self.model)

    def keeping(self, *values: Any) -> Settings:
        """These settings with more no-data values, such as a store's fill value."""
        return replace(self, keep=_check_keep("keep", (*(self.keep or ()), *values)))

    def to_config(self) -> dict[str, Any]:
        """As strict JSON. A model that nextpix does not ship is included whole."""
        config: dict[str, Any] = {"level": self.level, **self.loss}
        if self.noise is not None:
            config["noise"] = self.noise._asdict()
        if self.keep is not None:
            config["keep"] = list(self.keep)
        config |= {name: list(values) for name, values in self.fences.items()}
        if self.model is not None:
            config["model"] = self.model.name or {
                "sha256": self.model.sha256,
                "onnx": base64.b64encode(models.to_onnx(self.model)).decode(),
            }
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Settings:
        """The inverse of `to_config`. It comes from a file, so it may name no path to open."""
        stored = config.get("model")
        return cls.of(**{**config, "model": None if stored is None else _stored_model(stored)})


def checked(name: str, value: Any) -> Any:
    """One setting's value in its usual form."""
    return _CHECKS[name](name, value)


def _stored_model(stored: Any) -> models.Model:
    if isinstance(stored, str):
        return models.shipped(stored)
    if not isinstance(stored, Mapping):
        raise ModelError("the model in the codec's configuration is malformed; restore the array's metadata")
    try:
        content = base64.b64decode(stored["onnx"], validate=True)
    except (KeyError, TypeError, binascii.Error) as error:
        raise ModelError(
            f"model {stored.get('sha256')!r} is missing from the codec's configuration, or damaged; "
            "restore the array's metadata from a copy"
        ) from error
    return models.from_onnx(content, expected_sha256=str(stored.get("sha256")))


def _check_level(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in LEVEL_CODES:
        raise SettingsError(f"{name} must be one of {', '.join(map(repr, LEVEL_CODES))}, not {value!r}")
    return value


def _check_bound(name: str, value: Any) -> float:
    exact = _plain_number(value)
    if exact is None or not 0 <= exact < math.inf:
        raise SettingsError(f"{name} must be a finite number, zero or more, not {value!r}")
    return math.nextafter(exact, 0) if float(exact) > exact else float(exact)


def _check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise SettingsError(f"{name} must be a whole number, one or more, not {value!r}")
    return int(value)


def _check_keep(name: str, value: Any) -> tuple[int | float, ...]:
    values = list(value) if isinstance(value, (list, tuple, set, frozenset)) else list(np.ravel(value))
    numbers = [number for number in map(_plain_number, values) if number is not None]
    if len(numbers) < len(values):
        raise SettingsError(f"{name} must be a sequence of real numbers, not {value!r}")
    # NaN and the infinities are always kept, and JSON cannot hold them.
    return tuple(dict.fromkeys(filter(math.isfinite, numbers)))


def _check_range(name: str, value: Any) -> tuple[int | float | None, int | float | None] | None:
    ends = list(value) if isinstance(value, (list, tuple)) else list(np.ravel(value))
    if len(ends) == 2:
        low = -math.inf if ends[0] is None else _plain_number(ends[0])
        high = math.inf if ends[1] is None else _plain_number(ends[1])
        if low is not None and high is not None and low <= high and low < math.inf and high > -math.inf:
            closed = (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
            return None if closed == (None, None) else closed
    raise SettingsError(f"{name} must be (lowest, highest), with None for an open end, not {value!r}")


def _plain_number(value: Any) -> int | float | None:
    """None unless it is a real number within the range of a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) <= sys.float_info.max else None
    return float(value)


_CHECKS: dict[str, Any] = {
    "level": _check_level,
    "model": lambda name, value: models.load(value),
    "abs_error": _check_bound,
    "rel_error": _check_bound,
    "noise_error": _check_bound,
    "noise": lambda name, value: Noise.of(value),
    "rms_error": _check_bound,
    "bottleneck": _check_count,
    "keep": _check_keep,
    "valid_range": _check_range,
    "limits": lambda name, value: _check_keep(name, value) or None,
}
