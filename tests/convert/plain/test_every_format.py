"""What holds for each of the plain formats."""

import gzip
import multiprocessing
import sys

import numpy as np
import pytest
import zarr
from convert.instruments import WRITERS
from convert.samples import image, run

from nextpix.convert import convert, estimate, formats, open_arrays, restore, verify
from nextpix.convert.formats import extra
from nextpix.errors import NextpixError

STACK = image((3, 70, 90))
FAST = {"level": "fast", "jobs": 1}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for suffix, write in WRITERS.items():
        write(folder / f"a{suffix}", STACK)
    return {suffix: (folder / f"a{suffix}").read_bytes() for suffix in WRITERS}


@pytest.fixture(params=WRITERS)
def source(request, originals, tmp_path):
    (path := tmp_path / f"größe 1{request.param.upper()}").write_bytes(originals[request.param])
    return path


def tree_of(folder, files):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def samples_of(path):
    with open_arrays(path) as arrays:
        return max(arrays.values(), key=lambda array: array.nbytes)[...]


@pytest.mark.parametrize("target", ["t.zarr", "t.h5"])
def test_it_becomes_an_array_and_comes_back_byte_for_byte(source, tmp_path, target):
    (report,) = convert(source, tmp_path / target, **FAST).files
    assert report.verdict == "exact" and not report.left_out
    np.testing.assert_array_equal(samples_of(tmp_path / target), STACK, strict=True)
    assert verify(source, tmp_path / target).ok
    restore(tmp_path / target, back := tmp_path / f"back{source.suffix.lower()}")
    assert back.read_bytes() == source.read_bytes()


def test_its_library_says_where_the_samples_lie(source):
    np.testing.assert_array_equal(samples_of(source), STACK, strict=True)


def test_content_tells_the_format(source):
    wanted = formats.detect(str(source))
    for name in ("a.dat", "a.png", "a.tif", "a"):
        source = source.rename(source.with_name(name))
        assert formats.detect(str(source)) is wanted is not None


def test_a_gzipped_file_comes_back_with_the_same_content(source, tmp_path):
    with gzip.GzipFile(packed := tmp_path / "a.x.gz", "wb", mtime=1234) as file:
        file.write(source.read_bytes())
    assert convert(packed, tmp_path / "t.zarr", **FAST).files[0].verdict == "same content"
    np.testing.assert_array_equal(samples_of(tmp_path / "t.zarr"), STACK)
    assert verify(packed, tmp_path / "t.zarr").ok
    restore(tmp_path / "t.zarr", back := tmp_path / "back.gz")
    assert gzip.decompress(back.read_bytes()) == source.read_bytes()
    assert back.read_bytes()[:14] == packed.read_bytes()[:14]  # with its time and name


def test_gzip_members_are_joined_and_damage_is_noticed(originals, tmp_path):
    content = originals[".mrc"]
    whole = gzip.compress(content)
    files = {
        "members.mrc.gz": gzip.compress(content[:5000]) + gzip.compress(content[5000:]),
        "cut.mrc.gz": whole[:-3000],
        "crc.mrc.gz": whole[:-8] + bytes(4) + whole[-4:],
        "tail.mrc.gz": whole + b"the only copy of my notes",
        "text.nii.gz": gzip.compress(b"no image"),
    }
    report = convert(tree_of(tmp_path / "in", files), tmp_path / "out", **FAST)
    assert report.ok and (tmp_path / "out/members.zarr").is_dir() and report.totals["copied"].files == 4
    assert "not the .nii.gz file that its name says" in report.files[-1].reason
    restore(tmp_path / "out", tmp_path / "back", jobs=1)
    assert gzip.decompress((tmp_path / "back/members.mrc.gz").read_bytes()) == content
    assert (tmp_path / "back/tail.mrc.gz").read_bytes() == files["tail.mrc.gz"]


def test_a_bound_holds_in_the_restored_file(source, tmp_path):
    assert convert(source, tmp_path / "t.zarr", abs_error=4, **FAST).files[0].verdict == "lossy"
    assert verify(source, tmp_path / "t.zarr").ok
    restore(tmp_path / "t.zarr", back := tmp_path / f"back{source.suffix}")
    assert np.abs(samples_of(back).astype(int) - STACK).max() == 4
    with pytest.raises(NextpixError, match="already lost"):
        convert(back, tmp_path / "again.zarr", abs_error=4, **FAST)


