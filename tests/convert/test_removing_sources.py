"""`--remove-sources` deletes only what its target is proven to hold."""

import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run
from convert.trees import description

import nextpix.hdf5  # noqa: F401
from nextpix import SettingsError
from nextpix.convert import convert, restore, verify

PLANE = image((96, 96))
REMOVING = {"remove_sources": True, "level": "fast", "jobs": 1}


def make_tree(root):
    (root / "run").mkdir(parents=True)
    tifffile.imwrite(root / "run/a.tif", PLANE)
    (root / "twin.tif").hardlink_to(root / "run/a.tif")
    (root / "triplet.tif").hardlink_to(root / "run/a.tif")
    (root / "latest.tif").symlink_to("run/a.tif")
    hdf5_file(root / "data.same.h5", x=PLANE)
    hdf5_file(root / "master.h5", x=h5py.ExternalLink("data.same.h5", "/x"))
    zarr.create_array(root / "s.same.zarr", data=PLANE, compressors=None)
    return root


def files_in(root):
    return sorted(
        str(path.relative_to(root)) for path in root.rglob("*") if path.is_symlink() or not path.is_dir()
    )


def killed_at(step, *arguments):
    """Runs in a fork, which dies just before its `step`th change to the disk. Returns whether it did."""

    def work():
        count = itertools.count(1)

        def hook(event, details):
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.symlink", "os.link", "os.mkdir")
            is_list = event == "open" and str(details[0]).endswith("contents") and details[2] & os.O_APPEND
            if (is_change or is_list) and next(count) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        convert(*arguments, **REMOVING)

    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)  # so it has no workers
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.slow
@pytest.mark.parametrize("whole_tree", [True, False])
def test_a_kill_at_any_step_loses_nothing(tmp_path, whole_tree):
    convert(make_tree(tmp_path / "warm") / "s.same.zarr", tmp_path / "warm.zarr", level="fast")
    for step in itertools.count(1):
        tree, archive = make_tree(tmp_path / f"{step}/in"), tmp_path / f"{step}/out"
        source, target = (tree, archive) if whole_tree else (tree / "s.same.zarr", archive / "s.same.zarr")
        before = description(source)
        was_killed = killed_at(step, source, target)
        assert convert(source, target, **REMOVING).ok and verify(target).ok
        assert files_in(tree) == [] if whole_tree else not list(tree.glob("s.*"))
        back = tmp_path / f"{step}/back" / source.name
        assert restore(target, back).ok and description(back) == before
        assert not list(archive.rglob("*partial"))
        if not was_killed:
            break
    assert step > (50 if whole_tree else 12)


def test_a_dry_run_changes_nothing(tmp_path, capsys):
    before = description(make_tree(tmp_path / "in").parent)
    status, output = run(
        capsys,
        "convert",
        tmp_path / "in",
        tmp_path / "out",
        "--remove-sources",
        "--dry-run",
        "--abs-error",
        "x=1",
    )
    assert status == 0 and output.count("source would be removed") == 4
    assert output.count("  source KEPT") == output.count("\nsource KEPT") == 3  # by each file, and at the end
    assert description(tmp_path) == before


def test_a_lossy_target_keeps_its_source_and_all_that_belongs_with_it(tmp_path):
    tree = make_tree(tmp_path / "in")
    convert(tree, tmp_path / "out", abs_error={"x": 1}, **REMOVING)
    assert files_in(tree) == ["data.same.h5", "latest.tif", "master.h5"]
    convert(tree, tmp_path / "out", abs_error={"x": 1}, allow_loss=True, **REMOVING)
    assert files_in(tree) == [] and verify(tmp_path / "out").ok
    assert np.array_equal(zarr.open_array(tmp_path / "out/latest.zarr"), PLANE)


def test_a_target_that_does_not_verify_keeps_its_unit(tmp_path):
    tree = make_tree(tmp_path / "in")
    convert(tree, tmp_path / "out", level="fast")
    (tmp_path / "out/run/a.zarr/c/0/0").unlink()
    with h5py.File(tmp_path / "out/data.same.h5", "r+") as file:
        file["x"][0, 0] += 1
    report = convert(tree, tmp_path / "out", **REMOVING)
    assert [file.source for file in report.files if file.source_removed] == [str(tree / "s.same.zarr")]
    assert files_in(tree) == [
        "data.same.h5",
        "latest.tif",
        "master.h5",
        "run/a.tif",
        "triplet.tif",
        "twin.tif",
    ]


