"""The encoder sees through the ways in which arrays disguise simple content."""

import numpy as np
import pytest
from chunk_modes import digits, patterned_noise
from made_arrays import drawing, field, image, labels, round_trip
from numcodecs import Blosc

import nextpix
from nextpix.encoder.chunk import predictor_inputs
from nextpix.encoder.values import histogram
from nextpix.settings import Settings

COUNTS = np.rint(3000 * field((96, 96), noise=0.002)).astype("i2")


def size(array, **settings):
    return len(round_trip(array, **settings))


def roles(array, **settings):
    return [job.role for job in predictor_inputs(array, Settings.of(**settings))]


@pytest.mark.parametrize("value", [True, np.uint8(7), np.int64(-9999), np.float32("nan"), 1 + 2j])
def test_constant_chunks_take_a_few_dozen_bytes(value):
    assert size(np.full((20, 300, 200), value)) <= 48


def test_each_kind_goes_to_its_predictor():
    assert roles(image()) == roles(field((64, 64))) == roles(image((64, 64, 3), "u1")) == ["intensity"]
    two_values = np.where(labels() > 50, 1e9, np.nan)
    for array in (
        labels() > 50,
        two_values,
        labels().astype("u8") << 50,
        labels().astype("f4") / 3,
        drawing(),
    ):
        assert roles(array) == ["category"]


@pytest.mark.parametrize(
    ("disguised", "allowance"),
    [
        (COUNTS.astype("i8") * 1000 + 2**60, 1.01),
        (COUNTS.astype("f4"), 1.01),
        (COUNTS / 8 + 0.5, 1.01),
        (COUNTS * 0.01 + 273.15, 1.3),
        ((COUNTS * 0.0137 + 273.15).astype("f4"), 1.05),
        (COUNTS.astype("f4") * np.float32(0.0137) + np.float32(20.1), 1.3),
    ],
)
def test_integers_in_disguise(disguised, allowance):
    assert size(disguised) <= allowance * size(COUNTS)


def test_a_common_divisor_of_very_many_levels(monkeypatch):
    monkeypatch.setattr(histogram, "_MOST_HASHED", 100)
    assert size(COUNTS.astype("i4") * 1000) <= 1.01 * size(COUNTS)


def test_a_pattern_in_the_bytes_is_no_larger_than_blosc_makes_it():
    array = patterned_noise(150_000)
    assert size(array) <= len(Blosc("zstd", 5, Blosc.SHUFFLE).encode(array))


def test_a_grid_for_each_plane():
    planes = np.stack([COUNTS, COUNTS[::-1], COUNTS.T])
    packed = planes * np.array([0.0101, 0.0123, 0.0147])[:, None, None] + 200
    assert size(packed.astype("f4")) <= 1.05 * size(planes)


def test_few_levels_cost_what_their_ranks_cost():
    ranks = image((128, 128)) // 2
    assert size(np.sqrt(ranks + 0.1)) <= size(ranks) + 8 * len(np.unique(ranks))
    assert size((ranks * 7.3).astype("u2")) <= 1.02 * size(ranks)
    assert size(np.stack([ranks * 2.3, ranks.T * 3.1]).astype("u2")) <= 1.03 * size(
        np.stack([ranks, ranks.T])
    )


def test_zero_bits_at_the_end_are_free():
    singles = field((64, 64)).astype("f4")
    assert size(singles.astype("f8")) <= 1.01 * size(singles)
    assert size(singles.astype("f2").astype("f4")) <= 1.03 * size(singles.astype("f2"))


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [
        ("f4", np.nan),
        ("f4", -np.inf),
        ("f4", 1e20),
        ("f8", -9999),
        ("i2", -9999),
        ("i4", -1),
        ("u4", 2**32 - 1),
    ],
)
def test_markers_cost_less_than_the_samples_they_replace(dtype, marker):
    clean = (500 + 100 * field((4, 64, 64))).astype(dtype)
    marked = clean.copy()
    marked[:, 20:24] = marked[:, :, 40:43] = marker
    assert size(marked) <= size(clean)
    spotted = clean.copy()
    spotted[2, 5, 5] = marker
    assert size(spotted) <= 1.01 * size(clean)


@pytest.mark.parametrize("fill", [0, 77])
def test_padding_is_nearly_free(fill):
    core = image((3, 33, 47)) + 30_000
    assert size(np.pad(core, [(0, 5), (0, 31), (0, 17)], constant_values=fill)) <= size(core) + 6


def test_channels_first_or_last_and_time_series():
    channels = image((5, 64, 64))
    assert size(np.moveaxis(channels, 0, -1)) <= size(channels) + 4
    series = image((16, 365))
    assert size(series.T.reshape(365, 4, 4)) <= size(series) + 8


def test_a_sweep_model_takes_what_it_can_and_the_rest_stays_exact():
    def used(array):
        blob = round_trip(array, model="sweep-mnist-binary")
        return {entry["role"] for entry in nextpix.info(blob)["models"]}

    binary = digits() >= 128
    assert used(binary) == used(binary.astype("f4")) == used(binary * np.uint8(255)) == {"sweep"}
    assert "sweep" not in used(digits())
    round_trip(np.where(digits() == 0, np.nan, digits() / 255), model="sweep-mnist-grey")
