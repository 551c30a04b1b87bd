"""Where nextpix is an array's only codec, it has its own pipeline. zarr's is the yardstick."""

import asyncio
import threading
import time

import numpy as np
import pytest
import zarr
from stores.kit import assert_exact
from zarr.registry import fully_qualified_name, register_pipeline
from zarr.storage import MemoryStore, WrapperStore

import nextpix
import nextpix.numcodecs
import nextpix.zarr
from nextpix.stores.zarr_private import usual_pipeline
from nextpix.zarr.pipeline import AmongOthers, Pipeline
from nextpix.zarr.storage import codec_arguments

SHAPE, CHUNKS = (3, 10, 9), (1, 4, 4)
FAST = nextpix.zarr.Nextpix(level="fast").settings
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def create(store, shape=SHAPE, chunks=CHUNKS, dtype="u2", is_ours=True, zarr_format=3, **options):
    options |= codec_arguments(FAST, zarr_format) if is_ours else {}
    return zarr.create_array(
        store, shape=shape, chunks=chunks, dtype=dtype, zarr_format=zarr_format, **options
    )


def pipeline_of(array):
    return type(array._async_array.codec_pipeline)


def random_index(random, length):
    start = int(random.integers(length))
    kinds = [start, slice(None), slice(start, None, int(random.integers(1, 4))), slice(start + 1)]
    kinds += [random.permutation(length)[: start + 1], random.permutation(length) <= start]
    return kinds[random.integers(len(kinds))]


@pytest.mark.parametrize(
    ("is_wrapped", "options"),
    [
        (False, {}),
        (True, {"fill_value": 7}),
        (False, {"config": {"write_empty_chunks": True}}),
        (False, {"zarr_format": 2, "order": "F", "dtype": ">u2", "fill_value": 7}),
        (True, {"zarr_format": 2, "fill_value": None}),
    ],
    ids=str,
)
def test_any_selection_does_what_it_does_without_nextpix(is_wrapped, options):
    random, stores = np.random.default_rng(0), ({}, {})
    ours = create(WrapperStore(MemoryStore(stores[0])) if is_wrapped else stores[0], **options)
    plain = create(stores[1], is_ours=False, **options)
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
            getattr(array, way)[index] = values if step % 3 else plain.fill_value or 0
        assert_exact(*(np.asarray(getattr(array, way)[index]) for array in (ours, plain)))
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


@both_formats
def test_an_array_of_no_axes(zarr_format):
    array = create({}, (), (), zarr_format=zarr_format)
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


@both_formats
@pytest.mark.parametrize(("fill", "bits"), [(np.nan, 0x7FC00123), (0, 0x80000000)])
def test_only_a_chunk_with_the_very_bits_of_the_fill_value_is_left_out(fill, bits, zarr_format):
    array = create(store := {}, (2, 70, 70), (1, 70, 70), "f4", fill_value=fill, zarr_format=zarr_format)
    values = np.full(array.shape, fill, "f4")
    values.view("u4")[1, 5, 5] = bits
    array[...] = values
    assert_exact(array[...], values)
    assert store.keys() - {"zarr.json", ".zarray", ".zattrs"} == {array.metadata.encode_chunk_key((1, 0, 0))}


@pytest.mark.parametrize("shards", [None, (2, 8, 8)])
@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("c8", 0)])
def test_only_the_very_fill_value_is_left_out_beside_other_codecs(dtype, fill, compressors, shards):
    options = {"serializer": nextpix.zarr.Nextpix(level="fast"), "compressors": compressors, "shards": shards}
    array = create(store := {}, (2, 8, 8), dtype=dtype, is_ours=False, fill_value=fill, **options)
    array[...] = values = np.full(array.shape, fill, dtype)
    assert list(store) == ["zarr.json"]
    values.view("u4")[1, 1, 1] ^= 1 << 31
    array[...] = values
    array[1, 2, 2] = fill
    assert_exact(array[...], values)


@both_formats
def test_only_arrays_with_nextpix_alone_get_the_pipeline(zarr_format):
    zarr.config.reset()
    assert pipeline_of(create(store := {}, zarr_format=zarr_format)) is Pipeline
    zarr.config.reset()
    assert pipeline_of(zarr.open_array(store)) is Pipeline
    assert pipeline_of(create({}, is_ours=False, zarr_format=zarr_format)) is usual_pipeline()
    followed = (
        {"serializer": nextpix.zarr.Nextpix()}
        if zarr_format == 3
        else {"filters": nextpix.numcodecs.Nextpix()}
    )
    assert pipeline_of(create({}, is_ours=False, zarr_format=zarr_format, **followed)) is AmongOthers


@both_formats
def test_a_pipeline_that_the_user_chose_stays_and_stores_the_same_bytes(zarr_format):
    class Chosen(usual_pipeline()):
        pass

    register_pipeline(Chosen)
    stores, values = ({}, {}), np.arange(270, dtype="u2").reshape(SHAPE)
    with zarr.config.set({"codec_pipeline.path": fully_qualified_name(Chosen)}):
        array = create(stores[0], zarr_format=zarr_format)
    assert pipeline_of(array) is Chosen
    array[...] = create(stores[1], zarr_format=zarr_format)[...] = values
    theirs, ours = ({key: content.to_bytes() for key, content in store.items()} for store in stores)
    assert theirs == ours


