"""`estimate`, `info`, `doctor`, and the command line itself."""

import sys

import h5py
import numpy as np
import pytest
import tifffile
from convert.samples import content_of, hdf5_file, image, run, run_python, strict_json

from nextpix import SettingsError
from nextpix.cli import terminal
from nextpix.convert import convert, estimate
from nextpix.convert.content.blocks import block_shape
from nextpix.convert.estimate import trial
from nextpix.convert.write import one
from nextpix.convert.write.chunk_job import NextpixCoder


def test_help_imports_nothing_heavy():
    code = "import sys, nextpix.cli; print(*sorted({'numpy', 'numba', 'rich', 'h5py'} & set(sys.modules)))"
    assert run_python(code).stdout.strip() == ""
    output = run_python("import runpy; runpy.run_module('nextpix', run_name='__main__')", "--help").stdout
    assert all(
        name in output
        for name in ("convert", "verify", "estimate", "restore", "info", "doctor", "plugin-path")
    )


def test_a_file_of_tiny_arrays_loads_no_codec(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(9)
    code = """import sys; from nextpix.convert import convert
convert(*sys.argv[1:]); print(*{'numba', 'onnx', 'zarr'} & set(sys.modules))"""
    assert run_python(code, tmp_path / "a.h5", tmp_path / "b.h5").stdout.strip() == ""


def test_estimate_is_close_though_frames_differ(tmp_path, monkeypatch):
    frames = np.stack([image((96, 96), seed=k, noise=1 + k * (k % 3)) for k in range(60)])
    source = hdf5_file(tmp_path / "a.h5", frames=frames)
    monkeypatch.setattr(trial, "_SAMPLES_TO_CODE", 6 * frames[0].size)
    before = content_of(tmp_path)
    result = estimate(source, chunks=(1, 96, 96))
    assert content_of(tmp_path) == before and result.bytes_now == source.stat().st_size
    for level in ("fast", "default"):
        actual = (
            convert(source, tmp_path / f"{level}.h5", level=level, chunks=(1, 96, 96)).files[0].bytes_after
        )
        assert result.levels[level].bytes == pytest.approx(actual, rel=0.05)
    assert list(result.levels) == ["fast", "default", "max"]


def test_estimate_of_a_tree_samples_its_files(tmp_path, monkeypatch, capsys):
    (tmp_path / "in").mkdir()
    for number in range(9):
        hdf5_file(
            tmp_path / f"in/{number}.h5", **{f"x{k}": image((80, 80), seed=number + k) for k in range(7)}
        )
    monkeypatch.setattr(sys.modules[estimate.__module__], "_MOST_FILES", 2)
    monkeypatch.setattr(sys.modules[estimate.__module__], "_MOST_ARRAYS", 8)
    result = strict_json(run(capsys, "estimate", tmp_path / "in", "--json")[1])
    assert (result["files"], result["files_sampled"]) == (9, 2) and not all(
        array["sampled"] for array in result["arrays"]
    )
    actual = sum(file.bytes_after for file in convert(tmp_path / "in", tmp_path / "out").files)
    assert result["levels"]["default"]["bytes"] == pytest.approx(actual, rel=0.05)
    assert "one read" in run(capsys, "estimate", tmp_path / "in/0.h5")[1]


@pytest.mark.parametrize("access", ["frames", "timeseries"])
def test_access_picks_the_writers_chunks(tmp_path, capsys, access):
    from nextpix.stores.chunk_shape import choose_chunks

    np.save(tmp_path / "a.npy", np.zeros((40, 600, 800), "u1"))
    assert (
        run(
            capsys,
            "convert",
            tmp_path / "a.npy",
            "--shards",
            tmp_path / "t.zarr",
            "--access",
            access,
            "--level",
            "fast",
        )[0]
        == 0
    )
    (array,) = strict_json(run(capsys, "info", tmp_path / "t.zarr", "--json")[1])["files"][0]["arrays"]
    assert tuple(array["chunks"]) == choose_chunks((40, 600, 800), access, "fast")
    assert (array["codec"], array["level"], array["shards"]) == ("nextpix", "fast", [40, 600, 800])


def test_blocks_take_in_the_sources_chunks_as_far_as_memory_allows():
    shape, frame, cube = (1000, 2048, 2048), (1, 2048, 2048), (16, 64, 64)
    assert block_shape(shape, frame, cube, 2, 1 << 30) == (16, 2048, 2048)
    assert block_shape(shape, frame, cube, 2, 40 << 20) == (4, 2048, 2048)


def test_doctor_says_what_is_missing(capsys, monkeypatch):
    from nextpix.convert import installation
    from nextpix.hdf5 import plugin

    monkeypatch.setattr(plugin, "_LIBRARY", "absent.so")
    monkeypatch.setitem(installation._EXTRAS, "train", "an_absent_package")
    status, output = run(capsys, "doctor")
    assert status == 0 and "C compiler" in output and "pip install 'nextpix[train]'" in output
    assert "extra: serve" in output
    assert run(capsys, "plugin-path")[0] == 1
    monkeypatch.setattr("nextpix.api.decode_chunk", lambda *_, **__: np.zeros(1))
    status, output = run(capsys, "doctor", "--json")
    assert status == 1 and not strict_json(output)["ok"]


def test_a_terminal_gets_a_bar_with_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress_bars() as show:
        show("[red]a\x07.h5", 1_000_000, 5_000_000)
    shown = capsys.readouterr().err
    assert "[red]a\\x07.h5" in shown and "1.0/5.0 MB" in shown and ":--" in shown


def test_loading_a_kernel_is_not_part_of_the_predicted_time(tmp_path, monkeypatch):
    """By a made-up clock, each call takes a millisecond, and the first for each content a minute more."""
    now, seen, encode = [0.0], set(), NextpixCoder.encode

    def slow_at_first(self, piece, chunk_grid):
        kind = self.settings.level, piece.tobytes()
        now[0] += 0.001 + 60 * (kind not in seen)
        seen.add(kind)
        return encode(self, piece, chunk_grid)

    monkeypatch.setattr(NextpixCoder, "encode", slow_at_first)
    monkeypatch.setattr(trial.time, "thread_time", lambda: now[0])
    np.savez(tmp_path / "a.npz", *(image((64, 64)) + k for k in range(3)))
    assert all(0 < level.seconds < 30 for level in estimate(tmp_path / "a.npz").levels.values())


def small_files(folder):
    folder.mkdir()
    for number in range(5):
        tifffile.imwrite(folder / f"p{number}.tif", image((64, 64), seed=number))
    hdf5_file(folder / "a.h5", x=image((128, 128)))
    return folder


@pytest.mark.parametrize(
    "flags",
    ["--no-series --max-memory 2GB", "--exact", "--exclude p*.tif", "--to zarr --shards --zarr-format 3"],
)
def test_estimate_follows_the_flags_of_convert(tmp_path, capsys, flags):
    words = [*sorted(small_files(tmp_path / "in").iterdir()), *flags.split(), "--level", "fast", "-j", "1"]
    guess = strict_json(run(capsys, "estimate", *words, "--json")[1])["levels"]["fast"]["bytes"]
    assert run(capsys, "convert", *words, tmp_path / "out")[0] == 0
    size = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert guess == pytest.approx(size, rel=0.04)


def test_estimate_says_that_it_takes_no_target(tmp_path, capsys):
    status, output = run(capsys, "estimate", small_files(tmp_path / "in"), tmp_path / "out")
    assert status == 1 and "takes no target" in output


def test_the_time_counts_each_file_and_no_idle_thread(tmp_path, monkeypatch):
    """By a made-up clock, writing a file takes an hour."""
    now, write = [0.0], one.write

    def slow(*arguments):
        now[0] += 3600
        return write(*arguments)

    monkeypatch.setattr(one, "write", slow)
    monkeypatch.setattr(trial.time, "process_time", lambda: now[0])
    monkeypatch.setattr(sys.modules[estimate.__module__], "_MOST_FILES", 2)
    tree = small_files(tmp_path / "in")
    (tree / "a.h5").unlink()
    for jobs, hours in ((1, 5), (64, 1)):
        seconds = estimate(tree, series=False, jobs=jobs).levels["fast"].seconds
        assert seconds / 3600 == pytest.approx(hours, rel=0.01)


def test_a_batch_ends_with_the_files_that_need_a_look(tmp_path, capsys):
    with h5py.File(small_files(tmp_path / "in") / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("gone.h5", "x")
    flags = "--level", "fast", "--to", "hdf5", "--remove-sources"
    output = run(capsys, "convert", tmp_path / "in", tmp_path / "out", *flags)[1]
    assert output.count("see above") == 1 and f"source KEPT, see above: {tmp_path / 'in/link.h5'}" in output
    lines = run(capsys, "verify", tmp_path / "out")[1].splitlines()
    assert lines[-2] == f"NOT VERIFIED, see above: {tmp_path / 'out/link.h5'}"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [({"abs_error": 1}, "2 images"), ({"abs_error": {"x": 1}, "rel_error": {"x": 0.1}}, "one lossy setting")],
)
def test_a_mistake_in_the_bounds_stops_a_batch_before_it_copies(tmp_path, settings, complaint):
    (tmp_path / "in").mkdir()
    hdf5_file(tmp_path / "in/a.h5", x=image(), y=image(seed=1))
    with pytest.raises(SettingsError, match=complaint):
        convert(tmp_path / "in", tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
