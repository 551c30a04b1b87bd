"""`noise_error` through each interface that takes `abs_error`."""

import json
import pickle

import h5py
import numpy as np
import pytest
import xarray
import zarr

import nextpix.hdf5
import nextpix.numcodecs
import nextpix.xarray
import nextpix.zarr
from nextpix import CorruptDataError, Noise, SettingsError, convert
from nextpix.cli import main
from nextpix.stores.loss import loss_steps, summed_loss

NOISE, OTHER = Noise(gain=2.2, offset=100, read=3.5), Noise(0.5, 0, 9)
LOSSY = {"level": "fast", "noise_error": 0.5, "noise": NOISE}
_rng = np.random.default_rng(0)
FRAMES = (
    _rng.normal(100 + 2.2 * _rng.poisson(np.geomspace(3, 900, 64), (4, 48, 64)), 3.5).round().astype("u2")
)


def assert_rounded(result, noise=NOISE, k=0.5):
    sigma = np.sqrt(noise.gain * np.maximum(FRAMES - noise.offset, 0) + noise.read**2)
    assert 0.8 * k < (np.abs(np.asarray(result, float) - FRAMES) / sigma).max() <= k


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_codec_keeps_it_for_later_writes(tmp_path, version):
    codec = {"serializer": nextpix.zarr.Nextpix(**LOSSY), "compressors": None}
    if version == 2:
        codec = {"compressors": pickle.loads(pickle.dumps(nextpix.numcodecs.Nextpix(keep=(), **LOSSY)))}
    zarr.create_array(
        tmp_path, shape=FRAMES.shape, chunks=FRAMES.shape, dtype="u2", zarr_format=version, **codec
    )
    for index, frame in enumerate(FRAMES):
        zarr.open_array(tmp_path, mode="r+")[index] = frame
    assert_rounded(zarr.open_array(tmp_path)[:])
    text = (tmp_path / ("zarr.json" if version == 3 else ".zarray")).read_text()
    assert json.dumps(NOISE._asdict()) in json.dumps(json.loads(text))


def test_the_filter_keeps_it_for_later_writes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", FRAMES.shape, "u2", chunks=FRAMES.shape, **nextpix.hdf5.Nextpix(**LOSSY))
    for index, frame in enumerate(FRAMES):
        with h5py.File(tmp_path / "a.h5", "r+") as file:
            file["a"][index] = frame
    with h5py.File(tmp_path / "a.h5") as file:
        assert_rounded(file["a"][:])


def test_the_writers_record_it(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for array in (
            nextpix.zarr.create_array(tmp_path / "a.zarr", data=FRAMES, **LOSSY),
            nextpix.hdf5.create_dataset(file, "a", data=FRAMES, **LOSSY),
        ):
            assert_rounded(array[:])
            assert loss_steps(array.attrs) == [{"noise_error": 0.5, "noise": NOISE}]


def test_xarray_takes_a_noise_for_each_variable(tmp_path):
    dataset = xarray.Dataset(dict.fromkeys(("green", "red", "other"), (("t", "y", "x"), FRAMES)))
    encoding = nextpix.xarray.encoding(
        dataset, level="fast", noise_error={"green": 0.5, "r*": 1}, noise={"*": NOISE, "red": OTHER}
    )
    dataset.to_zarr(tmp_path, encoding=encoding, consolidated=False)
    back = xarray.open_zarr(tmp_path, consolidated=False)
    assert_rounded(back.green)
    assert_rounded(back.red, OTHER, 1)
    assert back.other.equals(dataset.other)


def test_xarray_refuses_what_it_cannot_know():
    dataset = xarray.Dataset({name: (("t", "y", "x"), FRAMES.astype("f4")) for name in ("a", "b")})
    for settings, cause in [
        ({"noise_error": {"*": 0.5}}, "nextpix noise"),
        ({"noise_error": {"*": 0.5}, "noise": {"a": NOISE}}, "no noise is given for 'b'"),
        ({"noise_error": {"a": 0.5}, "noise": {"a": NOISE, "c": NOISE}}, "'c' matches no array"),
        ({"noise_error": {"a": 0.5}, "noise": {"*": NOISE, "?": OTHER}}, "several patterns"),
        ({"noise": NOISE}, "also give noise_error"),
    ]:
        with pytest.raises(SettingsError, match=cause):
            nextpix.xarray.encoding(dataset, **settings)
    dataset.a.encoding = {"dtype": "i2", "scale_factor": 4.0}
    with pytest.raises(SettingsError, match="mask_and_scale=False"):
        nextpix.xarray.encoding(dataset, noise_error={"a": 0.5}, noise=NOISE)


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file["frames"], file["mask"] = FRAMES, FRAMES[0] // 300
    return tmp_path / "source.h5"


def run(*words):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, words)))
    return end.value.code


def test_the_command_converts_estimates_and_verifies(source, tmp_path, capsys):
    target, flags = tmp_path / "a.zarr", ["--noise-error", "*=0.5", "--noise", "2.2,100,3.5"]
    assert run("convert", source, target, "--level", "fast", *flags) == 0
    assert "noise_error 0.5, noise 2.2,100,3.5" in capsys.readouterr().out
    assert_rounded(zarr.open_array(target / "frames")[:])
    assert (zarr.open_array(target / "mask")[:] == FRAMES[0] // 300).all()
    for command in (["verify", source, target], ["info", target], ["estimate", source, *flags]):
        assert run(*command, "--json") == 0
        assert json.loads(capsys.readouterr().out)
    assert run("convert", source, tmp_path / "b.zarr", *flags[:2]) != 0
    assert "nextpix noise" in capsys.readouterr().err
    assert not (tmp_path / "b.zarr").exists()


def test_verify_measures_each_value_against_its_own_noise(source, tmp_path):
    convert.convert(source, tmp_path / "a.zarr", **LOSSY)
    with h5py.File(source, "r+") as file:
        file["frames"][0, 0, 0] += 9  # far less than the bright pixels moved
    (file,) = convert.verify(source, tmp_path / "a.zarr").files
    assert "exceeds noise_error 0.5" in str(file)


def test_two_losses_add_up_to_a_true_bound():
    first, second = {"noise_error": 2, "noise": Noise(30, 100, 1)}, {"noise_error": 3, "noise": OTHER}
    for steps in ([first, second], [second, first], [first, first]):
        moved = values = np.arange(4000.0)
        for step in steps:
            moved = moved + step["noise_error"] * step["noise"].sigma(moved)
        total = summed_loss(steps)
        assert (moved - values <= total["noise_error"] * total["noise"].sigma(values)).all()


@pytest.mark.parametrize("text", ['[{"noise_error": 1}]', '[{"noise": [1, 0, 0]}]'])
def test_half_a_record_is_refused(text):
    with pytest.raises(CorruptDataError):
        loss_steps({"nextpix_loss": text})
