import itertools

import numpy as np
import pytest
import torch
from skimage import data as pictures

import nextpix
from nextpix.format import models
from nextpix.format.models.graphs import stack
from nextpix.format.models.roles.intensity import FIXED_INPUTS
from nextpix.settings import Settings
from nextpix.train import loop
from nextpix.train.intensity import design, examples
from nextpix.train.intensity.fitting import fit
from nextpix.train.intensity.variety import varied
from nextpix.train.loop import Budget
from nextpix.train.quantised import HIDDEN_UNIT, QuantisedStack

PHOTO = pictures.camera()[100:228, 200:328]


def fitted(arrays, steps, report=lambda done, loss: None, **options):
    torch.manual_seed(0)
    clock = (step * 1e-3 for step in itertools.count())  # a short budget, so a small pool
    return fit(arrays, None, Budget(steps * 1e-3, 0, report, clock.__next__, "cpu"), batch=512, **options)


def test_training_from_scratch_makes_other_pixels_smaller():
    other = pictures.camera()[228:356, 200:328]
    before, after = (len(nextpix.encode(other, model=fitted([PHOTO], steps))) for steps in (1, 200))
    assert after < 0.995 * before  # even an untrained output layer learns as it codes


def test_a_stopped_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    path, shares = tmp_path / "run.pt", []

    def stop_halfway(done, loss):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted([PHOTO], 40, stop_halfway, checkpoint=path)
    finished = fitted([PHOTO], 40, lambda done, loss: shares.append(done), checkpoint=path)
    assert 0.5 < shares[0] < 0.65 and shares[-1] == 1
    again = fitted([PHOTO], 40, stop_halfway, checkpoint=path)  # takes no step, so all is from the file
    assert np.array_equal(again.tensors["family"], finished.tensors["family"])

    with pytest.raises(nextpix.SettingsError, match="another network"):
        fitted([PHOTO], 40, level="fast", checkpoint=path)
    with pytest.raises(nextpix.SettingsError, match="cannot write"):
        fitted([PHOTO], 40, checkpoint=tmp_path / "missing" / "run.pt")
    path.write_text("my notes")
    with pytest.raises(nextpix.SettingsError, match="not a checkpoint"):
        fitted([PHOTO], 40, checkpoint=path)
    assert path.read_text() == "my notes"


@pytest.mark.parametrize("level", design.DESIGNS)
def test_a_design_looks_at_nothing_twice_and_codes(level):
    model = fitted([PHOTO[:40, :40]], 1, level=level)
    contrasts, flags = model.tensors["contrasts"], model.tensors["flags"]
    assert FIXED_INPUTS + len(np.unique(contrasts, axis=0)) + len(flags) == design.DESIGNS[level].inputs
    colours = pictures.astronaut()[:30, :40]
    assert np.array_equal(nextpix.decode(nextpix.encode(colours, model=model), model=model), colours)


def test_the_rounded_stack_computes_what_the_codec_does():
    model = models.shipped("intensity-max")
    network = QuantisedStack.from_model(model)
    network.quantise()
    params, tensors = network.export(shows_hidden=True)
    exported = models.Model("intensity", model.params | params, model.tensors | tensors)
    inputs = np.random.default_rng(0).integers(96, 160, (200, model.tensors["weights0"].shape[1]), np.uint8)
    hidden = network.hidden(torch.from_numpy(inputs)).numpy(force=True) * HIDDEN_UNIT
    assert hidden.any() and np.array_equal(hidden, stack.evaluate(exported, inputs)[0])


def test_a_bundle_holds_one_arrays_examples():
    arrays, random = [PHOTO // 2, PHOTO[:50, :50]], np.random.default_rng(0)
    pool = examples.gather(arrays, models.shipped("intensity-fast"), 4000, Settings.of(), 0, random)
    tops = [np.unique(pool.targets[pool.arrays == number, 1]) for number in (0, 1)]
    assert [len(top) for top in tops] == [1, 1] and tops[0] != tops[1]


@pytest.mark.parametrize(
    "array",
    [
        PHOTO[:40, :50],
        pictures.astronaut()[:20, :30],
        PHOTO.reshape(32, 16, 32).astype("i2") - 99,
        np.where(PHOTO[:30] > 200, np.nan, PHOTO[:30] / 7),
        np.zeros((9, 9), "u2"),
        PHOTO[:2, :3],
        np.resize(PHOTO, (2, 100_000)),
    ],
    ids=["grey", "colour", "volume", "floats", "flat", "tiny", "long"],
)
@pytest.mark.filterwarnings("error")
def test_varied_copies_are_images_and_leave_the_original(array):
    random, original = np.random.default_rng(0), array.copy()
    copies = [varied(array, Settings.of(), random)[0] for _ in range(60)]
    assert all(copy.ndim >= 2 and 0 < copy.size <= array.size for copy in copies)
    assert all(np.abs(copy[~np.isnan(copy)].astype(float)).max() < 1e8 for copy in copies)
    assert np.array_equal(array, original, equal_nan=True)
