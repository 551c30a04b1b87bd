"""Small stacks of aligned images, and models trained on them for a fixed count of steps."""

import functools
import itertools

import numpy as np

from nextpix.train.loop import Budget
from nextpix.train.sweep.fitting import fit


def rings(count, seed=0, side=12):
    """Grey rings on black, saturated along their middle, as digits are."""
    random = np.random.default_rng(seed)
    y, x, radius = random.normal([side / 2, side / 2, side / 4], 0.6, (count, 3)).T[:, :, None, None]
    distance = np.hypot(np.arange(side)[:, None] - y, np.arange(side) - x)
    return (400 - 280 * np.abs(distance - radius)).clip(0, 255).astype(np.uint8)


def fields(count, seed=0):
    """A fixed rough landscape under smooth weather."""
    landscape = np.random.default_rng(99).normal(280, 10, (9, 11))
    weather = np.random.default_rng(seed).normal(0, 0.1, (count, 9, 11)).cumsum(1).cumsum(2)
    return (landscape + weather).astype(np.float32)


def fitted(images, steps=120, start=None, **options):
    import torch

    torch.manual_seed(0)
    return fit([images], start, Budget(steps, clock=itertools.count().__next__, device="cpu"), **options)


@functools.cache
def small_model(kind, **options):
    images = {"binary": rings(600) >= 128, "grey": rings(600), "fields": fields(200)}[kind]
    return fitted(images, **{"hidden": 20} | options)
