"""Arrays that reach the ends of the format's ranges, and its rare branches: (name, array, settings)."""

import numpy as np
from frozen.real_sizes import LEVELS, gentle, measured, page, rings
from made_arrays import extremes, field, image, labels

SMALL = (24, 28)


def spotted(array, values, share=0.02):
    rng, array = np.random.default_rng(0), array.copy()
    spots = rng.random(array.shape) < share
    array[spots] = rng.choice(values, spots.sum())
    return array


def headers():
    yield "most-axes", image((1,) * 30 + SMALL).reshape(SMALL + (1,) * 62), {}
    yield "long-double", np.frombuffer(bytes(range(128)), np.longdouble), {}
    yield "long-complex", np.frombuffer(bytes(range(128)), np.clongdouble), {}
    yield "kept-values", field(SMALL), {"abs_error": 0.05, "keep": [-3, 2**64 - 1, 0, 0.5, 7]}
    yield "nothing-kept", field(SMALL), {"abs_error": 0.05, "keep": []}
    yield "largest-empty", np.zeros((0, 2**62), "u1"), {}
    for size in (255, 256, 300):
        yield f"zstandard-{size}", np.resize(np.random.default_rng(0).integers(0, 256, 31, "u1"), size), {}


def values():
    rng, smooth = np.random.default_rng(0), field(SMALL)
    for count in (1, 12, 13):
        array = image((120, 130), "i4")
        array.flat[rng.choice(array.size, count, replace=False)] = rng.integers(2**30, 2**31, count)
        yield f"{count}-exceptions", array, {"level": "fast"}
    kinds = np.arange(0x7FC00000, 0x7FC00050, dtype="u4").view("f4")
    yield "many-kinds-of-nan", spotted(image((60, 60), "f4"), kinds, 0.5), {}
    yield "widest-labels", rng.integers(-(2**63), 2**63, 101)[labels((40, 50))], {}
    yield "widest-step", (smooth > 0) * (2**63 - 1), {}
    yield "widest-integers", (smooth * 2.0**61).astype("i8"), {}
    yield "widest-doubles", np.exp(300 * smooth) * np.sign(field(SMALL, 1)), {}
    yield "largest-doubles", smooth * 8e307, {}
    yield "subnormal-doubles", smooth * 1e-308, {}
    yield "powers-of-two", np.exp2(np.rint(20 * smooth)).astype("f4"), {}
    for dtype, error in [("f2", 0.99), ("f4", 0.99), ("f8", 0.99)]:
        wide = np.sign(smooth) * np.exp2(np.finfo(dtype).nmant / 2 * (1.3 + field(SMALL, 1, 0.001) / 2))
        yield (
            f"outer-lattice-{dtype}",
            (wide * (1 if dtype == "f2" else 20)).astype(dtype),
            {"abs_error": error},
        )
    ramp = np.arange(2**16, dtype="u2").view("f2").reshape(256, 256)
    yield "lattice-of-every-half", ramp, {"abs_error": 0.001}
    yield "logarithms-of-every-half", ramp, {"rel_error": 0.03}
    yield "finest-lattice", smooth * 1e-297, {"abs_error": 5e-300}
    yield "coarsest-lattice", smooth * 1e273, {"abs_error": 1e300}
    yield "widest-logarithms", spotted(np.exp(300 * smooth), extremes("f8")), {"rel_error": 0.03}
    yield "ends-of-lattice", (200 * smooth).clip(-128, 127).astype("i1"), {"abs_error": 3}
    yield "least-bound", image(SMALL), {"abs_error": 1}
    yield "widest-bound", (200 * smooth).clip(-128, 127).astype("i1"), {"abs_error": 63}


def intensity():
    rng = np.random.default_rng(0)
    for level in LEVELS:
        options = {"level": level}
        yield f"intensity-{level}-spikes", spotted(measured((40, 50)), np.arange(0, 4000, 7), 0.05), options
        yield (
            f"intensity-{level}-counts",
            rng.poisson(np.exp(4 * field((6, 60, 60)) - 1)).astype("u2"),
            options,
        )
        clipped = (300 * field((90, 100), noise=0.003) + 128).clip(0, 255).astype("u1")
        yield f"intensity-{level}-saturated", clipped, options
        yield f"intensity-{level}-wide", (2**22 * (2 + field((40, 50), noise=1e-5))).astype("u4"), options

    cliffs = np.where(field((150, 160), 1, 0) > 0, 2**24 - 2**17, 0) + 2**14 * (2 + gentle((150, 160)))
    yield "intensity-cliffs", cliffs.astype("u4"), {}
    yield (
        "intensity-largest-top",
        np.interp(cliffs, (cliffs.min(), cliffs.max()), (0, 2**24 - 1)).astype("u4"),
        {},
    )


