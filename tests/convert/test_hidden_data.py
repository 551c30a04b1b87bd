"""Data that a reader would pass over in silence, so that comparing what it reads would prove nothing."""

import json
import shutil
import struct
import tarfile

import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from convert.samples import hdf5_file, image

from nextpix import CorruptDataError
from nextpix.convert import convert, restore, verify
from nextpix.convert.formats import detect
from nextpix.convert.formats.hdf5 import HDF5


def findings(result, kind):
    return {note.path for file in result.files for note in getattr(file, kind)}


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "in/run").mkdir(parents=True)
    for name in ("a.h5", "run/b.mat", "run/c.h5"):
        hdf5_file(tmp_path / "in" / name, x=[1, 2])
    for name in ("log.txt", "run/é.xml"):
        (tmp_path / "in" / name).write_text("text")
    (tmp_path / "in/latest").symlink_to("run")
    return tmp_path / "in"


def test_a_tree_alone_shows_lost_and_changed_files(tree, tmp_path):
    out = tmp_path / "out"
    assert convert(tree, out).ok and verify(out).ok
    assert convert(out, tmp_path / "again").ok and verify(tmp_path / "again").ok
    assert restore(out, tmp_path / "back").ok and not (tmp_path / "back/.nextpix-contents").exists()
    for name in ("run/c.h5", "run/é.xml", "latest"):
        (out / name).unlink()
    (out / "log.txt").write_text("next")
    (out / "run/b.mat").write_bytes(b"")
    lost = {"run/c.h5", "run/é.xml", "latest", "log.txt", "run/b.mat"}
    assert findings(verify(out), "problems") == lost
    shutil.rmtree(tree / "run")
    convert(tree, out, overwrite=True)
    assert findings(verify(out), "problems") == lost - {"latest", "log.txt"}


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}])
def test_a_tar_file_is_not_taken_for_its_first_member(tree, tmp_path, options):
    with h5py.File(tree / "a.h5", "w", **options) as file:
        file["x"] = 1
    with tarfile.open(tree / "all.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for name in ("a.h5", "log.txt"):
            archive.add(tree / name, name)
    assert convert(tree, tmp_path / "out").ok
    assert (tmp_path / "out/all.tar").read_bytes() == (tree / "all.tar").read_bytes()
    (tmp_path / "jammed").write_bytes(bytes(512) + (tree / "a.h5").read_bytes())
    assert detect(str(tmp_path / "jammed")) == detect(str(tree / "a.h5")) is HDF5


def test_chunks_nested_without_saying_so_are_refused(tmp_path):
    encoding = {"name": "v2", "separator": "/"}
    zarr.create_array(tmp_path / "a.zarr", data=image(), zarr_format=2, chunk_key_encoding=encoding)
    document = json.loads((tmp_path / "a.zarr/.zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(document))
    with pytest.raises(CorruptDataError, match="dimension_separator"):
        convert(tmp_path / "a.zarr", tmp_path / "b.zarr")


def test_zarr_metadata_in_odd_places_is_kept_or_named(tmp_path):
    root = tmp_path / "a.zarr"
    zarr.create_array(root, name="folder/x", data=np.arange(3), zarr_format=2)
    (root / "folder/.zgroup").unlink()
    (root / "folder/.zattrs").write_text('{"site": "north"}')
    (root / ".zgroup").write_text('{"zarr_format": 2, "_NCZARR_GROUP": {"dims": {"x": 3}}}')
    (note,) = convert(root, tmp_path / "b.zarr").files[0].left_out
    assert "_NCZARR_GROUP" in note.text and not verify(root, tmp_path / "b.zarr").ok
    assert zarr.open_group(tmp_path / "b.zarr")["folder"].attrs["site"] == "north"


def test_a_header_that_no_tag_points_to_is_kept(tmp_path):
    settings, regions = b"SI.hRoiManager.scanZoomFactor = 2\n\0", b'{"RoiGroups": {"name": "cortex"}}\0'
    with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=True) as file:
        file.filehandle.write(struct.pack("<4I", 117637889, 3, len(settings), len(regions)))
        file.filehandle.write(settings + regions)
        file.write(image((8, 8)), software="SI.LINE_FORMAT_VERSION = 1", metadata=None)
    convert(tmp_path / "a.tif", tmp_path / "a.zarr")
    assert zarr.open_array(tmp_path / "a.zarr").attrs["scanimage_metadata"]["RoiGroups"] == {"name": "cortex"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_no_value_is_rounded_to_a_zero_that_xarray_masks(tmp_path, zarr_format):
    rain = np.random.default_rng(0).exponential(1, (64, 64)).astype("f4")
    dataset = xr.Dataset({"rain": (("y", "x"), rain, {"valid_min": 0})})
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={"rain": {"_FillValue": 0}})
    convert(tmp_path / "a.zarr", tmp_path / "b.zarr", abs_error=0.5, zarr_format=zarr_format)
    assert np.all(abs(xr.open_zarr(tmp_path / "b.zarr")["rain"].values - rain) <= 0.5)
    assert verify(tmp_path / "a.zarr", tmp_path / "b.zarr").ok


def test_bounds_follow_links_and_spare_the_axes_and_masks_behind_them(tmp_path):
    names = ("stage/x", "detector/frames", "LANDMASK", "masked_sst", "piezo/value")
    source = hdf5_file(tmp_path / "a.nxs", **{name: image(dtype="f4") for name in names})
    with h5py.File(source, "a") as file:
        file["Metadata"] = image()
        file["soil"], file["qc_flag"] = image(), image()
        file["soil"].attrs["long_name"], file["piezo"].attrs["NX_class"] = "soil category", "NXpositioner"
        file["motors"], file["loop"] = h5py.SoftLink("stage"), h5py.SoftLink("/loop/loop")
        file["plot/x"], file["plot/data"] = h5py.SoftLink("/motors/x"), h5py.SoftLink("/detector/frames")
        file["plot"].attrs["axes"] = "x"
    report = convert(source, tmp_path / "b.nxs", abs_error={"*": 1, "plot/data": 2})
    assert {array.path: array.loss for array in report.files[0].arrays if array.loss} == {
        "detector/frames": {"abs_error": 2},
        "masked_sst": {"abs_error": 1},
    }


def test_ome_tiff_gets_the_channel_names_and_time_step_of_ome_zarr(tmp_path):
    axes = [{"name": "t", "unit": "minute"}, *({"name": name} for name in "cyx")]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [5, 1, 1, 1]}]}
    ome = {
        "multiscales": [{"axes": axes, "datasets": [level]}],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": ome})
    group.create_array("0", data=image((3, 2, 8, 8)))
    restore(tmp_path / "a.zarr", tmp_path / "a.ome.tif")
    pixels = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "a.ome.tif"))["OME"]["Image"]["Pixels"]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]
    assert (pixels["TimeIncrement"], pixels["TimeIncrementUnit"]) == (5, "min")


def test_a_series_has_its_name_again_after_restoring(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", image((8, 8)), metadata={"Name": "well B7"})
    convert(tmp_path / "a.ome.tif", tmp_path / "a.zarr")
    restore(tmp_path / "a.zarr", tmp_path / "b.ome.tif")
    with tifffile.TiffFile(tmp_path / "b.ome.tif") as file:
        assert file.series[0].name == "well B7"