def test_nothing_is_deleted_through_a_symbolic_link(tmp_path):
    far = make_tree(tmp_path / "far")
    (tmp_path / "in").mkdir()
    for name in ("run", "s.same.zarr", "data.same.h5"):
        (tmp_path / "in" / name).symlink_to(far / name)
    (tmp_path / "root").symlink_to(far)
    before = description(far)
    for source, target in (("in", "1"), ("root", "2"), ("root/", "3"), ("in/data.same.h5", "4.h5")):
        assert convert(f"{tmp_path}/{source}", tmp_path / target, **REMOVING).ok
    assert description(far) == before


def test_a_target_whose_source_is_gone_is_never_replaced_or_dropped(tmp_path):
    tree, out = make_tree(tmp_path / "in"), tmp_path / "out"
    convert(tree, out, **REMOVING)
    before = content_of(out)
    assert convert(tree, out, overwrite=True, **REMOVING).ok and content_of(out) == before
    tifffile.imwrite(tree / "run/a.tif", PLANE + 1)
    np.save(tree / "run/a.npy", PLANE + 2)
    zarr.create_array(tree / "twin.zarr", data=PLANE + 3)
    report = convert(tree, out, overwrite=True, **REMOVING)
    assert [file.status for file in report.files] == ["converted", "failed", "failed"]
    with pytest.raises(SettingsError, match="only copy"):
        convert(tree / "run/a.tif", out / "run/a.zarr", overwrite=True)
    assert np.array_equal(zarr.open_array(out / "twin.zarr"), PLANE) and (out / "run/a.npy.zarr").exists()
    assert (tree / "run/a.tif").exists() and verify(out).ok


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
@pytest.mark.parametrize("converted_first", [False, True])
def test_nor_is_a_target_that_no_list_names(tmp_path, name, converted_first):
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    np.save(source := tmp_path / "in/a.npy", PLANE)
    target = tmp_path / "out" / name
    if converted_first:
        convert(source, target, level="fast")
    assert convert(source, target, **REMOVING).files[0].source_removed
    before = content_of(target)
    np.save(source, PLANE + 1)
    convert(source, other := tmp_path / name, level="fast")
    for replace in (
        lambda: convert(source, target, overwrite=True),
        lambda: restore(other, target, overwrite=True),
    ):
        with pytest.raises(SettingsError, match="only copy"):
            replace()
    (report,) = convert(source.parent, target.parent, overwrite=True, to=target.suffix[1:]).files
    assert "only copy" in report.error and content_of(target) == before
    restore(target, source, overwrite=True)  # with its source back, nothing can be lost
    assert convert(source, target, overwrite=True, level="fast").ok


def test_the_target_and_the_list_are_flushed_before_the_source_goes(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    np.save(source := tmp_path / "in/a.npy", PLANE)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)  # so that it all happens here
    flushed, real = set(), os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda number: (source.exists() and flushed.add(os.fstat(number).st_ino)) or real(number)
    )
    convert(tmp_path / "in", tmp_path / "new/out", **REMOVING)
    assert not source.exists() and {path.stat().st_ino for path in tmp_path.glob("new/**/*")} <= flushed


@pytest.mark.parametrize("target", ["x.zarr", "archive/"])
def test_the_file_that_was_read_is_the_one_that_is_deleted(tmp_path, target):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/inner")
    np.save(tmp_path / "far/x.npy", PLANE)
    (tmp_path / "x.npy").write_text("another file")
    assert convert(f"{tmp_path}/link/../x.npy", f"{tmp_path}/{target}", **REMOVING).ok
    assert (tmp_path / "x.npy").read_text() == "another file" and not (tmp_path / "far/x.npy").exists()


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("target", ["out.zarr", "archive/"])
def test_one_file_of_a_set_stays_for_the_sake_of_the_others(tmp_path, target, dry_run):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in (0, 1)
    )
    for z in (0, 1):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" '
            'DimensionOrder="XYZCT" Type="uint16" SizeX="96" SizeY="96" SizeZ="2" SizeC="1" SizeT="1">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", PLANE + z, description=xml, metadata=None)
    (report,) = convert(tmp_path / "z0.ome.tif", f"{tmp_path}/{target}", dry_run=dry_run, **REMOVING).files
    assert "z1.ome.tif needs it" in report.source_kept
    assert np.array_equal(tifffile.imread(tmp_path / "z1.ome.tif"), [PLANE, PLANE + 1])


