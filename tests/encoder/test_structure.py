"""Structure is found with no setting, comes back exactly, and is not seen where there is none."""

from unittest import mock

import imagecodecs
import made_structures as made
import numpy as np
import pytest
from made_arrays import assert_exact, assert_within, drawing, extremes, field, image, labels, round_trip
from numcodecs import Blosc, PCodec
from PIL import Image
from reference.chunk import Chunk

import nextpix
from nextpix.encoder import segments
from nextpix.encoder.structure import drafts

LEVELS = ["fast", "default", "max"]


def without_structure(array, **settings):
    def unaware(segment, settings, rounded_to, judge):
        judge.finds_structure = False
        return draft_segment(segment, settings, rounded_to, judge)

    draft_segment = segments.draft_segment
    with mock.patch.object(segments, "draft_segment", unaware):
        return nextpix.encode(array, **settings)


def share(array, **settings):
    return len(round_trip(array, **settings)) / len(without_structure(array, **settings))


def entropy(array):
    counts = np.unique(array, return_counts=True)[1]
    return -(counts * np.log2(counts / array.size)).sum() / 8


def sprinkled(array, random):
    """With the dtype's extremes at a few places."""
    array = array.copy()
    count = random.choice([0, 3, 12])
    array.flat[random.integers(array.size, size=count)] = random.choice(extremes(array.dtype), count)
    return array


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("density", "dtype"), [(5e-4, "u1"), (1e-3, "?"), (3e-3, "f4"), (0.01, ">u2")])
def test_events_cost_their_entropy_and_no_network(level, density, dtype):
    array = made.events((3, 500, 600), density).astype(dtype)
    blob = round_trip(array, level=level)
    assert len(blob) < 1.06 * entropy(array) and not nextpix.info(blob)["models"]


@pytest.mark.parametrize("level", LEVELS[:2])
@pytest.mark.parametrize("density", [0.2, 2])
def test_dense_counts_cost_no_more_as_floats(level, density):
    counts = made.events((4, 96, 96), density).astype("u1")
    assert len(round_trip(counts.astype("f4"), level=level)) < len(nextpix.encode(counts, level=level)) + 50


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_events_follow_a_spectrum_along_any_axis(axes):
    spectrum = 2e-4 + 0.08 * (np.arange(200) % 50 == 7)
    array = made.events((60, 70, 200), spectrum).astype("u1").transpose(axes)
    assert len(round_trip(array)) < 0.7 * entropy(array)


@pytest.mark.parametrize(("dtype", "flag"), [("i4", -1), ("u2", 65535), ("i2", 32767), ("f4", np.nan)])
def test_a_detectors_gaps_add_little_to_its_events(dtype, flag):
    array = made.events((2, 400, 500), 2e-3).astype(dtype)
    alone = len(nextpix.encode(array))
    array[:, 190:210] = array[..., 240:250] = flag
    blob = round_trip(array)
    assert len(blob) < alone + 60 and [model["role"] for model in nextpix.info(blob)["models"]] == [
        "category"
    ]


@pytest.mark.parametrize("level", LEVELS[:2])
def test_clusters_of_events_need_no_network_either(level):
    hot_pixels = 5 * made.events((150, 200), 3e-4, 1)
    array = (made.clusters((12, 150, 200), 1e-3) + hot_pixels).astype("u2")
    assert share(array, level=level) < 1 and not nextpix.info(nextpix.encode(array, level=level))["models"]


@pytest.mark.parametrize(("dtype", "flag"), [("u1", 255), ("u2", 65535), ("f4", np.nan)])
def test_dead_pixels_are_paid_for_once(dtype, flag):
    array, dead = made.events((8, 200, 200), 1e-3).astype(dtype), made.events((200, 200), 3e-3, 1) > 0
    alone = len(nextpix.encode(array))
    array[:, dead] = flag
    assert len(round_trip(array)) < alone + 2 * entropy(dead)


def test_hot_pixels_among_events_of_255_are_no_flags():
    hits = made.events((8, 200, 200), 2e-3) + made.events((200, 200), 1e-3, 1) > 0
    assert not nextpix.info(round_trip(hits * np.uint8(255)))["models"]


def test_events_around_a_bright_spot_need_no_network():
    radius = np.hypot(*np.mgrid[-48:48, -48:48])
    array = made.events((40, 96, 96), 5e-4 + 2 * (radius < 4)).astype("u2")
    assert share(array) < 1 and not nextpix.info(nextpix.encode(array))["models"]


@pytest.mark.parametrize("seed", range(24))
def test_any_events_come_back(seed):
    random = np.random.default_rng(seed)
    shape = [(5000,), (2, 3000), (3000, 2), (70, 71), (9, 5, 33, 7), (40, 40, 3)][seed % 6]
    counts = made.events(shape, random.choice([3e-4, 0.004, 0.03]) * (1 + field(shape, seed, 0) > 0.8), seed)
    counts = made.clusters(shape, 0.004, seed) if len(shape) > 1 and seed >= 16 else counts
    dtype = random.choice(["u1", "i2", "u4", "u8", "f2", "f8"])
    array = (counts * random.choice([1, -3, 77]) + random.choice([0, 0, 100])).astype(dtype)
    round_trip(sprinkled(array, random), level=LEVELS[seed % 2])


