"""A converted file comes back: byte for byte, or with the same samples and every other byte."""

import dataclasses
import io
import shutil
import struct
import zipfile
import zlib
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run
from PIL import Image

from nextpix import CorruptDataError, NextpixError, SettingsError
from nextpix.convert import convert, info, open_arrays, options, restore, verify
from nextpix.convert.content import record
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats import open_source
from nextpix.convert.formats.tiff import placement
from nextpix.convert.recipes import packing, spans, steps
from nextpix.convert.write import chunk_job

TAIL = b"a vendor's calibration table"


def there_and_back(source, store="t.zarr", **settings):
    """The verdict and the restored file, which is made while the source is out of reach."""
    store, back = source.with_name(store), source.with_name("back " + source.name)
    report = convert(source, store, level="fast", **settings).files[0]
    assert verify(source, store).ok
    hidden = source.rename(source.with_name("hidden"))
    assert verify(store).ok and restore(store, back).ok and verify(store, back).ok
    hidden.rename(source)
    assert verify(store).files[0].verdict == info(store)[0].verdict == report.verdict
    return report.verdict, back


def write_tiff(path, array, **writing):
    tifffile.imwrite(path, array, **{"photometric": "minisblack"} | writing)
    with open(path, "ab") as file:
        file.write(TAIL)
    return path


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


def outside_the_strips(path):
    """The file's bytes up to its tail, with the strips and the two tables of them blanked."""
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:
        for page in file.pages:
            page = page.aspage()
            tables = [
                (tag.valueoffset, tag.valuebytecount) for tag in page.tags if tag.code in (273, 279, 324, 325)
            ]
            for start, size in (*tables, *zip(page.dataoffsets, page.databytecounts, strict=True)):
                content[start : start + size] = bytes(size)
    return content[: content.index(TAIL) + len(TAIL)]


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


@pytest.mark.parametrize("settings", [{}, {"abs_error": 2}])
def test_a_readers_mistake_costs_size_and_not_data(tmp_path, monkeypatch, settings):
    source, real = write_tiff(tmp_path / "a.tif", image()), placement.Extent.whole
    monkeypatch.setattr(placement.Extent, "whole", lambda offset, *rest: real(offset - 2, *rest))
    assert there_and_back(source, **settings)[1].read_bytes() == source.read_bytes()


def test_a_chunk_that_decodes_wrong_is_found_when_it_is_read_back(tmp_path, monkeypatch):
    encode = chunk_job.NextpixCoder.encode
    monkeypatch.setattr(
        chunk_job.NextpixCoder, "encode", lambda self, piece, grid: encode(self, piece + 1, grid)
    )
    with pytest.raises(CorruptDataError, match="failed its check"):
        convert(write_tiff(tmp_path / "a.tif", image()), tmp_path / "t.zarr", level="fast")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


ARRAYS = {
    "fortran": np.asfortranarray(image((5, 30, 40), ">f4")),
    "payloads": np.array([0x7FC00123, 0x80000000] * 900, "u4").view("f4"),
    "records": np.zeros(3, [("温度", "f4"), ("name", "U2")]),
    "scalar": np.array(3j),
    "empty": np.zeros((0, 3)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ARRAYS)
def test_npy_comes_back_with_whatever_follows_it(tmp_path, name):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, ARRAYS[name])
        np.save(file, np.arange(4))
    verdict, back = there_and_back(tmp_path / "a.npy")
    assert verdict == "exact" and back.read_bytes() == (tmp_path / "a.npy").read_bytes()
    assert zarr.open_array(tmp_path / "t.zarr").dtype.names == ARRAYS[name].dtype.names


def test_blocks_that_do_not_fit_in_memory_are_decoded_once(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.asfortranarray(image((12, 40, 50))))
    convert(tmp_path / "a.npy", tmp_path / "t.zarr", chunks=(1, 40, 50), level="fast")
    monkeypatch.setattr(options, "_USUAL_BUFFER_BYTES", 24_000)
    monkeypatch.setattr(spans, "PIECE_BYTES", 1000)
    decoded, real = [], zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore,
        "get",
        lambda self, key, *a, **k: decoded.append(key) or real(self, key, *a, **k),
    )
    restore(tmp_path / "t.zarr", tmp_path / "b.npy")
    assert (tmp_path / "b.npy").read_bytes() == (tmp_path / "a.npy").read_bytes()
    assert sum(key.startswith("c/") for key in decoded) == 12


