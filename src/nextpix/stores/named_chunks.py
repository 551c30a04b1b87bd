"""Chunks and shards for an array with named dimensions, which dask may write in blocks."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.stores.chunk_shape import check_lengths, check_shards, choose_chunks, image_axes

Sizes = Mapping[Hashable, int]  # an array's length along each dimension, in order
ByAxis = dict[int, int]

_DEEP_ENOUGH = 16  # frames in a chunk, for reading across them


def lengths_by_array(setting: str, given: Any, arrays: Mapping[str, Sizes]) -> dict[str, ByAxis]:
    """What a user gave as `chunks` or `shards`, for the arrays by their paths.

    That is a shape for the arrays with as many axes, or a mapping. Its keys are dimensions, each with a
    length, and arrays, each with a shape or with lengths by dimension. -1 and None mean a whole axis.
    """
    if not isinstance(given, Mapping | list | tuple | None):
        raise SettingsError(
            f"{setting} must be a shape, or a mapping by dimension or variable, not {given!r}"
        )
    result: dict[str, ByAxis] = {path: {} for path in arrays}
    rules = given.items() if isinstance(given, Mapping) else [(None, given)] if given else []
    # An array's own rules come last, and win.
    for key, value in sorted(rules, key=lambda rule: _is_several(rule[1])):
        found = False
        for path, sizes in arrays.items():
            if not _is_several(value):
                lengths: Mapping[Any, Any] = {key: value} if key in sizes else {}
            elif str(key).strip("/") in (path, path.rpartition("/")[2]) or (
                key is None and len(value) == len(sizes)
            ):
                lengths = _by_dimension(f"{setting} for {path!r}", value, sizes)
            else:
                continue
            for dimension, length in lengths.items():
                whole = length is None or length == -1
                (length,) = check_lengths(setting, sizes[dimension] if whole else length, 1)
                result[path][list(sizes).index(dimension)], found = length, True
        if not found:
            raise SettingsError(
                f"{setting} {value if key is None else {key: value}!r} fits no compressed variable"
            )
    return result


def _is_several(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _by_dimension(subject: str, value: Any, sizes: Sizes) -> Mapping[Hashable, Any]:
    if not (value.keys() <= sizes.keys() if isinstance(value, Mapping) else len(value) == len(sizes)):
        raise SettingsError(f"{subject} must fit its dimensions {tuple(sizes)}, unlike {value!r}")
    return value if isinstance(value, Mapping) else dict(zip(sizes, value, strict=True))


def inherited_shards(encoding: Mapping[str, Any], dimensions: Sequence[Hashable]) -> ByAxis:
    """The shards that a variable was read from. It may have lost, gained or swapped dimensions since."""
    shards = encoding.get("shards")
    if not (isinstance(shards, list | tuple) and all(isinstance(length, Integral) for length in shards)):
        return {}
    before = dict(zip(encoding.get("preferred_chunks", dimensions), shards, strict=False))
    by_name = {axis: before[name] for axis, name in enumerate(dimensions) if name in before}
    return dict(enumerate(shards)) if len(by_name) < len(shards) == len(dimensions) else by_name


def choose_grid(
    shape: Shape,
    blocks: Sequence[Shape] | None,
    access: str,
    level: str,
    chunks: ByAxis,
    shards: ByAxis,
    old_shards: ByAxis,
) -> tuple[Shape, Shape | None]:
    """The chunks and shards. Lengths that are not given suit `access`, and dask's `blocks` where they can.

    Separate tasks write the blocks, so xarray refuses a chunk or shard that straddles two.
    """
    steps = [math.gcd(*sizes[:-1]) for sizes in blocks] if blocks else [0] * len(shape)  # 0: one block
    inner = list(choose_chunks(shape, access, level))
    for axis, wanted in enumerate(inner):
        is_image = axis in image_axes(shape)
        least = wanted / 4 if is_image else 1 if access == "frames" else min(wanted / 4, _DEEP_ENOUGH)
        is_even = not blocks or steps[axis] in (0, max(blocks[axis]))
        step = shards.get(axis) or steps[axis] or (0 if shards else old_shards.get(axis, 0))
        if axis in chunks:
            inner[axis] = chunks[axis]
        elif step:
            if (divisor := _largest_divisor(step, wanted)) >= least:
                inner[axis] = divisor
            elif axis in shards or (is_even and step >= (1 if is_image else least)):
                inner[axis] = step  # whole blocks are better than slivers
    if shards:
        outer = [shards.get(axis, length) for axis, length in enumerate(inner)]
        return tuple(inner), check_shards(outer, tuple(inner))
    return tuple(inner), _shards_near(old_shards, tuple(inner), steps) if old_shards else None


def _shards_near(old: ByAxis, chunks: Shape, steps: list[int]) -> Shape:
    """Whole chunks, no more samples than in an old shard, and within one of dask's blocks."""
    lengths = [old.get(axis, length) for axis, length in enumerate(chunks)]
    counts = [max(length // chunk, 1) for length, chunk in zip(lengths, chunks, strict=True)]
    while max(counts) > 1 and math.prod(counts) * math.prod(chunks) > math.prod(lengths):
        counts[counts.index(max(counts))] //= 2
    return tuple(
        chunk * (_largest_divisor(step // chunk or 1, count) if step else count)
        for chunk, count, step in zip(chunks, counts, steps, strict=True)
    )


def _largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(min(most, number), 0, -1) if number % n == 0)
