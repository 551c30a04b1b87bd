"""DICOM files and series, checked against pydicom's own reading."""

import logging
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import zarr
from convert.samples import content_of, image, run
from convert.series.folders import FAST, comes_back, stores_in

from nextpix import NextpixError
from nextpix.convert import convert, open_arrays, restore, verify

pydicom = pytest.importorskip("pydicom")
EXAMPLES = Path(pydicom.__file__).parent / "data/test_files"
VOLUME = image((8, 64, 72), "i2")


def slice_file(path, plane, depth=0.0, series="1.2.3", **elements):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(plane, "MONOCHROME2", elements.pop("BitsStored", 16))
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
    dataset.PatientName, dataset.Modality, dataset.PixelSpacing = "Secret^Name", "CT", [0.5, 0.25]
    dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [0, 1, 0, 0, 0, 1], [depth, 7, 9]
    dataset.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.filterwarnings("ignore:The pixel data is")
@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small_implicit", "MR_small_bigendian", "MR_small_padded", "rtdose", "rtdose_expb"),
        *("examples_rgb_color", "ExplVR_BigEnd", "examples_palette", "liver_1frame", "SC_rgb_small_odd"),
    ],
)
def test_a_file_has_pydicoms_samples_and_comes_back(tmp_path, name):
    source = Path(shutil.copy(EXAMPLES / f"{name}.dcm", tmp_path / "IM1"))
    assert convert(source, tmp_path / "a.zarr", **FAST).files[0].verdict == "exact"
    array, dataset = zarr.open_array(tmp_path / "a.zarr"), pydicom.dcmread(source)
    assert np.array_equal(array, dataset.pixel_array) and array.attrs["header"]["Rows"] == dataset.Rows
    assert verify(source, tmp_path / "a.zarr").ok and restore(tmp_path / "a.zarr", tmp_path / "back").ok
    assert (tmp_path / "back/IM1").read_bytes() == source.read_bytes()


def test_frames_have_their_axis_and_sizes(tmp_path):
    slice_file(tmp_path / "a.dcm", VOLUME, FrameTime=40)
    content = (tmp_path / "a.dcm").read_bytes()
    (tmp_path / "bare").write_bytes(content[132:])
    for name in ("a.dcm", "bare"):
        with open_arrays(tmp_path / name) as arrays:
            array = arrays[""]
            assert array.dims == ("t", "y", "x") and np.array_equal(array[...], VOLUME)
    sizes = [array.attrs[name] for name in ("TimeIncrement", "PhysicalSizeY", "PhysicalSizeX")]
    assert sizes == [40, 0.5, 0.25] and array.attrs["PhysicalSizeXUnit"] == "mm"


def test_what_cannot_be_coded_is_copied_with_the_reason(tmp_path):
    reasons = {"JPEG2000": "compressed", "MR_small_RLE": "compressed", "image_dfl": "compressed"}
    reasons |= {"MR_truncated": "cut short", "rtplan": "no pixel data", "rtplan_truncated": "cut short"}
    (tree := tmp_path / "in").mkdir()
    for name in reasons:
        shutil.copy(EXAMPLES / f"{name}.dcm", tree)
    (tree / "text.dcm").write_text("no DICOM")
    (tree / "half.dcm").write_bytes((EXAMPLES / "CT_small.dcm").read_bytes()[:700])
    reasons |= {"text": "not the .dcm file", "half": "cut short"}
    for file in convert(tree, tmp_path / "out", **FAST).files:
        assert file.verdict == "copied" and reasons[Path(file.source).stem] in file.reason
    assert comes_back(tree, tmp_path / "out")


