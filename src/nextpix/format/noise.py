"""A sensor's noise, which `noise_error` measures its bound in."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nextpix.errors import SettingsError
from nextpix.format.fields import Reader, damaged, read_number, signed_varint

_LARGEST = 1e100  # so that squares and products stay finite


class _Numbers(NamedTuple):
    gain: float
    offset: float
    read: float


class Noise(_Numbers):
    """All in stored counts: `gain` for each photon, `offset` in the dark, and the `read` noise there."""

    __slots__ = ()

    def __new__(cls, gain: float, offset: float = 0, read: float = 0) -> Noise:
        for name, value, least in (("gain", gain, 0), ("offset", offset, -_LARGEST), ("read", read, 0)):
            if (
                isinstance(value, bool)
                or not isinstance(value, Real)
                or not least <= _plain(value) <= _LARGEST
            ):
                wanted = "a finite number" + ", zero or more" * (least == 0)
                raise SettingsError(f"the noise's {name} must be {wanted}, not {value!r}")
        return super().__new__(cls, float(gain) + 0.0, float(offset) + 0.0, float(read) + 0.0)

    @classmethod
    def of(cls, given: Any) -> Noise:
        """From its three numbers, in order or by name."""
        if isinstance(given, Mapping) and given.keys() == set(cls._fields):
            return cls(**given)
        if isinstance(given, (list, tuple, np.ndarray)) and len(given) == len(cls._fields):
            return cls(*given)
        raise SettingsError(f"noise must be nextpix.Noise(gain, offset, read), not {given!r}")

    def sigma(self, values: Any) -> Any:
        """The standard deviation at these values."""
        signal = np.maximum(np.subtract(values, self.offset, dtype=np.float64), 0)
        return np.sqrt(self.gain * signal + self.read**2)


def _plain(number: Any) -> int | float:
    """numpy would compare a float32 with a bound that it cannot hold."""
    return number if isinstance(number, int) else float(number)


@functools.lru_cache(16)
def write_decimals(numbers: tuple[float, ...]) -> bytes:
    """Digits and a power of ten each, so that what people type takes two or three bytes."""
    parts = (Decimal(repr(number)).as_tuple() for number in numbers)
    return b"".join(
        signed_varint((-1) ** sign * int("".join(map(str, digits))), int(power))
        for sign, digits, power in parts
    )


def read_decimal(reader: Reader) -> float:
    return float(f"{reader.signed_varint()}e{read_number(reader, -400, 400, 'power of ten')}")


def read_noise(reader: Reader) -> Noise:
    try:
        return Noise(*(read_decimal(reader) for _ in Noise._fields))
    except SettingsError as error:
        raise damaged(str(error)) from None
