"""Planes share an array under a bound only where each keeps its own promises."""

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from convert.series.folders import FAST, STACK, planes, stores_in

from nextpix.convert import convert, restore, verify


def test_a_lossy_series(tmp_path):
    tree, out, back = planes(tmp_path / "in"), tmp_path / "out", tmp_path / "back"
    report = convert(tree, out, abs_error={"*.tif": 4, "img_3.tif": 0}, remove_sources=True, **FAST)
    assert [(file.verdict, file.source_removed) for file in report.files] == [
        ("lossy", False),
        ("exact", True),
    ]
    assert verify(tree, out).files[0].arrays[0].max_error == 4 and restore(out, back).ok
    errors = [abs(tifffile.imread(back / f"img_{k + 1}.tif") - STACK[k].astype(int)).max() for k in range(12)]
    assert errors == [4, 4, 0] + [4] * 9
    again = convert(back, tmp_path / "again", abs_error={"*.tif": 4}, **FAST)
    assert {file.verdict for file in again.files if file.source.endswith("img_5.tif")} == {"copied"}


def test_planes_with_another_noise_are_not_joined(tmp_path):
    tree, out, back = planes(tmp_path / "in"), tmp_path / "out", tmp_path / "back"
    noise = {"*": (0, 0, 8), "img_3.tif": (0, 0, 2)}
    assert convert(tree, out, noise_error={"*": 0.5}, noise=noise, **FAST).ok and restore(out, back).ok
    errors = [abs(tifffile.imread(back / f"img_{k + 1}.tif") - STACK[k].astype(int)).max() for k in range(12)]
    assert errors == [4, 4, 1] + [4] * 9


@pytest.mark.parametrize(("source", "target"), [("in", "out"), ("in", "s.ome.zarr"), ("exact", "out")])
def test_labels_among_the_planes_stay_exact(tmp_path, source, target):
    labels = np.random.default_rng(0).integers(0, 400, (4, 4), "u2").repeat(16, 0).repeat(18, 1)
    tree = planes(tmp_path / "in", range(1, 41))
    planes(tree, [37], stack=[labels])
    convert(tree, tmp_path / "exact", **FAST)
    (report,) = convert(tmp_path / source, tmp_path / target, abs_error=2, **FAST).files
    assert report.verdict == "exact" and "img_37.tif looks like labels" in report.notes[-1].text


def fits_frames(folder, stack, kinds=None):
    folder.mkdir()
    for number, plane in enumerate(stack):
        cards = {"DATAMIN": int(plane.min()), "DATAMAX": int(plane.max())}
        cards |= {"IMAGETYP": kinds[number]} if kinds else {}
        fits.PrimaryHDU(plane, fits.Header(cards)).writeto(folder / f"im{number}.fits")
    return folder


def test_frames_join_with_their_own_valid_ranges_and_keep_them(tmp_path):
    stack = STACK + 7 * np.arange(12, dtype="u2")[:, None, None]
    convert(fits_frames(tmp_path / "in", stack), tmp_path / "exact", **FAST)
    assert stores_in(tmp_path / "exact") == {"im0-11.zarr": stack.shape}
    convert(tmp_path / "exact", tmp_path / "out", abs_error=20, **FAST)
    values = zarr.open_array(tmp_path / "out/im0-11.zarr")[...]
    assert abs(values.astype(int) - stack).max() == 20
    assert (values.min((1, 2)) >= stack.min((1, 2))).all() and (values.max((1, 2)) <= stack.max((1, 2))).all()


def test_frames_with_too_many_valid_ranges_become_lossy_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr("nextpix.stores.conventions._MOST_RANGES", 2)
    tree = fits_frames(tmp_path / "in", STACK[:4] + np.arange(4, dtype="u2")[:, None, None] * 50)
    assert [one.verdict for one in convert(tree, tmp_path / "out", abs_error=9, **FAST).files] == [
        "lossy"
    ] * 4


def test_calibration_frames_stay_apart_and_exact(tmp_path):
    kinds = ["LIGHT", "Dark Frame", "object", "BIAS", "Light Frame", "FLAT", "LIGHT"]
    report = convert(fits_frames(tmp_path / "in", STACK[:7], kinds), tmp_path / "out", abs_error=3, **FAST)
    assert [(one.verdict, len(one.members)) for one in report.files] == [("lossy", 4)] + [("exact", 0)] * 3
