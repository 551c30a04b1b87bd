"""The encoder's choice of a plan, by a rough count of the bits that each transform would leave."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nextpix.autoencoder.banks import Axis
from nextpix.autoencoder.plan import MIXING_UNIT, MOST_CHANNELS, Plan, fits
from nextpix.machine.jit import kernel
from nextpix.machine.simd import get
from nextpix.models import Model
from nextpix.models.graphs.transform import LARGEST_INPUT
from nextpix.models.roles import autoencoder as role

_IDENTITY, _PAIRS = 0, 1  # banks
_SAMPLE = 1 << 18  # samples that a choice looks at
_PATCH = 128
_NEGLIGIBLE_TOP = 1 / 1024  # latents at the top, for each bit of the segment
# Bands of longer blocks tell more about each other, which the rough count does not see.
_DISCOUNT = 0.025  # for each doubling


def choose_plan(model: Model, samples: np.ndarray, inner: int, step: float) -> Plan:
    """`inner` is the length of the innermost axis among those that were merged into the planes."""
    plan = Plan(model, samples.shape)
    if len(samples) > 1:
        patch = _patches(samples)
        trials = _plane_plans(replace(plan, shape=patch.shape), patch, inner)
        weight = samples.size / patch.size
        best = min(
            trials,
            key=lambda p: weight * _dyadic_bits(model, p.split_planes(patch), step) + 8 * len(p.mixing),
        )
        plan = replace(best, shape=samples.shape)
    return replace(plan, image_banks=_image_banks(model, plan.split_planes(samples), step))


def _patches(planes: np.ndarray) -> np.ndarray:
    """Evenly spread pieces of the planes, side by side, if the whole is much more than a sample."""
    count, height, width = planes.shape
    if planes.size <= 2 * _SAMPLE:
        return planes
    rows = min(height, _PATCH if count * _PATCH**2 < _SAMPLE else _PATCH // 4)
    columns = min(width, _PATCH**2 // rows if count * _PATCH**2 < _SAMPLE else _PATCH // 4)
    wanted = max(_SAMPLE // (count * rows * columns), 1)
    middles = (np.arange(wanted) + 0.5) / wanted
    ys, xs = (
        (middles * (height - rows)).astype(int),
        ((middles * wanted * 0.618) % 1 * (width - columns)).astype(int),
    )
    return np.concatenate(
        [planes[:, y : y + rows, x : x + columns] for y, x in zip(ys, xs, strict=True)], axis=2
    )


def _plane_plans(plain: Plan, patch: np.ndarray, inner: int) -> Iterator[Plan]:
    mixings = [plain]
    if 1 < inner <= MOST_CHANNELS:
        mixings.append(replace(plain, channels=inner, mixing=_principal_axes(patch, inner)))
    for plan in mixings:
        yield plan
        depth = len(patch) // plan.channels
        for bank, block in enumerate(role.blocks(plan.model)):
            if block > 1 and fits(block, depth):
                halvings = (-(-depth // block) - 1).bit_length()
                yield replace(plan, depth_banks=(bank, *[_PAIRS] * halvings))


def _principal_axes(planes: np.ndarray, channels: int) -> bytes:
    """Those of the fine detail, which is where the bits go."""
    groups = planes.reshape(-1, channels, *planes.shape[1:]).swapaxes(0, 1)
    detail = np.diff(groups, prepend=groups[..., :1]).reshape(channels, -1).astype(np.float64)
    _, vectors = np.linalg.eigh(detail @ detail.T)
    return np.rint(vectors[:, ::-1] * MIXING_UNIT).astype(np.int8).tobytes()


def _split(
    model: Model, bank: int, planes: np.ndarray, step: float
) -> tuple[tuple[int, int], float, np.ndarray]:
    """One stage: its two banks, the bits of its higher bands, and its lowest band."""
    block = role.blocks(model)[bank]
    y, x = (Axis.of(model, bank if fits(block, length) else _IDENTITY, length) for length in planes.shape[1:])
    latents = x.analyse(y.analyse(planes, turn=True), turn=True)
    low = latents[:, : y.blocks, : x.blocks].copy()
    latents[:, : y.blocks, : x.blocks] = 0
    return (y.bank, x.bank), _bits(latents, step), low


def _dyadic_bits(model: Model, planes: np.ndarray, step: float) -> float:
    total = 0.0
    while planes[0].size > 1:
        _, bits, planes = _split(model, _PAIRS, planes, step)
        total += bits
    return total + _bits(planes, step)


def _image_banks(model: Model, planes: np.ndarray, step: float) -> tuple[tuple[int, int], ...]:
    """The cheapest way up the pyramid. All ways to one size leave much the same lowest band."""
    blocks = role.blocks(model)
    options: list[
        list[tuple[tuple[int, int], float, int]]
    ] = []  # at each height: banks, bits, heights climbed
    total = 0.0
    # Each halving doubles the lowest band, which must stay within the transforms' range.
    while (
        planes[0].size > 1
        and planes.size > total * _NEGLIGIBLE_TOP
        and np.abs(planes).max() < LARGEST_INPUT / 4
    ):
        banks, bits, low = _split(model, _PAIRS, planes, step)
        options.append([(banks, bits, 1)])
        for bank, block in enumerate(blocks):
            if (
                block > 2
                and block <= max(planes.shape[1:])
                and all(n == 1 or n >= block for n in planes.shape[1:])
            ):
                climb = block.bit_length() - 1
                own_banks, own_bits, _ = _split(model, bank, planes, step)
                options[-1].append((own_banks, own_bits * (1 - _DISCOUNT * (climb - 1)), climb))
        planes, total = low, total + bits
    ways: dict[int, tuple[float, tuple[tuple[int, int], ...]]] = {len(options): (0.0, ())}
    for height in reversed(range(len(options))):
        ways[height] = min(
            (bits + ways[height + climb][0], (banks, *ways[height + climb][1]))
            for banks, bits, climb in options[height]
            if height + climb in ways
        )
    return ways[0][1]


def _bits(latents: np.ndarray, step: float) -> float:
    return _sum_logarithms(latents.reshape(-1), np.float32(step**-2)) / 2


@kernel
def _sum_logarithms(latents: np.ndarray, gain: float) -> float:
    """Of 1 + gain * latent^2, to base two, read off each float's bits."""
    total = 0
    for at in range(len(latents)):
        value = np.float32(1) + get(latents, at) * get(latents, at) * gain
        total += np.float32(value).view(np.int32) - (127 << 23)
    return total / (1 << 23)
