"""Finds values that high differences foresee better than a predictor does, and the order for each axis."""

import math

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.sampling import scattered
from nextpix.format.codes import GRID, LARGEST_TOP
from nextpix.format.values.differences import HIGHEST_ORDER, MOST_AXES, Differences, real_of, strides_of
from nextpix.format.values.scales import Bits, Scale
from nextpix.grid import Shape
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get

_SMALLEST = 1 << 9  # samples
_GLANCES, _PLACES = 24, 96
_MOST_TAPS = 1 << 11  # of the other axes together, which bounds the search
_LEAST_GAIN = 1.5  # bits, over all axes
_WEIGHTS = (0, 0, 1), (0, 0, -6), (1, 1, 15), (-1, -2, -20), (0, 1, 15), (0, 0, -6), (0, 0, 1)
_PREDICTED_BITS = LARGEST_TOP.bit_length() - 1
_FORESEEN_BITS = 17  # of those, at best, since its sums are in single precision
# Row `n` takes the difference of order `n`, from a sample and those before it.
_BINOMIALS = np.array(
    [[(-1) ** k * math.comb(n, k) for k in range(HIGHEST_ORDER + 1)] for n in range(HIGHEST_ORDER + 1)], float
)


def number_by_differences(
    keys: np.ndarray, gaps: np.ndarray | None, scale: Scale, lengths: Shape, judge: Judge
) -> bytes | None:
    """All the numbering's bytes. `keys` hold an array of shape `lengths`, and perhaps some padding."""
    lengths = lengths[-MOST_AXES:]
    mantissa = scale.per_binade.bit_length() - 1 if isinstance(scale, Bits) and scale.per_binade else 0
    if scale.code == GRID and scale.dtype.itemsize == 8:
        keys = keys.astype(np.int64, copy=False)
    if not is_smooth(keys, mantissa, lengths):
        return None
    prices = _OrderPrices(read_only(keys), gaps, lengths, strides_of(lengths), mantissa)
    orders = [min(4, length // 4) for length in lengths]
    low = prices.bits_by_order([min(order, 2) for order in orders], len(lengths) - 1)[:3].min()
    for axis in [*range(len(lengths) - 1, -1, -1)] * (2 if len(lengths) > 1 else 1):
        bits = prices.bits_by_order(orders, axis)
        orders[axis] = int((bits + 0.02 * np.arange(len(bits))).argmin())
    # A predictor fits its weights, but foresees only the leading bits.
    usual = max(low - 2, prices.bits_by_order([0] * len(lengths), 0)[0] - _FORESEEN_BITS)
    if not judge.decide("differences", (usual - bits.min() - 1) / 2):
        return None
    return Differences(lengths, tuple(orders), mantissa).encode(keys, gaps)


def is_smooth(keys: np.ndarray, mantissa: int, lengths: Shape) -> bool:
    if keys.size < _SMALLEST or keys.itemsize < 8:
        return False
    flat, axes = read_only(keys), zip(strides_of(lengths), lengths, strict=True)
    return sum(_smoothness(flat, mantissa, *axis) for axis in axes) >= _LEAST_GAIN


class _OrderPrices:
    """Prices orders at a few places. Those keep from the borders, where the orders are lower anyway."""

    def __init__(
        self, keys: np.ndarray, gaps: np.ndarray | None, lengths: Shape, strides: list[int], mantissa: int
    ) -> None:
        self.keys, self.gaps, self.strides, self.mantissa = keys, gaps, strides, mantissa
        self.highest = [min(HIGHEST_ORDER, length // 2) for length in lengths]
        inner = [length - highest for length, highest in zip(lengths, self.highest, strict=True)]
        blocks = keys.size // math.prod(lengths)
        block, *indices = np.unravel_index(scattered(blocks * math.prod(inner), _PLACES), (blocks, *inner))
        self.places = block * math.prod(lengths) + np.dot(strides, np.add(indices, np.c_[self.highest]))
        if gaps is not None and not gaps.take(self.places).all():
            self.places = self.places[~gaps.take(self.places)]

    def bits_by_order(self, orders: list[int], axis: int) -> np.ndarray:
        """The mean length of the errors, for each order of one axis."""
        offsets, weights = np.zeros(1, np.int64), np.ones(1)
        for other, order in enumerate(orders):
            if other != axis:
                offsets = np.add.outer(offsets, self.strides[other] * np.arange(order + 1)).ravel()
                weights = np.outer(weights, _BINOMIALS[order, : order + 1]).ravel()
        taps = min(self.highest[axis] + 1, max(_MOST_TAPS // len(offsets), orders[axis] + 1))
        lines = np.empty((len(self.places), taps))
        _sum_up(self.keys, self.mantissa, self.places, self.strides[axis], offsets, weights, lines)
        with np.errstate(all="ignore"):
            errors = np.abs(np.einsum("pk,nk->pn", lines, _BINOMIALS[:taps, :taps]))
            return np.nan_to_num(np.log2(errors + 1), nan=64, posinf=64).clip(0, 64).mean(0)


@kernel
def _sum_up(
    keys: np.ndarray,
    mantissa: int,
    places: np.ndarray,
    stride: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
) -> None:
    """Each place's line of the other axes' differences, in steps from one key to the next there."""
    for number, place in enumerate(places):
        own = real_of(get(keys, place), mantissa)
        unit = abs(real_of(get(keys, place) + 1, mantissa) - own) if mantissa else 1.0
        for back in range(lines.shape[1]):
            total = 0.0
            for tap in range(len(offsets)):
                total += weights[tap] * (
                    real_of(get(keys, place - back * stride - offsets[tap]), mantissa) - own
                )
            lines[number, back] = (total + own * (len(offsets) == 1)) / unit


@kernel
def _smoothness(keys: np.ndarray, mantissa: int, stride: int, length: int) -> float:
    """The bits that the sixth difference saves over the second along one axis. Planes and ramps count too."""
    saved, lines = 0.0, len(keys) // (stride * length)
    for turn in range(_GLANCES if length > 6 else 0):
        line, index = turn * lines // _GLANCES, turn * 7919 % (length - 6)
        at = (line * length + index) * stride + turn * 104729 % stride
        first = second = sixth = 0.0
        for tap, weights in enumerate(_WEIGHTS):
            real = real_of(get(keys, at + tap * stride), mantissa)
            first, second, sixth = (
                first + weights[0] * real,
                second + weights[1] * real,
                sixth + weights[2] * real,
            )
        if abs(first) > 2.0 ** (_PREDICTED_BITS / 2) * abs(second):
            saved += 4 * _LEAST_GAIN
        elif 0 < abs(second) < np.inf and 0 < abs(sixth) < np.inf:
            saved += min(max(math.log2(abs(second / sixth)), -2.0), 4.0 * _LEAST_GAIN)
    return max(saved / _GLANCES, 0.0)
