import dataclasses
import shlex
import tomllib

import h5py
import numpy as np
import pytest
import tifffile
import xarray
from convert.samples import content_of, hdf5_file, run, strict_json
from PIL import Image

import nextpix.xarray
from nextpix import Noise
from nextpix.convert import convert, open_arrays
from nextpix.convert.advice.advising import advise
from nextpix.convert.advice.kinds import kinds_among
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.options import Options

CAMERA = Noise(2.2, 100, 3.5)
Y, X = np.mgrid[:96, :96]
WAVES = np.sin(X / 9) * np.cos(Y / 13)
LABELS = (X // 20 + 5 * (Y // 20)).astype("uint16")


def exposures(count=4, noise=CAMERA, seed=0):
    rng, photons = np.random.default_rng(seed), [np.maximum(X - 15, 0) * 20.0] * count
    counts = rng.poisson(photons) * noise.gain + rng.normal(noise.offset, noise.read, (count, *X.shape))
    return np.rint(counts).astype("uint16")


def field(mean=285, swing=10, seed=0):
    return (mean + swing * (WAVES + np.random.default_rng(seed).normal(0, 0.002, X.shape))).astype("float32")


def losses(report):
    return {(file.source, one.path): one.loss for file in report.files for one in file.arrays if one.loss}


@pytest.fixture
def weather(tmp_path):
    axes = ("y", "x")
    dataset = xarray.Dataset(
        {
            "temp": (axes, np.where(X < 9, np.nan, field()), {"units": "K"}),
            "humidity": (axes, field(0.01, 0.002), {"units": "kg kg-1"}),
            "packed": (axes, field(1000, 30)),
            "landmask": (axes, (WAVES > 0).astype("float32")),
            "regions": (axes, LABELS),
            "static": (axes, np.random.default_rng(0).random(X.shape, "float32") + 1),
        },
        {"lat": (axes, field(40, 5))},
    )
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 1000, "_FillValue": -32768}
    dataset.to_netcdf(tmp_path / "w.nc", engine="h5netcdf", encoding={"packed": packing})
    return tmp_path / "w.nc"


def test_each_field_gets_its_own_bound_and_the_figures_hold(tmp_path, weather, capsys):
    bounds, plot = tmp_path / "b.toml", tmp_path / "b.png"
    status, output = run(capsys, "advise", weather, "-o", bounds, "--plot", plot, "--json")
    advised = {one["name"]: one for one in strict_json(output)["arrays"]}
    written = tomllib.loads(bounds.read_text())
    assert status == 0 and Image.open(plot).width > 500
    assert written.keys() == {"temp", "humidity", "packed"}
    assert "coordinates" in advised["lat"]["reason"] and "mask" in advised["landmask"]["reason"]
    assert "labels" in advised["regions"]["reason"] and '"regions"' in bounds.read_text()

    convert(weather, tmp_path / "one.nc", bounds=bounds)
    original = xarray.load_dataset(weather, engine="h5netcdf")
    encoding = nextpix.xarray.encoding(original, engine="h5netcdf", bounds=bounds)
    original.to_netcdf(tmp_path / "two.nc", engine="h5netcdf", encoding=encoding)
    for target in ("one.nc", "two.nc"):
        result = xarray.load_dataset(tmp_path / target, engine="h5netcdf")
        for name in original.variables:
            error = float(abs(result[name].variable - original[name].variable).max())
            bound = written.get(name, {"abs_error": 0})["abs_error"]
            assert bound / 2 <= error <= bound
    with h5py.File(tmp_path / "one.nc") as file:
        for name in written:
            outcome = advised[name]["outcome"]
            assert outcome["bytes"] == pytest.approx(file[name].id.get_storage_size(), rel=0.1)
            assert 45 < outcome["psnr"] < 80