def test_a_cut_file_is_refused_wherever_it_ends(source):
    content = source.read_bytes()
    for length in (len(content) - 2880, len(content) // 2, 3000, 600, 200):
        source.write_bytes(content[:length])
        with pytest.raises(NextpixError, match=r"cut short|damaged"):
            formats.open_source(source)


def test_a_damaged_header_is_refused_or_read(source):
    content, random = source.read_bytes(), np.random.default_rng(0)
    for _ in range(40):
        changed = bytearray(content)
        changed[random.integers(-400, 400)] = random.choice([0, 1, 57, 128, 255])
        source.write_bytes(changed)
        try:
            samples_of(source)
        except NextpixError:
            continue


def test_cut_and_mislabelled_files_are_copied_with_the_reason(originals, tmp_path):
    files = {f"cut{suffix}": content[: len(content) // 2] for suffix, content in originals.items()}
    files |= {f"wrong{suffix}": b"some notes\n" * 200 for suffix in originals}
    report = convert(tree_of(tmp_path / "in", files), tmp_path / "out", **FAST)
    assert report.ok and len(report.files) == len(files)
    for file in report.files:
        assert ("cut short" if "/cut." in file.source else "that its name says") in file.reason
    assert all((tmp_path / "out" / name).read_bytes() == content for name, content in files.items())


def test_without_the_libraries_files_are_copied_and_stores_restored(originals, tmp_path, monkeypatch, capsys):
    folder = tree_of(tmp_path / "in", {f"a{suffix}": content for suffix, content in originals.items()})
    convert(folder, tmp_path / "full", **FAST)
    command = ["convert", folder, tmp_path / "out", "--level", "fast", "-j1"]
    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing.current_process(), "daemon", True)  # which starts no workers
        for format in (one for one in formats.FORMATS if one.library):
            patch.setitem(sys.modules, format.library, None)
        restore(tmp_path / "full", tmp_path / "back", jobs=1)
        assert verify(folder, tmp_path / "full", jobs=1).ok
        status, said = run(capsys, *command)
        assert (tmp_path / "out/a.mrc").read_bytes() == originals[".mrc"]
    said = " ".join(said.split())
    assert (
        not status
        and "6 of the copies" in said
        and "'nextpix[formats]' and the same command would save" in said
    )
    assert all((tmp_path / f"back/a{suffix}").read_bytes() == one for suffix, one in originals.items())
    assert not run(capsys, *command)[0]
    assert not (tmp_path / "out/a.mrc").exists() and verify(folder, tmp_path / "out", jobs=1).ok
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/a.mrc.zarr", mode="r"), STACK)


@pytest.mark.parametrize("kind", ["counts", "gzipped counts", "noise"])
def test_the_saving_that_the_extra_promises_follows_the_content(tmp_path, kind):
    random = np.random.default_rng(0)
    stack = (
        random.integers(0, 1 << 16, (4, 200, 200)) if kind == "noise" else random.poisson(3, (4, 200, 200))
    )
    WRITERS[".mrc"](path := tmp_path / "a.mrc", stack.astype("u2"))
    if kind == "gzipped counts":
        path.write_bytes(gzip.compress(path.read_bytes()))
    real = convert(path, tmp_path / "t.zarr", **FAST).files[0].bytes_after
    assert extra.likely_size([str(path)], [path.stat().st_size]) == pytest.approx(real, rel=0.15)


def test_a_small_store_has_little_metadata(source, tmp_path):
    convert(source, tmp_path / "t.zarr", **FAST)
    assert b"\n" not in (document := (tmp_path / "t.zarr/zarr.json").read_bytes()) and len(document) < 2500


def test_the_estimate_counts_other_bytes_as_compressed(originals, tmp_path):
    (path := tmp_path / "a.fits").write_bytes(originals[".fits"] + bytes(2880 * 100))
    size = convert(path, tmp_path / "t.zarr", **FAST).files[0].bytes_after
    assert estimate(path, jobs=1).levels["fast"].bytes == pytest.approx(size, rel=0.2)


def test_training_takes_a_folder_of_them(originals, tmp_path):
    from astropy.io import fits

    from nextpix.train.data import sample

    folder = tree_of(tmp_path / "in", {f"a{suffix}": content for suffix, content in originals.items()})
    fits.BinTableHDU(np.zeros(3, "i4,f4")).writeto(folder / "catalogue.fits")
    arrays = sample(folder, "*", 1 << 30, np.random.default_rng(0))
    assert len(arrays) == len(originals) and all(np.array_equal(array, STACK) for array in arrays)


def test_it_becomes_ome_zarr(source, tmp_path):
    from ome_zarr_models import open_ome_zarr

    convert(source, tmp_path / "t.zarr", to="ome-zarr", **FAST)
    root = zarr.open_group(tmp_path / "t.zarr", mode="r")
    (scales,) = open_ome_zarr(root).ome_attributes.multiscales
    assert [axis.name for axis in scales.axes][1:] == ["y", "x"]
    np.testing.assert_array_equal(root[scales.datasets[0].path], STACK)
    restore(tmp_path / "t.zarr", back := tmp_path / f"back{source.suffix}")
    assert back.read_bytes() == source.read_bytes()
