import json
import subprocess
import sys

import numpy as np
import pytest
from made_sweeps import fields, rings
from skimage import data as pictures

import nextpix
from nextpix.cli import main
from nextpix.train import train
from nextpix.train.ship import ship

PHOTO = pictures.camera()[100:228, 200:328]


@pytest.mark.parametrize(
    ("kind", "data", "options", "settings"),
    [
        ("intensity", PHOTO, {"level": "fast"}, {}),
        ("category", PHOTO > 100, {"level": "fast"}, {}),
        ("sweep", rings(40), {}, {}),
        ("autoencoder", PHOTO, {"block": 8, "bottleneck": 5}, {"bottleneck": 5}),
    ],
)
def test_every_kind_trains_and_codes(tmp_path, kind, data, options, settings):
    shares = []
    trained = train(data, kind, seconds=0.05, progress=lambda done, loss: shares.append(done), **options)
    trained.save(tmp_path / "my.onnx")
    assert trained.model.role == kind and trained.model.name is None and 0 < shares[-1] <= 1
    assert trained.gain.shipped > 0 and trained.gain.trained > 0
    blob = nextpix.encode(data, model=tmp_path / "my.onnx", **settings)
    error = nextpix.decode(blob, model=trained.model).astype(float) - data
    assert error.std() <= (data.std() / 2 if settings else 0)


def test_the_gain_is_in_real_bytes_of_the_data_held_back():
    values = fields(200)
    trained = train(values, "sweep", seconds=0.01, abs_error=0.01)
    assert trained.gain.shipped == len(nextpix.encode(values[180:], abs_error=0.01))
    assert trained.gain.trained == len(nextpix.encode(values[180:], abs_error=0.01, model=trained.model))


@pytest.mark.parametrize(("data", "start"), [(PHOTO, "intensity-fast"), (PHOTO > 100, "category-fast")])
def test_level_fast_trains_a_network_and_compares_it_with_none_too(data, start):
    trained = train([data] * 10, level="fast", seconds=1e-6)
    blobs = [nextpix.encode(data, level="fast", model=model) for model in (start, trained.model, None)]
    assert trained.gain[1:] == tuple(map(len, blobs)) and f"{len(blobs[2]):,} with no model" in str(
        trained.gain
    )
    used = [[model["sha256"] for model in nextpix.info(blob)["models"]] for blob in blobs[1:]]
    assert used == [[trained.model.sha256], []]


def test_training_starts_from_the_shipped_model():
    shipped = nextpix.load_model("sweep-mnist-binary")
    digits = shipped.sample(300, 0)
    resumed, fresh = (train(digits, "sweep", seconds=1e-6, from_scratch=new).model for new in (False, True))
    assert resumed.bits(digits) < 1.02 * shipped.bits(digits) < fresh.bits(digits) / 1.5


def test_the_kind_follows_the_data():
    assert train(PHOTO, level="fast", seconds=1e-6, held_back=0).model.role == "intensity"
    assert train(PHOTO > 100, level="fast", seconds=1e-6, held_back=0).model.role == "category"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kind": "large"}, "kind must be"),
        ({"level": "best"}, "level must be"),
        ({"seconds": 0}, "seconds must be"),
        ({"held_back": 1}, "held back"),
        ({"kind": "intensity", "hidden": 3}, "no option 'hidden'"),
        ({"kind": "intensity", "batch": 0}, "batch must be"),
        ({"kind": "intensity", "start": "sweep-mnist-grey"}, "starting from"),
        ({"start": "intensity-max", "from_scratch": True}, "not both"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(nextpix.SettingsError, match=cause):
        train(PHOTO, **arguments)


def test_without_torch_the_error_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import nextpix.train"
    assert (
        b"pip install 'nextpix[train]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
    )


def test_the_command_trains_reports_and_never_replaces_a_model(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", images=rings(40), other=rings(3, side=5))
    output = tmp_path / "my.onnx"
    command = ["train", str(tmp_path / "a.npz"), "-o", str(output), "--array", "images", "--threshold", "128"]
    command += ["--kind", "sweep", "--hidden", "7", "--option", "tile=6,12", "--seconds", "0.01"]
    with pytest.raises(SystemExit, match="0"):
        main(command)
    model, printed = nextpix.load_model(output), capsys.readouterr().out
    assert model.tensors["V"].shape == (72, 7, 1) and model.sha256 in printed and "held back" in printed
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "--overwrite" in capsys.readouterr().err and nextpix.load_model(output) == model


def test_shipping_writes_the_model_its_card_and_its_entry(tmp_path):
    corpus, trained = tmp_path / "data", train(rings(9), "sweep", seconds=1e-6, held_back=0)
    for kind in ("rings", "other"):
        (corpus / "train" / kind).mkdir(parents=True)
        (corpus / "train" / kind / "a.npz").touch()
    rows = [
        "split,kind,file,source,licence,credit",
        "train,rings,a.npz,drawn,CC0,us",
        "train,other,a.npz,unused,not stated,",
    ]
    (corpus / "manifest.csv").write_text("\n".join(rows))
    (tmp_path / "index.json").write_text('{"old": {"id": 1, "sha256": "00"}}')
    trained.save(tmp_path / "my.onnx")
    details = (corpus, [f"nextpix train {corpus}/train/rings"], "Rings.", tmp_path)
    with pytest.raises(nextpix.SettingsError, match="old already has this id"):
        ship(tmp_path / "my.onnx", "new", 1, *details)
    with pytest.raises(nextpix.SettingsError, match="no licence for corpus/train/other/a"):
        ship(tmp_path / "my.onnx", "new", 2, corpus, [f"nextpix train {corpus}/train/*"], *details[2:])
    ship(tmp_path / "my.onnx", "new", 2, *details)

    index, card = json.loads((tmp_path / "index.json").read_text()), (tmp_path / "new.md").read_text()
    assert index == {"old": {"id": 1, "sha256": "00"}, "new": {"id": 2, "sha256": trained.model.sha256}}
    assert nextpix.load_model(tmp_path / "new.onnx") == trained.model
    assert "nextpix train corpus/train/rings" in card and "| drawn | CC0 | us |" in card
    assert trained.model.sha256 in card and "unused" not in card


def test_a_model_is_measured_under_the_noise_error_that_it_was_trained_for():
    frames = np.random.default_rng(0).poisson(900, (10, 48, 48)).astype("u2")
    exact = train(frames, level="fast", seconds=0.2).gain
    rounded = train(frames, level="fast", seconds=0.2, noise_error=0.5, noise=(1, 0, 0)).gain
    assert rounded.shipped < 0.5 * exact.shipped
