"""Seeded arrays with each kind of structure that the encoder looks for."""

import imagecodecs
import numpy as np
from made_arrays import field


def events(shape, density, seed=0):
    """`density` may vary, as an array."""
    return np.random.default_rng(seed).poisson(density, shape)


def clusters(shape, density, seed=0):
    """Events whose charge spreads to the pixels around."""
    random, seeds = np.random.default_rng(seed), events(shape, density, seed)
    shares = {(0, 1): 0.5, (1, 0): 0.5, (1, 1): 0.2, (1, -1): 0.1}
    return seeds + sum(
        np.roll(random.binomial(seeds, share), step, (-2, -1)) for step, share in shares.items()
    )


def smooth(shape, seed=0):
    """Like a solver's output: no few waves, and no symmetry."""
    return np.exp(field(shape, seed, 0) / 2) * np.cos(field(shape, seed + 1, 0) / 2) - 0.8


def mirrored(shape, dtype, periodic=False, seed=0):
    """Odd along the first axis and even along the last, but for the last bits."""
    axes = np.meshgrid(*(np.linspace(-1, 1, length, not periodic) for length in shape), indexing="ij")
    values = axes[0] * np.cos(sum(axes[1:-1]) + 0.4) / (0.1 + axes[0] ** 2 + 3 * axes[-1] ** 2)
    return (values * (1 + np.random.default_rng(seed).integers(-2, 3, shape) * 2.0**-52)).astype(dtype)


def recording(samples, channels, step=12.02, seed=0):
    """Each channel has an offset of its own. `step` may differ between them too."""
    random = np.random.default_rng(seed)
    return (np.rint(random.normal(0, 5, (samples, channels))) + random.normal(0, 8, channels)) * step


def photograph(shape, contrast=40, seed=0):
    planes = [field(shape, seed, 0.1) + field(shape, seed + channel, 0.02) / 2 for channel in (1, 2, 3)]
    return (128 + contrast * np.stack(planes, -1)).clip(0, 255).astype("u1")


def decoded_jpeg(shape, quality=80, subsampling="420", **look):
    jpeg = imagecodecs.jpeg8_encode(photograph(shape, **look), level=quality, subsampling=subsampling)
    return imagecodecs.jpeg8_decode(jpeg)


def mosaic(shape, seed=0):
    y, x = np.indices(shape)[-2:]
    gains = np.array([[0.5, 1], [1, 0.7]])[y % 2, x % 2] + 0.1 * (y % 2 - x % 2 == 0) * field(
        shape, seed + 1, 0
    )
    return np.random.default_rng(seed).poisson(gains * (2000 + 300 * field(shape, seed, 0)))


def text(lines, letters, flaws=0.002, seed=0):
    """Lines of twelve letters, each one blot of some 14 pixels a side, unevenly spaced."""
    random = np.random.default_rng(seed)
    font = (random.random((12, 7, 7)) < 0.45).repeat(2, 1).repeat(2, 2)
    font[:, :2] = font[:, 6:8] = font[:, 12:] = font[:, :, 6:8] = True
    page = np.zeros((20 * lines + 4, 18 * letters + 4), bool)
    for line, place in np.ndindex(lines, letters):
        y, x = 20 * line + 2 + place // 25 % 3, 18 * place + random.integers(1, 4)
        page[y : y + 14, x : x + 14] = font[random.integers(12)] ^ (random.random((14, 14)) < flaws)
    return page
