"""Training data: a sample that fits in memory, and the part of it to hold back."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from nextpix.errors import SettingsError

_BLOCK_SAMPLES = 1 << 22
_BLOCK_DEPTH = 16  # planes that a block keeps together, so that context across planes survives
_ARRAYS_TO_HOLD_BACK_WHOLE = 10
_MOST_HELD_BACK = 1 << 22  # samples; the report codes them twice


def sample(data: Any, pattern: str, max_bytes: int, random: np.random.Generator) -> list[np.ndarray]:
    """The arrays of `data` whose names match, or random blocks of them if they exceed `max_bytes`."""
    with ExitStack() as files:
        items = data if isinstance(data, (list, tuple)) else [data]
        sources = [source for item in items for source in _sources(item, pattern, files) if _is_image(source)]
        if not sources:
            named = f" named {pattern!r}" if pattern != "*" else ""
            raise SettingsError(f"found no numeric array{named} with two or more axes to train on")
        if sum(math.prod(source.shape) * source.dtype.itemsize for source in sources) <= max_bytes:
            return [np.asarray(source[...]) for source in sources]
        return [np.array(block) for block in _random_blocks(sources, max_bytes, random)]


def hold_back(
    arrays: list[np.ndarray], share: float, random: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """(training, held back): whole arrays out of many, or else the end of each array's first axis."""
    if share == 0:
        return arrays, []
    share = min(share, _MOST_HELD_BACK / sum(array.size for array in arrays))
    if len(arrays) >= _ARRAYS_TO_HOLD_BACK_WHOLE and share * len(arrays) >= 0.5:
        chosen = set(random.choice(len(arrays), math.ceil(share * len(arrays)), replace=False))
        return [a for k, a in enumerate(arrays) if k not in chosen], [arrays[k] for k in sorted(chosen)]
    training, held_back = [], []
    for array in arrays:
        array = array.reshape(array.shape[next((k for k, n in enumerate(array.shape[:-2]) if n > 1), -2) :])
        count = min(math.ceil(share * len(array)), len(array) - 1)
        if count and sum(part.size for part in held_back) < _MOST_HELD_BACK:
            held_back.append(array[-count:])
            array = array[:-count]
        training.append(array)
    return training, held_back


def _is_image(source: Any) -> bool:
    return source.dtype.kind in "biufc" and len(source.shape or ()) >= 2 and math.prod(source.shape) > 0


def _sources(item: Any, pattern: str, files: ExitStack) -> Iterator[Any]:
    if not isinstance(item, (str, os.PathLike)):
        yield item if hasattr(item, "shape") and isinstance(item.dtype, np.dtype) else np.asarray(item)
        return
    path = Path(item)
    if path.is_dir():
        for child in sorted(path.rglob("*.np[yz]")):
            yield from _sources(child, pattern, files)
    elif path.suffix == ".npy":
        yield np.load(path, mmap_mode="r")
    else:
        archive = files.enter_context(np.load(path))
        yield from (archive[name] for name in archive if fnmatchcase(name, pattern))


def _random_blocks(sources: Sequence[Any], max_bytes: int, random: np.random.Generator) -> Iterator[Any]:
    shapes = [_block_shape(source.shape, max_bytes // 8 // source.dtype.itemsize) for source in sources]
    grids = [
        [-(-length // step) for length, step in zip(source.shape, shape, strict=True)]
        for source, shape in zip(sources, shapes, strict=True)
    ]
    firsts = np.cumsum([0, *map(math.prod, grids)])
    for number in random.choice(firsts[-1], min(firsts[-1], 1 << 20), replace=False):
        k = int(np.searchsorted(firsts, number, "right")) - 1
        corner = np.multiply(np.unravel_index(number - firsts[k], grids[k]), shapes[k]).tolist()
        block = sources[k][tuple(slice(at, at + step) for at, step in zip(corner, shapes[k], strict=True))]
        max_bytes -= block.size * block.dtype.itemsize
        if max_bytes < 0:
            return
        yield block


def _block_shape(shape: tuple[int, ...], most_samples: int) -> list[int]:
    """Shortens the stack before it cuts into the images, which a sweep model needs whole."""
    block = list(shape)
    while math.prod(block) > max(min(most_samples, _BLOCK_SAMPLES), 1):
        is_colour = len(block) > 2 and shape[-1] <= 4
        stack = block[: -3 if is_colour else -2]
        if math.prod(stack) > _BLOCK_DEPTH:
            axis = next(k for k, length in enumerate(stack) if length > 1)
        else:
            axis = block.index(max(block))
        block[axis] = -(-block[axis] // 2)
    return block
