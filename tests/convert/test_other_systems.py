"""Names, read-only files and processes on Windows and macOS. On Linux, their rules for names are put in."""

import os
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from convert.samples import content_of, hdf5_file, image, run

from nextpix.convert import convert, restore, verify
from nextpix.errors import SettingsError
from nextpix.runtime import system

LINUX, MACOS, WINDOWS = system.ALL_NAME_RULES
PLANE = image((96, 96))
FAST = {"level": "fast", "jobs": 1}
on_linux = pytest.mark.skipif(system.NAME_RULES is not LINUX, reason="makes names that only Linux holds")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows itself")


@pytest.mark.parametrize(
    "name", ["aux", "NUL.txt", "com1 .a", "a:b", "a*", 'a"', "a\\b", "Ch1.", "a ", "a\tb"]
)
def test_windows_refuses_a_name(name):
    assert WINDOWS.refusals([f"{name}/x", "auxiliary", "com10", ".a. b"]).keys() == {f"{name}/x"}
    assert not MACOS.refusals([name])


def test_names_clash_by_case_and_on_macos_by_their_accents_spelling():
    names = ["T/a", "t/b", "T/c", "\u00e9", "e\u0301"]
    assert [list(rules.refusals(names)) for rules in (LINUX, WINDOWS)] == [[], ["t/b"]]
    assert list(MACOS.refusals(names)) == ["t/b", "e\u0301"]


def test_any_hdf5_name_goes_to_zarr_and_comes_back_on_any_system(tmp_path, monkeypatch):
    names = ["T", "t", "t_", "t:0", "t%3A0", "a*b?", "aux", "Ch1.", "G/x", "g/x", "g/X", "con/nul"]
    arrays = {name: PLANE + number for number, name in enumerate(names)}
    source, store = hdf5_file(tmp_path / "a.h5", **arrays), tmp_path / "a.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(system, "NAME_RULES", WINDOWS)
        assert convert(source, store, **FAST).ok
    assert not WINDOWS.refusals(path.relative_to(store).as_posix() for path in store.rglob("*"))
    assert np.array_equal(zarr.open_array(store / "%61ux")[...], arrays["aux"])
    monkeypatch.setattr(system, "NAME_RULES", LINUX)
    assert verify(source, store).ok
    restore(store, tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as file:
        assert all(np.array_equal(file[name], array) for name, array in arrays.items())


def test_a_coordinate_keeps_its_name(tmp_path, monkeypatch):
    xr = pytest.importorskip("xarray")
    monkeypatch.setattr(system, "NAME_RULES", WINDOWS)
    xr.Dataset({"x": (("X", "y"), PLANE)}, {"X": np.arange(96)}).to_netcdf(tmp_path / "a.nc")
    convert(tmp_path / "a.nc", tmp_path / "a.zarr", **FAST)
    assert xr.open_zarr(tmp_path / "a.zarr", chunks=None)["x_"].coords.keys() == {"X"}


def test_a_zarr_store_is_not_copied_onto_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "NAME_RULES", WINDOWS)
    group = zarr.create_group(content := {})
    for name in "Tt":
        group.create_array(name, data=PLANE)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for key, value in content.items():
            archive.writestr(key, value.to_bytes())
    with pytest.raises(SettingsError, match="Windows takes 't' for the same name as 'T'"):
        convert(tmp_path / "a.zip", tmp_path / "a.zarr", **FAST)
    assert os.listdir(tmp_path) == ["a.zip"]


@on_linux
def test_files_that_cannot_have_their_names_fail_and_the_others_are_restored(tmp_path, monkeypatch):
    (tree := tmp_path / "in").mkdir()
    for number, name in enumerate(["A.npy", "a.npy", "12:30.npy", "b.npy"]):
        np.save(tree / name, PLANE + number)
    convert(tree, tmp_path / "archive", **FAST)
    convert(tree, tmp_path / "one.h5", **FAST)
    monkeypatch.setattr(system, "NAME_RULES", WINDOWS)
    report = restore(tmp_path / "archive", tmp_path / "back", overwrite=True)
    assert ["Windows" in file.error for file in report.files if file.status == "failed"] == [True, True]
    assert content_of(tmp_path / "back") == {name: content_of(tree)[name] for name in ("A.npy", "b.npy")}
    assert "Windows" in restore(tmp_path / "one.h5", tmp_path / "folder").files[0].error
    for store in ("archive", "one.h5"):
        restore(tmp_path / store, tmp_path / "noon.npy", only="12:30.npy", overwrite=True)
        assert (tmp_path / "noon.npy").read_bytes() == (tree / "12:30.npy").read_bytes()


def test_a_read_only_tree_is_archived_replaced_removed_and_restored(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "NAME_RULES", WINDOWS)
    (tree := tmp_path / "in").mkdir()
    tifffile.imwrite(tree / "a.tif", PLANE)
    np.save(tree / "A.npy", PLANE + 1)
    (tree / "größe 字.txt").write_bytes(b"one\r\ntwo\n\x1a")
    for path in tree.iterdir():
        path.chmod(0o444)
    before = content_of(tree)
    assert convert(tree, tmp_path / "out", **FAST).ok
    assert {path.name for path in tmp_path.glob("out/*.zarr")} == {"a.tif.zarr", "A.npy.zarr"}
    assert convert(tree, tmp_path / "out", overwrite=True, remove_sources=True, **FAST).ok
    assert not list(tmp_path.glob("in/*"))
    for overwrite in (False, True):
        assert restore(tmp_path / "out", tmp_path / "back", overwrite=overwrite, jobs=1).ok
    assert content_of(tmp_path / "back") == before
    assert not any(path.stat().st_mode & 0o222 for path in (tmp_path / "back").iterdir())


def test_a_fresh_process_does_not_run_the_script_again(tmp_path):
    script = """if True:
        import sys
        from nextpix.runtime.system import start_process
        print("script", flush=True)
        sys.platform = "darwin" if sys.platform == "linux" else sys.platform
        start_process(print, "child").join()
    """
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["script", "child"], done.stderr


@on_windows
def test_a_source_in_other_letters_is_not_the_target(tmp_path):
    with pytest.raises(SettingsError, match="never changed"):
        convert(hdf5_file(tmp_path / "a.h5", x=PLANE), tmp_path / "A.H5", overwrite=True)


@on_windows
def test_wildcards_and_file_urls_name_sources(tmp_path, capsys):
    for name in ("[a].npy", "b.npy"):
        np.save(tmp_path / name, PLANE)
    assert (
        run(capsys, "convert", tmp_path / "*.npy", tmp_path / "out", "--level", "fast", "--jobs", 1)[0] == 0
    )
    assert verify((tmp_path / "b.npy").as_uri(), tmp_path / "out/b.zarr").ok
    assert (tmp_path / "out/[a].zarr").is_dir()


def test_a_console_without_a_names_letters_shows_escapes(tmp_path):
    hdf5_file(tmp_path / "a.h5", 字=np.arange(3))
    command = [sys.executable, "-m", "nextpix", "info", tmp_path / "a.h5"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and rb"\u5b57" in done.stdout, done.stderr
