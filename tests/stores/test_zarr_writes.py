"""Alone in format 3, the codec merges and stores chunks itself. zarr's own way is the yardstick."""

import numpy as np
import pytest
import zarr
from stores.kit import assert_exact

import nextpix
import nextpix.zarr

SHAPE, CHUNKS = (3, 10, 9), (1, 4, 4)


def create(store, shape=SHAPE, chunks=CHUNKS, dtype="u2", serializer=None, **options):
    codecs = {"serializer": serializer or nextpix.zarr.Nextpix(level="fast"), "compressors": None}
    return zarr.create_array(store, shape=shape, chunks=chunks, dtype=dtype, **codecs, **options)


def random_index(random, length):
    start = int(random.integers(length))
    kinds = [start, slice(None), slice(start, None, int(random.integers(1, 4))), slice(start + 1)]
    kinds += [random.permutation(length)[: start + 1], random.permutation(length) <= start]
    return kinds[random.integers(len(kinds))]


@pytest.mark.parametrize("options", [{}, {"fill_value": 7}, {"config": {"write_empty_chunks": True}}])
def test_any_write_does_what_it_does_without_nextpix(options):
    random, stores = np.random.default_rng(0), ({}, {})
    ours, plain = create(stores[0], **options), create(stores[1], serializer="auto", **options)
    for step in range(90):
        way = ("oindex", "oindex", "vindex", "blocks")[step % 4]
        if way == "oindex":
            index = tuple(random_index(random, length) for length in SHAPE)
        elif way == "vindex":
            index = np.unravel_index(random.permutation(plain.size)[:40], SHAPE)
        else:
            index = tuple(random.integers(3, size=3).tolist())
        values = random.integers(0, 999, np.shape(getattr(plain, way)[index])).astype(
            ">u2" if step % 5 else "u2"
        )
        for array in (ours, plain):
            getattr(array, way)[index] = values if step % 3 else plain.fill_value
        assert_exact(ours[...], plain[...])
        assert stores[0].keys() == stores[1].keys()


@pytest.mark.parametrize("shards", [None, (2, 8, 8)])
def test_slices_and_whole_chunks_in_any_order(shards):
    array, wanted = create({}, shards=shards), np.zeros(SHAPE, "u2")
    values = np.arange(wanted.size, dtype="u2").reshape(SHAPE)
    for step, index in enumerate([np.s_[1, :4, :4], np.s_[:], np.s_[2, 3:9, 1::2], np.s_[0, 9, 8]]):
        array[index] = wanted[index] = values[index] + step
        assert_exact(array[...], wanted)
    if not shards:
        order = [3, 1, 2, 0]
        array.oindex[0, order, :4] = wanted[0, order, :4] = values[1, :4, :4]
        assert_exact(array[...], wanted)


def test_an_array_of_no_axes():
    array = create({}, (), ())
    array[()] = 5
    assert array[()] == 5


def test_a_write_that_covers_a_damaged_chunk_repairs_it_even_at_the_edge(tmp_path):
    array, values = create(tmp_path), np.arange(270, dtype="u2").reshape(SHAPE)
    array[...] = values
    for name in ("c/0/0/0", "c/2/2/2"):
        (tmp_path / name).write_bytes(b"damaged")
    with pytest.raises(nextpix.CorruptDataError):
        array[2, 9, 8] = 1
    array[...] = values
    assert_exact(array[...], values)


@pytest.mark.parametrize(("fill", "bits"), [(np.nan, 0x7FC00123), (0, 0x80000000)])
def test_only_a_chunk_with_the_very_bits_of_the_fill_value_is_left_out(fill, bits):
    array = create(store := {}, (2, 70, 70), (1, 70, 70), "f4", fill_value=fill)
    values = np.full(array.shape, fill, "f4")
    values.view("u4")[1, 5, 5] = bits
    array[...] = values
    assert_exact(array[...], values)
    assert store.keys() == {"zarr.json", "c/1/0/0"}
