"""What every codec must do, whichever store it sits in."""

import numpy as np
import pytest
from stores.kit import (
    HDF5,
    MAIN_ROUTES,
    ROUTES,
    SHARDS,
    WRITER_ROUTES,
    ZARR2,
    ZARR2_F,
    ZARR3,
    assert_exact,
    largest_error,
    name_of,
    picture,
    read,
    store,
)

import nextpix
import nextpix.numcodecs
from nextpix.format.chunk import describe_chunk

every_route = pytest.mark.parametrize("route", ROUTES, ids=name_of)
main_routes = pytest.mark.parametrize("route", MAIN_ROUTES, ids=name_of)
DTYPES = [
    "?",
    "u1",
    "i1",
    "<u2",
    ">i2",
    "<u4",
    ">u4",
    "<i8",
    ">u8",
    "<f2",
    "<f4",
    ">f4",
    "<f8",
    "<c8",
    ">c16",
]


def random_case(random):
    shape = tuple(random.integers(1, [200, 40, 14, 7][ndim := random.integers(4)], ndim + 1).tolist())
    dtype = np.dtype(random.choice(DTYPES))
    if dtype.kind != "b" and random.random() < 0.4:
        array = np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    else:
        array = picture(shape, "f8", random.integers(99), centre=50, swing=40)
        array = (array > 50 if dtype.kind == "b" else array).astype(dtype)
    layouts = [array, np.asfortranarray(array), array[::-1], np.repeat(array, 2, -1)[..., ::2]]
    chunks = tuple(int(random.integers((length + 1) // 2, length + 2)) for length in shape)
    return layouts[random.integers(4)], chunks


@every_route
def test_any_array_comes_back_exactly(route, tmp_path):
    random = np.random.default_rng(ROUTES.index(route))
    for n in range(15):
        array, chunks = random_case(random)
        assert_exact(store(route, tmp_path / str(n), array, chunks), array, route.keeps_byte_order)


@pytest.mark.parametrize("route", WRITER_ROUTES, ids=name_of)
def test_any_array_comes_back_exactly_from_the_writers(route, tmp_path):
    random = np.random.default_rng(100 + ROUTES.index(route))
    for n in range(15):
        array, chunks = random_case(random)
        route.write(tmp_path / str(n), data=array, chunks=chunks)
        assert_exact(read(route, tmp_path / str(n)), array, route.keeps_byte_order)


@every_route
def test_fortran_ordered_input(route, tmp_path):
    array = np.asfortranarray(np.arange(35, dtype="u2").reshape(5, 7))
    assert_exact(store(route, tmp_path / "a", array), array)


@main_routes
@pytest.mark.parametrize("kind", ["u2", "f4"])
def test_byte_order_changes_neither_values_nor_size(route, kind, tmp_path):
    sizes = []
    for n, order in enumerate("<>"):
        array = picture((64, 64), order + kind)
        assert_exact(store(route, tmp_path / str(n), array), array, route.keeps_byte_order)
        sizes += route.chunk_sizes(tmp_path / str(n))
    assert sizes[0] == pytest.approx(sizes[1], abs=4)


@main_routes
def test_axes_of_length_one(route, tmp_path):
    bands = picture((4, 32, 32))
    for n, chunks in enumerate([(1, 32, 32), (2, 32, 32), (3, 32, 32), (4, 1, 32), (4, 32, 1)]):
        assert_exact(store(route, tmp_path / str(n), bands, chunks), bands)
    assert_exact(store(route, tmp_path / "samples", bands[:2, :3, :4], (1, 1, 1)), bands[:2, :3, :4])
    assert_exact(store(route, tmp_path / "five", bands[None, None, :3]), bands[None, None, :3])


@every_route
def test_slices_and_partial_writes(route, tmp_path):
    images = picture((4, 16, 16, 3), "u1")
    store(route, tmp_path / "a", images, (1, 16, 16, 3))
    with route.open(tmp_path / "a") as stored:
        stored[1:3, 5:9, 2] = images[1:3, 5:9, 2] = 7
    with route.open(tmp_path / "a") as stored:
        for key in [0, slice(2), slice(None), (slice(1, 4, 2), 7, slice(3, 9))]:
            assert_exact(stored[key], images[key])


@main_routes
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_noise_grows_by_no_more_than_a_header(route, dtype, tmp_path):
    for side in (1, 4, 256):
        noise = np.random.default_rng(side).integers(1, np.iinfo(dtype).max, (side, side), dtype)
        assert_exact(store(route, tmp_path / str(side), noise), noise)
        assert route.chunk_sizes(tmp_path / str(side))[0] <= noise.nbytes + 32


def test_every_interface_sees_the_image(tmp_path):
    from skimage.data import camera

    image = camera()[100:300, 100:356]
    sizes = [len(nextpix.numcodecs.Nextpix().encode(image))]
    for route in (ZARR3, ZARR2, ZARR2_F, HDF5):
        store(route, tmp_path / route.name, image)
        sizes += route.chunk_sizes(tmp_path / route.name)
    assert sizes == pytest.approx([len(nextpix.encode(image))] * 5, rel=0.01)
    assert max(sizes) < 0.7 * image.nbytes


@pytest.mark.parametrize("route", [ZARR3, SHARDS, HDF5], ids=name_of)
@pytest.mark.parametrize("dtype", ["S4", "i2,f4"])
@pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")
def test_other_dtypes_are_refused_at_creation(route, dtype, tmp_path):
    with pytest.raises(ValueError, match="integer"):
        route.create(tmp_path / "a", (4, 4), dtype, (4, 4), fill=None)


@pytest.mark.parametrize("route", [ZARR3, SHARDS, HDF5], ids=name_of)
@pytest.mark.parametrize("size", [2**31, 2**32 + 1])
def test_huge_chunks_are_refused_at_creation(route, size, tmp_path):
    with pytest.raises(ValueError, match=r"smaller chunks|4GB|2\^32"):
        route.create(tmp_path / "a", (size,), "u1", (size,))


@pytest.mark.parametrize("route", MAIN_ROUTES, ids=name_of)
def test_a_chunk_from_another_array_is_refused(route, tmp_path):
    store(route, tmp_path / "a", picture((8, 32)))
    for other in (picture((32, 8)), picture((8, 32), "i2"), picture((8, 16))):
        blob = nextpix.encode(other)
        assert describe_chunk(blob)["shape"] == other.shape
        with route.open(tmp_path / "a") as stored:
            if route is HDF5:
                stored.id.write_direct_chunk((0, 0), blob)
            else:
                (tmp_path / "a" / stored.metadata.encode_chunk_key((0, 0))).write_bytes(blob)
        with pytest.raises(OSError if route is HDF5 else nextpix.CorruptDataError, match=r"\(8, 32\)"):
            read(route, tmp_path / "a")


@pytest.mark.parametrize("route", [ZARR2, ZARR2_F], ids=name_of)
def test_format_2_reads_a_chunk_in_any_order_or_as_plain_bytes(route, tmp_path):
    image = picture((8, 8))
    route.create(tmp_path / "a", image.shape, image.dtype, image.shape)
    for given in (image, np.asfortranarray(image), image.astype(">u2"), image.tobytes(route.order)):
        (tmp_path / "a/0.0").write_bytes(nextpix.numcodecs.Nextpix().encode(given))
        assert_exact(read(route, tmp_path / "a"), image)


@every_route
@pytest.mark.parametrize("settings", [{}, {"abs_error": 20}, {"rel_error": 0.1}], ids=str)
def test_padding_reads_as_fill_after_growing(route, settings, tmp_path):
    image = picture((33, 47), centre=30000)
    store(route, tmp_path / "a", image, (32, 32), fill=77, **settings)
    with route.open(tmp_path / "a") as stored:
        stored.resize((64, 64))
    grown = read(route, tmp_path / "a")
    allowed = settings.get("abs_error", 0) + settings.get("rel_error", 0) * image
    assert (np.abs(grown[:33, :47].astype(int) - image) <= allowed).all()
    assert (grown[33:] == 77).all() and (grown[:, 47:] == 77).all()


@main_routes
@pytest.mark.parametrize("setting", ["abs_error", "rel_error"])
def test_loss_does_not_pile_up_over_partial_writes(route, setting, tmp_path):
    image = picture((64, 64), "f4", centre=3, swing=1) / 3
    route.create(tmp_path / "a", image.shape, image.dtype, image.shape, **{setting: 0.01})
    edits = [(row, image[row]) for row in range(64)] + [((5, 5), np.float32(n / 7)) for n in range(100)]
    for key, values in edits:
        with route.open(tmp_path / "a") as stored:
            stored[key] = image[key] = values
    error = np.abs(read(route, tmp_path / "a").astype("f8") - image)
    assert error.max() > 0.001
    assert (error <= 0.01 * (1 if setting == "abs_error" else np.abs(image.astype("f8")))).all()


@every_route
def test_fill_and_kept_values_stay_and_nothing_turns_into_them(route, tmp_path):
    for n, fill in enumerate([np.float32(4), np.float32(-9999.9)]):
        image = np.linspace(-3, 3, 1024, dtype="f4").reshape(32, 32) + fill
        image[3, :6] = [fill, np.nan, np.inf, -np.inf, 0, 2.5]
        got = store(route, tmp_path / str(n), image, fill=fill, abs_error=1, keep=(2.5,))
        assert_exact(got[3, :6], image[3, :6])
        assert np.array_equal(got == fill, image == fill) and np.array_equal(got == 2.5, image == 2.5)
        assert 0.1 < largest_error(got[4:], image[4:]) <= 1


@every_route
def test_bounds_hold_for_any_array(route, tmp_path):
    random = np.random.default_rng(200 + ROUTES.index(route))
    for n in range(8):
        dtype = random.choice(["u1", ">i2", "i4", "f2", "f4", ">f8"])
        array = picture(tuple(random.integers(2, 20, random.integers(2, 4)).tolist()), dtype, n)
        bound = 10 ** random.uniform(-3, 1.5)
        chunks = tuple(length // 2 + 1 for length in array.shape)
        assert largest_error(store(route, tmp_path / str(n), array, chunks, abs_error=bound), array) <= bound


@main_routes
@pytest.mark.parametrize("setting", ["rms_error", "bottleneck"])
def test_codecs_refuse_loss_that_would_pile_up(route, setting, tmp_path):
    with pytest.raises(nextpix.SettingsError, match=r"nextpix\.(zarr\.create_array|hdf5\.create_dataset)"):
        route.create(tmp_path / "a", (8, 8), "u1", (8, 8), **{setting: 2})
