"""Small chunks that between them use every part of the format, every shipped model and every level."""

import functools
from unittest import mock

import made_structures as structures
import numpy as np
from made_arrays import INTEGERS, drawing, field, image, labels

from nextpix.api import encode_chunk
from nextpix.encoder import plain, segments
from nextpix.encoder.levels import LEVELS
from nextpix.encoder.structure import channels, glyphs
from nextpix.encoder.values import plane_ranks
from nextpix.format import models
from nextpix.format.models.shipped_names import INDEX
from nextpix.settings import Settings

SMALL = (24, 28)


def own_model():
    """A model that nextpix does not ship, and that needs no file."""
    shipped = models.shipped("intensity-fast")
    return models.Model(shipped.role, shipped.params | {"own": 1}, shipped.tensors)


def with_holes(array, *markers):
    array = array.copy()
    for number, marker in enumerate(markers):
        array[..., 4 + 7 * number : 10 + 7 * number, 5:20] = marker
    return array


def packed(shape, step, offset):
    """Sixteen-bit numbers, unpacked in single precision."""
    return np.rint(300 * field(shape)).astype("f4") * np.float32(step) + np.float32(offset)


def patterned_noise(count):
    """Noise to a predictor, but its middle bytes are nearly constant."""
    return np.random.default_rng(0).integers(0, 1 << 32, count, "u4") & 0xFF0100FF


def digits():
    y, x = np.mgrid[-14:14, -14:14]
    return np.array([(380 - 150 * np.abs(np.hypot(y, 1.4 * x) - size)).clip(0, 255) for size in (6, 8)], "u1")