def test_after_a_failure_nothing_more_is_written():
    class Failing(WrapperStore):
        async def set(self, key, value):
            if key == "c/0/0/1":
                raise OSError("no space")
            await super().set(key, value)

    array = create(Failing(MemoryStore(store := {})), (90, 8, 8))
    with pytest.raises(OSError, match="no space"):
        array[...] = 1
    written = set(store)
    time.sleep(0.05)
    assert set(store) == written and len(written) < 100


@both_formats
def test_a_mask_hides_no_chunk(zarr_format):
    array = create({}, zarr_format=zarr_format, fill_value=7)
    array[...] = np.ma.array(np.ones(SHAPE, "u2"), mask=True, fill_value=7)
    assert (array[...] == 1).all()


def test_a_cancelled_write_stores_nothing_afterwards(tmp_path, monkeypatch):
    array, encode, began = (
        create(tmp_path, (4, 4), (4, 4)),
        nextpix.zarr.codec.encode_chunk,
        threading.Event(),
    )

    def slow_at_first(*arguments):
        if not began.is_set():
            began.set()
            time.sleep(0.2)
        return encode(*arguments)

    async def give_up_and_write_again():
        first = asyncio.create_task(array._async_array.setitem(..., 1))
        await asyncio.to_thread(began.wait)
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        await array._async_array.setitem(..., 2)

    monkeypatch.setattr(nextpix.zarr.codec, "encode_chunk", slow_at_first)
    asyncio.run(give_up_and_write_again())
    time.sleep(0.3)
    assert (array[...] == 2).all()


def test_only_zarrs_own_thread_changes_a_store_in_memory():
    """It may be listing the keys."""
    threads = set()

    class Watched(dict):
        def __setitem__(self, key, value):
            threads.add(threading.get_ident())
            super().__setitem__(key, value)

    layout = {"shape": (4, 8, 8), "dtype": "u2", "maxshape": (None, 8, 8), "level": "fast"}
    live = nextpix.zarr.create_array(MemoryStore(Watched()), **layout)
    live[...] = 1
    live.append(np.ones((1, 8, 8), "u2"))
    assert len(threads) == 1 and live[...].sum() == 5 * 64


def test_threads_do_not_mix_up_the_chunks_of_a_shard():
    """Under zarr 3.1.2, which collects them in one buffer."""
    frames = np.random.default_rng(0).integers(0, 60000, (64, 256, 256), "u2")
    array = create({}, frames.shape, (1, 256, 256), shards=frames.shape)
    array[...] = frames
    assert_exact(array[...], frames)


def test_zarrs_limit_on_threads_holds(monkeypatch):
    threads, encode = set(), nextpix.zarr.codec.encode_chunk

    def watched(*arguments):
        threads.add(threading.get_ident())
        return encode(*arguments)

    monkeypatch.setattr(nextpix.zarr.codec, "encode_chunk", watched)
    monkeypatch.setattr("zarr.core.sync._executor", object())  # or zarr would keep the limit for good
    with zarr.config.set({"threading.max_workers": 1}):
        create({}, shards=(1, 8, 8))[...] = 1
    assert len(threads) == 1


@both_formats
@pytest.mark.parametrize("options", [{}, {"abs_error": 3, "fill_value": 7}, {"chunks": (2, 10, 9)}], ids=str)
def test_the_writers_array_appends_what_zarr_would(tmp_path, zarr_format, options):
    layout = {"shape": (0, 10, 9), "dtype": "u2", "maxshape": (None, 10, 9), "attributes": {"é": 1}}
    live, other = (
        nextpix.zarr.create_array(tmp_path / name, **layout, level="fast", zarr_format=zarr_format, **options)
        for name in "ab"
    )
    frames = np.random.default_rng(0).integers(0, 99, (9, 10, 9), "u2")
    frames[2:4] = live.fill_value
    for part in (*np.split(frames, [2, 4, 5, 6, 8]), frames[:1].astype("i8"), frames[3:4], frames[:2]):
        assert live.append(part) == zarr.Array.append(other, part) == live.shape
        live[0, 0, 0] = other[0, 0, 0] = 50
    ours, theirs = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        for root in (tmp_path / "a", tmp_path / "b")
    )
    assert ours == theirs
    assert_exact(live[...], other[...])


def test_a_frame_that_cannot_be_stored_does_not_lengthen_the_array(tmp_path):
    live = nextpix.zarr.create_array(
        tmp_path, shape=(0, 8, 8), dtype="u2", maxshape=(None, 8, 8), level="fast"
    )
    (tmp_path / "c").write_text("in the way of the chunks")
    with pytest.raises(OSError):
        live.append(np.ones((1, 8, 8), "u2"))
    assert live.shape == zarr.open_array(tmp_path).shape == (0, 8, 8)
