"""Numbered planes and OME-TIFF sets become one array, and each file still comes back by itself."""

import gc
import itertools
import os
import resource
import shutil
import stat

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from convert.samples import content_of, image, run, run_python
from convert.test_removing_sources import files_in, killed_at
from convert.trees import bytes_in, description
from PIL import Image
from skimage.filters import gaussian

import nextpix
from nextpix.convert import convert, estimate, open_arrays, restore, verify
from nextpix.format import models

STACK = image((12, 64, 72))
FAST = {"level": "fast", "jobs": 1}
STORE = "img_1-12.zarr"


def planes(folder, numbers=range(1, 13), name="img_{}.tif", stack=STACK, **writing):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        path = folder / name.format(number)
        plane = stack[(number - 1) % len(stack)]
        tifffile.imwrite(path, plane, datetime=f"2020:01:01 00:00:{number % 60:02}", **writing)
        path.chmod(0o644 if number % 5 else 0o640)
        os.utime(path, ns=(0, 10**18 + number))
    return folder


def stores_in(folder):
    return {path.name: zarr.open(path, mode="r").shape for path in folder.glob("*.zarr")}


def comes_back(tree, archive):
    """Also checks the archive in each way."""
    back = archive.with_name("back")
    shutil.rmtree(back, ignore_errors=True)
    assert verify(tree, archive, jobs=1).ok and verify(archive, jobs=1).ok
    assert restore(archive, back, jobs=1).ok and verify(archive, back, jobs=1).ok
    return description(back) == description(tree)


@pytest.mark.parametrize("writing", [{}, {"byteorder": ">", "tile": (32, 32)}, {"compression": "zlib"}])
def test_numbered_planes_become_one_array(tmp_path, writing):
    name = "img_{}" + ".same" * ("compression" in writing) + ".tif"
    tree, out = planes(tmp_path / "in/run", name=name, **writing).parent, tmp_path / "out"
    report = convert(tree, out, **FAST)
    (store,) = (out / "run").iterdir()
    array = zarr.open_array(store)
    assert np.array_equal(array, STACK) and array.metadata.dimension_names == ("plane", "y", "x")
    assert array.attrs["series_files"] == report.files[0].members == [name.format(k) for k in range(1, 13)]
    assert "Software" in array.attrs["tiff_tags"] and "DateTime" not in array.attrs["tiff_tags"]
    assert stat.S_IMODE((store / "zarr.json").stat().st_mode) == 0o640
    assert sum(total.files for total in report.totals.values()) == 12 and comes_back(tree, out)
    assert [file.status for file in convert(tree, out, **FAST).files] == ["already done"]
    assert [file.status for file in restore(out, tmp_path / "back").files] == ["already done"]


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".npy", lambda path, plane: np.save(path, np.asfortranarray(plane[None]))),
        (".npz", lambda path, plane: np.savez(path, frame=plane)),
        (".bmp", lambda path, plane: Image.fromarray(np.dstack([plane.astype("u1")] * 3)).save(path)),
    ],
)
@pytest.mark.parametrize("target", ["s.zarr", "s.h5", "s.zarr.zip"])
def test_a_folder_of_any_planes_is_one_array(tmp_path, suffix, write, target):
    (folder := tmp_path / "in").mkdir()
    for number, plane in enumerate(STACK):
        write(folder / f"t{number}{suffix}", plane)
    (folder / "notes.txt").write_text("mine")
    convert(folder, tmp_path / target, **FAST)
    with open_arrays(tmp_path / target) as arrays:
        values = arrays["data" if target == "s.h5" else ""][...]
    assert np.array_equal(values, np.stack([STACK.astype("u1")] * 3, -1) if suffix == ".bmp" else STACK)
    assert verify(folder, tmp_path / target).ok and restore(tmp_path / target, tmp_path / "back").ok
    assert description(tmp_path / "back/in") == description(folder)
    restore(tmp_path / target, tmp_path / f"one{suffix}", only=f"t7{suffix}")
    assert (tmp_path / f"one{suffix}").read_bytes() == (folder / f"t7{suffix}").read_bytes()


def test_one_file_of_a_private_folder_stays_private(tmp_path):
    planes(tmp_path / "in/run").chmod(0o700)
    convert(tmp_path / "in", tmp_path / "s.zarr", **FAST)
    assert restore(tmp_path / "s.zarr", tmp_path / "back", only="img_2.tif").ok
    source = description(tmp_path / "in")
    assert description(tmp_path / "back/in") == {name: source[name] for name in (".", "run", "run/img_2.tif")}