class Unseekable(io.RawIOBase):
    def __init__(self, file):
        self.write = file.write


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["stored", "deflated", "streamed", "zip64", "lossy"])
def test_npz_comes_back_as_a_sound_zip_file(tmp_path, monkeypatch, how):
    arrays = {"a/b": image((70, 70))} | ARRAYS
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100 if how == "zip64" else zipfile.ZIP64_LIMIT)
    method = zipfile.ZIP_STORED if how in ("stored", "lossy") else zipfile.ZIP_DEFLATED
    with (
        open(tmp_path / "a.npz", "wb") as file,
        zipfile.ZipFile(
            Unseekable(file) if how == "streamed" else file, "w", method, compresslevel=1
        ) as archive,
    ):
        archive.comment = TAIL
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=how != "deflated") as member:
                np.lib.format.write_array(member, array)
    verdict, back = there_and_back(
        tmp_path / "a.npz", **({"abs_error": {"a%2Fb": 2}} if how == "lossy" else {})
    )
    assert verdict == {"stored": "exact", "lossy": "lossy"}.get(how, "same content")
    assert (back.read_bytes() == (tmp_path / "a.npz").read_bytes()) == (how == "stored")
    assert zipfile.ZipFile(back).testzip() is None and zipfile.ZipFile(back).comment == TAIL
    with np.load(back) as loaded:
        assert all(loaded[name].tobytes() == array.tobytes() for name, array in ARRAYS.items())
        assert np.abs(loaded["a/b"] - arrays["a/b"].astype(int)).max() == 2 * (how == "lossy")


