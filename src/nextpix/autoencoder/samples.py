"""Between an array's values and the float32 samples that the transforms take, and the error between two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nextpix.autoencoder import layout
from nextpix.errors import CorruptDataError
from nextpix.machine.jit import kernel
from nextpix.machine.simd import get, put
from nextpix.varint import Reader, signed_varint

LEAST_EXPONENT, GREATEST_EXPONENT = -1074, 1023
_PIECE = 1 << 16  # samples that are held as float64 at a time


@dataclass(frozen=True)
class Scaling:
    """A sample of one is a distance of 2^exponent from the middle of the values' range."""

    ends: np.ndarray  # the least and the greatest value, in the array's dtype
    exponent: int = 0

    @property
    def radius(self) -> float:
        """Half the range, which float64 can always hold."""
        lowest, highest = self.ends.tolist()
        return (highest - lowest) / 2 if self._is_whole else highest / 2 - lowest / 2

    @property
    def _is_whole(self) -> bool:
        return self.ends.dtype.kind != "f"

    def fitted(self, bits: int) -> "Scaling":
        """With the least exponent that keeps every sample's magnitude below 2^bits."""
        exponent = math.frexp(self.radius)[1] - bits
        return Scaling(self.ends, min(max(exponent, LEAST_EXPONENT), GREATEST_EXPONENT))

    def _limits(self) -> tuple[float, float, float]:
        """Lowest, middle and highest. Integers count from the least one, so that 64 bits lose nothing."""
        lowest, highest = self.ends.tolist()
        if not self._is_whole:
            return lowest, lowest / 2 + highest / 2, highest
        span = float(highest - lowest)
        return 0.0, self.radius, span if span <= highest - lowest else math.nextafter(span, 0)

    def to_bytes(self) -> bytes:
        return self.ends.astype(self.ends.dtype.newbyteorder("<")).tobytes() + signed_varint(self.exponent)

    @classmethod
    def read(cls, reader: Reader, dtype: np.dtype) -> "Scaling":
        ends = np.frombuffer(reader.take(2 * dtype.itemsize), dtype.newbyteorder("<")).astype(dtype)
        exponent = reader.signed_varint()
        if not (
            np.isfinite(ends).all() and ends[0] <= ends[1] and LEAST_EXPONENT <= exponent <= GREATEST_EXPONENT
        ):
            raise CorruptDataError("the chunk is damaged: the autoencoder's range of values is impossible")
        return cls(ends, exponent)

    def to_samples(self, box: np.ndarray, exact: np.ndarray | None) -> np.ndarray:
        """Planes, with smooth values in place of the exact ones."""
        if exact is not None:
            box = np.where(exact, self.ends[0], box)
        values = (_unsigned(box) - _unsigned(self.ends)[0] if self._is_whole else box).astype(np.float64, "C")
        values -= self._limits()[1]
        values /= math.ldexp(1, self.exponent)
        samples = values.astype(np.float32).reshape(layout.plane_shape(box))
        if exact is None:
            return samples
        return _inpainted(samples, np.invert(exact, order="C").reshape(samples.shape))

    def write(self, samples: np.ndarray, box: np.ndarray) -> None:
        """Fill `box` with the values that `samples` stand for."""
        numbers = (math.ldexp(1, self.exponent), *self._limits(), self._is_whole)
        target, room = _unsigned(box) if self._is_whole else box, np.empty(_PIECE)
        for source, piece in _pieces(samples.reshape(box.shape), target):
            _to_values(source.reshape(-1), *numbers, room)
            piece[...] = room[: piece.size].reshape(piece.shape)
            if self._is_whole and self.ends[0]:
                piece += _unsigned(self.ends)[0]


def _unsigned(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _pieces(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Matching parts of arrays of one shape, cut along the first axes, each of at most `_PIECE` items."""
    shape = arrays[0].shape
    if (rows := _PIECE // math.prod(shape[1:])) > 0:
        for at in range(0, shape[0], rows):
            yield tuple(array[at : at + rows] for array in arrays)
    else:
        for parts in zip(*arrays, strict=True):
            yield from _pieces(*parts)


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
        value = np.rint(value) if rounds else value
        value = value if value > lowest else lowest
        put(values, at, value if value < highest else highest)


def _coded(exact: np.ndarray | None, *arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Pieces of the arrays, without the exact samples."""
    if exact is None:
        yield from _pieces(*map(np.atleast_1d, arrays))
        return
    for left_out, *pieces in _pieces(*map(np.atleast_1d, (exact, *arrays))):
        if not left_out.all():
            yield tuple(piece[~left_out] for piece in pieces)


def ends_of(array: np.ndarray, exact: np.ndarray | None) -> np.ndarray:
    ends = np.array([(piece.min(), piece.max()) for (piece,) in _coded(exact, array)])
    return np.array([ends.min(), ends.max()])


def rms_of(array: np.ndarray, other: np.ndarray, exact: np.ndarray | None) -> float:
    """The root-mean-square difference, apart from the exact samples. It is safe at the ends of any dtype."""
    parts, count = [], 0
    for a, b in _coded(exact, array, other):
        if a.dtype.kind == "f":
            with np.errstate(over="ignore"):
                errors = np.abs(np.subtract(a, b, dtype=np.float64))
        else:
            errors = (_unsigned(np.maximum(a, b)) - _unsigned(np.minimum(a, b))).astype(np.float64)
        if not (largest := float(errors.max())) < math.inf:
            return math.inf
        errors /= largest or 1
        parts.append((largest, float(np.square(errors, out=errors).sum())))
        count += a.size
    unit = max((largest for largest, _ in parts), default=0)
    return unit and unit * math.sqrt(
        math.fsum((largest / unit) ** 2 * total for largest, total in parts) / count
    )


def _inpainted(samples: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fill the gaps from a picture of half the size, and smooth them. Smooth gaps cost few bits."""
    _, height, width = samples.shape
    if known.all() or height * width == 1:
        return np.where(known, samples, np.float32(0))
    padding = [(0, 0), (0, height % 2), (0, width % 2)]
    sums, counts = (
        sum(padded[:, y::2, x::2] for y in range(2) for x in range(2))
        for padded in (np.pad(samples * known, padding), np.pad(known.view(np.uint8), padding))
    )
    coarse = _inpainted(sums / np.maximum(counts, 1), np.asarray(counts) > 0)
    filled = np.where(known, samples, coarse.repeat(2, 1).repeat(2, 2)[:, :height, :width])
    _smooth(filled, known)
    return filled


@kernel
def _smooth(samples: np.ndarray, known: np.ndarray) -> None:
    planes, height, width = samples.shape
    for plane in range(planes):
        for _ in range(4):
            for y in range(height):
                above, below = max(y - 1, 0), min(y + 1, height - 1)
                for x in range(width):
                    if not known[plane, y, x]:
                        across = samples[plane, y, max(x - 1, 0)] + samples[plane, y, min(x + 1, width - 1)]
                        samples[plane, y, x] = (
                            samples[plane, above, x] + samples[plane, below, x] + across
                        ) / 4
