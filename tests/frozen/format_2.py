"""What release 0.2.0 adds, at real sizes and at the ends of its ranges: (name, array, settings)."""

import chunk_modes
import made_planes
import made_structures as made
import numpy as np
from frozen.corners import spotted
from frozen.real_sizes import gentle, measured
from made_arrays import extremes, field, image, labels
from reference.structure import colours

import nextpix

FAST = {"level": "fast"}
NEW_MODELS = ("intensity-default-2", "intensity-max-2")


def modes():
    """name -> (array, chunk), for the small chunks that the first release could not write."""
    return {
        name: (array, blob)
        for name, (array, blob) in chunk_modes.chunks().items()
        if (about := nextpix.info(blob))["format"] == 2
        or any(model["name"] == name for model in about["models"] if name in NEW_MODELS)
    }


def calm(shape, dtype="u2"):
    """About one bit a sample."""
    return (300 + 120 * gentle(shape)).astype(dtype)


def rows():
    rng = np.random.default_rng(0)
    yield "rows-two-ways", measured((190, 200))
    yield "rows-eight-ways", measured((290, 471))
    yield "rows-fewer-spans-than-ways", calm((1400, 97))
    yield "rows-wide", measured((17, 4133))
    yield "rows-three-channels", measured((3, 110, 131))
    yield "rows-five-channels", calm((5, 260, 510))
    yield "rows-many-planes", measured((40, 31, 70))
    yield "rows-signal", measured((40_000,))
    yield "rows-segments", calm((1030, 1030)).astype("f4")
    gappy = np.where(field((3, 120, 130), 1, 0) > 0.5, -1, measured((3, 120, 130), "i4"))
    yield "rows-gaps", gappy
    yield (
        "rows-turned-gaps",
        np.where(gappy < 0, -1, gappy + rng.integers(0, 9000, (3, 120, 1), "i4"))[:2, :70],
    )
    yield "rows-counts", rng.poisson(np.exp(4 * field((2, 90, 100)) + 1)).astype("u2")
    yield "rows-saturated", (300 * field((90, 100), noise=0.003) + 128).clip(0, 255).astype("u1")
    yield "rows-spikes", spotted(measured((90, 100)), np.arange(0, 65536, 7), 0.01)
    for top in (255, 256, 65535, 65536, 2**24 - 1):
        slope = field((33, 65), noise=0.002)
        yield f"rows-top-{top}", np.interp(slope, (slope.min(), slope.max()), (0, top)).astype("u4")
    yield "rows-widest-noise", made_planes.scene((1, 35, 70), 2**24 - 1)[0] ^ rng.integers(0, 2**22, (35, 70))
    yield "rows-32-bits", spotted((2.0**29 * (2 + field((70, 80)))).astype("u4"), extremes("u4"), 0.005)
    yield "rows-floats", spotted(field((90, 100), noise=0.002).astype("f4"), extremes("f4"), 0.002)


def blobs(shape, size, seed=0):
    """Regions whose outlines do not recur, with ids from 0 to 6."""
    rng, axes = np.random.default_rng(seed), np.indices(shape, sparse=True)
    rates = rng.uniform(-1, 1, (7, len(shape))) / size
    waves = sum(np.sin(7 * each[0] * size + sum(map(np.multiply, each, axes)), dtype="f4") for each in rates)
    return np.abs(waves).astype("u1") * 4 % 7