def lossless_modes():
    rng, smooth = np.random.default_rng(0), field(SMALL).astype("f4")
    spotted, wide = image(SMALL, "u4"), image(SMALL, "i8")
    spotted[3, 4] = spotted[20, 9] = 2**32 - 1
    wide[rng.random(SMALL) < 0.02] += 2**40
    untidy = with_holes(packed((40, 40), 0.125, 0), np.nan)
    untidy[30, :3] = rng.normal(size=3)
    stretched = np.stack(
        [np.rint(8 * field((40, 40), seed) + 20) * gain for seed, gain in [(0, 2.3), (1, 3.1)]]
    )
    yield from ((f"{dtype}", image(SMALL, dtype) // 2) for dtype in (*INTEGERS, "f2"))
    yield from {
        "empty": np.zeros((3, 0), "f4"),
        "scalar": np.array(7, "u2"),
        "noise": rng.integers(0, 256, (8, 8), np.uint8),
        "tiled-noise": np.tile(rng.integers(0, 256, (1, 31), np.uint8), (1, 40)),
        "constant": np.full((50, 60), -1.5),
        "big-endian": image(SMALL, ">u2"),
        "padded": np.pad(image(SMALL), [(0, 9), (0, 5)], constant_values=77),
        "grey-as-colour": image(SMALL, "u1")[..., None].repeat(3, -1),
        "photograph": image((*SMALL, 3), "u1"),
        "drawing": drawing(SMALL),
        "drawing-with-alpha": np.dstack([drawing(SMALL), labels(SMALL)]),
        "signal": image((700,)),
        "time-series": image((60, 3, 4)),
        "four-axes": image((2, 1, 3, 14, 16)),
        "mask": field(SMALL) > 0.3,
        "mostly-true": field((3, *SMALL)) < 0.6,
        "labels": labels((2, *SMALL)).astype("u8") * 0x0123456789ABCDEF,
        "common-divisor": image(SMALL) * 64 + 5,
        "sparse-levels": (image((40, 40)) // 4 * 7.3).astype("u2"),
        "stretched-channels": stretched.astype("u1"),
        "detector": with_holes(rng.poisson(30, (3, *SMALL)).astype("i4"), -1, -2),
        "hot-pixels": spotted,
        "far-outliers": wide,
        "wide-integers": (field(SMALL) * 2.0**50).astype("i8"),
        "floats": smooth,
        "doubles": field(SMALL),
        "wide-floats": np.exp(20 * smooth),
        "tiny-floats": np.where(rng.random(SMALL) < 0.02, smooth * 1e-42, smooth).astype("f4"),
        "rounded-mantissas": smooth.astype("f2").astype("f4"),
        "no-data": with_holes(smooth, np.nan, 1e20),
        "whole-floats": image(SMALL).astype("f8"),
        "grid": packed((40, 40), 0.0137, 273.15),
        "grid-with-strays": untidy,
        "grid-for-each-plane": np.stack([packed(SMALL, step, 7) for step in (0.011, 0.0173, 0.029)]),
        "dictionary": np.sort(rng.normal(size=40))[image(SMALL) // 7],
        "complex": smooth + 1j * smooth[::-1],
        "double-complex": np.pad(field(SMALL) + 1j * field(SMALL, 1), [(0, 3), (0, 0)]),
    }.items()


def row_modes():
    rng = np.random.default_rng(0)
    flat, spiky = image((40, 70)), image((2, 20, 40), "u4") << 12
    flat[12:, :32] = flat[11, :32]
    spiky[..., 5::7, 3::11] += 2**23
    yield "rows-flat-spans", flat
    yield "rows-escapes", spiky + rng.integers(0, 4096, spiky.shape, "u4")
    yield "rows-turned", image((40, 48)) + rng.integers(0, 9000, (40, 1), "u2")
    ranks = field((48, 48)).argsort(None).argsort().reshape(48, 48)
    yield "packed-table", np.sort(rng.normal(size=576))[ranks // 4]
    yield "rows-three-planes", image((3, 48, 48))


def edge_modes():
    """The other modes have small masks, labels and maps."""
    gapped = np.zeros((2, 30, 150), bool)
    gapped[..., 40:45] = gapped[:, 25:] = gapped[0, 20, 90] = True
    yield "edges-straight", gapped
    yield "edges-narrow", labels((3, 6, 5))
    ids = np.random.default_rng(0).permutation(300).astype("u2").reshape(15, 20)
    yield "edges-many-ids", ids.repeat(3, 0).repeat(3, 1)


def structure_modes():
    counts = structures.events((2, 40, 50), 0.01).astype("i4")
    counts[:, :, 20:23] = -1
    counts[1, 30, 30] = 2
    yield "events-with-gaps", counts, {}
    peaked = structures.events((60, 8, 40), np.where(np.arange(40) % 13, 0.001, 0.2))
    yield "events-across", (peaked * 1.7).astype("f4"), {}
    yield (
        "events-in-clusters",
        (structures.clusters((3, 30, 40), 0.005) + structures.events((30, 40), 0.005, 1)).astype("u1"),
        {},
    )
    yield "mosaic", structures.mosaic((33, 35)).astype("u2"), {"level": "fast"}
    colours = structures.decoded_jpeg((24, 32), contrast=90)
    yield "ycbcr", colours.copy(), {"level": "fast"}
    colours[3, 4:9, 0] ^= 1
    yield "ycbcr-blue-first", colours[..., ::-1], {"level": "fast"}
    yield "channel-tables", np.rint(structures.recording(128, 16)).astype("i2"), {}
    solution = structures.smooth((40, 32))
    solution[2:4, 3:9] = np.nan
    yield "differences", solution, {}
    yield "differences-on-a-lattice", structures.smooth((4, 16, 20)), {"abs_error": 1e-13}
    yield "mirrors", structures.mirrored((48, 46), "f8", periodic=True), {"level": "fast"}
    yield "glyphs", structures.text(5, 12), {}


def lossy_modes():
    smooth, picture = field(SMALL).astype("f4"), image((40, 48), "u1")
    yield (
        "abs-integers",
        np.minimum(picture.astype(int) * 2, 255).astype("u1"),
        {"abs_error": 5, "keep": [110]},
    )
    yield "abs-floats", with_holes(smooth, np.nan, -9999.9), {"abs_error": 0.01, "keep": [-9999.9]}
    yield "abs-coarse-floats", (smooth * 30 + 250).astype("f2"), {"abs_error": 0.7}
    yield "abs-complex", smooth + 1j * smooth[::-1], {"abs_error": 0.01}
    yield "rel-integers", image(SMALL) * 97, {"rel_error": 0.02}
    yield "rel-floats", smooth, {"rel_error": 0.01}
    yield "rel-fine-doubles", field(SMALL), {"rel_error": 1e-14}
    camera = {"noise_error": 0.5, "noise": (2.2, 100, 3.5)}
    yield "noise-integers", image(SMALL) * 3, camera
    yield "noise-floats", with_holes(150 * np.exp(smooth), np.nan), camera | {"keep": [7]}
    yield "rms-no-data", with_holes(field((40, 48), noise=0).astype("f4"), np.nan), {"rms_error": 0.02}
    yield "rms-colour", image((32, 32, 3), "u1"), {"rms_error": 4}
    yield "rms-padded-volume", np.pad(field((9, 24, 24), noise=0), [(0, 2)] * 3), {"rms_error": 0.02}
    yield "bottleneck", picture, {"bottleneck": 5}


def model_modes():
    for level in LEVELS:
        yield f"category-{level}", labels((2, *SMALL)), {"level": level, "model": f"category-{level}"}
        yield f"category-{level}-mask", field(SMALL) > 0.3, {"level": level, "model": f"category-{level}"}
        yield f"category-{level}-drawing", drawing(SMALL), {"level": level}
        yield f"autoencoder-{level}", field((40, 48), noise=0), {"level": level, "rms_error": 0.02}
    for name in INDEX:
        if name.startswith("intensity"):
            yield name, image((3, *SMALL)), {"level": name.split("-")[1], "model": name}
        if "mnist" in name:
            yield name, digits() >= 128 if "binary" in name else digits(), {"model": name}
    yield "own-model", image(SMALL), {"model": own_model()}


@functools.cache
def chunks():
    """name -> (array, chunk)."""
    modes = [
        *(
            (name, array, {"level": "fast"})
            for name, array in (*lossless_modes(), *row_modes(), *edge_modes())
        ),
        *lossy_modes(),
        *model_modes(),
    ]
    with mock.patch.object(plane_ranks, "_SMALLEST_PLANE", 1):
        made = {
            name: (array, encode_chunk(array, Settings.of(**settings))) for name, array, settings in modes
        }
    with (
        mock.patch.object(channels, "_SMALLEST", 1),
        mock.patch.multiple(glyphs, _SMALLEST_SIDE=16, _FEWEST_STAMPS=8),
    ):
        for name, array, settings in structure_modes():
            made[name] = array, encode_chunk(array, Settings.of(**settings))
    array = patterned_noise(600)
    with mock.patch.object(plain, "_SMALLEST_SAMPLED", 2000):
        made["shuffled"] = array, encode_chunk(array, Settings())
    array = image((2, 30, 40))
    made["fortran-order"] = array, encode_chunk(array, Settings(), "F")
    with mock.patch.object(segments, "_USUAL_SEGMENT", 700):
        made["segments"] = array, encode_chunk(array, Settings())
    return made
