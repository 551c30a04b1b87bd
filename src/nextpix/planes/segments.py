"""Cuts a large chunk into boxes that are coded apart, which bounds memory and lets threads share the work."""

import itertools
import math

Box = tuple[slice, ...]


def choose_segment_shape(
    shape: tuple[int, ...], most: int, tile: tuple[int, int] | None = None
) -> tuple[int, ...]:
    """Near cubes of at most `most` samples, so that few lose a neighbour, and an even number of them.

    Images are kept whole, or cut between tiles, for a model that works on a `tile`.
    """
    counts = [1] * len(shape)
    lengths = list(shape)
    while math.prod(lengths) > most:
        weights = [*lengths[:-1], lengths[-1] / 2]
        axis = max(
            range(len(shape)),
            key=lambda axis: (
                tile is not None and axis < len(shape) - 2 and lengths[axis] > 1,
                weights[axis],
            ),
        )
        counts[axis] += counts[axis] if counts[axis] < 2 else 2 * (counts[axis] // 16 + 1)
        lengths[axis] = -(-shape[axis] // counts[axis])
    for axis, side in zip((-2, -1), tile or (), strict=False):
        if len(shape) >= -axis and side < lengths[axis] < shape[axis]:
            lengths[axis] -= lengths[axis] % side
    return tuple(lengths)


def count_segments(shape: tuple[int, ...], segment_shape: tuple[int, ...]) -> int:
    return math.prod(-(-length // step) for length, step in zip(shape, segment_shape, strict=True))


def boxes(shape: tuple[int, ...], segment_shape: tuple[int, ...]) -> list[Box]:
    """In C order. The last along an axis may be shorter."""
    cuts = (
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(shape, segment_shape, strict=True)
    )
    return list(itertools.product(*cuts))
