"""Arrays as users hand them over: any order, strides, byte order, dtype and shape."""

import numpy as np
import pytest
from made_arrays import NUMBERS, assert_exact, drawing, extremes, field, image, labels, round_trip
from numcodecs import zstd

import nextpix
from nextpix import SettingsError
from nextpix.api import encode_chunk
from nextpix.encoder import plain, segments
from nextpix.encoder.chunk import predictor_inputs
from nextpix.encoder.segments import near_cubes
from nextpix.grid import tiles, whole
from nextpix.runtime.threads import limit_threads
from nextpix.settings import Settings

pytestmark = pytest.mark.filterwarnings("error")


def test_fortran_order_comes_back_as_asked():
    array = np.asfortranarray(np.arange(35, dtype="u2").reshape(5, 7))
    assert round_trip(array) == round_trip(np.ascontiguousarray(array))
    blob = encode_chunk(array, Settings(), "F")
    assert_exact(result := nextpix.decode(blob), array)
    assert result.flags.f_contiguous and result.flags.writeable
    nextpix.decode(blob, out=(flat := bytearray(70)))
    assert flat == array.tobytes("F")


@pytest.mark.parametrize("array", [image(dtype="u1"), labels() > 50, field((64, 64)), image(dtype="i8")])
def test_views_give_the_bytes_of_their_copies(array):
    before = array.copy()
    read_only = np.broadcast_to(array, array.shape)
    unaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    for view in (
        array[::2, ::3],
        array[::-1],
        np.broadcast_to(array[0], (8, 64)),
        array,
        read_only,
        unaligned,
    ):
        assert round_trip(view) == round_trip(view.copy())
    assert_exact(array, before)


@pytest.mark.parametrize("kind", ["u2", "f4", "c8"])
def test_both_byte_orders_take_the_same_room(kind):
    array = (1000 + 300 * field((64, 64))).astype(kind)
    assert len(round_trip(array.astype(">" + kind))) == len(round_trip(array)) < array.nbytes


@pytest.mark.parametrize("dtype", NUMBERS)
def test_extremes_of_every_dtype(dtype):
    array = image((16, 16), dtype)
    array[5, : len(extremes(dtype))] = extremes(dtype)
    round_trip(array)
    round_trip(np.resize(extremes(dtype), (16, 16)))


def test_long_doubles_and_unusual_bools_keep_their_bytes():
    round_trip(field((8, 8)).astype(np.longdouble) / 3)
    round_trip(np.zeros((8, 8), np.clongdouble), abs_error=1)
    round_trip(labels().view(bool))


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]", "S4", "U2", "O", "V8", "u2,f4"])
def test_other_dtypes_are_refused_by_name(dtype):
    with pytest.raises(SettingsError, match="bool, integer, float and complex") as refusal:
        nextpix.encode(np.zeros((16, 16), dtype))
    assert str(np.dtype(dtype)) in str(refusal.value)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 32, 32),
        (2, 32, 32),
        (4, 1, 32),
        (4, 32, 1),
        (1, 1, 1),
        (1, 1, 3, 32, 32),
        (2,) * 12,
        (1,) * 62 + (9, 9),
    ],
)
def test_axes_of_any_length(shape):
    round_trip(image((int(np.prod(shape)),)).reshape(shape))


@pytest.mark.parametrize("shape", [(), (0,), (0, 0), (0, 4), (3, 0, 5)])
@pytest.mark.parametrize("settings", [{}, {"abs_error": 0.1}, {"rms_error": 0.1}])
def test_empty_and_scalar_arrays(shape, settings):
    round_trip(np.full(shape, 7, "u2"), **settings)


def test_any_buffer_of_the_right_size_is_filled():
    array = image((16, 16, 3), "u2")
    blob = nextpix.encode(array)
    strided = np.zeros((32, 16, 3), "u2")[::2]
    for out in (np.zeros_like(array), np.zeros(array.size, "u2"), bytearray(array.nbytes), strided):
        assert_exact(nextpix.decode(blob, out=out), array)
        assert np.asarray(out).tobytes() == array.tobytes()
    for out in (
        bytearray(array.nbytes - 1),
        bytearray(array.nbytes + 1),
        bytes(array.nbytes),
        strided.view("i2"),
        [0],
    ):
        with pytest.raises(SettingsError, match="out "):
            nextpix.decode(blob, out=out)


