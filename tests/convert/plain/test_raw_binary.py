"""Raw binary, whose type and shape the user gives."""

import gzip

import numpy as np
import pytest
import zarr
from convert.samples import content_of, image, run

from nextpix import SettingsError
from nextpix.convert import convert, estimate, restore, verify
from nextpix.train.data import sample

STACK = image((4, 70, 90), ">u2")
FAST = {"level": "fast", "jobs": 1}


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "scan.001").write_bytes(b"head" + STACK.tobytes() + b"foot!")
    return path


def test_the_command_takes_a_layout_and_verify_and_restore_need_none(source, tmp_path, capsys):
    assert not run(capsys, "convert", source, tmp_path / "t.zarr", "--raw", ">u2,-1x70x90,4,5")[0]
    array = zarr.open_array(tmp_path / "t.zarr", mode="r")
    np.testing.assert_array_equal(array, STACK)
    assert array.metadata.dimension_names == ("z", "y", "x")
    assert verify(source, tmp_path / "t.zarr").files[0].arrays[0].status == "identical"
    restore(tmp_path / "t.zarr", tmp_path / "back.001")
    assert (tmp_path / "back.001").read_bytes() == source.read_bytes()
    source.write_bytes(b"HEAD" + source.read_bytes()[4:])
    assert not verify(source, tmp_path / "t.zarr").ok


def test_loss_estimates_and_training(source, tmp_path):
    raw = ">u2,4x70x90,4,5"
    size = convert(source, tmp_path / "t.zarr", raw=raw, abs_error=2, **FAST).files[0].bytes_after
    assert verify(source, tmp_path / "t.zarr").files[0].arrays[0].max_error == 2
    assert estimate(source, raw=raw, abs_error=2).levels["fast"].bytes == pytest.approx(size, rel=0.2)
    np.testing.assert_array_equal(sample(source, "*", 1 << 30, np.random.default_rng(0), raw)[0], STACK)


@pytest.mark.parametrize(
    ("raw", "complaint"),
    [
        *[(one, "has 50409 bytes, but") for one in ("u1,4x70x90,4,5", "u2,-1x70x90", "u2,5x70x90,4,5")],
        *[(one, "takes") for one in ("u2", "u2,0x5", "uint17,5x5", "O,5x5", "u2,5x-1", "u2,5x5,-4")],
        (None, "--raw"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(source, tmp_path, raw, complaint):
    with pytest.raises(SettingsError, match=complaint):
        convert(source, tmp_path / "t.zarr", raw=raw)


def test_in_a_tree_rules_go_by_name_and_planes_make_a_series(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, plane in enumerate(STACK):
        plane.tofile(folder / f"p{number}.prj")
    (folder / "a.RAW.gz").write_bytes(gzip.compress(STACK.tobytes(), 1, mtime=0))
    (folder / "cut.raw").write_bytes(STACK.tobytes()[:-9])
    (folder / "notes.txt").write_bytes(STACK.tobytes())
    rules = ["*.prj=>u2,70x90", ">u2,4x70x90"]
    report = convert(folder, tmp_path / "out", raw=rules, **FAST)
    assert [file.verdict for file in report.files] == ["same content", "copied", "copied", "exact"]
    assert "has 50391 bytes" in report.files[1].reason
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/p0-3.zarr", mode="r"), STACK)
    assert verify(folder, tmp_path / "out", jobs=1).ok
    assert {file.status for file in convert(folder, tmp_path / "out", raw=rules, **FAST).files} == {
        "already done"
    }
    assert not convert(folder, tmp_path / "out", raw=["*.prj=>i2,70x90", rules[1]], **FAST).ok
    restore(tmp_path / "out", tmp_path / "back", jobs=1)
    for one in (folder, tmp_path / "back"):
        (one / "a.RAW.gz").write_bytes(gzip.decompress((one / "a.RAW.gz").read_bytes()))
    assert content_of(tmp_path / "back") == content_of(folder)
