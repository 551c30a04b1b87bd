"""PNG and other pictures come back."""

import struct
import zlib

import numpy as np
import pytest
import zarr
from convert.recipes.originals import TAIL, picture, there_and_back
from convert.samples import image
from PIL import Image

from nextpix import SettingsError
from nextpix.convert import convert
from nextpix.convert.formats import open_source
from nextpix.convert.recipes import packing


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


def test_a_picture_too_large_for_the_memory_limit_is_refused(tmp_path):
    Image.new("L", (6000, 6000)).save(tmp_path / "a.jpg")
    with pytest.raises(SettingsError, match="--max-memory"):
        convert(tmp_path / "a.jpg", tmp_path / "t.zarr", max_memory="400MB")
