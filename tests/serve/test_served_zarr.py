"""zarr stores, as tensorstore, zarr-python and xarray see them over HTTP."""

import os
import shutil
import zipfile
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from serve.serving import IMAGE, UNREADABLE, ask, document, fetched, flip_a_bit, opened
from stores.kit import users_model

import nextpix.numcodecs
import nextpix.zarr
from nextpix import convert

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
FROZEN = Path(__file__).parent.parent / "frozen"
CHUNKS, SHARDS = (1, 32, 32), (2, 64, 64)
OURS = {"serializer": nextpix.zarr.Nextpix(level="fast"), "compressors": None}
OURS_2 = {"zarr_format": 2, "compressors": nextpix.numcodecs.Nextpix(level="fast")}


def shard_codec(**options):
    codec = zarr.codecs.ShardingCodec(chunk_shape=CHUNKS, codecs=[OURS["serializer"]], **options)
    return {"chunks": SHARDS, "serializer": codec, "compressors": None}


LAYOUTS = {
    "format 3": OURS,
    "dotted keys": OURS | {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "with a checksum": OURS | {"compressors": zarr.codecs.Crc32cCodec()},
    "transposed": OURS | {"filters": zarr.codecs.TransposeCodec(order=(0, 2, 1)), "chunks": (1, 32, 48)},
    "shards": OURS | {"shards": SHARDS},
    "index first": shard_codec(index_location="start"),
    "bare index": shard_codec(index_codecs=[zarr.codecs.BytesCodec()]),
    "shards within a checksum": shard_codec() | {"compressors": zarr.codecs.Crc32cCodec()},
    "Zstandard": {},
    "Zstandard shards": {"shards": SHARDS},
    "raw big-endian": {"serializer": zarr.codecs.BytesCodec(endian="big"), "compressors": None},
    "format 2": OURS_2,
    "format 2 big-endian": OURS_2 | {"dtype": ">u2"},
    "format 2 in F order": OURS_2 | {"order": "F", "chunks": (2, 32, 48)},
    "format 2 nested": OURS_2 | {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "format 2 filtered": {
        "zarr_format": 2,
        "filters": numcodecs.Delta("u2"),
        "compressors": numcodecs.LZMA(),
    },
}


def write(layout, planes=3):
    options = {"shape": IMAGE.shape, "dtype": "u2", "chunks": CHUNKS, "fill_value": 7} | LAYOUTS[layout]
    array = zarr.create_array("a.zarr", **options)
    array[:planes] = IMAGE[:planes]
    return array


def first_file(array):
    return Path("a.zarr", array.metadata.encode_chunk_key((0, 0, 0)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_in_its_own_format_with_its_gaps(url, layout):
    array, expected = write(layout, planes=1), IMAGE.copy()
    expected[1:] = 7
    assert np.array_equal(fetched(url + "a.zarr", array.metadata.zarr_format), expected)
    assert np.array_equal(zarr.open_array(url + "a.zarr", mode="r")[...], expected)


def test_only_chunks_that_were_written_exist(url):
    write("shards", planes=1)
    corner = np.pad(IMAGE[0, 32:, 64:], [(0, 14), (0, 26)], constant_values=7)
    assert ask(url + "a.zarr/c/0/1/2").body == corner.tobytes()
    for key in ("/1/0/0", "/2/0/0", "/3/0/0", "/0/0", "/0/00/0", "/0/-1/0", ".0.0.0", "/0/0/" + "9" * 5000):
        assert ask(url + "a.zarr/c" + key).status == 404, key


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_bit_of_every_kind_of_number_arrives(url, zarr_format):
    odd = np.array([[0x7FC00001, 0xFFC12345], [0x80000000, 0x7F800000]], "u4").view("f4")
    arrays = [odd, IMAGE > 80, IMAGE * (1 + 2j), -IMAGE.astype("i8"), np.array(3.5), np.zeros((0, 4), "u1")]
    for number, values in enumerate(arrays):
        nextpix.zarr.create_array(f"{number}.zarr", data=values, zarr_format=zarr_format, level="fast")
        back = fetched(f"{url}{number}.zarr", zarr_format)
        assert (back.shape, back.dtype, back.tobytes()) == (values.shape, values.dtype, values.tobytes())


@pytest.mark.parametrize("layout", ["format 3", "format 2", "shards", "index first", "Zstandard shards"])
@pytest.mark.parametrize("harm", ["emptied", "cut", "flipped", "dangling", "folder"])
def test_a_damaged_chunk_is_an_error_at_once(url, layout, harm):
    array = write(layout)
    path = first_file(array)
    if harm == "flipped":
        flip_a_bit(path, -9)
    elif harm in ("emptied", "cut"):
        os.truncate(path, 0 if harm == "emptied" else 16 * 8 + 4)  # the length of a shard's index
    else:
        path.unlink()
        path.mkdir() if harm == "folder" else path.symlink_to("gone")
    served = opened(url + "a.zarr", array.metadata.zarr_format)
    with pytest.raises(ValueError, match=str(UNREADABLE)):
        served.read().result(60)
    assert np.array_equal(served[2].read().result(), IMAGE[2])


def test_zarr_python_and_browsers_see_the_error_too(url):
    flip_a_bit(first_file(write("format 3")), -9)
    with pytest.raises(Exception, match=str(UNREADABLE)):
        zarr.open_array(url + "a.zarr", mode="r")[...]
    response = ask(url + "a.zarr/c/0/0/0")
    assert response.headers["Access-Control-Allow-Origin"] == "*"  # or Neuroglancer would show fill
    assert b"a.zarr/c/0/0/0" in response.body and b"damaged" in response.body


@pytest.mark.parametrize("name", ["zarr2", "zarr3-shards"])
def test_zipped_stores_of_the_first_release(url, name):
    shutil.copy(FROZEN / "stores-1" / f"{name}.zip", "store.zip")
    shutil.unpack_archive("store.zip", "unpacked")
    direct = dict(zarr.open_group("unpacked", mode="r").arrays())
    assert direct and direct.keys() == set(zarr.open_group(url + "store.zip", mode="r"))
    for path, array in direct.items():
        back = fetched(f"{url}store.zip/{path}", array.metadata.zarr_format)
        assert back.astype(array.dtype).tobytes() == np.asarray(array[...], array.dtype).tobytes()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_shards_in_a_zipped_folder(url, compression):
    write("shards")
    with zipfile.ZipFile("A.ZIP", "w", compression) as archive:
        for path in Path("a.zarr").rglob("*"):
            archive.write(path)
    assert np.array_equal(fetched(url + "A.ZIP"), IMAGE)


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": SHARDS}])
def test_a_users_model_stays_on_the_server(url, options):
    nextpix.zarr.create_array("a.zarr", data=IMAGE, chunks=CHUNKS, model=users_model(), **options)
    assert np.array_equal(fetched(url + "a.zarr", options.get("zarr_format", 3)), IMAGE)
    assert len(ask(url + "a.zarr/" + (".zarray" if "zarr_format" in options else "zarr.json")).body) < 1000


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidated", [True, False])
def test_xarray_reads_a_dataset_as_strict_json(url, zarr_format, consolidated):
    times, names = np.arange(3).astype("M8[D]").astype("M8[ns]"), np.array(["a", "é", "bc"], object)
    dataset = xarray.Dataset(
        {"débit moyen": (("t", "y", "x"), np.where(IMAGE > 60, IMAGE, np.nan), {"valid_max": np.inf})},
        {"t": times, "station": ("t", names)},
    )
    encoding = {"compressors": OURS_2["compressors"]} if zarr_format == 2 else OURS
    dataset["débit moyen"].encoding = encoding | {"missing_value": np.nan}
    dataset.to_zarr("a.zarr", zarr_format=zarr_format, consolidated=consolidated)
    summary = document(url + "a.zarr/" + (".zmetadata" if zarr_format == 2 else "zarr.json"))
    assert "nextpix" not in str(summary)
    served = xarray.open_zarr(url + "a.zarr", consolidated=True).load()
    xarray.testing.assert_equal(served, dataset)
    assert served["débit moyen"].attrs == {"valid_max": "Infinity"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_nested_groups_are_listed_even_where_the_stored_summary_is_stale(url, zarr_format):
    root = zarr.open_group("a.zarr", zarr_format=zarr_format)
    zarr.consolidate_metadata("a.zarr")
    for path in ("a/x", "a/b/y", "a b/z", "c"):
        root.create_array(path, data=IMAGE)
    root.create_group("empty")
    Path("a.zarr/a/b/up").symlink_to("..")
    found = dict(zarr.open_consolidated(url + "a.zarr", mode="r").members(max_depth=None))
    assert found.keys() == {"a", "a/x", "a/b", "a/b/y", "a b", "a b/z", "c", "empty"}
    assert np.array_equal(found["a b/z"], IMAGE)


def test_a_member_with_damaged_metadata_does_not_vanish(url):
    zarr.open_group("a.zarr").create_array("x", data=IMAGE)
    os.truncate("a.zarr/x/zarr.json", 20)
    with pytest.raises(Exception, match=str(UNREADABLE)):
        zarr.open_group(url + "a.zarr", mode="r").members()


def test_an_array_may_grow_while_it_is_served(url):
    array = write("format 3")
    assert fetched(url + "a.zarr").shape == IMAGE.shape
    array.append(IMAGE)
    assert np.array_equal(fetched(url + "a.zarr"), np.concatenate([IMAGE, IMAGE]))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_metadata_is_as_stored(url, zarr_format):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for _ in range(2):
            file.write(IMAGE, photometric="minisblack", metadata={"axes": "CYX", "PhysicalSizeX": 0.1})
    convert.convert("a.ome.tif", "a.ome.zarr", level="fast", zarr_format=zarr_format)
    served, direct = (zarr.open_group(place + "a.ome.zarr/1", mode="r").attrs.asdict() for place in (url, ""))
    assert "multiscales" in str(direct) and served == direct
    assert np.array_equal(fetched(url + "a.ome.zarr/1/0", zarr_format), IMAGE)
    xml = "a.ome.zarr/OME/METADATA.ome.xml"
    assert ask(url + xml).body == Path(xml).read_bytes()
