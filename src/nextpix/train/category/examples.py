"""Endless streams of planes to learn from: the user's arrays, and for a general model variations on them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from nextpix.format.models.roles.category import COLOURS
from nextpix.train.data import random_region

Example = tuple[np.ndarray, int]  # planes and top
Random = np.random.Generator

_MOST_SAMPLES = 1 << 21
_PAGE = 1 << 19  # a binary plane of this many pixels is taken for a scan


class Supply(NamedTuple):
    draw: Callable[[Random], Example]
    share: float  # of the decisions
    most: int  # decisions from one example, so that a few noisy ones do not crowd out the rest


def plain_supplies(examples: list[Example]) -> list[Supply]:
    """The examples as they are, in pieces, each once before any comes again."""
    pieces = [
        (piece, top)
        for planes, top in examples
        for piece in np.array_split(planes, min(-(-planes.size // _MOST_SAMPLES), len(planes)))
    ]
    waiting: list[int] = []

    def draw(random: Random) -> Example:
        if not waiting:
            waiting.extend(random.permutation(len(pieces)))
        return pieces[waiting.pop()]

    return [Supply(draw, 1, 1 << 30)]


def general_supplies(examples: list[Example], fields: list[np.ndarray]) -> list[Supply]:
    """Real masks and labels are small and few, so most are made: from measured `fields`, and from noise."""
    fields = [field for field in fields if min(field.shape[1:]) >= 48]
    binary = [example for example in examples if example[1] == 1]
    kinds = [
        ([e for e in binary if e[0][0].size >= _PAGE], 0.22, 50_000),
        ([e for e in binary if e[0][0].size < _PAGE], 0.12, 8_000),
        ([e for e in examples if 1 < e[1] < COLOURS], 0.10, 12_000),
        ([e for e in examples if e[1] == COLOURS], 0.24, 50_000),
    ]
    supplies = [Supply(partial(_varied, group), share, most) for group, share, most in kinds if group]
    return [
        *supplies,
        Supply(partial(_made_mask, fields), 0.14, 6_000),
        Supply(partial(_made_labels, fields), 0.18, 10_000),
    ]


def _turned(planes: np.ndarray, random: Random) -> np.ndarray:
    axes = random.permutation(3) if len(planes) >= 16 else [0, *(1 + random.permutation(2))]
    return np.flip(planes.transpose(axes), tuple(np.flatnonzero(random.random(3) < 0.5)))


def _ranked(values: np.ndarray) -> Example:
    present = np.bincount(values.ravel()) > 0
    return (np.cumsum(present, dtype=np.int32) - 1)[values], max(int(present.sum()) - 1, 1)


def _varied(examples: list[Example], random: Random) -> Example:
    planes, top = examples[random.integers(len(examples))]
    is_upright = top == COLOURS or planes[0].size >= _PAGE
    if random.random() < (0.3 if is_upright else 1):
        planes = _turned(planes, random)
    if random.random() < 0.3:
        side = int(2 ** random.uniform(6, 9.5))
        planes = planes[random_region(planes.shape, random, (len(planes), side, side))]
    if top == 1 and random.random() < 0.25:
        planes = planes[:, :: random.integers(1, 3), ::2]
    return _ranked(planes.astype(np.int32)) if 1 < top < COLOURS else (planes, top)


def _random_shape(random: Random) -> tuple[int, int, int]:
    if random.random() < 0.5:
        return 1, int(random.integers(100, 400)), int(random.integers(100, 400))
    return int(random.integers(4, 24)), int(random.integers(48, 110)), int(random.integers(48, 110))


def _enlarged(coarse: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bicubic in the plane, after a linear step across the planes."""
    values = torch.from_numpy(np.array(coarse, np.float32))[None, None]
    values = torch.nn.functional.interpolate(values, (shape[0], *coarse.shape[1:]), mode="trilinear")[0]
    return torch.nn.functional.interpolate(values, shape[1:], mode="bicubic")[0].numpy()


