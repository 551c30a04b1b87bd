"""An archive is complete, and gives its tree back."""

import ctypes
import multiprocessing
import os
import shutil
import stat
import sys

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run
from convert.trees import bytes_in, description, random_tree

from nextpix import NextpixError, SettingsError
from nextpix.convert import convert, info, restore, verify
from nextpix.convert.batch.contents import Contents, Entry
from nextpix.convert.formats.tiff import source as tiff_source

FAST = {"level": "fast"}
PLANE = image((128, 128))


def verdicts(files):
    return {os.path.basename(file.target): file.verdict for file in files if file.verdict}


@pytest.mark.parametrize("seed", range(4))
def test_a_random_tree_comes_back(tmp_path, seed):
    tree, archive = random_tree(tmp_path / "in", seed), tmp_path / "archive"
    before = description(tree)
    report = convert(tree, archive, **FAST)
    assert report.ok and description(tree) == before
    assert sum(total.bytes_before for total in report.totals.values()) == bytes_in(tree)
    assert sum(total.bytes_after for total in report.totals.values()) + report.list_bytes == bytes_in(archive)
    assert all(file.reason for file in report.files if file.verdict == "copied") and len(report.totals) == 3
    assert verify(tree, archive).ok
    assert {file.status for file in convert(tree, archive, **FAST).files} == {"already done"}
    if seed % 2:  # an archive of the archive stands for the same tree
        archive = tmp_path / "again"
        assert convert(tmp_path / "archive", archive, **FAST).ok and verify(tmp_path / "archive", archive).ok
    tree.rename(tmp_path / "gone")
    assert verify(archive).ok and restore(archive, tree).ok
    assert description(tree) == before
    assert verify(archive, tree).ok
    assert {file.status for file in restore(archive, tree).files} == {"already done"}


@pytest.mark.skipif(sys.platform != "linux", reason="drops Linux capabilities")
def test_permissions_do_not_get_in_their_owners_way(tmp_path):
    def work():
        # Without its capabilities, root is bound by permissions as any user is.
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
        tree = random_tree(tmp_path / "in", 1, count=17)
        for _ in range(2):
            assert convert(tree, tmp_path / "out", overwrite=True, **FAST).ok
            assert restore(tmp_path / "out", tmp_path / "back", overwrite=True).ok
            assert description(tmp_path / "back") == description(tree)

    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "in"
    (root / "run").mkdir(parents=True)
    tifffile.imwrite(root / "run/raw.tif", PLANE)
    tifffile.imwrite(root / "packed.tif", PLANE // 2, compression="packbits")
    hdf5_file(root / "a.h5", x=PLANE)
    np.save(root / "tiny.npy", np.arange(3))
    (root / "cut.tif").write_bytes((root / "run/raw.tif").read_bytes()[:900])
    return root


VERDICTS = {
    "raw.zarr": "exact",
    "packed.zarr": "same content",
    "a.h5": "same content",
    "tiny.npy": "copied",
    "cut.tif": "copied",
}


def test_verdicts_and_reasons_are_repeated_later(tree, tmp_path, capsys):
    status, output = run(capsys, "convert", tree, tmp_path / "out", "--level", "fast")
    assert status == 0 and "would grow" in output and "cut short" in output
    assert [line.split()[0] for line in output.splitlines()[-6:-1]] == [
        "verdict",
        "exact",
        "same",
        "copied",
        "the",
    ]
    assert (
        verdicts(verify(tmp_path / "out").files) == verdicts(verify(tree, tmp_path / "out").files) == VERDICTS
    )
    assert {os.path.basename(one.location): one.verdict for one in info(tmp_path / "out")} == VERDICTS
    for command in ("verify", "info"):
        status, output = run(capsys, command, tmp_path / "out")
        assert status == 0 and all(words in output for words in ("exact", "same content", "would grow"))


def test_exact_exclude_and_a_format_that_is_asked_for(tree, tmp_path):
    copied = dict.fromkeys(("packed.tif", "a.h5", "tiny.npy", "cut.tif"), "copied")
    assert verdicts(convert(tree, tmp_path / "1", exact=True, **FAST).files) == copied | {"raw.zarr": "exact"}
    found = verdicts(convert(tree, tmp_path / "2", exclude=["run", "*.h5"], **FAST).files)
    assert [name for name in found if found[name] != "copied"] == ["packed.zarr"]
    before = description(tree)
    assert verdicts(convert(tree, tmp_path / "3", to="zarr", **FAST).files)["tiny.zarr"] == "exact"
    restore(tmp_path / "3", tmp_path / "back")
    assert description(tmp_path / "back").keys() == before.keys() and np.array_equal(
        h5py.File(tmp_path / "back/a.h5")["x"], PLANE
    )
    with pytest.raises(NextpixError, match="byte for byte"):
        convert(tree / "a.h5", tmp_path / "b.h5", exact=True)
    with pytest.raises(SettingsError, match="no lossy setting"):
        convert(tree, tmp_path / "4", exact=True, abs_error={"*": 1})


def test_one_file_or_plain_zarr_comes_out_of_an_archive(tree, tmp_path):
    (tree / "latest.tif").symlink_to("run/raw.tif")
    convert(tree, out := tmp_path / "out", **FAST)
    assert np.array_equal(zarr.open_array(out / "latest.zarr"), PLANE)
    restore(out, tmp_path / "one", only="run/raw.tif")
    restore(out, tmp_path / "two.tif", only="latest.tif")
    restore(out / "run", tmp_path / "three")
    assert list(content_of(tmp_path / "one")) == ["run/raw.tif"]
    for name in ("one/run/raw.tif", "two.tif", "three/raw.tif"):
        assert (tmp_path / name).read_bytes() == (tree / "run/raw.tif").read_bytes()
    assert restore(out, tmp_path / "plain", to="zarr").ok
    assert sorted(os.listdir(tmp_path / "plain")) == [
        "a.zarr",
        "cut.tif",
        "latest.zarr",
        "packed.zarr",
        "run",
        "tiny.npy",
    ]
    assert not any(one.needs_nextpix for one in info(tmp_path / "plain"))
    assert np.array_equal(zarr.open_array(tmp_path / "plain/latest.zarr"), PLANE)


def test_an_archive_is_never_more_readable_than_its_source(tree, tmp_path):
    zarr.create_array(tree / "s.zarr", data=PLANE, compressors=None)
    for name, mode in {"run/raw.tif": 0o640, "run": 0o710, "a.h5": 0o400, "s.zarr/c/0/0": 0o600}.items():
        (tree / name).chmod(mode)
    seen = set()

    def look(*_):
        seen.update(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("t.zarr*partial"))

    convert(tree / "run/raw.tif", tmp_path / "t.zarr", progress=look, **FAST)
    convert(tree, out := tmp_path / "out", **FAST)

    def modes(path):
        return {stat.S_IMODE(one.stat().st_mode) for one in path.rglob("*")}

    assert seen == {0o700} and modes(out / "run") == modes(tmp_path / "t.zarr") == {0o750, 0o640}
    assert modes(out / "s.zarr") == {0o700, 0o600}
    assert [stat.S_IMODE((out / name).stat().st_mode) for name in ("run", "a.h5", ".nextpix-contents")] == [
        0o710,
        0o400,
        0o600,
    ]
    (tree / "packed.tif").chmod(0o600)
    assert not verify(tree, out).ok and convert(tree, out, **FAST).ok and verify(tree, out).ok
    assert modes(out / "packed.zarr") == {0o700, 0o600}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(lambda *_: os.kill(os.getpid(), 9), "crashed"), (lambda *_: [][0], "fault in nextpix")],
)
def test_a_file_that_its_reader_cannot_survive_is_copied(tree, tmp_path, monkeypatch, fault, reason):
    monkeypatch.setattr(tiff_source, "load", fault)
    report = convert(tree, tmp_path / "out", jobs=2, **FAST)
    assert report.ok and verify(tree, tmp_path / "out").ok and verify(tmp_path / "out").ok
    assert [reason in (file.reason or "") for file in report.files] == [
        file.source.endswith(".tif") for file in report.files
    ]
    assert verdicts(report.files)["a.h5"] == "same content"