def test_an_existing_file_is_replaced_only_when_asked(tmp_path, weather, capsys):
    (bounds := tmp_path / "b.toml").write_text("# mine")
    status, output = run(capsys, "advise", weather, "-o", bounds)
    assert status == 1 and "--overwrite" in output and bounds.read_text() == "# mine"
    status, output = run(capsys, "advise", weather, "-o", bounds, "--overwrite", "--information", "0.9999")
    assert status == 0 and "lossless" in output and "exact: regions" in output
    default = next(one for one in advise(weather).arrays if one.name == "temp")
    assert tomllib.loads(bounds.read_text())["temp"]["abs_error"] < default.setting["abs_error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["advise", "--information", "99"], "such as 0.999"),
        (["advise", "--noise-error", "0"], "above zero"),
        (["advise", "-o", "a.png", "--overwrite"], "end in .toml"),
        (["advise", "-o", "none/b.toml"], "no folder"),
        (["advise", "-o", "b.toml", "--plot", "b.txt"], "end in .png"),
        (["noise", "--plot", "a.png"], "part of the source"),
        (["noise", "--array", "b"], "matches no array"),
        (["noise"], "exposures of one still scene"),
    ],
)
def test_refusals_write_nothing(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(LABELS).save("a.png")
    before = content_of(tmp_path)
    status, output = run(capsys, *arguments, "a.png")
    assert status == 1 and message in output and content_of(tmp_path) == before


def test_odd_names_reach_only_their_own_arrays(tmp_path):
    names = ["t*", "g/a.b c", 'q"é', "x[1]", "temp"]
    bystanders = {"tx": LABELS, "x1": LABELS, "g/temp": LABELS}
    source = hdf5_file(tmp_path / "a.h5", **dict.fromkeys(names, field()), **bystanders)
    advise(source, tmp_path / "b.toml")
    report = convert(source, tmp_path / "b.h5", bounds=tmp_path / "b.toml")
    assert {path for _, path in losses(report)} == set(names)


def test_earlier_loss_is_respected(tmp_path, capsys):
    source = hdf5_file(tmp_path / "a.h5", frames=exposures(), rounded=field(), fresh=field())
    with h5py.File(source, "a") as file:
        file["rounded"].attrs["least_significant_digit"] = 3
    convert(source, tmp_path / "b.h5", abs_error={"frames": 1})
    advised = {one.name: one for one in advise(tmp_path / "b.h5", tmp_path / "b.toml").arrays}
    assert "already lost abs_error 1" in advised["frames"].reason and "rounded" in advised["rounded"].reason
    report = convert(tmp_path / "b.h5", tmp_path / "c.h5", bounds=tmp_path / "b.toml")
    assert report.ok and list(tomllib.loads((tmp_path / "b.toml").read_text())) == ["fresh"]
    assert "already lost" in run(capsys, "noise", tmp_path / "b.h5")[1]


def test_packed_counts_and_sparse_photons_get_no_noise_error(tmp_path):
    photons = np.random.default_rng(0).poisson([X / 200] * 4).astype("uint16")
    source = hdf5_file(tmp_path / "a.h5", packed=exposures(), counts=exposures(), photons=photons)
    with h5py.File(source, "a") as file:
        file["packed"].attrs["scale_factor"] = 0.5
    advised = {one.name: one for one in advise(source).arrays}
    assert advised["counts"].setting["noise"].sigma(1000) == pytest.approx(CAMERA.sigma(1000), rel=0.05)
    assert "noise_error" not in advised["packed"].setting and "next to nothing" in advised["photons"].reason


def test_counts_in_coarse_steps_stay_exact(tmp_path, capsys):
    arrays = {"shifted": exposures() * 8, "noisy": exposures(noise=Noise(20, 500, 60)) & ~np.uint16(1)}
    source = hdf5_file(tmp_path / "a.h5", **arrays)
    advised = {one.name: one for one in advise(source).arrays}
    assert not advised["shifted"].setting and "steps of 8" in advised["shifted"].reason
    assert "noise_error" in advised["noisy"].setting  # its sigma is 30 steps
    assert "steps of 8" in run(capsys, "noise", source, "--array", "shifted")[1]


def test_a_field_loses_no_more_than_its_noise(tmp_path):
    smooth = 1e5 + 2000 * np.sin(X / 25) * np.cos(Y / 30)
    noisy = smooth + np.random.default_rng(0).normal(0, 0.5, X.shape)
    source = hdf5_file(tmp_path / "a.h5", noisy=noisy.astype("float32"), smooth=smooth.astype("float32"))
    bounds = {one.name: one.setting["abs_error"] for one in advise(source).arrays}
    assert 0.15 < bounds["noisy"] < 0.275 and bounds["smooth"] > 1


def test_a_sparse_packed_field_is_not_called_labels(tmp_path):
    cloud = np.full((4, 27, 8, 10), 32766, "int16")
    cloud[:, 5:8, 2:4, 3:6] = np.random.default_rng(0).integers(-32766, 32766, (4, 3, 2, 3))
    source = hdf5_file(tmp_path / "a.h5", cloud=cloud)
    with h5py.File(source, "a") as file:
        file["cloud"].attrs.update(scale_factor=-1e-8, add_offset=32766e-8, units="kg-1")
    (only,) = advise(source).arrays
    assert not only.setting and "nearly blank" in only.reason


def test_a_fill_value_that_no_attribute_declares_is_kept(tmp_path):
    rain = np.where(X < 20, 1e9, np.exp(field(0, 6))).astype("float32")
    source = hdf5_file(tmp_path / "a.h5", rain=rain)
    advise(source, tmp_path / "b.toml")
    convert(source, tmp_path / "b.h5", bounds=tmp_path / "b.toml")
    with open_arrays(tmp_path / "b.h5") as arrays:
        result = arrays["rain"][...]
    assert (result[X < 20] == 1e9).all() and 0 < np.abs(result / rain - 1).max() <= 0.005


@pytest.mark.parametrize("target", ["archive", "one.zarr"])
def test_a_tree_gets_a_line_for_each_kind_of_file(tmp_path, target):
    tree, quiet = tmp_path / "tree", Noise(0.5, 100, 2)
    (tree / "movie").mkdir(parents=True)
    for number, frame in enumerate(exposures(12)):
        tifffile.imwrite(tree / "movie" / f"t{number}.tif", frame)
    for well in range(1, 4):
        tifffile.imwrite(tree / f"well{well}_w1.tif", exposures(2, seed=well))
        tifffile.imwrite(tree / f"well{well}_w2.tif", exposures(2, quiet, seed=well))
    tifffile.imwrite(tree / "well1_mask.tif", LABELS)
    Image.fromarray(exposures(1)[0]).save(tree / "preview.png")
    (tree / "notes.txt").write_text("no image")
    advise(tree, tmp_path / "b.toml")
    written = tomllib.loads((tmp_path / "b.toml").read_text())
    gains = {name: table["noise"][0] for name, table in written.items()}
    expected = {"movie/t[0-9]*.tif": 2.2, "well[0-9]*_w1.tif": 2.2, "well[0-9]*_w2.tif": 0.5}
    assert gains == pytest.approx(expected, rel=0.1)
    lossy = losses(convert(tree, tmp_path / target, bounds=tmp_path / "b.toml", jobs=1))
    assert len(lossy) == 7 and "mask" not in str(list(lossy)).replace(str(tmp_path), "")


def test_the_quietest_file_of_a_kind_decides(tmp_path):
    (tmp_path / "tree").mkdir()
    for number, gain in enumerate([2, 0.5, 2]):
        hdf5_file(tmp_path / "tree" / f"run{number}.h5", frames=exposures(noise=Noise(gain, 100, 3)))
    (only,) = advise(tmp_path / "tree").arrays
    assert only.name == "frames" and only.setting["noise"].gain == pytest.approx(0.5, rel=0.1)


def test_noise_gives_flags_that_convert_takes(tmp_path, capsys):
    arrays = {"cam 1/frames": exposures(6), "other": exposures(4, Noise(0.5, 100, 2)), "mask": [LABELS] * 9}
    source = hdf5_file(tmp_path / "a.h5", **arrays)
    status, output = run(capsys, "noise", source, "--plot", tmp_path / "c.png")
    assert status == 0 and "between frames" in output and Image.open(tmp_path / "c.png").width > 500
    flags = shlex.split(output.splitlines()[-1].removeprefix("For convert:"))
    assert run(capsys, "convert", source, tmp_path / "b.h5", *flags)[0] == 0
    with open_arrays(tmp_path / "b.h5") as stored:
        moved = np.abs(stored["cam 1/frames"][...] - arrays["cam 1/frames"].astype(int))
        assert 0.4 < (moved / CAMERA.sigma(arrays["cam 1/frames"])).max() < 0.55
        assert (stored["other"][...] == arrays["other"]).all()
    other = strict_json(run(capsys, "noise", source, "--array", "other", "--json")[1])
    assert other["gain"] == pytest.approx(0.5, rel=0.1) and other["from_repeats"]


def test_noise_finds_the_time_axis_and_reads_a_folder(tmp_path, capsys):
    speckle = np.random.default_rng(0).uniform(0, 2000, (3, 1, *X.shape))
    stack = np.random.default_rng(1).poisson(speckle, (3, 2, *X.shape)).astype("uint16")
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata={"axes": "ZTYX"})
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(exposures(2, Noise(1, 0, 0))):
        tifffile.imwrite(tmp_path / "frames" / f"f{number}.tif", frame)
    for source in ("a.ome.tif", "frames"):
        result = strict_json(run(capsys, "noise", tmp_path / source, "--json")[1])
        assert result["from_repeats"] and result["gain"] == pytest.approx(1, rel=0.1)