def test_series_go_by_their_headers_and_slices_by_position(tmp_path):
    tree = tmp_path / "in"
    for number, name in enumerate("hbfdaceg"):
        slice_file(tree / name, VOLUME[number], 2.5 * number - 5, InstanceNumber=9 - number)
    for number, depth in enumerate([0, 1, 5]):
        slice_file(tree / f"1.2.{9 - number}", VOLUME[number], depth, "1.2.4", RescaleSlope=number + 1)
    for number in range(6):
        slice_file(tree / f"x{number}.dcm", VOLUME[number], number % 3, "1.2.5", InstanceNumber=number)
    slice_file(tree / "localiser", VOLUME[0], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    shutil.copy(EXAMPLES / "rtplan.dcm", tree)
    for target in ("out", "all.zarr"):
        assert convert(tree, tmp_path / target, **FAST).ok and verify(tree, tmp_path / target).ok
    assert len(stores_in(tmp_path / "out")) == 4 and comes_back(tree, tmp_path / "out")
    even, uneven, repeated = (
        zarr.open_array(tmp_path / "all.zarr" / name) for name in ("a-h", "1.2.7-9", "x0-5.dcm")
    )
    assert np.array_equal(even, VOLUME) and even.metadata.dimension_names == ("z", "y", "x")
    assert even.attrs["PhysicalSizeZ"] == 2.5 and even.attrs["series_corner"] == [-5, 7, 9]
    assert even.attrs["header"]["Modality"] == "CT" and "InstanceNumber" not in even.attrs["header"]
    assert np.array_equal(uneven, VOLUME[:3]) and "PhysicalSizeZ" not in uneven.attrs
    assert (uneven.attrs["series_depths"], uneven.attrs["series_RescaleSlope"]) == ([0, 1, 5], [1, 2, 3])
    assert np.array_equal(repeated, VOLUME[:6].reshape(2, 3, 64, 72))
    assert verify(tree / "x4.dcm", tmp_path / "out/x0-5.zarr").ok


@pytest.mark.parametrize("limit", [None, -1991])
def test_loss_keeps_the_padding_and_the_stored_bits(tmp_path, limit):
    plane = (image((64, 72), "f8", noise=30) * 3.6 - 2700).clip(-2000, 2047).astype("i2")
    plane[:2] = np.arange(-2000, -1982).repeat(4)
    padding = {"PixelPaddingValue": -2000} | ({"PixelPaddingRangeLimit": limit} if limit else {})
    slice_file(tmp_path / "a.dcm", plane, BitsStored=12, **padding)
    convert(tmp_path / "a.dcm", tmp_path / "a.zarr", abs_error=6, **FAST)
    restore(tmp_path / "a.zarr", tmp_path / "b.dcm")
    back = pydicom.dcmread(tmp_path / "b.dcm").pixel_array
    assert abs(back - plane).max() == 6 and plane.max() == 2047
    assert np.array_equal(back >= 2047, plane == 2047)
    marks = range(-2000, (limit or -2000) + 1)
    assert np.array_equal(np.isin(back, marks), np.isin(plane, marks))


def test_a_header_is_neither_printed_nor_more_readable(tmp_path, capsys, caplog):
    tree, out = tmp_path / "in", tmp_path / "out"
    for number in range(3):
        slice_file(tree / str(number), VOLUME[number], number).chmod(0o644 if number else 0o600)
    content = slice_file(tree / "odd", VOLUME[0], series="1.9", StudyInstanceUID="1.2.3.4.55").read_bytes()
    (tree / "odd").write_bytes(content.replace(b"1.2.3.4.55", b"Secret^UID"))
    (tree / "bad").write_bytes(content.replace(b"\x28\0\x10\0US\2\0\x40\0", b"\x28\0\x10\0IS\6\0Secret"))
    (tree / "odd").chmod(0o600), (tree / "bad").chmod(0o600)
    with caplog.at_level(logging.INFO):
        commands = ("convert", tree, out), ("verify", tree, out), ("info", out), ("estimate", tree)
        said = "".join(run(capsys, *command, "--json")[1] for command in commands)
        with pytest.raises(NextpixError, match="damaged") as refusal:
            convert(tree / "bad", tmp_path / "bad.zarr")
    assert "0-2.zarr" in said and "Secret" not in said + caplog.text + str(refusal.value)
    assert not any(stat.S_IMODE((out / name).stat().st_mode) & 0o77 for name in content_of(out))