def test_a_folder_that_became_one_store_comes_back_with_its_links_and_folders(tmp_path):
    source = tmp_path / "pictures"
    for name in ("private", "empty/inner", "../elsewhere"):
        (source / name).mkdir(parents=True)
    np.save(source / "private/a.npy", PLANE)
    (tmp_path / "elsewhere/notes.txt").write_text("mine")
    (source / "twin.npy").hardlink_to(source / "private/a.npy")
    for name, to in {"latest.npy": "private/a.npy", "alias": "private", "out": "../elsewhere"}.items():
        (source / name).symlink_to(to)
    (source / "private").chmod(0o500)
    before = description(source)
    assert convert(source, tmp_path / "p.zarr", **REMOVING).files[0].source_removed
    assert restore(tmp_path / "p.zarr", tmp_path).ok
    assert description(source) == before
    assert restore(tmp_path / "p.zarr", tmp_path / "moved").ok
    assert (tmp_path / "moved/pictures/out/notes.txt").read_text() == "mine"


@pytest.fixture
def one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)  # so that no worker has to start
    monkeypatch.chdir(tmp_path)
    os.makedirs("in/run")
    return hdf5_file(tmp_path / "in/run/a.h5", x=PLANE)


WAYS = [("in", "out"), ("in/run", "out/run"), ("in/run/a.h5", "out/run/a.h5")]


@pytest.mark.parametrize("first", WAYS)
def test_an_only_copy_is_kept_from_whichever_folder_it_is_reached(one_file, first):
    convert(*first, **REMOVING)
    before = content_of(target := one_file.parents[2] / "out/run/a.h5")
    os.symlink("out/run", "alias")
    hdf5_file(one_file, x=PLANE + 1)
    for command, (source, place) in itertools.product((convert, restore), [*WAYS, ("in/run", "alias")]):
        try:
            error = command(source, place, overwrite=True).files[0].error
        except SettingsError as refusal:
            error = str(refusal)
        assert "only copy" in error and content_of(target) == before


@pytest.mark.parametrize("first, second", list(itertools.permutations(WAYS, 2)))
def test_no_list_goes_stale_when_a_part_is_converted_again(one_file, first, second):
    convert(*first, chunks=(48, 48), level="fast")
    assert convert(*second, overwrite=True, **REMOVING).files[0].source_removed
    assert verify("out").ok and verify("out/run").ok and restore("out", "back").ok
    assert np.array_equal(h5py.File("back/run/a.h5")["x"], PLANE)


def test_a_folder_of_an_archive_verifies_by_the_list_above_it(one_file):
    for number in range(4):
        np.save(f"in/run/plane{number}.npy", PLANE + number)
    convert("in", "out", level="fast")
    assert verify("in/run", "out/run").ok


@pytest.mark.parametrize("source, target", [("in", "all.zarr/run"), ("in/run/a.h5", "all.zarr/x/a.zarr")])
def test_a_group_that_holds_an_only_copy_is_not_replaced(one_file, source, target):
    convert(source, target, **REMOVING)
    with pytest.raises(SettingsError, match="only copy"):
        convert(hdf5_file(one_file, x=PLANE + 1), "all.zarr", overwrite=True)


def test_a_target_is_an_only_copy_if_a_bound_left_it_exact(one_file):
    np.save("a.npy", PLANE[:20, :20])
    assert convert("a.npy", "a.zarr", abs_error=3, **REMOVING).files[0].source_removed
    with pytest.raises(SettingsError, match="only copy"):
        convert(one_file, "a.zarr", overwrite=True)


def test_exact_takes_no_earlier_target_that_is_not(one_file):
    convert("in", "out", level="fast")
    assert not convert("in", "out", exact=True, **REMOVING).ok and one_file.exists()
    with pytest.raises(SettingsError, match="exists"):
        convert(*WAYS[2], exact=True, **REMOVING)


