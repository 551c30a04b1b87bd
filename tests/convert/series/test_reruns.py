"""Converting again, or removing the sources, loses no file of a series."""

import itertools
import shutil
import stat

import pytest
from convert.samples import content_of, run
from convert.series.folders import FAST, STACK, STORE, comes_back, planes, stores_in
from convert.test_removing_sources import files_in, killed_at

from nextpix.convert import convert, restore, verify


def test_a_rerun_after_files_were_added_or_changed(tmp_path):
    tree, out = planes(tmp_path / "in"), tmp_path / "out"
    convert(tree, out, **FAST)
    planes(tree, range(13, 18))
    (tree / "img_2.tif").chmod(0o600)
    assert [file.status for file in convert(tree, out, **FAST).files] == ["already done", "converted"]
    assert stat.S_IMODE((out / STORE).stat().st_mode) == 0o700 and comes_back(tree, out)
    planes(tree, [4], stack=STACK + 1)
    assert "--overwrite" in convert(tree, out, **FAST).files[0].error and verify(tree, out).has_problems
    assert convert(tree, out, overwrite=True, **FAST).ok
    assert stores_in(out) == {"img_1-17.zarr": (17, 64, 72)} and comes_back(tree, out)


def test_a_series_with_a_file_that_is_gone_is_never_rebuilt(tmp_path):
    tree, out = planes(tmp_path / "in"), tmp_path / "out"
    before = content_of(tree)
    convert(tree, out, **FAST)
    (tree / "img_12.tif").unlink()
    assert convert(tree, out, overwrite=True, **FAST).ok and verify(tree, out).ok
    planes(tree, [4], stack=STACK + 1)
    (report,) = convert(tree, out, overwrite=True, remove_sources=True, **FAST).files
    assert "only copy" in report.error and len(files_in(tree)) == 11 and verify(tree, out).has_problems
    assert restore(out, tmp_path / "back").ok and content_of(tmp_path / "back") == before


def test_names_of_a_series_are_not_given_to_other_things(tmp_path):
    tree, other, out = planes(tmp_path / "in"), planes(tmp_path / "other"), tmp_path / "out"
    (tree / STORE).write_text("in the way")
    convert(tree, out, **FAST)
    assert (out / "img_1-12.tif.zarr").is_dir() and comes_back(tree, out)
    report = convert([tree / "img_1.tif", other / "img_2.tif"], out, remove_sources=True, **FAST)
    assert "rename" in report.files[1].error and (tree / "img_2.tif").exists() and len(files_in(other)) == 12


def test_a_link_does_not_take_the_name_of_a_file_in_a_series(tmp_path):
    tree, out = planes(tmp_path / "in"), tmp_path / "out"
    before = content_of(tree)
    convert(tree, out, **FAST)
    (tree / "img_3.tif").unlink()
    (tree / "img_3.tif").symlink_to("img_2.tif")
    assert "rename" in convert(tree, out, remove_sources=True, **FAST).files[1].error
    assert (tree / "img_3.tif").is_symlink() and not (out / "img_3.zarr").is_symlink()
    restore(out, tmp_path / "back")
    assert content_of(tmp_path / "back") == before


def test_a_lost_store_that_held_a_file_that_is_gone(tmp_path):
    tree, out = planes(tmp_path / "in"), tmp_path / "out"
    convert(tree, out, **FAST)
    shutil.rmtree(out / STORE)
    (tree / "img_3.tif").unlink()
    assert "delete its lines" in convert(tree, out, overwrite=True, **FAST).files[0].error
    lines = (out / ".nextpix-contents").read_text().splitlines(keepends=True)
    (out / ".nextpix-contents").write_text("".join(line for line in lines if STORE not in line))
    assert convert(tree, out, **FAST).ok and comes_back(tree, out)


def test_a_series_is_removed_as_one(tmp_path, capsys):
    tree, out = planes(tmp_path / "in"), tmp_path / "out"
    before = content_of(tree)
    assert "12 would be removed" in run(capsys, "convert", tree, out, "--remove-sources", "--dry-run")[1]
    convert(tree, out, chunks=(4, 64, 72), **FAST)
    (chunk := out / STORE / "c/2/0/0").rename(tmp_path / "chunk")
    convert(tree, out, chunks=(4, 64, 72), remove_sources=True, **FAST)
    assert content_of(tree) == before
    (tmp_path / "chunk").rename(chunk)
    convert(tree, out, chunks=(4, 64, 72), remove_sources=True, **FAST)
    assert files_in(tree) == []
    planes(tree, stack=STACK + 1)  # the next acquisition
    assert "only copy" in convert(tree, out, overwrite=True, remove_sources=True, **FAST).files[0].error
    assert restore(out, tmp_path / "back").ok and content_of(tmp_path / "back") == before


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [False, True])
def test_a_kill_at_any_step_loses_nothing(tmp_path, by_name):
    convert(planes(tmp_path / "warm"), tmp_path / "warm.zarr", **FAST)
    for step in itertools.count(1):
        tree, out = planes(tmp_path / f"{step}/in", range(1, 5)), tmp_path / f"{step}/out"
        (tree / "latest.tif").symlink_to("img_4.tif")
        before, sources = content_of(tree), sorted(tree.glob("img*")) if by_name else tree
        was_killed = killed_at(step, sources, out)
        assert convert(sources, out, remove_sources=True, **FAST).ok and verify(out, jobs=1).ok
        assert files_in(tree) == ["latest.tif"] * by_name and restore(out, tree, jobs=1).ok
        assert content_of(tree) == before
        if not was_killed:
            break
    assert step > 15
