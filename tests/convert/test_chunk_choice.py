"""A source that is chunked for a way of reading stays so."""

import h5py
import pytest
import zarr
from convert.samples import image, run

from nextpix import SettingsError
from nextpix.convert import convert

SHAPE = (16, 128, 128)


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        ((16, 32, 32), {}, (16, 32, 32)),  # cubes
        ((1, 64, 64), {}, (1, 64, 64)),  # tiles
        ((16, 4, 4), {}, (16, 16, 16)),  # series in time, too small to code one by one
        ((16, 8, 128), {}, (16, 8, 128)),  # sinograms
        ((1, 128, 128), {}, SHAPE),
        ((1, 1, 128), {}, SHAPE),
        (True, {}, SHAPE),  # whatever h5py makes up
        ((16, 32, 32), {"access": "frames"}, SHAPE),
        ((1, 128, 128), {"chunks": "keep"}, (1, 128, 128)),
        (None, {"chunks": "keep"}, SHAPE),
    ],
)
def test_from_hdf5(tmp_path, before, options, after):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=image(SHAPE), chunks=before)
    convert(tmp_path / "a.h5", tmp_path / "t.h5", level="fast", **options)
    with h5py.File(tmp_path / "t.h5") as file:
        assert file["x"].chunks == after


def test_shards_stay_with_their_chunks(tmp_path, capsys):
    for name, chunks, words in (("cubes", (16, 32, 32), ()), ("frames", (1, 128, 128), ("--chunks", "keep"))):
        shards = (16, 64, 64) if name == "cubes" else (4, 128, 128)
        zarr.create_array(tmp_path / name, data=image(SHAPE), chunks=chunks, shards=shards, compressors=None)
        assert (
            run(capsys, "convert", tmp_path / name, tmp_path / f"{name}.zarr", "--level", "fast", *words)[0]
            == 0
        )
        result = zarr.open_array(tmp_path / f"{name}.zarr")
        assert (result.chunks, result.shards) == (chunks, shards)


def test_a_source_chunk_that_cannot_fit_in_memory_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=image((1024, 1024)), chunks=(1024, 1024))
    with pytest.raises(SettingsError, match="source keeps / in chunks of 2097152 bytes"):
        convert(tmp_path / "a.zarr", tmp_path / "t.zarr", chunks=(64, 64), max_memory="3MB")