def test_without_series_each_file_is_an_array(tmp_path, capsys):
    folder = planes(tmp_path / "in", range(1, 5))
    for target in ("out", "s.zarr", "s.ome.zarr"):
        assert run(capsys, "convert", folder, tmp_path / target, "--no-series", "--level", "fast")[0] == 0
        assert verify(folder, tmp_path / target).ok
    assert len(stores_in(tmp_path / "out")) == len(zarr.open_group(tmp_path / "s.zarr")) == 4
    assert {file.status for file in convert(folder, tmp_path / "out", **FAST).files} == {"already done"}
    convert(folder, tmp_path / "out", overwrite=True, **FAST)
    assert stores_in(tmp_path / "out") == {"img_1-4.zarr": (4, 64, 72)} and comes_back(
        folder, tmp_path / "out"
    )
    convert(folder, tmp_path / "out", overwrite=True, series=False, **FAST)
    assert len(stores_in(tmp_path / "out")) == 4 and comes_back(folder, tmp_path / "out")


def test_which_files_belong_together(tmp_path):
    tree = tmp_path / "in"
    for scan in (1, 2):
        planes(tree, range(1, 6), f"scan{scan}_z{{:03}}.tif")
    for second in (0, 1):
        planes(tree, range(4 * second, 4 * second + 4), f"at {second} s, frame {{}}.TIF")
    planes(tree, range(1, 4), "few{}.tif")
    planes(tree, range(1, 5), "stack{}.tif", np.stack([STACK[:2]] * 4))
    convert(tree, tmp_path / "out", **FAST)
    found = stores_in(tmp_path / "out")
    assert {name: shape[0] for name, shape in found.items() if "-" in name} == {
        "scan1_z001-005.zarr": 5,
        "scan2_z001-005.zarr": 5,
        "at 0 s, frame 0-1 s, frame 7.zarr": 8,
    }
    assert len(found) == 10 and comes_back(tree, tmp_path / "out")


def test_odd_and_damaged_files_leave_the_others_a_series(tmp_path):
    tree, out = planes(tmp_path / "in", compression="zlib", name="{}.same.tif"), tmp_path / "out"
    tifffile.imwrite(tree / "2.same.tif", STACK[1, :60], compression="zlib")
    planes(tree, [3], "{}.same.tif", compression="zlib", resolution=(5, 5))
    (tree / "4.same.tif").unlink()
    content = bytearray((tree / "6.same.tif").read_bytes())
    content[-300:-200] = bytes(100)  # only decoding shows this
    (tree / "6.same.tif").write_bytes(content)
    (tree / "7.same.tif").write_bytes(b"II*\0 cut")
    (tree / "latest.tif").symlink_to("6.same.tif")
    report = convert(tree, out, exclude="9.*", to="zarr", **FAST)
    series = next(file for file in report.files if file.members)
    assert report.ok and "gaps" in series.notes[0].text
    assert np.array_equal(zarr.open_array(series.target), STACK[[0, 4, 7, 9, 10, 11]])
    assert {os.path.basename(file.source)[0] for file in report.files if file.verdict == "copied"} == {
        *"679l"
    }
    assert verify(tree, out).ok and verify(out).ok and restore(out, tmp_path / "back").ok
    assert content_of(tmp_path / "back").keys() == content_of(tree).keys()
    assert (tmp_path / "back/6.same.tif").read_bytes() == content
    assert {file.status for file in convert(tree, out, to="zarr", **FAST).files} <= {"already done", "failed"}


def test_a_series_that_would_grow_is_copied(tmp_path):
    tree = planes(tmp_path / "in", range(1, 5), stack=STACK[:, :2, :2])
    assert {file.verdict for file in convert(tree, tmp_path / "out", **FAST).files} == {"copied"}
    assert comes_back(tree, tmp_path / "out")


