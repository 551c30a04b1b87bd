"""Nothing is lost, replaced or passed off as finished."""

import os
import shutil
import signal
import zipfile

import h5py
import numpy as np
import pytest
import zarr
from convert.samples import content_of, hdf5_file, image, run, run_python, strict_json

from nextpix import CorruptDataError, NextpixError, SettingsError
from nextpix.convert import convert, open_arrays, verify
from nextpix.convert.write import chunk_job

STACK = image((12, 64, 64))
SMALL_CHUNKS = {"chunks": (1, 64, 64), "level": "fast"}


@pytest.fixture
def source(tmp_path):
    return hdf5_file(tmp_path / "a.h5", stack=STACK, small=np.arange(5))


def assert_complete(source, target):
    with open_arrays(target) as arrays:
        assert np.array_equal(arrays["stack"][...], STACK)
    assert verify(source, target).ok and verify(target).ok
    assert not list(target.parent.glob("*partial*"))


@pytest.mark.parametrize("name", ["t.h5", "t.zarr"])
def test_a_target_is_replaced_only_when_asked(source, name):
    target, before = source.with_name(name), (content_of(source), source.stat().st_mtime_ns)
    convert(hdf5_file(source.with_name("other.h5"), other=image()), target)
    old = content_of(target)
    with pytest.raises(SettingsError, match="--overwrite"):
        convert(source, target)
    with pytest.raises(SettingsError):
        convert(source, target, overwrite=True, abs_error={"nothing": 1})
    assert content_of(target) == old
    convert(source, target, overwrite=True)
    assert_complete(source, target)
    assert (content_of(source), source.stat().st_mtime_ns) == before


def test_a_source_is_never_the_target(source, tmp_path):
    store = tmp_path / "s.zarr"
    zarr.open_group(store, mode="w").create_array("x", data=image())
    (tmp_path / "soft.h5").symlink_to(source)
    os.link(source, tmp_path / "hard.h5")
    master = hdf5_file(tmp_path / "master.h5", data=h5py.ExternalLink("a.h5", "/stack"))
    before = content_of(tmp_path)
    pairs = [
        (source, source),
        (source, tmp_path / "soft.h5"),
        (source, tmp_path / "hard.h5"),
        (source, tmp_path),
    ]
    pairs += [
        (store, store / "in.zarr"),
        (store / "x", store),
        (tmp_path, tmp_path / "out"),
        (master, source),
    ]
    for original, target in pairs:
        with pytest.raises(SettingsError, match=r"never changed|not replaced"):
            convert(original, target, overwrite=True)
    with pytest.raises(SettingsError, match="is the source"):
        verify(source, tmp_path / "soft.h5")
    assert content_of(tmp_path) == before


@pytest.mark.parametrize("options", [{}, {"abs_error": 2}])
def test_a_chunk_that_decodes_wrong_is_not_written(source, monkeypatch, options):
    encode = chunk_job.NextpixCoder.encode
    monkeypatch.setattr(
        chunk_job.NextpixCoder, "encode", lambda self, piece, layout: encode(self, piece + 5, layout)
    )
    with pytest.raises(CorruptDataError, match="failed its check"):
        convert(source, source.with_name("t.h5"), **options)
    assert list(source.parent.iterdir()) == [source]


def test_a_source_that_changes_meanwhile_is_not_accepted(source):
    with pytest.raises(NextpixError, match="changed while"):
        convert(source, source.with_name("t.h5"), progress=lambda *_: os.utime(source, (1, 1)))
    assert not source.with_name("t.h5").exists()


def test_two_runs_cannot_write_one_target(source):
    def second_run(*_):
        with pytest.raises(NextpixError, match="another nextpix"):
            convert(source, source.with_name("t.h5"))

    convert(source, source.with_name("t.h5"), progress=second_run)
    assert_complete(source, source.with_name("t.h5"))


KILLED = """
import os, sys
from nextpix.convert import convert
def progress(name, done, total):
    if done >= total / 2:
        os.kill(os.getpid(), 9)
convert(*sys.argv[1:], chunks=(1, 64, 64), level="fast", progress=progress)
"""


@pytest.mark.parametrize("name", ["t.h5", "t.zarr"])
def test_the_same_command_resumes_after_a_kill(source, name, capsys):
    target = source.with_name(name)
    assert run_python(KILLED, source, target).returncode == -signal.SIGKILL
    assert not target.exists()
    status, output = run(capsys, "verify", source, target)
    assert status == 1 and "unfinished" in output
    assert convert(source, target, **SMALL_CHUNKS).files[0].bytes_resumed == STACK.nbytes // 2
    assert_complete(source, target)


def interrupt(source, target, share, **options):
    def progress(name, done, total):
        if done >= share * total and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    sent = []
    with pytest.raises(KeyboardInterrupt):
        convert(source, target, progress=progress, **SMALL_CHUNKS, **options)
    assert not target.exists()


@pytest.mark.parametrize(
    ("name", "options"), [("t.h5", {}), ("t.zarr", {}), ("t.zarr", {"shards": (2, 64, 64)})]
)
def test_resuming_twice_and_after_damage(source, name, options):
    target = source.with_name(name)
    interrupt(source, target, 0.3, **options)
    interrupt(source, target, 0.6, jobs=2, **options)
    partial = source.with_name(name + ".nextpix-partial")
    victim = next(partial.glob("run-*")) if name == "t.h5" else partial / "store/stack/c/1/0/0"
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes(content)
    with open(partial / "journal", "ab") as journal:
        journal.write(b'["stack", [11, 0')
    resumed = convert(source, target, **SMALL_CHUNKS, **options).files[0].bytes_resumed
    assert STACK.nbytes / 2 <= resumed < STACK.nbytes * 0.75
    assert_complete(source, target)