def _noise(shape: tuple[int, ...], scales: np.ndarray, roughness: float, random: Random) -> np.ndarray:
    """Three octaves, each `roughness` times as strong as the one before."""
    octaves = [
        np.minimum(np.ceil(np.divide(shape, scales) * 2.5**k) + 1, shape).astype(int) for k in range(3)
    ]
    layers = [roughness**k * _enlarged(random.standard_normal(grid), shape) for k, grid in enumerate(octaves)]
    return np.sum(layers, 0)


def _random_scales(random: Random) -> np.ndarray:
    scale = 2 ** random.uniform(3.3, 6)
    return np.array([scale * min(2 ** random.uniform(-3, 1), 1), scale, scale])


def _field(fields: list[np.ndarray], random: Random) -> np.ndarray:
    shape = _random_shape(random)
    if not fields or random.random() < 0.4:
        return _noise(shape, _random_scales(random), random.uniform(0, 0.5), random)
    field = _turned(fields[random.integers(len(fields))], random)
    sides = shape if len(field) > 1 else (1, 320, 320)
    field = field[random_region(field.shape, random, sides)].astype(np.float32)
    for axis in [0, 1, 2] * int(random.integers(6)):
        field = np.roll(field, 1, axis) + 2 * field + np.roll(field, -1, axis)
    return field


def _stepped(planes: np.ndarray, random: Random) -> np.ndarray:
    """Sometimes as if drawn on a coarser grid, or with planes that repeat."""
    if random.random() < 0.15:
        steps = random.choice([1, 1, 1.3, 2, 2, 3], 2)[[0, 1, 1]]
        places = ((np.arange(n) / step).astype(int) for n, step in zip(planes.shape, steps, strict=True))
        return planes[np.ix_(*places)]
    return planes


def _made_mask(fields: list[np.ndarray], random: Random) -> Example:
    field = _field(fields, random)
    threshold = np.quantile(field.ravel()[::7], 1 - 0.5 * random.random() ** 2)
    return _stepped(field > threshold, random), 1


def _made_labels(fields: list[np.ndarray], random: Random) -> Example:
    if random.random() < 0.3:
        field = _field(fields, random)
        shares = np.sort(random.random(random.integers(2, 9)))
        labels = np.digitize(field, np.quantile(field.ravel()[::7], shares))
        labels = random.permutation(labels.max() + 1)[labels] if random.random() < 0.6 else labels
    else:
        labels = _cells(random)
    return _ranked(_stepped(labels, random))


def _cells(random: Random) -> np.ndarray:
    """Warped balls that grow until they meet, like nuclei or tissue."""
    shape = _random_shape(random)
    scales = _random_scales(random)
    roughness, warp = random.uniform(0, 0.6), random.uniform(0.02, 0.2)
    grid = np.indices(shape, np.float32) / scales.astype(np.float32)[:, None, None, None]
    for axis in (1, 2):
        grid[axis] += warp * _noise(shape, scales, roughness, random)
    count = int(np.prod(np.maximum(shape / scales, 1)) * random.uniform(0.4, 1.2)) + 2
    centres = random.random((count, 3)) * (np.array(shape) - 1)
    if random.random() < 0.6:
        centres = centres[np.lexsort(centres.T[::-1])]
    labels, nearest = np.zeros(shape, np.int32), np.full(shape, random.choice([0.1, 0.2, 0.4, 1]), np.float32)
    for label, centre in enumerate(centres, 1):
        box = tuple(
            slice(max(int(at - scale), 0), int(at + scale) + 1)
            for at, scale in zip(centre, scales, strict=True)
        )
        stretch = random.uniform(0.7, 1.4, 3).tolist()
        distance = sum(stretch[k] * (grid[k][box] - float(centre[k] / scales[k])) ** 2 for k in range(3))
        labels[box][distance < nearest[box]] = label
        np.minimum(nearest[box], distance, out=nearest[box])
    return labels