def edges():
    rng = np.random.default_rng(0)
    # The leans double with the count of pixels, from 2^16 to 2^19.
    for count in (255, 256, 512, 1024, 2048, 4096):
        yield f"edges-{256 * count}", blobs((count, 256), 12 + count // 40)
    yield "edges-largest-segment", blobs((2048, 4096), 300) > 3
    yield "edges-segments", blobs((1500, 1500), 300)
    yield "edges-mask-volume", blobs((30, 70, 90), 9) > 0
    yield "edges-volume", blobs((12, 90, 110), 12) + 7 * blobs((12, 90, 110), 25, 1)
    yield "edges-long-runs", made_planes.balls((2, 9, 4500), 5)[0].astype("u1")
    for count in (32, 33, 256, 257, 1500):
        ids = rng.permutation(1600).reshape(40, 40) % count
        yield f"edges-{count}-ids", ids.repeat(4, 0).repeat(5, 1).astype("u2")
    yield "edges-speckles", spotted(labels((4, 70, 90)), np.arange(99))
    for width in (7, 8, 33, 34, 35):
        stripes = rng.integers(0, 40, (2, 11, 1), "u1").repeat(3, 1).repeat(width, 2)
        yield f"edges-{width}-columns", spotted(stripes, np.arange(40), 0.01)
    stripes = rng.integers(0, 9, (2, 4, 1), "u1").repeat(9, 1).repeat(70, 2)
    stripes[0, -1, -1] = stripes[1, -1, -2] = stripes[0, 18, :-40] = 9
    stripes[1, rng.integers(0, 36, 5), rng.integers(0, 70, 5)] = 10
    yield "edges-rare-stripes", stripes
    boxes = np.zeros((130, 110), "u1")  # each one's side becomes steady eight rows below its corner
    for number in range(1, 7):
        boxes[20 * number - 9 : 20 * number + 4, 3 * number : 60 + 7 * number] = number
    boxes[-1, -1] = 1
    yield "edges-rare-boxes", boxes
    crowded = np.zeros((1030, 1030), "u2")  # so many contexts that some share one of the most leans
    crowded[-90:, -160:] = rng.integers(0, 900, (30, 40)).repeat(3, 0).repeat(4, 1)
    yield "edges-rare-collisions", crowded
    z, y, x = np.indices((2, 300, 2500), sparse=True)
    gaps = (x % 490 < 7) | ((y % 140 > 30 + z) & (y % 140 < 40) & (x < 2200 + y))
    yield "edges-detector-gaps", spotted(gaps.astype("u1"), [2], 2e-5)


def events():
    rng = np.random.default_rng(0)
    yield "events-rare", made.events((4, 700, 700), 2e-5).astype("u1"), {}
    yield "events-mask", made.events((600, 700), 2e-3) > 0, {}
    yield "events-dense", made.events((200, 210), 0.05).astype("u2"), FAST
    spectrum = 2e-4 + 0.08 * (np.arange(200) % 50 == 7)
    yield "events-spectra", made.events((30, 40, 200), spectrum).astype("u1"), {}
    radius = np.hypot(*np.mgrid[-48:48, -48:48])
    yield "events-bright-spot", made.events((40, 96, 96), 5e-4 + 2 * (radius < 4)).astype("u2"), {}
    hot_pixels = 5 * made.events((150, 200), 3e-4, 1)
    yield "events-hot-pixels", (made.clusters((12, 150, 200), 1e-3) + hot_pixels).astype("u2"), FAST
    for top in (255, 256):
        energies = (made.events((40, 60), 0.02) > 0) * rng.choice([1, 2, 77, top], (40, 60))
        yield f"events-top-{top}", energies.astype("u2"), {}
    yield "events-energies", (made.events((300, 300), 0.01) > 0) * rng.integers(9, 9000, (300, 300)) + 100, {}
    dead = made.events((6, 200, 200), 1e-3).astype("f4")
    dead[:, 90:110] = dead[:, made.events((200, 200), 2e-3, 1) > 0] = np.nan
    yield "events-dead-pixels", dead, FAST
    sparse = made.events((1100, 2000), 2e-4).astype("u1")
    sparse[:400] = blobs((400, 2000), 400)
    yield "events-beside-a-network", sparse, {}


def glyphs():
    yield "glyphs-page", made.text(24, 40), {}
    yield "glyphs-max", made.text(12, 30, seed=1), {"level": "max"}
    yield "glyphs-two-pages", ~made.text(24, 20)[7:-7, 9:-9].reshape(2, 235, -1) * np.uint8(255), {}


def arrangements():
    rng = np.random.default_rng(0)
    yield "mosaic-default", made.mosaic((101, 120)).astype("u2"), {}
    yield "mosaic-stack", np.stack([made.mosaic((70, 81), seed) for seed in (0, 1)]).astype("u2"), FAST
    yield "mosaic-smallest", np.stack([made.mosaic((16, 16), seed) for seed in range(8)]).astype("u2"), FAST
    yield "ycbcr-default", made.decoded_jpeg((96, 120), 60), {}
    vivid = made.decoded_jpeg((128, 160), contrast=110)
    yield "ycbcr-clipped", np.stack([vivid[:64], vivid[64:]])[..., ::-1], FAST
    cb = np.arange(256) + np.zeros((12, 1), int)
    points = np.array([128 - 0.85 * (cb - 128) + rng.normal(0, 3, cb.shape), cb, 128 + 9 * field(cb.shape)])
    yield "ycbcr-rare-blues", np.moveaxis(colours(points, blue_first=False).view("u1"), 0, -1), FAST
    for code in range(12):
        axis, skips, is_negated = code // 4, code // 2 % 2, code % 2
        near = field((10, 11, 12), code).astype("f4" if code % 3 else "f8")
        index = np.arange(near.shape[axis])
        mirrored = np.minimum(index, len(index) - 1 + skips - index)
        signs = np.where(is_negated & (mirrored < index), -1, 1).astype(near.dtype)
        array = np.moveaxis(np.moveaxis(near, axis, -1)[..., mirrored] * signs, -1, axis).copy()
        array.view(f"i{array.itemsize}")[rng.random(array.shape) < 0.02] += 1
        yield f"mirror-{code}", array, FAST
    halves = rng.normal(size=(30, 20)).astype("f2")
    yield "mirror-halves", np.hstack([halves, -halves[:, ::-1]]), FAST
    yield "mirror-shortest", made.mirrored((8, 8, 19), "f4") * field((8, 1), noise=0).astype("f4"), FAST
    yield "mirror-volume", spotted(made.mirrored((25, 24, 25), "f4"), extremes("f4"), 1e-3), {}
    yield "mirror-bounded", made.mirrored((61, 100), "f8"), {"abs_error": 1e-7}


def numberings():
    steps = np.random.default_rng(0).uniform(5, 20, 48)
    yield "channels-columns", spotted(made.recording(300, 48, steps).astype("i2"), extremes("i2"), 1e-3), {}
    yield "channels-rows", made.recording(400, 24).T.astype("i4"), {}
    yield "channels-planes", np.rint(made.recording(900, 10)).astype("i2").T.reshape(10, 30, 30), {}
    yield "channels-floats", made.recording(1201, 7, steps[:7]), {}
    for shape in [(2001,), (70, 130), (20, 22, 24), (2, 6, 7, 9, 11), (500, 5)]:
        yield f"differences-{'x'.join(map(str, shape))}", made.smooth(shape), {}
    smooth = made.smooth((40, 50))
    yield "differences-subnormal", smooth * 1e-310, {}
    yield "differences-largest", smooth * 1e302, {}
    yield "differences-integers", spotted((smooth * 2.0**62).astype("i8"), extremes("i8"), 0.004), {}
    yield "differences-decimals", smooth.round(12), {}
    yield "differences-relative", smooth, {"rel_error": 1e-12}
    cliffs = np.where(field((40, 50), 3, 0) > 1.1, -1e200 * smooth, smooth)
    yield "differences-cliffs", cliffs, {}
    yield "differences-polynomial", np.polynomial.polynomial.polyval(np.arange(1500), [9, 2**40, 3, 7.0]), {}
    ranks = field((48, 50)).argsort(None).argsort().reshape(48, 50) // 4
    for width in (1, 2, 5, 6, 7):  # the modes have the others
        table = np.random.default_rng(0).integers(1, 2 ** min(8 * width - 1, 53), 600).cumsum()
        yield f"packed-{width}-bytes", table[ranks], FAST


def noise():
    """A ramp through many stretches of cells, with each rule for their steps."""
    sensors = {
        "camera": (0.5, (2.2, 100, 3.5)),
        "counter": (0.5, (1, 0, 0)),
        "even": (0.5, (0, 0, 4.2)),
        "negative-offset": (1, (40, -70.5, 4)),
        "fine": (0.03, (1e-3, 0.5, 2e-3)),
        "quiet": (0.25, (1, 3, 0.3)),
        "coarse": (7, (0.37, 1600, 1.1)),
    }
    for name, (k, sensor) in sensors.items():
        for dtype, decades in [("u2", 4.8), ("i4", 9), ("f4", 7)]:
            ramp = sensor[1] + np.r_[-np.geomspace(90, 0.1, 96), np.logspace(-2, decades, 928)]
            ramp = ramp.clip(0 if dtype == "u2" else None, None).astype(dtype).reshape(32, 32)
            yield f"noise-{name}-{dtype}", ramp, {"noise_error": k, "noise": sensor} | FAST
    odd = {
        "third": (1 / 3, (0.01, -0.5, 3), 1, 9),
        "tiny-read": (0.5, (3, 0, 1e-9), 1e-7, 3),
        "widest": (1e100, (1e90, 0, 1e60), 1e150, 4),
        "faint-gain": (0.5, (1e-13, 0, 2), 1e9, 7),
        "end-above-a-half": (0.25, (3.1, 6, 0.84), 0.1, 3),
        "end-at-a-half": (0.3, (5.9, 4, 0.69), 0.1, 3),
        "first-lift": (1, (3.7, 5, 2.9), 1, 3),
    }
    for name, (k, sensor, first, decades) in odd.items():
        ramp = first * np.logspace(0, decades, 1024).reshape(32, 32)
        for dtype in ("f8", "i8")[: 1 + (1 <= first <= 1e9)]:
            yield f"noise-rare-{name}-{dtype}", ramp.astype(dtype), {"noise_error": k, "noise": sensor} | FAST
    camera = {"noise_error": 0.5, "noise": (2.2, 100, 3.5)}
    for dtype in ("u1", "i1", "u8", "f2", "f8"):
        wide = np.geomspace(1, float(extremes(dtype)[1 if dtype[0] == "f" else -1]) / 1.001, 1024)
        wide[::9] = 50 + np.arange(114)
        yield f"noise-every-{dtype}", np.sort(wide).astype(dtype).reshape(32, 32), camera
    rng = np.random.default_rng(0)
    frames = rng.normal(100 + 2.2 * rng.poisson(np.exp(4 + 3 * field((2, 130, 140), noise=0))), 3.5)
    yield "noise-frames", frames.round().astype("u2"), camera | FAST
    yield "noise-frame-of-floats", frames[0].astype("f4"), camera | {"valid_range": (100, None)}


def bounds():
    holed = np.where(blobs((140, 150), 20) == 5, np.nan, field((140, 150), noise=0.002)).astype("f4")
    holed[blobs((140, 150), 9, 1) == 2] = -9999
    yield "fast-abs-floats", holed, {"abs_error": 0.01}
    yield "fast-abs-integers", measured((130, 140)) * 9, {"abs_error": 6, "limits": [1000, 1300.5]}
    yield "fast-rel-floats", np.exp(3 * holed), {"rel_error": 0.02}
    yield "fast-rel-integers", np.exp(9 + 3 * field((40, 50))).astype("u4"), {"rel_error": 0.02}
    yield "fast-rms-map", np.where(holed < -99, np.inf, holed), {"rms_error": 0.02}
    yield "fast-valid-range", field((40, 50)).astype("f4"), {"abs_error": 0.1, "valid_range": (-0.73, 0.77)}
    kinds = np.arange(0x7FC00000, 0x7FC00050, dtype="u4").view("f4")
    yield "fast-many-kinds-of-nan", spotted(image((50, 50), "f4"), kinds, 0.5), {}


def networks():
    """Only the names that start with its own depend on a model's weights. The walks are format 1's."""
    for name, level in zip(NEW_MODELS, ("default", "max"), strict=True):
        yield f"{name}-eight-ways", calm((512, 256)), {"level": level}
        gappy = np.where(field((4, 70, 80), 1, 0) > 0.7, -1, measured((4, 70, 80), "i4"))
        yield f"{name}-gaps", gappy, {"level": level}
        yield f"{name}-spikes", spotted(measured((40, 50)), np.arange(0, 4000, 7), 0.05), {"level": level}
    yield "intensity-default-2-photograph", measured((100, 110, 3), "u1"), {}


def cases():
    for name, array in (*rows(), *edges()):
        yield name, array, FAST
    for name, array, settings in bounds():
        yield name, array, settings | FAST
    for group in (events, glyphs, arrangements, numberings, noise, networks):
        yield from group()