def test_other_settings_or_another_source_start_afresh(source):
    target = source.with_name("t.zarr")
    interrupt(source, target, 0.5, abs_error=9)
    interrupt(source, target, 0.5)
    hdf5_file(source, stack=STACK[::-1], small=np.arange(5))
    assert convert(source, target, **SMALL_CHUNKS).files[0].bytes_resumed == 0
    assert verify(source, target).ok


FULL_DISK = """
import resource, sys
from nextpix.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))
main(sys.argv[1:])
"""


def test_a_full_disk_is_a_plain_error_and_the_command_resumes(source):
    target = source.with_name("t.h5")
    convert(
        source, source.with_name("warm.h5"), **SMALL_CHUNKS
    )  # so that no kernel is cached under the limit
    result = run_python(FULL_DISK, "convert", source, target, "--chunks", "1,64,64", "--level", "fast")
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and "too large" in result.stderr
    assert not target.exists()
    assert convert(source, target, **SMALL_CHUNKS).files[0].bytes_resumed > 0
    assert_complete(source, target)


@pytest.mark.parametrize("lost", ["stack/c/3/0/0", "small/c/0", "small", "stack/zarr.json", "zarr.json"])
def test_verify_alone_notices_what_a_zarr_store_has_lost(source, lost, capsys):
    target = source.with_name("t.zarr")
    convert(source, target, **SMALL_CHUNKS)
    source.unlink()
    assert run(capsys, "verify", target)[0] == 0
    (shutil.rmtree if lost == "small" else os.unlink)(target / lost)
    status, output = run(capsys, "verify", target)
    assert status == 1 and lost.split("/")[0] in output


def test_verify_notices_swapped_chunks(source):
    target = source.with_name("t.zarr")
    convert(source, target, **SMALL_CHUNKS)
    first, second = target / "stack/c/1/0/0", target / "stack/c/2/0/0"
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert verify(target).has_problems and verify(source, target).has_problems


def flip_a_bit(file):
    place = file["stack"].id.get_chunk_info(2).byte_offset + 100
    name = file.filename
    file.close()
    with open(name, "r+b") as raw:
        byte = os.pread(raw.fileno(), 1, place)
        os.pwrite(raw.fileno(), bytes([byte[0] ^ 4]), place)


@pytest.mark.parametrize(
    "change",
    [
        flip_a_bit,
        lambda file: file["stack"].__setitem__((7, 1, 1), 0),
        lambda file: file["small"].__setitem__(0, 9),
        lambda file: file["stack"].attrs.create("units", "km"),
        lambda file: file["stack"].attrs.create("gain", 2, dtype="i2"),
        lambda file: file.move("small", "renamed"),
        lambda file: (file.pop("link"), file.__setitem__("link", h5py.SoftLink("/small"))),
    ],
)
def test_verify_notices_changes_to_hdf5(source, change):
    with h5py.File(source, "a") as file:
        file["stack"].attrs.update(units="m", gain=np.int32(2))
        file["link"] = h5py.SoftLink("/stack")
    convert(source, source.with_name("t.h5"), **SMALL_CHUNKS)
    with h5py.File(source.with_name("t.h5"), "a") as file:
        change(file)
    for jobs in (1, 2):
        assert verify(source, source.with_name("t.h5"), jobs=jobs).has_problems
        assert verify(source.with_name("t.h5"), jobs=jobs).has_problems


def test_a_store_without_a_digest_is_not_called_verified(source, capsys):
    status, output = run(capsys, "verify", source)
    assert status == 3 and "no digest" in output


HOSTILE = [
    "..",
    "[bold red]x[/]",
    "\x1b]0;title\x07",
    "two\nlines",
    "zarr.json",
    ".zattrs",
    "..\\up",
    "\u202egnp",
    "$x^$",
]


@pytest.mark.parametrize("name", ["t.h5", "t.zarr"])
def test_names_stay_text_and_inside_the_target(tmp_path, capsys, name):
    folder = tmp_path / "one/two"
    folder.mkdir(parents=True)
    with h5py.File(folder / "a.h5", "w") as file:
        for hostile in [*(text.replace("/", "") for text in HOSTILE), b"caf\xe9"]:
            file.create_dataset(hostile, data=image()).attrs["\x1b[31m"] = np.float32(1)
        file["g/../../../escaped"] = image()
    pair = folder / "a.h5", folder / name
    commands = [
        ("convert", *pair, "--level", "fast"),
        ("verify", *pair),
        ("verify", pair[1]),
        ("info", pair[1]),
    ]
    for command in commands:
        status, output = run(capsys, *command)
        assert status == 0 and "[bold red]x[]" in output
        assert all(line.isprintable() for line in output.split("\n"))
        status, output = run(capsys, *command, "--json", *["--overwrite"] * (command[0] == "convert"))
        assert status == 0 and len(strict_json(output)["files"][0]["arrays"]) == len(HOSTILE) + 2
        assert output.isascii() and "\x1b" not in output
    assert all(path.startswith(("one/two/a.h5", f"one/two/{name}")) for path in content_of(tmp_path))


def test_a_zip_entry_cannot_lead_outside(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(".zgroup", '{"zarr_format": 2}')
        archive.writestr("../../outside.txt", "text")
    with pytest.raises(NextpixError, match="outside"):
        convert(tmp_path / "a.zip", tmp_path / "deep/er/t.zarr")
    assert list(content_of(tmp_path)) == ["a.zip"]
