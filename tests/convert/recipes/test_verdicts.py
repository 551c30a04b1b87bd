"""What a store says that it can give back is true."""

import numpy as np
import pytest
import tifffile
from convert.recipes.originals import outside_the_strips, picture, there_and_back, write_tiff
from convert.samples import content_of, image, run

from nextpix import CorruptDataError, SettingsError
from nextpix.convert import convert, info, restore, verify
from nextpix.convert.formats.tiff import placement
from nextpix.convert.write import chunk_job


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
