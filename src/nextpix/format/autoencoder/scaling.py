"""From the float32 samples that the transforms give to an array's values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nextpix.format.fields import Reader, damaged, signed_varint
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import clamp_number, get, put

LEAST_EXPONENT, GREATEST_EXPONENT = -1074, 1023
_PIECE = 1 << 16  # samples that are held as float64 at a time; tuning only


@dataclass(frozen=True)
class Scaling:
    """A sample of one is a distance of 2^exponent from the middle of the values' range."""

    ends: np.ndarray  # the least and the greatest value, in the array's dtype
    exponent: int = 0

    @property
    def radius(self) -> float:
        """Half the range, which float64 can always hold."""
        lowest, highest = self.ends.tolist()
        return (highest - lowest) / 2 if self.is_whole else highest / 2 - lowest / 2

    @property
    def is_whole(self) -> bool:
        return self.ends.dtype.kind != "f"

    def limits(self) -> tuple[float, float, float]:
        """Lowest, middle and highest. Integers count from the least one, so that 64 bits lose nothing."""
        lowest, highest = self.ends.tolist()
        if not self.is_whole:
            return lowest, lowest / 2 + highest / 2, highest
        span = float(highest - lowest)
        return 0.0, self.radius, span if span <= highest - lowest else math.nextafter(span, 0)

    def to_bytes(self) -> bytes:
        return self.ends.astype(self.ends.dtype.newbyteorder("<")).tobytes() + signed_varint(self.exponent)

    @classmethod
    def read(cls, reader: Reader, dtype: np.dtype) -> "Scaling":
        ends = np.frombuffer(reader.take(2 * dtype.itemsize), dtype.newbyteorder("<")).astype(dtype)
        exponent = reader.signed_varint()
        is_range = np.isfinite(ends).all() and ends[0] <= ends[1]
        if not is_range or not LEAST_EXPONENT <= exponent <= GREATEST_EXPONENT:
            raise damaged("the autoencoder's range of values is impossible")
        return cls(ends, exponent)

    def write(self, samples: np.ndarray, box: np.ndarray) -> None:
        """Fill `box` with the values that `samples` stand for."""
        numbers = (math.ldexp(1, self.exponent), *self.limits(), self.is_whole)
        target, room = unsigned(box) if self.is_whole else box, np.empty(_PIECE)
        for source, piece in in_pieces(samples.reshape(box.shape), target):
            _to_values(source.reshape(-1), *numbers, room)
            piece[...] = room[: piece.size].reshape(piece.shape)
            if self.is_whole and self.ends[0]:
                piece += unsigned(self.ends)[0]


def unsigned(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def in_pieces(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Matching parts of arrays of one shape, cut along the first axes, each of at most `_PIECE` items."""
    shape = arrays[0].shape
    if (rows := _PIECE // math.prod(shape[1:])) > 0:
        for at in range(0, shape[0], rows):
            yield tuple(array[at : at + rows] for array in arrays)
    else:
        for parts in zip(*arrays, strict=True):
            yield from in_pieces(*parts)


@kernel
def _to_values(
    samples: np.ndarray,
    unit: float,
    lowest: float,
    middle: float,
    highest: float,
    rounds: bool,
    values: np.ndarray,
) -> None:
    for at in range(len(samples)):
        value: float = np.float64(get(samples, at)) * unit + middle
        put(values, at, clamp_number(np.rint(value) if rounds else value, lowest, highest))