def category():
    rng = np.random.default_rng(0)
    for width in (7, 15, 16):
        yield f"category-{width}-columns", labels((2, 70, width)), {}
    for count in (256, 257, 700):
        ids = rng.permutation(900).reshape(30, 30) % count
        yield f"category-{count}-ids", ids.repeat(5, 0).repeat(5, 1).astype("u2"), {}
    blank = np.zeros((2900, 2890), bool)
    blank[0, 3] = blank[-1, ::2] = blank[-3, 9:] = True
    yield "category-long-calm", blank, {"level": "fast"}
    for level in LEVELS:
        # Letters with soft edges, in a few colours.
        ink = sum(np.roll(page((120, 200), 1, 120), step, 1) * rng.uniform(0.1, 0.4) for step in range(3))
        colours = rng.integers(0, 256, (2, 101, 3))[:, labels((120, 200))]
        blended = colours[0] + (colours[1] - colours[0]) * ink[..., None].clip(0, 1)
        yield f"category-{level}-blends", blended.astype("u1"), {"level": level}
        yield f"category-{level}-speckles", spotted(labels((3, 70, 90)), np.arange(99)), {"level": level}


def sweep():
    grey = {"model": "sweep-mnist-grey"}
    yield "sweep-three-levels", rings(3) // 86, grey
    yield "sweep-surprises", spotted(rings(3) > 128, [False, True]), {"model": "sweep-mnist-binary"}


def autoencoder():
    smooth = field((48, 50), noise=0)
    for error in (1e-3, 1e-5, 1e-6):
        yield f"autoencoder-fine-{error:g}", spotted(gentle((300, 310)), [3, -2], 3e-5), {"rms_error": error}
    yield "autoencoder-widest-integers", (smooth * 2.0**62).astype("i8") | 1, {"rms_error": 2.0**55}
    yield "autoencoder-largest-doubles", smooth * 8e307, {"rms_error": 1e306}
    yield "autoencoder-subnormals", smooth * 1e-318, {"rms_error": 2e-320}
    yield "autoencoder-complex", (smooth + 1j * smooth[::-1]).astype("c8"), {"rms_error": 0.02}
    # Bands of 255 and of 256 blocks in their first pass.
    for shape in [(60, 68), (64, 64), (16, 300), (17, 15, 40), (15, 17, 40), (16, 17, 40)]:
        name = "x".join(map(str, shape))
        yield f"autoencoder-{name}", field(shape, noise=0).astype("f4"), {"rms_error": 0.01}
    for shape in [(33, 33, 33, 6, 6), (32, 32, 32, 6, 6), (7000, 17, 5), (17, 9, 9, 9, 9, 4, 3), (15,) * 6]:
        name = "x".join(map(str, shape))
        yield f"autoencoder-{name}", gentle(shape).astype("f4"), {"rms_error": 0.002, "level": "fast"}
    yield "bottleneck-widest", smooth, {"bottleneck": 64}
    yield "bottleneck-colour", image((20, 27, 3), "u1"), {"bottleneck": 1, "level": "max"}


def rare_branches():
    rng, smooth = np.random.default_rng(0), field(SMALL).astype("f4")
    # As with halved chroma, the four places in a 2x2 tile have unlike neighbours.
    doubled = rng.normal(100, 4, (3, 66, 67)).repeat(2, 1).repeat(2, 2) + rng.normal(0, 0.7, (3, 132, 134))
    for level in ("default", "max"):
        yield f"intensity-{level}-four-phases", doubled.astype("u2"), {"level": level}
    yield "step-of-two", image(SMALL) * 2, {}
    pair = image(SMALL, "f4")
    pair[3, 4], pair[9, 9] = np.nan, np.inf
    yield "two-exceptions", pair, {}
    packed = [np.rint(300 * smooth) * np.float32(step) + np.float32(7) for step in (0.011, 0.0173)]
    yield "grid-for-two-planes", np.array(packed), {}
    yield "one-zero-among-floats", np.where(np.abs(smooth) == np.abs(smooth).min(), 0, smooth), {}
    mask = field((60, 13, 14)) + 0.1 * rng.random((60, 13, 14)) > 0
    yield "category-turned-planes", np.where(mask, np.nan, field(mask.shape, 1, 0)), {"rms_error": 0.02}
    for shape in [(60, 68), (64, 64)]:
        blurred = field(shape, noise=0) * np.hanning(shape[1]) ** 4 + gentle(shape)
        yield f"autoencoder-flags-{shape[0]}", blurred.astype("f4"), {"rms_error": 0.02, "level": "fast"}


def cases():
    for group in (headers, values, intensity, category, sweep, autoencoder, rare_branches):
        yield from group()
