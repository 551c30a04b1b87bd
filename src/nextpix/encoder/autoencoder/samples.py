"""From an array's values to the samples that the transforms take, and the error between two arrays."""

import math
from collections.abc import Iterator

import numpy as np

from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.scaling import GREATEST_EXPONENT, LEAST_EXPONENT, Scaling, in_pieces, unsigned
from nextpix.runtime.jit import kernel


def fitted(scaling: Scaling, bits: int) -> Scaling:
    """With the least exponent that keeps every sample's magnitude below 2^bits."""
    exponent = math.frexp(scaling.radius)[1] - bits
    return Scaling(scaling.ends, min(max(exponent, LEAST_EXPONENT), GREATEST_EXPONENT))


def to_samples(scaling: Scaling, box: np.ndarray, exact: np.ndarray | None) -> np.ndarray:
    """Planes, with smooth values in place of the exact ones."""
    if exact is not None:
        box = np.where(exact, scaling.ends[0], box)
    values = (unsigned(box) - unsigned(scaling.ends)[0] if scaling.is_whole else box).astype(np.float64, "C")
    values -= scaling.limits()[1]
    values /= math.ldexp(1, scaling.exponent)
    samples = values.astype(np.float32).reshape(segments.plane_shape(box))
    if exact is None:
        return samples
    return _inpainted(samples, np.invert(exact, order="C").reshape(samples.shape))


def _coded(exact: np.ndarray | None, *arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Pieces of the arrays, without the exact samples."""
    if exact is None:
        yield from in_pieces(*map(np.atleast_1d, arrays))
        return
    for left_out, *pieces in in_pieces(*map(np.atleast_1d, (exact, *arrays))):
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
            errors = (unsigned(np.maximum(a, b)) - unsigned(np.minimum(a, b))).astype(np.float64)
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