def test_any_buffer_holds_a_chunk():
    blob = nextpix.encode(image())
    for holder in (
        bytearray(blob),
        memoryview(blob),
        np.frombuffer(blob, "u1"),
        np.frombuffer(blob, "u1").repeat(2)[::2],
    ):
        assert_exact(nextpix.decode(holder), image())
    with pytest.raises(SettingsError, match="not str"):
        nextpix.decode("text")


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("side", [1, 4, 256])
def test_noise_grows_only_by_the_header(dtype, side):
    noise = np.frombuffer(np.random.default_rng(0).bytes(side * side * int(dtype[1])), dtype).reshape(
        side, side
    )
    blob = round_trip(noise)
    assert len(blob) - noise.nbytes <= nextpix.info(blob)["header_bytes"] <= 14


@pytest.mark.parametrize(("piece", "threads"), [(8, 1), (200, 1), (5000, 2)])
def test_far_repeats_are_no_larger_than_zstandard_makes_them(piece, threads, monkeypatch):
    monkeypatch.setattr(plain, "_LARGE", 1000)
    pool = image((20_000 // piece, piece), "u1")
    array = pool[np.random.default_rng(0).integers(len(pool), size=200_000 // piece)].reshape(400, 500)
    with limit_threads(threads):
        blob = round_trip(array, level="fast" if threads == 1 else "default")
    assert len(blob) <= len(zstd.compress(array.tobytes(), 1)) + nextpix.info(blob)["header_bytes"]


@pytest.mark.parametrize("size", [2**31, 2**32 + 1])
def test_chunks_past_the_limit_are_refused(size):
    with pytest.raises(SettingsError, match=r"at most 2147483647 bytes.*smaller chunks"):
        nextpix.encode(np.broadcast_to(np.uint8(0), (size,)))


def test_the_longest_header_is_within_the_stated_size():
    shape = (2,) * 12 + (128,) + (1,) * 51
    blob = nextpix.encode(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert nextpix.info(blob)["header_bytes"] <= 84


def test_info_describes_the_chunk():
    about = nextpix.info(
        nextpix.encode(field((40, 50)).astype(">f4"), level="fast", abs_error=0.01, keep=[-3, 1e20])
    )
    assert (about["shape"], about["dtype"]) == ((40, 50), np.dtype(">f4"))
    assert about["settings"] == {"level": "fast", "abs_error": 0.01, "keep": (-3, 1e20)}
    assert (about["format"], about["models"]) == (2, [])
    about = nextpix.info(nextpix.encode(field((40, 50))))
    assert (about["format"], [entry["name"] for entry in about["models"]]) == (1, ["intensity-default-2"])


@pytest.mark.parametrize(
    "array", [image((5, 90, 70)), field((100, 110)).astype("c8"), drawing((90, 100)), image((30_000,))]
)
def test_segments_do_not_depend_on_the_threads(array, monkeypatch):
    monkeypatch.setattr(segments, "_USUAL_SEGMENT", 5000)
    assert len(list(predictor_inputs(array, Settings()))) > 1
    with limit_threads(1):
        alone = round_trip(array)
    with limit_threads(3):
        assert round_trip(array) == alone


@pytest.mark.parametrize(
    "shape", [(4096, 4096), (256, 256, 256), (3000, 5000, 3), (10**8,), (2,) * 26, (1500, 1500)]
)
def test_segments_are_bounded_and_balanced(shape):
    pieces = list(tiles(whole(shape), near_cubes(shape, 1 << 21)))
    sizes = [np.broadcast_to(0, shape)[box].size for box in pieces]
    assert sum(sizes) == np.prod(shape) and len(sizes) % 2 == 0
    assert 0.95 * max(sizes) <= min(sizes) <= max(sizes) <= 1 << 21