WRITER = """
import h5py, sys
with h5py.File(sys.argv[1], "w", libver="latest") as file:
    file["x"] = [1]
    if sys.argv[2] == "swmr":
        file.swmr_mode = True
    file.flush()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("mode", ["locked", "swmr"])
def test_a_file_that_a_program_is_writing_stays(one_file, mode):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, one_file, mode], **pipes) as writer:
        writer.stdout.readline()
        assert "open for writing" in convert("in", "out", **REMOVING).files[0].source_kept
        assert not verify("in", "out").ok and one_file.exists()


def test_restore_takes_no_other_file_for_the_one_that_it_would_write(one_file):
    tifffile.imwrite("in/run/b.tif", PLANE)
    convert("in", "out", level="fast")
    convert("in", "back", abs_error={"x": 2}, exclude="b.tif", level="fast")
    tifffile.imwrite("back/run/b.tif", PLANE, description="the same samples")
    assert [file.status for file in restore("out", "back").files] == ["failed", "failed"]
    assert [file.status for file in restore("out", "in").files] == ["already done", "already done"]


def hard_linked(name):
    """The archive has both names. Then the first gets other content, and the second is deleted."""
    os.makedirs("in/twins")
    write = {"npy": np.save, "h5": lambda path, values: hdf5_file(Path(path), x=values)}[name.split(".")[1]]
    write(first := f"in/run/{name}", PLANE)
    os.link(first, second := f"in/twins/{name}")
    assert convert("in", "out", level="fast").ok
    os.remove(first)
    os.remove(second)
    write(first, PLANE + 1)


@pytest.mark.parametrize("way", [*WAYS[:2], ("in/run/b.npy", "out/run/b.zarr")])
def test_a_store_stays_while_a_hard_link_has_no_other_copy(one_file, way):
    hard_linked("b.npy")
    try:
        error = convert(*way, overwrite=True, level="fast").files[-1].error
    except SettingsError as refusal:
        error = str(refusal)
    assert "hard link" in error and verify("out").ok and restore("out", "back").ok
    assert np.array_equal(np.load("back/twins/b.npy"), PLANE)

    np.save("in/twins/b.npy", PLANE)
    assert convert("in", "out", overwrite=True, level="fast").ok and restore("out", "again").ok
    assert np.array_equal([np.load(f"again/{one}/b.npy") for one in ("twins", "run")], [PLANE, PLANE + 1])


def test_a_store_keeps_its_name_while_a_hard_link_leads_to_it(one_file):
    hard_linked("b.npy")
    np.save("in/run/b.npy", PLANE)
    assert "hard link" in convert("in", "out", overwrite=True, exclude="b.npy", level="fast").files[-1].error
    assert restore("out", "back").ok and np.array_equal(np.load("back/twins/b.npy"), PLANE)


def test_a_hard_link_keeps_its_content_when_the_first_name_is_converted_anew(one_file):
    hard_linked("b.h5")
    assert convert("in", "out", overwrite=True, level="fast").ok
    assert verify("out").ok and restore("out", "back").ok
    assert np.array_equal(h5py.File("back/twins/b.h5")["x"], PLANE)
    assert np.array_equal(h5py.File("back/run/b.h5")["x"], PLANE + 1)


def test_a_hard_link_whose_store_holds_another_file_is_noticed(one_file):
    hard_linked("b.npy")
    shutil.rmtree("out/run/b.zarr")
    assert convert("in", "out", overwrite=True, level="fast").ok
    assert verify("out").has_problems
    assert not restore("out", "back").ok and not os.path.lexists("back/twins/b.npy")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_file_whose_target_was_a_link_gets_its_own_before_it_goes(one_file, link):
    os.makedirs("in/twins")
    np.save("in/run/b.npy", PLANE)
    link(os.path.abspath("in/run/b.npy"), "in/twins/b.npy")
    convert("in", "out", level="fast")
    if link is os.symlink:
        os.remove("in/twins/b.npy")
        np.save("in/twins/b.npy", PLANE)
    assert convert("in/twins", "out/twins", **REMOVING).files[0].source_removed
    np.save("in/run/b.npy", PLANE + 1)
    assert convert("in", "out", overwrite=True, level="fast").ok
    assert verify("out").ok and restore("out", "back").ok
    assert np.array_equal(np.load("back/twins/b.npy"), PLANE)
