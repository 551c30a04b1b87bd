"""Finds channels that each lie on a lattice of their own, as after a gain and an offset for each."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.encoder.draft import Judge, Pending
from nextpix.format.values.channels import ChannelTables
from nextpix.format.values.scales import Bits, Scale
from nextpix.format.values.words import with_stand_ins
from nextpix.grid import Shape
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get, put

_SMALLEST, _FEWEST_IN_A_CHANNEL = 1 << 13, 48  # samples
_SAMPLE, _SAMPLED_CHANNELS = 256, 12
_LEAST_SAVED = 0.5  # bits a sample
_WIDEST_HOLE = 64  # points; wider ones are closed up


class _Lattices(NamedTuple):
    """`keys` are each channel's different ones, rising, and one channel's behind the other's."""

    keys: np.ndarray
    ends: np.ndarray  # of each channel's keys
    steps: np.ndarray  # for each key, the lattice's points from the key before; 1 for a channel's first
    saved: float  # bits a sample, against one table for all channels


def number_by_channel(
    keys: np.ndarray, gaps: np.ndarray | None, scale: Scale, lengths: Shape, judge: Judge
) -> tuple[bytes, Pending] | None:
    """`keys` hold an array of shape `lengths`, and perhaps some padding."""
    found = find_channels(keys, scale, lengths)
    return found and _number(with_stand_ins(keys, gaps), gaps, scale, *found, judge)


