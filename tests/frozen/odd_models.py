"""Users' models of every role, odd enough to reach the clamps that no shipped model does."""

import numpy as np
from frozen.real_sizes import gentle, page
from made_arrays import field, labels

from nextpix import models


def altered(name, params=(), **tensors):
    model = models.shipped(name)
    for key, value in tensors.items():
        old = model.tensors[key]
        tensors[key] = np.asarray(value(old) if callable(value) else value, old.dtype)
    return models.Model(model.role, model.params | dict(params), model.tensors | tensors)


def spread_out(levels):
    """So that Zstandard cannot win against even a poor model."""
    return levels.astype("i8") * (0x9E3779B97F4A7C15 >> 2 >> int(levels.max()).bit_length())


def tiny_sweep(components):
    rng, outputs = np.random.default_rng(0), 3 * components
    tensors = {
        "order": rng.permutation(12).astype("u2"),
        "units": np.array([0, 1, 200.0]),
        "views": np.array([[-9, 9, 1e5], [0, 0.5, 99]], "f4"),
        "means": np.full((2, 12), 0.5, "f4"),
        "neighbours": rng.integers(0, 24, (12, 3), "u2"),
        "b": rng.integers(0, 2**33, 5),
        "U": rng.integers(-32767, 32768, (12, 5), "i2"),
        "V": rng.integers(-127, 128, (12, 5, outputs), "i1"),
        "R": rng.integers(-32767, 32768, (12, 3, outputs), "i2"),
        "output_scale": np.full((12, outputs), 2e-12, "f4"),
        "output_bias": np.tile(np.float32([0, -17, 0.5, 0.5, 0, 17]), (12, 1)),
        "normal_cdf": np.linspace(0.01, 0.99, 769),
    }
    return models.Model("sweep", {"height": 3, "width": 4, "components": components, "top": 255}, tensors)


def cases():
    rough = spread_out(2**22 * (2 + field((40, 50), noise=1e-4)))
    restless = altered(
        "intensity-default",
        learning_rates=[4, 4, 4],
        learning_priors=np.ones_like,
        local_rates=[1.2, 2**-10, 0.5],
        output_bias=[0, 30, 0, 0],
    )
    yield "own-restless-intensity", rough, {"model": restless}
    coarse = altered(
        "intensity-default",
        flags=[[2, 0, -1, 0], [3, 0, 0, -1]],
        normal_cdf=[0.01, 0.2, 0.5, 0.8, 0.99],
        components=lambda old: old * [1.1, 1, 0.1],
    )
    yield "own-coarse-intensity", spread_out(2000 + 900 * field((40, 50), noise=0.001)), {"model": coarse}
    certain = altered(
        "category-fast",
        {"certain": 0},
        final_weights=lambda old: 3 * old,
        chances=lambda old: [900, *old[1:-1], 64000],
    )
    yield "own-category", page((50, 90), 1, 12) + labels((50, 90)), {"model": certain}
    yield "own-sweep", spread_out(field((40, 50)) * 2**20 + 2**22), {"model": tiny_sweep(2)}
    wary = altered("autoencoder-fast", quiet=[16], output_bias=lambda old: old + np.array([110, 0, 0]))
    yield "own-autoencoder", gentle((90, 100)), {"model": wary, "rms_error": 0.01}
