"""Arrays that reach each path that depends on a size, with few samples: (name, array, settings)."""

import numpy as np
from made_arrays import field

LEVELS = ("fast", "default", "max")


def measured(shape, dtype="u2", seed=0):
    """About two bits a sample, and no flat areas, which would go to the category predictor."""
    return (120 + 50 * field(shape, seed, 0.008)).astype(dtype)


def gentle(shape, seed=0):
    """Waves of size about 1 that are a thousand samples long."""
    axes = np.indices(shape, sparse=True)
    rates = np.random.default_rng(seed).uniform(0.002, 0.008, (3, len(shape)))
    return sum(np.sin(1 + sum(map(np.multiply, each, axes))) for each in rates) / 2


def blurred_noise(side):
    """A sixth of its frequencies are strong and the others absent, so the transform wins at a high rate."""
    spectrum = np.fft.rfft2(np.random.default_rng(0).normal(size=(side, side)))
    return np.fft.irfft2(spectrum * (np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) < 0.23))


def page(shape, inks, letters, seed=0):
    """Forty shapes, repeated at random places on a blank ground, inside a frame that stops cropping."""
    rng, ids = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    font = (rng.random((40, 5, 4)) < 0.5).repeat(2, 1).repeat(2, 2) * rng.integers(1, inks + 1, (40, 1, 1))
    for _ in range(letters // 6):
        *plane, y, x = rng.integers(0, np.subtract(shape, (0, 10, 48)[-len(shape) :]))
        ids[(*plane, slice(y, y + 10), slice(x, x + 48))] = np.hstack(font[rng.integers(0, 40, 6)])
    ids[..., -1, ::2] = ids[..., ::2, -1] = 1
    return ids


def screenshot(shape, letters):
    return np.random.default_rng(0).integers(0, 256, (31, 3), np.uint8)[page(shape, 30, letters)]


def rings(count):
    """Like handwritten zeros, 28 by 28."""
    y, x = np.mgrid[-14:14, -14:14]
    size, slant, width = np.random.default_rng(0).uniform((5, -0.4, 1.1), (9, 0.4, 1.7), (count, 3)).T
    distance = np.hypot(y, width[:, None, None] * (x + slant[:, None, None] * y)) - size[:, None, None]
    return (380 - 150 * np.abs(distance)).clip(0, 255).astype("u1")


def intensity():
    # The last size with each number of coder states, and the first with the next. 2^17 - 1 is a prime.
    for rows, columns in [(63, 65), (64, 64), (255, 257), (256, 256), (510, 257), (512, 256)]:
        for level in LEVELS:
            yield f"intensity-{level}-{rows * columns}", measured((rows, columns)), {"level": level}
    for level in LEVELS:
        yield f"intensity-{level}-blocks-of-rows", measured((8000, 20)), {"level": level}
        yield f"intensity-{level}-blocks-of-planes", measured((260, 27, 12)), {"level": level}
        gappy = np.where(field((5, 120, 130), 1, 0) > 0.7, -1, measured((5, 120, 130), "i4"))
        yield f"intensity-{level}-gaps", gappy, {"level": level}
    yield "intensity-512x512", measured((512, 512)), {}
    yield "intensity-full-batches", measured((40, 84, 84)), {"level": "fast"}
    yield "intensity-segments", np.rint(3000 * gentle((1030, 1030))).astype("f4"), {"level": "fast"}
    mosaic = measured((140, 150)) + np.tile([[0, 40], [90, 7]], (70, 75)).astype("u2")
    yield "intensity-mosaic", mosaic, {"level": "max"}
    yield "intensity-photograph", measured((150, 160, 3), "u1"), {}
    yield "intensity-signal", measured((70_000,)), {}
    yield "intensity-series", measured((3000, 3, 4)), {}


def category():
    # The tables grow with the count of samples, up to a limit of the model's.
    for level in LEVELS:
        for size, shape, letters in [("small", (150, 250), 150), ("wide", (520, 2100), 1200)]:
            yield f"category-{level}-{size}-mask", page(shape, 1, letters) > 0, {"level": level}
            yield f"category-{level}-{size}-labels", page(shape, 30, letters), {"level": level}
            yield f"category-{level}-{size}-colours", screenshot(shape, letters), {"level": level}
        yield f"category-{level}-volume", page((5, 100, 120), 9, 200), {"level": level}
        yield f"category-{level}-largest-segment", page((2048, 4096), 1, 1200) > 0, {"level": level}
    yield "category-segments", page((1500, 1500), 30, 900), {}
    yield "category-mask-segments", page((2100, 4100), 1, 600) > 0, {"level": "fast"}
    yield "category-digits", rings(70) >= 128, {"model": "mnist-binary-best"}


def sweep():
    yield "sweep-binary-batches", rings(66) >= 128, {"model": "sweep-mnist-binary"}
    yield "sweep-grey-batches", rings(66), {"model": "sweep-mnist-grey"}
    yield "sweep-many-batches", rings(1030)[:, :9, :16] >= 128, {"model": "sweep-mnist-binary"}
    sheet = np.block([list(row) for row in rings(12).reshape(3, 4, 28, 28)])[:75, :100]
    gappy = np.where(field(sheet.shape, 1, 0) > 0.9, np.nan, sheet).astype("f4")
    yield "sweep-tiles-with-gaps", gappy, {"model": "sweep-mnist-grey"}


def autoencoder():
    for level in LEVELS:
        rough = blurred_noise(340).astype("f4")
        yield f"autoencoder-{level}-four-ways", rough, {"level": level, "rms_error": 0.05}
        spotted = field((256, 256), noise=0) + 3 * (np.random.default_rng(0).random((256, 256)) < 3e-4)
        yield f"autoencoder-{level}-one-way", spotted.astype("f4"), {"level": level, "rms_error": 0.01}
        volume = field((35, 50, 60), noise=0.01).astype("f4")
        yield f"autoencoder-{level}-volume", volume, {"level": level, "rms_error": 0.012}
    yield "autoencoder-photograph", measured((200, 220, 3), "u1"), {"rms_error": 2}
    spectra = np.random.default_rng(0).normal(size=(32, 1, 1)) * field((60, 70), noise=0.02)
    yield "autoencoder-32-channels", spectra.astype("f4"), {"rms_error": 0.01}
    holed = np.where(gentle((1270, 1250), 1) > 1.2, np.nan, gentle((1270, 1250))).astype("f4")
    yield "autoencoder-segments", holed, {"level": "fast", "rms_error": 0.001}
    # A single row counts as 16, so these are the largest segment and one sample more. The last is cropped.
    for length in (98_304, 98_305):
        yield f"autoencoder-row-{length}", gentle((length + 1,)).astype("f4"), {"rms_error": 0.003}
    yield "autoencoder-many-planes", field((*[3] * 8, 4, 5), noise=0).astype("f4"), {"rms_error": 0.03}
    yield "bottleneck-512x512", measured((512, 512), "u1"), {"bottleneck": 4}
    yield "bottleneck-segments", gentle((2, 100_000)).astype("f4"), {"bottleneck": 1, "level": "fast"}


def values():
    smooth, rng = field((190, 200), noise=0.002), np.random.default_rng(0)
    yield "abs-floats", smooth.astype("f4"), {"abs_error": 0.01}
    yield "abs-integers", measured((260, 260)) * 9, {"abs_error": 6}
    yield "rel-floats", np.exp(3 * smooth).astype("f4"), {"rel_error": 0.02}
    yield "rel-integers", np.exp(9 + 3 * smooth).astype("u4"), {"rel_error": 0.02}
    yield "floats", smooth.astype("f4"), {}
    yield "grid", np.rint(900 * smooth).astype("f4") * np.float32(0.0137) + np.float32(273.15), {}
    yield "dictionary", np.sort(rng.normal(size=3000))[(1500 + 700 * smooth).astype(int)], {}
    stretched = [np.rint(20 * field((130, 130), seed) + 41) * gain for seed, gain in [(0, 2.3), (1, 3.1)]]
    yield "stretched-channels", np.array(stretched, "u1"), {}
    # Each byte of a sample repeats with a period of its own.
    periodic = [np.resize(rng.integers(0, 256, period, "u1"), 140_000) for period in (251, 257, 263, 269)]
    yield "shuffled-blocks", np.stack(periodic, 1).view("<u4")[:, 0], {}
    # Zstandard states these sizes in different ways.
    for size in (200, 70_000, 600_000):
        yield f"zstandard-{size}", np.resize(rng.integers(0, 256, 31, "u1"), size), {"level": "fast"}


def cases():
    for group in (intensity, category, sweep, autoencoder, values):
        yield from group()