def test_one_segment_of_events_brings_the_others_into_format_2():
    array = np.concatenate([image((40, 60)), made.events((40, 60), 0.01).astype("u2")])
    array[5:20, 5:20] = 60000
    with mock.patch.object(segments, "_USUAL_SEGMENT", 2400):
        blob = round_trip(array)
    plain = Chunk()
    assert_exact(plain.decode(blob), array)
    assert plain.features >= {"method network", "method events", "exceptions 1"}


@pytest.mark.parametrize("shape", [(20_000,), (150, 130), (30, 32, 34), (100, 90, 3)])
def test_smooth_doubles_are_far_under_pcodec(shape):
    array = made.smooth(shape)
    assert len(round_trip(array)) < 0.7 * len(PCodec().encode(array))


@pytest.mark.parametrize("bound", [{"abs_error": 1e-13}, {"rel_error": 1e-12}])
def test_smooth_doubles_gain_under_a_tight_bound_too(bound):
    array = made.smooth((100, 90))
    blob = nextpix.encode(array, **bound)
    assert_within(nextpix.decode(blob), array, **bound)
    assert len(blob) <= min(len(nextpix.encode(array)), 0.9 * len(without_structure(array, **bound)))


@pytest.mark.parametrize("places", [7, 9, 12])
def test_doubles_with_many_decimals_are_whole_numbers(places):
    noise, smooth = np.random.default_rng(0).normal(0, 1, (100, 90)).round(places), made.smooth((100, 90))
    bits = np.log2(np.sqrt(2 * np.pi * np.e) * 10**places)
    for level in LEVELS[:2]:
        assert 8 * len(round_trip(noise, level=level)) < (bits + 3) * noise.size
    array = smooth.round(places)
    assert len(round_trip(array)) < 0.8 * len(PCodec().encode(array))
    array = sprinkled(array, np.random.default_rng(places))
    assert_exact(Chunk().decode(round_trip(array)), array)


@pytest.mark.parametrize("seed", range(16))
def test_any_smooth_values_come_back(seed):
    random = np.random.default_rng(seed)
    array = made.smooth([(3001,), (50, 60), (2, 3, 2, 20, 25), (700, 5)][seed % 4], seed)
    array = (array * 2.0**62).astype("i8") if seed > 11 else array * random.choice([1, 1e-310, 5e307])
    blob = round_trip(sprinkled(array, random))
    assert_exact(Chunk().decode(blob), nextpix.decode(blob))


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(25, 24, 25), (40, 30, 20), (121, 200), (30, 3000)])
def test_mirror_images_are_under_blosc_at_fast(shape, dtype, periodic):
    array = made.mirrored(shape, dtype, periodic)
    blosc = min(len(Blosc("zstd", 5, shuffle).encode(array)) for shuffle in range(3))
    assert len(round_trip(array, level="fast")) < blosc


@pytest.mark.parametrize("level", LEVELS[:2])
def test_rows_that_recur_are_no_larger_than_blosc_makes_them(level):
    rows = np.random.default_rng(0).normal(20_000, 3000, (50, 100)).astype("i4")
    array = np.concatenate([rows, rows[::-1]])
    assert len(round_trip(array, level=level)) <= len(Blosc("zstd", 5, 1).encode(array))


@pytest.mark.parametrize("seed", range(12))
def test_any_mirror_images_come_back_and_keep_a_bound(seed):
    shape = [(50, 61), (9, 17, 8), (16, 3, 2, 33), (200, 9)][seed % 4]
    array = sprinkled(made.mirrored(shape, f"f{2 << seed % 3}", seed > 5), np.random.default_rng(seed))
    assert_exact(Chunk().decode(round_trip(array, level="fast")), array)
    assert_within(nextpix.decode(nextpix.encode(array, abs_error=1e-4)), array, abs_error=1e-4)