def test_a_link_out_of_the_tree_is_archived_as_its_data(tree, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    tifffile.imwrite(tmp_path / "elsewhere/far.tif", PLANE)
    (tree / "far").symlink_to("../elsewhere")
    (tree / "far.tif").symlink_to(tmp_path / "elsewhere/far.tif")
    convert(tree, tmp_path / "out", **FAST)
    assert restore(tmp_path / "out", tmp_path / "one").ok and verify(tree, tmp_path / "out").ok
    assert all(
        os.readlink(tmp_path / "one" / name) == os.readlink(tree / name) for name in ("far", "far.tif")
    )
    shutil.rmtree(tmp_path / "elsewhere")
    restore(tmp_path / "out", tmp_path / "two")
    assert all(
        np.array_equal(tifffile.imread(tmp_path / "two" / name), PLANE) for name in ("far/far.tif", "far.tif")
    )


def test_a_source_is_known_by_its_content(tmp_path):
    for day in (1, 2):
        (tmp_path / f"{day}").mkdir()
        np.save(tmp_path / f"{day}/x.npy", PLANE + day)
        os.utime(tmp_path / f"{day}/x.npy", (1e9, 1e9))
    convert(tmp_path / "1", tmp_path / "out", **FAST)
    assert convert(tmp_path / "2", tmp_path / "out", **FAST).files[0].status == "failed"
    os.utime(tmp_path / "1/x.npy")
    assert convert(tmp_path / "1", tmp_path / "out", **FAST).files[0].status == "already done"


def test_a_write_through_a_memory_map_is_noticed(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "m.npy", "w+", "u2", PLANE.shape)
    mapped[:] = PLANE
    with pytest.raises(NextpixError, match="changed while"):
        convert(tmp_path / "m.npy", tmp_path / "t.zarr", progress=lambda *_: mapped.__setitem__(0, 7), **FAST)
    assert not (tmp_path / "t.zarr").exists()


def test_each_store_is_bound_to_its_name_and_the_list_to_its_checksums(tree, tmp_path):
    convert(tree, out := tmp_path / "out", **FAST)
    good = (out / ".nextpix-contents").read_text()
    for old, new in (('["tiny.npy"', '{"tiny.npy"'), ('"verdict":"exact"', '"verdict":"lossy"')):
        (out / ".nextpix-contents").write_text(good.replace(old, new))
        assert verify(out).has_problems and not restore(out, tmp_path / "back", overwrite=True).ok
    (out / ".nextpix-contents").write_text(good + '\n["torn by a kill",{"vers')
    assert verify(out).ok
    shutil.rmtree(out / "packed.zarr")
    shutil.copytree(out / "run/raw.zarr", out / "packed.zarr")
    assert verify(out).has_problems and verify(out / "packed.zarr").has_problems
    assert [file.source for file in restore(out, tmp_path / "next").files if file.error] == [
        str(out / "packed.zarr")
    ]


@pytest.mark.parametrize("entry", [{"../x": Entry("file", "x")}, {"tiny.npy": Entry("file", "../../x")}])
def test_a_list_cannot_lead_outside_the_target(tree, tmp_path, entry):
    convert([tree / "tiny.npy"], f"{tmp_path}/out/")
    Contents(tmp_path / "out").append(entry)
    assert not restore(tmp_path / "out", tmp_path / "deep/er/back").ok
    assert list(content_of(tmp_path / "deep")) == ["er/back/tiny.npy"]


def test_as_is_names_what_a_tree_has_lost_and_the_new_archive_remembers(tree, tmp_path, capsys):
    convert(tree, out := tmp_path / "out", **FAST)
    (out / "run/raw.zarr/c/0/0").unlink()
    (out / "a.h5").unlink()
    (out / "cut.tif").write_bytes(b"edited")
    for command in ("restore", "convert"):
        assert run(capsys, command, out, tmp_path / "refused", "--overwrite")[0] == 1
        status, output = run(capsys, command, out, tmp_path / command, "--as-is")
        assert status == 3 and "3 that DIFFER" in output
    assert not tifffile.imread(tmp_path / "restore/run/raw.tif").any()
    result = verify(tmp_path / "convert")
    assert not result.has_problems and sum(len(file.unverified) > 0 for file in result.files) == 2


def test_what_a_format_cannot_keep_is_remembered(tmp_path, capsys):
    source = hdf5_file(tmp_path / "a.h5", x=PLANE, link=h5py.ExternalLink("other.h5", "/x"))
    convert(source, tmp_path / "a.zarr", **FAST)
    convert(tmp_path / "a.zarr", tmp_path / "b.zarr", **FAST)
    for name in ("a.zarr", "b.zarr"):
        assert run(capsys, "verify", tmp_path / name)[0] == 3
        assert "NOT KEPT: link" in run(capsys, "info", tmp_path / name)[1]


def test_a_lossy_tree_keeps_its_record_of_loss_through_every_step(tree, tmp_path):
    convert(tree, tmp_path / "out", abs_error={"raw.tif": 2}, **FAST)
    restore(tmp_path / "out", tmp_path / "back")
    assert (
        verdicts(convert(tmp_path / "back", tmp_path / "again", abs_error={"raw.tif": 2}, **FAST).files)[
            "raw.tif"
        ]
        == "copied"
    )
    convert(tmp_path / "back", tmp_path / "exact", **FAST)
    for name in ("again", "exact"):
        assert restore(tmp_path / name, tmp_path / f"{name} back").ok
        assert info(tmp_path / f"{name} back/run/raw.tif")[0].arrays[0].loss == {"abs_error": 2}


def test_an_archive_made_of_stores_says_nothing_of_their_originals_permissions(tmp_path):
    """As when an archive of release 0.1.0, which recorded none, is converted again."""
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", image((80, 80)))
    convert(tmp_path / "in", tmp_path / "first", level="fast")
    restore(tmp_path / "first", tmp_path / "stores", to="zarr")
    convert(tmp_path / "stores", tmp_path / "again", level="fast")
    assert verify(tmp_path / "in", tmp_path / "again").ok
    (tmp_path / "in/a.npy").chmod(0o600)
    assert "other permissions" in verify(tmp_path / "in", tmp_path / "first").files[0].unverified[0].text


def test_a_chosen_file_is_as_private_as_its_tree_made_it(tmp_path):
    (tmp_path / "in").mkdir(0o700)
    (tmp_path / "in/notes.txt").write_text("mine")
    (tmp_path / "in/other.txt").touch()
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o755)
    convert(tmp_path / "in", tmp_path / "out", jobs=1)
    for name, mode in (("new", 0o700), ("shared", 0o755)):
        assert restore(tmp_path / "out", tmp_path / name, only="notes.txt", jobs=1).ok
        assert (tmp_path / name).stat().st_mode & 0o777 == mode