def test_each_file_comes_back_by_itself(tmp_path):
    tree, out = planes(tmp_path / "in/run").parent, tmp_path / "out"
    (tree / "latest.tif").symlink_to("run/img_12.tif")
    (tree / "twin.tif").hardlink_to(tree / "run/img_3.tif")
    convert(tree, out, chunks=(2, 64, 72), **FAST)
    assert np.array_equal(zarr.open_array(out / "latest.zarr"), np.delete(STACK, 2, 0))
    assert comes_back(tree, out)
    before = description(tree)
    for number, (source, only, expected) in enumerate(
        [
            (out, "run/img_5.tif", ["run/img_5.tif"]),
            (out, "img_1*", [f"run/img_{k}.tif" for k in (1, 10, 11, 12)]),
            (out / "run" / STORE, "img_5.tif", ["img_5.tif"]),
        ]
    ):
        assert restore(source, back := tmp_path / str(number), only=only).ok and files_in(back) == expected
        for name in expected:
            assert description(back)[name][:3] == before["run/" + os.path.basename(name)][:3]
    for source, only, name in [(out, "latest.tif", 12), (out / "run" / STORE, "img_2.tif", 2)]:
        restore(source, tmp_path / "one.tif", only=only, overwrite=True)
        assert (tmp_path / "one.tif").read_bytes() == (tree / f"run/img_{name}.tif").read_bytes()
    (out / ".nextpix-contents").unlink()
    assert any("has no list" in note.text for file in verify(out).files for note in file.notes)
    assert restore(out / "run", tmp_path / "unlisted").ok and len(files_in(tmp_path / "unlisted")) == 12


def test_restoring_replaces_no_other_file(tmp_path):
    convert(planes(tmp_path / "in"), tmp_path / "out", **FAST)
    back = planes(tmp_path / "back", [7], stack=STACK + 1)
    before = content_of(back)
    assert "exists" in restore(tmp_path / "out", back).files[0].error and content_of(back) == before
    assert restore(tmp_path / "out", back, overwrite=True).ok
    assert content_of(back) == content_of(tmp_path / "in")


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


def test_an_archive_is_converted_again(tmp_path):
    tree = planes(tmp_path / "in")
    convert(tree, tmp_path / "one", **FAST)
    assert convert(tmp_path / "one", tmp_path / "two", to="hdf5", **FAST).ok
    assert verify(tmp_path / "one", tmp_path / "two").ok and restore(tmp_path / "two", tmp_path / "back").ok
    assert description(tmp_path / "back") == description(tree)
    assert restore(tmp_path / "two", tmp_path / "plain", to="zarr").ok
    assert np.array_equal(zarr.open(tmp_path / "plain" / STORE)["data"], STACK)


def test_many_planes_cost_little_and_few_are_open(tmp_path):
    stack = image((300, 64, 72))
    tree = planes(tmp_path / "in", range(1, 301), stack=stack, description="the same long header " * 200)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = run_python(
        f"import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (40, {most}))\n"
        "from nextpix.convert import convert, restore\n"
        "assert convert(*sys.argv[1:3], level='fast', jobs=1).ok and restore(*sys.argv[2:], jobs=1).ok",
        *(tree, tmp_path / "out", tmp_path / "back"),
    )
    assert done.returncode == 0, done.stderr
    size = bytes_in(tmp_path / "out")
    assert (
        len(files_in(tmp_path / "out")) < 10 and size < len(nextpix.encode(stack, level="fast")) + 300 * 200
    )
    assert estimate(tree).levels["fast"].bytes == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(("side", "chunks"), [(512, (10, 512, 512)), (1500, (7, 750, 750))])
def test_large_planes_gain_from_those_before_them_too(tmp_path, side, chunks):
    plane = np.zeros((1, side, side), "u1")
    assert estimate(planes(tmp_path, range(20), stack=plane)).arrays[0].chunks == chunks


def ome_set(folder, layout):
    """Two channels of three planes. Each file holds one plane of both."""
    folder.mkdir()
    data = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="{c}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(("top", "a&amp;b", "bottom"))
        for c in range(2)
    )
    whole = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="72" '
        'SizeY="64" SizeZ="3" SizeC="2" SizeT="1" PhysicalSizeX="0.5"><Channel ID="Channel:0" Name="DAPI"/>'
        f'<Channel ID="Channel:1" Name="GFP"/>{data}</Pixels></Image>'
    )
    start = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:'
    )
    master = {"master": "top.ome.tif", "companion": "x.companion.ome"}.get(layout)
    if layout == "companion":
        (folder / master).write_text(f'{start}9">{whole}</OME>')
    for z, name in enumerate(("top.ome.tif", "a&b.ome.tif", "bottom.ome.tif")):
        xml = whole if master in (None, name) else f'<BinaryOnly MetadataFile="{master}" UUID="urn:uuid:9"/>'
        writing = {"description": f'{start}{z}">{xml}</OME>', "metadata": None, "byteorder": "<><"[z]}
        tifffile.imwrite(folder / name, STACK[z:6:3], photometric="minisblack", **writing)
    return folder