STEPS = np.random.default_rng(0).uniform(5, 20, 48)
RECORDINGS = {
    "columns": lambda: np.rint(made.recording(600, 48)).astype("i2"),
    "rows": lambda: made.recording(600, 48).T.astype("i4"),
    "planes": lambda: np.rint(made.recording(900, 20)).astype("i2").T.reshape(20, 30, 30),
    "folded": lambda: np.rint(made.recording(3001, 7)).astype("i2"),
    "gains": lambda: (made.recording(600, 48, STEPS) + 2000).astype("u2"),
    "microvolts": lambda: np.rint(made.recording(600, 48)).astype("f4") * np.float32(0.195),
    "float gains": lambda: made.recording(600, 48, STEPS),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_channels_on_their_own_lattices(name):
    array = RECORDINGS[name]()
    assert share(array) < 0.7
    for seed in range(3):
        round_trip(sprinkled(array, np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", range(25, 30))
def test_few_channels_on_a_grid_come_back_with_their_padding(seed):
    counts = np.rint(made.recording(2001 + seed, 4 + seed % 6, seed=seed)).astype("f4")
    assert share(counts * np.float32(0.195)) < 0.9


@pytest.mark.parametrize("level", LEVELS[:2])
@pytest.mark.parametrize(("quality", "subsampling"), [(40, "420"), (75, "422"), (90, "444")])
def test_colours_from_jpeg(level, quality, subsampling):
    array = made.decoded_jpeg((128, 160), quality, subsampling)[3:, 5:]
    assert share(array, level=level) < 0.82


@pytest.mark.parametrize(
    "change",
    [
        lambda array: array[..., ::-1],
        lambda array: np.moveaxis(array, 2, 0),
        lambda array: np.stack([array, array[::-1, ::-1]]),
        lambda array: np.dstack([array, np.full(array.shape[:2], 255, "u1")]),
        lambda array: np.where(np.arange(160)[:, None] == 50, np.uint8([9, 200, 10]), array),
    ],
)
def test_clipped_colours_from_jpeg_as_programs_hand_them_on(change):
    assert share(change(made.decoded_jpeg((128, 160), contrast=110))) < 0.85


def test_a_blank_tile_does_not_hide_the_colours_of_the_others():
    tile = made.decoded_jpeg((64, 80))
    for blank in range(3):
        assert share(np.insert(np.stack([tile, tile[::-1]]), blank, 255, 0)) < 0.85


@pytest.mark.parametrize("phase", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_mosaic_is_under_jpeg_xl_on_its_four_planes(phase):
    array = made.mosaic((200, 220)).astype("u2")[phase[0] :, phase[1] :]
    planes = [array[y::2, x::2].copy() for y in (0, 1) for x in (0, 1)]
    assert len(round_trip(array)) < sum(
        len(imagecodecs.jpegxl_encode(plane, lossless=True)) for plane in planes
    )
    assert share(array, level="fast") < 0.97


@pytest.mark.parametrize("dtype", ["u2", "i8", "f4"])
def test_stacks_of_mosaics_come_back_and_keep_a_bound(dtype):
    frames = np.stack([made.mosaic((41, 37), seed) for seed in range(3)])
    array = sprinkled(frames.astype(dtype), np.random.default_rng(0))
    assert nextpix.info(round_trip(array))["format"] == 2
    assert_within(nextpix.decode(nextpix.encode(array, abs_error=3)), array, abs_error=3)


@pytest.mark.parametrize(
    "change",
    [np.asarray, lambda page: ~page * np.uint8(255), lambda page: page[7:-7, 9:-9].reshape(2, 235, -1)],
)
def test_pages_of_text(change):
    assert share(change(made.text(24, 40))) < 0.8


@pytest.mark.parametrize(
    ("array", "bound"),
    [
        (made.decoded_jpeg((100, 120)), {"rel_error": 0.01}),
        (RECORDINGS["columns"](), {"abs_error": 4}),
        (made.smooth((100, 90)) * 20, {"abs_error": 1e-14}),
    ],
)
def test_a_bound_that_hides_structure_costs_no_more_than_none(array, bound):
    assert len(nextpix.encode(array, **bound)) <= len(nextpix.encode(array))


ORDINARY = {
    "image": image((150, 160)),
    "signal": image((30_000,)),
    "common divisor": image((150, 160)) * 12,
    "floats": field((150, 160)).astype("f4"),
    "doubles": field((20, 30, 40)),
    "photograph": made.photograph((100, 110)),
    "grey": image((100, 110), "u1")[..., None] + np.uint8([0, 0, 1]),
    "drawing": drawing((100, 110)),
    "labels": labels((3, 100, 110)),
    "mask": field((400, 410)) > 1.2,
    "dithering": (np.indices((300, 300)).sum(0) % 2 + field((300, 300), noise=0) > 0.5) * np.uint8(255),
    "diffused": np.uint8(255) * np.asarray(Image.fromarray(image((300, 300), "u1")).convert("1")),
    "slanted lines": np.indices((300, 300)).sum(0) % 97 + field((300, 300), noise=0).round() == 3,
    "counts": made.events((150, 160), 0.4).astype("u2"),
    "grid of dots": np.tile(np.pad([[True]], (0, 15)), (20, 20)),
    "tiled dots": np.tile(made.events((64, 64), 0.005).astype("u1"), (6, 6)),
    "one JPEG among others": np.stack(
        [made.decoded_jpeg((64, 80)), *(made.photograph((64, 80), seed=seed) for seed in (1, 2))]
    ),
    "still mosaic": (made.mosaic((60, 60)) + made.events((4, 60, 60), 9)).astype("u2"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_arrays_stay_in_format_1(name):
    blob = nextpix.encode(ORDINARY[name])
    assert blob == without_structure(ORDINARY[name]) and nextpix.info(blob)["format"] == 1


def test_a_named_model_sees_the_samples_as_they_are():
    with mock.patch.object(drafts, "probe", side_effect=AssertionError):
        blob = round_trip(made.mosaic((40, 40)).astype("u2"), level="fast", model="intensity-fast")
    assert nextpix.info(blob)["format"] == 1
