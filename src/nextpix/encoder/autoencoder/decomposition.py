"""The encoder's choice of a decomposition, by a rough count of the bits that each transform would leave."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpix.format.autoencoder.banks import Axis
from nextpix.format.autoencoder.decomposition import MIXING_UNIT, MOST_CHANNELS, Decomposition, fits
from nextpix.format.models import Model
from nextpix.format.models.graphs.transform import LARGEST_INPUT
from nextpix.format.models.roles import autoencoder as role
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get

_IDENTITY, _PAIRS = 0, 1  # banks
_SAMPLE = 1 << 18  # samples that a choice looks at
_PATCH = 128
_STRONG_EDGE = 5  # steps
_FEW_PLANES = 4  # mixing serves them as well as a bank, and much faster
_NEGLIGIBLE_TOP = 1 / 1024  # latents at the top, for each bit of the segment
# Bands of longer blocks tell more about each other, which the rough count does not see.
_DISCOUNT = 0.035  # for each doubling


def choose_decomposition(model: Model, samples: np.ndarray, inner: int, step: float) -> Decomposition:
    """`inner` is the length of the innermost axis among those that were merged into the planes."""
    decomposition = Decomposition(model, samples.shape)
    if len(samples) > 1:
        patch = _patches(samples)
        trials = _across_planes(replace(decomposition, shape=patch.shape), patch, inner, step)

        def bits(trial: Decomposition) -> float:
            in_patch = _dyadic_bits(model, trial.split_planes(patch), step)
            return samples.size / patch.size * in_patch + 8 * len(trial.mixing)

        decomposition = replace(min(trials, key=bits), shape=samples.shape)
    return replace(decomposition, image_banks=_image_banks(model, decomposition.split_planes(samples), step))


def _patches(planes: np.ndarray) -> np.ndarray:
    """Evenly spread pieces of the planes, side by side, if the whole is much more than a sample."""
    count, height, width = planes.shape
    if planes.size <= 2 * _SAMPLE:
        return planes
    side = _PATCH if count * _PATCH**2 < _SAMPLE else _PATCH // 4
    rows = min(height, side)
    columns = min(width, side**2 // rows)
    numbers = np.arange(max(_SAMPLE // (count * rows * columns), 1)) + 0.5
    ys = (numbers / len(numbers) * (height - rows)).astype(int)
    xs = (numbers * 0.618 % 1 * (width - columns)).astype(int)
    return np.dstack([planes[:, y : y + rows, x : x + columns] for y, x in zip(ys, xs, strict=True)])


def _across_planes(
    plain: Decomposition, patch: np.ndarray, inner: int, step: float
) -> Iterator[Decomposition]:
    mixings = [plain]
    if 1 < inner <= MOST_CHANNELS:
        mixings.append(replace(plain, channels=inner, mixing=_principal_axes(patch, inner, step)))
    for decomposition in mixings:
        yield decomposition
        depth = len(patch) // decomposition.channels
        for bank, block in enumerate(role.blocks(decomposition.model)):
            if block > 1 and fits(block, depth) and (depth > _FEW_PLANES or depth != inner):
                halvings = (-(-depth // block) - 1).bit_length()
                yield replace(decomposition, depth_banks=(bank, *[_PAIRS] * halvings))


def _principal_axes(planes: np.ndarray, channels: int, step: float) -> bytes:
    """Those of the fine detail, which is where the bits go. Strong edges are weighted down."""
    groups = planes.reshape(-1, channels, *planes.shape[1:]).swapaxes(0, 1)
    detail = np.hstack(
        [np.diff(groups, axis=axis).reshape(channels, -1) for axis in (2, 3)], dtype=np.float64
    )
    detail /= np.sqrt(np.square(detail).sum(0) + (_STRONG_EDGE * step) ** 2)
    _, vectors = np.linalg.eigh(np.einsum("an,bn->ab", detail, detail))  # BLAS may vary with threads
    return np.rint(vectors[:, ::-1] * MIXING_UNIT).astype(np.int8).tobytes()


class _Option(NamedTuple):
    banks: tuple[int, int]
    halvings: int
    bits: float  # of its higher bands


def _split(model: Model, bank: int, planes: np.ndarray, step: float) -> tuple[_Option, np.ndarray]:
    """One stage, and its lowest band."""
    block = role.blocks(model)[bank]
    y, x = (Axis.of(model, bank if fits(block, length) else _IDENTITY, length) for length in planes.shape[1:])
    latents = x.analyse(y.analyse(planes, turn=True), turn=True)
    low = latents[:, : y.blocks, : x.blocks].copy()
    latents[:, : y.blocks, : x.blocks] = 0
    halvings = block.bit_length() - 1
    return _Option((y.bank, x.bank), halvings, _bits(latents, step) * (1 - _DISCOUNT * (halvings - 1))), low


def _dyadic_bits(model: Model, planes: np.ndarray, step: float) -> float:
    total = 0.0
    while planes[0].size > 1:
        option, planes = _split(model, _PAIRS, planes, step)
        total += option.bits
    return total + _bits(planes, step)


def _options(model: Model, planes: np.ndarray, step: float) -> Iterator[list[_Option]]:
    """The stages that could start at each height of the pyramid."""
    total = 0.0
    while planes[0].size > 1 and planes.size > total * _NEGLIGIBLE_TOP:
        if np.abs(planes).max() > LARGEST_INPUT / 4:  # each halving doubles the lowest band
            return
        shortest = min(length for length in planes.shape[1:] if length > 1)
        others = [bank for bank, block in enumerate(role.blocks(model)) if 2 < block <= shortest]
        pairs, low = _split(model, _PAIRS, planes, step)
        yield [pairs, *(_split(model, bank, planes, step)[0] for bank in others)]
        planes, total = low, total + pairs.bits


def _image_banks(model: Model, planes: np.ndarray, step: float) -> tuple[tuple[int, int], ...]:
    """The cheapest route up the pyramid. All routes to one height leave much the same lowest band."""
    options = list(_options(model, planes, step))
    routes: dict[int, tuple[float, tuple[tuple[int, int], ...]]] = {len(options): (0.0, ())}
    for height in reversed(range(len(options))):
        routes[height] = min(
            (option.bits + rest[0], (option.banks, *rest[1]))
            for option in options[height]
            if (rest := routes.get(height + option.halvings))
        )
    return routes[0][1]


def _bits(latents: np.ndarray, step: float) -> float:
    return _sum_logarithms(latents.reshape(-1), np.float32(step**-2)) / 2


@kernel
def _sum_logarithms(latents: np.ndarray, gain: float) -> float:
    """Of 1 + gain * latent^2, to base two, read off each float's bits."""
    total = 0
    for at in range(len(latents)):
        value = np.float32(1) + get(latents, at) * get(latents, at) * gain
        total += int64(np.float32(value).view(np.int32)) - (127 << 23)
    return total / (1 << 23)