@pytest.mark.parametrize("layout", ["each", "master", "companion"])
@pytest.mark.parametrize(
    ("source", "target"), [("in", "out"), ("in", "s.zarr"), ("in/a&b.ome.tif", "s.zarr")]
)
def test_an_ome_tiff_set_is_one_image(tmp_path, layout, source, target):
    before = content_of(ome_set(tmp_path / "in", layout))
    (report,) = convert(tmp_path / source, tmp_path / target, **FAST).files
    with open_arrays(report.target) as arrays:
        (array,) = arrays.values()
        assert np.array_equal(array[...], STACK[:6].reshape(2, 3, 64, 72)) and array.dims == tuple("czyx")
    assert report.verdict == "exact" and verify(tmp_path / source, tmp_path / target).ok
    assert restore(tmp_path / target, tmp_path / "back").ok
    assert verify(tmp_path / target, tmp_path / "back").ok or (source, target) == ("in", "s.zarr")
    assert {os.path.basename(name): one for name, one in content_of(tmp_path / "back").items()} == before


def test_a_set_that_lacks_a_file_is_converted_file_by_file(tmp_path):
    (ome_set(tmp_path / "in", "each") / "top.ome.tif").unlink()
    assert [file.members for file in convert(tmp_path / "in", tmp_path / "out", **FAST).files] == [[], []]
    assert comes_back(tmp_path / "in", tmp_path / "out")


def test_a_set_is_in_memory_with_one_copy_of_its_xml(tmp_path):
    ome_set(tmp_path / "in", "each")
    for path in (tmp_path / "in").iterdir():
        tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("</OME>", " " * 2**20 + "</OME>"))
    with open_arrays(tmp_path / "in/top.ome.tif") as arrays:
        gc.collect()
        pages = [one for one in gc.get_objects() if type(one) is tifffile.TiffPage and one.index == 0]
        long = {page.parent.filename for page in pages if len(page.description) > 2**20}
        assert long == {"top.ome.tif"} and len({page.parent.filename for page in pages}) >= 3
        assert np.array_equal(arrays[""][...], STACK[:6].reshape(2, 3, 64, 72))


def test_a_smooth_volume_gains_from_the_planes_before(tmp_path):
    volume = gaussian(np.random.default_rng(0).normal(size=(16, 96, 96)), (3, 1, 1))
    volume = (9000 + 1000 * volume / volume.std()).astype("u2")
    convert(planes(tmp_path / "in", range(1, 17), stack=volume), tmp_path / "out", **FAST)
    assert bytes_in(tmp_path / "out") < 0.9 * sum(len(nextpix.encode(one, level="fast")) for one in volume)


def test_a_users_model_is_stored_once(tmp_path):
    shipped = nextpix.load_model("intensity-fast")
    name = next(name for name in shipped.tensors if "bias" in name)
    mine = models.Model(shipped.role, shipped.params, {**shipped.tensors, name: shipped.tensors[name] + 1})
    (model := tmp_path / "mine.onnx").write_bytes(models.to_onnx(mine))
    tree = planes(tmp_path / "in")
    for target, more in {"shipped": {}, "own": {"model": model}}.items():
        assert convert(tree, tmp_path / target, to="zarr", chunks=(4, 64, 72), jobs=1, **more).ok
    assert 0.2 < (bytes_in(tmp_path / "own") - bytes_in(tmp_path / "shipped")) / model.stat().st_size < 1.5
    model.unlink()
    assert comes_back(tree, tmp_path / "own")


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


def test_damaged_files_in_a_folder_that_becomes_one_store(tmp_path):
    tree = planes(tmp_path / "in", compression="zlib")
    content = (tree / "img_2.tif").read_bytes()
    (tree / "img_2.tif").write_bytes(content[:1000] + bytes(100) + content[1100:])
    with pytest.raises(nextpix.CorruptDataError, match=r"img_2\.tif"):
        convert(tree, tmp_path / "s.zarr", **FAST)
    (tree / "img_2.tif").write_bytes(content[:-1000])
    (report,) = convert(tree, tmp_path / "s.zarr", **FAST).files
    assert any(note.path == "img_2.tif" and "cut short" in note.text for note in report.notes)
    assert verify(tree, tmp_path / "s.zarr").ok and restore(tmp_path / "s.zarr", tmp_path / "back").ok
    assert (tmp_path / "back/in/img_2.tif").read_bytes() == content[:-1000]
