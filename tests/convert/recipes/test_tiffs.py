"""A TIFF comes back: byte for byte, or with the same samples and every other byte."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from convert.recipes.originals import outside_the_strips, there_and_back, write_tiff
from convert.samples import image
from PIL import Image

from nextpix import CorruptDataError
from nextpix.convert import convert, open_arrays, restore
from nextpix.convert.content import record
from nextpix.convert.formats import open_source
from nextpix.convert.recipes import packing

TIFFS = {
    "stack": (image((3, 2, 40, 48)), {}),
    "big-endian ImageJ": (image((3, 40, 48), "f4"), {"byteorder": ">", "imagej": True}),
    "tiles": (image((2, 50, 70), "i2"), {"tile": (32, 48), "bigtiff": True}),
    "planar": (
        image((3, 50, 70), "u1"),
        {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 7},
    ),
    "colour tiles": (image((50, 70, 3)), {"photometric": "rgb", "tile": (32, 32), "byteorder": ">"}),
    "volume tiles": (image((5, 40, 40), "u1"), {"tile": (2, 32, 32), "volumetric": True}),
    "bits": (image((90, 93)) > 700, {"photometric": "miniswhite"}),
    "complex": (image((40, 40), "c8"), {"metadata": None}),
}


@pytest.mark.parametrize("store", ["t.zarr", "t.h5"])
@pytest.mark.parametrize("kind", TIFFS)
def test_an_uncompressed_tiff_comes_back_byte_for_byte(tmp_path, kind, store):
    array, writing = TIFFS[kind]
    source = write_tiff(tmp_path / "Näme 1.TIF", array, **writing)
    verdict, back = there_and_back(source, store, chunks=[19] * array.ndim)
    assert verdict == "exact" and back.read_bytes() == source.read_bytes()
    with open_arrays(tmp_path / store) as arrays:
        assert np.array_equal(next(iter(arrays.values()))[...], array)
    with open_source(tmp_path / store) as written:  # the samples are not kept twice
        assert record.read(written).attachments["recipe"].size < 1200


COMPRESSED = [
    ("stack", {"compression": "zlib", "predictor": True, "rowsperstrip": 16}),
    ("big-endian ImageJ", {"compression": "zlib", "predictor": True}),
    ("tiles", {"compression": "zstd"}),
    ("planar", {"compression": "packbits"}),
    ("colour tiles", {"compression": "lzw", "predictor": True}),
    ("volume tiles", {"compression": "lzma"}),
    ("bits", {"compression": "zlib"}),
]


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize(("kind", "compression"), COMPRESSED)
def test_a_compressed_tiff_keeps_its_samples_and_every_other_byte(
    tmp_path, monkeypatch, kind, compression, grows
):
    array, writing = TIFFS[kind]
    source = write_tiff(tmp_path / "a.tif", array, **writing, **compression)
    if grows:  # as another version of zlib might
        monkeypatch.setattr(imagecodecs, "deflate_encode", lambda content, level: zlib.compress(content, 0))
        monkeypatch.setattr(
            packing.zlib, "compress", lambda content, level, real=zlib.compress: real(content, 0)
        )
    verdict, back = there_and_back(source)
    assert verdict == "same content" and outside_the_strips(back) == outside_the_strips(source)
    assert np.array_equal(tifffile.imread(back), array)
    assert (back.stat().st_size > source.stat().st_size) == (grows and compression["compression"] == "zlib")
    assert kind == "volume tiles" or np.array_equal(  # libtiff reads no volumes
        imagecodecs.tiff_decode(back.read_bytes()), imagecodecs.tiff_decode(source.read_bytes())
    )


def test_pages_that_the_description_does_not_count_and_thumbnails_are_kept(tmp_path):
    stack = image((7, 40, 40))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(stack, metadata=None, compression="zlib", description="ImageJ=1.53t\nimages=4\nframes=4\n")
    with tifffile.TiffWriter(tmp_path / "b.tif", ome=False) as file:
        file.write(stack[0], metadata=None, description="ImageJ=1.53t\n")
        file.write(stack[1, :8, :8], metadata=None)
    assert np.array_equal(tifffile.imread(there_and_back(tmp_path / "a.tif")[1], is_imagej=False), stack)
    assert np.array_equal(zarr.open_array(tmp_path / "t.zarr"), stack)
    assert there_and_back(tmp_path / "b.tif", "b.zarr")[1].read_bytes() == (tmp_path / "b.tif").read_bytes()


def test_a_padded_last_strip_and_absent_tiles(tmp_path):
    array = image(dtype="u1")
    write_tiff(tmp_path / "a.tif", array, compression="zlib", rowsperstrip=16, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(50)
    assert np.array_equal(Image.open(there_and_back(tmp_path / "a.tif")[1]), array[:50])
    assert np.array_equal(zarr.open_array(tmp_path / "t.zarr"), array[:50])
    tiles, mark = iter([image(dtype="f4"), None, None, None]), [(42113, "s", 0, "-1.#INF", True)]
    write_tiff(
        tmp_path / "b.tif",
        tiles,
        shape=(128, 128),
        dtype="f4",
        tile=(64, 64),
        compression="zlib",
        extratags=mark,
    )
    there_and_back(tmp_path / "b.tif", "b.zarr")
    assert np.all(zarr.open_array(tmp_path / "b.zarr")[64:] == -np.inf)


def test_a_scan_that_two_decoders_read_differently_is_not_trusted(tmp_path, monkeypatch):
    Image.fromarray(image((80, 80)) > 700).save(tmp_path / "a.tif", compression="tiff_lzw")
    real = imagecodecs.tiff_decode
    monkeypatch.setattr(imagecodecs, "tiff_decode", lambda content: ~real(content))
    with pytest.raises(CorruptDataError, match="libtiff"):
        convert(tmp_path / "a.tif", tmp_path / "t.zarr")


@pytest.mark.parametrize("as_text", [False, True])
def test_a_file_with_its_own_table_of_offsets_is_not_packed_anew(tmp_path, as_text):
    (tmp_path / "in").mkdir()
    source = write_tiff(tmp_path / "in/a.tif", image((4, 90, 90)), compression="zlib")
    with tifffile.TiffFile(source) as file:
        offsets = [page.dataoffsets[0] for page in file.pages]
    with open(source, "ab") as file:
        file.write(str(offsets).encode() if as_text else struct.pack(">4Q", *offsets))
    (report,) = convert(tmp_path / "in", tmp_path / "out").files
    assert report.verdict == "copied" and "own table" in report.reason
    verdict, back = there_and_back(source)
    assert verdict == "exact" and back.read_bytes() == source.read_bytes()


def test_a_compressed_tiff_near_its_limit_is_copied(tmp_path):
    (tmp_path / "in").mkdir()
    source = write_tiff(tmp_path / "in/a.tif", image(), compression="zlib")
    with open(source, "ab") as file:
        file.truncate(2**32 - 5000)
    with open_source(source) as opened:
        assert "4 GiB" in opened.place().unplaced and not list(opened.place().spans())


@pytest.mark.parametrize(
    ("array", "writing"),
    [
        (image((40, 40), "u1"), {"photometric": "miniswhite", "extratags": [(274, "H", 1, 4, True)]}),
        (image((40, 40), "u1"), {"photometric": "palette", "colormap": image((3, 256)) * 9}),
        (image((40, 40, 4), "u1"), {"photometric": "separated", "resolution": (99, 99)}),
        (image((3, 40, 40), "u1"), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_ome_tiff_from_a_plain_tiff_looks_the_same(tmp_path, monkeypatch, array, writing):
    monkeypatch.setattr("nextpix.convert.formats.tiff.ome_export._LARGEST_PLANE", 2000)
    convert(
        write_tiff(tmp_path / "a.tif", array, metadata=None, **writing), tmp_path / "t.zarr", level="fast"
    )
    restore(tmp_path / "t.zarr", tmp_path / "b.ome.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as first, tifffile.TiffFile(tmp_path / "b.ome.tif") as second:
        assert second.is_ome and np.array_equal(second.asarray(), array)
        assert second.pages[0].is_tiled == (writing["photometric"] == "separated")
        for name in (
            "PhotometricInterpretation",
            "ColorMap",
            "Orientation",
            "XResolution",
            "PlanarConfiguration",
        ):
            np.testing.assert_equal(second.pages[0].tags.valueof(name), first.pages[0].tags.valueof(name))
