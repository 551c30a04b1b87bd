"""Many files and whole trees."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run, run_python, uses_nextpix

import nextpix.hdf5  # noqa: F401 (registers the filter)
from nextpix import SettingsError
from nextpix.convert import convert, restore, verify


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "archive"
    (root / "run 1/empty").mkdir(parents=True)
    hdf5_file(root / "run 1/frames.h5", data=image())
    layout = h5py.VirtualLayout((2, 64, 64), "u2")
    layout[0] = h5py.VirtualSource("run 1/frames.h5", "data", (64, 64))
    with h5py.File(root / "master.nxs", "w") as file:
        file["linked"] = h5py.ExternalLink("run 1/frames.h5", "/data")
        file.create_virtual_dataset("virtual", layout)
    zarr.create_array(root / "store.zarr", data=image(seed=1), zarr_format=2)
    tifffile.imwrite(root / "scan.tif", image(seed=2))
    np.save(root / "scan.npy", image(seed=3))
    np.save(root / "run 1/dark.npy", image(seed=4))
    tifffile.imwrite(root / "run 1/photo.tif", image((64, 64, 3), "u1"), compression="jpeg")
    (root / "run 1/log.xml").write_text("<log/>")
    (root / "classic.nc").write_bytes(b"CDF\x01" + bytes(28))
    (root / "latest.h5").symlink_to(root / "run 1/frames.h5")
    return root


def test_a_tree_keeps_names_side_files_and_links(tree, tmp_path):
    out = tmp_path / "out"
    assert convert(tree, out, jobs=2).ok and verify(tree, out).ok
    assert restore(out, tmp_path / "back").ok and verify(tree, tmp_path / "back").ok
    shutil.rmtree(tree)
    assert verify(out).ok
    assert sorted(os.listdir(out)) == [
        ".nextpix-contents",
        "classic.nc",
        "latest.h5",
        "master.nxs",
        "run 1",
        "scan.npy.zarr",
        "scan.tif.zarr",
        "store.zarr",
    ]
    assert sorted(os.listdir(out / "run 1")) == ["dark.zarr", "empty", "frames.h5", "log.xml", "photo.tif"]
    with h5py.File(out / "master.nxs") as file:
        assert uses_nextpix(file["linked"]) and np.array_equal(file["virtual"][0], image())
    assert (out / "latest.h5").resolve() == out / "run 1/frames.h5"
    assert (out / "store.zarr/.zarray").exists()


def test_one_bad_file_does_not_stop_the_rest_and_a_rerun_finishes(tree, tmp_path, capsys):
    (tree / "cut.h5").write_bytes((tree / "run 1/frames.h5").read_bytes()[:3000])
    (tree / "garbage.h5").write_text("not HDF5")
    os.mkfifo(tree / "pipe")
    status, output = run(capsys, "convert", tree, tmp_path / "out")
    assert status == 1 and "pipe failed: it is not a regular file" in output and "1 FAILED" in output
    assert "garbage.h5: copied (it is damaged" in output and "cut.h5: copied (cannot read" in output
    assert [file.source for file in verify(tree, tmp_path / "out").files if file.problems] == [
        str(tree / "pipe")
    ]
    assert [note.path for file in verify(tmp_path / "out").files for note in file.unverified] == ["pipe"]
    (tree / "pipe").unlink()
    report = convert(tree, tmp_path / "out")
    assert {file.status for file in report.files} == {"already done"} and verify(tmp_path / "out").ok


def test_a_rerun_does_not_take_a_stale_target_for_done(tree, tmp_path):
    convert(tree, tmp_path / "out")
    before = content_of(tmp_path / "out")
    hdf5_file(tree / "run 1/frames.h5", data=image(seed=9))
    (tree / "run 1/log.xml").write_text("<new/>")
    failed = [file.source for file in convert(tree, tmp_path / "out").files if file.status == "failed"]
    assert failed == [str(tree / "run 1/frames.h5"), str(tree / "run 1/log.xml")]
    assert content_of(tmp_path / "out") == before
    assert sum(bool(file.problems) for file in verify(tree, tmp_path / "out").files) == 2


def test_data_in_other_files_never_counts_as_verified(tree, tmp_path, capsys):
    status, output = run(capsys, "convert", tree / "master.nxs", tmp_path / "alone.nxs")
    assert status == 0 and "frames.h5" in output
    status, output = run(capsys, "verify", tree / "master.nxs", tmp_path / "alone.nxs")
    assert status == 1 and "resolves from the source but not from the target" in output
    status, output = run(capsys, "verify", tmp_path / "alone.nxs")
    assert status == 3 and output.count("frames.h5") == 2 and "not verified" in output
    convert(tree / "master.nxs", tmp_path / "alone.zarr")
    assert len(verify(tree / "master.nxs", tmp_path / "alone.zarr").files[0].unverified) == 2


def test_a_link_that_still_leads_to_the_original_is_named(tree, tmp_path):
    hdf5_file(tree / "absolute.h5", data=h5py.ExternalLink(str(tree / "run 1/frames.h5"), "/data"))
    convert(tree, tmp_path / "out")
    result = verify(tree, tmp_path / "out")
    assert not result.ok and "still leads to the original" in result.files[0].unverified[0].text


def test_many_files_with_patterns_and_another_format(tmp_path):
    files = [
        hdf5_file(tmp_path / "a.h5", heat=image(dtype="f4")),
        hdf5_file(tmp_path / "b.h5", wind=image(dtype="f4")),
    ]
    report = convert(files, tmp_path / "out", to="zarr", abs_error={"heat": 0.5})
    assert [(os.path.basename(file.target), file.arrays[0].loss) for file in report.files] == [
        ("a.zarr", {"abs_error": 0.5}),
        ("b.zarr", {}),
    ]
    assert verify(files, tmp_path / "out").ok
    (tmp_path / "more").mkdir()
    with pytest.raises(SettingsError, match="several sources would become"):
        convert([files[0], shutil.copy(files[0], tmp_path / "more")], tmp_path / "clash")


def four_files(folder):
    folder.mkdir()
    for number in range(4):
        hdf5_file(folder / f"{number}.h5", x=image((6, 64, 64), seed=number))
    return folder


@pytest.mark.parametrize("options", [{}, {"to": "zarr", "shards": (4, 64, 64)}])
def test_the_bytes_do_not_depend_on_threads_or_memory(tmp_path, options):
    files = four_files(tmp_path / "in")
    for name, resources in {
        "one": {"jobs": 1},
        "two": {"jobs": 2},
        "many": {"jobs": 9, "max_memory": "1GB"},
    }.items():
        convert(files, tmp_path / name, chunks=(1, 32, 64), level="fast", **options, **resources)
    assert content_of(tmp_path / "one") == content_of(tmp_path / "two") == content_of(tmp_path / "many")


ON_ONE_CORE = """
import os, signal, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from nextpix.convert import convert, options
assert options.Resources.of().jobs == 1
sent = []
def press_ctrl_c(*_):
    if not sent:
        sent.append(os.kill(os.getpid(), signal.SIGINT))
try:
    convert(*sys.argv[1:], jobs=2, level="fast", progress=press_ctrl_c)
except KeyboardInterrupt:
    print(sum(name.endswith(".h5") for name in os.listdir(sys.argv[2])))
assert convert(*sys.argv[1:], jobs=2, level="fast").ok
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_two_workers_on_one_core_finish_and_obey_ctrl_c(tmp_path):
    files = four_files(tmp_path / "in")
    result = run_python(ON_ONE_CORE, files, tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 4
    assert verify(files, tmp_path / "out").ok
