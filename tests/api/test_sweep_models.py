import subprocess
import sys

import h5py
import imageio.v3 as imageio
import numpy as np
import pytest
from made_sweeps import fields, rings, small_model

import nextpix
import nextpix.hdf5
import nextpix.zarr
from nextpix.cli import main
from nextpix.convert.formats import open_source


def awkward_fields():
    values = fields(6, 1)
    values[0, 0, :5] = [np.nan, np.inf, -0.0, -9999, 1e30]
    return values


ARRAYS = {
    "bool": rings(9, 1) >= 128,
    "two values": np.where(rings(9, 1) >= 128, 7, -3).astype(">i2"),
    "grey": rings(9, 1),
    "another size": rings(2, 1, side=31),
    "wide integers": np.random.default_rng(0).integers(-(2**62), 2**62, (2, 12, 12)),
    "floats": awkward_fields(),
    "complex": fields(2) * (1 + 2j),
    "one axis": np.arange(500) % 3,
    "five axes": rings(12).reshape(2, 3, 2, 12, 12),
}


@pytest.mark.parametrize("kind", ["binary", "grey", "fields"])
@pytest.mark.parametrize("name", ARRAYS)
def test_any_array_comes_back_exactly(kind, name):
    model, array = small_model(kind), ARRAYS[name]
    restored = nextpix.decode(nextpix.encode(array, model=model), model=model)
    assert (restored.shape, restored.dtype, restored.tobytes()) == (array.shape, array.dtype, array.tobytes())


@pytest.mark.parametrize("kind", ["binary", "grey"])
def test_bits_are_the_real_bytes(kind):
    model = nextpix.load_model(f"sweep-mnist-{kind}")
    digits = model.sample(1000 if kind == "binary" else 100, 0)
    blob = nextpix.encode(digits, model=model)
    assert model.bits(digits) < 8 * len(blob) < 1.005 * model.bits(digits)
    assert len(blob) < 0.9 * len(nextpix.encode(digits))


def test_fields_are_predicted_from_their_true_values_and_padding_is_free():
    model, values = nextpix.load_model(small_model("fields")), fields(20, 1)
    padded = np.pad(values, [(0, 9), (0, 3), (0, 0)])
    assert model.bits(padded, abs_error=0.01) < 5 * values.size  # the entropy is 4.4


@pytest.mark.parametrize("abs_error", [0, 0.01])
def test_fields_travel_with_their_model_through_zarr_and_hdf5(tmp_path, abs_error):
    values, settings = fields(8, 1), {"model": small_model("fields"), "abs_error": abs_error}
    stored = nextpix.zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(4, 9, 11), **settings)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = nextpix.hdf5.create_dataset(file, "a", data=values, chunks=(4, 9, 11), **settings)
        file.flush()
        assert dataset.id.get_storage_size() < len(nextpix.encode(values, abs_error=abs_error))
    reader = "import h5py, numpy, zarr, nextpix.hdf5\n"
    reader += "numpy.save('b', [zarr.open('a.zarr')[:], h5py.File('a.h5')['a'][:]])"
    subprocess.run([sys.executable, "-c", reader], cwd=tmp_path, check=True)
    assert np.abs(np.load(tmp_path / "b.npy").astype(float) - values).max() <= abs_error
    assert np.array_equal(np.load(tmp_path / "b.npy")[0], stored[:])


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code


def test_sample_draws_a_sheet_of_the_models_samples(tmp_path):
    assert run("sample", "sweep-mnist-binary", "-n", 5, "--seed", 3, "-o", tmp_path / "a.png") == 0
    sheet = imageio.imread(tmp_path / "a.png")
    assert sheet.shape == (60, 90)
    assert np.array_equal(sheet[31:59, 31:59], 255 * nextpix.load_model("sweep-mnist-binary").sample(5, 3)[4])


@pytest.mark.parametrize("weights", "UVR")
def test_filters_draws_a_sheet(tmp_path, weights):
    assert run("filters", "sweep-mnist-grey", "-n", 9, "--weights", weights, "-o", tmp_path / "a.png") == 0
    sheet = imageio.imread(tmp_path / "a.png")
    assert sheet.shape == (90, 90) and len(np.unique(sheet)) > 20


@pytest.mark.parametrize("command", ["sample", "filters"])
def test_other_models_cannot_be_drawn(tmp_path, capsys, command):
    assert run(command, "intensity-max", "-o", tmp_path / "a.png") == 1
    assert "only sweep models" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["b.h5", "b.zarr"])
def test_the_converter_takes_a_sweep_model(tmp_path, target):
    digits = nextpix.load_model("sweep-mnist-binary").sample(100, 0)
    np.savez(tmp_path / "a.npz", digits=digits)
    assert run("convert", tmp_path / "a.npz", tmp_path / target, "--model", "sweep-mnist-binary") == 0
    with open_source(tmp_path / target) as source:
        assert np.array_equal(source.arrays[0][...], digits)
        assert source.arrays[0].stored_bytes < 0.9 * len(nextpix.encode(digits))