def picture(mode):
    grey = image((70, 75), "u1")
    if mode == "P":
        indexed = Image.fromarray(grey % 16)
        indexed.putpalette(range(48))
        return indexed
    colour = Image.fromarray(image((70, 75, 3), "u1"))
    return {"1": Image.fromarray(grey > 50), "I;16": Image.fromarray(image((70, 75)))}.get(
        mode
    ) or colour.convert(mode)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_a_png_keeps_its_samples_and_its_other_chunks(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(packing, "PIECE_BYTES", 900)
    picture(mode).save(tmp_path / "a.png", dpi=(300, 300))
    content = (tmp_path / "a.png").read_bytes()
    (tmp_path / "a.png").write_bytes(content + TAIL)
    verdict, back = there_and_back(tmp_path / "a.png")
    assert verdict == "same content" and back.read_bytes().endswith(content[-12:] + TAIL)
    assert back.read_bytes().startswith(content[: content.index(b"IDAT") - 4])
    for result in (Image.open(back), zarr.open_array(tmp_path / "t.zarr")):
        assert np.array_equal(result, picture(mode))


@pytest.mark.parametrize(
    "name", ["RGB.bmp", "L.bmp", "RGB.jpg", "P.gif", "RGB.webp", "RGB.mpo.jpg", "L.apng.png"]
)
def test_other_pictures_come_back_byte_for_byte(tmp_path, name):
    first = picture(name.split(".")[0])
    several = {"save_all": True, "append_images": [first.rotate(9)], "duration": [100, 2500]}
    writing = {"mpo": several | {"format": "MPO", "append_images": [first.resize((9, 9))]}, "apng": several}
    first.save(tmp_path / name, **writing.get(name.split(".")[1], {}))
    verdict, back = there_and_back(tmp_path / name)
    assert verdict == "exact" and back.read_bytes() == (tmp_path / name).read_bytes()
    stored = zarr.open_array(tmp_path / "t.zarr")
    assert np.array_equal(stored[0] if "apng" in name else stored, Image.open(tmp_path / name))
    assert stored.attrs.get("durations") == ([100, 2500] if "apng" in name else None)
    with open_source(tmp_path / name) as opened:
        assert (opened.place().unplaced is None) == name.endswith(".bmp")


def test_grey_of_four_bits_keeps_its_values(tmp_path):
    labels = image((80, 90), "u1") % 16
    rows = b"".join(b"\0" + (row[::2] << 4 | row[1::2]).tobytes() for row in labels)
    chunks = {b"IHDR": struct.pack(">IIB4x", 90, 80, 4), b"IDAT": zlib.compress(rows), b"IEND": b""}
    (tmp_path / "a.png").write_bytes(
        packing.PNG_SIGNATURE + b"".join(map(packing.png_chunk, chunks, chunks.values()))
    )
    assert np.array_equal(Image.open(there_and_back(tmp_path / "a.png", chunks=(33, 33))[1]), labels * 17)
    assert np.array_equal(zarr.open_array(tmp_path / "t.zarr"), labels)


@pytest.mark.parametrize("store", ["t.zarr", "t.h5", "t.ome.zarr"])
def test_a_folder_in_one_store_comes_back(tmp_path, store):
    (tmp_path / "set/more").mkdir(parents=True)
    picture("RGB").save(tmp_path / "set/a.bmp")
    write_tiff(tmp_path / "set/more/b.tif", image())
    for name in ("notes.txt", "caf\udce9.txt", "back\\slash.txt", "more/inner/deep.txt"):
        (tmp_path / "set" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "set" / name).write_text("about")
    (tmp_path / "set/More").symlink_to("more")
    assert convert(tmp_path / "set", tmp_path / store, level="fast").files[0].verdict == "exact"
    assert restore(tmp_path / store, tmp_path / "back").ok
    assert content_of(tmp_path / "back/set") == content_of(tmp_path / "set")


def test_loss_is_recorded_beside_the_restored_file(tmp_path):
    array = image(dtype="f4")
    source = write_tiff(tmp_path / "a.tif", array)
    verdict, back = there_and_back(source, abs_error=0.5)
    assert verdict == "lossy" and outside_the_strips(back) == outside_the_strips(source)
    assert 0.2 < np.abs(tifffile.imread(back) - array).max() <= 0.5
    with pytest.raises(SettingsError, match="already lost"):
        convert(back, tmp_path / "again.zarr", abs_error=0.5)
    again = there_and_back(back, "again.zarr", abs_error=0.25, allow_more_loss=True)[1]
    assert info(again)[0].arrays[0].loss == {"abs_error": 0.75}


def test_converting_again_carries_the_recipe_and_the_verdict(tmp_path):
    source = write_tiff(tmp_path / "a.tif", image((3, 40, 40)))
    convert(source, tmp_path / "one.zarr", level="fast")
    assert convert(tmp_path / "one.zarr", tmp_path / "two.h5", chunks=(2, 9, 40)).files[0].verdict == "exact"
    assert verify(tmp_path / "one.zarr", tmp_path / "two.h5").ok and verify(source, tmp_path / "two.h5").ok
    restore(tmp_path / "two.h5", tmp_path / "back")
    assert (tmp_path / "back/a.tif").read_bytes() == source.read_bytes()
    convert(tmp_path / "two.h5", tmp_path / "three.h5", abs_error=2)
    assert convert(tmp_path / "three.h5", tmp_path / "four.zarr").files[0].verdict == "lossy"
    restore(tmp_path / "four.zarr", tmp_path / "lossy.tif")
    assert outside_the_strips(tmp_path / "lossy.tif") == outside_the_strips(source)


def test_verify_notices_other_bytes_that_differ_or_are_not_held(tmp_path, capsys):
    source = write_tiff(tmp_path / "a.tif", image())
    convert(source, tmp_path / "t.zarr", level="fast")
    assert restore(tmp_path / "t.zarr", tmp_path / "plain.zarr").files[0].left_out
    status, output = run(capsys, "verify", source, tmp_path / "plain.zarr")
    assert status == 3 and "no tag points to" in output
    source.write_bytes(source.read_bytes()[:-1] + b"!")
    assert verify(source, tmp_path / "t.zarr").has_problems


def rewritten(store, change, new_steps=None):
    """With a sound checksum, so that only the recipe's own checks can refuse it."""
    with open_source(store) as opened:
        stored = record.read(opened)
        content = b"".join(stored.tail())
    file = stored.origin["recipe"]["files"][0]
    if new_steps:
        writer = steps.StepWriter(buffer := io.BytesIO())
        for step in new_steps:
            writer.step(*step)
        writer.flush()
        content = buffer.getvalue()
        file["length"] = len(content)
    stored.attachments["recipe"] = dataclasses.replace(
        stored.attachments["recipe"], size=len(content), open=lambda: io.BytesIO(content)
    )
    change(stored.origin, file)
    (store / "nextpix-record").write_bytes(stored.head() + content)


EXTENT = {"offset": 0, "array": "", "dtype": "<u2", "corner": [0, 0], "lengths": [64, 64]}
STATUS = {"mode": 0o777, "mtime_ns": 0, "owner": 0, "group": 0}


def with_members(*members):
    return lambda origin, _: origin["recipe"].update(members=[one | {"status": STATUS} for one in members])


def with_files(*names):
    return lambda origin, file: origin["recipe"].update(files=[file | {"name": name} for name in names])


def packed(method, **settings):
    return [("packed", {"offset": 0, "size": 9, "method": method, "settings": settings}), ("end",), ("end",)]


@pytest.mark.parametrize(
    ("change", "new_steps", "message"),
    [
        (lambda origin, file: origin.update(name="../outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="../../outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="/outside.npy"), None, "outside"),
        (lambda origin, file: file.update(name="a\0.npy"), None, "outside"),
        (with_members({"name": "up", "link": ".."}, {"name": "up/x"}), None, "outside"),
        (with_members({"name": "x", "same_as": "../x"}), None, "outside"),
        (
            with_members({"name": "x", "link": ".."}, {"name": "y", "link": "x", "same_as": "x"}),
            None,
            "outside",
        ),
        (with_members({"name": "x"}), None, "a file and a folder"),
        (with_files("a", "a/b"), None, "a file and a folder"),
        (with_files("a", "a"), None, "two files"),
        (lambda *_: None, packed("png", rows=10**18, row_bytes=0, pixel_bytes=1), "settings"),
        (lambda *_: None, packed("tiff-lzw", predictor=2, row_bytes=8, samples=1, dtype="O"), "settings"),
        (lambda *_: None, packed("gzip"), "settings"),
        (lambda origin, file: file.update(size=10**18), None, "absurd"),
        (lambda origin, file: file.update(size=10**15, unpacked_size=10**15), None, "the disk has"),
        (lambda origin, file: file.update(other_size=10**15), None, "absurd"),
        (lambda origin, file: file.update(size="large"), None, "damaged"),
        (lambda origin, file: origin["recipe"].update(version=2), None, "upgrade"),
        (lambda *_: None, [("bytes", 10**15)], "damaged"),
        (lambda *_: None, [("samples", EXTENT | {"lengths": [10**9, 64]})], "does not fit"),
        (lambda *_: None, [("samples", EXTENT | {"row": 64, "padding": 10**12})], "does not fit"),
        (lambda *_: None, [("samples", EXTENT)] * 3, "more bytes"),
        (lambda *_: None, [("packed", {"offset": 0, "size": 10**15, "method": "png"})], "outside the file"),
    ],
)
def test_an_unsound_recipe_is_refused(tmp_path, change, new_steps, message):
    (tmp_path / "deep").mkdir()
    np.save(tmp_path / "deep/a.npy", image())
    convert(tmp_path / "deep/a.npy", tmp_path / "deep/t.zarr", level="fast")
    rewritten(tmp_path / "deep/t.zarr", change, new_steps)
    before = content_of(tmp_path)
    with pytest.raises(NextpixError, match=message):
        restore(tmp_path / "deep/t.zarr", tmp_path / "deep/b.npy")
    assert not restore(tmp_path / "deep/t.zarr", tmp_path / "deep/back").ok
    assert content_of(tmp_path) == before and verify(tmp_path / "deep/t.zarr").has_problems


def test_a_skeleton_that_outgrows_the_disk_is_refused_unread(tmp_path, monkeypatch):
    convert(hdf5_file(tmp_path / "a.h5", x=image()), store := tmp_path / "t.zarr", level="fast")
    with open_source(store) as opened:
        stored = record.read(opened)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    content = struct.pack("<IIx", spans.PIECE_BYTES, 1) * 1000
    stored.attachments["skeleton"] = SideFile.of(content)
    (store / "x/nextpix-record-1").write_bytes(stored.head() + content)
    with pytest.raises(NextpixError, match="its skeleton needs"):
        restore(store, tmp_path / "b.h5")
    assert verify(store).has_problems and verify(tmp_path / "a.h5", store).has_problems


def test_a_skeleton_whose_library_is_missing_is_not_called_damaged(tmp_path, monkeypatch):
    zarr.open_group(tmp_path / "a.zarr").create_array("x", data=image())
    convert(tmp_path / "a.zarr", tmp_path / "t.h5", level="fast")
    monkeypatch.setattr("nextpix.convert.formats.zarr.installed.version", lambda _: "2.18.7")
    (file,) = verify(tmp_path / "t.h5").files
    assert not file.problems and "nextpix[zarr3]" in file.unverified[0].text


def test_a_picture_too_large_for_the_memory_limit_is_refused(tmp_path):
    Image.new("L", (6000, 6000)).save(tmp_path / "a.jpg")
    with pytest.raises(SettingsError, match="--max-memory"):
        convert(tmp_path / "a.jpg", tmp_path / "t.zarr", max_memory="400MB")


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