def test_an_acquisition_that_stopped_early(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("frames", (10**5, *X.shape), "uint16", chunks=(1, *X.shape))[7:11] = exposures()
    (only,) = advise(tmp_path / "a.h5").arrays
    assert only.setting["noise"].gain == pytest.approx(2.2, rel=0.1)
    assert only.lossless_bytes == pytest.approx(len(nextpix.encode(exposures())), rel=0.1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_arrays_stay_exact(tmp_path):
    odd = {"vast": WAVES * 1e300, "gaps": WAVES * np.nan, "waves": WAVES + 1j, "none": np.zeros((0, 9, 9))}
    source = hdf5_file(tmp_path / "a.h5", unscaled=field(), **odd)
    with h5py.File(source, "a") as file:
        file["unscaled"].attrs["scale_factor"] = 0
    assert [(one.setting, bool(one.reason)) for one in advise(source).arrays] == [({}, True)] * 5


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a1.h5", "a2.h5", "a1_dark.h5"], ["a*[0-9].h5", "a1_dark.h5"]),
        (["a[1].h5", "a[22].h5"], ["a[[][0-9]*].h5"]),
        (["d1/x.h5", "d22/x.h5", "d1b/x.h5"], ["d*[0-9]/x.h5", "d1b/x.h5"]),
    ],
)
def test_a_pattern_matches_only_the_files_of_its_kind(names, expected):
    items = [Item(f"/tree/{name}", name, ItemKind.DATA) for name in names]
    kinds = kinds_among(items, dataclasses.replace(Options.of(), roots=("/tree",)))
    assert [kind.name for kind in kinds] == expected
