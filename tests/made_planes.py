"""Made-up planes for the predictors. Masks, labels, pages and screenshots come as (planes, top)."""

import numpy as np

from nextpix.format.models.roles.category import COLOURS


def balls(shape, count=6, seed=0):
    random = np.random.default_rng(seed)
    grid, labels = np.indices(shape), np.zeros(shape, np.int32)
    for label in range(1, count + 1):
        centre = random.random(3) * shape
        labels[((grid.T - centre).T ** 2).sum(0) < random.uniform(3, max(shape) / 5 + 3) ** 2] = label
    return labels, count


def mask(shape, seed=0):
    return balls(shape, seed=seed)[0] > 0, 1


def page(lines, letters, alphabet=4, noise=0.0, seed=0):
    """Lines of blotchy letters, each 10 by 10."""
    random = np.random.default_rng(seed)
    font = np.pad(random.random((alphabet, 7, 7)) < 0.5, ((0, 0), (3, 0), (3, 0)))
    text = (
        font[random.integers(alphabet, size=(lines, letters))]
        .transpose(0, 2, 1, 3)
        .reshape(1, 10 * lines, -1)
    )
    return text ^ (random.random(text.shape) < noise), 1


def screenshot(lines, letters):
    """Smoothed letters between two colours."""
    ink = page(lines, letters)[0]
    share = (5 * ink + 2 * np.roll(ink, 1, 2) + np.roll(ink, 1, 1))[..., None] / 8
    colours = np.rint(share * [20, 200, 90] + (1 - share) * [240, 235, 255]).astype(np.int32)
    return colours @ np.array([1 << 16, 1 << 8, 1], np.int32), COLOURS


def noise(shape, top):
    return np.random.default_rng(0).integers(0, top, shape, np.int32, endpoint=True), top


def scene(shape, top, seed=0):
    """Smooth, with noise, clipping at both ends and a few outliers."""
    random = np.random.default_rng(seed)
    z, y, x = np.indices(shape)
    values = (np.sin(x / 5 + z / 3) * np.cos(y / 4) * 0.6 + 0.5 + random.normal(0, 0.01, shape)) * top
    values = np.where(random.random(shape) < 0.01, random.random(shape) * top, values)
    return values.clip(0, top).astype(np.int32)


def holes(shape):
    _, y, x = np.indices(shape)
    return (x + y // 2) % 50 > 11
