"""An OME-TIFF of several files is one image."""

import gc
import os

import numpy as np
import pytest
import tifffile
from convert.samples import content_of
from convert.series.folders import FAST, STACK, comes_back, ome_set

from nextpix.convert import convert, open_arrays, restore, verify


@pytest.mark.parametrize("layout", ["each", "master", "companion"])
@pytest.mark.parametrize(
    ("source", "target"), [("in", "out"), ("in", "s.zarr"), ("in/a&b.ome.tif", "s.zarr")]
)
def test_an_ome_tiff_set_is_one_image(tmp_path, layout, source, target):
    before = content_of(ome_set(tmp_path / "in", layout))
    (report,) = convert(tmp_path / source, tmp_path / target, **FAST).files
    with open_arrays(report.target) as arrays:
        (array,) = arrays.values()
        assert np.array_equal(array[...], STACK[:6].reshape(2, 3, 64, 72)) and array.dims == tuple("czyx")
    assert report.verdict == "exact" and verify(tmp_path / source, tmp_path / target).ok
    assert restore(tmp_path / target, tmp_path / "back").ok
    assert verify(tmp_path / target, tmp_path / "back").ok or (source, target) == ("in", "s.zarr")
    assert {os.path.basename(name): one for name, one in content_of(tmp_path / "back").items()} == before


def test_a_set_that_lacks_a_file_is_converted_file_by_file(tmp_path):
    (ome_set(tmp_path / "in", "each") / "top.ome.tif").unlink()
    assert [file.members for file in convert(tmp_path / "in", tmp_path / "out", **FAST).files] == [[], []]
    assert comes_back(tmp_path / "in", tmp_path / "out")


def test_a_set_is_in_memory_with_one_copy_of_its_xml(tmp_path):
    ome_set(tmp_path / "in", "each")
    for path in (tmp_path / "in").iterdir():
        tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("</OME>", " " * 2**20 + "</OME>"))
    with open_arrays(tmp_path / "in/top.ome.tif") as arrays:
        gc.collect()
        pages = [one for one in gc.get_objects() if type(one) is tifffile.TiffPage and one.index == 0]
        long = {page.parent.filename for page in pages if len(page.description) > 2**20}
        assert long == {"top.ome.tif"} and len({page.parent.filename for page in pages}) >= 3
        assert np.array_equal(arrays[""][...], STACK[:6].reshape(2, 3, 64, 72))
