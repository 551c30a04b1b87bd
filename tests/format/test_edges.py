import os
import subprocess
import sys

import made_planes as made
import numpy as np
import pytest
from made_arrays import assert_exact, drawing, image
from numcodecs import Blosc
from reference import edges as reference
from reference.chunk import Fields

import nextpix
from nextpix import CorruptDataError
from nextpix.format.predictors import category, edges

SHAPES = [(1, 1, 1), (1, 1, 4200), (1, 300, 1), (300, 1, 1), (9, 2, 8), (9, 3, 5), (40, 4, 4), (3, 30, 65)]
TOPS = [0, 1, 2, 31, 32, 255, 256, 70_000, 2**24 - 1]


def gapped(shape):
    """A detector's gaps, and a few dead pixels."""
    z, y, x = np.indices(shape)
    planes = ((x % 190 < 7) | ((y % 400 > 30 + z) & (y % 400 < 40) & (x < 170 + y))).astype(np.uint8)
    planes.flat[:: planes.size // 3 + 11] = 2
    return planes, 2


def read_plainly(payload, shape, top):
    return reference.decode(Fields(payload), shape, top, note=lambda _, met=True: met)


def round_trip(planes, top):
    payload = edges.encode(planes, top)
    decoded = edges.decode(memoryview(payload), planes.shape, top)
    assert decoded.dtype == (np.uint8 if top < 256 else np.int32) and decoded.flags.c_contiguous
    np.testing.assert_array_equal(decoded, planes)
    return payload


@pytest.mark.parametrize("top", TOPS)
@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_and_top_comes_back(shape, top):
    planes = made.noise(shape, top)[0]
    round_trip(planes, top)
    round_trip(np.where(made.noise(shape, 40)[0], top, planes), top)
    round_trip(made.balls(shape)[0] * top // 6, top)
    round_trip(np.indices(shape)[1] // 3 % 2 * top, top)


@pytest.mark.parametrize(
    ("planes", "top"),
    [
        made.mask((3, 14, 24)),
        made.mask((1, 200, 700)),  # more leans, and the longest runs
        made.balls((4, 30, 70), 40),
        made.balls((20, 3, 4)),
        made.balls((20, 2, 7)),
        made.page(5, 9, noise=0.01),
        made.noise((2, 9, 17), 5),
        made.noise((1, 9, 17), 70_000),
        gapped((2, 50, 200)),
        gapped((1, 3, 2500)),
        *((np.indices((2, 9, width))[1] // 2 % 3, 2) for width in (32, 33, 34, 35, 70, 2100)),
    ],
)
def test_the_plain_decoder_agrees(planes, top):
    np.testing.assert_array_equal(read_plainly(round_trip(planes, top), planes.shape, top), planes)


def test_the_plain_decoder_agrees_on_any_bytes():
    random = np.random.default_rng(0)
    for shape, top in zip(SHAPES, TOPS, strict=False):
        payload = random.bytes(399) + b"\1"
        np.testing.assert_array_equal(edges.decode(payload, shape, top), read_plainly(payload, shape, top))


def test_damaged_payloads_stay_in_range():
    random, decoded = np.random.default_rng(0), 0
    for shape in SHAPES:
        for top in TOPS:
            payload = edges.encode(made.balls(shape)[0] * top // 6, top) + random.bytes(2)
            for length in (0, len(payload) // 2, len(payload), 2000):
                damaged = np.resize(np.frombuffer(payload, np.uint8), length)
                damaged[random.random(length) < 0.05] ^= 37
                try:
                    planes = edges.decode(damaged.data, shape, top)
                except CorruptDataError:
                    continue
                assert planes.shape == shape and 0 <= planes.min() <= planes.max() <= top
                decoded += 1
    assert decoded > 200


@pytest.mark.slow
def test_with_bounds_checks():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "any_shape or damaged"]
    subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True)


def test_decisions_follow_the_edges(monkeypatch):
    def decisions(planes, top):
        counts = []
        monkeypatch.setattr(edges, "finish", lambda coder: counts.append(coder.registers[0]) or b"")
        edges.encode(planes, top)
        return counts[0]

    ball = made.mask((1, 64, 64))[0]
    assert decisions(np.pad(ball, [(0, 0), (500, 500), (500, 500)]), 1) < 1.3 * decisions(ball, 1) + 600
    assert decisions(*gapped((1, 1000, 1000))) < 8000
    assert decisions(np.indices((1, 1000, 1000))[1] // 50 % 2, 1) < 2000


def test_sizes_are_near_those_of_the_network():
    for planes, top in (made.mask((1, 300, 300)), made.balls((30, 60, 60), 20)):
        assert len(round_trip(planes, top)) < 1.25 * len(
            category.encode(planes, top, nextpix.load_model("category-fast"))
        )


def test_noise_takes_little_more_than_its_entropy():
    for top in (1, 255):
        planes = made.noise((1, 200, 200), top)[0]
        assert len(round_trip(planes, top)) < 1.1 * planes.size * top.bit_length() / 8


def models_for(array, **settings):
    blob = nextpix.encode(array, level="fast", **settings)
    assert_exact(nextpix.decode(blob), array)
    return [entry["name"] for entry in nextpix.info(blob)["models"]], len(blob)


def test_masks_labels_and_maps_need_no_network_at_fast():
    speckled = np.where(made.noise((128, 128), 1)[0], np.nan, image((128, 128))).astype("f4")
    for array in (made.mask((8, 90, 90))[0], made.balls((8, 90, 90), 30)[0], speckled):
        assert models_for(array)[0] == []


def test_a_named_network_is_used():
    assert models_for(made.mask((8, 90, 90))[0], model="category-fast")[0] == ["category-fast"]


@pytest.mark.parametrize(
    "array", [drawing((100, 100)), made.page(30, 30, alphabet=2)[0], made.noise((300, 300), 1)[0] > 0]
)
def test_colours_repeats_and_noise_go_to_the_network(array):
    names, size = models_for(array)
    assert names == ["category-fast"]
    assert size < 1.01 * min(len(Blosc("zstd", 5, shuffle).encode(array)) for shuffle in range(3))