def find_channels(keys: np.ndarray, scale: Scale, lengths: Shape) -> tuple[int, int] | None:
    """The count and the stride of the channels, from a sample."""
    size, best, most = math.prod(lengths), None, _LEAST_SAVED
    for axis, count in enumerate(lengths if size >= _SMALLEST and len(lengths) > 1 else ()):
        if size < _FEWEST_IN_A_CHANNEL * count:
            continue
        cube = keys.reshape(-1)[:size].reshape(-1, count, math.prod(lengths[axis + 1 :]))
        tried = (_sample(cube, at) for at in {count // 3, count - 1 - count // 4})
        if any(_step_of(_reals(sample, scale)) > _least(scale) for sample in tried):
            sampled = np.linspace(0, count - 1, min(count, _SAMPLED_CHANNELS)).astype(int)
            if (saved := _fit(np.array([_sample(cube, at) for at in sampled]), scale).saved) > most:
                best, most = (count, cube.shape[2]), saved
    return best


def _sample(cube: np.ndarray, channel: int) -> np.ndarray:
    """Sorted."""
    rows, _, columns = cube.shape
    step = max(rows * columns // _SAMPLE, 1) | 1
    return np.sort(cube[:, channel].flat[::step])


def _reals(keys: np.ndarray, scale: Scale) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (scale.values(keys) if isinstance(scale, Bits) else keys).astype(np.float64)


def _least(scale: Scale) -> float:
    return 0 if isinstance(scale, Bits) else 1.5


def _fit(ordered: np.ndarray, scale: Scale) -> _Lattices:
    """From a sorted row for each channel."""
    is_new = np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], is_new[:, 1:])
    keys, ends = ordered[is_new].astype(np.int64), np.count_nonzero(is_new, 1).cumsum()
    steps, on_lattice = np.ones(len(keys), np.int64), np.zeros(len(keys), bool)
    channels = _count_steps(
        _reals(ordered.reshape(-1), scale).reshape(ordered.shape), is_new, steps, on_lattice
    )
    if channels < 0.7 * len(ordered):
        return _Lattices(keys, ends, steps, 0.0)
    passed = np.diff(np.unique(keys, return_inverse=True)[1])[on_lattice[1:]]
    return _Lattices(keys, ends, steps, float(np.log2(passed).mean()) * channels / len(ordered))


def _number(
    keys: np.ndarray, gaps: np.ndarray | None, scale: Scale, count: int, stride: int, judge: Judge
) -> tuple[bytes, Pending] | None:
    flat = keys.reshape(-1)
    whole = flat.size // (count * stride) * count * stride
    rows = flat[:whole].reshape(-1, count, stride).swapaxes(0, 1).reshape(count, -1)
    # Padding must come back too, since a grid's corrections follow every key.
    ordered = np.sort(np.c_[rows, np.full(count, flat[-1])] if whole < flat.size else rows)
    lattices = _fit(ordered, scale)
    if lattices.steps.sum() > flat.size // 2:
        return None
    # The points that no sample took are filled in, so that indices stay linear in the values.
    places = lattices.steps.cumsum() - 1
    above = np.repeat(np.arange(len(places)), lattices.steps)
    rises = np.diff(lattices.keys.astype(np.float64), prepend=0)[above] / lattices.steps[above]
    with np.errstate(invalid="ignore"):
        below = np.rint((places[above] - np.arange(len(above))) * rises).astype(np.int64)
    entries = lattices.keys[above] - below
    ends = places[lattices.ends - 1] + 1
    lengths, planes = np.diff(ends, prepend=0), np.empty(keys.shape, np.int32)
    # All medians get one index, which takes the channels' offsets away.
    middles, medians = ordered[:, ordered.shape[1] // 2].astype(np.int64), np.empty(count, np.int32)
    _rank(middles, 1, entries, ends, np.zeros(count, np.int64), medians)
    tables = ChannelTables(stride, lengths, (medians.max() - medians).astype(np.int64), entries)
    fields = tables.to_bytes()
    if not judge.decide("channels", (lattices.saved - 8 * len(fields) / flat.size - 0.3) / 0.3):
        return None
    _rank(flat.astype(np.int64), stride, entries, ends, tables.starts, planes.reshape(-1))
    if not np.array_equal(tables.keys(planes).reshape(-1), flat):  # rounding may have upset the order
        return None
    return fields, Pending("intensity", planes, int((tables.starts + lengths).max()) - 1, gaps)


@kernel
def _step_of(ordered: np.ndarray) -> float:
    """The step of the lattice on which sorted values lie, or 0. A stray among them does no harm."""
    first = second = third = np.inf
    distances = 0
    for at in range(1, len(ordered)):
        distance = get(ordered, at) - get(ordered, at - 1)
        if distance > 0:
            distances += 1
            first, second, third = (
                min(first, distance),
                min(second, max(first, distance)),
                min(third, max(second, distance)),
            )
    total, singles = 0.0, 0
    for at in range(1, len(ordered)):
        distance = get(ordered, at) - get(ordered, at - 1)
        if third <= distance <= 1.5 * third:
            total, singles = total + distance, singles + 1
    # Only a lattice makes the same values come twice, and yet leaves room between the nearest.
    is_lattice = singles >= max(5, distances // 8) and len(ordered) - distances > max(singles // 4, 8)
    return total / singles if is_lattice and total < np.inf else 0.0


@kernel
def _count_steps(ordered: np.ndarray, is_new: np.ndarray, steps: np.ndarray, on_lattice: np.ndarray) -> int:
    """Returns how many channels have a lattice. `on_lattice` marks their keys that are one step on."""
    channels = at = 0
    for channel in range(len(ordered)):
        row = ordered[channel]
        step = _step_of(row)
        channels, at = channels + (step > 0), at + 1
        for column in range(1, len(row)):
            if is_new[channel, column]:
                distance = row[column] - row[column - 1]
                points = distance / step if step > 0 and distance > 0 else 0.0
                steps[at], on_lattice[at] = max(round(min(points, _WIDEST_HOLE)), 1), 0.5 < points < 1.5
                at += 1
    return channels


@kernel
def _rank(
    keys: np.ndarray,
    stride: int,
    entries: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
) -> None:
    channel = 0
    for start in range(0, len(keys), stride):
        first = ends[channel - 1] if channel else 0
        for at in range(start, min(start + stride, len(keys))):
            low, count = first, ends[channel] - first
            while count > 1:
                half = count >> 1
                low, count = low + half * (get(entries, low + half) <= get(keys, at)), count - half
            put(indices, at, low - first + starts[channel])
        channel = channel + 1 if channel + 1 < len(ends) else 0
